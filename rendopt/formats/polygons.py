"""Checks the polygons of a mesh file, and cuts them into triangles that stay inside them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import limits
from ..geometry.topology import Floats, Indices

Refuse = Callable[[Any, str], None]
"""Takes a boolean for each row of a file and a problem, and raises it for the first bad row."""


def check_vertices(vertices: Floats, refuse: Refuse) -> None:
    """Refuse a row of the (V, C) table that is not finite."""
    refuse(~np.isfinite(vertices).all(axis=1), "the vertex holds NaN or infinity")


def check_faces(corners: Any, sizes: Indices, vertex_count: int, refuse: Refuse) -> None:
    """Refuse a polygon with under three corners or a bad vertex index, and too many triangles.

    `corners` holds the (C,) vertex indices of all polygons, and `sizes` how many each one has.
    """
    refuse(sizes < 3, "a face needs three corners or more")
    limits.check_mesh(triangles=int((sizes - 2).sum()))
    bad = ~((corners >= 0) & (corners < vertex_count) & (corners == corners.round()))
    if bad.any():
        bad_faces = np.logical_or.reduceat(bad, np.cumsum(sizes) - sizes)
        refuse(bad_faces, f"the face names a vertex that is not among the {vertex_count}")


def triangulate(vertices: Floats, corners: Indices, sizes: Indices) -> tuple[Indices, Indices]:
    """Triangulate polygons as fans, or by ear clipping where a fan would leave the outline.

    Args:
        vertices: The (V, 3) positions.
        corners: The (C,) vertex index of each corner, one polygon after another.
        sizes: The (P,) number of corners of each polygon, 3 or more.

    Returns:
        The (F, 3) triangles as indices into `corners`, and the (F,) polygon of each.
    """
    if len(corners) == 3 * len(sizes):
        return np.arange(len(corners)).reshape(-1, 3), np.arange(len(sizes))
    positions = vertices[corners]
    first_corner = np.cumsum(sizes) - sizes
    first_triangle = np.cumsum(sizes - 2) - (sizes - 2)
    polygons = np.repeat(np.arange(len(sizes)), sizes - 2)
    apex = first_corner[polygons]
    second = apex + 1 + np.arange(len(polygons)) - first_triangle[polygons]
    triangles = np.stack([apex, second, second + 1], axis=1)
    # A fan is right unless one of its triangles faces against the polygon.
    a, b, c = (positions[corner].astype(float) for corner in triangles.T)
    areas = np.cross(b - a, c - a)
    normals = np.add.reduceat(areas, first_triangle)
    concave = np.unique(polygons[(areas * normals[polygons]).sum(1) < 0])
    quads = concave[sizes[concave] == 4]  # These need only their other diagonal.
    for k, triangle in enumerate(([1, 2, 3], [1, 3, 0])):
        triangles[first_triangle[quads] + k] = first_corner[quads, None] + triangle
    for polygon in concave[sizes[concave] > 4]:
        limits.check(int(sizes[polygon]), limits.CONCAVE_CORNERS, "corners of a concave polygon")
        outline = first_corner[polygon] + np.arange(sizes[polygon])
        ears = _clip_ears(positions[outline].astype(float), normals[polygon])
        triangles[first_triangle[polygon] + np.arange(len(ears))] = outline[ears]
    return triangles, polygons


def _clip_ears(corners: Floats, normal: Floats) -> Indices:
    """Triangulate one polygon of (n, 3) corners, as (n - 2, 3) indices into them."""
    # The polygon is projected along its normal's largest axis, so that it runs counter-clockwise.
    axis = int(np.abs(normal).argmax())
    flat = corners[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * corners[:, (axis + 2) % 3]
    ring = list(range(len(flat)))
    triangles = []
    tip = 0
    while len(ring) > 3:
        # A polygon that crosses itself may have no ear. After a full round, any corner will do.
        for candidate in range(tip, tip + len(ring) + 1):
            tip = candidate % len(ring)
            ear = [ring[tip - 1], ring[tip], ring[(tip + 1) % len(ring)]]
            if _is_ear(flat[ear], flat[ring]):
                break
        triangles.append(ear)
        del ring[tip]
    return np.array([*triangles, ring])


def _is_ear(ear: Floats, outline: Floats) -> bool:
    """Tell whether three corners turn left and enclose no other. Points are complex numbers."""
    edges = np.roll(ear, -1) - ear
    if (edges[0].conjugate() * edges[1]).imag <= 0:
        return False
    others = outline[(outline[:, None] != ear).all(axis=1), None]
    return not ((edges.conjugate() * (others - ear)).imag >= 0).all(axis=1).any()
