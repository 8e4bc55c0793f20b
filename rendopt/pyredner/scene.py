"""redner's scene classes. They only hold tensors, which are read at each render."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .camera import Camera

TEXTURES = (
    "diffuse_reflectance",
    "specular_reflectance",
    "roughness",
    "generic_texture",
    "normal_map",
)


@dataclass(eq=False)
class Texture:
    texels: Tensor
    """(channels,) for a constant, or (H, W, channels)."""
    uv_scale: Tensor | None = None

    def __post_init__(self) -> None:
        if self.uv_scale is None:
            self.uv_scale = torch.ones(2)

    @property
    def device(self) -> torch.device:
        return self.texels.device


@dataclass(eq=False)
class Material:
    """Each texture may be given, or assigned later, as a plain tensor."""

    diffuse_reflectance: Any = None
    specular_reflectance: Any = None
    roughness: Any = None
    generic_texture: Any = None
    normal_map: Any = None
    two_sided: bool = False
    use_vertex_color: bool = False

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "specular_reflectance":
            self.compute_specular_lighting = value is not None
        if value is None and name in TEXTURES[:3]:
            value = torch.ones(1) if name == "roughness" else torch.zeros(3)
        super().__setattr__(name, Texture(value) if isinstance(value, Tensor) else value)


@dataclass(eq=False)
class Object:
    vertices: Tensor
    indices: Tensor
    material: Material
    light_intensity: Tensor | None = None
    light_two_sided: bool = False
    uvs: Tensor | None = None
    normals: Tensor | None = None
    uv_indices: Tensor | None = None
    normal_indices: Tensor | None = None
    colors: Tensor | None = None


@dataclass(eq=False)
class Shape:
    vertices: Tensor
    indices: Tensor
    material_id: int
    uvs: Tensor | None = None
    normals: Tensor | None = None
    uv_indices: Tensor | None = None
    normal_indices: Tensor | None = None
    colors: Tensor | None = None


@dataclass(eq=False)
class AreaLight:
    shape_id: int
    intensity: Tensor
    two_sided: bool = False
    directly_visible: bool = True


@dataclass(eq=False)
class EnvironmentMap:
    values: Any
    env_to_world: Tensor = field(default_factory=lambda: torch.eye(4))
    directly_visible: bool = True

    def __setattr__(self, name: str, value: Any) -> None:
        wrap = name == "values" and isinstance(value, Tensor)
        super().__setattr__(name, Texture(value) if wrap else value)


class Scene:
    """It shares its camera and materials, but takes each object's tensors as they are now."""

    def __init__(
        self,
        camera: Camera,
        shapes: list[Shape] | None = None,
        materials: list[Material] | None = None,
        area_lights: list[AreaLight] | None = None,
        objects: list[Object] | None = None,
        envmap: EnvironmentMap | None = None,
    ) -> None:
        self.camera, self.envmap = camera, envmap
        self.shapes, self.materials, self.area_lights = (
            shapes or [],
            materials or [],
            area_lights or [],
        )
        if objects is None:
            return
        numbers = {m: k for k, m in enumerate(dict.fromkeys(o.material for o in objects))}
        self.materials = list(numbers)
        self.shapes = [
            Shape(
                o.vertices,
                o.indices,
                numbers[o.material],
                o.uvs,
                o.normals,
                o.uv_indices,
                o.normal_indices,
                o.colors,
            )
            for o in objects
        ]
        self.area_lights = [
            AreaLight(index, o.light_intensity, o.light_two_sided)
            for index, o in enumerate(objects)
            if o.light_intensity is not None
        ]
