"""Runs an experiment: a fit, or a look at its start."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from ..displayable import Displayable
from ..fitting.records import Observer, Outcome
from ..reporting.monitor import monitor
from ..reporting.preview import write_coverage, write_preview
from ..reporting.reporter import Reporter
from ..reporting.window import Window
from ..scene import Scene
from .config import Experiment, Source
from .folder import claim, write_config, write_result
from .job import prepare
from .staging import descend


@dataclass(frozen=True, kw_only=True)
class Result(Outcome, Displayable):
    scene: Scene
    """At the best values found."""
    parameters: dict[str, Tensor]
    """Those values by dotted name, as in parameters.npz."""
    out: Path | None
    """The run folder."""

    def __repr__(self) -> str:
        loss = f"{self.first_loss:.3g} -> {self.final_loss:.3g}"
        return f"Result({self.status}, steps={self.steps}, loss={loss}, out={self.out})"


def fit(
    source: Source | Scene | Experiment,
    *overrides: str,
    out: str | Path | Literal[False] | None = None,
    progress: bool = True,
    observers: Sequence[Observer] = (),
    **settings: Any,
) -> Result:
    """Fit an experiment's parameters to its targets, and write a run folder.

    Args:
        source: A YAML file, a dict of the same form, or a scene from `load_scene`. If that scene
            has leaves, they are what is fitted, and they end at the result.
        overrides: `key.path=value`, as on the command line.
        out: A new or empty folder. By default, a new one under results/. False writes nothing.
        progress: Whether to show a progress bar or, in a notebook, a live curve and picture.
        observers: Objects whose ``observe(step)`` is called at every step.
        settings: Top-level keys to merge in, such as ``steps=50``.

    Raises:
        InputError: Before anything is written. A fit that goes wrong says so in `status` instead.
    """
    job = prepare(source, overrides, settings)
    if not job.parameters:
        example = f"{next(iter(job.scene.objects))}.translation"
        message = f"nothing to fit; name a parameter, as in `parameters: {{{example}: {{}}}}`"
        raise job.experiment.document.error(("parameters",), message)
    folder = None if out is False else claim(out, job.experiment.name)
    window = Window(job.scene, job.goals[0].targets)
    with ExitStack() as stack:
        observers = list(observers)
        if folder is not None:
            write_config(folder, job)
            terms = list({name: None for goal in job.goals for name in goal.weights})
            observers.append(reporter := stack.enter_context(Reporter(folder, window, terms)))
        if progress:
            observers.append(live := monitor(window.picture, job.experiment.name))
            stack.enter_context(live)
        outcome = descend(job, observers)
        if folder is not None:
            reporter.finish(outcome)
            write_coverage(folder, job.scene)
            write_result(folder, job.scene, outcome)
    values = {name: job.scene[name].detach().clone() for name in job.parameters}
    if isinstance(source, Scene):
        _hand_back(job.scene, source)
    return Result(**vars(outcome), scene=job.scene, parameters=values, out=folder)


def preview(experiment: Experiment, out: Path | None) -> Path:
    """Write the start of a fit beside and over its target, and return the folder."""
    job = prepare(experiment)
    folder = claim(out, experiment.name)
    write_config(folder, job)
    write_preview(folder, job.scene, job.goals[0].targets)
    return folder


@torch.no_grad()
def _hand_back(fitted: Scene, scene: Scene) -> None:
    """Put the fitted values into the leaves of the user's own scene."""
    for name, leaf in scene.leaves.items():
        if name in fitted.leaves:
            leaf.copy_(fitted.leaves[name])
            if scene.bound[name] is not leaf:
                scene.bound[name] = fitted.bound[name]
