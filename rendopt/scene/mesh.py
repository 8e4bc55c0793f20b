"""Triangle meshes and their materials."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from ..errors import InputError
from ..geometry.normals import ShadingNormals

Record = TypeVar("Record")


def moved(record: Record, device: torch.device) -> Record:
    """A dataclass with its tensors on `device`."""
    untyped: Any = record
    values = {f.name: getattr(record, f.name) for f in fields(untyped)}
    tensors = {name: v.to(device) for name, v in values.items() if isinstance(v, Tensor)}
    result: Record = replace(untyped, **tensors)
    return result


@dataclass(frozen=True, eq=False)
class Material:
    color: Tensor = field(default_factory=lambda: torch.full((3,), 0.5))
    """(3,), linear. A texture or vertex colours replace it."""
    texture: Tensor | None = None
    """(height, width, 3), linear, row 0 on top."""
    clamp: bool = False
    """Whether the texture ends at its edges, instead of repeating."""


@dataclass(frozen=True, eq=False)
class Mesh:
    """Positions, UVs and normals each have their own indices, so a seam splits no vertex."""

    vertices: Tensor
    """float32 (V, 3)."""
    faces: Tensor
    """int64 (F, 3), counter-clockwise from outside."""
    uvs: Tensor | None = None
    """(T, 2), with (0, 0) at the texture's bottom left."""
    uv_faces: Tensor | None = None
    normals: Tensor | None = None
    """(N, 3). A zero row stands for a normal that the file does not give."""
    normal_faces: Tensor | None = None
    colors: Tensor | None = None
    """(V, 3), linear. They multiply a texture."""
    materials: tuple[Material, ...] = field(default_factory=lambda: (Material(),))
    face_materials: Tensor | None = None
    """(F,) indices of `materials`. Without them every face has the first."""

    def __post_init__(self) -> None:
        count = len(self.faces)
        if not count:
            raise InputError("the mesh has no faces")
        _check_table("vertices", self.vertices, 3, self.faces, count)
        _check_table("uvs", self.uvs, 2, self.uv_faces, count)
        _check_table("normals", self.normals, 3, self.normal_faces, count)
        if self.colors is not None and self.colors.shape != self.vertices.shape:
            expected, actual = tuple(self.vertices.shape), tuple(self.colors.shape)
            raise InputError(f"colors must have shape {expected}, not {actual}")
        if self.face_materials is not None:
            _check_indices("materials", self.face_materials, (count,), len(self.materials))
        if self.uvs is None and any(m.texture is not None for m in self.materials):
            raise InputError("the mesh has no UV coordinates, so it cannot take a texture")

    def to(self, device: torch.device) -> Self:
        materials = tuple(moved(material, device) for material in self.materials)
        return replace(moved(self, device), materials=materials)

    def painted(self, material: Material, colors: Tensor | None = None) -> Self:
        """The same shape with one material, in place of its own materials and vertex colours."""
        return replace(self, colors=colors, materials=(material,), face_materials=None)

    @cached_property
    def material_indices(self) -> Tensor:
        """(F,): each face's material."""
        if self.face_materials is None:
            return torch.zeros_like(self.faces[:, 0])
        return self.face_materials

    @cached_property
    def shading_normals(self) -> ShadingNormals:
        given = None if self.normals is None else self.normals.detach()[self.normal_faces]
        return ShadingNormals(self.vertices.detach(), self.faces, given)

    @cached_property
    def bounds(self) -> Tensor:
        """(2, 3): the lowest and highest corner of the box round the faces."""
        used = self.vertices.detach()[self.faces.unique()]
        return torch.stack([used.amin(0), used.amax(0)])


def _check_table(
    name: str, table: Tensor | None, width: int, faces: Tensor | None, count: int
) -> None:
    if table is None and faces is None:
        return
    if table is None or faces is None:
        raise InputError(f"{name} and their indices must be given together")
    if table.ndim != 2 or table.shape[1] != width or table.dtype != torch.float32:
        actual = f"{table.dtype} of shape {tuple(table.shape)}"
        raise InputError(f"{name} must be torch.float32 of shape (n, {width}), not {actual}")
    if not table.isfinite().all():
        row = int((~table.isfinite()).any(dim=1).nonzero()[0])
        raise InputError(f"row {row} of the {name} is NaN or infinite")
    _check_indices(name, faces, (count, 3), len(table))


def _check_indices(name: str, indices: Tensor, shape: tuple[int, ...], limit: int) -> None:
    if indices.shape != shape or indices.dtype != torch.int64:
        actual = f"{indices.dtype} of shape {tuple(indices.shape)}"
        raise InputError(f"indices of {name} must be torch.int64 of shape {shape}, not {actual}")
    if indices.min() < 0 or indices.max() >= limit:
        raise InputError(f"a face refers to {name} outside the {limit} that the mesh has")
