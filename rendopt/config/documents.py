"""YAML files, `extends` and overrides, merged into plain data that remembers where it came from."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import limits
from ..errors import InputError, reading
from ..scene.parameters import spec_at_start
from .fields import SEARCH
from .view_schema import VIEW_SETS
from .yaml_text import Keys, parse

PATH_KEYS = {"mesh", "texture", "image", "mask", "depth", "normal", "init", "code"}
PATH_KEYS |= {"ignore", "images", "masks", *VIEW_SETS}
"""Text under these keys, and under `values` and `masks`, names a file or a folder."""

ALTERNATIVES = {"mesh": "shape", "shape": "mesh", "color": "texture", "texture": "color"}
"""Within an object, setting one of these drops an inherited other."""


@dataclass
class Document:
    """A config as plain data, before it is checked."""

    data: Any
    origins: dict[Keys, str] = field(default_factory=dict)
    """Where each key was set: a file and line, or an override."""

    def error(self, keys: Keys, message: str) -> InputError:
        """An error that starts with the place and the dotted name of a key."""
        parts = self.origin(keys), ".".join(map(str, keys)), message
        return InputError(": ".join(filter(None, parts)))

    def override(self, text: str) -> None:
        """Apply `key.path=value`. The value is YAML; a path starts at the working folder."""
        name, equals, value = text.partition("=")
        if not equals or not all(name.strip().split(".")):
            raise InputError(f"'{text}' is not an override; write one as key.path=value")
        origin = f"override '{text}'"
        self.set(key_path(name.strip()), parse(value, origin, numbered=False)[0], origin)

    def update(self, overrides: Sequence[str], settings: Mapping[str, Any] | None) -> None:
        """Apply `key.path=value` overrides, and then top-level keys that were given in Python."""
        for override in overrides:
            self.override(override)
        for key, value in (settings or {}).items():
            self.set([key], value, f"argument '{key}'")

    def set(self, words: list[str], value: Any, origin: str) -> None:
        """Merge a value in at a path of keys and list positions."""
        keys: Keys = ()
        parent = self.data
        for depth, word in enumerate(words):
            key: Any = word
            if isinstance(parent, list):
                if not word.isdigit() or int(word) >= len(parent):
                    hint = f"is a list, so '{word}' must be a position below {len(parent)}"
                    raise InputError(f"{origin}: {'.'.join(words[:depth])} {hint}")
                key = int(word)
            keys += (key,)
            child = parent[key] if isinstance(parent, list) else parent.get(key)
            if depth == len(words) - 1 or not isinstance(child, dict | list):
                break
            parent = child
        for word in reversed(words[len(keys) :]):
            value = {word: value}
        over = Document({keys[-1]: plain_data(value, Path(), keys)}, {keys: origin})
        self._merge(parent, over.data, keys[:-1], over)

    def _merge(self, base: Any, over: dict[Any, Any], keys: Keys, source: "Document") -> None:
        """Mappings merge, null drops an inherited key, and anything else replaces."""
        for key, value in over.items():
            here = (*keys, key)
            had = isinstance(base, list) or key in base
            merges = had and isinstance(base[key], dict) and isinstance(value, dict)
            # Views of another kind replace those that there were.
            if merges and not (here == ("views",) and _other_views(base[key], value)):
                self._merge(base[key], value, here, source)
                continue
            in_object = keys[-2:-1] == ("objects",)
            if in_object and value is not None and ALTERNATIVES.get(key) not in over:
                base.pop(ALTERNATIVES.get(key), None)
            if had and value is None:
                del base[key]
            else:
                base[key] = value
            self.origins = {k: v for k, v in self.origins.items() if k[: len(here)] != here}
            self.origins |= {k: v for k, v in source.origins.items() if k[: len(here)] == here}
            if here not in self.origins and (inherited := source.origin(here)):
                self.origins[here] = inherited

    def origin(self, keys: Keys) -> str | None:
        """Where a key was set, or else the nearest mapping that holds it."""
        places = (self.origins.get(keys[:length]) for length in range(len(keys), -1, -1))
        return next(filter(None, places), None)


def key_path(dotted: str) -> list[str]:
    """The keys of a dotted path. A parameter's name is one key, however many dots it holds."""
    words = dotted.split(".")
    if words[0] in ("parameters", "values") and len(words) > 2:
        spec = spec_at_start(".".join(words[1:]))
        end = 3 + spec.kind.count(".") if spec else 3
        words[1:end] = [".".join(words[1:end])]
    return words


def load_document(source: str | Path | Mapping[str, Any], chain: tuple[Path, ...] = ()) -> Document:
    """Read a file or take a mapping, and merge it over the file that it extends."""
    if isinstance(source, Mapping):
        document, folder = Document(source), Path()
    elif not isinstance(source, str | Path):
        raise InputError(f"expected the path of a YAML file or a dict, not {type(source).__name__}")
    else:
        path = Path(source).expanduser()
        with reading(path, "YAML file"):
            limits.check(path.stat().st_size, limits.YAML_BYTES, "bytes")
            document, folder = Document(*parse(path.read_bytes(), str(path))), path.parent
        chain += (path.resolve(),)
    if not isinstance(document.data, Mapping):
        raise document.error((), "expected keys and values, starting with `objects:`")
    document.data = plain_data(document.data, folder, ())
    if (parent := document.data.pop("extends", None)) is None:
        return document
    if not isinstance(parent, str):
        raise document.error(("extends",), "must be the path of one YAML file")
    if (parent_path := resolved_path(folder, parent)).resolve() in chain:
        cycle = " -> ".join(link.name for link in (*chain, parent_path))
        raise document.error(("extends",), f"these files extend each other in a cycle: {cycle}")
    if not parent_path.is_file():
        raise document.error(("extends",), f"{parent_path}: no such file")
    base = load_document(parent_path, chain)
    base._merge(base.data, document.data, (), document)
    return base


def merged(base: dict[str, Any], over: dict[str, Any], keys: Keys) -> dict[str, Any]:
    """A copy of the mapping that stands at `keys`, with another merged over it."""
    document = Document(plain_data(base, Path(), keys))
    document._merge(document.data, plain_data(over, Path(), keys), keys, Document(over))
    result: dict[str, Any] = document.data
    return result


def _other_views(base: dict[str, Any], over: dict[str, Any]) -> bool:
    """Whether two `views` mappings are of different kinds, such as an orbit and a data set."""
    kind = next((kind for kind in VIEW_SETS if kind in base), "orbit")
    return any(other in over for other in ("orbit", *VIEW_SETS) if other != kind)


def resolved_path(folder: Path, name: str) -> Path:
    """An absolute path. A link keeps its own name and folder, where its materials are."""
    path = folder / Path(name.replace("\\", "/")).expanduser()
    return path.parent.resolve() / path.name


def plain_data(value: Any, folder: Path, keys: Keys) -> Any:
    """A copy made of dicts, lists and scalars, with its paths made absolute. Arrays stay arrays."""
    if isinstance(value, Mapping):
        return {str(k): plain_data(v, folder, (*keys, str(k))) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item, folder, (*keys, index)) for index, item in enumerate(value)]
    if callable(value):
        return value
    if hasattr(value, "detach"):
        value = value.detach().cpu().numpy()
    if hasattr(value, "tolist") and value.size <= 16:
        return value.tolist()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str) and (script := re.fullmatch(r"(.+\.py)(:\w+)|(.+\.pt2)", value)):
        return str(resolved_path(folder, script[1] or script[3])) + (script[2] or "")
    if not isinstance(value, str) or "losses" in keys or (keys[-1], value) == ("init", SEARCH):
        return value
    is_path = keys[-1] in PATH_KEYS or keys[0] == "values" or keys[::2][:2] == ("views", "masks")
    return str(resolved_path(folder, value)) if is_path else value
