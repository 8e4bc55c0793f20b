"""Writes a job and its result into a run folder."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..config import yaml_text
from ..formats.bop import BopResult, write_results
from ..formats.export import write_glb, write_obj
from ..objectives.regions import region
from ..optim.records import Outcome
from ..reporting.files import atomically
from ..reporting.preview import write_coverage, write_overlay
from ..reporting.report import write_report
from ..reporting.turntable import write_turntable, write_wireframe
from ..scene.mesh import Mesh, moved
from ..scene.parameters import NORMAL_OFFSET
from ..scene.scene import Scene
from ..scene.specs import Chart
from . import user_code
from .dataset import Dataset
from .folder import FORMAT, write_json
from .job import Job
from .records import held_out_scores, object_poses

MAX_INLINE_SIZE = 64
"""An array of more numbers is stored beside config.yaml, which then stays readable."""
MAX_OVERLAYS = 8
"""Overlays are written for this many of a frame's views, evenly spread."""


def resolved_config(job: Job) -> tuple[str, dict[str, Any]]:
    """The whole experiment with its defaults filled in, and its large arrays by file name."""
    config = job.experiment.config
    arrays = {}
    data = config.model_dump(exclude_none=True, exclude={"sweep"})
    has_pose = any(job.scene.table.spec(name).chart is Chart.RIGID for name in config.parameters)
    if has_pose or job.alignment.stages:
        data["align"] = bool(job.alignment.stages)
    plain_losses = len(job.objectives) == 1 and not job.objectives[0].photos
    if config.losses is None and config.stages is None and plain_losses and len(job.frames) == 1:
        data["losses"] = dict(job.objectives[0].weights)
    if config.target is not None:
        # The target merges over `objects`, so what it lacks must be written as null.
        dropped = dict.fromkeys(config.objects)
        data["target"]["objects"] = dropped | config.target.model_dump()["objects"]

    def stored(name: str, value: Any) -> Any:
        if isinstance(value, str):
            value = np.load(value).astype(float)
        if value.size <= MAX_INLINE_SIZE:
            return value.tolist()
        arrays[file := f"inputs/{name}.npy"] = value
        return file

    data["values"] = {name: stored(name, value) for name, value in data["values"].items()}
    for name, model in data["models"].items():
        model["code"] = stored(f"{name}.model", model["code"])
    for name, options in data["parameters"].items():
        if job.objectives and not options.get("remesh"):
            options["lr"] = job.parameters[name].lr
        if "init" in options and not config.parameters[name].searches:
            options["init"] = stored(f"{name}.init", options["init"])
    kept = {key: value for key, value in data.items() if value not in ({}, []) or key == "bake"}
    return yaml_text.dump(_named(kept)), arrays


def write_config(folder: Path, text: str, arrays: Mapping[str, Any]) -> None:
    """Write what `resolved_config` gave."""
    for file, array in arrays.items():
        (folder / file).parent.mkdir(exist_ok=True)
        np.save(folder / file, array)
    with atomically(folder / "config.yaml") as stream:
        stream.write(text.encode())


def _named(value: Any) -> Any:
    """The data with each callable replaced by its name."""
    if isinstance(value, dict):
        return {key: _named(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_named(item) for item in value]
    return user_code.reference_to(value) if callable(value) else value


def final_values(job: Job) -> dict[str, Tensor]:
    """What parameters.npz holds: the parameters, and the meshes that remeshed ones belong to."""
    values = {name: value.detach().clone() for name, value in job.values().items()}
    for name in job.experiment.remeshed:
        mesh = job.scene.objects[name].mesh
        values |= {f"{name}.vertices": mesh.vertices, f"{name}.faces": mesh.faces}
    return values


def write_frame(folder: Path, job: Job, dataset: Dataset) -> None:
    """Overlays on a frame's photos and, in a sequence, its values."""
    indices = [index for index, view in enumerate(dataset.views) if view.files]
    objects = job.aligned or job.scene.objects
    for index in indices[:: math.ceil(len(indices) / MAX_OVERLAYS) or 1]:
        box = region(job.scene, index, objects, dataset.picture(index), margin=0.25)
        path = folder / "overlay" / f"{dataset.views[index].number:06}.png"
        write_overlay(path, job.scene, index, box, dataset.crop)
    if (frame := dataset.views[0].frame) is not None:
        (folder / "frames").mkdir(exist_ok=True)
        _save_values(folder / "frames" / f"{frame:06}.npz", job)


def result_record(job: Job, outcome: Outcome, frames: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """What result.json holds."""
    losses = {"first": outcome.first_loss, "final": outcome.final_loss}
    whole = len(frames) == len(job.frames)
    record: dict[str, Any] = {
        "format": FORMAT,
        "status": outcome.status,
        "message": outcome.message,
        "steps": outcome.steps,
        "seconds": outcome.seconds,
        "loss": {name: loss if math.isfinite(loss) else None for name, loss in losses.items()},
        "objects": frames[-1]["objects"] if whole else object_poses(job.scene),
    }
    if job.frames[0].views[0].frame is not None:
        record["frames"] = [{k: v for k, v in frame.items() if k != "bop"} for frame in frames]
    if job.held_out and outcome.status != "failed":
        record["held_out"] = held_out_scores(job.scene, job.held_out)
    return record


def write_result(
    folder: Path, job: Job, record: dict[str, Any], frames: Sequence[dict[str, Any]]
) -> None:
    """The fitted values, the meshes, the report and, last of all, result.json."""
    _save_values(folder / "parameters.npz", job)
    write_coverage(folder, job.scene)
    if job.experiment.remeshed:
        write_turntable(folder, job.scene)
        write_wireframe(folder, job.scene)
    (folder / "meshes").mkdir(exist_ok=True)
    for name in job.scene.objects:
        mesh = world_mesh(job.scene, name)
        write_obj(folder / "meshes" / f"{name}.obj", mesh)
        write_glb(folder / "meshes" / f"{name}.glb", mesh)
    rows = [
        BopResult(scene, image, number, score, matrix[:, :3], matrix[:, 3], frame["seconds"])
        for frame in frames
        for scene, image, number, score, pose in frame["bop"]
        for matrix in [torch.tensor(pose, dtype=torch.float64)]
    ]
    if rows:
        write_results(folder / "bop.csv", rows)
    write_report(folder, record)
    write_json(folder / "result.json", record)


def _save_values(path: Path, job: Job) -> None:
    arrays: dict[str, Any] = {name: v.cpu().numpy() for name, v in final_values(job).items()}
    np.savez(path, **arrays)


@torch.no_grad()
def world_mesh(scene: Scene, name: str) -> Mesh:
    """An object as the scene shows it, in world space and on the CPU."""
    mesh = scene.objects[name].mesh
    materials, colors = scene.appearance(name)
    mesh = replace(mesh, materials=materials, colors=colors)
    if mesh.normals is not None or scene.assigned(name, NORMAL_OFFSET) is not None:
        indices = scene.objects[name].mesh.shading_normals.faces
        mesh = replace(mesh, normals=normalize(scene.normals(name)), normal_faces=indices)
    return moved(replace(mesh, vertices=scene.vertices(name)), torch.device("cpu"))
