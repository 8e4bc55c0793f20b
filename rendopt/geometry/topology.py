"""Welding, connected components and spatial ordering of vertices and faces."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

Floats = NDArray[np.floating]
Indices = NDArray[np.int64]


def group_equal_rows(rows: NDArray[np.generic]) -> tuple[Indices, Indices]:
    """Group the equal rows of an (N, C) array. On positions, this welds vertices.

    Returns:
        The (N,) group of each row, and the index of the first row of each group. Groups are
        numbered in lexicographic order. This is `np.unique` along axis 0, but faster.
    """
    order = np.lexsort(rows.T[::-1])
    ordered = rows[order]
    starts = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    groups = np.empty(len(rows), np.int64)
    groups[order] = np.cumsum(starts) - 1
    return groups, order[starts]


def components(count: int, first: Indices, second: Indices) -> Indices:
    """Label `count` nodes by connected component, given the (E,) two ends of the edges."""
    links = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    labels: Indices = connected_components(links, directed=False)[1].astype(np.int64)
    return labels


def vertex_parts(count: int, faces: Indices) -> Indices:
    """Label each of `count` vertices by its connected component in the (F, 3) faces."""
    return components(count, faces[:, :2].ravel(), faces[:, 1:].ravel())


def face_parts(vertices: Floats, faces: Indices) -> Indices:
    """Label each of (F, 3) faces by connected component, with the (V, 3) vertices welded."""
    welded, first = group_equal_rows(vertices)
    return vertex_parts(len(first), welded[faces])[welded[faces[:, 0]]]


def morton_codes(points: Floats) -> Indices:
    """The (N,) Morton (Z-order) codes of (N, 3) points, with 10 bits for each axis.

    Sorted by their codes, points that are near in space are mostly near in memory.
    """
    cells = ((points - points.min(0)) * (1023 / (np.ptp(points, axis=0).max() or 1))).astype(int)
    spread = sum((np.arange(1024) >> bit & 1) << 3 * bit for bit in range(10))
    codes: Indices = np.take(spread, cells) @ np.array([1, 2, 4])
    return codes
