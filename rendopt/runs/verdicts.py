"""Judges where a fit ended, and puts that into the figures of result.json."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ..objectives.loss_names import LOSS_TARGETS
from ..objectives.objective import Objective
from ..objectives.scores import object_ious, silhouette_iou, view_scores
from ..optim.records import CUT_SHORT, Outcome
from ..scene.parameters import POSE, ROTATION, TRANSLATION
from ..scene.scene import Scene
from ..solvers.protocol import Finding, Solution
from .dataset import Dataset
from .job import Job
from .views import bop_ids

MIN_IOU = 0.5
"""A fit whose silhouette ends with a lower IoU than this is stuck. It is detection's usual bar."""
MIN_JUDGED_STEPS = 50
"""A fit that has not converged is held to `MIN_IOU` only if it took this many steps. That is what a
parameter needs, at the default learning rate, to cross its own scale."""


@torch.no_grad()
def judged(job: Job, objectives: Sequence[Objective], solution: Solution) -> Outcome:
    """The outcome of a frame's last stage, made `stuck` if the pictures do not bear it out."""
    outcome = solution.outcome
    if outcome.status in CUT_SHORT:
        return outcome
    troubles = [
        f"'{name}' ended far from its target: {finding.failure}"
        for name, finding in solution.findings.items()
        if finding.failure
    ]
    kinds = {LOSS_TARGETS.get(name) for objective in objectives[-1:] for name in objective.weights}
    had_its_chance = outcome.status == "converged" or outcome.steps >= MIN_JUDGED_STEPS
    if had_its_chance and kinds & {"color", "mask"}:
        iou = silhouette_iou(job.scene, objectives[-1])
        if iou is not None and iou < MIN_IOU:
            troubles.append(f"the fit stalled with render and target overlapping by only {iou:.0%}")
    if not troubles:
        return outcome
    message = "; ".join([*troubles, "`rendopt render` shows where it starts"])
    return replace(outcome, status="stuck", message=message)


@torch.no_grad()
def object_poses(scene: Scene) -> dict[str, dict[str, Any]]:
    """result.json's `objects`, with nothing but their poses."""
    return {name: {"pose": scene.world_from_object(name).tolist()} for name in scene.objects}


@torch.no_grad()
def frame_record(
    job: Job, dataset: Dataset, findings: Mapping[str, Finding], outcome: Outcome
) -> dict[str, Any]:
    """One of result.json's `frames`, with its rows of bop.csv under `bop`."""
    scene, objects = job.scene, object_poses(job.scene)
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
