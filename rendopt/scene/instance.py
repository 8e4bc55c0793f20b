"""An instance of a mesh in the world."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from .mesh import Mesh


@dataclass(frozen=True, eq=False)
class SceneObject:
    """A mesh whose vertex v lies at ``rotation · scale · v + translation`` in world space."""

    mesh: Mesh
    translation: Tensor = field(default_factory=lambda: torch.zeros(3))
    """(3,), in world units."""
    rotation: Tensor = field(default_factory=lambda: torch.eye(3))
    """(3, 3), from the object's frame to the world's."""
    scale: Tensor = field(default_factory=lambda: torch.ones(()))
    """A scalar, or (3,) along the object's own axes."""

    @property
    def points(self) -> Tensor:
        """(n, 3): the vertices that faces use, in world space."""
        return (self.mesh.used_vertices * self.scale) @ self.rotation.T + self.translation

    @cached_property
    def size(self) -> float:
        """The diagonal of the mesh's bounding box, in world units."""
        low, high = self.mesh.bounds
        return float(((high - low) * self.scale).double().norm()) or 1.0
