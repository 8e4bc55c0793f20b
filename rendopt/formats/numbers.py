"""Parses many lines of numbers at once, and names the line of a word that is none."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..geometry.topology import Indices


@dataclass
class Numbers:
    values: NDArray[Any]
    starts: Indices
    """Where each stands in the text."""
    counts: Indices
    """How many each line has."""


def parse_numbers(path: Path, text: bytes, lines: Any, kind: type = float) -> Numbers:
    """Each line of `text` ends in a newline. `lines` has their numbers in the file."""
    raw = np.frombuffer(text, np.uint8)
    begins = raw > ord(" ")
    begins[1:] &= raw[:-1] <= ord(" ")
    starts = np.flatnonzero(begins)
    try:
        values: NDArray[Any] = np.fromstring(text, dtype=kind, sep=" ") if len(starts) else starts
    except ValueError:
        values = starts[:0]
    if len(values) != len(starts):
        for line, row in zip(lines, text.split(b"\n"), strict=False):
            for word in row.split():
                try:
                    kind(word.replace(b"_", b"?"))
                except ValueError:
                    shown = word[:40].decode(errors="replace")
                    expected = "an index" if kind is int else "a number"
                    raise InputError(f"{path}:{line}: {shown!r} is not {expected}") from None
        raise InputError(f"{path}:{lines[0]}: unreadable numbers from here on")
    ends = np.searchsorted(starts, np.flatnonzero(raw == ord("\n")))
    return Numbers(values, starts, np.diff(ends, prepend=0))


def unix_lines(text: bytes) -> bytes:
    """The text with every line, the last too, ended by one newline."""
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return text if text.endswith(b"\n") else text + b"\n"


def refuse(path: Path, lines: Any, bad: Any, problem: str) -> None:
    """Raise for the first line that is bad."""
    if bad.any():
        raise InputError(f"{path}:{lines[int(bad.argmax())]}: {problem}")
