"""Reads the material libraries of OBJ files."""

import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import torch
from torch import Tensor

from ..errors import warn
from ..scene import Material
from .images import read_color

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_OPTION = re.compile(
    rf"-(?P<vector>s|o|t|mm)(?P<numbers>(?:\s+{_NUMBER}(?=\s)){{1,3}})\s+"
    r"|-(?P<flag>blendu|blendv|bm|boost|cc|clamp|colorspace|imfchan|texres|type)\s+(?P<word>\S+)\s+"
)


@dataclass(frozen=True)
class Entry:
    """A material as its library gives it. Its texture is read only if a face uses it."""

    color: tuple[float, ...] = (0.5, 0.5, 0.5)
    texture: str | None = None
    scale: tuple[float, ...] = (1.0, 1.0)
    offset: tuple[float, ...] = (0.0, 0.0)
    clamp: bool = False
    library: Path = Path()

    def material(self, textures: dict[Path, Tensor]) -> Material:
        """`textures` holds the images read so far, for materials to share."""
        color = torch.tensor(self.color)
        if self.texture is None:
            return Material(color)
        if (path := find_beside(self.library, self.texture)) is None:
            warn(f"{self.library}: texture '{self.texture}' not found; using the plain colour")
            return Material(color)
        if path not in textures:
            textures[path] = read_color(path)[0]
        return Material(color, textures[path], self.clamp)


def statements(path: Path) -> list[tuple[int, str, str]]:
    """The line number, keyword and rest of each line of an OBJ or MTL file."""
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    found, carried = [], ""
    for number, line in enumerate(text.split("\n"), 1):
        if carried:
            line, carried = carried + line, ""
        if line.endswith("\\") and not line.startswith("#"):
            carried = line[:-1] + " "
        elif words := line.split(None, 1):
            found.append((number, words[0], words[1] if len(words) > 1 else ""))
    return found


def find_beside(file: Path, name: str) -> Path | None:
    """Find what a file refers to, though the name was written on another machine."""
    written = PurePosixPath(name.strip().strip('"').replace("\\", "/"))
    if (file.parent / written).is_file():
        return file.parent / written
    # Try ever shorter tails of the path, without regard to case.
    for skipped in range(len(written.parts)):
        place = file.parent
        for part in written.parts[skipped:]:
            siblings = sorted(place.iterdir()) if place.is_dir() else []
            matches = (entry for entry in siblings if entry.name.lower() == part.lower())
            place = next(matches, place / part.strip("/"))
        if place.is_file():
            return place
    return None


def read_library(path: Path) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    name = None
    for number, keyword, rest in statements(path):
        keyword = keyword.lower()
        if keyword == "newmtl":
            name = rest.strip()
            entries[name] = Entry(library=path)
        elif name is not None and keyword == "kd":
            words = rest.partition("#")[0].split()
            if len(words) in (1, 3) and all(re.fullmatch(_NUMBER, word) for word in words):
                entries[name] = replace(entries[name], color=tuple(map(float, words * 3))[:3])
            else:
                warn(f"{path}:{number}: Kd needs three numbers; using grey")
        elif name is not None and keyword == "map_kd" and rest.strip():
            entries[name] = _with_map(entries[name], rest.strip())
    return entries


def _with_map(entry: Entry, text: str) -> Entry:
    while option := _OPTION.match(text):
        numbers = tuple(map(float, (option["numbers"] or "").split()))
        if option["vector"] == "s":
            entry = replace(entry, scale=(*numbers, 1.0)[:2])
        elif option["vector"] == "o":
            entry = replace(entry, offset=(*numbers, 0.0)[:2])
        elif option["flag"] == "clamp":
            entry = replace(entry, clamp=option["word"] == "on")
        text = text[option.end() :]
    return replace(entry, texture=text)
