"""A rendopt scene in redner's terms. All of redner's conventions are converted here."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...errors import InputError
from ...scene import rotations
from ...scene.lights import Light
from ...scene.material import Material
from ...scene.scene import Scene
from ..lighting import DIELECTRIC_REFLECTANCE, MIN_ROUGHNESS
from ..viewport import Viewport

SCENE_SIZE = 10.0
"""redner loses hits that are nearer than a fixed 0.001, so every scene is sent at this size."""


class Units:
    """The similarity between world space and the space that redner is sent."""

    def __init__(self, scene: Scene) -> None:
        self.centre = scene.bounds.mean(0).float()
        self.scale = SCENE_SIZE / scene.size

    def to_redner(self, points: Tensor) -> Tensor:
        return (points - self.centre) * self.scale

    def from_redner(self, premultiplied: Tensor, mask: Tensor) -> Tensor:
        return premultiplied / self.scale + mask[..., None] * self.centre


def flip_v(uvs: Tensor) -> Tensor:
    """Between redner's UVs, which start at a texture's top left, and rendopt's."""
    return torch.stack([uvs[:, 0], 1 - uvs[:, 1]], dim=1)


def camera(viewport: Viewport, view: int, units: Units) -> dict[str, Any]:
    """One view's camera. redner's has y up, and its screen runs from -1 to 1 across, with y up."""
    width, height = viewport.width, viewport.height
    intrinsics, pose = viewport.intrinsics[view], viewport.poses[view]
    to_screen = [[2 / width, 0, 1 / width - 1], [0, -2 / width, (height - 1) / width], [0, 0, 1]]
    flip = pose.new_tensor([1, -1, 1])
    matrix, axes = pose.new_tensor(to_screen) @ intrinsics * flip, pose[:3, :3].T * flip
    position = -pose[:3, :3].T @ pose[:3, 3]
    if viewport.orthographic:
        # Its rays ignore the principal point, so the camera moves instead.
        position = position - axes[:, :2] @ torch.linalg.solve(matrix[:2, :2], matrix[:2, 2])
        matrix = torch.block_diag(matrix[:2, :2] / units.scale, matrix[2:, 2:])
    return {
        "cam_to_world": rotations.affine(axes, units.to_redner(position)),
        "intrinsic_mat": matrix,
        "resolution": (height, width),
        "camera_type": "orthographic" if viewport.orthographic else "perspective",
    }


def contents(scene: Scene, units: Units, traced: bool) -> dict[str, Any]:
    """Everything but the camera. Objects are split by material, since a shape has one."""
    shapes: list[dict[str, Any]] = []
    materials: list[dict[str, Any]] = []
    for name, instance in scene.objects.items():
        mesh = instance.mesh
        object_materials, colors = scene.appearance(name)
        tables = {
            "vertices": units.to_redner(scene.vertices(name)),
            "normals": normalize(scene.normals(name)),
            "colors": colors,
        }
        indices = {"indices": mesh.faces, "normal_indices": mesh.shading_normals.faces}
        if mesh.uvs is not None and mesh.uv_faces is not None:
            tables["uvs"] = flip_v(mesh.uvs)
            indices["uv_indices"] = mesh.uv_faces
        for index, material in enumerate(object_materials):
            if material.texture is not None and (any(material.clamps) or colors is not None):
                problem = "redner cannot clamp a texture or tint it by vertex"
                raise InputError(f"{problem}, as '{name}' needs")
            if (chosen := mesh.material_indices == index).any():
                rows = indices if chosen.all() else {k: v[chosen] for k, v in indices.items()}
                shapes.append(tables | rows | {"material_id": len(materials)})
                by_vertex = {"use_vertex_color": colors is not None}
                materials.append(_material(material, traced) | by_vertex)
    lights = scene.current_lights() if traced else []
    area_lights = []
    for corners, radiance in filter(None, (light.emitter() for light in lights)):
        area_lights.append({"shape_id": len(shapes), "intensity": radiance})
        quad = {"vertices": units.to_redner(corners), "material_id": len(materials)}
        shapes.append(quad | {"indices": torch.tensor([[0, 1, 2], [0, 2, 3]])})
        materials.append({"diffuse_reflectance": {"texels": torch.zeros(3)}})
    envmap = _environment(lights)
    return {"shapes": shapes, "materials": materials, "area_lights": area_lights, "envmap": envmap}


def _material(material: Material, traced: bool) -> dict[str, Any]:
    base = material.color if material.texture is None else material.texture
    channels = {"diffuse_reflectance": base}
    if not traced:
        # No light is traced, so this channel is free to carry the gloss factors to `lit`.
        channels["specular_reflectance"] = material.gloss_factors
    elif material.glossy:
        roughness, metalness, _ = material.gloss_factors
        channels = {
            "diffuse_reflectance": base * (1 - metalness) * (1 - DIELECTRIC_REFLECTANCE),
            "specular_reflectance": base * metalness + DIELECTRIC_REFLECTANCE * (1 - metalness),
            # Its Phong lobe is as wide as a GGX one of alpha, glTF's roughness squared, at alpha².
            "roughness": roughness.clamp_min(MIN_ROUGHNESS).pow(4)[None],
        }
    textures = {name: {"texels": texels, "area_mips": True} for name, texels in channels.items()}
    return textures | {"two_sided": True}


def _environment(lights: list[Light]) -> dict[str, Any] | None:
    """All distant light as one environment map, which lights the scene but is not seen."""
    skies = [sky for light in lights if (sky := light.environment()) is not None]
    if len({sky.shape for sky in skies if sky.ndim == 3}) > 1:
        raise InputError("environment maps must have one size")
    if not any(sky.any() for sky in skies):
        return None
    radiance = torch.stack(torch.broadcast_tensors(*skies)).sum(0)
    texels = radiance.expand(32, 64, 3) if radiance.ndim == 1 else radiance
    return {"values": {"texels": texels}, "directly_visible": False}
