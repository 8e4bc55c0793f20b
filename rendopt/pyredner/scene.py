"""redner's scene classes. They only hold tensors, which are read anew at each render."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from .camera import Camera


@dataclass(eq=False)
class Texture:
    """A constant or a mipmapped image, which repeats. UV (0, 0) is the image's top left."""

    texels: Tensor
    """The linear values: (channels,) for a constant, or (H, W, channels)."""
    uv_scale: Tensor | None = None
    """The (2,) factor on the UVs, by default 1."""

    def __post_init__(self) -> None:
        if self.uv_scale is None:
            self.uv_scale = torch.ones(2)

    @property
    def device(self) -> torch.device:
        """The device of the texels."""
        return self.texels.device


@dataclass(eq=False)
class Material:
    """A surface's textures. Each may be given, or assigned later, as a `Texture` or a tensor."""

    diffuse_reflectance: Any = None
    specular_reflectance: Any = None
    roughness: Any = None
    generic_texture: Any = None
    normal_map: Any = None
    two_sided: bool = False
    use_vertex_color: bool = False
    """Whether the shape's vertex colours replace `diffuse_reflectance`."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "specular_reflectance":
            self.compute_specular_lighting = value is not None
        if value is None and name in ("diffuse_reflectance", "specular_reflectance", "roughness"):
            value = torch.ones(1) if name == "roughness" else torch.zeros(3)
        super().__setattr__(name, Texture(value) if isinstance(value, Tensor) else value)


@dataclass(eq=False)
class Object:
    """A triangle mesh, with the fields of `Shape`, that holds its material and may emit light."""

    vertices: Tensor
    indices: Tensor
    material: Material
    light_intensity: Tensor | None = None
    """The (3,) emitted radiance, which makes the object an area light."""
    light_two_sided: bool = False
    uvs: Tensor | None = None
    normals: Tensor | None = None
    uv_indices: Tensor | None = None
    normal_indices: Tensor | None = None
    colors: Tensor | None = None


@dataclass(eq=False)
class Shape:
    """A triangle mesh that names its material by an index into the scene's list."""

    vertices: Tensor
    """The float32 (V, 3) positions, in world space."""
    indices: Tensor
    """The int32 (F, 3) vertex indices of the triangles."""
    material_id: int
    uvs: Tensor | None = None
    """The (N, 2) texture coordinates, indexed by `uv_indices` or else by `indices`."""
    normals: Tensor | None = None
    """The (M, 3) shading normals, indexed by `normal_indices` or else by `indices`."""
    uv_indices: Tensor | None = None
    normal_indices: Tensor | None = None
    colors: Tensor | None = None
    """The linear (V, 3) vertex colours."""


@dataclass(eq=False)
class AreaLight:
    """Makes the scene's shape `shape_id` emit the (3,) radiance `intensity` in path tracing."""

    shape_id: int
    intensity: Tensor
    two_sided: bool = False
    directly_visible: bool = True


@dataclass(eq=False)
class EnvironmentMap:
    """Distant light for path tracing, from an (H, W, 3) latitude-longitude tensor or `Texture`."""

    values: Any
    env_to_world: Tensor = field(default_factory=lambda: torch.eye(4))
    directly_visible: bool = True

    def __setattr__(self, name: str, value: Any) -> None:
        wrap = name == "values" and isinstance(value, Tensor)
        super().__setattr__(name, Texture(value) if wrap else value)


class Scene:
    """A camera with either `objects`, or `shapes`, `materials` and `area_lights`.

    The camera and the materials are shared with the caller. Each object's tensors are taken as
    they are now, so assigning a new tensor to an object needs a new scene.
    """

    def __init__(
        self,
        camera: Camera,
        shapes: list[Shape] | None = None,
        materials: list[Material] | None = None,
        area_lights: list[AreaLight] | None = None,
        objects: list[Object] | None = None,
        envmap: EnvironmentMap | None = None,
    ) -> None:
        if objects is not None:
            ids = {m: k for k, m in enumerate(dict.fromkeys(o.material for o in objects))}
            shapes, materials, area_lights = [], list(ids), []
            for index, o in enumerate(objects):
                attributes = o.uvs, o.normals, o.uv_indices, o.normal_indices, o.colors
                shapes.append(Shape(o.vertices, o.indices, ids[o.material], *attributes))
                if o.light_intensity is not None:
                    area_lights.append(AreaLight(index, o.light_intensity, o.light_two_sided))
        self.camera = camera
        self.shapes = shapes or []
        self.materials = materials or []
        self.area_lights = area_lights or []
        self.envmap = envmap
