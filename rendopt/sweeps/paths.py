"""The paths in a config's plain data, where each is absolute."""

import glob
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any


def mapped(data: Any, change: Callable[[str], str]) -> Any:
    """A copy, with each text changed."""
    if isinstance(data, dict):
        return {key: mapped(item, change) for key, item in data.items()}
    if isinstance(data, list):
        return [mapped(item, change) for item in data]
    return change(data) if isinstance(data, str) else data


def named(data: Any) -> list[Path]:
    """The files and folders that it names, with the matches of its patterns."""
    found: list[Path] = []

    def collect(text: str) -> str:
        if (path := Path(re.sub(r"\.py:\w+$", ".py", text))).is_absolute():
            found.extend(matches(path) if "*" in text and not path.exists() else [path])
        return text

    mapped(data, collect)
    return found


def matches(pattern: Path) -> list[Path]:
    """Only `*` is special, and hidden files do not match."""
    escaped = "*".join(map(glob.escape, re.split(r"\*+", str(pattern))))
    return sorted(map(Path, glob.glob(escaped)))  # noqa: PTH207
