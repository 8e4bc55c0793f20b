"""Computes redner's G-buffer channels with rendopt's rasteriser."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..geometry.directions import unit
from ..geometry.normals import face_normals
from ..rendering.raster.fragments import Fragments
from ..rendering.render import rasterize, render
from ..scene.settings import RenderSettings
from .camera import camera_type
from .convert import to_core_scene, uv_attribute
from .scene import Material, Scene, Shape, Texture

TEXTURE_CHANNELS = ("specular_reflectance", "roughness", "generic_texture")
"""The channels that show a material's texture of the same name."""


class GBuffer:
    """One view of a redner scene, whose channels are computed when they are asked for.

    Channels have redner's names. Positions and normals are in world space.
    """

    def __init__(self, scene: Scene, settings: RenderSettings, device: torch.device) -> None:
        self.scene = scene
        self.core = to_core_scene(scene, settings, device)

    @cached_property
    def fragments(self) -> Fragments:
        """The samples that the scene covers."""
        return rasterize(self.core)

    def image(self, channels: list[str]) -> Tensor:
        """Render channels side by side as (H, W, C), premultiplied by coverage."""
        images = {name: self._texture_image(name) for name in channels if name in TEXTURE_CHANNELS}
        others = [name for name in channels if name not in (*images, "alpha")]
        if others in ([], ["diffuse_reflectance"]):  # The common case needs no fragment list.
            rendering = render(self.core)
            images["diffuse_reflectance"], mask = rendering.color, rendering.mask
        else:
            for name in others:
                images[name], mask = self.fragments.resolve(self.values(name))
        images["alpha"] = mask[..., None]
        wanted = [images[name][0] for name in channels]
        return wanted[0] if len(wanted) == 1 else torch.cat(wanted, dim=-1)

    def values(self, channel: str) -> Tensor:
        """Compute one channel at every covered sample, as (samples, C)."""
        device = self.core.device
        if channel == "diffuse_reflectance":
            return self.fragments.albedo
        if channel == "depth":  # redner's depth is the distance along the ray, not z.
            pose = self.scene.camera.pose.to(device)
            offset = self.values("position") - pose[:3, 3]
            if self.scene.camera.camera_type == camera_type.orthographic:
                return offset @ unit(pose[:3, 2])[:, None]
            return offset.square().sum(1, keepdim=True).sqrt()
        tables, faces = [], []
        start = 0
        for index, shape in enumerate(self.scene.shapes):
            table, indices = _attribute(channel, index, shape)
            tables.append(table.to(device))
            faces.append(indices.to(device) + start)
            start += len(table)
        values = self.fragments.interpolate(torch.cat(tables), torch.cat(faces))
        if channel == "geometry_normal":  # redner turns it to the side of the shading normal.
            values = values * (values * self.values("shading_normal")).sum(1, keepdim=True).sign()
        return unit(values) if channel.endswith("normal") else values

    def _texture_image(self, name: str) -> Tensor:
        """Render the materials' textures of one name as (1, H, W, C).

        The rasteriser only textures the albedo, so this takes a render for every three channels.
        """
        textures = [getattr(material, name) for material in self.scene.materials]
        count = max((texture.texels.shape[-1] for texture in textures if texture), default=0)
        images = []
        for first in range(0, max(count, 1), 3):
            materials = [_as_albedo(t or Texture(torch.zeros(1)), first) for t in textures]
            scene = Scene(self.scene.camera, self.scene.shapes, materials)
            images.append(render(to_core_scene(scene, self.core.settings, self.core.device)).color)
        return torch.cat(images, dim=-1)[..., :count]


def _as_albedo(texture: Texture, first: int) -> Material:
    """Make a material whose albedo is three channels of a texture, padded with zeros."""
    texels = texture.texels[..., first : first + 3]
    return Material(Texture(pad(texels, (0, 3 - texels.shape[-1])), texture.uv_scale))


def _attribute(channel: str, index: int, shape: Shape) -> tuple[Tensor, Tensor]:
    """Return what a channel interpolates over shape `index`: (N, C) values and (F, 3) indices."""
    vertices, faces = shape.vertices, shape.indices
    if channel == "position":
        return vertices, faces
    if channel == "uv":
        return uv_attribute(shape)
    if channel == "vertex_color":
        return torch.zeros_like(vertices) if shape.colors is None else shape.colors, faces
    if channel == "barycentric_coordinates":
        return torch.eye(3)[:, 1:], torch.arange(3).expand(len(faces), 3)
    if channel == "shading_normal" and shape.normals is not None:
        return shape.normals, faces if shape.normal_indices is None else shape.normal_indices
    face_ids = torch.arange(len(faces))[:, None]
    if channel.endswith("normal"):
        return unit(face_normals(vertices, faces)), face_ids.expand(-1, 3)
    ids = {"triangle_id": face_ids, "shape_id": index, "material_id": shape.material_id}
    return torch.as_tensor(ids[channel]).float().expand(len(faces), 1), face_ids.expand(-1, 3)
