"""Runs an experiment: a fit, or a look at its start."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from ..errors import FitError
from ..fitting.loop import Observer, Outcome, minimize
from ..fitting.stages import objectives
from ..renderers import render
from ..reporting.preview import write_preview
from ..reporting.reporter import Reporter
from ..reporting.terminal import ProgressBar
from ..scene import Scene
from .config import Experiment, Source
from .folder import claim, write_config, write_result
from .job import Job, prepare

LEAST_OVERLAP = 0.5
"""A fit that stops improving with its masks overlapping less than this is stuck, not converged."""


@dataclass(frozen=True, kw_only=True)
class Result(Outcome):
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
    **settings: Any,
) -> Result:
    """Fit an experiment's parameters to its targets, and write a run folder.

    Args:
        source: A YAML file, a dict of the same form, or a scene from `load_scene`. If that scene
            has leaves, they are what is fitted, and they end at the result.
        overrides: `key.path=value`, as on the command line.
        out: A new or empty folder. By default, a new one under results/. False writes nothing.
        progress: Whether to show a progress bar.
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
    with ExitStack() as stack:
        observers: list[Observer] = []
        if folder is not None:
            write_config(folder, job)
            observers.append(
                reporter := stack.enter_context(Reporter(folder, job.scene, job.targets))
            )
        if progress:
            observers.append(stack.enter_context(ProgressBar(job.experiment.name)))
        outcome = _descend(job, observers)
        if folder is not None:
            reporter.finish(outcome)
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
    write_preview(folder, job.scene, job.targets)
    return folder


def _descend(job: Job, observers: list[Observer]) -> Outcome:
    config = job.experiment.config
    objective, stages = objectives(job.scene, job.targets, job.weights, config.coarse_to_fine)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        outcome = minimize(
            objective,
            job.parameters,
            steps=config.steps,
            early_stop=config.early_stop,
            stages=stages,
            observers=observers,
        )
    if outcome.status != "converged":
        return outcome
    try:
        with torch.no_grad():
            overlap = job.targets.overlap(render(job.scene))
    except FitError as error:
        return replace(outcome, status="failed", message=str(error))
    if overlap is None or overlap >= LEAST_OVERLAP:
        return outcome
    message = (
        f"the fit stopped improving with render and target overlapping by only {overlap:.0%}; "
        "`rendopt render` shows where it starts"
    )
    return replace(outcome, status="stuck", message=message)


@torch.no_grad()
def _hand_back(fitted: Scene, scene: Scene) -> None:
    """Put the fitted values into the leaves of the user's own scene."""
    for name, leaf in scene.leaves.items():
        if name in fitted.leaves:
            leaf.copy_(fitted.leaves[name])
            if scene.bound[name] is not leaf:
                scene.bound[name] = fitted.bound[name]
