"""Checks a document against the schema, and says where a fault lies. Nothing here needs torch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..errors import InputError, suggestion
from ..rendering.capabilities import capabilities
from ..scene import parameters
from ..scene.lights import LIGHT_TYPES, check_lights
from ..scene.parameters import CODE, TEXTURE, TRANSLATION, VERTEX_TRANSLATION, parameter_table
from .documents import Document, load_document, merged
from .fields import KeyProblem
from .schema import Config
from .yaml_text import Keys

Source = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class Experiment:
    """A config that has passed its checks, with the document that it was read from."""

    name: str
    """The stem of its file, after which the run folder is named."""
    document: Document
    config: Config

    @property
    def table(self) -> parameters.ParameterTable:
        """The parameters that its scene has."""
        return parameter_table(self.config.objects, self.light_classes, self.config.models)

    @property
    def light_classes(self) -> dict[str, Any]:
        return {name: LIGHT_TYPES[light.type] for name, light in self.config.lights.items()}

    @property
    def reshaped(self) -> list[str]:
        """The objects whose vertices are fitted."""
        return self.table.owners(VERTEX_TRANSLATION, self.config.parameters)

    @property
    def remeshed(self) -> list[str]:
        """Those of them that are remeshed."""
        fitted = self.config.parameters
        return [name for name in self.reshaped if fitted[VERTEX_TRANSLATION.of(name)].remesh]

    @contextmanager
    def at(self, *keys: str | int) -> Iterator[None]:
        """Give any `InputError` raised inside the place of these keys."""
        try:
            yield
        except InputError as error:
            raise self.document.error(keys, str(error)) from error


def load_experiment(
    source: Source, overrides: Sequence[str] = (), settings: Mapping[str, Any] | None = None
) -> Experiment:
    """Read a file or a mapping, then apply `key.path=value` overrides and top-level settings."""
    document = load_document(source)
    document.update(overrides, settings)
    return checked("fit" if isinstance(source, Mapping) else Path(source).stem, document)


def checked(name: str, document: Document) -> Experiment:
    """The experiment that a document describes. An error gives the file and line of its key."""
    try:
        config = Config.model_validate(_with_whole_target(document.data))
    except ValidationError as error:
        raise document.error(*explain(error.errors()[0])) from None
    experiment = Experiment(name, document, config)
    _check_parameters(experiment)
    _check_stages(experiment)
    _check_remeshing(experiment)
    return experiment


def _with_whole_target(data: dict[str, Any]) -> dict[str, Any]:
    """`target.objects` is written as changes to `objects`."""
    objects, target = data.get("objects"), data.get("target")
    changes = target.get("objects") if isinstance(target, dict) else None
    if not isinstance(objects, dict) or not isinstance(changes, dict):
        return data
    return data | {"target": data["target"] | {"objects": merged(objects, changes, ("objects",))}}


def explain(problem: Mapping[str, Any]) -> tuple[Keys, str]:
    """One of pydantic's errors, as the path of a key and a message."""
    keys = tuple(key for key in problem["loc"] if not str(key).startswith("<"))
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, KeyProblem):
        return (*keys, cause.key), str(cause)
    if cause is not None:
        return keys, str(cause)
    if problem["type"] == "missing":
        return keys, "this key is required"
    message = problem["msg"].replace("Input should", "must")
    if problem["type"] in ("model_type", "dict_type"):
        message = "must hold keys and values"
    return keys, f"{message}, not {problem['input']!r:.60}"


def _check_parameters(experiment: Experiment) -> None:
    config = experiment.config
    with experiment.at("lights"):
        table = experiment.table
        check_lights(config.render.shading, experiment.light_classes)
    for name in config.values:
        with experiment.at("values", name):
            table.spec(name)
    for name, options in config.parameters.items():
        with experiment.at("parameters", name):
            spec = table.spec(name)
            for other in sorted(config.parameters.keys() & table.excluded(name)):
                raise InputError(f"{other} sets the same thing: fit one of them")
            if options.smoothing is not None and spec.preconditioner is None:
                raise InputError("only vertex_translation and texture take `smoothing`")
            if options.searches and not spec.chart and spec is not TRANSLATION:
                raise InputError("only a pose, a rotation or a translation takes `init: search`")
            if options.searches and config.align is False:
                raise InputError("`init: search` is part of aligning, so it needs `align: true`")
            if options.remesh and spec is not VERTEX_TRANSLATION:
                raise InputError("only vertex_translation takes `remesh`")
            if options.remesh and options.bounds is not None:
                raise InputError("`bounds` cannot hold with `remesh`, which replaces the vertices")
            if options.max_vertices and not options.remesh:
                raise InputError("`max_vertices` needs `remesh: true`")
    for name, model in config.models.items():
        with experiment.at("models", name, "drives"):
            if table.spec(model.drives) is CODE:
                raise InputError("a model cannot drive a model")


def _check_stages(experiment: Experiment) -> None:
    config = experiment.config
    for index, stage in enumerate(config.stages or ()):
        for name in set(stage.parameters or ()) - config.parameters.keys():
            message = f"'{name}' is not among `parameters`; {suggestion(name, config.parameters)}"
            raise experiment.document.error(("stages", index, "parameters"), message)
        with experiment.at("stages", index, "polish"):
            if stage.polish and not config.stage_parameters(stage):
                raise InputError("polishing needs a vertex_translation with `remesh: true`")
            if stage.polish and not capabilities(config.render.renderer).rasterizes:
                raise InputError("polishing needs the rasteriser, whose gradients have no noise")
    staged = {name for stage in config.planned_stages for name in config.stage_parameters(stage)}
    for name in config.parameters.keys() - staged:
        raise experiment.document.error(("parameters", name), "no stage fits this parameter")
    with experiment.at("bake"):
        if config.bake and not experiment.reshaped:
            raise InputError(
                "this is for objects whose vertex_translation is fitted; fit a `texture`"
            )
        if config.bake and config.render.shading == "normals":
            raise InputError("`shading: normals` shows no texture")


def _check_remeshing(experiment: Experiment) -> None:
    """Refuse what refers to vertices or UVs that remeshing will replace."""
    config, table = experiment.config, experiment.table
    views = config.views if isinstance(config.views, list) else []
    needing_fixed_mesh = [name for name in config.parameters if not table.spec(name).remeshable]
    needing_fixed_mesh += [model.drives for model in config.models.values()]
    for owner in experiment.remeshed:
        clashes = [name for name in needing_fixed_mesh if table[name][0] == owner]
        clashes += config.loss_names & {"smoothness", "distance"}
        clashes += ["keypoints" for view in views if owner in (view.keypoints or ())]
        if clash := min(clashes, default=None):
            advice = "; `bake` adds one afterwards" if clash == TEXTURE.of(owner) else ""
            keys = "parameters", VERTEX_TRANSLATION.of(owner), "remesh"
            raise experiment.document.error(
                keys, f"`{clash}` needs a mesh that stays as it is{advice}"
            )
