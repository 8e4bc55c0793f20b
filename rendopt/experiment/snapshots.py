"""Copies of all that a fit changes in a job's scene, as plain data and tensors."""

from typing import Any

import torch

from .job import Job


def take(job: Job) -> dict[str, Any]:
    scene = job.scene
    return {
        name: (leaf.detach().clone(), None if scene.bound[name] is leaf else scene.bound[name])
        for name, leaf in scene.leaves.items()
    }


@torch.no_grad()
def put_back(job: Job, snapshot: dict[str, Any]) -> None:
    for name, (value, start) in snapshot.items():
        job.scene.leaves[name].copy_(value)
        if start is not None:
            job.scene.bound[name] = start
