"""Runs a job's stages through the loop, one after another, as one fit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..errors import FitError
from ..fitting.loop import minimize
from ..fitting.records import Observer, Outcome, Parameter, Step
from ..fitting.stages import batches, objectives
from ..names import LOSS_TARGETS
from ..renderers import render
from .job import Job

LEAST_OVERLAP = 0.5
"""A fit that stops improving with its masks overlapping less than this is stuck, not converged."""


@dataclass
class _Continuing:
    """Shows observers a stage's steps as part of the whole fit."""

    observers: Sequence[Observer]
    steps: int = 0
    seconds: float = 0.0
    stages: int = 0
    start: float = 0.0
    share: float = 0.0

    def observe(self, step: Step) -> None:
        if step.index or not self.stages:
            whole = replace(
                step,
                index=self.steps + step.index,
                stage=self.stages + step.stage,
                progress=self.start + self.share * step.progress,
                seconds=self.seconds + step.seconds,
            )
            for observer in self.observers:
                observer.observe(whole)

    def end_stage(self, outcome: Outcome, inner_stages: int) -> None:
        self.steps += outcome.steps
        self.seconds += outcome.seconds
        self.stages += inner_stages
        self.start += self.share


def descend(job: Job, observers: Sequence[Observer]) -> Outcome:
    config, so_far = job.experiment.config, _Continuing(observers)
    plans = [
        objectives(job.scene, goal, config.coarse_to_fine and stage.resolution is None)
        for stage, goal in zip(config.planned_stages, job.goals, strict=True)
    ]
    outcomes = []
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        if len(plans) > 1:
            # The first loss is the last stage's too, so that it compares with the final one.
            outcomes.append(minimize(plans[-1][0], job.parameters, steps=0))
        for goal, steps, plan in zip(job.goals, config.stage_steps, plans, strict=True):
            if outcomes and outcomes[-1].status in ("failed", "interrupted"):
                break
            objective, leading = plan
            so_far.share = steps / max(sum(config.stage_steps), 1)
            options: dict[str, Any] = {"stages": leading, "early_stop": config.early_stop}
            with _only(job, goal.parameters) as own:
                outcomes.append(
                    minimize(objective, own, steps=steps, observers=[so_far], **options)
                )
            so_far.end_stage(outcomes[-1], len(leading) + 1)
    whole = replace(outcomes[-1], steps=so_far.steps, seconds=so_far.seconds)
    return _judged(job, replace(whole, first_loss=outcomes[0].first_loss))


@contextmanager
def _only(job: Job, names: Sequence[str]) -> Iterator[dict[str, Parameter]]:
    """Some of the job's parameters. The others cost no gradient meanwhile."""
    resting = [parameter.leaf for name, parameter in job.parameters.items() if name not in names]
    try:
        for leaf in resting:
            leaf.requires_grad_(False)
        yield {name: job.parameters[name] for name in names}
    finally:
        for leaf in resting:
            leaf.requires_grad_(True)


@torch.no_grad()
def _judged(job: Job, outcome: Outcome) -> Outcome:
    goal = job.goals[-1]
    compares_shape = any(LOSS_TARGETS.get(name) in ("color", "mask") for name in goal.weights)
    if outcome.status != "converged" or not compares_shape:
        return outcome
    try:
        areas = [
            goal.targets.of(v).overlap(render(job.scene, views=v))
            for v in batches(job.scene, goal.batch)
        ]
    except FitError as error:
        return replace(outcome, status="failed", message=str(error))
    shared, either = torch.stack(areas).sum(0).tolist()
    if shared >= LEAST_OVERLAP * either:
        return outcome
    message = (
        f"the fit stalled with render and target overlapping by only {shared / either:.0%}; "
        "`rendopt render` shows where it starts"
    )
    return replace(outcome, status="stuck", message=message)
