"""Makes photographs of a mesh with real redner's path tracer, for the pose benchmark."""

import json
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import torch
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

import rendopt
from rendopt import Camera, Light, Material, Mesh, RenderSettings, Scene, SceneObject
from rendopt.geometry.shapes import shape

WIDTH, HEIGHT = 480, 360
K = [[520.0, 0, 243.2], [0, 524.0, 176.4], [0, 0, 1]]
CAMERA = Camera(torch.tensor(K), torch.eye(3), torch.zeros(3), WIDTH, HEIGHT)
CONDITIONS = ("plain", "clutter", "occluded")
"""Each adds to the last: clutter comes with sensor noise, and an occluder hides 30%."""


def floats(values):
    return torch.tensor(np.array(values), dtype=torch.float32)


def diameter(mesh):
    points = mesh.used_vertices.numpy()
    return float(pdist(points[ConvexHull(points).vertices]).max())


def pattern(random):
    """Blocks of colour at three scales."""
    layers = [
        np.kron(random.random((n, n, 3)), np.ones((96 // n, 96 // n, 1))) for n in (4, 12, 48)
    ]
    return floats(np.average(layers, axis=0, weights=(3, 2, 1)) ** 2.2 * 1.6).clamp(0, 1)


def wall(size, material):
    vertices, faces = shape("plane")
    mesh = Mesh(floats(vertices), torch.tensor(faces))
    uvs = {"uvs": (mesh.vertices[:, ::2] + 1) / 2, "uv_faces": mesh.faces}
    mesh = Mesh(mesh.vertices, mesh.faces, materials=(material,), **uvs)
    turn = floats(Rotation.from_euler("x", 80, degrees=True).as_matrix())
    return SceneObject(mesh, floats([0, 0, 5 * size]), turn, floats(3.5 * size))


def prop(random, position, size):
    vertices, faces = shape(random.choice(["box", "sphere"]))
    paint = (Material(floats(random.random(3) ** 2)),)
    turn = floats(Rotation.random(rng=random).as_matrix())
    mesh = Mesh(floats(vertices), torch.tensor(faces), materials=paint)
    return SceneObject(mesh, floats(position), turn, floats(size * random.uniform(0.6, 1, 3)))


def white_on_black(objects, settings):
    painted = {
        name: SceneObject(
            o.mesh.with_material(Material(torch.full((3,), float(name == "it")))),
            o.translation,
            o.rotation,
            o.scale,
        )
        for name, o in objects.items()
    }
    return rendopt.render(Scene(painted, [CAMERA], settings)).color[0, ..., 0]


def occluder(random, it, centre, size):
    """A prop in front, moved in from the side until it hides 30% of the object."""
    angle, made = random.uniform(0, 2 * np.pi), prop(random, [0, 0, 0], 0.25 * size)
    whole = white_on_black({"it": it}, RenderSettings()).sum()
    for away in np.arange(0.8, -0.2, -0.005):
        position = 0.7 * (centre + away * size * np.array([np.cos(angle), np.sin(angle), 0]))
        placed = SceneObject(made.mesh, floats(position), made.rotation, made.scale)
        if (
            white_on_black({"it": it, "front": placed}, RenderSettings(samples=1)).sum()
            < 0.7 * whole
        ):
            return placed
    return occluder(random, it, centre, 1.1 * size)


@torch.no_grad()
def photograph(mesh, condition, seed, folder):
    """Write image.png, mask.png, depth.npy and truth.json, unless they are there."""
    if (folder / "truth.json").exists():
        return
    random, size = np.random.default_rng([seed, CONDITIONS.index(condition)]), diameter(mesh)
    turn = Rotation.random(rng=random).as_matrix()
    centre = size * random.uniform([-0.45, -0.25, 2.5], [0.45, 0.25, 3.2])
    shift = centre - turn @ mesh.bounds.mean(0).numpy()
    objects = {"it": SceneObject(mesh, floats(shift), floats(turn))}
    if condition == "plain":
        objects["wall"] = wall(size, Material(floats(random.uniform(0.02, 0.15, 3))))
    else:
        objects["wall"] = wall(size, Material(texture=pattern(random)))
        for k in range(12):
            behind = size * random.uniform([-1.6, -1.2, 4.1], [1.6, 1.2, 4.6])
            objects[f"prop{k}"] = prop(random, behind, 0.25 * size)
    if condition == "occluded":
        objects["front"] = occluder(random, objects["it"], centre, size)
    angle = random.uniform(0, 2 * np.pi)
    lamp = size * np.array([3 * np.cos(angle), 3 * np.sin(angle), random.uniform(-1, 1)])
    lights = {
        "lamp": Light("area", floats(30 * random.uniform(0.6, 1, 3)), floats(lamp),
                      floats(centre - lamp), size=1.2 * size),
        "sky": Light("ambient", floats(0.4 * random.uniform(0.6, 1, 3))),
    }  # fmt: skip
    traced = RenderSettings("redner", "pathtraced", 12, seed=seed)
    image = rendopt.render(Scene(objects, [CAMERA], traced, lights=lights)).color[0].numpy()
    mask = white_on_black(objects, RenderSettings("redner", samples=1)).numpy() > 0.5
    depth = rendopt.render(Scene(objects, [CAMERA], RenderSettings("redner", samples=1))).depth
    image, depth = image * random.uniform(0.5, 1.5), depth[0].numpy()
    if condition != "plain":
        image = image + random.normal(size=image.shape) * np.sqrt(1e-5 + 1e-3 * image.clip(0))
        depth = depth + random.normal(0, 0.005 * size, depth.shape) * (depth > 0)
        depth[random.random(depth.shape) < 0.05] = 0
    folder.mkdir(parents=True, exist_ok=True)
    rendopt.save_image(folder / "image.png", floats(image))
    iio.imwrite(folder / "mask.png", mask.astype(np.uint8) * 255)
    np.save(folder / "depth.npy", depth.astype(np.float32))
    truth = {"R": turn.tolist(), "t": shift.tolist(), "diameter": size}
    Path(folder, "truth.json").write_text(json.dumps(truth), encoding="utf-8")
