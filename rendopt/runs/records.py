"""The figures of result.json for each frame and each held-out view."""

from collections.abc import Mapping
from typing import Any

import torch

from ..objectives.photo_views import owners_in_view
from ..objectives.scores import object_ious, view_scores
from ..optim.records import CUT_SHORT, Outcome
from ..scene.parameters import POSE, ROTATION, TRANSLATION
from ..scene.scene import Scene
from ..solvers.protocol import Solution
from .dataset import Dataset
from .job import Job
from .verdicts import Verdict
from .views import bop_ids


@torch.no_grad()
def object_poses(scene: Scene) -> dict[str, dict[str, Any]]:
    """result.json's `objects`, with nothing but their poses."""
    return {name: {"pose": scene.world_from_object(name).tolist()} for name in scene.objects}


@torch.no_grad()
def frame_record(
    job: Job,
    dataset: Dataset,
    solution: Solution,
    outcome: Outcome,
    verdicts: Mapping[str, Verdict],
) -> dict[str, Any]:
    """One of result.json's `frames`, with its rows of bop.csv under `bop`.

    `outcome` and `verdicts` are what `judged` made of the last stage's `solution`.
    """
    scene, objects = job.scene, object_poses(job.scene)
    findings = solution.findings
    for name in owners_in_view(scene, job.parameters):
        verdict = verdicts.get(name)
        objects[name]["status"] = (
            "stuck" if verdict and verdict.failure else solution.outcome.status
        )
        objects[name]["score"] = verdict.score if verdict else None
    rigid = POSE, ROTATION, TRANSLATION
    posed = [name for name in scene.objects if any(s.of(name) in job.parameters for s in rigid)]
    if posed and any(view.files for view in dataset.views):
        for name, iou in object_ious(scene, posed, dataset).items():
            objects[name]["iou"] = iou
    for name in job.experiment.reshaped:
        if name in job.target_scene.objects and all(view.is_synthetic for view in dataset.views):
            objects[name]["surface_distance"] = _surface_distance(name, scene, job.target_scene)
    if not job.objectives and outcome.status not in CUT_SHORT:
        for name in job.aligned:
            objects[name]["seen"] = name in findings
    scores = {name: objects[name].get("iou", 1.0) for name in posed if job.objectives}
    for name, finding in findings.items():
        objects[name]["residuals"] = finding.residuals
        objects[name]["alternatives"] = [pose.tolist() for pose in finding.alternatives]
        scores[name] = finding.score
    record = {"frame": dataset.views[0].frame, "status": outcome.status, "message": outcome.message}
    return record | {"objects": objects, "bop": _bop_rows(job, dataset, scores)}


def _bop_rows(job: Job, dataset: Dataset, scores: Mapping[str, float]) -> list[list[Any]]:
    """For each image and scored object: BOP's three ids, a score, and a 3x4 camera-frame pose."""
    object_ids = bop_ids(job.experiment.config)
    rows: list[list[Any]] = []
    for view, camera in zip(dataset.views, job.scene.camera_from_world(), strict=True):
        image_ids = list(view.bop_ids or (0, view.number if view.frame is None else view.frame))
        if rows and rows[-1][:2] == image_ids:
            continue  # Of a frame's cameras, the first stands for it.
        for number, name in enumerate(job.scene.objects, 1):
            if name in scores:
                pose = (camera @ job.scene.pose(name).double())[:3].tolist()
                rows.append([*image_ids, object_ids.get(name, number), scores[name], pose])
    return rows


def _surface_distance(name: str, *scenes: Scene) -> dict[str, float]:
    from ..geometry.distance import surface_distance  # Few fits need its compiled code.

    meshes = [(scene.vertices(name), scene.objects[name].mesh.faces) for scene in scenes]
    return surface_distance(*((v.cpu().numpy(), faces.cpu().numpy()) for v, faces in meshes))


def held_out_scores(scene: Scene, held_out: Dataset) -> list[dict[str, float]]:
    """result.json's `held_out`."""
    scene = scene.with_cameras(held_out.cameras)
    return [
        {"view": view.number} | view_scores(scene, index, held_out.picture(index))
        for index, view in enumerate(held_out.views)
    ]
