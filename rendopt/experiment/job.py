"""Everything that a fit needs, checked and loaded before any file is written."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch

from ..errors import InputError
from ..fitting.records import Parameter
from ..fitting.stages import Goal
from ..renderers import render
from ..scene import Scene
from ..scene.smooth_steps import smoothing_of
from .build import build_scenes, make_leaves
from .config import Experiment, Source, checked, load_experiment
from .targets import build_goals


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    scene: Scene
    """At its start, with a leaf for each parameter."""
    parameters: dict[str, Parameter]
    goals: list[Goal]
    """One for each stage."""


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
    if isinstance(source, Scene):
        experiment = checked(*_described(source), overrides, settings)
    elif isinstance(source, Experiment):
        experiment = source
    else:
        experiment = load_experiment(source, overrides, settings)
    scene, shown = build_scenes(experiment)
    start = scene.copy()
    parameters = make_leaves(experiment, start)
    with experiment.at("render"), torch.enable_grad():
        render(start, views=[0], width=1)  # Finds what the renderer cannot do with this scene.
    return Job(experiment, start, parameters, build_goals(experiment, shown))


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
