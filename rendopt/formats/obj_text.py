"""Tokenises OBJ files with array operations, so that no step in Python is taken for each line."""

import codecs
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..geometry.topology import Indices
from .text_rows import TextRows, unix_lines

NUMERIC_KEYWORDS = ("v", "vt", "vn", "f")
NAME_KEYWORDS = ("mtllib", "usemtl")
Statements = dict[str, TextRows]
"""The lines of a file, by their keyword."""


def read_statements(path: Path) -> Statements:
    """Group a file's lines by their keyword, which is replaced by spaces. Others are dropped.

    Continued lines are joined. Comments are removed after numbers, but a name may hold a "#".
    """
    text = unix_lines(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    if b"\\" in text and b"\\\n" in text:
        text = re.sub(rb"(?m)^[^#\n]*\\\n(?:.*\\\n)*.*", _join_continued, text) + b"\n"
    raw = np.frombuffer(text, np.uint8).copy()
    ends = np.flatnonzero(raw == ord("\n")) + 1
    starts = np.concatenate([[0], ends[:-1]])
    words = starts.copy()  # The offset of each line's first word.
    initials = raw[starts]
    indented = np.flatnonzero((initials <= ord(" ")) & (initials != ord("\n")))
    if len(indented):
        non_blank = np.flatnonzero((raw > ord(" ")) | (raw == ord("\n")))
        words[indented] = non_blank[np.searchsorted(non_blank, starts[indented])]
        initials = raw[words]
    statements = {}
    for keyword in NUMERIC_KEYWORDS + NAME_KEYWORDS:
        rows = np.flatnonzero(initials == ord(keyword[0]))
        for k, letter in enumerate(keyword[1:], 1):
            rows = rows[raw[words[rows] + k] == ord(letter)]
        rows = rows[raw[words[rows] + len(keyword)] <= ord(" ")]
        for k in range(len(keyword)):
            raw[words[rows] + k] = ord(" ")
        initials[rows] = 0
        # Each run of consecutive lines is copied as one slice.
        gaps = np.diff(rows, prepend=-2, append=-2) != 1
        runs = zip(starts[rows[gaps[:-1]]].tolist(), ends[rows[gaps[1:]]].tolist(), strict=True)
        body = b"".join([raw.data[start:end] for start, end in runs])
        if keyword in NUMERIC_KEYWORDS and b"#" in body:
            body = re.sub(rb"#.*", b"", body)
        statements[keyword] = TextRows(path, rows + 1, body)
    return statements


def _join_continued(continued: re.Match[bytes]) -> bytes:
    """Join lines that end in a backslash, and add empty ones to keep the later line numbers."""
    return continued[0].replace(b"\\\n", b" ") + b"\n" * continued[0].count(b"\n")


def parse_names(rows: TextRows) -> list[str]:
    """Return the whole argument of each `mtllib` or `usemtl` statement."""
    return [row.strip() for row in rows.text.decode(errors="surrogateescape").split("\n")[:-1]]


def parse_corners(rows: TextRows) -> tuple[list[Indices | None], Indices]:
    """Parse `f` statements, whose corners are written v, v/vt, v//vn or v/vt/vn.

    Returns:
        The (corners,) indices of positions, of UVs and of normals as written, and the (faces,)
        number of corners of each face. An index that a corner lacks is 0, and an array that all
        corners lack is None.
    """
    values, starts, counts = replace(rows, text=rows.text.replace(b"/", b" ")).numbers(int)
    if b"/" not in rows.text:
        return [values, None, None], counts
    # A number's column follows from the slashes just before it, and from the number before those.
    raw = np.frombuffer(rows.text, np.uint8)
    slash, second_slash, third_slash = (raw[starts - back] == ord("/") for back in (1, 2, 3))
    second_slash &= slash
    column = slash.astype(np.int8) + second_slash + (second_slash & third_slash)
    column[1:] += slash[1:] * column[:-1]
    column[2:] += slash[2:] & slash[1:-1] & slash[:-2]
    bad = (column > 2) | (slash & (raw[starts - 2 - second_slash] <= ord(" ")))
    if bad.any():
        by_number = replace(rows, lines=np.repeat(rows.lines, counts))
        by_number.refuse(bad, "a corner is written v, v/vt or v/vt/vn")
    positions = np.flatnonzero(~slash)
    columns: list[Indices | None] = [values[positions]]
    for k in (1, 2):
        given = np.flatnonzero(column == k)
        if 0 < len(given) < len(positions):
            padded = np.zeros_like(positions)
            padded[np.searchsorted(positions, given) - 1] = values[given]
            columns.append(padded)
        else:
            columns.append(values[given] if len(given) else None)
    return columns, np.diff(np.searchsorted(positions, np.cumsum(counts)), prepend=0)
