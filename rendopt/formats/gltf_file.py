"""Checked access to the JSON, buffers and accessors of a glTF or GLB file."""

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
from .asset_paths import resolve_asset

Json = dict[str, Any]
_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_ALLOWED_EXTENSIONS = (
    "EXT_mesh_gpu_instancing",
    "EXT_texture_webp",
    "KHR_lights_punctual",
    "KHR_materials_",
    "KHR_mesh_quantization",
    "KHR_texture_transform",
)
"""Prefixes of the extensions that are read, or that change neither shape nor base colour."""


class GltfFile:
    """An open glTF 2 file. `tree` is its JSON, and each buffer is loaded when first needed."""

    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        text, self._binary = _glb_chunks(data) if data.startswith(b"glTF") else (data, None)
        self.path = path
        self.tree: Json = json.loads(text)
        self._buffers: dict[int, memoryview] = {}
        if not str(self.tree.get("asset", {}).get("version", "2")).startswith("2"):
            raise InputError("only glTF 2 is read; export the file again")
        for name in self.tree.get("extensionsRequired", ()):
            if not name.startswith(_ALLOWED_EXTENSIONS):
                raise InputError(f"the extension {name} is not supported; export without it")

    def item(self, table: str, index: Any) -> Json:
        """Return an entry of a top-level array such as "nodes", after checking the index."""
        items: list[Json] = self.tree.get(table, [])
        if not isinstance(index, int) or not 0 <= index < len(items):
            raise InputError(f"{table}[{index}] is named, but the file has {len(items)} {table}")
        return items[index]

    def resolve(self, uri: str) -> bytes | Path | None:
        """Return a URI's embedded bytes, its local file, or None. A URL is never fetched."""
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        name = re.sub(r"^\w+://", "", uri)
        return resolve_asset(self.path, unquote(name)) or resolve_asset(self.path, name)

    def view(self, index: int) -> memoryview:
        """Return the bytes of a buffer view."""
        view = self.item("bufferViews", index)
        start, length = view.get("byteOffset", 0), view["byteLength"]
        data = self._buffer(view["buffer"])
        if not 0 <= start <= start + length <= len(data):
            raise InputError(f"bufferViews[{index}] ends past its buffer's {len(data)} bytes")
        return data[start : start + length]

    def _buffer(self, index: int) -> memoryview:
        if index not in self._buffers:
            uri = self.item("buffers", index).get("uri")
            found = self._binary if uri is None else self.resolve(uri)
            if found is None:
                raise InputError(f"buffer '{uri or index}' not found beside the file")
            if isinstance(found, Path):
                note(found)
                found = found.read_bytes()
            self._buffers[index] = memoryview(found)
        return self._buffers[index]

    def count(self, index: int) -> int:
        """Return the number of rows of an accessor, without reading its buffer."""
        if (count := int(self.item("accessors", index)["count"])) < 0:
            raise InputError(f"accessors[{index}] has a count below 0")
        limits.check(count, limits.VERTICES, f"rows of accessors[{index}]")
        return count

    def accessor(self, index: int, *widths: int, rows: int | None = None) -> NDArray[Any]:
        """Read an accessor as (count, width), with sparse rows applied.

        The width must be one of `widths`, and the count must be `rows` if that is given.
        Normalised integers become floats, and other values keep their type.
        """
        entry = self.item("accessors", index)
        count = self.count(index)
        name = f"accessors[{index}]"
        dtype = np.dtype(_DTYPES[entry["componentType"]])
        width = _WIDTHS.get(entry["type"], 0)
        if width not in widths or rows not in (None, count):
            expected = f"{rows or count} rows of {widths[0]}"
            raise InputError(f"{name} must have {expected}, not {count} of {entry['type']}")

        def read(source: Json, shape: tuple[int, int], dtype: np.dtype[Any]) -> NDArray[Any]:
            data = self.view(source["bufferView"])
            start = source.get("byteOffset", 0)
            row = shape[1] * dtype.itemsize
            stride = self.item("bufferViews", source["bufferView"]).get("byteStride") or row
            if start < 0 or stride < row or start + stride * (shape[0] - 1) + row > len(data):
                raise InputError(f"{name} does not fit in its buffer view")
            return np.ndarray(shape, dtype, data, start, (stride, dtype.itemsize)).copy()

        shape = count, width
        values = read(entry, shape, dtype) if "bufferView" in entry else np.zeros(shape, dtype)
        if sparse := entry.get("sparse"):
            index_type = np.dtype(_DTYPES[sparse["indices"]["componentType"]])
            changed = read(sparse["indices"], (sparse["count"], 1), index_type)[:, 0]
            if (changed >= count).any():
                raise InputError(f"{name} replaces a row that is not among its {count}")
            values[changed] = read(sparse["values"], (len(changed), width), dtype)
        if entry.get("normalized") and dtype.kind != "f":
            return np.asarray(np.maximum(values / np.iinfo(dtype).max, -1))
        return values


def _glb_chunks(data: bytes) -> tuple[bytes, bytes | None]:
    """Split a GLB file into its JSON and its binary chunk, if it has one."""
    version, total = struct.unpack_from("<II", data, 4)
    if version != 2:
        raise InputError("only glTF 2 is read; export the file again")
    if total > len(data):
        raise InputError(f"the file ends after {len(data)} of its {total} bytes")
    chunks = {}
    offset = 12  # The magic number, the version and the length take four bytes each.
    while offset + 8 <= total:
        length, kind = struct.unpack_from("<I4s", data, offset)
        chunks[kind] = data[offset + 8 : offset + 8 + length]
        offset += 8 + length
    return chunks[b"JSON"].rstrip(b"\0"), chunks.get(b"BIN\0")
