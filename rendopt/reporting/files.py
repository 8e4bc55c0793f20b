"""Writes and reads files that a crash may cut short: atomic writes, JSON, and CSV logs."""

import codecs
import csv
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO


@contextmanager
def atomically(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` only once it is complete and synced to disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_json(path: Path) -> dict[str, Any] | None:
    """Read a JSON object, or return None if the file is missing or truncated."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return None


def write_rows(file: BinaryIO, rows: Iterable[Sequence[Any]]) -> None:
    """Write rows as CSV in UTF-8, with formulas escaped."""
    writer = csv.writer(codecs.getwriter("utf-8")(file, "replace"))
    writer.writerows(map(escape_formula, row) for row in rows)


def escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would evaluate (CSV injection)."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def append_rows(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Append rows to a CSV file. The header is written only if the file is new or empty."""
    with path.open("ab") as file:
        write_rows(file, rows if file.tell() else [header, *rows])


def truncate_rows(path: Path, step: int) -> None:
    """Drop the rows from `step` on, and any partly written line. The step is the first column."""
    with path.open("a+b") as file:
        kept_bytes = file.seek(0)
        for line in file:
            if not line.endswith(b"\n") or (kept_bytes and int(line.partition(b",")[0]) >= step):
                break
            kept_bytes += len(line)
        file.truncate(kept_bytes)


def read_rows(path: Path) -> list[list[str]]:
    """Read the complete lines of a CSV file, header included. A missing file has no rows."""
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(line for line in file if line.endswith("\n")))
