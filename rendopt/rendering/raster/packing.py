"""Packs a scene's objects into the tables that kernels read, and caches what does not change."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import torch
from torch import Tensor

from ...compute.portable import f32
from ...geometry.topology import face_parts
from ...scene.material import Material
from ...scene.mesh import Mesh
from ...scene.scene import Scene
from . import mipmaps
from .kernels.shading import ALBEDO, ATTRIBUTE, Surface
from .visibility import Topology

Value = TypeVar("Value")


class Packer:
    """Makes tables that span all of a scene's objects, in the order of `scene.objects`."""

    def __init__(self) -> None:
        self._cache: dict[str, tuple[Any, Any, Any]] = {}

    def topology(self, scene: Scene) -> Topology:
        """The faces, with their materials and connected components."""
        meshes = _meshes(scene)
        vertex_counts = [len(m.vertices) for m in meshes]
        material_counts = [len(m.materials) for m in meshes]

        def build() -> Topology:
            labels = [_components(mesh) for mesh in meshes]
            components = _join_indices(labels, [int(c.max()) + 1 for c in labels]).to(scene.device)
            return Topology(
                faces=_join_indices([m.faces for m in meshes], vertex_counts),
                materials=_join_indices([m.material_indices for m in meshes], material_counts),
                components=(components if components.any() else components[:0]) + 1.0,
                material_count=sum(material_counts),
            )

        sources = [tensor for m in meshes for tensor in (m.faces, m.face_materials)]
        return self._cached("topology", sources, (*vertex_counts, *material_counts), build)

    def normals(self, scene: Scene, mode: int) -> Surface:
        """The surface of world-space shading normals, in the mode `NORMAL` or `NORMAL_AS_COLOR`."""
        values = [scene.normals(name) for name in scene.objects]
        rows = [mesh.shading_normals.faces for mesh in _meshes(scene)]
        counts = [len(normals) for normals in values]
        faces = self._cached("normals", rows, (), lambda: _join_indices(rows, counts))
        return attribute_surface(concatenate(values), faces)._replace(mode=mode)

    def gloss_factors(self, scene: Scene) -> Tensor | None:
        """The (materials, 3) `finish` of all materials, or None if none of them is glossy."""
        materials = [material for name in scene.objects for material in scene.appearance(name)[0]]
        if not any(material.glossy for material in materials):
            return None
        return torch.stack([material.gloss_factors for material in materials])

    def albedo(self, scene: Scene) -> Surface:
        """The surface of base colours: material or vertex colours, and mipmapped textures."""
        meshes = _meshes(scene)
        looks = [scene.appearance(name) for name in scene.objects]
        materials = [material for of_object, _ in looks for material in of_object]
        textures = {m.texture: m.mips for m in materials if m.texture is not None}
        sources = [mipmaps.Source(texture, mips) for texture, mips in textures.items()]
        levels = mipmaps.layout(sources)
        values = [
            torch.stack([m.color for m in of_object]) if colors is None else colors
            for of_object, colors in looks
        ]
        numbers = {texture: number for number, texture in enumerate(textures)}
        # For each material, the number of its texture, and whether it clamps u and v.
        uses = [(None if m.texture is None else numbers[m.texture], m.clamps) for m in materials]

        def tables() -> Surface:
            """All that depends on the layout alone, and not on the colours or texels."""
            uvs = [m.vertices.new_zeros(1, 2) if m.uvs is None else m.uvs.detach() for m in meshes]
            uv_faces = [m.faces * 0 if m.uv_faces is None else m.uv_faces for m in meshes]
            value_faces = [_value_faces(m, *look) for m, look in zip(meshes, looks, strict=True)]
            firsts = [sum(map(len, levels[:k])) for k in range(len(levels))]
            rows = [
                (0, 0, 0) if k is None else (firsts[k], len(levels[k]), u + 2 * v)
                for k, (u, v) in uses
            ]
            options: dict[str, Any] = {"dtype": torch.int64, "device": scene.device}
            return empty_surface(scene.device, ALBEDO)._replace(
                value_faces=_join_indices(value_faces, [len(v) for v in values]),
                uvs=concatenate(uvs),
                uv_faces=_join_indices(uv_faces, [len(uv) for uv in uvs]),
                mipmaps=torch.tensor(rows, **options),
                levels=torch.tensor([level for mipmap in levels for level in mipmap], **options),
            )

        indices = [t for m in meshes for t in (m.faces, m.face_materials, m.uvs, m.uv_faces)]
        layout = uses, levels, [len(v) for v in values], [colors is None for _, colors in looks]
        surface = self._cached("albedo", indices, layout, tables)
        mip_bias = f32(scene.settings.mip_bias)
        surface = surface._replace(values=concatenate(values), mip_bias=mip_bias)
        images = [image for texture, mips in sources for image in (texture, *(mips or ()))]
        if not images:
            return surface
        if any(image.requires_grad for image in images):
            return surface._replace(texels=mipmaps.build(sources))
        texels = self._cached("texels", images, (), lambda: mipmaps.build(sources))
        return surface._replace(texels=texels)

    def _cached(
        self, name: str, sources: Sequence[Tensor | None], details: Any, build: Callable[[], Value]
    ) -> Value:
        """The cached result of `build`, which runs again if a source or the details change."""
        # A tensor made in inference mode does not count its changes, so it always counts as new.
        stamps = (
            None if t is None else object() if t.is_inference() else (id(t), t._version)
            for t in sources
        )
        key = (*stamps, details)
        if name not in self._cache or self._cache[name][0] != key:
            with torch.inference_mode(False), torch.no_grad():
                # The sources are kept too, so that no other tensor can take their ids.
                self._cache[name] = key, build(), sources
        value: Value = self._cache[name][1]
        return value


def empty_surface(device: torch.device, mode: int) -> Surface:
    """A surface of some mode whose tables are all empty."""
    types = torch.float32, torch.int32, torch.int64
    floats, faces, table = (torch.empty(0, dtype=dtype, device=device) for dtype in types)
    return Surface(mode, floats, faces, floats, faces, table, table, floats)


def attribute_surface(values: Tensor, faces: Tensor) -> Surface:
    """A surface that only interpolates (rows, 3) values, by int32 (F, 3) rows."""
    return empty_surface(values.device, ATTRIBUTE)._replace(values=values, value_faces=faces)


def concatenate(tensors: Sequence[Tensor]) -> Tensor:
    """As `torch.cat`, but a single contiguous tensor is not copied."""
    return tensors[0].contiguous() if len(tensors) == 1 else torch.cat(list(tensors))


def _meshes(scene: Scene) -> list[Mesh]:
    return [instance.mesh for instance in scene.objects.values()]


def _components(mesh: Mesh) -> Tensor:
    """The int64 (F,) connected component of each face, from 0. A `smooth` mesh counts as one."""
    if mesh.smooth:
        return torch.zeros(len(mesh.faces), dtype=torch.int64)
    labels = face_parts(mesh.vertices.detach().cpu().numpy(), mesh.faces.cpu().numpy())
    return torch.from_numpy(labels)


def _join_indices(indices: Sequence[Tensor], counts: Sequence[int]) -> Tensor:
    """Join indices into tables of `counts` rows, as int32 indices into one table. -1 stays -1."""
    if len(indices) == 1:
        return indices[0].int().contiguous()
    starts = accumulate(counts, initial=0)
    shifted = [torch.where(i < 0, i, i + start) for i, start in zip(indices, starts, strict=False)]
    return torch.cat(shifted).int().contiguous()


def _value_faces(mesh: Mesh, materials: Sequence[Material], colors: Tensor | None) -> Tensor:
    """The (F, 3) rows of the vertex colours, else of the material colours; -1 if textured."""
    if colors is not None:
        return mesh.faces
    rows = [index if m.texture is None else -1 for index, m in enumerate(materials)]
    return mesh.faces.new_tensor(rows)[mesh.material_indices, None].expand(-1, 3)
