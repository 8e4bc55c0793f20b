"""How often a pose is found from a photo, and how long that takes. Needs `rendopt setup redner`.

    python -m benchmarks.pose [MESH[,TEXTURE] ...] [--seeds N] [--photos DIR] [--m3t DIR]

Every fit has default settings, and is scored against a truth that it is not given.
"""

import argparse
import json
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

import rendopt

from . import photos

ROOT = Path(__file__).parents[1]
FILES = {"image": "image.png", "mask": "mask.png", "depth": "depth.npy"}
CASES = {
    "refine: image, mask": ("image", "mask"),
    "search: image, mask": ("image", "mask"),
    "refine: image, depth": ("image", "depth"),
    "refine: mask": ("mask",),
    "refine: image": ("image",),
}


def matrix(rotation, translation):
    return np.block([[np.array(rotation), np.array(translation)[:, None]], [np.eye(4)[3]]])


def disturbed(pose, centre, degrees, distance, seed):
    """Turned about the object's centre and shifted, each by just so much, in random directions."""
    axis, way = (v / np.linalg.norm(v) for v in np.random.default_rng(seed).normal(size=(2, 3)))
    turn = Rotation.from_rotvec(axis * degrees, degrees=True).as_matrix() @ pose[:3, :3]
    return matrix(turn, pose[:3, 3] + (pose[:3, :3] - turn) @ centre + distance * way)


def fitted(instance, views, init):
    start = time.perf_counter()
    source = {
        "objects": {"it": instance},
        "views": views,
        "parameters": {"it.pose": {"init": init}},
    }
    result = rendopt.fit(source, out=False, progress=False)
    return result, result.poses["it"].double().numpy(), time.perf_counter() - start


def mean_distance(vertices, first, second):
    return np.linalg.norm(
        vertices @ (first - second)[:3, :3].T + (first - second)[:3, 3], axis=1
    ).mean()


def synthetic(meshes, seeds, cases, store):
    rows = {case: [] for case in cases}
    for argument in meshes:
        instance = dict(zip(("mesh", "texture"), argument.split(","), strict=False))
        mesh = rendopt.load_scene({"objects": {"it": instance}}).objects["it"].mesh
        stem = Path(instance["mesh"]).stem
        vertices, centre = mesh.used_vertices.double().numpy(), mesh.bounds.mean(0).numpy()
        for condition, seed in ((c, s) for c in photos.CONDITIONS for s in range(seeds)):
            folder = store / f"{stem}-{condition}-{seed}"
            photos.photograph(
                mesh, condition, zlib.crc32(f"{stem}-{seed}".encode()) % 2**24, folder
            )
            truth = json.loads((folder / "truth.json").read_bytes())
            pose, size = matrix(truth["R"], truth["t"]), truth["diameter"]
            for case in cases:
                view = {"camera": {"K": photos.K}} | {
                    key: folder / FILES[key] for key in CASES[case]
                }
                start = disturbed(pose, centre, 40, 0.2 * size, zlib.crc32(folder.name.encode()))
                searches = case.startswith("search")
                result, found, seconds = fitted(instance, [view], "search" if searches else start)
                add = 100 * mean_distance(vertices, found, pose) / size
                angle = np.degrees(Rotation.from_matrix(found[:3, :3] @ pose[:3, :3].T).magnitude())
                good = angle < 1 if searches else add < 1
                stuck = result.status == "stuck"
                rows[case].append(
                    (photos.CONDITIONS.index(condition), good, add, angle, seconds, stuck)
                )
                if stuck or not good:
                    print(f"  {case}, {folder.name}: {add:.2f}%, {angle:.2f}°, {result.status}")
    print(
        f"{'':<22}{'runs':>6}{'good':>7}",
        *(f"{c:>9}" for c in photos.CONDITIONS),
        "  ADD %  degrees  seconds  stuck",
    )
    for case, table in rows.items():
        condition, good, add, angle, seconds, stuck = np.array(table).T
        shares = (f"{good[condition == k].mean():>9.0%}" for k in range(len(photos.CONDITIONS)))
        medians = f"{np.median(add):>7.2f}{np.median(angle):>9.2f}{np.median(seconds):>9.2f}"
        print(
            f"{case:<22}{len(good):>6}{good.mean():>7.1%}", *shares, f"{medians}{stuck.sum():>7.0f}"
        )


def m3t_views(folder, frame):
    """The colour and the depth camera of M3T's test sequence, from its OpenCV YAML files."""
    views = []
    for kind in ("color", "depth"):
        text = (folder / f"{kind}_camera.yaml").read_text(encoding="utf-8")
        data = yaml.safe_load(text.partition("\n")[2].replace("!!opencv-matrix", ""))
        intrinsics = data["intrinsics"]
        pose = np.linalg.inv(np.reshape(data["camera2world_pose"]["data"], (4, 4)))
        fx, fy, cx, cy = (intrinsics[key] for key in ("f_u", "f_v", "pp_x", "pp_y"))
        K = [fx, 0, cx, 0, fy, cy, 0, 0, 1]
        view = {"camera": {"K": K, "R": pose[:3, :3], "t": pose[:3, 3]}, "depth_scale": 0.001}
        views.append(
            view
            | {"image" if kind == "color" else kind: folder / f"{kind}_camera_image_{frame}.png"}
        )
    return views


def m3t(folder):
    rotation = [
        [0.607676, 0.786584, -0.10962],
        [0.408914, -0.428213, -0.805867],
        [-0.680823, 0.44488, -0.58186],
    ]
    near = matrix(rotation, [-0.004307, 0.003017, 0.435371]) @ matrix(np.eye(3), [0, 0, -0.097])
    mesh = rendopt.load_mesh(folder / "schauma.obj")
    for frame in (200, 201):
        starts = (
            disturbed(near, mesh.bounds.mean(0).numpy(), 15, 0.02, seed) for seed in range(20)
        )
        fits = [
            fitted({"mesh": folder / "schauma.obj"}, m3t_views(folder, frame), s) for s in starts
        ]
        spread = max(mean_distance(mesh.vertices.numpy(), a[1], b[1]) for a in fits for b in fits)
        print(
            f"M3T frame {frame}: 20 starts end within {1000 * spread:.2f} mm of one another, in "
            f"{np.median([fit[2] for fit in fits]):.1f} s each;",
            *{fit[0].status for fit in fits},
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", nargs="*")
    parser.add_argument("--seeds", type=int, default=7)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--photos", type=Path, help="keeps the photos for the next run")
    parser.add_argument("--m3t", type=Path, help="the folder of M3T's test data")
    options = parser.parse_args()
    if options.m3t:
        m3t(options.m3t)
    if options.meshes or not options.m3t:
        with tempfile.TemporaryDirectory() as scratch:
            meshes = options.meshes or [str(ROOT / "scenes" / "teapot" / "teapot.obj")]
            synthetic(meshes, options.seeds, options.cases, options.photos or Path(scratch))
