"""The run folder: claiming one, and the files in it that record a fit. See docs/runs.md."""

import itertools
import json
import math
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from ..errors import InputError
from ..fitting.records import Outcome
from ..formats.export import write_glb, write_obj
from ..scene import Mesh, Scene
from ..scene.mesh import moved
from . import user_code, yaml_text
from .job import Job

FORMAT = 1
LARGEST_INLINE_ARRAY = 64


def claim(out: str | Path | None, name: str) -> Path:
    """An empty folder that no other run can take: `out`, or a new one under results/."""
    if out is not None:
        if not _take(folder := Path(out).expanduser()):
            raise InputError(
                f"{folder} is not empty, and rendopt never overwrites: name a new folder"
            )
        return folder
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    folders = (Path("results", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    return next(folder for folder in folders if _take(folder))


def _take(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error
    try:
        if any(folder.iterdir()):
            return False
        (folder / "config.yaml").touch(exist_ok=False)
    except FileExistsError:
        return False
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    return True


def write_config(folder: Path, job: Job) -> None:
    """The whole experiment with its defaults filled in. Large arrays go into files beside it."""
    config = job.experiment.config
    data = config.model_dump(exclude_none=True)
    if config.losses is None and config.stages is None:
        data["losses"] = dict(job.goals[0].weights)
    if config.target is not None:
        # The target merges over `objects`, so what it lacks must be written as null.
        data["target"]["objects"] = (
            dict.fromkeys(config.objects) | config.target.model_dump()["objects"]
        )

    def stored(name: str, value: Any) -> Any:
        if isinstance(value, str):
            value = np.load(value).astype(float)
        if value.size <= LARGEST_INLINE_ARRAY:
            return value.tolist()
        (folder / "inputs").mkdir(exist_ok=True)
        np.save(folder / "inputs" / f"{name}.npy", value)
        return f"inputs/{name}.npy"

    data["values"] = {name: stored(name, value) for name, value in data["values"].items()}
    for name, model in data["models"].items():
        model["code"] = stored(f"{name}.model", model["code"])
    for name, options in data["parameters"].items():
        options["lr"] = job.parameters[name].lr
        if "init" in options:
            options["init"] = stored(f"{name}.init", options["init"])
    kept = {key: value for key, value in data.items() if value != {}}
    (folder / "config.yaml").write_text(yaml_text.dump(_named(kept)), encoding="utf-8")


def _named(value: Any) -> Any:
    """The data with each callable replaced by its name."""
    if isinstance(value, dict):
        return {key: _named(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_named(item) for item in value]
    return user_code.reference_to(value) if callable(value) else value


def write_result(folder: Path, scene: Scene, outcome: Outcome) -> None:
    """The fitted values, the meshes and, last of all, result.json."""
    arrays: dict[str, Any] = {name: scene[name].detach().cpu().numpy() for name in scene.leaves}
    np.savez(folder / "parameters.npz", **arrays)
    (folder / "meshes").mkdir()
    for name in scene.objects:
        mesh = world_mesh(scene, name)
        write_obj(folder / "meshes" / f"{name}.obj", mesh)
        write_glb(folder / "meshes" / f"{name}.glb", mesh)
    losses = {"first": outcome.first_loss, "final": outcome.final_loss}
    record = {
        "format": FORMAT,
        "status": outcome.status,
        "message": outcome.message,
        "steps": outcome.steps,
        "seconds": outcome.seconds,
        "loss": {name: loss if math.isfinite(loss) else None for name, loss in losses.items()},
        "objects": {
            name: {"pose": scene.world_from_object(name).tolist()} for name in scene.objects
        },
    }
    (folder / "result.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


@torch.no_grad()
def world_mesh(scene: Scene, name: str) -> Mesh:
    """An object as the scene shows it, on the CPU."""
    mesh = scene.objects[name].mesh
    materials, colors = scene.look(name)
    mesh = replace(mesh, materials=materials, colors=colors)
    if mesh.normals is not None:
        indices = scene.objects[name].mesh.shading_normals.faces
        mesh = replace(mesh, normals=normalize(scene.normals(name)), normal_faces=indices)
    return moved(replace(mesh, vertices=scene.vertices(name)), torch.device("cpu"))
