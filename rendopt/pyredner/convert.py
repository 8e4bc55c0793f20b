"""redner's scenes as rendopt's, and as requests to real redner."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d
from torch.utils.weak import WeakIdKeyDictionary

from ..errors import InputError
from ..rendering.redner.describe import flipped
from ..scene.camera import Camera as CoreCamera
from ..scene.instance import SceneObject
from ..scene.mesh import Material as CoreMaterial
from ..scene.mesh import Mesh
from ..scene.scene import Scene as CoreScene
from ..scene.settings import RenderSettings
from .camera import Camera, camera_type
from .scene import Material, Object, Scene, Shape, Texture

# Scripts build a new Scene at every step from mostly the same tensors. What is derived from one of
# those is kept here for as long as it lives, so the rasteriser sees the same tensors too.
_DERIVED: Any = WeakIdKeyDictionary()


def _derived(source: Tensor, key: Hashable, make: Callable[[], Any]) -> Any:
    """`make` must not return anything that refers to `source`."""
    if source.is_inference() or source.requires_grad:
        return make()
    version, kept = _DERIVED.get(source, (None, None))
    if version != source._version:
        _DERIVED[source] = source._version, (kept := {})
    if key not in kept:
        with torch.inference_mode(False):
            kept[key] = make()
    return kept[key]


def uv_table(shape: Shape | Object) -> tuple[Tensor, Tensor]:
    """UVs and their indices. Without any, each triangle gets the same corner of a texture."""
    if shape.uvs is not None:
        return shape.uvs, shape.indices if shape.uv_indices is None else shape.uv_indices
    faces = shape.indices
    corners = torch.tensor([[0.0, 0], [1, 0], [1, 1]], device=faces.device)
    made: tuple[Tensor, Tensor] = _derived(
        faces, "uvs", lambda: (corners, torch.arange(3).to(faces).expand_as(faces))
    )
    return made


def _mips(texels: Tensor) -> tuple[Tensor, ...]:
    """redner's seven coarser levels. It blurs each with its next texels before halving it."""
    levels = [texels.permute(2, 0, 1)]
    while len(levels) < 8 and max(levels[-1].shape[1:]) > 1:
        blurred = levels[-1] + levels[-1].roll(-1, dims=1)
        blurred = blurred + blurred.roll(-1, dims=2)
        half: Any = [max(1, n // 2) for n in blurred.shape[1:]]
        levels.append(adaptive_avg_pool2d(blurred, half) / 4)
    return tuple(level.permute(1, 2, 0) for level in levels[1:])


def mesh_of(shape: Shape | Object, vertices: Tensor, paint: Texture, by_vertex: bool) -> Mesh:
    """A shape at new positions, with a three-channel texture or else its vertex colours."""
    device, texels = vertices.device, paint.texels.to(vertices)

    def indices(faces: Tensor) -> Any:
        return _derived(faces, device, lambda: faces.to(device, torch.int64, copy=True))

    tables: dict[str, Any] = {}
    if shape.uvs is not None or texels.ndim == 3:
        uvs, uv_faces = uv_table(shape)
        scale = (
            (1.0, 1.0)
            if paint.uv_scale is None or texels.ndim == 1
            else tuple(paint.uv_scale.tolist())
        )
        tables["uvs"] = _derived(
            uvs, (device, scale), lambda: flipped(uvs.to(vertices) * vertices.new_tensor(scale))
        )
        tables["uv_faces"] = indices(uv_faces)
    material = (
        CoreMaterial(texels)
        if texels.ndim == 1
        else CoreMaterial(
            vertices.new_ones(3), texels, mips=_derived(paint.texels, device, lambda: _mips(texels))
        )
    )
    if by_vertex:
        material = CoreMaterial(vertices.new_zeros(3))
        tables["colors"] = None if shape.colors is None else shape.colors.to(vertices)
    return Mesh(vertices, indices(shape.indices), materials=(material,), **tables)


def scene_of(
    scene: Scene,
    settings: RenderSettings,
    device: torch.device,
    paint: Callable[[Material], Texture] | None = None,
) -> CoreScene:
    """The scene in its camera's space, so that any matrix that redner takes works, with gradients.

    Args:
        paint: Picks the texture to show in place of each material's albedo.
    """
    if not scene.shapes:
        raise InputError("the scene has no objects")
    camera, matrix = _camera(scene.camera)
    linear, offset = matrix[:, :3].T.float().to(device), matrix[:, 3].float().to(device)
    objects = {}
    for index, shape in enumerate(scene.shapes):
        material = scene.materials[shape.material_id]
        look = (
            (material.diffuse_reflectance, material.use_vertex_color)
            if paint is None
            else (paint(material), False)
        )
        vertices = torch.addmm(offset, shape.vertices.to(offset), linear)
        objects[str(index)] = SceneObject(mesh_of(shape, vertices, *look))
    cache = _derived(scene.shapes[0].indices, ("cache", device), dict)
    return CoreScene(objects, [camera], settings, device, cache=cache)


def _camera(camera: Camera) -> tuple[CoreCamera, Tensor]:
    """A camera at the origin, and the 3x4 matrix that brings the world in front of it."""
    height, width = camera.resolution
    top, left, bottom, right = camera.viewport or (0, 0, height, width)
    top, left, bottom, right = max(top, 0), max(left, 0), min(bottom, height), min(right, width)
    flat, screen = (
        camera.camera_type == camera_type.orthographic,
        camera.intrinsic_mat.double().cpu(),
    )
    if flat:  # Its rays start at K⁻¹ (x, y, 0), so the principal point plays no part.
        screen = torch.block_diag(screen[:2, :2], screen.new_ones(1, 1))
    zoom = float(screen.detach()[0, :2].norm())
    focal = zoom * width / 2
    K = screen.new_tensor(
        [[focal, 0, (width - 1) / 2 - left], [0, focal, (height - 1) / 2 - top], [0, 0, 1]]
    )
    to_camera = screen @ torch.linalg.inv(camera.placement.double().cpu())[:3]
    origin = CoreCamera(K, torch.eye(3), torch.zeros(3), right - left, bottom - top, flat)
    return origin, to_camera * screen.new_tensor([[1 / zoom], [-1 / zoom], [1]])


def described(scene: Scene) -> dict[str, Any]:
    """The scene as the keyword arguments of real pyredner's classes."""

    def arguments(part: Any) -> dict[str, Any]:
        return {k: arguments(v) if isinstance(v, Texture) else v for k, v in vars(part).items()}

    def material(own: Material) -> dict[str, Any]:
        given = arguments(own)
        return given | (
            {} if given.pop("compute_specular_lighting") else {"specular_reflectance": None}
        )

    camera = scene.camera
    lens = {
        name: getattr(camera, name)
        for name in ("intrinsic_mat", "distortion_params", "resolution", "viewport")
    }
    placing = ("position", "look_at", "up") if camera.cam_to_world is None else ("cam_to_world",)
    lens |= {name: getattr(camera, name) for name in placing}
    return {
        "camera": lens
        | {"camera_type": camera.camera_type.name, "clip_near": float(camera.clip_near)},
        "shapes": [arguments(shape) for shape in scene.shapes],
        "materials": [material(own) for own in scene.materials],
        "area_lights": [arguments(light) for light in scene.area_lights],
        "envmap": scene.envmap and arguments(scene.envmap),
    }
