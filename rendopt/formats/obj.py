"""Reads Wavefront OBJ files. Every `v` line stays one vertex, in the file's order."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import InputError, warn
from ..geometry.topology import Floats, Indices
from ..scene import Material, Mesh
from .images import from_srgb
from .mtl import Entry, Map, find_beside, read_library, statements
from .polygons import triangulate

ABSENT = -1


@dataclass
class Rows:
    """The lines that begin with one keyword."""

    lines: list[int] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)


@dataclass
class Numbers:
    """All the numbers in some rows."""

    values: NDArray[Any]
    rows: Indices
    slashes: Indices
    """How many slashes stand before each number, from the first row on."""
    leading: NDArray[np.bool_]
    """Whether each number begins a word."""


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
    if (unmapped := (found.uv_faces == ABSENT).any(axis=1)).any():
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
    rows: dict[str, Rows] = defaultdict(Rows)
    for number, keyword, rest in statements(path):
        section = rows[keyword]
        section.lines.append(number)
        section.texts.append(rest)
    if not rows["v"].lines or not rows["f"].lines:
        raise InputError("no vertices and faces found; is this an OBJ mesh?")
    vertices, colors = _vertices(path, rows["v"])
    corners, lines = _triangles(path, rows, vertices)
    return Contents(
        vertices,
        corners[..., 0].copy(),
        colors,
        *_optional(path, rows, "vt", corners[..., 1], lines),
        *_optional(path, rows, "vn", corners[..., 2], lines),
        *_blocks(path, rows, lines),
    )


def _numbers(path: Path, rows: Rows, kind: type) -> Numbers:
    text = "\n".join(rows.texts)
    if "#" in text:
        text = "\n".join(row.partition("#")[0] for row in rows.texts)
    raw = np.frombuffer(b" " + text.encode(errors="replace"), np.uint8)
    slash = raw == ord("/")
    gap = (raw <= ord(" ")) | slash
    starts = np.flatnonzero(gap[:-1] & ~gap[1:]) + 1
    spaced = text.replace("/", " ") if kind is int else text
    try:
        values: NDArray[Any] = np.fromstring(spaced, dtype=kind, sep=" ") if len(starts) else starts
    except ValueError:
        values = starts[:0]
    if len(values) != len(starts):
        for line, row in zip(rows.lines, spaced.split("\n"), strict=True):
            for word in row.split():
                try:
                    kind(word)
                except ValueError:
                    expected = "an index" if kind is int else "a number"
                    raise InputError(f"{path}:{line}: {word[:40]!r} is not {expected}") from None
        raise InputError(f"{path}:{rows.lines[0]}: unreadable numbers from here on")
    row_of = np.searchsorted(np.flatnonzero(raw == ord("\n")), starts)
    return Numbers(
        values, row_of, np.searchsorted(np.flatnonzero(slash), starts), ~slash[starts - 1]
    )


def _columns(path: Path, rows: Rows, width: int) -> tuple[Floats, Indices]:
    """Each row's first `width` numbers, padded with zeros, and how many it has."""
    numbers = _numbers(path, rows, float)
    counts = np.bincount(numbers.rows, minlength=len(rows.lines))
    column = np.arange(len(numbers.rows)) - (np.cumsum(counts) - counts)[numbers.rows]
    table, kept = np.zeros((len(counts), width), np.float32), column < width
    with np.errstate(over="ignore"):
        table[numbers.rows[kept], column[kept]] = numbers.values[kept]
    return table, counts


def _refuse(path: Path, lines: Any, bad: Any, problem: str) -> None:
    if bad.any():
        raise InputError(f"{path}:{lines[int(bad.argmax())]}: {problem}")


def _vertices(path: Path, rows: Rows) -> tuple[Floats, Tensor | None]:
    table, counts = _columns(path, rows, 6)
    _refuse(path, rows.lines, counts < 3, "a vertex needs three coordinates")
    _refuse(path, rows.lines, ~np.isfinite(table).all(axis=1), "the vertex holds NaN or infinity")
    if not (counts >= 6).any():
        return table[:, :3].copy(), None
    colors = torch.from_numpy(table[:, 3:])
    colors = from_srgb(colors.clamp_min(0) / (255 if colors.max() > 2 else 1))
    colors[torch.from_numpy(counts < 6)] = 1
    return table[:, :3].copy(), colors


def _triangles(path: Path, rows: dict[str, Rows], vertices: Floats) -> tuple[Indices, Indices]:
    """(F, 3, 3) indices of position, UV and normal from 0, and each triangle's line."""
    numbers = _numbers(path, rows["f"], int)
    face_lines = np.array(rows["f"].lines)
    corner = np.cumsum(numbers.leading) - 1
    sizes = np.bincount(numbers.rows[numbers.leading], minlength=len(face_lines))
    _refuse(path, face_lines, sizes < 3, "a face needs three corners or more")
    column = numbers.slashes - numbers.slashes[numbers.leading][corner]
    _refuse(path, face_lines[numbers.rows], column > 2, "a corner is written v, v/vt or v/vt/vn")
    written = np.zeros((corner[-1] + 1, 3), np.int64)
    written[corner, column] = numbers.values
    lines = np.repeat(face_lines, sizes)
    indices = written - 1
    for k, keyword in enumerate(("v", "vt", "vn")):
        relative = written[:, k] < 0
        resolved = written[relative, k] + np.searchsorted(rows[keyword].lines, lines[relative])
        indices[relative, k] = np.where(resolved < 0, np.iinfo(np.int64).max, resolved)
    outside = (indices[:, 0] < 0) | (indices[:, 0] >= len(vertices))
    _refuse(path, lines, outside, f"the face names a vertex that is not among the {len(vertices)}")
    triangles, polygons = triangulate(vertices[indices[:, 0]], sizes)
    return indices[triangles], face_lines[polygons]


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
    for line, text in zip(rows["mtllib"].lines, rows["mtllib"].texts, strict=True):
        # One name with spaces in it, or several names.
        whole = find_beside(path, text)
        found = [whole] if whole else [find_beside(path, name) for name in text.split()]
        if not found or None in found:
            warn(f"{path}:{line}: material library '{text.strip()}' not found; using grey")
            complete = False
        for file in filter(None, found):
            library |= read_library(file)
    uses = rows["usemtl"]
    # Faces before any `usemtl` take the library's material, if it has only one.
    names = [next(iter(library)) if len(library) == 1 else "", *(t.strip() for t in uses.texts)]
    blocks, face_blocks = np.unique(np.searchsorted(uses.lines, lines), return_inverse=True)
    used = [names[block] for block in blocks]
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
