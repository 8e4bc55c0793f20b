"""Copies of all that a fit changes in a job's scene, as plain data and tensors."""

from typing import Any

import torch

from ..solvers.shape.optimizer import restore_shape, shape_of
from .job import Job
from .shaping import remeshed_objects


def take(job: Job) -> dict[str, Any]:
    scene = job.scene
    leaves = {
        name: (leaf.detach().clone(), None if scene.bound[name] is leaf else scene.bound[name])
        for name, leaf in scene.leaves.items()
    }
    shapes = {name: shape_of(scene, name) for name in remeshed_objects(job.experiment)}
    return {"leaves": leaves, "shapes": shapes}


@torch.no_grad()
def put_back(job: Job, snapshot: dict[str, Any]) -> None:
    for name, shape in snapshot["shapes"].items():
        restore_shape(job.scene, job.parameters, name, shape)
    for name, (value, start) in snapshot["leaves"].items():
        job.scene.leaves[name].copy_(value)
        if start is not None:
            job.scene.bound[name] = start
