"""Packs a scene's objects into the tables that kernels read, and keeps what does not change."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from ...compute.portable import f32
from ...geometry.topology import face_parts
from ...scene.mesh import Material, Mesh
from ...scene.scene import Scene
from . import pyramids
from .kernels.shading import ALBEDO, ATTRIBUTE, Surface
from .visible import Topology

Value = TypeVar("Value")


class Packer:
    def __init__(self) -> None:
        self._kept: dict[str, tuple[Hashable, Any, Any]] = {}

    def topology(self, scene: Scene) -> Topology:
        meshes = _meshes(scene)
        vertex_counts, material_counts = (
            [len(m.vertices) for m in meshes],
            [len(m.materials) for m in meshes],
        )

        def build() -> Topology:
            own = [_parts(mesh) for mesh in meshes]
            parts = _stacked(own, [int(p.max()) + 1 for p in own]).to(scene.device) + 1.0
            return Topology(
                faces=_stacked([m.faces for m in meshes], vertex_counts),
                materials=_stacked([m.material_indices for m in meshes], material_counts),
                parts=parts if parts.max() > 1 else parts[:0],
                material_count=sum(material_counts),
            )

        sources = [tensor for m in meshes for tensor in (m.faces, m.face_materials)]
        return self._keep("topology", sources, (*vertex_counts, *material_counts), build)

    def normals(self, scene: Scene, mode: int) -> Surface:
        values = [scene.normals(name) for name in scene.objects]
        own = [mesh.shading_normals.faces for mesh in _meshes(scene)]
        faces = self._keep("normals", own, (), lambda: _stacked(own, [len(v) for v in values]))
        return attribute(joined(values), faces)._replace(mode=mode)

    def finishes(self, scene: Scene) -> Tensor | None:
        """(materials, 3): each one's `finish`, or None if all are matte."""
        materials = [material for name in scene.objects for material in scene.look(name)[0]]
        if not any(material.glossy for material in materials):
            return None
        return torch.stack([material.finish for material in materials])

    def albedo(self, scene: Scene) -> Surface:
        meshes, looks = _meshes(scene), [scene.look(name) for name in scene.objects]
        materials = [material for own, _ in looks for material in own]
        textures = {
            m.texture: pyramids.Source(m.texture, m.mips)
            for m in materials
            if m.texture is not None
        }
        sources = list(textures.values())
        levels = pyramids.layout(sources)
        values = [
            torch.stack([m.color for m in own]) if colors is None else colors
            for own, colors in looks
        ]
        numbers = {texture: number for number, texture in enumerate(textures)}
        uses = tuple(
            (None if m.texture is None else numbers[m.texture], m.clamps) for m in materials
        )

        def tables() -> Surface:
            uvs = [m.vertices.new_zeros(1, 2) if m.uvs is None else m.uvs.detach() for m in meshes]
            uv_faces = [
                torch.zeros_like(m.faces) if m.uv_faces is None else m.uv_faces for m in meshes
            ]
            value_faces = [_value_faces(m, *look) for m, look in zip(meshes, looks, strict=True)]
            firsts = [sum(map(len, levels[:k])) for k in range(len(levels))]
            rows = [
                (0, 0, 0) if k is None else (firsts[k], len(levels[k]), u + 2 * v)
                for k, (u, v) in uses
            ]
            options: dict[str, Any] = {"dtype": torch.int64, "device": scene.device}
            return bare(scene.device, ALBEDO)._replace(
                value_faces=_stacked(value_faces, [len(v) for v in values]),
                uvs=joined(uvs),
                uv_faces=_stacked(uv_faces, [len(uv) for uv in uvs]),
                pyramids=torch.tensor(rows, **options),
                levels=torch.tensor([level for own in levels for level in own], **options),
            )

        indices = [t for m in meshes for t in (m.faces, m.face_materials, m.uvs, m.uv_faces)]
        shapes = tuple(map(len, values)), tuple(map(tuple, levels))
        layout = uses, shapes, tuple(colors is None for _, colors in looks)
        surface = self._keep("albedo", indices, layout, tables)
        surface = surface._replace(values=joined(values), mip_bias=f32(scene.settings.mip_bias))
        images = [image for texture, mips in sources for image in (texture, *(mips or ()))]
        if any(image.requires_grad for image in images):
            return surface._replace(texels=pyramids.build(sources))
        if not images:
            return surface
        return surface._replace(
            texels=self._keep("texels", images, (), lambda: pyramids.build(sources))
        )

    def _keep(
        self,
        name: str,
        sources: Sequence[Tensor | None],
        details: Hashable,
        build: Callable[[], Value],
    ) -> Value:
        """What `build` gave the last time, unless the sources or the details have changed since."""
        # A tensor made in inference mode does not count its changes, so it always counts as new.
        stamps = (
            None if t is None else object() if t.is_inference() else (id(t), t._version)
            for t in sources
        )
        key = (*stamps, details)
        if name not in self._kept or self._kept[name][0] != key:
            with torch.inference_mode(False), torch.no_grad():
                # The sources are kept too, so that no other tensor can take their ids.
                self._kept[name] = key, build(), sources
        value: Value = self._kept[name][1]
        return value


def bare(device: torch.device, mode: int) -> Surface:
    """A surface with empty tables."""
    types = torch.float32, torch.int32, torch.int64
    floats, faces, table = (torch.empty(0, dtype=dtype, device=device) for dtype in types)
    return Surface(mode, floats, faces, floats, faces, table, table, floats)


def attribute(values: Tensor, faces: Tensor) -> Surface:
    """A surface that only interpolates (rows, 3) values, by int32 (F, 3) rows."""
    return bare(values.device, ATTRIBUTE)._replace(values=values, value_faces=faces)


def joined(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0].contiguous() if len(tensors) == 1 else torch.cat(list(tensors))


def _meshes(scene: Scene) -> list[Mesh]:
    return [placed.mesh for placed in scene.objects.values()]


def _parts(mesh: Mesh) -> Tensor:
    if mesh.smooth:
        return torch.zeros(len(mesh.faces), dtype=torch.int64)
    return torch.from_numpy(
        face_parts(mesh.vertices.detach().cpu().numpy(), mesh.faces.cpu().numpy())
    )


def _stacked(indices: Sequence[Tensor], counts: Sequence[int]) -> Tensor:
    """Indices into several tables, as int32 indices into their concatenation. -1 stays."""
    if len(indices) == 1:
        return indices[0].int().contiguous()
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
