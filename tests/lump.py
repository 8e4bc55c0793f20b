"""A small lopsided mesh with vertex colours, and photos of it in the current folder."""

import numpy as np
import torch
import trimesh

from rendopt import load_scene, render

from .helpers import noise

CAMERA = {"position": [0, 0, 5], "width": 128, "height": 96}
LUMP = {"mesh": "lump.ply"}
WIDTH = 2.0


def write_lump():
    sphere = trimesh.creation.icosphere(2)
    x, y, z = sphere.vertices.T
    radii = 1 + 0.3 * x * y + 0.25 * np.cos(3 * y + 2) * x + 0.2 * z**3
    vertices = sphere.vertices * radii[:, None] * [0.95, 0.7, 0.55]
    colors = np.uint8(140 + 100 * np.cos(4 * sphere.vertices[:, [1, 2, 0]] + [0, 2, 4]))
    trimesh.Trimesh(vertices, sphere.faces, vertex_colors=colors, process=False).export("lump.ply")


def shoot(background=0.0, hidden_from=None, exposure=1.0, **keys):
    """Write the mesh, and its `image`, `mask` and `depth` as .npy files.

    `background` is a grey level or "clutter". An occluder covers the columns from `hidden_from` on.
    """
    write_lump()
    seen = render(load_scene({"objects": {"it": LUMP | keys}, "views": [{"camera": CAMERA}]}))
    mask, depth = seen.mask[0].clone(), seen.depth[0].clone()
    if background == "clutter":
        background = torch.kron(noise(8, 8, 3) ** 2, torch.ones(12, 16, 1))
    image = exposure * seen.color[0] + (1 - mask[..., None]) * background
    if hidden_from:
        image[:, hidden_from:], mask[:, hidden_from:], depth[:, hidden_from:] = 0.3, 0, 3
    for name, array in {"image": image, "mask": mask, "depth": depth}.items():
        np.save(f"{name}.npy", array)


def lump_fit(cues, parameters, **keys):
    """The config that fits some parameters to those files by gradient descent alone."""
    view = {"camera": CAMERA} | {cue: f"{cue}.npy" for cue in cues}
    objects = {"it": LUMP | keys}
    return {"objects": objects, "views": [view], "parameters": parameters, "align": False}


def distance(result):
    """The mean distance of a result's vertices from where they were photographed, in widths."""
    vertices = result.scene.objects["it"].mesh.vertices
    return float((result.scene.vertices("it").detach() - vertices).norm(dim=1).mean()) / WIDTH
