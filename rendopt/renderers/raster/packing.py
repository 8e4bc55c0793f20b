"""Packs a scene's objects into the tables that kernels read, and keeps what does not change."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ...geometry.topology import face_parts
from ...scene import Material, Mesh, Scene
from .kernels.shading import ALBEDO, Surface
from .passes import Topology

Value = TypeVar("Value")


class Packer:
    def __init__(self) -> None:
        self._kept: dict[str, tuple[Hashable, Any]] = {}

    def topology(self, scene: Scene) -> Topology:
        meshes = _meshes(scene)

        def build() -> Topology:
            parts = [
                torch.from_numpy(
                    face_parts(m.vertices.detach().cpu().numpy(), m.faces.cpu().numpy())
                )
                for m in meshes
            ]
            material_counts = [len(m.materials) for m in meshes]
            return Topology(
                faces=_stacked([m.faces for m in meshes], [len(m.vertices) for m in meshes]),
                materials=_stacked([m.material_indices for m in meshes], material_counts),
                parts=_stacked(parts, [int(p.max()) + 1 for p in parts]).to(scene.device),
                material_count=sum(material_counts),
            )

        return self._keep("topology", tuple(meshes), build)

    def bare(self, device: torch.device, mode: int) -> Surface:
        """A surface with empty tables."""
        floats, faces, table = (
            torch.empty(0, dtype=dtype, device=device)
            for dtype in (torch.float32, torch.int32, torch.int64)
        )
        return Surface(mode, floats, faces, floats, faces, table, table, floats)

    def normals(self, scene: Scene, mode: int) -> Surface:
        meshes, values = _meshes(scene), [scene.normals(name) for name in scene.objects]
        faces = self._keep(
            "normal_faces",
            tuple(meshes),
            lambda: _stacked([m.shading_normals.faces for m in meshes], [len(v) for v in values]),
        )
        return self.bare(scene.device, mode)._replace(values=joined(values), value_faces=faces)

    def albedo(self, scene: Scene) -> Surface:
        meshes = _meshes(scene)
        looks = [_look(scene, name) for name in scene.objects]
        materials = [material for own, _ in looks for material in own]
        textures = list(dict.fromkeys(m.texture for m in materials if m.texture is not None))
        values = [
            torch.stack([m.color.to(scene.device) for m in own]) if colors is None else colors
            for own, colors in looks
        ]
        numbers = {texture: number for number, texture in enumerate(textures)}
        layout = (
            tuple(meshes),
            tuple(colors is None for _, colors in looks),
            tuple((None if m.texture is None else numbers[m.texture], m.clamp) for m in materials),
            tuple(texture.shape for texture in textures),
        )

        def tables() -> Surface:
            uvs = [m.vertices.new_zeros(1, 2) if m.uvs is None else m.uvs.detach() for m in meshes]
            uv_faces = [
                torch.zeros_like(m.faces) if m.uv_faces is None else m.uv_faces for m in meshes
            ]
            value_faces = [_value_faces(m, *look) for m, look in zip(meshes, looks, strict=True)]
            pyramids, levels = _pyramid_tables(materials, textures)
            return self.bare(scene.device, ALBEDO)._replace(
                value_faces=_stacked(value_faces, [len(v) for v in values]),
                uvs=joined(uvs),
                uv_faces=_stacked(uv_faces, [len(uv) for uv in uvs]),
                pyramids=torch.tensor(pyramids, dtype=torch.int64, device=scene.device),
                levels=torch.tensor(levels, dtype=torch.int64, device=scene.device),
            )

        surface = self._keep("albedo", layout, tables)._replace(values=joined(values))
        return surface._replace(texels=self._texels(textures)) if textures else surface

    def _texels(self, textures: list[Tensor]) -> Tensor:
        def build() -> Tensor:
            return torch.cat([level for texture in textures for level in _mip_levels(texture)])

        if any(texture.requires_grad or texture.is_inference() for texture in textures):
            return build()
        # The textures are kept beside their pyramids, so that no other tensor can take their ids.
        key = tuple((id(texture), texture._version) for texture in textures)
        return self._keep("texels", key, lambda: (build(), textures))[0]

    def _keep(self, name: str, key: Hashable, build: Callable[[], Value]) -> Value:
        """What `build` gave the last time, unless `key` has changed since."""
        if name not in self._kept or self._kept[name][0] != key:
            with torch.inference_mode(False):
                self._kept[name] = key, build()
        value: Value = self._kept[name][1]
        return value


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].contiguous() if len(tensors) == 1 else torch.cat(list(tensors))


def _meshes(scene: Scene) -> list[Mesh]:
    return [placed.mesh for placed in scene.objects.values()]


def _look(scene: Scene, name: str) -> tuple[tuple[Material, ...], Tensor | None]:
    """An object's look, with a bound material standing in for each of the mesh's own."""
    materials, colors = scene.look(name)
    return materials * (len(scene.objects[name].mesh.materials) // len(materials)), colors


def _stacked(indices: Sequence[Tensor], counts: Sequence[int]) -> Tensor:
    """Indices into several tables, as int32 indices into their concatenation. -1 stays."""
    shifted, start = [], 0
    for own, count in zip(indices, counts, strict=True):
        shifted.append(torch.where(own < 0, own, own + start))
        start += count
    return torch.cat(shifted).int().contiguous()


def _value_faces(mesh: Mesh, materials: Sequence[Material], colors: Tensor | None) -> Tensor:
    """Rows of the vertex colours or else of the materials' colours, or -1 under a texture."""
    if colors is not None:
        return mesh.faces
    rows = [index if m.texture is None else -1 for index, m in enumerate(materials)]
    return mesh.faces.new_tensor(rows)[mesh.material_indices, None].expand(-1, 3)


def _mip_sizes(texture: Tensor) -> list[tuple[int, int]]:
    height, width = texture.shape[:2]
    count = max(height, width).bit_length()
    return [(max(1, height >> level), max(1, width >> level)) for level in range(count)]


def _mip_levels(texture: Tensor) -> list[Tensor]:
    levels = [texture.permute(2, 0, 1)[None]]
    for size in _mip_sizes(texture)[1:]:
        levels.append(adaptive_avg_pool2d(levels[-1], size))
    return [level[0].permute(1, 2, 0).reshape(-1, 3) for level in levels]


def _pyramid_tables(
    materials: Sequence[Material], textures: Sequence[Tensor]
) -> tuple[list[tuple[int, ...]], list[tuple[int, ...]]]:
    """The `pyramids` and `levels` of a `Surface`."""
    levels: list[tuple[int, ...]] = []
    spans, texels = {}, 0
    for texture in textures:
        sizes = _mip_sizes(texture)
        spans[texture] = len(levels), len(sizes)
        for height, width in sizes:
            levels.append((texels, width, height))
            texels += width * height
    pyramids = [(0, 0, 0) if m.texture is None else (*spans[m.texture], m.clamp) for m in materials]
    return [tuple(row) for row in pyramids], levels
