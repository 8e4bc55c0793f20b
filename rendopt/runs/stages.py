"""The parts of one frame's fit, each of which is one run of the loop."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..names import LOOKS
from ..objectives.objective import PRIORS, Goal, stages_of
from ..objectives.parameters import parameter
from ..optim.adam import Adam
from ..optim.loop import Stepper
from ..optim.records import Stage
from ..optim.schedule import Schedule
from ..solvers.pose.solver import Aligner
from ..solvers.shape.baking import baked
from ..solvers.shape.optimizer import RemeshingAdam
from ..solvers.shape.polishing import Polisher, can_polish, polishing_steps
from ..solvers.shape.remesher import Limits
from .dataset import Footage
from .job import Job
from .shaping import limits_of, remeshed_objects, shaped_objects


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
    _free_only(job, goal.parameters)
    stages = stages_of(job.scene, goal, coarse_to_fine)
    noisy = any(stage.noisy for stage in stages)
    schedule = Schedule(steps, job.experiment.config.early_stop)
    if not (limits := _limits(job, goal)):
        return Phase(
            stages, Adam({name: job.parameters[name] for name in goal.parameters}, noisy), schedule
        )
    # Each change of the mesh makes the loss jump, and an earlier mesh may be over the budget.
    stages = [replace(stage, noisy=True, steady=False) for stage in stages]
    return Phase(
        stages, RemeshingAdam(job.scene, job.parameters, goal.parameters, limits, noisy), schedule
    )


def polishing(job: Job, goal: Goal, steps: int) -> Phase:
    polisher = Polisher(job.scene, _limits(job, goal))
    _free_only(job, polisher.parameters)
    return Phase(polisher.stages(goal), polisher, Schedule(steps, early_stop=False))


def baking(job: Job, goal: Goal, size: int, steps: int) -> Phase:
    """Unwrap each fitted shape, and fit its texture by the last stage's losses."""
    scene, textures = job.scene, []
    for name in shaped_objects(job.experiment):
        mesh, texture = baked(scene, name, size)
        for kind in LOOKS:
            scene.unbind(f"{name}.{kind}")
            job.parameters.pop(f"{name}.{kind}", None)
        scene.objects = scene.objects | {name: replace(scene.objects[name], mesh=mesh)}
        scene.leaf(key := f"{name}.texture", texture)
        job.parameters[key] = replace(own := parameter(scene, key), lr=own.lr / 2)
        textures.append(key)
    weights = {name: own for name, own in goal.weights.items() if name not in PRIORS}
    goal = replace(goal, parameters=textures, weights=weights, resolution=1.0)
    return descending(job, goal, steps, coarse_to_fine=False)


def phases(
    job: Job, footage: Footage, goals: Sequence[Goal], anywhere: Collection[str]
) -> list[Callable[[int], Phase]]:
    """Each is made when its turn comes, from the number of steps that aligning took."""
    config, last = job.experiment.config, len(goals) - 1
    polishes = bool(goals) and can_polish(job.scene, goals[last], _limits(job, goals[last]))

    def polished(spent: int) -> int:
        """Of the last stage's steps."""
        return polishing_steps(config.stage_steps(spent)[last]) if polishes else 0

    def stage(index: int, spent: int) -> Phase:
        coarse = config.coarse_to_fine and config.planned_stages[index].resolution is None
        steps = config.stage_steps(spent)[index] - polished(spent) * (index == last)
        return descending(job, goals[index], steps, coarse)

    made: list[Callable[[int], Phase]] = [partial(stage, index) for index in range(len(goals))]
    if job.aligned:
        made.insert(0, lambda _: aligning(job, footage, goals, anywhere))
    if polished(0):
        made.append(lambda spent: polishing(job, goals[last], polished(spent)))
    if (bake := config.bake) is not None:
        made.append(lambda spent: baking(job, goals[-1], bake.size, config.stage_steps(spent)[-1]))
    return made


def _free_only(job: Job, names: Collection[str]) -> None:
    """The other parameters cost no gradient meanwhile."""
    for name, own in job.parameters.items():
        own.leaf.requires_grad_(name in names)


def _limits(job: Job, goal: Goal) -> dict[str, Limits]:
    """For each object that is remeshed towards the goal."""
    return {
        name: limits_of(job.experiment, job.scene, name, goal.targets)
        for name in remeshed_objects(job.experiment)
        if f"{name}.vertex_translation" in goal.parameters
    }
