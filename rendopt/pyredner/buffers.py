"""redner's G-buffer channels, from rendopt's rasteriser."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..geometry.normals import face_normals
from ..rendering.lighting import unit
from ..rendering.raster.fragments import Fragments
from ..rendering.render import rasterize, render
from ..scene.settings import RenderSettings
from .camera import camera_type
from .convert import scene_of, uv_table
from .scene import Material, Scene, Shape, Texture

TEXTURE_CHANNELS = ("specular_reflectance", "roughness", "generic_texture")
Table = tuple[Tensor, Tensor]
"""Rows of values, and the three rows of each face."""


class Buffers:
    def __init__(self, scene: Scene, settings: RenderSettings, device: torch.device) -> None:
        self.scene, self.settings, self.device = scene, settings, device
        self.converted = scene_of(scene, settings, device)

    @cached_property
    def fragments(self) -> Fragments:
        return rasterize(self.converted)

    def images(self, channels: list[str]) -> Tensor:
        """(H, W, C): the channels side by side, premultiplied."""
        found = {name: self._texture(name) for name in channels if name in TEXTURE_CHANNELS}
        listed = [name for name in channels if name not in (*found, "alpha")]
        if listed in ([], ["diffuse_reflectance"]):  # The common case needs no list of samples.
            rendering = render(self.converted)
            found["diffuse_reflectance"], mask = rendering.color[0], rendering.mask
        for name in listed if "diffuse_reflectance" not in found else ():
            image, mask = self.fragments.resolve(self.values(name))
            found[name] = image[0]
        found["alpha"] = mask[0, ..., None]
        return (
            found[channels[0]]
            if len(channels) == 1
            else torch.cat([found[name] for name in channels], dim=-1)
        )

    def values(self, channel: str) -> Tensor:
        """One channel at every covered sample."""
        if channel == "diffuse_reflectance":
            return self.fragments.albedo
        if channel == "depth":
            placement = self.scene.camera.placement.to(self.device)
            offset = self.values("position") - placement[:3, 3]
            if self.scene.camera.camera_type == camera_type.orthographic:
                return offset @ unit(placement[:3, 2])[:, None]
            return offset.square().sum(1, keepdim=True).sqrt()
        tables, faces, start = [], [], 0
        for index, shape in enumerate(self.scene.shapes):
            table, rows = self._table(channel, index, shape)
            tables.append(table.to(self.device))
            faces.append(rows.to(self.device) + start)
            start += len(table)
        values = self.fragments.interpolate(torch.cat(tables), torch.cat(faces))
        if channel == "geometry_normal":  # redner turns it to the side of the shading normal.
            values = values * (values * self.values("shading_normal")).sum(1, keepdim=True).sign()
        return unit(values) if channel.endswith("normal") else values

    def _table(self, channel: str, index: int, shape: Shape) -> Table:
        vertices, faces = shape.vertices, shape.indices
        if channel == "position":
            return vertices, faces
        if channel == "uv":
            return uv_table(shape)
        if channel == "vertex_color":
            return torch.zeros_like(vertices) if shape.colors is None else shape.colors, faces
        if channel == "barycentric_coordinates":
            return torch.eye(3)[:, 1:], torch.arange(3).expand(len(faces), 3)
        if channel == "shading_normal" and shape.normals is not None:
            return shape.normals, faces if shape.normal_indices is None else shape.normal_indices
        each_face = torch.arange(len(faces))[:, None]
        if channel.endswith("normal"):
            return unit(face_normals(vertices, faces)), each_face.expand(-1, 3)
        number: Any = {
            "triangle_id": each_face,
            "shape_id": index,
            "material_id": shape.material_id,
        }[channel]
        return torch.zeros(len(faces), 1) + number, each_face.expand(-1, 3)

    def _texture(self, name: str) -> Tensor:
        """A material's texture, shown as albedo three channels at a time."""
        textures = [getattr(material, name) for material in self.scene.materials]
        count = max((texture.texels.shape[-1] for texture in textures if texture), default=0)

        def paint(first: int) -> Callable[[Material], Texture]:
            def three(material: Material) -> Texture:
                texture = getattr(material, name) or Texture(torch.zeros(1))
                texels = texture.texels[..., first : first + 3]
                return Texture(pad(texels, (0, 3 - texels.shape[-1])), texture.uv_scale)

            return three

        scenes = (
            scene_of(self.scene, self.settings, self.device, paint(k))
            for k in range(0, max(count, 1), 3)
        )
        return torch.cat([render(scene).color[0] for scene in scenes], dim=-1)[..., :count]
