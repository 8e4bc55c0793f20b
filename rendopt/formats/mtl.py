"""Reads MTL files, the material libraries of OBJ files."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from ..errors import warn
from ..inputs import note
from ..scene.material import Material
from .asset_paths import resolve_texture

CLAMP_COMMENT = "#clamp"
"""A comment after `map_Kd` that names the one clamped axis, which MTL has no way to say."""
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_OPTION = re.compile(
    rf"-(?P<vector>s|o|t|mm)(?P<numbers>(?:\s+{_NUMBER}(?=\s)){{1,3}})\s+"
    r"|-(?P<flag>blendu|blendv|bm|boost|cc|clamp|colorspace|imfchan|texres|type)\s+(?P<word>\S+)\s+"
)
"""One option before a texture's file name, which takes up to three numbers or else one word."""


@dataclass
class TextureMap:
    """A `map_*` statement: a file's name, and options by which ``uv * scale + offset`` reads it."""

    name: str
    scale: tuple[float, ...] = (1.0, 1.0)
    offset: tuple[float, ...] = (0.0, 0.0)
    clamp: bool | tuple[bool, bool] = False


@dataclass(frozen=True)
class MtlMaterial:
    """A `newmtl` block, with its statements by lower-case keyword. Textures are not yet read."""

    name: str = ""
    numbers: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """Three numbers for each keyword, such as "kd". A single number is repeated."""
    maps: dict[str, TextureMap] = field(default_factory=dict)
    library: Path = Path()
    """The MTL file, against which the names of textures are resolved."""

    def texture_path(self, key: str) -> Path | None:
        """Find the file of a map such as "map_kd". If it is named but missing, warn."""
        return resolve_texture(self.library, self.maps[key].name) if key in self.maps else None

    def load(self, read_texture: Callable[[Path], Tensor]) -> Material:
        """Build the material from `Kd`, `Pr`, `Pm` and `map_Kd`."""
        color = torch.tensor(self.numbers.get("kd", (0.5, 0.5, 0.5)))
        scalars = {key: torch.tensor(values[0]) for key, values in self.numbers.items()}
        path = self.texture_path("map_kd")
        texture = None if path is None else read_texture(path)
        clamp = path is not None and self.maps["map_kd"].clamp
        return Material(color, texture, clamp, scalars.get("pr"), scalars.get("pm"))


def read_mtl(path: Path) -> dict[str, MtlMaterial]:
    """Read a library's materials, by name. A statement with bad numbers only gives a warning."""
    materials = {}
    material = MtlMaterial()  # This takes any statements before the first `newmtl`.
    for line, keyword, rest in _statements(path):
        key = keyword.lower()
        if key == "newmtl":
            material = materials[rest] = MtlMaterial(rest, library=path)
        elif key in ("kd", "ks", "ke", "ns", "pr", "pm"):
            words = rest.partition("#")[0].split()
            if len(words) in (1, 3) and all(re.fullmatch(_NUMBER, word) for word in words):
                material.numbers[key] = tuple(map(float, words * 3))[:3]
            else:
                warn(f"{path}:{line}: {keyword} needs one number or three; ignoring it")
        elif key.startswith("map_") and rest:
            material.maps[key] = _texture_map(rest)
        elif key == CLAMP_COMMENT and rest in ("u", "v") and "map_kd" in material.maps:
            material.maps["map_kd"].clamp = (rest == "u", rest == "v")
    return materials


def _statements(path: Path) -> Iterator[tuple[int, str, str]]:
    """Yield each statement's line number, keyword and stripped rest, joining continued lines."""
    note(path)
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    statement = ""
    for number, line in enumerate(text.split("\n"), 1):
        statement += line
        if statement.endswith("\\") and not statement.startswith("#"):
            statement = statement[:-1] + " "
            continue
        if words := statement.split(None, 1):
            yield number, words[0], "".join(words[1:]).strip()
        statement = ""


def _texture_map(text: str) -> TextureMap:
    """Parse the options of a `map_*` statement. What follows them is the file's name."""
    texture = TextureMap(text)
    while option := _OPTION.match(texture.name):
        numbers = tuple(map(float, (option["numbers"] or "").split()))
        if option["vector"] == "s":
            texture.scale = (*numbers, 1.0)[:2]
        elif option["vector"] == "o":
            texture.offset = (*numbers, 0.0)[:2]
        elif option["flag"] == "clamp":
            texture.clamp = option["word"] == "on"
        texture.name = texture.name[option.end() :]
    return texture
