"""Finds and rewrites the file paths in a config's plain data, where every path is absolute."""

import glob
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any


def map_strings(data: Any, function: Callable[[str], Any]) -> Any:
    """Return a copy of nested dicts and lists, with `function` applied to each string value."""
    if isinstance(data, dict):
        return {key: map_strings(item, function) for key, item in data.items()}
    if isinstance(data, list):
        return [map_strings(item, function) for item in data]
    return function(data) if isinstance(data, str) else data


def referenced_paths(data: Any) -> list[Path]:
    """Return the files and folders that a config names, with its patterns expanded.

    A `file.py:function` counts as its file.
    """
    found: list[Path] = []

    def collect(text: str) -> None:
        if (path := Path(re.sub(r"\.py:\w+$", ".py", text))).is_absolute():
            found.extend(expand(path) if "*" in text and not path.exists() else [path])

    map_strings(data, collect)
    return found


def expand(pattern: Path) -> list[Path]:
    """Return the sorted matches of a glob in which only `*` is special. No hidden file matches."""
    escaped = "*".join(map(glob.escape, re.split(r"\*+", str(pattern))))
    return sorted(map(Path, glob.glob(escaped)))  # noqa: PTH207
