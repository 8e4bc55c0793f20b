"""Sorts the lines of an OBJ file by keyword, without a step in Python for each."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..geometry.topology import Indices
from .numbers import unix_lines

KEYWORDS = ("v", "vt", "vn", "f", "mtllib", "usemtl")


@dataclass
class Rows:
    """The lines that begin with one keyword."""

    lines: Indices
    text: bytes
    """With spaces in place of the keyword."""

    @property
    def names(self) -> list[str]:
        return [row.strip() for row in self.text.decode(errors="surrogateescape").split("\n")[:-1]]

    @property
    def bare(self) -> bytes:
        """The text without comments."""
        return re.sub(rb"#.*", b"", self.text) if b"#" in self.text else self.text


def read_rows(path: Path) -> dict[str, Rows]:
    text = unix_lines(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    if b"\\" in text and b"\\\n" in text:
        text = re.sub(rb"(?m)^[^#\n]*\\\n(?:.*\\\n)*.*", _joined, text) + b"\n"
    raw = np.frombuffer(text, np.uint8).copy()
    ends = np.flatnonzero(raw == ord("\n")) + 1
    starts = np.concatenate([[0], ends[:-1]])
    words, first = starts.copy(), raw[starts]
    if len(indented := np.flatnonzero((first <= ord(" ")) & (first != ord("\n")))):
        solid = np.flatnonzero((raw > ord(" ")) | (raw == ord("\n")))
        words[indented] = solid[np.searchsorted(solid, starts[indented])]
        first = raw[words]
    rows = {}
    for keyword in KEYWORDS:
        own = np.flatnonzero(first == ord(keyword[0]))
        for k, letter in enumerate(keyword[1:], 1):
            own = own[raw[words[own] + k] == ord(letter)]
        own = own[raw[words[own] + len(keyword)] <= ord(" ")]
        for k in range(len(keyword)):
            raw[words[own] + k] = ord(" ")
        breaks = np.diff(own, prepend=-2, append=-2) != 1
        runs = zip(starts[own[breaks[:-1]]].tolist(), ends[own[breaks[1:]]].tolist(), strict=True)
        rows[keyword] = Rows(own + 1, b"".join([raw.data[start:end] for start, end in runs]))
        first[own] = 0
    return rows


def _joined(continued: re.Match[bytes]) -> bytes:
    """One line, and empty ones that keep the numbers of those that follow."""
    return continued[0].replace(b"\\\n", b" ") + b"\n" * continued[0].count(b"\n")
