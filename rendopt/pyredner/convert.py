"""Converts redner's scenes to rendopt's core types, and to requests for the redner worker."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d
from torch.utils.weak import WeakIdKeyDictionary

from ..errors import InputError
from ..rendering.redner.describe import flip_v
from ..scene.camera import Camera as CoreCamera
from ..scene.instance import SceneObject
from ..scene.material import Material as CoreMaterial
from ..scene.mesh import Mesh
from ..scene.scene import Scene as CoreScene
from ..scene.settings import RenderSettings
from .camera import Camera, camera_type
from .scene import Material, Object, Scene, Shape, Texture

MAX_MIP_LEVELS = 8
"""The most levels that redner gives a mipmap, the texture itself included."""

_CACHE: Any = WeakIdKeyDictionary()
"""What has been derived from each tensor, for as long as that tensor lives.

Scripts build a new `Scene` at every step from mostly the same tensors. With this cache the
rasteriser sees the same tensors too, and so can keep what it has derived from them.
"""


def _cached(source: Tensor, key: Hashable, make: Callable[[], Any]) -> Any:
    """Return `make()`, computed once for each key and each in-place version of `source`.

    The result must not refer to `source`, or neither would ever be freed.
    """
    if source.is_inference() or source.requires_grad:
        return make()
    version, derived = _CACHE.get(source, (None, None))
    if version != source._version:
        derived = {}
        _CACHE[source] = source._version, derived
    if key not in derived:
        with torch.inference_mode(False):
            derived[key] = make()
    return derived[key]


def uv_attribute(shape: Shape | Object) -> tuple[Tensor, Tensor]:
    """Return (N, 2) UVs and their (F, 3) indices. redner's default is one triangle for all."""
    faces = shape.indices
    if shape.uvs is not None:
        return shape.uvs, faces if shape.uv_indices is None else shape.uv_indices
    uvs = _cached(faces, "uvs", lambda: faces.new_tensor([[0, 0], [1, 0], [1, 1]]).float())
    return uvs, _cached(faces, "uv_faces", lambda: torch.arange(3).to(faces).expand_as(faces))


def _mip_levels(texels: Tensor) -> tuple[Tensor, ...]:
    """Build the coarser levels of an (H, W, C) texture as redner does.

    Each level is averaged with its next texels along both axes, wrapping round, and then halved.
    """
    levels = [texels.permute(2, 0, 1)]
    while len(levels) < MAX_MIP_LEVELS and max(levels[-1].shape[1:]) > 1:
        blurred = levels[-1] + levels[-1].roll(-1, dims=1)
        blurred = blurred + blurred.roll(-1, dims=2)
        half: Any = [max(1, n // 2) for n in blurred.shape[1:]]
        levels.append(adaptive_avg_pool2d(blurred, half) / 4)
    return tuple(level.permute(1, 2, 0) for level in levels[1:])


def to_core_mesh(shape: Shape | Object, vertices: Tensor, material: Material) -> Mesh:
    """Convert a shape and its material's albedo to a mesh with new (V, 3) positions."""
    device = vertices.device
    albedo = material.diffuse_reflectance
    texels = albedo.texels.to(vertices)
    constant = texels.ndim == 1

    def indices(faces: Tensor) -> Any:
        return _cached(faces, device, lambda: faces.to(device, torch.int64, copy=True))

    fields: dict[str, Any] = {}
    if shape.uvs is not None or texels.ndim == 3:
        uvs, uv_faces = uv_attribute(shape)
        scale = (1.0, 1.0) if constant or albedo.uv_scale is None else (*albedo.uv_scale.tolist(),)
        fields["uvs"] = _cached(
            uvs, (device, scale), lambda: flip_v(uvs.to(vertices) * vertices.new_tensor(scale))
        )
        fields["uv_faces"] = indices(uv_faces)
    if material.use_vertex_color:
        converted = CoreMaterial(vertices.new_zeros(3))
        fields["colors"] = None if shape.colors is None else shape.colors.to(vertices)
    elif constant:
        converted = CoreMaterial(texels)
    else:
        mips = _cached(albedo.texels, device, lambda: _mip_levels(texels))
        converted = CoreMaterial(vertices.new_ones(3), texels, mips=mips)
    return Mesh(vertices, indices(shape.indices), materials=(converted,), **fields)


def to_core_scene(scene: Scene, settings: RenderSettings, device: torch.device) -> CoreScene:
    """Convert a scene, with its vertices moved into camera space.

    rendopt's cameras are rigid, while redner's matrices may scale, shear or mirror. Applying them
    to the vertices instead lets any of them work, with gradients.
    """
    if not scene.shapes:
        raise InputError("the scene has no objects")
    camera, camera_from_world = _to_core_camera(scene.camera)
    linear = camera_from_world[:, :3].T.float().to(device)
    offset = camera_from_world[:, 3].float().to(device)
    objects = {}
    for index, shape in enumerate(scene.shapes):
        vertices = torch.addmm(offset, shape.vertices.to(offset), linear)
        mesh = to_core_mesh(shape, vertices, scene.materials[shape.material_id])
        objects[str(index)] = SceneObject(mesh)
    cache = _cached(scene.shapes[0].indices, ("cache", device), dict)
    return CoreScene(objects, [camera], settings, device, cache=cache)


def _to_core_camera(camera: Camera) -> tuple[CoreCamera, Tensor]:
    """Return an OpenCV camera at the origin, and the (3, 4) matrix from the world to its space."""
    height, width = camera.resolution
    top, left, bottom, right = camera.viewport or (0, 0, height, width)
    top, left, bottom, right = max(top, 0), max(left, 0), min(bottom, height), min(right, width)
    orthographic = camera.camera_type == camera_type.orthographic
    screen = camera.intrinsic_mat.double().cpu()
    if orthographic:  # Its rays start at K⁻¹ (x, y, 0), so the principal point plays no part.
        screen = torch.block_diag(screen[:2, :2], screen.new_ones(1, 1))
    zoom = float(screen.detach()[0, :2].norm())
    focal = zoom * width / 2
    cx, cy = (width - 1) / 2 - left, (height - 1) / 2 - top
    K = screen.new_tensor([[focal, 0, cx], [0, focal, cy], [0, 0, 1]])
    screen_from_world = screen @ torch.linalg.inv(camera.pose.double().cpu())[:3]
    core = CoreCamera(K, torch.eye(3), torch.zeros(3), right - left, bottom - top, orthographic)
    return core, screen_from_world * screen.new_tensor([[1 / zoom], [-1 / zoom], [1]])


def to_request(scene: Scene) -> dict[str, Any]:
    """Describe a scene for `bridge.render`, by the keyword arguments of real pyredner's classes."""
    camera = scene.camera
    names = ["intrinsic_mat", "distortion_params", "resolution", "viewport"]
    names += ["position", "look_at", "up"] if camera.cam_to_world is None else ["cam_to_world"]
    projection = {"camera_type": camera.camera_type.name, "clip_near": float(camera.clip_near)}
    return {
        "camera": {name: getattr(camera, name) for name in names} | projection,
        "shapes": [_arguments(shape) for shape in scene.shapes],
        "materials": [_arguments(material) for material in scene.materials],
        "area_lights": [_arguments(light) for light in scene.area_lights],
        "envmap": scene.envmap and _arguments(scene.envmap),
    }


def _arguments(part: Any) -> dict[str, Any]:
    """Return the keyword arguments that make a shape, material, light or texture in pyredner."""
    arguments = {k: _arguments(v) if isinstance(v, Texture) else v for k, v in vars(part).items()}
    if not arguments.pop("compute_specular_lighting", True):
        arguments["specular_reflectance"] = None
    return arguments
