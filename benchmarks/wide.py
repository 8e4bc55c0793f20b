"""Steps on awkward inputs, through a config, a hand-written loop and `rendopt.pyredner`.

    python -m benchmarks.wide [CASE ...]

Each case is also timed at a tenth of its size, and on one thread. Quality is the default.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
import trimesh
from torch.nn.functional import mse_loss

import rendopt
from rendopt import pyredner

TEAPOT = Path(__file__).parents[1] / "scenes" / "teapot" / "teapot.obj"
MOVED = {"a.translation": {"init": 0.02, "lr": 1e-6}}


def saved(folder, vertices, faces):
    colors = np.random.default_rng(0).integers(0, 256, (len(vertices), 3), np.uint8)
    path = folder / f"{len(list(folder.iterdir()))}.ply"
    trimesh.Trimesh(vertices, faces, vertex_colors=colors, process=False).export(path)
    return {"a": {"mesh": path}}


def front(width, height, distance=3.0):
    return [{"camera": {"position": [0.2, 0.3, distance], "width": width, "height": height}}]


def box_4k(share, _):
    size = (round(side * share**0.5) for side in (3840, 2160))
    return {"objects": {"a": {"shape": "box"}}, "views": front(*size, distance=2.0)}


def two_million(share, folder):
    side = round(1000 * share**0.5)
    x, y = np.meshgrid(*[np.linspace(-1, 1, side)] * 2)
    grid = np.arange(side**2).reshape(side, side)
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    vertices = np.stack([x, y, 0.1 * np.sin(9 * x) * np.cos(7 * y)], -1).reshape(-1, 3)
    faces = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
    return {"objects": saved(folder, vertices, faces), "views": front(256, 256)}


def objects(share, _):
    places = np.random.default_rng(0).uniform(-1, 1, (round(200 * share), 3))
    many = {
        f"a{k or ''}": {"shape": "box", "scale": 0.08, "translation": p}
        for k, p in enumerate(places)
    }
    moved = {
        f"{name}.translation": {"init": box["translation"] + 0.02, "lr": 1e-6}
        for name, box in many.items()
    }
    return {"objects": many, "views": front(256, 256, 4), "parameters": moved}


def views(share, _):
    return {
        "objects": {"a": {"mesh": TEAPOT}},
        "views": {"orbit": round(300 * share), "width": 128, "height": 128},
    }


def texture(share, _):
    side = round(4096 * share**0.5)
    start = {"a.texture": {"init": np.full((side, side, 3), 0.5, np.float32)}}
    return {"objects": {"a": {"mesh": TEAPOT}}, "parameters": start}


def slivers(share, folder):
    random = np.random.default_rng(0)
    ends = random.uniform(-1, 1, (round(5000 * share), 2, 3))
    corners = np.concatenate([ends, ends[:, :1] + random.normal(0, 0.002, (len(ends), 1, 3))], 1)
    faces = np.arange(3 * len(ends)).reshape(-1, 3)
    return {"objects": saved(folder, corners.reshape(-1, 3), faces), "views": front(512, 512)}


def overdraw(share, folder):
    """Each sheet fills the frame, and is nearer than the last."""
    depths = np.linspace(-1, 0, round(200 * share))
    corners = np.array([[[-9, -5, z], [9, -5, z], [0, 9, z]] for z in depths])
    faces = np.arange(3 * len(depths)).reshape(-1, 3)
    return {"objects": saved(folder, corners.reshape(-1, 3), faces), "views": front(512, 512)}


CASES = {
    "12 triangles at 4K": box_4k,
    "2 million triangles": two_million,
    "200 objects": objects,
    "300 views": views,
    "a 4096² texture": texture,
    "5,000 slivers": slivers,
    "200 layers": overdraw,
}


def median_ms(step):
    times = []
    while len(times) < 4 or (sum(times[1:]) < 0.5 and len(times) < 50):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * np.median(times[1:])


def through_fit(source):
    times = []

    def observe(_):
        times.append(time.perf_counter())
        if len(times) > 4 and times[-1] - times[1] > 0.5:
            raise KeyboardInterrupt

    watch = type("Watch", (), {"observe": observe})
    plain = {"coarse_to_fine": False, "early_stop": False, "progress": False, "out": False}
    rendopt.fit(source, observers=[watch], **plain)
    return 1e3 * np.median(np.diff(times)[1:])


def loop(image, leaves):
    with torch.no_grad():
        target = image() * 0.9
    optimizer = torch.optim.Adam(leaves, lr=1e-6, fused=True)

    def step():
        optimizer.zero_grad()
        mse_loss(image(), target).backward()
        optimizer.step()

    return median_ms(step)


def by_hand(source):
    scene = rendopt.load_scene(source)
    starts = source["parameters"].items()
    leaves = [scene.leaf(name, torch.as_tensor(options["init"])) for name, options in starts]
    return loop(lambda: rendopt.render(scene).color, leaves)


def as_redner(source):
    scene, leaves, parts = rendopt.load_scene(source), [], []
    for name, instance in scene.objects.items():
        mesh, start = instance.mesh, source["parameters"].get(f"{name}.texture")
        albedo = torch.tensor(start["init"]) if start else (mesh.textures or [torch.ones(3)])[0]
        shift = torch.zeros(3)
        leaves.append((albedo if start else shift).requires_grad_())
        extra = {"colors": mesh.colors, "uvs": mesh.uvs, "uv_indices": mesh.uv_faces}
        material = pyredner.Material(albedo, use_vertex_color=mesh.colors is not None)
        parts.append((scene.vertices(name), shift, mesh.faces.int(), material, extra))
    eyes = [(-camera.R.T @ camera.t).float() for camera in scene.cameras]
    cameras = [
        pyredner.Camera(
            position=eye,
            look_at=eye + camera.R[2].float(),
            up=torch.tensor([0.0, 1, 0]),
            fov=torch.tensor([45.0]),
            resolution=(camera.height, camera.width),
        )
        for camera, eye in zip(scene.cameras, eyes, strict=True)
    ]

    def image():
        moved = [
            pyredner.Object(v + shift, f, material, **more) for v, shift, f, material, more in parts
        ]
        return pyredner.render_albedo([pyredner.Scene(view, objects=moved) for view in cameras])

    return loop(image, leaves)


def main(names):
    warnings.simplefilter("ignore", rendopt.RendoptWarning)  # Some of the objects are hidden.
    threads = torch.get_num_threads()
    print(
        f"{'ms a step':<22}{'config':>9}{'Python':>9}{'pyredner':>10}{'a tenth':>9}{'1 thread':>10}"
    )
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            whole, tenth = (
                {"parameters": MOVED} | CASES[name](share, Path(folder)) for share in (1, 0.1)
            )
            times = [through_fit(whole), by_hand(whole), as_redner(whole), through_fit(tenth)]
            torch.set_num_threads(1)
            times.append(through_fit(whole))
            torch.set_num_threads(threads)
        print(
            f"{name:<22}" + "{:>9.1f}{:>9.1f}{:>10.1f}{:>9.1f}{:>10.1f}".format(*times), flush=True
        )


if __name__ == "__main__":
    main([name for name in CASES if any(word in name for word in sys.argv[1:] or [""])])
