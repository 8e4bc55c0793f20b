"""Turns a gradient on vertices into a smooth field of motion.

This is the preconditioner of Nicolet et al. 2021, "Large Steps in Inverse Rendering of Geometry",
with three changes. It weighs by area and angle, so its reach is a length and does not depend on the
tessellation. It treats vertices that share a position as one. And it ties loose parts together with
springs that weaken over distance, so a part that no camera sees follows its neighbours.
"""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree
from torch import Tensor

from .topology import Floats, Indices, group_equal_rows, vertex_parts

SPRINGS = 1000
"""About how many springs join loose parts. More would only slow the solver."""
SPRING_STIFFNESS = 0.05


class Smoother:
    def __init__(self, vertices: Tensor, faces: Tensor) -> None:
        positions = vertices.detach().cpu().numpy()
        self._welded, first = group_equal_rows(positions)
        points = positions[first].astype(float)
        points /= np.linalg.norm(np.ptp(points, axis=0)) or 1.0
        triangles = self._welded[faces.cpu().numpy()]
        self._mass, edges = _areas_and_edges(points, triangles)
        weights = edges + _springs(points, vertex_parts(len(points), triangles), self._mass)
        weights = weights + weights.T
        self._laplacian = sparse.diags_array(weights.sum(axis=1)) - weights
        count = len(positions)
        self._weld = sparse.csr_array((np.ones(count), (self._welded, np.arange(count))))
        self._solver: tuple[float, Any] | None = None

    def __call__(self, gradient: Tensor, reach: float) -> Tensor:
        """Smooth a (V, 3) gradient over `reach`, a fraction of the mesh's diagonal.

        With a reach of 0, vertices that share a position still get the same value.
        """
        field = self._weld @ gradient.detach().cpu().numpy()
        if reach > 0:
            if self._solver is None or self._solver[0] != reach:
                self._solver = reach, self._factorise(reach)
            solve = self._solver[1].solve
            field = solve(self._mass[:, None] * solve(field)) * self._mass.sum()
        return torch.from_numpy(field[self._welded]).to(gradient)

    def _factorise(self, reach: float) -> Any:
        matrix = sparse.diags_array(self._mass) + reach**2 * self._laplacian
        return splu(
            matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )


def _areas_and_edges(points: Floats, faces: Indices) -> tuple[Floats, Any]:
    """Each vertex's area, and cotangent weights kept positive and finite on any triangle."""
    corner, after, before = (np.roll(faces, -k, axis=1).ravel() for k in range(3))
    u, v = points[after] - points[corner], points[before] - points[corner]
    doubled_area = np.linalg.norm(np.cross(u, v), axis=1)
    cotangent = (u * v).sum(1) / np.maximum(doubled_area, 1e-30)
    count = len(points)
    area = np.bincount(corner, doubled_area / 6, count).astype(float)
    area += 1e-3 * (area.mean() or 1.0)
    weights = np.clip(cotangent / 2, 0.01, 1000)
    return area, sparse.coo_array((weights, (after, before)), shape=(count, count))


def _springs(points: Floats, parts: Indices, mass: Floats) -> Any:
    """Springs from a sample of each part's vertices to the nearest vertex of another part."""
    count = len(points)
    if not parts.any():
        return sparse.coo_array((count, count))
    spread = np.random.default_rng(0).permutation(count)[:SPRINGS]
    sources = np.union1d(spread, np.unique(parts, return_index=True)[1])
    distance, nearest = np.full(len(sources), np.inf), np.zeros(len(sources), np.int64)
    # Two different labels differ in some bit, so a few searches across halves find every pair.
    for bit in range(int(parts.max()).bit_length()):
        half = (parts >> bit) & 1
        for side in (0, 1):
            asking, others = np.flatnonzero(half[sources] == side), np.flatnonzero(half != side)
            found, index = KDTree(points[others]).query(points[sources[asking]])
            closer = found < distance[asking]
            distance[asking[closer]], nearest[asking[closer]] = found[closer], others[index[closer]]
    own = parts[sources]
    area = (np.bincount(parts, mass) / np.bincount(own))[own]
    stiffness = SPRING_STIFFNESS * area / (distance**2 + SPRING_STIFFNESS * area)
    return sparse.coo_array((stiffness, (sources, nearest)), shape=(count, count))
