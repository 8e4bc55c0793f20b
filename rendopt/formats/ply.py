"""Reads PLY meshes, with their colours, UVs and textures."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, warn
from ..geometry.topology import Floats, Indices, group_equal_rows
from ..scene.material import Material
from ..scene.mesh import Mesh
from .asset_paths import resolve_texture
from .images import from_srgb, read_texture
from .ply_tables import Element, read_elements
from .polygons import check_faces, check_vertices, triangulate

MAX_FACE_COLORS = 256
"""Up to this many distinct face colours become materials. More are averaged at the vertices."""
_UV_NAMES = ("s t", "u v", "texture_u texture_v", "texture_s texture_t")
_COLOR_NAMES = ("red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b")


def read_ply(path: Path) -> Mesh:
    """Read a PLY file as a mesh. If it has a texture, its vertex and face colours are ignored."""
    elements, comments = read_elements(path)
    vertex, face = (elements.get(name, Element(path, name, 0)) for name in ("vertex", "face"))
    key = next((name for name in ("vertex_indices", "vertex_index") if name in face.lengths), None)
    if key is None:
        raise InputError("no faces found; the file holds only points, lines or strips")
    if (vertices := _columns(vertex, "x y z")) is None:
        raise InputError("the vertices have no x, y and z")
    check_vertices(vertices, vertex.refuse)
    sizes = face.lengths[key]
    check_faces(face.values[key], sizes, len(vertices), face.refuse)
    indices = face.values[key].astype(np.int64)
    corners, polygons = triangulate(vertices, indices, sizes)
    faces = torch.from_numpy(indices[corners])
    fields: dict[str, Any] = {}
    if (normals := _columns(vertex, "nx ny nz")) is not None and normals.any():
        fields |= {"normals": _finite(normals), "normal_faces": faces}
    if (uvs := _corner_uvs(face, sizes)) is not None:
        fields |= {"uvs": _finite(uvs), "uv_faces": torch.from_numpy(corners)}
    elif (uvs := _columns(vertex, *_UV_NAMES)) is not None:
        fields |= {"uvs": _finite(uvs), "uv_faces": faces}
    textured = _texture_fields(path, comments, face, polygons, has_uvs=uvs is not None)
    fields |= textured or _color_fields(vertex, face, faces, polygons)
    return Mesh(torch.from_numpy(vertices), faces, **fields)


def _columns(element: Element, *spellings: str) -> Floats | None:
    """Stack scalar properties as float32 (rows, names), by the first spelling that has them all."""
    for names in map(str.split, spellings):
        if all(name in element.values and name not in element.lengths for name in names):
            with np.errstate(over="ignore"):
                return np.stack([element.values[name].astype(np.float32) for name in names], 1)
    return None


def _finite(table: Floats) -> Tensor:
    return torch.from_numpy(table).nan_to_num(0, 0, 0)


def _corner_uvs(face: Element, sizes: Indices) -> Floats | None:
    """Read `texcoord` as (corners, 2) UVs, which are 0 for a face that lists none."""
    if (lengths := face.lengths.get("texcoord")) is None or not lengths.any():
        return None
    face.refuse((lengths != 2 * sizes) & (lengths > 0), "texcoord needs two for each corner")
    uvs = np.zeros((sizes.sum(), 2), np.float32)
    uvs[np.repeat(lengths > 0, sizes)] = face.values["texcoord"].reshape(-1, 2)
    return uvs


def _texture_fields(
    path: Path, comments: list[str], face: Element, polygons: Indices, has_uvs: bool
) -> dict[str, Any]:
    """Return `Mesh`'s material fields for the `TextureFile` comments, or {} without a texture.

    `polygons` gives the row of `face` that each triangle came from.
    """
    matches = (re.match(r"(?i)texturefile\s+(.+)", comment) for comment in comments)
    names = [match[1] for match in matches if match]
    if names and not has_uvs:
        warn(f"{path}: the mesh names a texture, but has no UVs; using its plain colour")
        return {}
    files = (resolve_texture(path, name) for name in names)
    materials = [Material(texture=read_texture(file)) if file else Material() for file in files]
    if all(material.texture is None for material in materials):
        return {}
    indices = face.values.get("texnumber", np.zeros(face.count)).astype(np.int64)
    face.refuse(indices >= len(names), f"texnumber is not among the {len(names)} textures")
    untextured = indices < 0
    if "texcoord" in face.lengths and face.lengths["texcoord"].any():
        untextured |= face.lengths["texcoord"] == 0
    if untextured.any():
        indices[untextured] = len(materials)
        materials.append(Material())
    return {"materials": tuple(materials), "face_materials": torch.from_numpy(indices[polygons])}


def _colors(element: Element) -> Tensor | None:
    """Decode an element's sRGB colours as linear (rows, 3).

    White is 1, 255 or 65535. The declared type does not settle which, so the values count too.
    """
    for names in _COLOR_NAMES:
        if (table := _columns(element, names)) is not None:
            dtype = element.properties[names.split()[0]][0]
            colors = _finite(table).clamp_min(0)
            white = 1 if dtype.kind == "f" and colors.max() <= 2 else 255
            white = 65535 if dtype.itemsize == 2 and colors.max() > white else white
            return from_srgb(colors / white)
    return None


def _color_fields(vertex: Element, face: Element, faces: Tensor, rows: Indices) -> dict[str, Any]:
    """Return `Mesh`'s fields for the vertex colours or the face colours, whichever are in use.

    `rows` gives the row of `face` that each of the (F, 3) triangles `faces` came from.
    """
    per_vertex, per_face = _colors(vertex), _colors(face)
    # MeshLab writes both kinds, and leaves the one that is not in use all of one colour.
    if per_face is None or (per_vertex is not None and (_vary(per_vertex) or not _vary(per_face))):
        return {"colors": per_vertex}
    per_face = per_face[torch.from_numpy(rows)]
    indices, first = group_equal_rows(per_face.numpy())
    if len(first) <= MAX_FACE_COLORS:
        materials = tuple(Material(per_face[row].clone()) for row in first)
        return {"materials": materials, "face_materials": torch.from_numpy(indices)}
    corners = faces.ravel()
    sums = torch.zeros(vertex.count, 3).index_add_(0, corners, per_face.repeat_interleave(3, 0))
    return {"colors": sums / corners.bincount(minlength=vertex.count).clamp_min(1)[:, None]}


def _vary(colors: Tensor) -> bool:
    return bool((colors != colors[0]).any())
