"""Cuts polygons into triangles that stay inside their outlines."""

import numpy as np

from .. import limits
from ..geometry.topology import Floats, Indices


def triangulate(vertices: Floats, corners: Indices, sizes: Indices) -> tuple[Indices, Indices]:
    """Triangles as (n, 3) corner numbers, and the polygon that each came from.

    Args:
        vertices: (V, 3).
        corners: The vertex at each corner, one polygon after another.
        sizes: Each polygon's number of corners, 3 or more.
    """
    if len(corners) == 3 * len(sizes):
        return np.arange(len(corners)).reshape(-1, 3), np.arange(len(sizes))
    positions = vertices[corners]
    starts, firsts = np.cumsum(sizes) - sizes, np.cumsum(sizes - 2) - (sizes - 2)
    polygons = np.repeat(np.arange(len(sizes)), sizes - 2)
    apex = starts[polygons]
    second = apex + 1 + np.arange(len(polygons)) - firsts[polygons]
    triangles = np.stack([apex, second, second + 1], axis=1)
    # A fan is right unless one of its triangles faces against the polygon.
    a, b, c = (positions[corner].astype(float) for corner in triangles.T)
    areas = np.cross(b - a, c - a)
    normals = np.add.reduceat(areas, firsts)
    concave = np.unique(polygons[(areas * normals[polygons]).sum(1) < 0])
    quads = concave[sizes[concave] == 4]  # These need only their other diagonal.
    for k, triangle in enumerate(([1, 2, 3], [1, 3, 0])):
        triangles[firsts[quads] + k] = starts[quads, None] + triangle
    for polygon in concave[sizes[concave] > 4]:
        start, size, first = starts[polygon], sizes[polygon], firsts[polygon]
        limits.check(int(size), limits.CONCAVE_CORNERS, "corners of a concave polygon")
        ears = _clip_ears(positions[start : start + size].astype(float), normals[polygon])
        triangles[first : first + size - 2] = start + ears
    return triangles, polygons


def _clip_ears(corners: Floats, normal: Floats) -> Indices:
    axis = int(np.abs(normal).argmax())
    flat = corners[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * corners[:, (axis + 2) % 3]
    ring, triangles, at, tried = list(range(len(flat))), [], 0, 0
    while len(ring) > 3:
        at %= len(ring)
        ear = [ring[at - 1], ring[at], ring[(at + 1) % len(ring)]]
        # A polygon that crosses itself may have no ear. After a full round, any corner will do.
        if tried == len(ring) or _is_ear(flat[ear], flat[ring]):
            triangles.append(ear)
            del ring[at]
            tried = 0
        else:
            at, tried = at + 1, tried + 1
    return np.array([*triangles, ring])


def _is_ear(ear: Floats, outline: Floats) -> bool:
    """Whether a corner is convex and holds no other. Points are complex numbers."""
    edges = np.roll(ear, -1) - ear
    if (edges[0].conjugate() * edges[1]).imag <= 0:
        return False
    others = outline[(outline[:, None] != ear).all(axis=1), None]
    return not ((edges.conjugate() * (others - ear)).imag >= 0).all(axis=1).any()
