"""glTF's materials, and the way that each one's texture lies on its UVs."""

import io
import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, warn
from ..geometry.topology import Floats
from ..scene.mesh import Material
from .decoders import open_picture
from .gltf_file import GltfFile, Json
from .images import as_texture, read_texture

REPEAT, CLAMP_TO_EDGE, MIRRORED_REPEAT = 10497, 33071, 33648
MATTE = " (matte)"
"""Ends the name of a glTF material without a highlight, which core glTF cannot express."""


@dataclass(frozen=True)
class Surface:
    material: Material
    tint: Tensor = field(default_factory=lambda: torch.ones(3))
    """What vertex colours are multiplied by."""
    uv_set: int = 0
    uv_matrix: Floats = field(default_factory=lambda: np.eye(2, 3))

    def uvs(self, stored: Floats) -> Floats:
        """glTF's v runs down."""
        moved = stored @ self.uv_matrix[:, :2].T + self.uv_matrix[:, 2]
        return np.asarray(moved * [1, -1] + [0, 1])


class Surfaces:
    """Reads each material and picture once, when a primitive first needs it."""

    def __init__(self, file: GltfFile) -> None:
        self._file = file
        self._surfaces: dict[tuple[int | None, bool], Surface] = {}
        self._pictures: dict[int, Tensor | None] = {}
        self._textures: dict[tuple[object, ...], Tensor] = {}

    def of(self, primitive: Json) -> Surface:
        index = primitive.get("material")
        if (index, True) not in self._surfaces:
            self._surfaces[index, True] = (
                Surface(Material()) if index is None else self._read(index)
            )
        whole = self._surfaces[index, True]
        if whole.material.texture is None or f"TEXCOORD_{whole.uv_set}" in primitive["attributes"]:
            return whole
        if (index, False) not in self._surfaces:
            warn(f"{self._file.path}: some textured faces have no UVs; using their plain colour")
            plain = replace(whole.material, texture=None)
            self._surfaces[index, False] = Surface(plain, plain.color)
        return self._surfaces[index, False]

    def _read(self, index: int) -> Surface:
        entry = self._file.item("materials", index)
        pbr, extensions = entry.get("pbrMetallicRoughness", {}), entry.get("extensions", {})
        matte = entry.get("name", "").endswith(MATTE) or "KHR_materials_unlit" in extensions
        older = extensions.get("KHR_materials_pbrSpecularGlossiness")
        if older is not None and not pbr:
            factor, use, matte = older.get("diffuseFactor"), older.get("diffuseTexture"), True
        else:
            factor, use = pbr.get("baseColorFactor"), pbr.get("baseColorTexture")
        material = Material(torch.tensor((factor or [1, 1, 1])[:3], dtype=torch.float32))
        if not matte and "metallicRoughnessTexture" not in pbr:
            roughness, metalness = (
                torch.tensor(float(pbr.get(key, 1)))
                for key in ("roughnessFactor", "metallicFactor")
            )
            material = replace(material, roughness=roughness, metalness=metalness)
        return (use and self._textured(material, use)) or Surface(material, material.color)

    def _textured(self, material: Material, use: Json) -> Surface | None:
        entry = self._file.item("textures", use["index"])
        source = entry.get("extensions", {}).get("EXT_texture_webp", entry).get("source")
        if source not in self._pictures:
            self._pictures[source] = self._picture(source)
        if (texture := self._pictures[source]) is None:
            return None
        sampler = self._file.item("samplers", entry["sampler"]) if "sampler" in entry else {}
        wraps = [sampler.get(key, REPEAT) for key in ("wrapS", "wrapT")]
        mirrored = [wrap == MIRRORED_REPEAT for wrap in wraps]
        if (key := (source, *mirrored, *material.color.tolist())) not in self._textures:
            for axis in (axis for axis, flag in zip((1, 0), mirrored, strict=True) if flag):
                texture = torch.cat([texture, texture.flip(axis)], axis)
            self._textures[key] = texture * material.color
        change = use.get("extensions", {}).get("KHR_texture_transform", {})
        cos, sin = (wave(change.get("rotation", 0)) for wave in (math.cos, math.sin))
        linear = np.array([[cos, sin], [-sin, cos]]) * change.get("scale", 1)
        matrix = np.column_stack([linear, change.get("offset", [0, 0])])
        u, v = (wrap == CLAMP_TO_EDGE for wrap in wraps)
        return Surface(
            replace(material, texture=self._textures[key], clamp=u if u == v else (u, v)),
            uv_set=change.get("texCoord", use.get("texCoord", 0)),
            uv_matrix=matrix / (1 + np.array(mirrored))[:, None],
        )

    def _picture(self, index: int | None) -> Tensor | None:
        file = self._file
        if index is None:
            warn(f"{file.path}: a texture has no PNG, JPEG or WebP picture; using the plain colour")
            return None
        entry = file.item("images", index)
        found = file.locate(entry["uri"]) if "uri" in entry else file.view(entry["bufferView"])
        if found is None:
            warn(f"{file.path}: texture '{entry['uri']}' not found; using the plain colour")
            return None
        if isinstance(found, Path):
            return read_texture(found)
        try:
            return as_texture(open_picture(io.BytesIO(found)).pixels("color", upright=False))
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"images[{index}]: {error}") from error
