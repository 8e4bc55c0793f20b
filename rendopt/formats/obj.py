"""Reads Wavefront OBJ files. Every `v` line stays one vertex, in the file's order."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .. import limits
from ..errors import InputError, warn
from ..geometry.topology import Floats, Indices
from ..scene.material import Material
from ..scene.mesh import Mesh
from .asset_paths import resolve_asset
from .images import from_srgb, read_texture
from .mtl import MtlMaterial, TextureMap, read_mtl
from .obj_text import Statements, parse_corners, parse_names, read_statements
from .polygons import check_faces, check_vertices, triangulate
from .text_rows import TextRows

ABSENT = -1
"""The index of the UV or normal of a corner that has none."""
Attribute = tuple[Floats, Indices]
"""An indexed attribute: its (N, C) values, and the (F, 3) index of each corner's value, from 0."""


@dataclass
class ObjFile:
    """The triangles of an OBJ file, and its materials before any texture is read."""

    positions: Attribute
    uvs: Attribute
    normals: Attribute
    colors: Tensor | None
    """The linear (V, 3) vertex colours, if any vertex has one."""
    groups: Indices
    """The (F,) group of each triangle. A group is a run of faces under one `usemtl`."""
    materials: list[MtlMaterial]
    """The material of each group."""


def read_obj(path: Path) -> Mesh:
    """Read an OBJ file, with its materials and their textures, as one mesh."""
    obj = parse_obj(path)
    used = {material.name: material for material in obj.materials}
    index_of = {name: index for index, name in enumerate(used)}
    face_materials = np.array([index_of[material.name] for material in obj.materials])[obj.groups]
    read_once = cache(read_texture)  # Materials that name the same image share one tensor.
    materials = [material.load(read_once) for material in used.values()]
    if any(material.texture is not None for material in materials):
        _drop_unmapped_textures(path, materials, face_materials, obj.uvs[1])
    vertices, faces, indices = map(torch.from_numpy, (*obj.positions, face_materials))
    uvs = _to_tensors(*_transform_uvs(*obj.uvs, list(used.values()), face_materials))
    normals = _to_tensors(*obj.normals)
    return Mesh(vertices, faces, *uvs, *normals, obj.colors, tuple(materials), indices)


def parse_obj(path: Path) -> ObjFile:
    """Parse an OBJ file and its material libraries, and triangulate its polygons."""
    rows = read_statements(path)
    limits.check_mesh(len(rows["v"].lines), len(rows["f"].lines))
    if not len(rows["v"].lines) or not len(rows["f"].lines):
        raise InputError("no vertices and faces found; is this an OBJ mesh?")
    vertices, colors = _vertices(rows["v"])
    (faces, uv_faces, normal_faces), lines = _triangles(rows, vertices)
    uvs = _attribute(rows["vt"], "vt", uv_faces, lines)
    normals = _attribute(rows["vn"], "vn", normal_faces, lines)
    return ObjFile((vertices, faces), uvs, normals, colors, *_groups(path, rows, lines))


def _vertices(rows: TextRows) -> tuple[Floats, Tensor | None]:
    """Parse `v x y z [r g b]` as (V, 3) positions and linear colours, white where not given."""
    table, counts = rows.table(6)
    rows.refuse(counts < 3, "a vertex needs three coordinates")
    check_vertices(table, rows.refuse)
    if not (counts >= 6).any():
        return table[:, :3].copy(), None
    colors = torch.from_numpy(table[:, 3:])
    # Colours run from 0 to 1, at times a little above, or else from 0 to 255.
    colors = from_srgb(colors.clamp_min(0) / (255 if colors.max() > 2 else 1))
    colors[torch.from_numpy(counts < 6)] = 1
    return table[:, :3].copy(), colors


def _triangles(rows: Statements, vertices: Floats) -> tuple[list[Indices], Indices]:
    """Return the (F, 3) indices of positions, of UVs and of normals, and each triangle's line."""
    columns, sizes = parse_corners(rows["f"])
    lines = np.repeat(rows["f"].lines, sizes)
    tables = []
    for keyword, given in zip(("v", "vt", "vn"), columns, strict=True):
        indices = np.full_like(lines, ABSENT) if given is None else given - 1
        # A negative index counts back from the last statement of its kind above the face.
        if given is not None and (relative := given < 0).any():
            resolved = given[relative] + np.searchsorted(rows[keyword].lines, lines[relative])
            indices[relative] = np.where(resolved < 0, np.iinfo(np.int64).max, resolved)
        tables.append(indices)
    check_faces(tables[0], sizes, len(vertices), rows["f"].refuse)
    if (sizes == 3).all():
        return [table.reshape(-1, 3) for table in tables], rows["f"].lines
    triangles, polygons = triangulate(vertices, tables[0], sizes)
    return [table[triangles] for table in tables], rows["f"].lines[polygons]


def _attribute(rows: TextRows, keyword: str, faces: Indices, lines: Indices) -> Attribute:
    """Parse UVs or normals. A corner whose value is unusable gets a warning and `ABSENT`."""
    width = 2 if keyword == "vt" else 3
    try:
        table = rows.table(width)[0]
    except InputError as error:
        warn(f"{error}; ignoring every {keyword}")
        return np.zeros((0, width), np.float32), np.full_like(faces, ABSENT)
    if faces.max() < len(table) and np.isfinite(table).all():
        return table, faces
    usable = np.append(np.isfinite(table).all(axis=1), False)
    bad = (faces != ABSENT) & ~usable[np.minimum(faces, len(table))]
    if bad.any():
        place = f"{rows.path}:{lines[bad.any(axis=1).argmax()]}"
        warn(f"{place}: a face names a {keyword} that is missing or not finite; ignoring it")
    return np.nan_to_num(table, posinf=0, neginf=0), np.where(bad, ABSENT, faces)


def _to_tensors(values: Floats, faces: Indices) -> tuple[Tensor | None, Tensor | None]:
    """Convert UVs or normals for a `Mesh`, with a row of zeros for the corners that have none."""
    if (faces == ABSENT).all():
        return None, None
    if (faces == ABSENT).any():
        faces = np.where(faces == ABSENT, len(values), faces)
        values = np.pad(values, [(0, 1), (0, 0)])
    return torch.from_numpy(values).float(), torch.from_numpy(faces)


def _groups(path: Path, rows: Statements, lines: Indices) -> tuple[Indices, list[MtlMaterial]]:
    """Return each triangle's group and each group's material, given the triangles' lines."""
    library: dict[str, MtlMaterial] = {}
    complete = True
    for line, text in zip(rows["mtllib"].lines, parse_names(rows["mtllib"]), strict=True):
        # The text is one name with spaces in it, or several names.
        whole = resolve_asset(path, text)
        files = [whole] if whole else [resolve_asset(path, name) for name in text.split()]
        if not files or None in files:
            warn(f"{path}:{line}: material library '{text}' not found; using grey")
            complete = False
        for file in filter(None, files):
            library |= read_mtl(file)
    # Faces before any `usemtl` take the library's material, if it has only one.
    names = [next(iter(library)) if len(library) == 1 else "", *parse_names(rows["usemtl"])]
    sizes = np.diff(np.searchsorted(lines, rows["usemtl"].lines), prepend=0, append=len(lines))
    used = [names[group] for group in np.flatnonzero(sizes)]
    if complete and library and (unknown := [n for n in used if n and n not in library]):
        warn(f"{path}: material '{unknown[0]}' is not in the library; using grey")
    groups = np.repeat(np.arange(len(used)), sizes[sizes > 0])
    return groups, [library.get(name, MtlMaterial(name)) for name in used]


def _drop_unmapped_textures(
    path: Path, materials: list[Material], face_materials: Indices, uv_faces: Indices
) -> None:
    """Give textured faces that have no UVs their material's plain colour, in place."""
    unmapped = (uv_faces == ABSENT).any(axis=1)
    for index in np.unique(face_materials[unmapped]):
        if materials[index].texture is not None:
            warn(f"{path}: some textured faces have no UVs; using their plain colour")
            plain = replace(materials[index], texture=None)
            if unmapped[face_materials == index].all():
                materials[index] = plain
            else:
                face_materials[(face_materials == index) & unmapped] = len(materials)
                materials.append(plain)


def _transform_uvs(
    uvs: Floats, faces: Indices, materials: list[MtlMaterial], face_materials: Indices
) -> Attribute:
    """Bake each `map_Kd`'s scale and offset into new UVs for its faces. `faces` is changed."""
    for index, material in enumerate(materials):
        texture = material.maps.get("map_kd", TextureMap(""))
        if (texture.scale, texture.offset) != (TextureMap.scale, TextureMap.offset):
            corners = (face_materials == index)[:, None] & (faces != ABSENT)
            used, renumbered = np.unique(faces[corners], return_inverse=True)
            faces[corners] = len(uvs) + renumbered
            uvs = np.concatenate([uvs, uvs[used] * texture.scale + texture.offset])
    return uvs, faces
