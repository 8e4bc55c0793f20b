"""Reads the header and the elements of a PLY file, as text or in either byte order."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..errors import InputError
from ..geometry.topology import Indices
from .text_rows import TextRows, unix_lines

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{f"{sign}int{8 * n}": f"{sign or 'i'}{n}" for sign in ("", "u") for n in (1, 2, 4, 8)},
    **{"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"},
}
_TEXT_DTYPE = np.dtype(float)
"""The numbers of a text file are parsed into this type, and then read like a binary file."""
DType = np.dtype[Any]


@dataclass
class Element:
    """One table of a PLY file, such as "vertex" or "face", with `count` rows."""

    path: Path
    name: str
    count: int
    properties: dict[str, tuple[DType, DType | None]] = field(default_factory=dict)
    """The type of each property and, for a list, the type of its length."""
    values: dict[str, NDArray[Any]] = field(default_factory=dict)
    """The values of each property, row after row. The items of lists are concatenated."""
    lengths: dict[str, Indices] = field(default_factory=dict)
    """The (count,) lengths of each list property."""
    lines: Indices | None = None
    """The line number of each row, in a text file."""

    def refuse(self, bad: Any, problem: str) -> None:
        """Raise an `InputError` for the first row that the boolean array `bad` marks, if any."""
        if bad.any():
            row = bad.argmax()
            place = f"{self.name} {row}" if self.lines is None else f"{self.path}:{self.lines[row]}"
            raise InputError(f"{place}: {problem}")

    def cut_short(self, rows: int) -> InputError:
        """Build the error for a file that ends after `rows` whole rows of this element."""
        return InputError(f"the file ends after {rows} of its {self.count} {self.name} rows")


def read_elements(path: Path) -> tuple[dict[str, Element], list[str]]:
    """Read a PLY file's elements, by name, and the comments of its header."""
    data = path.read_bytes()
    if not (start := re.match(rb"(?i)(?:\xef\xbb\xbf)?ply[ \t]*(\r\n|\n|\r)", data)):
        raise ValueError("a PLY file begins with 'ply'")
    newline = rb"\r" if start[1] == b"\r" else rb"\r?\n"
    if not (end := re.search(rb"[\r\n][ \t]*end_header[ \t]*" + newline, data)):
        raise InputError("the file ends inside its header")
    header = unix_lines(data[: end.start()]).decode(errors="surrogateescape").split("\n")[:-1]
    order, elements, comments = _parse_header(path, header)
    if order == _BYTE_ORDERS["ascii"]:
        _read_text(path, unix_lines(data[end.end() :]), len(header) + 2, elements)
    else:
        offset = end.end()
        for element in elements:
            bounds = _row_bounds(data, offset, element, "big" if order == ">" else "little")
            _read_rows(data, bounds, element)
            offset = int(bounds[-1])
    return {element.name: element for element in elements}, comments


def _parse_header(path: Path, lines: list[str]) -> tuple[str, list[Element], list[str]]:
    """Return NumPy's sign for the byte order, the elements that are not empty, and the comments."""
    order = _BYTE_ORDERS["ascii"]
    elements, comments = list[Element](), list[str]()

    def dtype(name: str) -> DType:
        return np.dtype(order + _TYPES[name])

    for number, line in enumerate(lines[1:], 2):
        match line.split():
            case ["format", name, _] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, count] if count.isdecimal():
                elements.append(Element(path, name, int(count)))
                limit = limits.TRIANGLES if name == "face" else limits.VERTICES
                limits.check(int(count), limit, f"{name} rows")
            case ["property", "list", size, item, name] if elements and {size, item} <= {*_TYPES}:
                elements[-1].properties[name] = dtype(item), dtype(size)
            case ["property", scalar, name] if elements and scalar in _TYPES:
                elements[-1].properties[name] = dtype(scalar), None
            case ["format" | "element" | "property", *_]:
                raise InputError(f"{path}:{number}: cannot read the header line {line[:80]!r}")
            case ["comment", *_]:
                comments.append(line.strip().removeprefix("comment").strip())
    return order, [e for e in elements if e.count and e.properties], comments


def _read_text(path: Path, text: bytes, first_line: int, elements: list[Element]) -> None:
    """Fill in the elements from a text file's body, in which each line with numbers is a row."""
    values, _, counts = TextRows(path, range(first_line, first_line + len(text)), text).numbers()
    lines = np.flatnonzero(counts) + first_line
    bounds = np.concatenate([[0], np.cumsum(counts[counts > 0])]) * _TEXT_DTYPE.itemsize
    data = values.astype(_TEXT_DTYPE, copy=False).tobytes()
    for element in elements:
        if len(lines) < element.count:
            raise element.cut_short(len(lines))
        element.lines, lines = np.split(lines, [element.count])
        _read_rows(data, bounds[: element.count + 1], element)
        bounds = bounds[element.count :]
    if len(lines):
        raise InputError(f"{path}:{lines[0]}: more rows than the header counts")


def _row_bounds(data: bytes, start: int, element: Element, byteorder: Any) -> Indices:
    """Find the (count + 1,) byte offsets at which a binary element's rows begin and the last ends.

    Usually every row is as long as the first. Only otherwise are the rows walked in Python.
    """
    lists = []  # For each list: the bytes of scalars before it, its length's type, its items' size.
    scalar_bytes = 0
    for dtype, length_type in element.properties.values():
        if length_type is None:
            scalar_bytes += dtype.itemsize
        else:
            lists.append((scalar_bytes, length_type, dtype.itemsize))
            scalar_bytes = 0

    def row_end(offset: int) -> int:
        for skip, length_type, item_size in lists:
            items = offset + skip + length_type.itemsize
            offset = items + item_size * int.from_bytes(data[offset + skip : items], byteorder)
        return offset + scalar_bytes

    stride = row_end(start) - start
    if start + stride * element.count <= len(data):
        offset = start
        for skip, length_type, item_size in lists:
            lengths = np.ndarray(element.count, length_type, data, offset + skip, (stride,))
            if (lengths != lengths[0]).any() or lengths[0] < 0:
                break
            offset += skip + length_type.itemsize + item_size * int(lengths[0])
        else:
            return start + stride * np.arange(element.count + 1)
    elif not lists:
        raise element.cut_short((len(data) - start) // stride)
    bounds = [start]
    for row in range(element.count):
        bounds.append(row_end(bounds[-1]))
        if bounds[-1] > len(data):
            raise element.cut_short(row)
    return np.array(bounds)


def _read_rows(data: bytes, bounds: Indices, element: Element) -> None:
    """Fill in an element, given the byte at which each row begins and the last one ends."""

    def gather(dtype: DType, offsets: Indices) -> NDArray[Any]:
        return np.ndarray(len(data) - dtype.itemsize + 1, dtype, data, strides=(1,))[offsets]

    cursors, ends = bounds[:-1], bounds[1:]
    is_text = element.lines is not None
    too_short = "the row has fewer numbers than the header asks for"
    for name, (declared, length_type) in element.properties.items():
        dtype = _TEXT_DTYPE if is_text else declared
        element.refuse(cursors >= ends, too_short)
        if length_type is None:
            element.values[name] = gather(dtype, cursors)
            cursors = cursors + dtype.itemsize
            continue
        stated = gather(_TEXT_DTYPE if is_text else length_type, cursors)
        cursors = cursors + stated.itemsize
        element.refuse(~((stated >= 0) & (stated <= (ends - cursors) // dtype.itemsize)), too_short)
        lengths = element.lengths[name] = stated.astype(np.int64)
        firsts = cursors - (np.cumsum(lengths) - lengths) * dtype.itemsize
        offsets = np.repeat(firsts, lengths) + np.arange(lengths.sum()) * dtype.itemsize
        element.values[name] = gather(dtype, offsets)
        cursors = cursors + lengths * dtype.itemsize
    # MeshLab may end every row of a text file with the same numbers that it did not announce.
    spare = ends - cursors
    element.refuse(spare > spare.min(), "the row has more numbers than the header asks for")
