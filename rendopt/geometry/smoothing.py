"""A Laplacian preconditioner, which turns a gradient on vertices into a smooth field of motion.

This is the preconditioner of Nicolet et al. 2021, "Large Steps in Inverse Rendering of Geometry",
with three changes. It uses the cotangent Laplacian and the lumped mass matrix, so its reach is a
length and does not depend on the tessellation. It welds vertices that share a position. And it ties
loose parts together with springs that weaken over distance, so a part that no camera sees follows
its neighbours.
"""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree
from torch import Tensor

from .normals import TINY
from .topology import Floats, Indices, group_equal_rows, vertex_parts

SPRINGS = 1000
"""About how many springs join loose parts. More would only slow the solver."""
SPRING_STIFFNESS = 0.05
"""A spring's weight is about this times its area over its squared length, and at most 1. That is
weak beside the edges within a part, so parts can still move apart."""
LEAST_MASS = 1e-3
"""Each vertex's area is raised by this share of the mean, so that the system is never singular."""
EDGE_WEIGHTS = (0.01, 1000)
"""The range of a cotangent weight. An obtuse angle's would be negative, and a sliver's infinite."""


class Smoother:
    """Smooths gradients over a mesh with (V, 3) vertices and (F, 3) faces, as it is when given.

    With the mass matrix M, the Laplacian L and ``A = M + reach^2 L``, a gradient g becomes
    ``trace(M) A^-1 M A^-1 g``. The solves are SciPy's, on the CPU for either device. A smoother can
    be copied and pickled at any time.
    """

    def __init__(self, vertices: Tensor, faces: Tensor) -> None:
        positions = vertices.detach().cpu().numpy()
        self._welded, first = group_equal_rows(positions)
        points = positions[first].astype(float)
        points /= np.linalg.norm(np.ptp(points, axis=0)) or 1.0
        triangles = self._welded[faces.cpu().numpy()]
        self._mass, edges = _mass_and_cotangents(points, triangles)
        weights = edges + _springs(points, vertex_parts(len(points), triangles), self._mass)
        weights = weights + weights.T
        self._laplacian = sparse.diags_array(weights.sum(axis=1)) - weights
        count = len(positions)
        self._weld = sparse.csr_array((np.ones(count), (self._welded, np.arange(count))))
        self._factors: dict[float, Any] = {}
        """The LU factors of A, for the last reach alone."""

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the factors, which SciPy cannot pickle. A copy computes them again."""
        return vars(self) | {"_factors": {}}

    def __call__(self, gradient: Tensor, reach: float) -> Tensor:
        """Smooth a (V, 3) gradient over `reach`, a fraction of the mesh's diagonal.

        With a reach of 0, vertices that share a position still get the same value.
        """
        field = self._weld @ gradient.detach().cpu().numpy()
        if reach > 0:
            if reach not in self._factors:
                self._factors = {reach: self._factorise(reach)}
            solve = self._factors[reach].solve
            field = solve(self._mass[:, None] * solve(field)) * self._mass.sum()
        return torch.from_numpy(field[self._welded]).to(gradient)

    def _factorise(self, reach: float) -> Any:
        """Factorise A, which is symmetric positive definite and so needs no pivoting."""
        matrix = (sparse.diags_array(self._mass) + reach**2 * self._laplacian).tocsc()
        return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _mass_and_cotangents(points: Floats, faces: Indices) -> tuple[Floats, Any]:
    """The (V,) lumped vertex areas, and the sparse (V, V) cotangent weight of each half-edge."""
    corner, after, before = (np.roll(faces, -k, axis=1).ravel() for k in range(3))
    u, v = points[after] - points[corner], points[before] - points[corner]
    doubled_area = np.linalg.norm(np.cross(u, v), axis=1)
    cotangent = (u * v).sum(1) / np.maximum(doubled_area, TINY)
    count = len(points)
    area = np.bincount(corner, doubled_area / 6, count).astype(float)
    area += LEAST_MASS * (area.mean() or 1.0)
    weights = np.clip(cotangent / 2, *EDGE_WEIGHTS)
    return area, sparse.coo_array((weights, (after, before)), shape=(count, count))


def _springs(points: Floats, parts: Indices, mass: Floats) -> Any:
    """(V, V) weights from a sample of each part's vertices to the nearest of another part."""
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
    # The springs of a part share its area.
    area = (np.bincount(parts, mass) / np.bincount(parts[sources]))[parts[sources]]
    stiffness = SPRING_STIFFNESS * area / (distance**2 + SPRING_STIFFNESS * area)
    return sparse.coo_array((stiffness, (sources, nearest)), shape=(count, count))
