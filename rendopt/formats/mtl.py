"""Reads the material libraries of OBJ files."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from ..errors import warn
from ..inputs import note
from ..scene.mesh import Material
from .asset_paths import find_beside
from .images import read_texture

CLAMP_COMMENT = "#clamp"
"""After `map_Kd`, names the one axis that is clamped, which MTL has no way to say."""
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_OPTION = re.compile(
    rf"-(?P<vector>s|o|t|mm)(?P<numbers>(?:\s+{_NUMBER}(?=\s)){{1,3}})\s+"
    r"|-(?P<flag>blendu|blendv|bm|boost|cc|clamp|colorspace|imfchan|texres|type)\s+(?P<word>\S+)\s+"
)


@dataclass(frozen=True)
class Map:
    """A texture statement."""

    name: str
    scale: tuple[float, ...] = (1.0, 1.0)
    offset: tuple[float, ...] = (0.0, 0.0)
    clamp: bool | tuple[bool, bool] = False


@dataclass(frozen=True)
class Entry:
    """A material as its library gives it, by lower-case keyword. Textures are not yet read."""

    name: str = ""
    numbers: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """Always three: one number stands for three alike."""
    maps: dict[str, Map] = field(default_factory=dict)
    library: Path = Path()

    def find(self, keyword: str) -> Path | None:
        """The file of one of the maps, if there is one."""
        if keyword not in self.maps:
            return None
        name = self.maps[keyword].name
        if (path := find_beside(self.library, name)) is None:
            warn(f"{self.library}: texture '{name}' not found; using the plain colour")
        return path

    def material(self, textures: dict[Path, Tensor]) -> Material:
        """`textures` holds the images read so far, for materials to share."""
        roughness, metalness = (
            torch.tensor(self.numbers[k][0]) if k in self.numbers else None for k in ("pr", "pm")
        )
        plain = Material(
            torch.tensor(self.numbers.get("kd", (0.5,) * 3)), None, False, roughness, metalness
        )
        if (path := self.find("map_kd")) is None:
            return plain
        if path not in textures:
            textures[path] = read_texture(path)
        return replace(plain, texture=textures[path], clamp=self.maps["map_kd"].clamp)


def _statements(path: Path) -> list[tuple[int, str, str]]:
    """The line number, keyword and rest of each line."""
    note(path)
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


def read_library(path: Path) -> dict[str, Entry]:
    entries, entry = {}, Entry()
    for number, keyword, rest in _statements(path):
        key = keyword.lower()
        if key == "newmtl":
            entry = entries[rest.strip()] = Entry(rest.strip(), library=path)
        elif key in ("kd", "ks", "ke", "ns", "pr", "pm"):
            words = rest.partition("#")[0].split()
            if len(words) in (1, 3) and all(re.fullmatch(_NUMBER, word) for word in words):
                entry.numbers[key] = tuple(map(float, words * 3))[:3]
            else:
                warn(f"{path}:{number}: {keyword} needs one number or three; ignoring it")
        elif key.startswith("map_") and rest.strip():
            entry.maps[key] = _map(rest.strip())
        elif (
            key == CLAMP_COMMENT and (axis := rest.strip()) in ("u", "v") and "map_kd" in entry.maps
        ):
            entry.maps["map_kd"] = replace(entry.maps["map_kd"], clamp=(axis == "u", axis == "v"))
    return entries


def _map(text: str) -> Map:
    found = Map(text)
    while option := _OPTION.match(found.name):
        numbers = tuple(map(float, (option["numbers"] or "").split()))
        if option["vector"] == "s":
            found = replace(found, scale=(*numbers, 1.0)[:2])
        elif option["vector"] == "o":
            found = replace(found, offset=(*numbers, 0.0)[:2])
        elif option["flag"] == "clamp":
            found = replace(found, clamp=option["word"] == "on")
        found = replace(found, name=found.name[option.end() :])
    return found
