"""Marching tetrahedra: the zero set of a scalar field on a regular grid, as a mesh."""

import itertools

import numpy as np

from .topology import Floats, Indices

CUTS = {
    1: [[(0, 1), (0, 2), (0, 3)]],
    2: [[(0, 2), (0, 3), (1, 3)], [(0, 2), (1, 3), (1, 2)]],
    3: [[(0, 3), (1, 3), (2, 3)]],
}
"""By how many of a tetrahedron's corners are inside: the edges that the surface cuts, three to a
triangle. The corners are sorted with those inside first."""
CORNER_CLEARANCE = 0.02
"""A vertex stays this share of its edge away from the grid's points, so that none coincide."""


def isosurface(field: Floats) -> tuple[Floats, Indices]:
    """The closed manifold round the negative part of an (X, Y, Z) field.

    The field must be positive all over its border.

    Returns:
        (V, 3) vertices, in fractional indices of the grid, and (F, 3) faces that look outwards.
    """
    values = field.ravel()
    strides = np.array([field[0].size, field.shape[2], 1])
    corners = np.array(list(itertools.product((0, 1), repeat=3))) @ strides
    cells = np.arange(field.size).reshape(field.shape)[:-1, :-1, :-1].ravel()
    corners_inside = sum((values[cells + corner] < 0).astype(np.int8) for corner in corners)
    cells = cells[(corners_inside > 0) & (corners_inside < 8)]
    # A cell has a tetrahedron for each path along its edges from its first corner to its last.
    paths = np.array([np.cumsum([0, *order]) for order in itertools.permutations(strides)])
    tetrahedra = (cells[:, None, None] + paths).reshape(-1, 4)
    tetrahedra = np.take_along_axis(tetrahedra, values[tetrahedra].argsort(1), 1)
    places = np.stack(np.unravel_index(tetrahedra, field.shape), axis=-1)
    mirrored = np.linalg.det(places[:, 1:] - places[:, :1]) < 0
    inside = (values[tetrahedra] < 0).sum(1)
    cut_edges = []
    for count, cuts in CUTS.items():
        triangles, turned = tetrahedra[inside == count][:, cuts], mirrored[inside == count]
        triangles[turned] = triangles[turned][:, :, ::-1]
        cut_edges.append(triangles.reshape(-1, 2))
    # Each cut edge of the grid becomes one vertex.
    keys, faces = np.unique(np.concatenate(cut_edges) @ [field.size, 1], return_inverse=True)
    first, second = np.divmod(keys, field.size)
    crossing = values[first] / (values[first] - values[second])
    share: Floats = crossing.clip(CORNER_CLEARANCE, 1 - CORNER_CLEARANCE)[:, None]
    low, high = (np.column_stack(np.unravel_index(end, field.shape)) for end in (first, second))
    return share * (high - low) + low, faces.reshape(-1, 3)
