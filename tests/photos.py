"""Photos of the teapot under light, exposure and clutter that its mesh knows nothing of."""

import imageio.v3 as iio
import numpy as np
import torch
from scipy.spatial.transform import Rotation

import rendopt
from rendopt import load_mesh, load_scene, render, save_image

from .helpers import TEAPOT_MESH, noise

K = [[300, 0, 123.5], [0, 304, 87.5], [0, 0, 1]]
CAMERA = {"K": K, "width": 240, "height": 180}
TEAPOT = {"mesh": TEAPOT_MESH}
VERTICES = load_mesh(TEAPOT_MESH).vertices.double().numpy()
CENTRE = (VERTICES.min(0) + VERTICES.max(0)) / 2
DIAMETER = 200
LIGHTS = {
    "sun": {"type": "directional", "direction": [1, 0.6, 0.8], "intensity": [1.6, 1.3, 0.9]},
    "sky": {"type": "ambient", "intensity": [0.1, 0.12, 0.2]},
}


def pose(angles=(-150, 35, 8), centre=(10, 5, 560)):
    """The 4x4 pose that turns the teapot by Euler angles in degrees, and puts its centre there."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", angles, degrees=True).as_matrix()
    matrix[:3, 3] = centre - matrix[:3, :3] @ CENTRE
    return matrix


TRUTH = pose()
OFF = pose((-125, 10, 28), (35, -15, 580))
"""The usual initial pose, which is over 20% of the diameter from the truth."""


def placed(matrix, thing=TEAPOT):
    """The config of an object at a 4x4 pose."""
    return thing | {"rotation": matrix[:3, :3], "translation": matrix[:3, 3]}


def photograph(objects, stem="a", camera=CAMERA, clutter=True):
    """Write a noisy image, a depth map with holes, and masks, and return the config of their view.

    Its `masks` has the visible part of every object, and its `mask` that of the first.
    """
    source = {"objects": objects, "views": [{"camera": camera}], "lights": LIGHTS}
    seen = render(load_scene(source, render={"shading": "lit"}))
    height, width = seen.mask.shape[1:]
    blocks = noise(1, 3, 9, 12, seed=1) ** 2 if clutter else torch.full((1, 3, 1, 1), 0.25)
    behind = torch.nn.functional.interpolate(blocks, (height, width))[0].permute(1, 2, 0)
    color = seen.color[0] + (1 - seen.mask[0, ..., None]) * behind
    save_image(f"{stem}.png", color * (0.95 + 0.1 * noise(height, width, 3)))
    sharp = render(load_scene(source, render={"samples": 1}))
    depth = torch.where(sharp.mask[0] > 0.5, sharp.depth[0], 900) * (noise(height, width) > 0.03)
    iio.imwrite(f"{stem}-depth.png", (depth * 10).round().numpy().astype(np.uint16))
    for name in objects:
        white = {
            other: config | {"color": [float(other == name)] * 3}
            for other, config in objects.items()
        }
        # Behind a lens, one sample a pixel would be rounded to pixels twice.
        samples = {"samples": 16 if "distortion" in camera else 1}
        mask = render(load_scene(source | {"objects": white}, render=samples)).color[0, ..., 0]
        iio.imwrite(f"{stem}-{name}.png", (mask.numpy() > 0.5).astype(np.uint8) * 255)
    masks = {name: f"{stem}-{name}.png" for name in objects}
    files = {"image": f"{stem}.png", "mask": masks[next(iter(objects))], "masks": masks}
    return {"camera": camera, "depth": f"{stem}-depth.png", "depth_scale": 0.1, **files}


def only(view, *kinds):
    """The view with only these of its files."""
    return {key: view[key] for key in ("camera", "depth_scale", *kinds)}


def source(views, init=OFF, thing=TEAPOT):
    """The config that fits the pose of one object, named `pot`."""
    return {"objects": {"pot": thing}, "views": views, "parameters": {"pot.pose": {"init": init}}}


def aligned(*arguments, out=False, **options):
    """The result of fitting `source(*arguments)`."""
    return rendopt.fit(source(*arguments), out=out, progress=False, **options)


def error(found, truth=TRUTH):
    """The mean vertex distance (ADD) between two poses, in percent of the diameter."""
    change = (np.asarray(found) - truth)[:3]
    return 100 * np.linalg.norm(VERTICES @ change[:, :3].T + change[:, 3], axis=1).mean() / DIAMETER
