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
from .numbers import parse_numbers, refuse, unix_lines

HEADER = 84
FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(path: Path) -> Mesh:
    data = path.read_bytes()
    count = int.from_bytes(data[HEADER - 4 : HEADER], "little")
    # Binary files begin with "solid" too. Their size, or a zero in their count, gives them away.
    binary = len(data) == HEADER + count * FACET.itemsize or b"\0" in data[:HEADER]
    vertices = _binary(data, count) if binary else _text(path, data)
    if not len(vertices):
        raise InputError("no faces found")
    return Mesh(torch.from_numpy(vertices), torch.arange(len(vertices)).view(-1, 3))


def _binary(data: bytes, count: int) -> Floats:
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


def _text(path: Path, data: bytes) -> Floats:
    text = unix_lines(data.removeprefix(codecs.BOM_UTF8)).lower()
    if not re.match(rb"\s*solid", text):
        raise InputError("no faces found; is this an STL mesh?")
    rows, lines, corners, closed = [], [], 0, False
    for number, line in enumerate(text.split(b"\n"), 1):
        if (line := line.strip()).startswith(b"vertex"):
            rows.append(line[6:])
            lines.append(number)
            corners, closed = corners + 1, False
        elif line.startswith((b"endloop", b"end loop")):
            if corners != 3:
                raise InputError(f"{path}:{number}: a facet needs three vertices, not {corners}")
            corners = 0
        elif line.startswith((b"solid", b"endsolid", b"end solid")):
            closed = line.startswith(b"end")
    if corners or not closed:
        raise InputError(f"the file ends after {len(rows) // 3} triangles, without 'endsolid'")
    limits.check_mesh(triangles=len(rows) // 3)
    numbers = parse_numbers(path, b"\n".join([*rows, b""]), lines)
    refuse(path, lines, numbers.counts != 3, "a vertex needs three coordinates")
    with np.errstate(over="ignore"):
        vertices = numbers.values.astype(np.float32).reshape(-1, 3)
    refuse(path, lines, ~np.isfinite(vertices).all(axis=1), "the vertex holds NaN or infinity")
    return vertices
