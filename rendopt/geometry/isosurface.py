"""The surface on which a field over a grid is zero, by marching tetrahedra."""

import itertools

import numpy as np

from .topology import Floats, Indices

# For corners sorted with those inside first: the edges that the surface cuts, three to a triangle.
CUTS = {
    1: [[(0, 1), (0, 2), (0, 3)]],
    2: [[(0, 2), (0, 3), (1, 3)], [(0, 2), (1, 3), (1, 2)]],
    3: [[(0, 3), (1, 3), (2, 3)]],
}


def isosurface(field: Floats) -> tuple[Floats, Indices]:
    """Vertices in the grid's coordinates, and the faces of a closed manifold round what is below 0.

    The field must be positive all over its border.
    """
    strides, values = np.array([field[0].size, field.shape[2], 1]), field.ravel()
    corners = np.array(list(itertools.product((0, 1), repeat=3))) @ strides
    cells = np.arange(field.size).reshape(field.shape)[:-1, :-1, :-1].ravel()
    signs = sum((values[cells + corner] < 0).astype(np.int8) for corner in corners)
    cells = cells[(signs > 0) & (signs < 8)]
    paths = np.array([np.cumsum([0, *order]) for order in itertools.permutations(strides)])
    tetrahedra = (cells[:, None, None] + paths).reshape(-1, 4)
    tetrahedra = np.take_along_axis(tetrahedra, values[tetrahedra].argsort(1), 1)
    places = np.stack(np.unravel_index(tetrahedra, field.shape), axis=-1)
    mirrored = np.linalg.det(places[:, 1:] - places[:, :1]) < 0
    inside, ends = (values[tetrahedra] < 0).sum(1), []
    for count, cuts in CUTS.items():
        own, turned = tetrahedra[inside == count][:, cuts], mirrored[inside == count]
        own[turned] = own[turned][:, :, ::-1]
        ends.append(own.reshape(-1, 2))
    keys, faces = np.unique(np.concatenate(ends) @ [field.size, 1], return_inverse=True)
    first, second = np.divmod(keys, field.size)
    share = (values[first] / (values[first] - values[second])).clip(0.02, 0.98)[:, None]
    low, high = (np.column_stack(np.unravel_index(end, field.shape)) for end in (first, second))
    return low + share * (high - low), faces.reshape(-1, 3)
