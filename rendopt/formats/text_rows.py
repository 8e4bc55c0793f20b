"""Parses many lines of numbers at once with NumPy, and reports errors by line number."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..geometry.topology import Floats, Indices


@dataclass
class TextRows:
    """Some lines of a text file, which need not be neighbours there."""

    path: Path
    lines: Any
    """The number of each line in the file, from 1, as an array or a sequence."""
    text: bytes
    """The lines, each ended by a newline."""

    def refuse(self, bad: Any, problem: str) -> None:
        """Raise an `InputError` for the first row that the boolean array `bad` marks, if any."""
        if bad.any():
            raise InputError(f"{self.path}:{self.lines[int(bad.argmax())]}: {problem}")

    def numbers(self, kind: type = float) -> tuple[NDArray[Any], Indices, Indices]:
        """Parse every word as a `kind`, which is float or int.

        Returns:
            The (N,) values, the (N,) byte offset of each in `text`, and how many each row has.
        """
        raw = np.frombuffer(self.text, np.uint8)
        begins_word = raw > ord(" ")
        begins_word[1:] &= raw[:-1] <= ord(" ")
        starts = np.flatnonzero(begins_word)
        try:
            values: Any = np.fromstring(self.text, dtype=kind, sep=" ") if len(starts) else starts
        except ValueError:
            values = starts[:0]
        if len(values) != len(starts):
            raise self._bad_word(kind)
        row_ends = np.searchsorted(starts, np.flatnonzero(raw == ord("\n")))
        return values, starts, np.diff(row_ends, prepend=0)

    def table(self, width: int) -> tuple[Floats, Indices]:
        """Parse the rows as float32 (rows, width), cut or padded with zeros, and their lengths."""
        values, _, counts = self.numbers()
        table = np.zeros((len(counts), width), np.float32)
        firsts = np.cumsum(counts) - counts
        with np.errstate(over="ignore"):
            for column in range(min(width, counts.max(initial=0))):
                filled = slice(None) if counts.min() > column else counts > column
                table[filled, column] = values[firsts[filled] + column]
        return table, counts

    def _bad_word(self, kind: type) -> InputError:
        """Search, word by word, for what NumPy could not parse."""
        expected = "an index" if kind is int else "a number"
        for line, row in zip(self.lines, self.text.split(b"\n"), strict=False):
            for word in row.split():
                try:
                    kind(word.replace(b"_", b"?"))  # Python accepts 1_000, and NumPy does not.
                except ValueError:
                    shown = word[:40].decode(errors="replace")
                    return InputError(f"{self.path}:{line}: {shown!r} is not {expected}")
        return InputError(f"{self.path}:{self.lines[0]}: unreadable numbers from here on")


def unix_lines(text: bytes) -> bytes:
    """Return the text with every line, the last too, ended by one newline."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text if text.endswith(b"\n") else text + b"\n"
