"""Reads the header and the tables of a PLY file, as text or in either byte order."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..errors import InputError
from ..geometry.topology import Indices
from .numbers import parse_numbers, refuse, unix_lines

_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"},
    **{f"{sign}int{8 * n}": f"{sign or 'i'}{n}" for sign in ("", "u") for n in (1, 2, 4, 8)},
    **{"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"},
}
_PARSED = np.dtype(float)
Kind = np.dtype[Any]


@dataclass
class Element:
    name: str
    count: int
    properties: dict[str, tuple[Kind, Kind | None]] = field(default_factory=dict)
    """The type of each, and for a list the type of its length."""
    values: dict[str, NDArray[Any]] = field(default_factory=dict)
    """A property's values, with lists end to end."""
    lengths: dict[str, Indices] = field(default_factory=dict)
    lines: Indices | None = None
    """Each row's line, in a text file."""

    def refuse(self, path: Path, bad: Any, problem: str) -> None:
        """Raise for the first row that is bad."""
        if self.lines is not None:
            refuse(path, self.lines, bad, problem)
        if bad.any():
            raise InputError(f"{self.name} {bad.argmax()}: {problem}")

    def cut_short(self, rows: int) -> InputError:
        return InputError(f"the file ends after {rows} of its {self.count} {self.name} rows")


def read_tables(path: Path) -> tuple[dict[str, Element], list[str]]:
    """The elements by name, and the comments."""
    data = path.read_bytes()
    if not (start := re.match(rb"(?i)(?:\xef\xbb\xbf)?ply[ \t]*(\r\n|\n|\r)", data)):
        raise ValueError("a PLY file begins with 'ply'")
    newline = rb"\r" if start[1] == b"\r" else rb"\r?\n"
    if not (end := re.search(rb"[\r\n][ \t]*end_header[ \t]*" + newline, data)):
        raise InputError("the file ends inside its header")
    header = unix_lines(data[: end.start()]).decode(errors="surrogateescape").split("\n")[:-1]
    order, elements, comments = _header(path, header)
    if order == "=":
        _read_text(path, unix_lines(data[end.end() :]), len(header) + 2, elements)
    else:
        at = end.end()
        for element in elements:
            at = _read_binary(path, data, at, element)
    return {element.name: element for element in elements}, comments


def _header(path: Path, lines: list[str]) -> tuple[str, list[Element], list[str]]:
    order, elements, comments = "=", list[Element](), []

    def kind(name: str) -> Kind:
        return np.dtype(order + _TYPES[name])

    for number, line in enumerate(lines[1:], 2):
        match line.split():
            case ["format", name, _] if name in _ORDERS:
                order = _ORDERS[name]
            case ["element", name, count] if count.isdecimal():
                elements.append(Element(name, int(count)))
                limit = limits.TRIANGLES if name == "face" else limits.VERTICES
                limits.check(int(count), limit, f"{name} rows")
            case ["property", "list", length, own, name] if elements and {length, own} <= {*_TYPES}:
                elements[-1].properties[name] = kind(own), kind(length)
            case ["property", own, name] if elements and own in _TYPES:
                elements[-1].properties[name] = kind(own), None
            case ["format" | "element" | "property", *_]:
                raise InputError(f"{path}:{number}: cannot read the header line {line[:80]!r}")
            case ["comment", *_]:
                comments.append(line.strip().removeprefix("comment").strip())
    return order, [own for own in elements if own.count and own.properties], comments


def _read_text(path: Path, text: bytes, first_line: int, elements: list[Element]) -> None:
    numbers = parse_numbers(path, text, range(first_line, first_line + len(text)))
    filled = np.flatnonzero(numbers.counts)
    bounds = np.concatenate([[0], np.cumsum(numbers.counts[filled])]) * _PARSED.itemsize
    row, data = 0, numbers.values.astype(_PARSED, copy=False).tobytes()
    for element in elements:
        if (left := len(filled) - row) < element.count:
            raise element.cut_short(left)
        element.lines = filled[row : row + element.count] + first_line
        _gather(path, data, bounds[row : row + element.count + 1], element)
        row += element.count
    refuse(path, filled[row:] + first_line, filled[row:] >= 0, "more rows than the header counts")


def _read_binary(path: Path, data: bytes, at: int, element: Element) -> int:
    """Returns where the element ends."""
    # For each list: the bytes before it, its length's type and its items' size.
    lists, tail = [], 0
    for own, length in element.properties.values():
        if length is None:
            tail += own.itemsize
        else:
            lists.append((tail, length, own.itemsize))
            tail = 0

    def row_end(place: int) -> int:
        for skip, length, size in lists:
            start, place = place + skip, place + skip + length.itemsize
            place += size * int.from_bytes(
                data[start:place], "big" if length.str[0] == ">" else "little"
            )
        return place + tail

    stride = row_end(at) - at
    alike = at + stride * element.count <= len(data)
    if not alike and not lists:
        raise element.cut_short((len(data) - at) // stride)
    place = at
    for skip, length, size in lists if alike else ():
        lengths = np.ndarray(element.count, length, data, place + skip, (stride,))
        if not (alike := bool((lengths == lengths[0]).all() and lengths[0] >= 0)):
            break
        place += skip + length.itemsize + size * int(lengths[0])
    if alike:
        bounds = at + stride * np.arange(element.count + 1)
    else:
        ends = [at]
        for row in range(element.count):
            ends.append(row_end(ends[-1]))
            if ends[-1] > len(data):
                raise element.cut_short(row)
        bounds = np.array(ends)
    _gather(path, data, bounds, element)
    return int(bounds[-1])


def _gather(path: Path, data: bytes, bounds: Indices, element: Element) -> None:
    """Fill in the element, given the byte at which each row begins and the last one ends."""

    def read(kind: Kind, places: Indices) -> NDArray[Any]:
        return np.ndarray(len(data) - kind.itemsize + 1, kind, data, strides=(1,))[places]

    at, ends, text = bounds[:-1], bounds[1:], element.lines is not None
    short = "the row has fewer numbers than the header asks for"
    for name, (own, length) in element.properties.items():
        stored = _PARSED if text else own
        element.refuse(path, at >= ends, short)
        if length is None:
            element.values[name], at = read(stored, at), at + stored.itemsize
            continue
        counter = _PARSED if text else length
        given, at = read(counter, at), at + counter.itemsize
        element.refuse(path, ~((given >= 0) & (given <= (ends - at) // stored.itemsize)), short)
        lengths = element.lengths[name] = given.astype(np.int64)
        firsts = at - (np.cumsum(lengths) - lengths) * stored.itemsize
        places = np.repeat(firsts, lengths) + np.arange(lengths.sum()) * stored.itemsize
        element.values[name], at = read(stored, places), at + lengths * stored.itemsize
    # MeshLab may end every row of a text file with the same numbers that it did not announce.
    spare = ends - at
    element.refuse(path, spare > spare.min(), "the row has more numbers than the header asks for")
