"""The stages of one frame's fit, and the solver for each.

In order, they are the alignment of objects and of cameras, if any, the config's `stages`, and
baking.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from ..objectives.likelihood import photo_pyramid
from ..objectives.objective import Objective, ViewSampler, pyramid
from ..objectives.priors import PRIORS
from ..optim.adam import Adam
from ..optim.schedule import Schedule
from ..scene.parameters import TEXTURE
from ..solvers.descent import DescentSolver, scene_parameter
from ..solvers.pose.solver import PoseSolver
from ..solvers.protocol import Solver
from ..solvers.shape.baking import bake
from ..solvers.shape.optimizer import RemeshingAdam
from ..solvers.shape.polishing import polishing_solver
from .alignment import Stage
from .dataset import Dataset
from .job import Job
from .shaping import remeshing_limits

BAKING_LR = 0.5
"""A baked texture starts from fitted colours, so it takes this share of the usual learning rate."""
BAKING_REACH = 1.0
"""The least that a bake's steps add up to: the whole range of a colour, from black to white."""


def stage_count(job: Job) -> int:
    bakes = job.experiment.config.bake is not None
    return len(job.alignment.stages) + len(job.objectives) + bakes


def next_solver(
    job: Job,
    dataset: Dataset,
    objectives: Sequence[Objective],
    searched: Collection[str],
    steps_taken: Sequence[int],
) -> Solver:
    """The solver of a frame's next stage, which starts from the scene as it is now.

    Args:
        searched: The objects whose start says nothing of their pose.
        steps_taken: The steps of each of the frame's stages that is done.
    """
    config = job.experiment.config
    aligning = job.alignment.stages
    index = len(steps_taken) - len(aligning)
    if index < 0:
        return pose_solver(job, aligning[len(steps_taken)], dataset, objectives, searched)
    steps = config.stage_steps(spent=sum(steps_taken[: len(aligning)]))[index]
    if config.bake is not None and index == len(objectives):
        return _baking_solver(job, objectives[-1], config.bake.size, steps)
    stage, objective = config.planned_stages[index], objectives[index]
    if stage.polish:
        job.unfreeze_only(objective.parameters)
        limits = remeshing_limits(job.experiment, job.scene, objective)
        return polishing_solver(job.scene, objective, limits, steps)
    return descent_solver(job, objective, steps, config.coarse_to_fine and stage.resolution is None)


def pose_solver(
    job: Job,
    stage: Stage,
    dataset: Dataset,
    objectives: Sequence[Objective],
    searched: Collection[str],
) -> PoseSolver:
    """Each stage of alignment may take an equal share of the steps, and Adam gets one share too."""
    keypoints = objectives[0].targets.keypoints if objectives else {}
    bodies = job.alignment.bodies(stage, job.scene, dataset, keypoints, searched)
    shares = len(job.alignment.stages) + bool(objectives)
    return PoseSolver(bodies, job.experiment.config.steps // shares)


def descent_solver(job: Job, objective: Objective, steps: int, coarse_to_fine: bool) -> Solver:
    """Adam on an objective's parameters, with remeshing for those that ask for it."""
    job.unfreeze_only(objective.parameters)
    sampler = ViewSampler(len(job.scene.cameras), objective.batch)
    levels = (photo_pyramid if objective.photos else pyramid)(
        job.scene, objective, sampler, coarse_to_fine
    )
    schedule = Schedule(steps, job.experiment.config.early_stop)
    noisy = sampler.is_random
    if limits := remeshing_limits(job.experiment, job.scene, objective):
        # Each change of the mesh makes the loss jump, and an earlier mesh may be over the budget.
        levels = [replace(level, noisy=True, replayable=False) for level in levels]
        adam: Adam = RemeshingAdam(job.scene, job.parameters, objective.parameters, limits, noisy)
    else:
        adam = Adam({name: job.parameters[name] for name in objective.parameters}, noisy)
    return DescentSolver(levels, sampler, adam, schedule)


def _baking_solver(job: Job, objective: Objective, size: int, steps: int) -> Solver:
    """Unwrap each fitted shape, and fit its texture by an objective's losses on images."""
    scene, textures = job.scene, [TEXTURE.of(name) for name in job.experiment.reshaped]
    for name, key in zip(job.experiment.reshaped, textures, strict=True):
        mesh, texture = bake(scene, name, size)
        for replaced in (key, *scene.table.excluded(key)):
            scene.unbind(replaced)
            job.parameters.pop(replaced, None)
        scene.set_mesh(name, mesh)
        scene.leaf(key, texture)
        parameter = scene_parameter(scene, key)
        schedule, reach = Schedule(steps, early_stop=False), 0.0
        for _ in range(steps):
            reach += schedule.lr_factor(parameter.decay)
            schedule.advance(None)
        lr = max(BAKING_LR * parameter.lr, BAKING_REACH / max(reach, 1.0))
        job.parameters[key] = replace(parameter, lr=lr)
    weights = {name: weight for name, weight in objective.weights.items() if name not in PRIORS}
    objective = replace(objective, parameters=textures, weights=weights, resolution=1.0)
    return descent_solver(job, objective, steps, coarse_to_fine=False)
