"""Reads PLY meshes, with their colours, UVs and textures."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import limits
from ..errors import InputError, warn
from ..geometry.topology import Floats, Indices, group_equal_rows
from ..scene.mesh import Material, Mesh
from .asset_paths import find_beside
from .images import from_srgb, read_texture
from .ply_tables import Element, read_tables
from .polygons import triangulate

MOST_FACE_COLORS = 256
"""Up to this many become materials. More are averaged at the vertices."""
_UVS = ("s t", "u v", "texture_u texture_v", "texture_s texture_t")
_COLORS = ("red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b")


def read_ply(path: Path) -> Mesh:
    elements, comments = read_tables(path)
    vertex, face = (elements.get(name, Element(name, 0)) for name in ("vertex", "face"))
    key = next((name for name in ("vertex_indices", "vertex_index") if name in face.lengths), None)
    if key is None:
        raise InputError("no faces found; the file holds only points, lines or strips")
    if (vertices := _columns(vertex, "x y z")) is None:
        raise InputError("the vertices have no x, y and z")
    vertex.refuse(path, ~np.isfinite(vertices).all(axis=1), "the vertex holds NaN or infinity")
    named, sizes = face.values[key], face.lengths[key]
    face.refuse(path, sizes < 3, "a face needs three corners or more")
    limits.check_mesh(triangles=int((sizes - 2).sum()))
    outside = ~((named >= 0) & (named < len(vertices)) & (named == named.round()))
    problem = f"the face names a vertex that is not among the {len(vertices)}"
    face.refuse(path, np.logical_or.reduceat(outside, np.cumsum(sizes) - sizes), problem)
    indices = named.astype(np.int64)
    corners, polygons = triangulate(vertices, indices, sizes)
    faces = torch.from_numpy(indices[corners])
    optional: dict[str, Any] = {}
    if (normals := _columns(vertex, "nx ny nz")) is not None and normals.any():
        optional |= {"normals": _finite(normals), "normal_faces": faces}
    if (uvs := _corner_uvs(path, face, sizes)) is not None:
        optional |= {"uvs": _finite(uvs), "uv_faces": torch.from_numpy(corners)}
    elif (uvs := _columns(vertex, *_UVS)) is not None:
        optional |= {"uvs": _finite(uvs), "uv_faces": faces}
    optional |= _textures(path, comments, face, polygons, uvs is not None) or _paint(
        vertex, face, faces, polygons
    )
    return Mesh(torch.from_numpy(vertices), faces, **optional)


def _columns(element: Element, *spellings: str) -> Floats | None:
    for names in map(str.split, spellings):
        if all(name in element.values and name not in element.lengths for name in names):
            with np.errstate(over="ignore"):
                return np.stack([element.values[name].astype(np.float32) for name in names], 1)
    return None


def _finite(table: Floats) -> Tensor:
    return torch.from_numpy(table).nan_to_num(0, 0, 0)


def _corner_uvs(path: Path, face: Element, sizes: Indices) -> Floats | None:
    """One for each corner of each face. A face may list none."""
    if (lengths := face.lengths.get("texcoord")) is None or not lengths.any():
        return None
    face.refuse(path, (lengths != 2 * sizes) & (lengths > 0), "texcoord needs two for each corner")
    uvs = np.zeros((sizes.sum(), 2), np.float32)
    uvs[np.repeat(lengths > 0, sizes)] = face.values["texcoord"].reshape(-1, 2)
    return uvs


def _textures(
    path: Path, comments: list[str], face: Element, polygons: Indices, mapped: bool
) -> dict[str, Any]:
    names = [m[1] for text in comments if (m := re.match(r"(?i)texturefile\s+(.+)", text))]
    if names and not mapped:
        warn(f"{path}: the mesh names a texture, but has no UVs; using its plain colour")
        return {}
    materials = []
    for name in names:
        if (file := find_beside(path, name)) is None:
            warn(f"{path}: texture '{name}' not found; using the plain colour")
        materials.append(Material(texture=None if file is None else read_texture(file)))
    if all(material.texture is None for material in materials):
        return {}
    numbers = face.values.get("texnumber", np.zeros(face.count)).astype(np.int64)
    face.refuse(path, numbers >= len(names), f"texnumber is not among the {len(names)} textures")
    bare = numbers < 0
    if "texcoord" in face.lengths and face.lengths["texcoord"].any():
        bare |= face.lengths["texcoord"] == 0
    if bare.any():
        numbers[bare] = len(materials)
        materials.append(Material())
    return {"materials": tuple(materials), "face_materials": torch.from_numpy(numbers[polygons])}


def _colors(element: Element) -> Tensor | None:
    for names in _COLORS:
        if (table := _columns(element, names)) is not None:
            kind, colors = element.properties[names.split()[0]][0], _finite(table).clamp_min(0)
            top = 1 if kind.kind == "f" and colors.max() <= 2 else 255
            return from_srgb(colors / (65535 if kind.itemsize == 2 and colors.max() > top else top))
    return None


def _paint(vertex: Element, face: Element, faces: Tensor, polygons: Indices) -> dict[str, Any]:
    at_vertices, at_faces = _colors(vertex), _colors(face)
    # MeshLab writes both kinds, and leaves the one that is not in use all of one colour.
    if at_faces is None or (
        at_vertices is not None
        and ((at_vertices != at_vertices[0]).any() or (at_faces == at_faces[0]).all())
    ):
        return {"colors": at_vertices}
    at_faces = at_faces[torch.from_numpy(polygons)]
    numbers, first = group_equal_rows(at_faces.numpy())
    if len(first) <= MOST_FACE_COLORS:
        materials = tuple(Material(at_faces[row].clone()) for row in first)
        return {"materials": materials, "face_materials": torch.from_numpy(numbers)}
    sums = torch.zeros(vertex.count, 3).index_add_(
        0, faces.ravel(), at_faces.repeat_interleave(3, 0)
    )
    return {"colors": sums / faces.ravel().bincount(minlength=vertex.count).clamp_min(1)[:, None]}
