"""redner's render functions. Each uses rendopt's rasteriser if it can, and else real redner.

Every function returns a linear (H, W, C) image, premultiplied by coverage, or (N, H, W, C) for a
list of N scenes. A list of scenes takes a list of seeds. `num_samples` is the number of samples in
each pixel, or a pair of them for the forward and the backward pass.
"""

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
from .buffers import GBuffer
from .camera import camera_type
from .convert import to_request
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
DEFERRED_CHANNELS = ["position", "shading_normal", "diffuse_reflectance"]
"""The G-buffer that deferred shading needs, in the order that `DeferredLight.render` takes it."""
BACKWARD_SEED_OFFSET = 1000003
"""What redner adds to a single seed for the backward pass, to decorrelate it from the forward."""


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
    """Render any of redner's `channels`, side by side."""
    names = [channel.name for channel in channels]
    device = device or get_device()
    samples = (num_samples, num_samples) if isinstance(num_samples, int) else num_samples

    def render_one(scene: Scene, seed: Any) -> Tensor:
        if not _needs_redner(scene, names, use_primary_edge_sampling):
            # Four samples on a grid are about as smooth as redner's sixteen.
            grid = 1 if sample_pixel_center or samples[0] == 1 else 2 if samples[0] <= 16 else 4
            return GBuffer(scene, _settings(grid, 1), device).image(names)
        seed = random.randrange(2**24) if seed is None else seed
        options = bridge.Options(
            names,
            samples,
            samplers=(sampler_type.name, "independent"),
            seeds=seed if isinstance(seed, tuple) else (seed, seed + BACKWARD_SEED_OFFSET),
            centred=(sample_pixel_center, sample_pixel_center),
            bounces=max_bounces,
            edges=(use_primary_edge_sampling, use_secondary_edge_sampling),
        )
        return bridge.render(to_request(scene), options, device)

    return _map_scenes(render_one, scene, seed)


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
    """Render G-buffer `channels` of the first surface that is hit, side by side."""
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
    """Render the diffuse reflectance without lighting, and then the coverage if `alpha`."""
    wanted = [channels.diffuse_reflectance, *([channels.alpha] if alpha else [])]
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
    """Path-trace the radiance with real redner, and then the coverage if `alpha`."""
    wanted = [channels.radiance, channels.alpha] if alpha else [channels.radiance]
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
    """Render a G-buffer with `aa_samples` squared samples a pixel, and shade each with `lights`.

    `lights` is one list of `DeferredLight`, or a list of such lists, one for each scene.
    """
    device = device or get_device()

    def render_one(scene: Scene, seed: Any, lights: list[DeferredLight]) -> Tensor:
        if not _needs_redner(scene, DEFERRED_CHANNELS, use_primary_edge_sampling):
            grid = aa_samples if aa_samples < 3 else 4
            buffer = GBuffer(scene, _settings(grid, aa_samples), device)
            shaded = _shade(lights, *(buffer.values(name)[None] for name in DEFERRED_CHANNELS))[0]
            color, mask = buffer.fragments.resolve(shaded)
            return torch.cat([color[0], mask[0, ..., None]], dim=-1) if alpha else color[0]
        wanted = [channels[name] for name in (*DEFERRED_CHANNELS, "alpha")]
        sampling = seed, sample_pixel_center, use_primary_edge_sampling
        image = render_g_buffer(_enlarged(scene, aa_samples), wanted, 1, *sampling, device=device)
        *surface, mask = image.split(3, dim=-1)
        image = torch.cat([_shade(lights, *surface), mask], dim=-1)[..., : 4 if alpha else 3]
        return avg_pool2d(image.permute(2, 0, 1), aa_samples).permute(1, 2, 0)

    if isinstance(scene, list) and not (lights and isinstance(lights[0], list)):
        lights = [lights] * len(scene)
    return _map_scenes(render_one, scene, seed, lights)


def _shade(lights: list[DeferredLight], position: Tensor, normal: Tensor, albedo: Tensor) -> Tensor:
    """Sum the lights' contributions. Without lights the result is black, but differentiable."""
    shaded = [light.render(position, normal, albedo) for light in lights] or [0 * albedo]
    return sum(shaded[1:], shaded[0])


def _enlarged(scene: Scene, factor: int) -> Scene:
    """Return the same view of a scene, with `factor` times as many pixels along each axis."""
    camera: Any = copy.copy(scene.camera)
    camera.resolution = tuple(factor * n for n in camera.resolution)
    camera.viewport = camera.viewport and tuple(factor * n for n in camera.viewport)
    return Scene(camera, scene.shapes, scene.materials, scene.area_lights, envmap=scene.envmap)


def _settings(grid: int, enlargement: int) -> RenderSettings:
    """Choose the settings for `grid` by `grid` samples a pixel, with redner's texture filtering.

    redner filters textures for half a pixel, at any sample count. For deferred shading that is a
    pixel of its image at `enlargement` times the resolution.
    """
    return RenderSettings(samples=grid * grid, mip_bias=math.log2(grid / (2 * enlargement)))


def _map_scenes(render_one: Callable[..., Tensor], scenes: Scenes, *arguments: Any) -> Tensor:
    """Render one scene, or each of a list with its own item of every argument that is not None."""
    if isinstance(scenes, Scene):
        return render_one(scenes, *arguments)
    count = len(scenes)
    lists = [[None] * count if argument is None else argument for argument in arguments]
    if any(not isinstance(items, list) or len(items) != count for items in lists):
        raise InputError(f"{count} scenes need a list of as many seeds, or of lists of lights")
    return torch.stack(list(map(render_one, scenes, *lists)))


def _needs_redner(scene: Scene, names: list[str], edge_gradients: bool) -> bool:
    """Tell whether rendering the named channels needs something that the rasteriser lacks."""
    uv_tensors = [shape.uvs for shape in scene.shapes]
    uv_tensors += [material.diffuse_reflectance.uv_scale for material in scene.materials]
    return (
        "radiance" in names
        or scene.camera.camera_type in (camera_type.fisheye, camera_type.panorama)
        or scene.camera.distortion_params is not None
        or ("shading_normal" in names and any(m.normal_map for m in scene.materials))
        or any(tensor is not None and tensor.requires_grad for tensor in uv_tensors)
        or not edge_gradients
    )
