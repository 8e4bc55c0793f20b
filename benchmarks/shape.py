"""A sphere becomes a mesh, by the protocol of "Continuous remeshing for inverse rendering".

    python -m benchmarks.shape MESH ... [--steps N] [--polish N] [--start hull] [--dino DIR]

The mesh is centred and scaled into the unit sphere. Sixteen 512x512 cameras at distance 10, with a
focal length of 2,560, see its normals and coverage. The start is a sphere of radius 0.5 with 162
vertices. The last `--polish` of the steps are a polishing stage. All other settings are the
defaults.
"""

import argparse
import math
import resource
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import trimesh
from torch.nn.functional import normalize

import rendopt
from rendopt.geometry.normals import face_normals
from rendopt.geometry.topology import vertex_parts
from rendopt.solvers.shape.optimizer import RemeshingAdam
from rendopt.solvers.shape.polishing import PolishingAdam

FOV = math.degrees(2 * math.atan(256 / 2560))


def cameras():
    for above in np.radians([-54, -18, 18, 54]):
        for around in np.radians([0, 90, 180, 270]):
            way = [np.cos(above) * np.sin(around), np.sin(above), np.cos(above) * np.cos(around)]
            yield {"position": 10 * np.array(way), "fov": FOV}


def source(path, start, scratch):
    mesh = rendopt.load_mesh(path)
    scale = 1 / float((mesh.used_vertices - mesh.bounds.mean(0)).norm(dim=1).max())
    sphere = Path(scratch, "sphere.ply")
    trimesh.creation.icosphere(2, 0.5).export(sphere)
    target = {"mesh": path, "scale": scale, "translation": -scale * mesh.bounds.mean(0)}
    return {
        "objects": {"it": {"mesh": sphere} if start == "sphere" else {"shape": "hull"}},
        "target": {"objects": {"it": target}},
        "views": [{"camera": camera} for camera in cameras()],
        "render": {"shading": "normals"},
        "parameters": {"it.vertex_translation": {"remesh": True}},
    }


def flipped_share(scene):
    """The share of faces whose normal opposes the mean normal of their corners."""
    faces = scene.objects["it"].mesh.faces
    around = normalize(scene.normals("it").detach())[faces].sum(1)
    return float(
        ((face_normals(scene.vertices("it").detach(), faces) * around).sum(1) < 0).float().mean()
    )


def genus(mesh):
    parts = vertex_parts(len(mesh.vertices), mesh.faces.cpu().numpy()).max() + 1
    return int(parts - (len(mesh.vertices) - len(mesh.faces) / 2) / 2)


def timed_fit(*arguments, **options):
    """Return a fit's result, and its seconds in Adam, smoothing, remeshing and polishing."""
    spent = []

    def timing(kind):
        step = kind.step

        def timed(*arguments):
            start = time.perf_counter()
            step(*arguments)
            spent.append(time.perf_counter() - start)

        return patch.object(kind, "step", timed)

    with timing(RemeshingAdam), timing(PolishingAdam):
        return rendopt.fit(*arguments, progress=False, **options), sum(spent)


def protocol(path, options):
    with tempfile.TemporaryDirectory() as scratch:
        experiment = source(path, options.start, scratch)
        rendopt.fit(experiment, *options.set, steps=2, out=False, progress=False)  # Compiles.
        if options.polish:
            experiment["stages"] = [{}, {"polish": True, "steps": options.polish}]
        out = options.out and options.out / path.stem
        result, stepping = timed_fit(
            experiment, *options.set, steps=options.steps, out=out or False
        )
    mesh = result.scene.objects["it"].mesh
    found = result.record["objects"]["it"]["surface_distance"]
    print(
        f"{path.stem:<20}{result.steps:>6}{found['rms']:>10.6f}{found['mean']:>10.6f}"
        f"{len(mesh.vertices):>10}{flipped_share(result.scene):>9.3%}{genus(mesh):>7}"
        f"{result.seconds:>9.1f}{stepping / result.seconds:>11.0%}",
        flush=True,
    )


def dino(folder, options):
    """Middlebury's sparse ring, with the settings of configs/photographs.yaml."""
    views = []
    for line in (folder / "dinoSR_par.txt").read_text(encoding="utf-8").splitlines()[1:]:
        name, *words = line.split()
        K, R, t = np.split(np.array(words, float), [9, 18])
        views.append({"camera": {"K": K, "R": R, "t": t}, "image": folder / name})
    experiment = {
        "extends": Path(__file__).parents[1] / "configs" / "photographs.yaml",
        "views": views,
    }
    experiment |= {
        "target": None,
        "background": {"threshold": 0.13, "closing": 4},
        "held_out": [3, 11],
    }
    result, _ = timed_fit(
        experiment, *options.set, out=options.out / "dino" if options.out else False
    )
    print(f"dino: {result.status} in {result.seconds:.0f} s; held out: {result.record['held_out']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", nargs="*", type=Path)
    parser.add_argument("--steps", type=int, default=250)
    parser.add_argument("--polish", type=int, default=0)
    parser.add_argument("--start", choices=("sphere", "hull"), default="sphere")
    parser.add_argument("--set", nargs="+", default=[], help="overrides, as key.path=value")
    parser.add_argument("--dino", type=Path, help="the folder of Middlebury's dinoSparseRing")
    parser.add_argument("--out", type=Path, help="keeps the run folders")
    options = parser.parse_args()
    print(f"{'':<20} steps       RMS      mean  vertices  flipped  genus  seconds  remeshing")
    for path in options.meshes:
        protocol(path, options)
    if options.dino:
        dino(options.dino, options)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")
    print(f"threads: {torch.get_num_threads()}")
