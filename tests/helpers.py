"""Small scenes that several test files use."""

import json
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import torch
import trimesh
from typer.testing import CliRunner

import rendopt
from rendopt import Camera, InputError, Material, Mesh, RenderSettings, Scene, SceneObject
from rendopt.cli import app
from rendopt.geometry.normals import face_normals
from rendopt.rendering.redner import environment

ROOT = Path(__file__).parents[1]
TEAPOT_SCENE = ROOT / "scenes" / "teapot.yaml"
TEAPOT_MESH = ROOT / "scenes" / "teapot" / "teapot.obj"
PER_VERTEX = ROOT / "configs" / "teapot_per_vertex.yaml"
SQUARE = [[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]


def _why_no_redner():
    """The reason why real redner cannot be used, or an empty string if it can."""
    try:
        environment.interpreter()
    except InputError as error:
        return str(error)
    return ""


needs_redner = pytest.mark.skipif(bool(_why_no_redner()), reason=_why_no_redner())


def slow_cases(*values):
    """Values of one parameter of a test, marked for the slow set."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def floats(values):
    return torch.as_tensor(np.asarray(values).copy(), dtype=torch.float32)


def mesh(vertices, faces, color=(1, 1, 1), **extra):
    extra.setdefault("materials", (Material(floats(color)),))
    return Mesh(
        floats(vertices), torch.as_tensor(np.asarray(faces).copy(), dtype=torch.int64), **extra
    )


def quad(corners=SQUARE, color=(1, 1, 1), texture=None, clamp=False, **extra):
    faces = torch.tensor([[0, 1, 2], [0, 2, 3]])
    uvs = floats([[0, 0], [1, 0], [1, 1], [0, 1]])
    materials = (Material(floats(color), texture, clamp),)
    return mesh(corners, faces, uvs=uvs, uv_faces=faces, materials=materials, **extra)


def icosphere(subdivisions=2, **extra):
    shape = trimesh.creation.icosphere(subdivisions)
    return mesh(shape.vertices, shape.faces, **extra)


def camera(position=(0, 0, 3), look_at=(0, 0, 0), width=32, height=32, fov=45):
    return Camera.looking(position, look_at, width=width, height=height, fov=fov)


def pixel_camera(width, height):
    """At depth 1, world x and y are pixel coordinates."""
    return Camera(torch.eye(3), torch.eye(3), torch.zeros(3), width, height)


def scene_of(*meshes, cameras=None, device="cpu", **settings):
    objects = {name: SceneObject(m) for name, m in zip("abcdefgh", meshes, strict=False)}
    return Scene(objects, cameras or [camera()], RenderSettings(**settings), device)


def noise(*shape, seed=0):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def mixed_scene(width=24, height=20, device="cpu", **settings):
    """A minified texture, vertex colours and a plain floor that cut and hide each other."""
    ball = icosphere(1, colors=noise(42, 3))
    card = quad(
        [[-1.5, -1, 0.9], [1.4, -0.8, -0.6], [1.2, 1.1, -0.4], [-1.3, 0.9, 0.7]],
        texture=noise(50, 64, 3),
    )
    floor = quad([[-2, -0.8, 6], [2, -0.8, 6], [2, -0.7, -3], [-2, -0.7, -3]], (0.2, 0.5, 0.1))
    cameras = [camera(p, width=width, height=height) for p in ((0.3, 0.4, 4), (-3, 1, -2.5))]
    return scene_of(ball, card, floor, cameras=cameras, device=device, **settings)


def flipped_share(shape, translation):
    """The share of faces whose normal a per-vertex translation turns by over 90 degrees."""
    before, after = (
        face_normals(v, shape.faces) for v in (shape.vertices, shape.vertices + translation)
    )
    return float(((before * after).sum(1) < 0).float().mean())


def area(shape):
    return float(face_normals(shape.vertices, shape.faces).norm(dim=1).sum() / 2)


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_png(name, color, size=4):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    iio.imwrite(name, np.full((size, size, 3), color, np.uint8))


def command(*arguments):
    return CliRunner().invoke(
        app, [str(argument) for argument in arguments], catch_exceptions=False
    )


def result_json(folder):
    return json.loads(Path(folder, "result.json").read_text())


def attempt(source, *overrides, **settings):
    """Fit on the CPU without a run folder. It may be too short to arrive, but must not fail."""
    settings = {"out": False, "progress": False} | settings
    result = rendopt.fit(source, "render.device=cpu", *overrides, **settings)
    assert result.status in ("converged", "finished", "stuck"), result.message
    return result


def fit(source, *overrides, **settings):
    """The same, for a fit that must succeed."""
    result = attempt(source, *overrides, **settings)
    assert result.status != "stuck", result.message
    return result
