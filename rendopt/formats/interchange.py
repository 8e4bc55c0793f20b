"""Reads PLY, STL and glTF through trimesh."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import trimesh
from torch import Tensor

from ..errors import InputError
from ..scene import Material, Mesh
from .export import MATTE
from .images import decode_color


@dataclass
class Piece:
    """One instance of one of the file's meshes, in the file's world."""

    vertices: Tensor
    faces: Tensor
    normals: Tensor
    uvs: Tensor | None
    uv_faces: Tensor
    colors: Tensor | None
    material: Material


def read_interchange(path: Path) -> Mesh:
    gltf = path.suffix.lower() in (".glb", ".gltf")
    if gltf and re.search(rb'"sparse"\s*:\s*\{', path.read_bytes()):
        raise InputError("sparse accessors are not supported; export the file without them")
    loaded = trimesh.load_scene(path, process=False, fix_texture=False)
    pieces, materials = [], dict[int, Material]()
    for node in loaded.graph.nodes_geometry:
        transform, name = loaded.graph[node]
        part = loaded.geometry[name]
        if isinstance(part, trimesh.Trimesh) and len(part.faces):
            pieces.append(_piece(part, transform, gltf, materials))
    if not pieces:
        raise InputError("no faces found; the file is damaged, or holds only points or lines")
    return _joined(pieces)


def _floats(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, np.float32))


def _piece(part: Any, transform: Any, gltf: bool, materials: dict[int, Material]) -> Piece:
    _check_complete(part)
    linear, faces = transform[:3, :3], torch.from_numpy(np.array(part.faces, np.int64))
    if faces.min() < 0 or faces.max() >= len(part.vertices):
        raise InputError(f"a face names a vertex that is not among the {len(part.vertices)}")
    # Asking trimesh for normals would compute them. Its cache holds only those of the file.
    given = part._cache.cache.get("vertex_normals", np.zeros_like(part.vertices))
    uvs, uv_faces = _uvs(part, faces)
    if np.linalg.det(linear) < 0:
        faces, uv_faces = faces.flip(1), uv_faces.flip(1)
    source = getattr(part.visual, "material", None)
    if id(source) not in materials:
        materials[id(source)] = _material(source, gltf)
    material, colors = materials[id(source)], _colors(part.visual, gltf)
    if uvs is None:
        material = replace(material, texture=None)
    if colors is not None and material.texture is None and gltf and source is not None:
        colors = colors * material.color
    vertices = _floats(part.vertices @ linear.T + transform[:3, 3])
    normals = _floats(np.nan_to_num(given @ np.linalg.pinv(linear)))
    return Piece(vertices, faces, normals, uvs, uv_faces, colors, material)


def _check_complete(part: Any) -> None:
    """trimesh reads a text PLY that was cut short as a smaller mesh."""
    for name, element in part.metadata.get("_ply_raw", {}).items():
        data = element.get("data", ())
        rows = len(next(iter(data.values()), ())) if isinstance(data, dict) else len(data)
        if element["length"] > 1 and rows < element["length"]:
            raise InputError(f"the file ends after {rows} of its {element['length']} {name} rows")


def _uvs(part: Any, faces: Tensor) -> tuple[Tensor | None, Tensor]:
    """UVs per corner where a PLY file has them, and otherwise per vertex."""
    data = part.metadata.get("_ply_raw", {}).get("face", {}).get("data", {})
    if "texcoord" in (data if isinstance(data, dict) else data.dtype.names):
        corners = data["texcoord"] if isinstance(data, dict) else data["texcoord"]["f1"]
        if np.shape(corners) == (len(faces), 6):
            return _floats(corners).view(-1, 2), torch.arange(faces.numel()).view(-1, 3)
    uvs = getattr(part.visual, "uv", None)
    return (_floats(uvs) if uvs is not None and len(uvs) == len(part.vertices) else None), faces


def _material(source: Any, gltf: bool) -> Material:
    image = getattr(source, "baseColorTexture" if gltf else "image", None)
    factor = getattr(source, "baseColorFactor", None)
    tint = torch.ones(3) if factor is None else _floats(factor[:3]) / 255
    finish: dict[str, Any] = {}
    if gltf and source is not None and source.metallicRoughnessTexture is None:
        factors = {"roughness": source.roughnessFactor, "metalness": source.metallicFactor}
        finish = {name: _floats(1 if value is None else value) for name, value in factors.items()}
    if getattr(source, "name", "") and source.name.endswith(MATTE):
        finish = {}
    # For a file that names no picture, trimesh makes up a tiny one that has no format.
    if image is not None and image.format is not None:
        return Material(tint, decode_color(np.array(image.convert("RGB"))) * tint, False, **finish)
    return Material(tint, None, False, **finish) if gltf and source is not None else Material()


def _colors(visual: Any, gltf: bool) -> Tensor | None:
    """Vertex colours, which are linear in glTF and sRGB elsewhere."""
    colors: Any
    if visual.kind in ("vertex", "face"):
        colors = np.asarray(visual.vertex_colors)
    elif (colors := getattr(visual, "vertex_attributes", {}).get("color")) is None:
        return None
    if not gltf:
        return decode_color(colors[:, :3])
    return _floats(colors[:, :3]) / (1 if colors.dtype.kind == "f" else np.iinfo(colors.dtype).max)


def _joined(pieces: list[Piece]) -> Mesh:
    def indices(tables: list[Tensor], faces: list[Tensor]) -> Tensor:
        starts = np.cumsum([0, *(len(table) for table in tables[:-1])])
        return torch.cat([own + int(start) for own, start in zip(faces, starts, strict=True)])

    def colors(piece: Piece) -> Tensor:
        plain = piece.material.color if piece.material.texture is None else torch.ones(3)
        return plain.expand_as(piece.vertices) if piece.colors is None else piece.colors

    faces = indices([p.vertices for p in pieces], [p.faces for p in pieces])
    optional: dict[str, Any] = {}
    if any(p.uvs is not None for p in pieces):
        uvs = [torch.zeros(len(p.vertices), 2) if p.uvs is None else p.uvs for p in pieces]
        optional |= {"uvs": torch.cat(uvs), "uv_faces": indices(uvs, [p.uv_faces for p in pieces])}
    if (normals := torch.cat([p.normals for p in pieces])).any():
        optional |= {"normals": normals, "normal_faces": faces}
    if any(p.colors is not None for p in pieces):
        optional["colors"] = torch.cat([colors(p) for p in pieces])
    materials = tuple(dict.fromkeys(p.material for p in pieces))
    own = [torch.full((len(p.faces),), materials.index(p.material)) for p in pieces]
    vertices = torch.cat([p.vertices for p in pieces])
    return Mesh(vertices, faces, materials=materials, face_materials=torch.cat(own), **optional)
