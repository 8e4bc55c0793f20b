"""Judges where a fit ended, and puts that into the figures of result.json."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from ..names import LOSS_TARGETS
from ..objectives.objective import Goal, batches
from ..objectives.scores import mask_overlaps, view_scores
from ..optim.records import Outcome
from ..rendering.render import render_through
from ..rendering.viewport import Viewport
from ..scene.scene import Scene
from ..solvers.pose.solver import Finding
from .dataset import Footage
from .job import Job
from .shaping import shaped_objects
from .views import bop_ids

LEAST_OVERLAP = 0.5
"""A fit that ends with its masks overlapping less than this is stuck, not converged."""
FAIR_TRY = 50
"""So is one that has taken this many steps."""


@torch.no_grad()
def judged(
    job: Job, goals: Sequence[Goal], findings: Mapping[str, Finding], outcome: Outcome
) -> Outcome:
    if outcome.status not in ("converged", "finished"):
        return outcome
    troubles = [
        f"'{name}' ended far from its target: only {own.trouble}"
        for name, own in findings.items()
        if own.trouble
    ]
    if (
        goals
        and (outcome.status == "converged" or outcome.steps >= FAIR_TRY)
        and (overlap := _overlap(job, goals[-1])) < LEAST_OVERLAP
    ):
        troubles.append(f"the fit stalled with render and target overlapping by only {overlap:.0%}")
    if not troubles:
        return outcome
    message = "; ".join([*troubles, "`rendopt render` shows where it starts"])
    return replace(outcome, status="stuck", message=message)


def _overlap(job: Job, goal: Goal) -> float:
    if not any(LOSS_TARGETS.get(name) in ("color", "mask") for name in goal.weights):
        return 1.0
    scene, areas = job.scene, []
    for views in batches(scene, goal.batch):
        viewport = Viewport.of(scene, views, canvas=(scene.width, scene.height))
        areas.append(goal.targets.of(views).overlap(render_through(scene, viewport)))
    shared, either = torch.stack(areas).sum(0).tolist()
    return float(shared / either) if either else 1.0


@torch.no_grad()
def object_poses(job: Job) -> dict[str, dict[str, Any]]:
    return {
        name: {"pose": job.scene.world_from_object(name).tolist()} for name in job.scene.objects
    }


@torch.no_grad()
def frame_record(
    job: Job, footage: Footage, findings: Mapping[str, Finding], outcome: Outcome
) -> dict[str, Any]:
    scene, objects = job.scene, object_poses(job)
    moved = {
        name.rpartition(".")[0]
        for name in job.parameters
        if name.endswith((".pose", ".rotation", ".translation"))
    }
    posed = [name for name in scene.objects if name in moved]
    if posed and any(shot.view.files for shot in footage.shots):
        for name, overlap in mask_overlaps(scene, posed, footage).items():
            objects[name]["iou"] = overlap
    for name in shaped_objects(job.experiment):
        if name in job.shown.objects and all(shot.blank for shot in footage.shots):
            objects[name]["surface_distance"] = _surface_distance(name, scene, job.shown)
    if not job.goals and outcome.status not in ("failed", "interrupted"):
        for name in job.aligned:
            objects[name]["seen"] = name in findings
    for name, finding in findings.items():
        objects[name]["residuals"] = finding.residuals
        objects[name]["alternatives"] = [pose.tolist() for pose in finding.alternatives]
    ids, rows = bop_ids(job.experiment.config), list[list[Any]]()
    for shot, camera in zip(footage.shots, scene["cameras.pose"], strict=True):
        frame = shot.view.frame
        scene_id, image_id = shot.view.bop_ids or (0, shot.number if frame is None else frame)
        if rows and rows[-1][:2] == [scene_id, image_id]:
            continue  # Of a frame's cameras, the first stands for it.
        for number, name in enumerate(scene.objects, 1):
            if name in (findings if job.aligned and not job.goals else posed):
                pose = (camera @ scene[f"{name}.pose"].double())[:3].tolist()
                score = findings[name].score if name in findings else objects[name].get("iou", 1.0)
                rows.append([scene_id, image_id, ids.get(name, number), score, pose])
    return {
        "frame": footage.shots[0].view.frame,
        "status": outcome.status,
        "message": outcome.message,
        "objects": objects,
        "bop": rows,
    }


def _surface_distance(name: str, *scenes: Scene) -> dict[str, float]:
    from ..geometry.distance import surface_distance

    meshes = [(own.vertices(name), own.objects[name].mesh.faces) for own in scenes]
    return surface_distance(*((v.cpu().numpy(), faces.cpu().numpy()) for v, faces in meshes))


def held_out_scores(job: Job) -> list[dict[str, float]]:
    if job.held_out is None:
        return []
    scores = view_scores(job.scene.seen_by(job.held_out.cameras), job.held_out)
    return [
        {"view": shot.number} | own for shot, own in zip(job.held_out.shots, scores, strict=True)
    ]
