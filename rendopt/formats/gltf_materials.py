"""Reads glTF's materials: base colour, roughness, metalness, and the base colour's texture."""

import io
import math
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, warn
from ..geometry.topology import Floats
from ..scene.material import Material
from .decoders import open_image
from .gltf_file import GltfFile, Json
from .images import read_texture, to_linear_rgb

REPEAT, CLAMP_TO_EDGE, MIRRORED_REPEAT = 10497, 33071, 33648
"""glTF's codes for the wrap modes of a sampler."""
MATTE_SUFFIX = " (matte)"
"""Ends the name of a material without a specular highlight, which core glTF cannot express."""


@dataclass(frozen=True)
class MaterialBinding:
    """A material, and what a primitive's vertex attributes need in order to be used with it."""

    material: Material
    tint: Tensor = field(default_factory=lambda: torch.ones(3))
    """The linear (3,) factor on vertex colours: the base colour, unless the texture carries it."""
    uv_set: int = 0
    """The n of the attribute `TEXCOORD_n` that the texture uses."""
    uv_matrix: Floats = field(default_factory=lambda: np.eye(2, 3))
    """The (2, 3) affine texture transform, in glTF's UV space."""

    def transform_uvs(self, stored: Floats) -> Floats:
        """Apply the texture transform to (V, 2) UVs, and flip v, which runs down in glTF."""
        moved = stored @ self.uv_matrix[:, :2].T + self.uv_matrix[:, 2]
        return np.asarray(moved * [1, -1] + [0, 1])


class MaterialReader:
    """Reads each material and image once, when a primitive first needs it."""

    def __init__(self, file: GltfFile) -> None:
        self._file = file
        self._bindings: dict[int | None, MaterialBinding] = {None: MaterialBinding(Material())}
        self._untextured: dict[int | None, MaterialBinding] = {}
        self._image = cache(partial(_read_image, file))
        self._textures: dict[tuple[object, ...], Tensor] = {}

    def binding(self, primitive: Json) -> MaterialBinding:
        """Return a primitive's material, without its texture if the primitive lacks the UVs."""
        index = primitive.get("material")
        if index not in self._bindings:
            self._bindings[index] = self._read_material(primitive["material"])
        full = self._bindings[index]
        if full.material.texture is None or f"TEXCOORD_{full.uv_set}" in primitive["attributes"]:
            return full
        if index not in self._untextured:
            warn(f"{self._file.path}: some textured faces have no UVs; using their plain colour")
            plain = replace(full.material, texture=None)
            self._untextured[index] = MaterialBinding(plain, plain.color)
        return self._untextured[index]

    def _read_material(self, index: int) -> MaterialBinding:
        entry = self._file.item("materials", index)
        pbr = entry.get("pbrMetallicRoughness", {})
        extensions = entry.get("extensions", {})
        matte = entry.get("name", "").endswith(MATTE_SUFFIX) or "KHR_materials_unlit" in extensions
        source, name = pbr, "baseColor"
        legacy = extensions.get("KHR_materials_pbrSpecularGlossiness")
        if legacy is not None and not pbr:
            source, name = legacy, "diffuse"
        color = torch.tensor((source.get(f"{name}Factor") or [1, 1, 1])[:3], dtype=torch.float32)
        material = Material(color)
        if not matte and source is pbr and "metallicRoughnessTexture" not in pbr:
            roughness = torch.tensor(float(pbr.get("roughnessFactor", 1)))
            metalness = torch.tensor(float(pbr.get("metallicFactor", 1)))
            material = Material(color, roughness=roughness, metalness=metalness)
        info = source.get(f"{name}Texture")
        return (info and self._with_texture(material, info)) or MaterialBinding(material, color)

    def _with_texture(self, material: Material, info: Json) -> MaterialBinding | None:
        """Add the texture of a `textureInfo` to a material, or return None if it has no image.

        The base colour is multiplied into the texels. Mirrored repeat becomes plain repeat of the
        image beside its mirror image, with the UVs halved.
        """
        entry = self._file.item("textures", info["index"])
        source = entry.get("extensions", {}).get("EXT_texture_webp", entry).get("source")
        if (texture := self._image(source)) is None:
            return None
        sampler = self._file.item("samplers", entry["sampler"]) if "sampler" in entry else {}
        wraps = [sampler.get(key, REPEAT) for key in ("wrapS", "wrapT")]
        periods = np.array([2 if wrap == MIRRORED_REPEAT else 1 for wrap in wraps])
        key = (source, *periods, *material.color.tolist())
        if key not in self._textures:
            texture = torch.cat([texture, texture.flip(1)], 1) if periods[0] == 2 else texture
            texture = torch.cat([texture, texture.flip(0)], 0) if periods[1] == 2 else texture
            self._textures[key] = texture * material.color
        transform = info.get("extensions", {}).get("KHR_texture_transform", {})
        cos, sin = math.cos(transform.get("rotation", 0)), math.sin(transform.get("rotation", 0))
        linear = np.array([[cos, sin], [-sin, cos]]) * transform.get("scale", 1)
        matrix = np.column_stack([linear, transform.get("offset", [0, 0])])
        u, v = (wrap == CLAMP_TO_EDGE for wrap in wraps)
        textured = replace(material, texture=self._textures[key], clamp=u if u == v else (u, v))
        uv_set = transform.get("texCoord", info.get("texCoord", 0))
        return MaterialBinding(textured, uv_set=uv_set, uv_matrix=matrix / periods[:, None])


def _read_image(file: GltfFile, index: int | None) -> Tensor | None:
    """Decode an image as linear (H, W, 3), or warn and return None if it is missing."""
    if index is None:
        warn(f"{file.path}: a texture has no PNG, JPEG or WebP picture; using the plain colour")
        return None
    entry = file.item("images", index)
    found = file.resolve(entry["uri"]) if "uri" in entry else file.view(entry["bufferView"])
    if found is None:
        warn(f"{file.path}: texture '{entry['uri']}' not found; using the plain colour")
        return None
    if isinstance(found, Path):
        return read_texture(found)
    try:
        return to_linear_rgb(open_image(io.BytesIO(found)).pixels("color", upright=False))
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"images[{index}]: {error}") from error
