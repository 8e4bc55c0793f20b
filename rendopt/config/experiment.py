"""Checks a document against the schema, and says where a fault lies. Nothing here needs torch."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from .. import names
from ..errors import InputError, suggestion
from .documents import Document, load_document, merged
from .fields import KeyProblem
from .schema import Config
from .yaml_text import Keys

Source = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class Experiment:
    name: str
    document: Document
    config: Config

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
    if not isinstance(source, str | Path | Mapping):
        raise InputError(f"expected the path of a YAML file or a dict, not {type(source).__name__}")
    name = "fit" if isinstance(source, Mapping) else Path(source).stem
    return checked(name, load_document(source), overrides, settings)


def checked(
    name: str,
    document: Document,
    overrides: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
) -> Experiment:
    for override in overrides:
        document.override(override)
    for key, value in (settings or {}).items():
        document.set([key], value, f"argument '{key}'")
    try:
        config = Config.model_validate(_with_whole_target(document.data))
    except ValidationError as error:
        raise document.error(*explain(error.errors()[0])) from None
    experiment = Experiment(name, document, config)
    _check_names(experiment)
    _check_shaping(experiment)
    return experiment


def _with_whole_target(data: dict[str, Any]) -> dict[str, Any]:
    """`target.objects` is written as changes to `objects`."""
    objects, target = data.get("objects"), data.get("target")
    if (
        isinstance(objects, dict)
        and isinstance(target, dict)
        and isinstance(target.get("objects"), dict)
    ):
        whole = merged(objects, target["objects"], ("objects",))
        return data | {"target": target | {"objects": whole}}
    return data


def explain(problem: Mapping[str, Any]) -> tuple[Keys, str]:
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


def _check_names(experiment: Experiment) -> None:
    config = experiment.config
    with experiment.at("lights"):
        types = {name: light.type for name, light in config.lights.items()}
        owners = names.owners(config.objects, types, config.models)
        names.check_lights(config.render.shading, types)
    for name in config.values:
        with experiment.at("values", name):
            names.split(name, owners)
    for name, parameter in config.parameters.items():
        with experiment.at("parameters", name):
            kind = names.split(name, owners)[1]
            if rival := next((r for r in names.rivals(name) if r in config.parameters), None):
                raise InputError(f"{rival} sets the same thing: fit one of them")
            if parameter.smoothing is not None and kind not in ("vertex_translation", "texture"):
                raise InputError("only vertex_translation and texture take `smoothing`")
            if parameter.searches and (kind != "pose" or name.startswith(f"{names.CAMERAS}.")):
                raise InputError("only an object's pose takes `init: search`")
            if parameter.searches and config.align is False:
                raise InputError("`init: search` is part of aligning, so it needs `align: true`")
            if parameter.remesh and kind != "vertex_translation":
                raise InputError("only vertex_translation takes `remesh`")
            if parameter.remesh and parameter.bounds is not None:
                raise InputError("`bounds` cannot hold with `remesh`, which replaces the vertices")
            if parameter.max_vertices and not parameter.remesh:
                raise InputError("`max_vertices` needs `remesh: true`")
    for name, model in config.models.items():
        with experiment.at("models", name, "drives"):
            if names.split(model.drives, owners)[1] == "code":
                raise InputError("a model cannot drive a model")
    for index, stage in enumerate(config.stages or ()):
        for name in set(stage.parameters or ()) - config.parameters.keys():
            message = f"'{name}' is not among `parameters`; {suggestion(name, config.parameters)}"
            raise experiment.document.error(("stages", index, "parameters"), message)
    staged = {
        name for stage in config.planned_stages for name in stage.parameters or config.parameters
    }
    for name in config.parameters.keys() - staged:
        raise experiment.document.error(("parameters", name), "no stage fits this parameter")


def _check_shaping(experiment: Experiment) -> None:
    """Refuse what refers to vertices or UVs that remeshing will replace."""
    config = experiment.config
    shaped = [key for key in config.parameters if key.endswith(".vertex_translation")]
    with experiment.at("bake"):
        if config.bake and not shaped:
            raise InputError(
                "this is for objects whose vertex_translation is fitted; fit a `texture`"
            )
        if config.bake and config.render.shading == "normals":
            raise InputError("`shading: normals` shows no texture")
    losses = {
        name for stage in config.planned_stages for name in stage.losses or config.losses or ()
    }
    views = config.views if isinstance(config.views, list) else []
    for key in (key for key in shaped if config.parameters[key].remesh):
        name = key.rpartition(".")[0]
        clashes = [
            *(
                {f"{name}.{kind}" for kind in ("pose", "rotation", "texture")}
                & {*config.parameters}
            ),
            *(own.drives for own in config.models.values() if own.drives.startswith(f"{name}.")),
            *(losses & {"smoothness", "distance"}),
            *("keypoints" for view in views if name in (view.keypoints or ())),
        ]
        if clashes:
            advice = "; `bake` adds one afterwards" * min(clashes).endswith(".texture")
            message = f"`{min(clashes)}` needs a mesh that stays as it is{advice}"
            raise experiment.document.error(("parameters", key, "remesh"), message)
