"""redner's render functions. Each goes to the rasteriser if it can, and else to real redner."""

import copy
import math
import random
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ..errors import InputError
from ..rendering.redner import bridge
from ..scene.settings import RenderSettings
from .buffers import Buffers
from .camera import camera_type
from .convert import described
from .device import get_device
from .lights import DeferredLight
from .scene import Scene

Channel = Enum(
    "Channel",
    "radiance alpha depth position geometry_normal shading_normal uv barycentric_coordinates "
    "diffuse_reflectance specular_reflectance roughness generic_texture vertex_color shape_id "
    "triangle_id material_id",
)
SamplerType = Enum("SamplerType", "independent sobol")
channels: Any = Channel
sampler_type: Any = SamplerType

Scenes = Scene | list[Scene]
Samples = int | tuple[int, int]
DEFERRED = ["position", "shading_normal", "diffuse_reflectance"]


def render_generic(
    scene: Scenes,
    channels: Sequence[Any],
    max_bounces: int = 1,
    sampler_type: Any = sampler_type.sobol,
    num_samples: Samples = (4, 4),
    seed: Any = None,
    sample_pixel_center: bool = False,
    use_primary_edge_sampling: bool = True,
    use_secondary_edge_sampling: bool = True,
    device: torch.device | None = None,
) -> Tensor:
    """(H, W, C), or (N, H, W, C) for a list of scenes."""
    names, place = [channel.name for channel in channels], device or get_device()
    samples = (num_samples, num_samples) if isinstance(num_samples, int) else num_samples

    def one(scene: Scene, seed: Any) -> Tensor:
        if not _needs_redner(scene, names, use_primary_edge_sampling):
            # Four samples on a grid are about as smooth as redner's sixteen.
            grid = 1 if sample_pixel_center or samples[0] == 1 else 2 if samples[0] <= 16 else 4
            return Buffers(scene, _settings(grid, 1), place).images(names)
        first = random.randrange(2**24) if seed is None else seed
        options = bridge.Options(
            names,
            samples,
            samplers=(sampler_type.name, "independent"),
            seeds=first if isinstance(first, tuple) else (first, first + 1000003),
            centred=(sample_pixel_center, sample_pixel_center),
            bounces=max_bounces,
            edges=(use_primary_edge_sampling, use_secondary_edge_sampling),
        )
        return bridge.render(described(scene), options, place)

    return _each(one, scene, seed)


def render_g_buffer(
    scene: Scenes,
    channels: Sequence[Any],
    num_samples: Samples = (1, 1),
    seed: Any = None,
    sample_pixel_center: bool = False,
    use_primary_edge_sampling: bool = True,
    use_secondary_edge_sampling: bool = True,
    device: torch.device | None = None,
) -> Tensor:
    sampling = seed, sample_pixel_center, use_primary_edge_sampling, use_secondary_edge_sampling
    return render_generic(scene, channels, 0, sampler_type.sobol, num_samples, *sampling, device)


def render_albedo(
    scene: Scenes,
    alpha: bool = False,
    num_samples: Samples = (16, 4),
    seed: Any = None,
    sample_pixel_center: bool = False,
    use_primary_edge_sampling: bool = True,
    device: torch.device | None = None,
) -> Tensor:
    wanted = [channels.diffuse_reflectance, channels.alpha][: 1 + alpha]
    sampling = seed, sample_pixel_center, use_primary_edge_sampling
    return render_g_buffer(scene, wanted, num_samples, *sampling, device=device)


def render_pathtracing(
    scene: Scenes,
    alpha: bool = False,
    max_bounces: int = 1,
    sampler_type: Any = sampler_type.sobol,
    num_samples: Samples = (4, 4),
    seed: Any = None,
    sample_pixel_center: bool = False,
    use_primary_edge_sampling: bool = True,
    use_secondary_edge_sampling: bool = True,
    device: torch.device | None = None,
) -> Tensor:
    wanted = [channels.radiance, channels.alpha][: 1 + alpha]
    sampling = seed, sample_pixel_center, use_primary_edge_sampling, use_secondary_edge_sampling
    return render_generic(scene, wanted, max_bounces, sampler_type, num_samples, *sampling, device)


def render_deferred(
    scene: Scenes,
    lights: list[Any],
    alpha: bool = False,
    aa_samples: int = 2,
    seed: Any = None,
    sample_pixel_center: bool = False,
    use_primary_edge_sampling: bool = True,
    device: torch.device | None = None,
) -> Tensor:
    """`lights` is one list, or a list for each scene."""
    place = device or get_device()

    def lit(own: list[DeferredLight], position: Tensor, normal: Tensor, albedo: Tensor) -> Tensor:
        shaded = [light.render(position, normal, albedo) for light in own] or [0 * albedo]
        return sum(shaded[1:], shaded[0])

    def one(scene: Scene, seed: Any, own: list[DeferredLight]) -> Tensor:
        if not _needs_redner(scene, DEFERRED, use_primary_edge_sampling):
            buffers = Buffers(
                scene, _settings(aa_samples if aa_samples < 3 else 4, aa_samples), place
            )
            shaded = lit(own, *(buffers.values(name)[None] for name in DEFERRED))[0]
            color, mask = buffers.fragments.resolve(shaded)
            return torch.cat([color[0], mask[0, ..., None]], dim=-1) if alpha else color[0]
        finer, wanted = copy.copy(scene), [channels[name] for name in (*DEFERRED, "alpha")]
        finer.camera = scene.camera.enlarged(aa_samples)
        sampling = seed, sample_pixel_center, use_primary_edge_sampling
        *surface, mask = render_g_buffer(finer, wanted, 1, *sampling, device=place).split(3, dim=-1)
        image = torch.cat([lit(own, *surface), mask], dim=-1)[..., : 3 + alpha]
        return avg_pool2d(image.permute(2, 0, 1), aa_samples).permute(1, 2, 0)

    if isinstance(scene, list) and not (lights and isinstance(lights[0], list)):
        lights = [lights] * len(scene)
    return _each(one, scene, seed, lights)


def _settings(grid: int, enlarged: int) -> RenderSettings:
    """redner filters textures for half a pixel of its enlarged image, at any sample count."""
    return RenderSettings(samples=grid * grid, mip_bias=math.log2(grid / (2 * enlarged)))


def _each(one: Callable[..., Tensor], scenes: Scenes, *arguments: Any) -> Tensor:
    """Render one scene, or each of a list with its own item of every argument that is given."""
    if isinstance(scenes, Scene):
        return one(scenes, *arguments)
    lists = [[None] * len(scenes) if argument is None else argument for argument in arguments]
    if any(not isinstance(own, list) or len(own) != len(scenes) for own in lists):
        raise InputError(
            f"{len(scenes)} scenes need a list of as many seeds, or of lists of lights"
        )
    return torch.stack([one(*call) for call in zip(scenes, *lists, strict=True)])


def _needs_redner(scene: Scene, names: list[str], edge_gradients: bool) -> bool:
    camera, materials = scene.camera, scene.materials
    mapping = [shape.uvs for shape in scene.shapes]
    mapping += [material.diffuse_reflectance.uv_scale for material in materials]
    return (
        "radiance" in names
        or camera.camera_type in (camera_type.fisheye, camera_type.panorama)
        or camera.distortion_params is not None
        or ("shading_normal" in names and any(m.normal_map for m in materials))
        or any(tensor is not None and tensor.requires_grad for tensor in mapping)
        or not edge_gradients
    )
