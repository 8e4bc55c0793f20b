"""Triangle meshes."""

import operator
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from ..errors import InputError
from ..geometry.normals import ShadingNormals
from ..geometry.texels import unwrap
from .material import Material

Record = TypeVar("Record")


def moved(record: Record, device: torch.device) -> Record:
    """A tensor, or dataclasses, dicts and tuples of them, on a device. Only what moves is new."""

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
        members = {f.name: getattr(value, f.name) for f in fields(value)}
        changes = {name: new for name, old in members.items() if (new := move(old)) is not old}
        return replace(value, **changes) if changes else value

    result: Record = move(record)
    return result


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh. Positions, UVs and normals each have their own indices, as in an OBJ file.

    So a seam splits no vertex, and a per-vertex translation cannot tear the mesh there.
    """

    vertices: Tensor
    """float32 (V, 3): positions in the object's own frame."""
    faces: Tensor
    """int64 (F, 3): rows of `vertices`, counter-clockwise from outside."""
    uvs: Tensor | None = None
    """(T, 2), with (0, 0) at the texture's bottom left."""
    uv_faces: Tensor | None = None
    """int64 (F, 3): rows of `uvs`."""
    normals: Tensor | None = None
    """(N, 3). A zero row stands for a normal that the file does not give."""
    normal_faces: Tensor | None = None
    """int64 (F, 3): rows of `normals`."""
    colors: Tensor | None = None
    """(V, 3): linear vertex colours. They replace a material's colour, and multiply a texture."""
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

    def with_material(self, material: Material) -> Self:
        """The same shape with one material, in place of its own materials and vertex colours."""
        return replace(self, colors=None, materials=(material,), face_materials=None)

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
            faces = self.material_indices == index
            texture = material.texture
            if texture is not None and self.uvs is not None and self.uv_faces is not None:
                uvs = self.uvs[self.uv_faces[faces]]
                u, v = torch.where((uvs < 0) | (uvs > 1), uvs % 1, uvs).unbind(-1)
                height, width = (side - 1 for side in texture.shape[:2])
                rows, columns = ((1 - v) * height).round().long(), (u * width).round().long()
                corners[faces] = texture[rows, columns]
            elif self.colors is None:
                corners[faces] = material.color
        rows = self.faces.view(-1, 1).expand(-1, 3)
        means = torch.zeros_like(self.vertices).scatter_reduce_(
            0, rows, corners.view(-1, 3), "mean", include_self=False
        )
        return means if self.colors is None else means * self.colors

    def mean_color(self) -> Tensor:
        """(3,): the mean of its first texture or else of its vertex colours, or else its colour."""
        colors = self.materials[0].color if self.colors is None else self.colors
        return next(iter(self.textures), colors).reshape(-1, 3).mean(0)

    @property
    def textures(self) -> list[Tensor]:
        """The distinct base colour textures of its materials."""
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
        """(n, 3): the vertices that some face refers to."""
        used = torch.zeros_like(self.vertices[:, 0], dtype=torch.bool)
        return self.vertices.detach()[used.index_fill_(0, self.faces.ravel(), True)]

    @cached_property
    def bounds(self) -> Tensor:
        """(2, 3): the lowest and highest corner of the box round the faces."""
        return torch.stack([self.used_vertices.amin(0), self.used_vertices.amax(0)])

    @property
    def diagonal(self) -> float:
        """The diagonal of `bounds`, or 1 for a mesh that is a single point."""
        return float(self.bounds.diff(dim=0).double().norm()) or 1.0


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
