"""Which vertices and faces belong together."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

Floats = NDArray[np.floating]
Indices = NDArray[np.int64]


def group_equal_rows(rows: NDArray[np.generic]) -> tuple[Indices, Indices]:
    """Number the distinct rows: each row's number, and the first row with each number."""
    order = np.lexsort(rows.T[::-1])
    ordered = rows[order]
    starts = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    groups = np.empty(len(rows), np.int64)
    groups[order] = np.cumsum(starts) - 1
    return groups, order[starts]


def components(count: int, first: Indices, second: Indices) -> Indices:
    """Label `count` nodes by connected component, given the two ends of each link."""
    links = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    labels: Indices = connected_components(links, directed=False)[1].astype(np.int64)
    return labels


def vertex_parts(count: int, faces: Indices) -> Indices:
    """Label each vertex by the connected part that holds it."""
    return components(count, faces[:, :2].ravel(), faces[:, 1:].ravel())


def face_parts(vertices: Floats, faces: Indices) -> Indices:
    """Label each face by connected part. Vertices that share a position connect."""
    welded, first = group_equal_rows(vertices)
    return vertex_parts(len(first), welded[faces])[welded[faces[:, 0]]]


def morton_codes(points: Floats) -> Indices:
    """Numbers whose order is a path through space, on which near points mostly stay near."""
    cells = ((points - points.min(0)) * (1023 / (np.ptp(points, axis=0).max() or 1))).astype(int)
    spread = sum((np.arange(1024) >> bit & 1) << 3 * bit for bit in range(10))
    codes: Indices = np.take(spread, cells) @ np.array([1, 2, 4])
    return codes
