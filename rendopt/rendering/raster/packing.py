"""Packs a scene's objects into the tables that kernels read, and caches what does not change.

Each table spans all the objects, in the order of `scene.objects`.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ...compute.portable import f32
from ...geometry.topology import face_parts
from ...scene.material import Material
from ...scene.mesh import Mesh
from ...scene.scene import Scene
from . import mipmaps
from .kernels.shading import ALBEDO, ATTRIBUTE, COVERAGE_ONLY, NORMAL, NORMAL_AS_COLOR, Surface

Value = TypeVar("Value")


class Topology(NamedTuple):
    """The triangles of all the scene's objects, in the order of the objects."""

    faces: Tensor
    """int32 (F, 3)."""
    materials: Tensor
    """int32 (F,): each face's index among all the objects' materials."""
    components: Tensor
    """float32 (F,): each face's connected component, from 1. Empty if there is only one."""
    material_count: int


def topology(scene: Scene) -> Topology:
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
    return _cached(scene, "topology", sources, (*vertex_counts, *material_counts), build)


def image_surface(scene: Scene, image: str) -> Surface:
    """The surface to shade for a rendering's `normal`, its `mask` or its unlit `color`."""
    if image == "mask":
        return empty_surface(scene.device, COVERAGE_ONLY)
    if image == "normal" or scene.settings.shading == "normals":
        return normal_surface(scene, NORMAL if image == "normal" else NORMAL_AS_COLOR)
    return albedo_surface(scene)


def normal_surface(scene: Scene, mode: int = NORMAL) -> Surface:
    """The surface of world-space shading normals, in the mode `NORMAL` or `NORMAL_AS_COLOR`."""
    values = [scene.normals(name) for name in scene.objects]
    rows = [mesh.shading_normals.faces for mesh in _meshes(scene)]
    counts = [len(normals) for normals in values]
    faces = _cached(scene, "normals", rows, (), lambda: _join_indices(rows, counts))
    return attribute_surface(concatenate(values), faces)._replace(mode=mode)


def gloss_factors(scene: Scene) -> Tensor | None:
    """The (materials, 3) `Material.gloss_factors` of all materials, or None if none is glossy."""
    materials = [material for name in scene.objects for material in scene.appearance(name)[0]]
    if not any(material.glossy for material in materials):
        return None
    return torch.stack([material.gloss_factors for material in materials])


def albedo_surface(scene: Scene) -> Surface:
    """The surface of base colours: material or vertex colours, and mipmapped textures."""
    meshes = _meshes(scene)
    appearances = [scene.appearance(name) for name in scene.objects]
    materials = [material for of_object, _ in appearances for material in of_object]
    textures = {m.texture: m.mips for m in materials if m.texture is not None}
    levels = mipmaps.layout(textures)
    values = [
        torch.stack([m.color for m in of_object]) if colors is None else colors
        for of_object, colors in appearances
    ]
    numbers = {texture: number for number, texture in enumerate(textures)}
    # For each material, the number of its texture, and whether it clamps u and v.
    uses = [(None if m.texture is None else numbers[m.texture], m.clamps) for m in materials]

    def tables() -> Surface:
        """All that depends on the layout alone, and not on the colours or texels."""
        uvs = [m.vertices.new_zeros(1, 2) if m.uvs is None else m.uvs.detach() for m in meshes]
        uv_faces = [m.faces * 0 if m.uv_faces is None else m.uv_faces for m in meshes]
        value_faces = [_value_faces(m, *a) for m, a in zip(meshes, appearances, strict=True)]
        firsts = [sum(map(len, levels[:k])) for k in range(len(levels))]
        rows = [
            (0, 0, 0) if k is None else (firsts[k], len(levels[k]), u + 2 * v) for k, (u, v) in uses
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
    layout = uses, levels, [len(v) for v in values], [colors is None for _, colors in appearances]
    surface = _cached(scene, "albedo", indices, layout, tables)
    surface = surface._replace(values=concatenate(values), mip_bias=f32(scene.settings.mip_bias))
    images = [image for texture, mips in textures.items() for image in (texture, *(mips or ()))]
    if not images:
        return surface
    if any(image.requires_grad for image in images):
        return surface._replace(texels=mipmaps.build(textures))
    texels = _cached(scene, "texels", images, (), lambda: mipmaps.build(textures))
    return surface._replace(texels=texels)


def _cached(
    scene: Scene, name: str, sources: list[Any], details: Any, build: Callable[[], Value]
) -> Value:
    """The cached result of `build`, which runs again if a source or the details change.

    Each of `sources` is a tensor or None.
    """
    # A tensor made in inference mode does not count its changes, so it always counts as new.
    stamps = (
        None if t is None else object() if t.is_inference() else (id(t), t._version)
        for t in sources
    )
    key = (*stamps, details)
    cache = scene.cache.setdefault("raster tables", {})
    if name not in cache or cache[name][0] != key:
        with torch.inference_mode(False), torch.no_grad():
            # The sources are kept too, so that no other tensor can take their ids.
            cache[name] = key, build(), sources
    value: Value = cache[name][1]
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
