"""The parts of one frame's fit, each of which is one run of the loop."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ..aligning.aligner import Aligner
from ..fitting.adam import Adam
from ..fitting.descent import Stepper
from ..fitting.records import Stage
from ..fitting.schedule import Schedule
from ..fitting.stages import Goal, objectives
from .footage import Footage
from .job import Job


@dataclass(frozen=True)
class Phase:
    stages: Sequence[Stage]
    stepper: Stepper
    schedule: Schedule


def aligning(job: Job, footage: Footage, goals: Sequence[Goal], anywhere: Collection[str]) -> Phase:
    config = job.experiment.config
    colored = config.render.shading != "normals"
    pictures = [own if colored else replace(own, color=None) for own in footage]
    budget = config.steps // 2 if goals else config.steps
    aligner = Aligner(job.scene, job.aligned, pictures, anywhere, budget)
    stage = Stage(aligner.objective, math.inf, noisy=True)
    return Phase([stage], aligner, Schedule(aligner.steps, early_stop=False))


def descending(job: Job, goal: Goal, steps: int, coarse_to_fine: bool) -> Phase:
    for name, parameter in job.parameters.items():  # The others cost no gradient meanwhile.
        parameter.leaf.requires_grad_(name in goal.parameters)
    objective, leading = objectives(job.scene, goal, coarse_to_fine)
    stages = [*leading, Stage(objective, math.inf)]
    own = {name: job.parameters[name] for name in goal.parameters}
    adam = Adam(own, noisy=any(stage.noisy for stage in stages))
    return Phase(stages, adam, Schedule(steps, job.experiment.config.early_stop))


def phases(
    job: Job, footage: Footage, goals: Sequence[Goal], anywhere: Collection[str]
) -> list[Callable[[int], Phase]]:
    """Each is made when its turn comes, from the number of steps that aligning took."""
    config = job.experiment.config

    def stage(index: int) -> Callable[[int], Phase]:
        coarse = config.coarse_to_fine and config.planned_stages[index].resolution is None
        return lambda spent: descending(job, goals[index], config.stage_steps(spent)[index], coarse)

    first = [lambda _: aligning(job, footage, goals, anywhere)] if job.aligned else []
    return [*first, *map(stage, range(len(goals)))]
