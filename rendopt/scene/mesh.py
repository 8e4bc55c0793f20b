"""Triangle meshes and their materials."""

import operator
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from ..errors import InputError
from ..geometry.normals import ShadingNormals
from ..geometry.texels import unwrap

Record = TypeVar("Record")


def moved(record: Record, device: torch.device) -> Record:
    """Dataclasses with all their tensors on `device`. Each is copied only if one has to move."""

    def move(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(device)
        if isinstance(value, dict):
            return {key: move(item) for key, item in value.items()}
        if isinstance(value, tuple):
            items = tuple(map(move, value))
            return value if all(map(operator.is_, items, value)) else items
        if not is_dataclass(value) or isinstance(value, type):
            return value
        own = {f.name: getattr(value, f.name) for f in fields(value)}
        changes = {name: new for name, old in own.items() if (new := move(old)) is not old}
        return replace(value, **changes) if changes else value

    result: Record = move(record)
    return result


@dataclass(frozen=True, eq=False)
class Material:
    color: Tensor = field(default_factory=lambda: torch.full((3,), 0.5))
    """(3,), linear. A texture or vertex colours replace it."""
    texture: Tensor | None = None
    """(height, width, 3), linear, row 0 on top."""
    clamp: bool | tuple[bool, bool] = False
    """Whether the texture ends at its edges, instead of repeating: for both axes, or u and v."""
    roughness: Tensor | None = None
    metalness: Tensor | None = None
    """Scalars, as in glTF. With neither the surface is matte, and has no highlight at all."""
    mips: tuple[Tensor, ...] | None = None
    """The texture's coarser levels, each half the size of the last. By default, area means."""

    @property
    def clamps(self) -> tuple[bool, bool]:
        return self.clamp if isinstance(self.clamp, tuple) else (self.clamp, self.clamp)

    @property
    def glossy(self) -> bool:
        return self.roughness is not None or self.metalness is not None

    @property
    def finish(self) -> Tensor:
        """Roughness, metalness and `glossy`, with 0.5 and 0 for those that are not given."""
        given = (self.roughness, 0.5), (self.metalness, 0.0), (None, float(self.glossy))
        return torch.stack(
            [self.color.new_tensor(plain) if own is None else own for own, plain in given]
        )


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
    smooth: bool = False
    """Whether it is one surface without seams or creases, and so has one normal a vertex."""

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
        if self.uvs is None and self.textures:
            raise InputError("the mesh has no UV coordinates, so it cannot take a texture")

    def painted(self, material: Material, colors: Tensor | None = None) -> Self:
        """The same shape with one material, in place of its own materials and vertex colours."""
        return replace(self, colors=colors, materials=(material,), face_materials=None)

    def unwrapped(self, resolution: int) -> Self:
        """This mesh if one texture can cover it. If it has no UVs, or several textures, new UVs."""
        if self.uvs is not None and len(self.textures) < 2:
            return self
        arrays = unwrap(self.vertices.detach().cpu().numpy(), self.faces.cpu().numpy(), resolution)
        uvs, uv_faces = (torch.from_numpy(array).to(self.vertices.device) for array in arrays)
        means = (
            m if m.texture is None else replace(m, color=m.texture.mean((0, 1)), texture=None)
            for m in self.materials
        )
        return replace(self, uvs=uvs, uv_faces=uv_faces, materials=tuple(means))

    def vertex_albedo(self) -> Tensor:
        """(V, 3): the mean colour at each vertex, from the nearest texels."""
        corners = self.vertices.new_ones(len(self.faces), 3, 3)
        for index, material in enumerate(self.materials):
            own, texture = self.material_indices == index, material.texture
            if texture is not None and self.uvs is not None and self.uv_faces is not None:
                uvs = self.uvs[self.uv_faces[own]]
                u, v = torch.where((uvs < 0) | (uvs > 1), uvs % 1, uvs).unbind(-1)
                height, width = (side - 1 for side in texture.shape[:2])
                corners[own] = texture[
                    ((1 - v) * height).round().long(), (u * width).round().long()
                ]
            elif self.colors is None:
                corners[own] = material.color
        rows = self.faces.view(-1, 1).expand(-1, 3)
        means = torch.zeros_like(self.vertices).scatter_reduce_(
            0, rows, corners.view(-1, 3), "mean", include_self=False
        )
        return means if self.colors is None else means * self.colors

    @property
    def textures(self) -> list[Tensor]:
        return list(dict.fromkeys(m.texture for m in self.materials if m.texture is not None))

    @cached_property
    def material_indices(self) -> Tensor:
        """(F,): each face's material."""
        if self.face_materials is None:
            return torch.zeros_like(self.faces[:, 0])
        return self.face_materials

    @cached_property
    def shading_normals(self) -> ShadingNormals:
        given = None if self.normals is None else self.normals.detach()[self.normal_faces]
        return ShadingNormals(self.vertices.detach(), self.faces, given, self.smooth)

    @cached_property
    def used_vertices(self) -> Tensor:
        """Those that a face names."""
        used = torch.zeros_like(self.vertices[:, 0], dtype=torch.bool)
        return self.vertices.detach()[used.index_fill_(0, self.faces.ravel(), True)]

    @cached_property
    def bounds(self) -> Tensor:
        """(2, 3): the lowest and highest corner of the box round the faces."""
        return torch.stack([self.used_vertices.amin(0), self.used_vertices.amax(0)])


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
