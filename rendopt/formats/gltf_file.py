"""The JSON, buffers and accessors of a glTF or GLB file."""

import base64
import json
import re
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from .. import limits
from ..errors import InputError
from ..inputs import note
from .asset_paths import find_beside

Json = dict[str, Any]
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_UNDERSTOOD = (
    "EXT_mesh_gpu_instancing",
    "EXT_texture_webp",
    "KHR_lights_punctual",
    "KHR_materials_",
    "KHR_mesh_quantization",
    "KHR_texture_transform",
)
"""How the extensions begin that are read, or that change neither shape nor base colour."""


class GltfFile:
    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        text, self._binary = _chunks(data) if data.startswith(b"glTF") else (data, None)
        self.path = path
        self.tree: Json = json.loads(text)
        self._buffers: dict[int, memoryview] = {}
        if not str(self.tree.get("asset", {}).get("version", "2")).startswith("2"):
            raise InputError("only glTF 2 is read; export the file again")
        for name in self.tree.get("extensionsRequired", ()):
            if not name.startswith(_UNDERSTOOD):
                raise InputError(f"the extension {name} is not supported; export without it")

    def item(self, table: str, index: Any) -> Json:
        items = self.tree.get(table, [])
        if not isinstance(index, int) or not 0 <= index < len(items):
            raise InputError(f"{table}[{index}] is named, but the file has {len(items)} {table}")
        item: Json = items[index]
        return item

    def locate(self, uri: str) -> bytes | Path | None:
        """Embedded data, or the file on this machine. An address is never fetched."""
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        name = re.sub(r"^\w+://", "", uri)
        return find_beside(self.path, unquote(name)) or find_beside(self.path, name)

    def view(self, index: int) -> memoryview:
        view = self.item("bufferViews", index)
        start, length = view.get("byteOffset", 0), view["byteLength"]
        data = self._buffer(view["buffer"])
        if not 0 <= start <= start + length <= len(data):
            raise InputError(f"bufferViews[{index}] ends past its buffer's {len(data)} bytes")
        return data[start : start + length]

    def _buffer(self, index: int) -> memoryview:
        if index not in self._buffers:
            uri = self.item("buffers", index).get("uri")
            found = self._binary if uri is None else self.locate(uri)
            if found is None:
                raise InputError(f"buffer '{uri or index}' not found beside the file")
            if isinstance(found, Path):
                note(found)
                found = found.read_bytes()
            self._buffers[index] = memoryview(found)
        return self._buffers[index]

    def count(self, index: int) -> int:
        if (count := int(self.item("accessors", index)["count"])) < 0:
            raise InputError(f"accessors[{index}] has a count below 0")
        limits.check(count, limits.VERTICES, f"rows of accessors[{index}]")
        return count

    def accessor(self, index: int, *widths: int, rows: int | None = None) -> NDArray[Any]:
        """(count, width), where the width must be one of `widths`, and the count `rows`."""
        entry, count, name = self.item("accessors", index), self.count(index), f"accessors[{index}]"
        kind, width = np.dtype(_COMPONENTS[entry["componentType"]]), _WIDTHS.get(entry["type"], 0)
        if width not in widths or rows not in (None, count):
            expected = f"{rows or count} rows of {widths[0]}"
            raise InputError(f"{name} must have {expected}, not {count} of {entry['type']}")

        def read(source: Json, shape: tuple[int, int], own: np.dtype[Any]) -> NDArray[Any]:
            data, start = self.view(source["bufferView"]), source.get("byteOffset", 0)
            row = shape[1] * own.itemsize
            stride = self.item("bufferViews", source["bufferView"]).get("byteStride") or row
            if start < 0 or stride < row or start + stride * (shape[0] - 1) + row > len(data):
                raise InputError(f"{name} does not fit in its buffer view")
            return np.ndarray(shape, own, data, start, (stride, own.itemsize)).copy()

        shape = count, width
        values = read(entry, shape, kind) if "bufferView" in entry else np.zeros(shape, kind)
        if sparse := entry.get("sparse"):
            own = np.dtype(_COMPONENTS[sparse["indices"]["componentType"]])
            changed = read(sparse["indices"], (sparse["count"], 1), own)[:, 0]
            if (changed >= count).any():
                raise InputError(f"{name} replaces a row that is not among its {count}")
            values[changed] = read(sparse["values"], (len(changed), width), kind)
        if entry.get("normalized") and kind.kind != "f":
            return np.asarray(np.maximum(values / np.iinfo(kind).max, -1))
        return values


def _chunks(data: bytes) -> tuple[bytes, bytes | None]:
    version, total = struct.unpack_from("<II", data, 4)
    if version != 2:
        raise InputError("only glTF 2 is read; export the file again")
    if total > len(data):
        raise InputError(f"the file ends after {len(data)} of its {total} bytes")
    chunks, at = {}, 12
    while at + 8 <= total:
        length, kind = struct.unpack_from("<I4s", data, at)
        chunks[kind], at = data[at + 8 : at + 8 + length], at + 8 + length
    return chunks[b"JSON"].rstrip(b"\0"), chunks.get(b"BIN\0")
