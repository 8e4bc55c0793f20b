"""Reads STL files, text or binary. Each triangle keeps its own three vertices."""

import codecs
import re
from pathlib import Path

import numpy as np
import torch

from .. import limits
from ..errors import InputError
from ..geometry.topology import Floats
from ..scene.mesh import Mesh
from .polygons import check_vertices
from .text_rows import TextRows, unix_lines

HEADER = 84
"""The bytes before a binary file's facets: 80 of free text, and the number of facets."""
FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(path: Path) -> Mesh:
    """Read all the solids of an STL file as one mesh. Facet normals are ignored."""
    data = path.read_bytes()
    count = int.from_bytes(data[HEADER - 4 : HEADER], "little")
    # Binary files begin with "solid" too. Their size, or a zero in their count, gives them away.
    binary = len(data) == HEADER + count * FACET.itemsize or b"\0" in data[:HEADER]
    vertices = _binary_vertices(data, count) if binary else _text_vertices(path, data)
    if not len(vertices):
        raise InputError("no faces found")
    return Mesh(torch.from_numpy(vertices), torch.arange(len(vertices)).view(-1, 3))


def _binary_vertices(data: bytes, count: int) -> Floats:
    """Return the (3 * count, 3) corners of the facets. Zeros after the last one are padding."""
    limits.check_mesh(triangles=count)
    held = max(len(data) - HEADER, 0) // FACET.itemsize
    if held < count:
        raise InputError(f"the file ends after {held} of its {count} triangles")
    if held > count and data[HEADER + count * FACET.itemsize :].strip(b"\0"):
        raise InputError(f"the header counts {count} triangles, but the file has room for {held}")
    corners = np.frombuffer(data[HEADER:], FACET, count)["corners"]
    if (bad := ~np.isfinite(corners).all(axis=(1, 2))).any():
        raise InputError(f"triangle {bad.argmax()} holds NaN or infinity")
    return corners.astype(np.float32).reshape(-1, 3)


def _text_vertices(path: Path, data: bytes) -> Floats:
    """Return the (3 * F, 3) corners of the facets."""
    text = unix_lines(data.removeprefix(codecs.BOM_UTF8)).lower()
    if not re.match(rb"\s*solid", text):
        raise InputError("no faces found; is this an STL mesh?")
    texts, lines = [], []  # The text after each `vertex`, and its line number.
    corners = 0
    closed = False
    for number, line in enumerate(map(bytes.strip, text.split(b"\n")), 1):
        if line.startswith(b"vertex"):
            texts.append(line[6:])
            lines.append(number)
            corners += 1
            closed = False
        elif line.startswith((b"endloop", b"end loop")):
            if corners != 3:
                raise InputError(f"{path}:{number}: a facet needs three vertices, not {corners}")
            corners = 0
        elif line.startswith((b"solid", b"endsolid", b"end solid")):
            closed = line.startswith(b"end")
    if corners or not closed:
        raise InputError(f"the file ends after {len(lines) // 3} triangles, without 'endsolid'")
    limits.check_mesh(triangles=len(lines) // 3)
    rows = TextRows(path, lines, b"\n".join([*texts, b""]))
    vertices, counts = rows.table(3)
    rows.refuse(counts != 3, "a vertex needs three coordinates")
    check_vertices(vertices, rows.refuse)
    return vertices
