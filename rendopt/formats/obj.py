"""Reads Wavefront OBJ files. Every `v` line stays one vertex, in the file's order."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import limits
from ..errors import InputError, warn
from ..geometry.topology import Floats, Indices
from ..scene.mesh import Material, Mesh
from .asset_paths import find_beside
from .images import from_srgb
from .mtl import Entry, Map, read_library
from .numbers import parse_numbers, refuse
from .obj_text import Rows, read_rows
from .polygons import triangulate

ABSENT = -1


@dataclass
class Contents:
    """An OBJ file's triangles. A corner without a UV or a normal has the index `ABSENT`."""

    vertices: Floats
    faces: Indices
    colors: Tensor | None
    uvs: Floats
    uv_faces: Indices
    normals: Floats
    normal_faces: Indices
    blocks: Indices
    """For each face, which run of faces under one `usemtl` it is in."""
    entries: list[Entry]
    """The material of each run."""


def read_obj(path: Path) -> Mesh:
    found = read_contents(path)
    used = {entry.name: entry for entry in found.entries}
    numbers = {name: number for number, name in enumerate(used)}
    face_materials = np.array([numbers[entry.name] for entry in found.entries])[found.blocks]
    textures: dict[Path, Tensor] = {}
    materials = [entry.material(textures) for entry in used.values()]
    if textures and (unmapped := (found.uv_faces == ABSENT).any(axis=1)).any():
        _drop_textures(path, materials, face_materials, unmapped)
    return Mesh(
        torch.from_numpy(found.vertices),
        torch.from_numpy(found.faces),
        *_table(
            *_apply_map_options(found.uvs, found.uv_faces, list(used.values()), face_materials)
        ),
        *_table(found.normals, found.normal_faces),
        colors=found.colors,
        materials=tuple(materials),
        face_materials=torch.from_numpy(face_materials),
    )


def read_contents(path: Path) -> Contents:
    rows = read_rows(path)
    limits.check_mesh(len(rows["v"].lines), len(rows["f"].lines))
    if not len(rows["v"].lines) or not len(rows["f"].lines):
        raise InputError("no vertices and faces found; is this an OBJ mesh?")
    vertices, colors = _vertices(path, rows["v"])
    corners, lines = _triangles(path, rows, vertices)
    return Contents(
        vertices,
        corners[0],
        colors,
        *_optional(path, rows, "vt", corners[1], lines),
        *_optional(path, rows, "vn", corners[2], lines),
        *_blocks(path, rows, lines),
    )


def _columns(path: Path, rows: Rows, width: int) -> tuple[Floats, Indices]:
    """Each row's first `width` numbers, padded with zeros, and how many it has."""
    numbers = parse_numbers(path, rows.bare, rows.lines)
    counts, table = numbers.counts, np.zeros((len(rows.lines), width), np.float32)
    firsts = np.cumsum(counts) - counts
    with np.errstate(over="ignore"):
        for column in range(min(width, counts.max(initial=0))):
            there = slice(None) if counts.min() > column else counts > column
            table[there, column] = numbers.values[firsts[there] + column]
    return table, counts


def _vertices(path: Path, rows: Rows) -> tuple[Floats, Tensor | None]:
    table, counts = _columns(path, rows, 6)
    refuse(path, rows.lines, counts < 3, "a vertex needs three coordinates")
    refuse(path, rows.lines, ~np.isfinite(table).all(axis=1), "the vertex holds NaN or infinity")
    if not (counts >= 6).any():
        return table[:, :3].copy(), None
    colors = torch.from_numpy(table[:, 3:])
    colors = from_srgb(colors.clamp_min(0) / (255 if colors.max() > 2 else 1))
    colors[torch.from_numpy(counts < 6)] = 1
    return table[:, :3].copy(), colors


def _corners(path: Path, rows: Rows) -> tuple[list[Indices | None], Indices]:
    """Each corner's position, UV and normal as written or else 0, and each face's size."""
    text = rows.bare
    numbers = parse_numbers(path, text.replace(b"/", b" "), rows.lines, int)
    values, sizes, raw = numbers.values, numbers.counts, np.frombuffer(text, np.uint8)
    if b"/" not in text:
        return [values, None, None], sizes
    # A number's column follows from the slashes before it, and from the number before those.
    one, two, three = (raw[numbers.starts - back] == ord("/") for back in (1, 2, 3))
    two &= one
    leading = np.flatnonzero(~one)
    column = one.astype(np.int8) + two + (two & three)
    column[1:] += one[1:] * column[:-1]
    column[2:] += one[2:] & one[1:-1] & one[:-2]
    bad = (column > 2) | (one & (raw[numbers.starts - 2 - two] <= ord(" ")))
    if bad.any():
        refuse(path, np.repeat(rows.lines, sizes), bad, "a corner is written v, v/vt or v/vt/vn")
    written: list[Indices | None] = [values[leading]]
    for k in (1, 2):
        own = np.flatnonzero(column == k)
        if 0 < len(own) < len(leading):
            written.append(full := np.zeros_like(leading))
            full[np.searchsorted(leading, own) - 1] = values[own]
        else:
            written.append(values[own] if len(own) else None)
    return written, np.diff(np.searchsorted(leading, np.cumsum(sizes)), prepend=0)


def _triangles(
    path: Path, rows: dict[str, Rows], vertices: Floats
) -> tuple[list[Indices], Indices]:
    """(F, 3) indices from 0 of positions, of UVs and of normals, and each triangle's line."""
    written, sizes = _corners(path, rows["f"])
    refuse(path, rows["f"].lines, sizes < 3, "a face needs three corners or more")
    limits.check_mesh(triangles=int((sizes - 2).sum()))
    lines, tables = np.repeat(rows["f"].lines, sizes), []
    for keyword, own in zip(("v", "vt", "vn"), written, strict=True):
        tables.append(indices := np.full_like(lines, ABSENT) if own is None else own - 1)
        if own is not None and (relative := own < 0).any():
            resolved = own[relative] + np.searchsorted(rows[keyword].lines, lines[relative])
            indices[relative] = np.where(resolved < 0, np.iinfo(np.int64).max, resolved)
    outside = (tables[0] < 0) | (tables[0] >= len(vertices))
    refuse(path, lines, outside, f"the face names a vertex that is not among the {len(vertices)}")
    if (sizes == 3).all():
        return [table.reshape(-1, 3) for table in tables], rows["f"].lines
    triangles, polygons = triangulate(vertices, tables[0], sizes)
    return [table[triangles] for table in tables], rows["f"].lines[polygons]


def _optional(
    path: Path, rows: dict[str, Rows], keyword: str, faces: Indices, lines: Indices
) -> tuple[Floats, Indices]:
    """UVs or normals. A corner whose own cannot be used is marked `ABSENT`."""
    width = 2 if keyword == "vt" else 3
    try:
        table = _columns(path, rows[keyword], width)[0]
    except InputError as error:
        warn(f"{error}; ignoring every {keyword}")
        return np.zeros((0, width), np.float32), np.full_like(faces, ABSENT)
    if faces.max() < len(table) and np.isfinite(table).all():
        return table, faces
    usable = np.append(np.isfinite(table).all(axis=1), False)
    bad = (faces != ABSENT) & ~usable[np.minimum(faces, len(table))]
    if bad.any():
        line = lines[bad.any(axis=1).argmax()]
        warn(f"{path}:{line}: a face names a {keyword} that is missing or not finite; ignoring it")
    return np.nan_to_num(table, posinf=0, neginf=0), np.where(bad, ABSENT, faces)


def _table(rows: Floats, faces: Indices) -> tuple[Tensor | None, Tensor | None]:
    """UVs or normals for a `Mesh`, with a row of zeros for the corners that have none."""
    if (faces == ABSENT).all():
        return None, None
    if (faces == ABSENT).any():
        faces = np.where(faces == ABSENT, len(rows), faces)
        rows = np.pad(rows, [(0, 1), (0, 0)])
    return torch.from_numpy(rows).float(), torch.from_numpy(faces)


def _blocks(path: Path, rows: dict[str, Rows], lines: Indices) -> tuple[Indices, list[Entry]]:
    library: dict[str, Entry] = {}
    complete = True
    for line, text in zip(rows["mtllib"].lines, rows["mtllib"].names, strict=True):
        # One name with spaces in it, or several names.
        whole = find_beside(path, text)
        found = [whole] if whole else [find_beside(path, name) for name in text.split()]
        if not found or None in found:
            warn(f"{path}:{line}: material library '{text}' not found; using grey")
            complete = False
        for file in filter(None, found):
            library |= read_library(file)
    uses = rows["usemtl"]
    # Faces before any `usemtl` take the library's material, if it has only one.
    names = [next(iter(library)) if len(library) == 1 else "", *uses.names]
    sizes = np.diff(np.searchsorted(lines, uses.lines), prepend=0, append=len(lines))
    used = [names[block] for block in np.flatnonzero(sizes)]
    face_blocks = np.repeat(np.arange(len(used)), sizes[sizes > 0])
    if complete and library and (unknown := [n for n in used if n and n not in library]):
        warn(f"{path}: material '{unknown[0]}' is not in the library; using grey")
    return face_blocks, [library.get(name, Entry(name)) for name in used]


def _drop_textures(
    path: Path, materials: list[Material], face_materials: Indices, unmapped: NDArray[np.bool_]
) -> None:
    """Give textured faces that have no UVs their material's plain colour."""
    for index in np.unique(face_materials[unmapped]):
        if materials[index].texture is not None:
            warn(f"{path}: some textured faces have no UVs; using their plain colour")
            plain, own = replace(materials[index], texture=None), face_materials == index
            if unmapped[own].all():
                materials[index] = plain
            else:
                face_materials[own & unmapped] = len(materials)
                materials.append(plain)


def _apply_map_options(
    uvs: Floats, faces: Indices, entries: list[Entry], face_materials: Indices
) -> tuple[Floats, Indices]:
    """Give the faces of a scaled or shifted texture UVs of their own."""
    for index, entry in enumerate(entries):
        options = entry.maps.get("map_kd", Map(""))
        if (options.scale, options.offset) != (Map.scale, Map.offset):
            own = (face_materials == index)[:, None] & (faces != ABSENT)
            rows, renumbered = np.unique(faces[own], return_inverse=True)
            faces[own] = len(uvs) + renumbered
            uvs = np.concatenate([uvs, uvs[rows] * options.scale + options.offset])
    return uvs, faces
