"""A mesh with a place in the world."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from .mesh import Mesh


@dataclass(frozen=True, eq=False)
class SceneObject:
    """A mesh, placed at ``rotation · scale · v + translation``."""

    mesh: Mesh
    translation: Tensor = field(default_factory=lambda: torch.zeros(3))
    rotation: Tensor = field(default_factory=lambda: torch.eye(3))
    scale: Tensor = field(default_factory=lambda: torch.ones(()))

    @property
    def points(self) -> Tensor:
        """The vertices that faces use, in the world."""
        return (self.mesh.used_vertices * self.scale) @ self.rotation.T + self.translation

    @cached_property
    def size(self) -> float:
        """The diagonal of the mesh's box, in world units."""
        low, high = self.mesh.bounds
        return float(((high - low) * self.scale).double().norm()) or 1.0
