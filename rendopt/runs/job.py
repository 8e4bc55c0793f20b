"""Everything that a fit needs, checked and loaded before any file is written."""

import copy
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..config.experiment import Experiment, Source, checked, load_experiment
from ..errors import InputError, within_memory
from ..inputs import recording
from ..objectives.diagnosis import Diagnosis, diagnose, diagnose_size
from ..objectives.loss_names import LOSS_TARGETS
from ..objectives.objective import Objective
from ..optim.parameter import Parameter
from ..rendering.capabilities import capabilities
from ..rendering.render import render
from ..scene.parameters import CAMERAS, SCALE
from ..scene.scene import Scene
from ..solvers.shape.optimizer import restore_meshes, saved_meshes
from .alignment import Alignment, plan_alignment, prepare_scales
from .build import build_scenes, make_leaves
from .dataset import Dataset
from .objectives import build_objectives
from .shaping import make_remeshable

DIAGNOSED_VIEWS = 4
"""The start is checked in this many views. A mistake in units or conventions shows in any."""


@dataclass
class Job:
    """An experiment with its scene, leaves and targets loaded."""

    experiment: Experiment
    scene: Scene
    """With a leaf for each parameter, and the cameras of the frame that is being fitted."""
    parameters: dict[str, Parameter]
    frames: list[Dataset]
    """One data set, or one for each frame of a sequence."""
    held_out: Dataset | None
    target_scene: Scene
    """What the synthetic views show."""
    alignment: Alignment = field(default_factory=Alignment)
    """What the pose solver does."""
    objectives: list[Objective] = field(default_factory=list)
    """The first frame's, for each of the config's stages. None, if the pose solver does it all."""
    inputs: set[Path] = field(default_factory=set)
    """The files that were read to load it."""

    @property
    def aligned(self) -> list[str]:
        """The objects that the pose solver moves."""
        return list(self.alignment.objects)

    @property
    def searched(self) -> list[str]:
        """The aligned objects that have `init: search`."""
        return [name for name in self.aligned if name in self.alignment.searched]

    @property
    def places_in_photos(self) -> bool:
        """Whether it lines geometry up with photos whose colours it does not try to match."""
        specs = map(self.scene.table.spec, self.parameters)
        on_photos = all(objective.photos for objective in self.objectives)
        return on_photos and not any(spec.changes_color for spec in specs)

    @property
    def tracks(self) -> bool:
        """Whether each frame starts from the last. A BOP scene's images need not be in order."""
        track = self.experiment.config.track
        return not (self.searched and self.frames[0].views[0].bop_ids) if track is None else track

    @property
    def rasterizes(self) -> bool:
        return capabilities(self.scene.settings.renderer).rasterizes

    def values(self) -> dict[str, Tensor]:
        """The current value of each fitted parameter."""
        return {name: self.scene[name] for name in self.parameters}

    def unfreeze_only(self, names: Collection[str]) -> None:
        """Have only these parameters require a gradient, so that the others cost none."""
        for name, parameter in self.parameters.items():
            parameter.leaf.requires_grad_(name in names)

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of all that a fit changes: leaves, the origins of their charts, and meshes."""
        scene = self.scene
        leaves = {name: leaf.detach().clone() for name, leaf in scene.leaves.items()}
        charted = [name for name in scene.leaves if scene.table.spec(name).chart]
        origins = {f"{name}/origin": scene.bound[name] for name in charted}
        return leaves | origins | saved_meshes(scene, self.experiment.remeshed)

    @torch.no_grad()
    def restore(self, snapshot: dict[str, Tensor]) -> None:
        restore_meshes(self.scene, self.parameters, snapshot)
        for name in snapshot.keys() & self.scene.leaves.keys():
            self.scene.leaves[name].copy_(snapshot[name])
            self.scene.bound[name] = snapshot.get(f"{name}/origin", self.scene.bound[name])

    def diagnoses(self) -> list[Diagnosis]:
        """What is wrong with where the objects start, going by the first views with files."""
        dataset = self.frames[0]
        indices = [index for index, view in enumerate(dataset.views) if view.files]
        pictures = {index: dataset.picture(index) for index in indices[:DIAGNOSED_VIEWS]}
        found = []
        if CAMERAS in self.alignment.searched:
            return []
        if self.scene.settings.shading != "pathtraced":  # A shadow can show what is out of view.
            for name in self.aligned or self.scene.objects:
                if name in self.searched and SCALE.of(name) in self.parameters:
                    continue  # Its start says nothing, not even its size.
                check = diagnose_size if name in self.searched else diagnose
                found.append(check(self.scene, name, pictures))
        return [diagnosis for diagnosis in found if diagnosis]


def load_scene(source: Source, *overrides: str, **settings: Any) -> Scene:
    """Load a scene as it is written: no parameter's `init` is applied.

    Args:
        source: A YAML file, or a dict of the same form whose paths start at the working folder.
        overrides: `key.path=value`, as on the command line.
        settings: Top-level keys to merge in, such as ``render={"samples": 1}``.
    """
    experiment = load_experiment(source, overrides, settings)
    scene = build_scenes(experiment)[0]
    scene.source = experiment
    return scene


def prepare(
    source: Source | Scene | Experiment,
    overrides: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
) -> Job:
    """Load and check all that a fit needs. The arguments are those of `fit`."""
    if isinstance(source, Scene):
        experiment = _described(source, overrides, settings)
    elif isinstance(source, Experiment):
        experiment = source
    else:
        experiment = load_experiment(source, overrides, settings)
    with recording() as inputs, within_memory():
        job = _load(experiment)
    job.inputs = inputs
    return job


def _load(experiment: Experiment) -> Job:
    config = experiment.config
    scene, target_scene, views = build_scenes(experiment)
    fitted = [view for view in views if view.number not in config.held_out]
    scored = [view for view in views if view.number in config.held_out]
    with experiment.at("held_out"):
        if any(number >= len(views) for number in config.held_out):
            raise InputError(f"there are only {len(views)} views, counted from 0")
        if not fitted:
            raise InputError("this leaves no view to fit")
        if scored and views[0].frame is not None:
            raise InputError("the views of a sequence cannot be held out")
    fitted.sort(key=lambda view: view.frame or 0)
    by_frame = itertools.groupby(fitted, key=lambda view: view.frame)
    frames = [Dataset(experiment, list(group), target_scene) for _, group in by_frame]
    for section in ("parameters", "values"):
        for name in getattr(config, section):
            if scene.table[name][0] == CAMERAS and len(frames[0].views) < len(views):
                message = "cameras cannot change in a sequence, or with `held_out`"
                raise experiment.document.error((section, name), message)
    if config.bake and len(frames) > 1:
        raise experiment.document.error(("bake",), "a sequence cannot be baked")
    scene = scene.with_cameras(frames[0].cameras)
    parameters = make_leaves(experiment, scene)
    make_remeshable(experiment, scene, parameters)
    with experiment.at("render"), torch.enable_grad():
        render(scene, views=[0], width=1)  # Finds what the renderer cannot do with this scene.
    held_out = Dataset(experiment, scored, target_scene) if scored else None
    job = Job(experiment, scene, parameters, frames, held_out, target_scene)
    job.alignment = plan_alignment(experiment, scene, parameters, frames[0])
    prepare_scales(experiment, job.alignment, scene, parameters, frames[0])
    only_photos = all(view.files for view in frames[0].views)
    asks_for_descent = config.losses or config.stages or config.bake or not job.rasterizes
    if asks_for_descent or not (job.alignment.suffices and only_photos):
        job.objectives = build_objectives(experiment, frames[0])
    if config.bake and "color" not in map(LOSS_TARGETS.get, job.objectives[-1].weights):
        raise experiment.document.error(("bake",), "a texture needs images, and a loss on colour")
    for _ in itertools.chain(() if job.objectives else frames[0], held_out or ()):
        pass  # A picture that cannot be read is refused now.
    return job


def _described(scene: Scene, overrides: Sequence[str], settings: Any) -> Experiment:
    """A loaded scene's experiment, with what has since been bound to the scene written into it.

    Fitting this description, and not the object, is what lets the run's config.yaml repeat it.
    """
    if not isinstance(scene.source, Experiment):
        raise InputError("fit takes a scene from load_scene; for any other, use rendopt.minimize")
    document = copy.deepcopy(scene.source.document)
    written = scene.source.config
    rendering = asdict(scene.settings)
    document.set(["seed"], rendering.pop("seed"), "the scene's settings")
    document.set(["render"], rendering, "the scene's settings")
    fitted = list(scene.leaves or written.parameters)
    entries = document.data.get("parameters") or {}
    document.data["parameters"] = {name: entries.get(name) for name in fitted}
    for name, tensor in scene.bound.items():
        origin = f"scene['{name}']"
        if name in scene.leaves:
            in_file = written.parameters.get(name)
            options: dict[str, Any] = {} if in_file and in_file.searches else {"init": scene[name]}
            if name in scene.preconditioners and not (in_file and in_file.remesh):
                options["smoothing"] = scene.preconditioners[name].amount
            document.set(["parameters", name], options, origin)
        elif tensor.requires_grad:
            raise InputError(
                f"{origin} requires a gradient, but fit steps only leaves from scene.leaf; "
                "detach it, or use rendopt.minimize"
            )
        elif name in fitted and name not in written.values:
            document.set(["parameters", name, "init"], tensor, origin)
        else:
            document.set(["values", name], tensor, origin)
    document.update(overrides, settings)
    return checked(scene.source.name, document)
