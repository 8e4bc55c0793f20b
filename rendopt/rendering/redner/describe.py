"""A rendopt scene in redner's terms. All of redner's conventions are converted here."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...errors import InputError
from ...scene import rotations
from ...scene.lights import Light
from ...scene.mesh import Material
from ...scene.scene import Scene
from ..lighting import DIELECTRIC_REFLECTANCE, LEAST_ROUGHNESS
from ..viewport import Viewport

SCENE_SIZE = 10.0
"""redner loses hits that are nearer than a fixed 0.001, so every scene is sent at this size."""


@dataclass(frozen=True)
class Units:
    centre: Tensor
    scale: float

    @classmethod
    def of(cls, scene: Scene) -> Self:
        return cls(scene.bounds.mean(0).float(), SCENE_SIZE / scene.size)

    def sent(self, points: Tensor) -> Tensor:
        return (points - self.centre) * self.scale

    def received(self, premultiplied: Tensor, mask: Tensor) -> Tensor:
        return premultiplied / self.scale + mask[..., None] * self.centre


def flipped(uvs: Tensor) -> Tensor:
    """Between redner's UVs, which start at a texture's top left, and rendopt's."""
    return torch.stack([uvs[:, 0], 1 - uvs[:, 1]], dim=1)


def cameras(viewport: Viewport, units: Units) -> list[dict[str, Any]]:
    """redner's camera has y up, and its screen runs from -1 to 1 across, with y up."""
    width, height = viewport.width, viewport.height
    to_screen = [[2 / width, 0, 1 / width - 1], [0, -2 / width, (height - 1) / width], [0, 0, 1]]
    flip = viewport.poses.new_tensor([1, -1, 1])
    described = []
    for intrinsics, pose in zip(viewport.intrinsics, viewport.poses, strict=True):
        matrix, axes = pose.new_tensor(to_screen) @ intrinsics * flip, pose[:3, :3].T * flip
        position = -pose[:3, :3].T @ pose[:3, 3]
        if viewport.orthographic:
            # Its rays ignore the principal point, so the camera moves instead.
            position = position - axes[:, :2] @ torch.linalg.solve(matrix[:2, :2], matrix[:2, 2])
            matrix = torch.block_diag(matrix[:2, :2] / units.scale, matrix[2:, 2:])
        described.append(
            {
                "cam_to_world": rotations.affine(axes, units.sent(position)),
                "intrinsic_mat": matrix,
                "resolution": (height, width),
                "camera_type": "orthographic" if viewport.orthographic else "perspective",
            }
        )
    return described


def contents(scene: Scene, units: Units, traced: bool) -> dict[str, Any]:
    """Everything but the camera. Objects are split by material, since a shape has one."""
    shapes: list[dict[str, Any]] = []
    materials: list[dict[str, Any]] = []
    for name, placed in scene.objects.items():
        mesh, (own, colors) = placed.mesh, scene.look(name)
        tables = {
            "vertices": units.sent(scene.vertices(name)),
            "normals": normalize(scene.normals(name)),
            "colors": colors,
        }
        indices = {"indices": mesh.faces, "normal_indices": mesh.shading_normals.faces}
        if mesh.uvs is not None and mesh.uv_faces is not None:
            tables["uvs"] = flipped(mesh.uvs)
            indices["uv_indices"] = mesh.uv_faces
        for index, material in enumerate(own):
            if material.texture is not None and (any(material.clamps) or colors is not None):
                raise InputError(
                    f"redner cannot clamp a texture or tint it by vertex, as '{name}' needs"
                )
            if (chosen := mesh.material_indices == index).any():
                rows = {
                    key: faces[chosen] if len(own) > 1 else faces for key, faces in indices.items()
                }
                shapes.append(tables | rows | {"material_id": len(materials)})
                materials.append(
                    _material(material, traced) | {"use_vertex_color": colors is not None}
                )
    lights = scene.lighting() if traced else []
    area_lights = []
    for light in (light for light in lights if light.type == "area"):
        area_lights.append({"shape_id": len(shapes), "intensity": light.intensity})
        faces = torch.tensor([[0, 1, 2], [0, 2, 3]])
        shapes.append(
            {
                "vertices": units.sent(_square(light)),
                "indices": faces,
                "material_id": len(materials),
            }
        )
        materials.append({"diffuse_reflectance": {"texels": torch.zeros(3)}})
    envmap = _environment([light for light in lights if light.type != "area"])
    return {"shapes": shapes, "materials": materials, "area_lights": area_lights, "envmap": envmap}


def _material(material: Material, traced: bool) -> dict[str, Any]:
    base = material.color if material.texture is None else material.texture
    channels = {"diffuse_reflectance": base}
    if not traced:  # No light is traced, so this channel is free to carry the finish to `lit`.
        channels["specular_reflectance"] = material.finish
    elif material.glossy:
        roughness, metalness, _ = material.finish
        channels = {
            "diffuse_reflectance": base * (1 - metalness) * (1 - DIELECTRIC_REFLECTANCE),
            "specular_reflectance": base * metalness + DIELECTRIC_REFLECTANCE * (1 - metalness),
            # Its Phong lobe is as wide as a GGX one of alpha, glTF's roughness squared, at alpha².
            "roughness": roughness.clamp_min(LEAST_ROUGHNESS).pow(4)[None],
        }
    return {name: {"texels": texels, "area_mips": True} for name, texels in channels.items()} | {
        "two_sided": True
    }


def _square(light: Light) -> Tensor:
    """An area light's corners, wound so that it shines along its direction."""
    ahead = normalize(light.direction, dim=0)
    across = normalize(
        torch.linalg.cross(torch.eye(3).to(ahead)[ahead.abs().argmin()], ahead), dim=0
    )
    axes = torch.stack([across, torch.linalg.cross(ahead, across)]) * (light.size / 2)
    return light.position + ahead.new_tensor([[-1, -1], [1, -1], [1, 1], [-1, 1]]) @ axes


def _environment(lights: list[Light]) -> dict[str, Any] | None:
    """Environment maps and ambient light, as one map that lights the scene but is not seen."""
    if len({light.image.shape for light in lights if light.image is not None}) > 1:
        raise InputError("environment maps must have one size")
    if not any(light.intensity.any() for light in lights):
        return None
    terms = [
        light.intensity if light.image is None else light.intensity * light.image
        for light in lights
    ]
    radiance = torch.stack(torch.broadcast_tensors(*terms)).sum(0)
    return {
        "values": {"texels": radiance.expand(32, 64, 3) if radiance.ndim == 1 else radiance},
        "directly_visible": False,
    }
