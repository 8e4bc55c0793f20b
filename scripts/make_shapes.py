"""Builds the meshes of the shape examples: a striped ring, and a ball with arms."""

from pathlib import Path

import numpy as np
import trimesh

SCENES = Path(__file__).parents[1] / "scenes"


def ring(along=200, around=48):
    """A ring that twists, with a fluted and striped tube."""
    u, v = np.meshgrid(*(np.arange(n) * 2 * np.pi / n for n in (along, around)), indexing="ij")
    out = np.stack([np.cos(u), 0 * u, np.sin(u)], -1)
    tube = 0.27 + 0.05 * np.cos(3 * v + 4 * u) + 0.05 * np.sin(3 * u)
    vertices = out * (0.75 + tube * np.cos(v))[..., None]
    vertices[..., 1] = tube * np.sin(v) + 0.16 * np.sin(2 * u)
    number = np.arange(u.size).reshape(u.shape)
    a, b, c, d = (np.roll(number, shift, (0, 1)) for shift in ((0, 0), (0, -1), (-1, -1), (-1, 0)))
    faces = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
    stripe = (np.cos(3 * v + 4 * u) * 2 + 0.5).clip(0, 1)[..., None]
    warm = np.stack([0.85 + 0 * u, 0.45 + 0.3 * np.sin(9 * u), 0.15 + 0 * u], -1)
    colors = (255 * (stripe * warm + (1 - stripe) * [0.15, 0.35, 0.6])).astype(np.uint8)
    return trimesh.Trimesh(vertices.reshape(-1, 3), faces, vertex_colors=colors.reshape(-1, 3))


def urchin():
    """A ball with twelve arms and rippled skin."""
    ball = trimesh.creation.icosphere(5)
    tips = trimesh.creation.icosahedron().vertices
    arms = np.exp(28 * (ball.vertices @ tips.T - 1)) @ np.linspace(0.3, 0.55, 12)
    ripples = 0.018 * np.sin(14 * ball.vertices).prod(1)
    return trimesh.Trimesh(ball.vertices * (0.45 + arms + ripples)[:, None], ball.faces)


if __name__ == "__main__":
    (SCENES / "shapes").mkdir(exist_ok=True)
    ring().export(SCENES / "shapes" / "ring.ply")
    urchin().export(SCENES / "shapes" / "urchin.ply")
