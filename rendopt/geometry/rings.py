"""What lies round each vertex of a closed manifold: its neighbours and its faces."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .normals import face_normals
from .sums import summed_neighbours, summed_normals


class Rings:
    """Args:
    unit: A length of about the mesh's size, which keeps areas within single precision.
    """

    def __init__(self, faces: Tensor, unit: float) -> None:
        self.faces, self._unit = faces, unit
        self._valences = torch.bincount(faces.ravel())[:, None].float()

    def mean(self, values: Tensor) -> Tensor:
        """Of (V, 3) values."""
        return summed_neighbours(values, self.faces).div_(self._valences)

    def normals(self, vertices: Tensor) -> tuple[Tensor, Tensor]:
        """With each vertex's area, in square units."""
        total = summed_normals(vertices / self._unit, self.faces, self.faces, len(vertices))
        length = total.norm(dim=1, keepdim=True)
        return total / length.clamp_min(1e-30), length / 6

    def face_normals(self, vertices: Tensor) -> Tensor:
        """Of unit length."""
        return normalize(face_normals(vertices / self._unit, self.faces), eps=1e-30)

    def wherever_all(self, flags: Tensor) -> Tensor:
        """(V, 1): whether all of a vertex's faces have their (F, 1) flag."""
        lacking = (~flags).expand(-1, 3).reshape(-1).float()
        counts = lacking.new_zeros(len(self._valences)).index_add_(0, self.faces.ravel(), lacking)
        return counts[:, None] == 0

    def ripple(self, offsets: Tensor) -> Tensor:
        """The zigzag in offsets from the means. Each further Laplacian leaves less of a bump."""
        for _ in range(3):
            offsets = offsets - self.mean(offsets)
        return offsets


def dot(u: Tensor, v: Tensor) -> Tensor:
    """Row by row, as a column."""
    return (u * v) @ u.new_ones(3, 1)


def tangential(vectors: Tensor, normals: Tensor) -> Tensor:
    """What is left of vectors without their part along unit normals."""
    return vectors - dot(vectors, normals) * normals
