"""Everything that a fit needs, checked and loaded before any file is written."""

import copy
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from ..config.experiment import Experiment, Source, checked, load_experiment
from ..errors import InputError, warn, within_memory
from ..inputs import recording
from ..names import LOSS_TARGETS
from ..objectives.diagnosis import Trouble, diagnose, diagnose_size
from ..objectives.objective import Goal
from ..optim.preconditioners import smoothing_of
from ..optim.records import Parameter
from ..rendering.render import render
from ..scene.scene import Scene
from .build import Setup, build_scenes, make_leaves
from .dataset import Footage
from .objectives import build_goals
from .shaping import make_remeshable


@dataclass
class Job:
    experiment: Experiment
    scene: Scene
    """With a leaf for each parameter, and the cameras of the frame that is being fitted."""
    parameters: dict[str, Parameter]
    frames: list[Footage]
    """One, unless the views are a sequence."""
    held_out: Footage | None
    shown: Scene
    """What the views without files show."""
    aligned: list[str]
    """The objects whose poses are aligned to the pictures."""
    goals: list[Goal] = field(default_factory=list)
    """For the first frame: one for each of Adam's stages, or none if aligning is all there is."""
    inputs: set[Path] = field(default_factory=set)

    @property
    def searched(self) -> list[str]:
        options = self.experiment.config.parameters
        return [name for name in self.aligned if options[f"{name}.pose"].searches]

    def troubles(self) -> list[Trouble]:
        """What is wrong with where the objects start, going by the first views with files."""
        footage, found = self.frames[0], []
        views = [view for view, shot in enumerate(footage.shots) if shot.view.files][:4]
        pictures = {view: footage.picture(view) for view in views}
        if self.scene.settings.shading != "pathtraced":  # A shadow can show what is out of view.
            for name in self.aligned or self.scene.objects:
                check = diagnose_size if name in self.searched else diagnose
                found.append(check(self.scene, name, pictures))
        return [trouble for trouble in found if trouble]


def load_scene(source: Source, *overrides: str, **settings: Any) -> Scene:
    """Load a scene as it is written: no parameter's `init` is applied.

    Args:
        source: A YAML file, or a dict of the same form whose paths start at the working folder.
        overrides: `key.path=value`, as on the command line.
        settings: Top-level keys to merge in, such as ``render={"samples": 1}``.
    """
    experiment = load_experiment(source, overrides, settings)
    scene = build_scenes(experiment).scene
    scene.source = experiment
    return scene


def prepare(
    source: Source | Scene | Experiment,
    overrides: Sequence[str] = (),
    settings: Mapping[str, Any] | None = None,
) -> Job:
    if isinstance(source, Scene):
        experiment = checked(*_described(source), overrides, settings)
    elif isinstance(source, Experiment):
        experiment = source
    else:
        experiment = load_experiment(source, overrides, settings)
    with recording() as inputs, within_memory():
        job = _job(experiment, build_scenes(experiment))
    job.inputs = inputs
    return job


def check_start(job: Job) -> None:
    """Refuse a start from which no pose can be found, and warn of one that is only unlikely."""
    for message, hopeless in job.troubles():
        if hopeless and job.aligned:
            raise job.experiment.document.error(("parameters",), message)
        warn(message)


def _job(experiment: Experiment, setup: Setup) -> Job:
    config, (scene, shown, shots) = experiment.config, setup
    with experiment.at("held_out"):
        if any(number >= len(shots) for number in config.held_out):
            raise InputError(f"there are only {len(shots)} views, counted from 0")
        if not (fitted := [shot for shot in shots if shot.number not in config.held_out]):
            raise InputError("this leaves no view to fit")
        if config.held_out and shots[0].view.frame is not None:
            raise InputError("the views of a sequence cannot be held out")
    fitted.sort(key=lambda shot: shot.view.frame or 0)
    moments = itertools.groupby(fitted, key=lambda shot: shot.view.frame)
    frames = [Footage(experiment, list(own), shown) for _, own in moments]
    rest = [shot for shot in shots if shot.number in config.held_out]
    for section in ("parameters", "values"):
        for name in getattr(config, section):
            with experiment.at(section, name):
                if name.startswith("cameras.") and len(frames[0].shots) < len(shots):
                    raise InputError("cameras cannot change in a sequence, or with `held_out`")
    if config.bake and len(frames) > 1:
        raise experiment.document.error(("bake",), "a sequence cannot be baked")
    start = scene.copy().seen_by(frames[0].cameras)
    parameters = make_leaves(experiment, start)
    make_remeshable(experiment, start, parameters)
    with experiment.at("render"), torch.enable_grad():
        render(start, views=[0], width=1)  # Finds what the renderer cannot do with this scene.
    held_out = Footage(experiment, rest, shown) if rest else None
    job = Job(
        experiment,
        start,
        parameters,
        frames,
        held_out,
        shown,
        _aligned(experiment, start, frames[0]),
    )
    only_poses = job.aligned and parameters.keys() == {f"{name}.pose" for name in job.aligned}
    photos = all(shot.view.files for shot in frames[0].shots)
    asked = config.losses or config.stages or config.bake or config.render.renderer != "raster"
    if asked or not (only_poses and photos):
        job.goals = build_goals(experiment, frames[0])
    if config.bake and not any(LOSS_TARGETS.get(name) == "color" for name in job.goals[-1].weights):
        raise experiment.document.error(("bake",), "a texture needs images, and a loss on colour")
    for _ in itertools.chain(() if job.goals else frames[0], held_out or ()):
        pass  # A picture that cannot be read is refused now.
    return job


def _aligned(experiment: Experiment, scene: Scene, footage: Footage) -> list[str]:
    config = experiment.config
    poses = {name: own for name in scene.objects if (own := config.parameters.get(f"{name}.pose"))}
    views = [shot.view for shot in footage.shots]
    pictured = any(v.image or v.mask or v.masks or v.depth for v in views)
    possible = not scene.cameras[0].orthographic and (pictured or footage.shots[0].blank)
    if config.align or any(own.searches for own in poses.values()):
        with experiment.at("align" if config.align else "parameters"):
            if not poses or not possible:
                raise InputError(
                    "aligning needs an object's pose among the parameters, and a perspective view "
                    "with an image, a mask or depth"
                )
        return list(poses)
    tuned = config.losses or config.stages or any(own.lr for own in poses.values())
    special = config.render.renderer != "raster" or any(shot.keypoints for shot in footage.shots)
    plain = possible and not special and (pictured or len(scene.objects) == 1)
    return list(poses) if config.align is None and plain and not tuned else []


def _described(scene: Scene) -> tuple[str, Any]:
    """A loaded scene's experiment, with what has since been bound to the scene written into it.

    Fitting this description, and not the object, is what lets the run's config.yaml repeat it.
    """
    if not isinstance(scene.source, Experiment):
        raise InputError("fit takes a scene from load_scene; for any other, use rendopt.minimize")
    document = copy.deepcopy(scene.source.document)
    written = scene.source.config
    settings = asdict(scene.settings)
    document.set(["seed"], settings.pop("seed"), "the scene's settings")
    document.set(["render"], settings, "the scene's settings")
    fitted = list(scene.leaves or written.parameters)
    document.data["parameters"] = {
        name: (document.data.get("parameters") or {}).get(name) for name in fitted
    }
    for name, tensor in scene.bound.items():
        origin = f"scene['{name}']"
        if name in scene.leaves:
            smoothing = smoothing_of(scene.leaves[name])
            options = {"init": scene[name]} | ({"smoothing": smoothing.amount} if smoothing else {})
            if (own := written.parameters.get(name)) and own.searches:
                del options["init"]
            if own and own.remesh:
                options.pop("smoothing", None)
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
    return scene.source.name, document
