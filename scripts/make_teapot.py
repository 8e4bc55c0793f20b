"""Builds scenes/teapot/: the Utah teapot as an OBJ, an MTL and a PNG.

The Bézier control points are Martin Newell's (University of Utah, 1975), with Frank Crow's bottom
and Jim Blinn's proportions. The numbers are those listed in the npm package `three` 0.188. They are
given here without their symmetric copies, with z up.
"""

from math import comb
from pathlib import Path

import numpy as np
import torch

from rendopt.formats.export import write_obj
from rendopt.formats.images import from_srgb
from rendopt.geometry.normals import face_normals
from rendopt.geometry.topology import group_equal_rows
from rendopt.scene.material import Material
from rendopt.scene.mesh import Mesh

SEGMENTS = 16
SCALE = 31
TEXTURE_SIZE = 1024

# fmt: off
# (radius, height) of parts that are turned about z, from top to bottom.
BODY = [
    (1.4, 2.4), (1.3375, 2.53125), (1.4375, 2.53125), (1.5, 2.4), (1.75, 1.875), (2, 1.35),
    (2, 0.9), (2, 0.45), (1.5, 0.225), (1.5, 0.15), (1.5, 0.075), (1.425, 0), (0, 0),
]
LID = [(0, 3.15), (0.8, 3.15), (0, 2.85), (0.2, 2.7), (0.4, 2.55), (1.3, 2.55), (1.3, 2.4)]
# (x, z) on the inner side, (x, z) on the outer side, and half the width, along each tube.
HANDLE = [
    (-1.6, 2.025, -1.5, 2.25, 0.3), (-2.3, 2.025, -2.5, 2.25, 0.3), (-2.7, 2.025, -3, 2.25, 0.3),
    (-2.7, 1.8, -3, 1.8, 0.3), (-2.7, 1.575, -3, 1.35, 0.3), (-2.5, 1.125, -2.65, 0.9375, 0.3),
    (-2, 0.9, -1.9, 0.6, 0.3),
]
SPOUT = [
    (1.7, 1.425, 1.7, 0.6, 0.66), (2.6, 1.425, 3.1, 0.825, 0.66), (2.3, 2.1, 2.4, 2.025, 0.25),
    (2.7, 2.4, 3.3, 2.4, 0.25), (2.8, 2.475, 3.525, 2.49375, 0.25),
    (2.9, 2.475, 3.45, 2.5125, 0.15), (2.8, 2.4, 3.2, 2.4, 0.15),
]
# fmt: on


def turned(profile: list[tuple[float, float]]) -> np.ndarray:
    quarter = np.array([1, 1 - 0.56j, 0.56 - 1j])
    ring = np.append(np.outer((-1j) ** np.arange(4), quarter), 1)
    return np.array([[(r * p.real, r * p.imag, z) for p in ring] for r, z in profile])


def tube(sections: list[tuple[float, ...]]) -> np.ndarray:
    def ring(x: float, z: float, far_x: float, far_z: float, y: float) -> list[tuple[float, ...]]:
        near, far = [(x, k * y, z) for k in (1, 0, -1)], [(far_x, k * y, far_z) for k in (-1, 0, 1)]
        return [*near[1:], *far, *near[:2]]

    return np.array([ring(*section) for section in sections])


def spline(points: int) -> np.ndarray:
    """The matrix that samples a chain of cubic Bézier curves."""
    pieces = points // 3
    matrix = np.zeros((pieces * SEGMENTS + 1, points))
    for row in range(len(matrix)):
        piece = min(row // SEGMENTS, pieces - 1)
        t = row / SEGMENTS - piece
        matrix[row, 3 * piece :][:4] = [comb(3, k) * t**k * (1 - t) ** (3 - k) for k in range(4)]
    return matrix


def surface(net: np.ndarray, top: float, bottom: float, width: float) -> tuple[np.ndarray, ...]:
    """Points, UVs and triangles. The part takes `width` of the texture, from `top` to `bottom`."""
    points = np.einsum("ai,bj,ijk->abk", spline(net.shape[0]), spline(net.shape[1]), net)
    rows, columns = points.shape[:2]
    along = np.append(0, np.linalg.norm(np.diff(points, axis=0), axis=2).mean(1).cumsum())
    u, v = np.meshgrid(np.linspace(0, width, columns), 1 - top - (bottom - top) * along / along[-1])
    index = np.arange(rows * columns).reshape(rows, columns)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    return points.reshape(-1, 3), np.stack([u, v], axis=-1).reshape(-1, 2), faces


def glaze() -> torch.Tensor:
    """Blue and white porcelain, with a row of flowers round the body and ochre bands."""
    y, x = (np.mgrid[:TEXTURE_SIZE, :TEXTURE_SIZE] + 0.5) / TEXTURE_SIZE
    white, blue, sky, ochre = (244, 240, 230), (28, 62, 140), (112, 160, 214), (226, 160, 52)
    image = np.full((TEXTURE_SIZE, TEXTURE_SIZE, 3), white, float)

    def paint(inside: np.ndarray, color: tuple[int, ...]) -> None:
        """`inside` is a signed distance in UV units."""
        share = np.clip(inside * TEXTURE_SIZE / 1.5 + 0.5, 0, 1)[..., None]
        image[:] += share * (color - image)

    def band(top: float | np.ndarray, bottom: float | np.ndarray, color: tuple[int, ...]) -> None:
        paint(np.minimum(y - top, bottom - y), color)

    def cell(count: int, shift: float, row: float, squash: float) -> np.ndarray:
        return ((x * count + shift) % 1 - 0.5) / count + 1j * (y - row) / squash

    wave = np.abs(np.sin(x * np.pi * 24))
    band(0.03, 0.075 + 0.016 * wave, sky)
    band(0.03, 0.058 + 0.016 * wave, blue)
    band(-1, 0.036, ochre)
    flower = cell(8, 0, 0.175, 1.25)
    petals = 0.55 + 0.45 * np.abs(np.cos(4 * np.angle(flower)))
    for radius, color in ((0.052 * petals, blue), (0.034 * petals, sky), (0.011, ochre)):
        paint(radius - np.abs(flower), color)
    for row in (0.122, 0.228):
        paint(0.008 - np.abs(cell(8, 0.5, row, 1.25)), blue)
    band(0.268 - 0.014 * wave, 0.51, sky)
    band(0.285 - 0.014 * wave, 0.51, blue)
    band(0.318, 0.338, ochre)
    band(0.51, 0.58, ochre)  # The lid: knob, petals and edge.
    band(0.58, 0.635 + 0.035 * np.abs(np.sin(x * np.pi * 12)), blue)
    band(0.69, 0.73, sky)
    band(0.73, 0.895, blue)  # The handle.
    for row in np.linspace(0.755, 0.835, 5):
        band(row - 0.002, row + 0.002, white)
    band(0.895, 0.903, sky)  # The spout.
    band(0.945, 0.952, sky)
    band(0.957, 2, ochre)
    return from_srgb(torch.from_numpy(image / 255).float())


def teapot() -> Mesh:
    parts = [
        surface(turned(BODY), 0.01, 0.50, 1),
        surface(turned(LID), 0.52, 0.72, 1),
        surface(tube(HANDLE), 0.74, 0.85, 0.04),
        surface(tube(SPOUT), 0.87, 0.99, 0.1),
    ]
    starts = np.cumsum([0] + [len(points) for points, _, _ in parts])
    points, uvs = (np.concatenate([part[k] for part in parts]) for k in (0, 1))
    uv_faces = np.concatenate([part[2] + start for part, start in zip(parts, starts, strict=False)])
    points = (points[:, [0, 2, 1]] * (SCALE, SCALE, -SCALE)).round(3) + 0.0
    owners = np.repeat(np.arange(len(parts)), np.diff(starts))
    welded, first = group_equal_rows(np.column_stack([owners, points]))
    whole = (welded[uv_faces] != np.roll(welded[uv_faces], 1, axis=1)).all(axis=1)
    vertices, faces = (
        torch.from_numpy(points[first]).float(),
        torch.from_numpy(welded[uv_faces[whole]]),
    )
    around = face_normals(vertices, faces).repeat_interleave(3, dim=0)
    normals = torch.zeros_like(vertices).index_add(0, faces.ravel(), around)
    return Mesh(
        vertices,
        faces,
        uvs=torch.from_numpy(uvs.round(4)).float(),
        uv_faces=torch.from_numpy(uv_faces[whole]),
        normals=torch.nn.functional.normalize(normals).round(decimals=4),
        normal_faces=faces,
        materials=(Material(texture=glaze()),),
    )


if __name__ == "__main__":
    path = Path(__file__).parents[1] / "scenes" / "teapot" / "teapot.obj"
    write_obj(path, teapot())
    credit = (
        "# The Utah teapot, by Martin Newell. Tessellated by rendopt's scripts/make_teapot.py.\n"
    )
    path.write_text(credit + path.read_text())
