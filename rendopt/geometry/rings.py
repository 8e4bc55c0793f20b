"""Operators on the one-rings of a closed manifold: each vertex's neighbours and faces."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .face_sums import summed_neighbours, summed_normals
from .normals import TINY, face_normals


class OneRings:
    """The one-rings of a closed manifold with (F, 3) `faces`, in which every vertex is used.

    Positions are divided by `unit`, a length of about the mesh's size, so that areas stay within
    single precision whatever the scene's units.
    """

    def __init__(self, faces: Tensor, unit: float) -> None:
        self.faces, self._unit = faces, unit
        self._valences = torch.bincount(faces.ravel())[:, None].float()

    def mean(self, values: Tensor) -> Tensor:
        """The mean of (V, 3) values over each vertex's neighbours. It has no gradient.

        ``mean(values) - values`` is the umbrella Laplacian.
        """
        return summed_neighbours(values, self.faces).div_(self._valences)

    def normals(self, vertices: Tensor) -> tuple[Tensor, Tensor]:
        """The (V, 3) area-weighted unit normals, and the (V, 1) vertex areas in `unit` squared.

        A vertex's area is a third of its faces', projected onto its tangent plane.
        """
        total = summed_normals(vertices / self._unit, self.faces, self.faces, len(vertices))
        length = total.norm(dim=1, keepdim=True)
        return total / length.clamp_min(TINY), length / 6

    def face_normals(self, vertices: Tensor) -> Tensor:
        """The faces' (F, 3) unit normals."""
        return normalize(face_normals(vertices / self._unit, self.faces), eps=TINY)

    def all_faces(self, flags: Tensor) -> Tensor:
        """Bool (V, 1): whether the bool (F, 1) flag is set for all faces round a vertex."""
        lacking = (~flags).expand(-1, 3).reshape(-1).float()
        counts = lacking.new_zeros(len(self._valences)).index_add_(0, self.faces.ravel(), lacking)
        return counts[:, None] == 0

    def ripple(self, offsets: Tensor) -> Tensor:
        """The high frequencies in (V, 3) offsets of vertices from their one-rings' centroids.

        It applies the umbrella Laplacian three more times, which makes its fourth power on the
        positions. That keeps a zigzag from vertex to vertex, and almost nothing of a broad bump.
        """
        for _ in range(3):
            offsets = offsets - self.mean(offsets)
        return offsets


def dot(u: Tensor, v: Tensor) -> Tensor:
    """The (N, 1) dot products of the rows of two (N, 3) tensors."""
    return (u * v) @ u.new_ones(3, 1)


def tangential(vectors: Tensor, normals: Tensor) -> Tensor:
    """Project (N, 3) vectors onto the tangent planes of (N, 3) unit normals."""
    return vectors - dot(vectors, normals) * normals
