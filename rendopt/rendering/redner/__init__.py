"""Real redner, the path tracer, as one of rendopt's renderers."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ...errors import InputError
from ...geometry.directions import unit
from ...scene.scene import Scene
from ..lighting import Gloss, illuminate
from ..protocol import Rendering
from ..viewport import Viewport
from . import bridge, describe

NORMALS = ["shading_normal", "geometry_normal", "position"]
"""The channels of redner's that give the normal of the side that is seen."""
MAX_BACKWARD_SAMPLES = 8
"""A backward sample costs several forward ones, and Adam averages the gradient's noise anyway."""


def render(scene: Scene, viewport: Viewport) -> Rendering:
    """The images of the viewport's pinhole cameras, from real redner in a worker process."""
    shading = scene.settings.shading
    if shading == "normals":
        normal, _, mask = _surface(scene, viewport)
        color = (normal + mask[..., None]) / 2
    elif shading == "lit":
        color, mask = _lit(scene, viewport)
    else:
        channel = "radiance" if shading == "pathtraced" else "diffuse_reflectance"
        color, mask = _trace(scene, viewport, [channel])
    shape = scene.with_frozen_geometry()
    return Rendering(
        color,
        mask,
        lambda: viewport.depth(*_surface(shape, viewport)[1:]),
        lambda: _surface(shape, viewport)[0],
    )


def _trace(scene: Scene, viewport: Viewport, channels: list[str]) -> list[Tensor]:
    """Premultiplied (views, H, W, 3) images of some of redner's channels, and then the mask."""
    settings = scene.settings
    traced = "radiance" in channels
    units = describe.Units(scene)
    contents = describe.contents(scene, units, traced)
    cameras = [describe.camera(viewport, view, units) for view in range(len(viewport.poses))]
    if viewport.orthographic:
        moving = [camera[key] for camera in cameras for key in ("cam_to_world", "intrinsic_mat")]
        moving += [shape["vertices"] for shape in contents["shapes"]]
        if any(tensor.requires_grad for tensor in moving):
            problem = "redner has no edge gradients for orthographic cameras"
            raise InputError(f"{problem}; use `renderer: raster`")
    images = []
    for camera in cameras:
        # The image's noise is fixed, so that the loss is a function of the parameters alone, and
        # the gradient's is new each time. redner's Sobol points give smoother images, but a few of
        # them are correlated across dimensions, which biases light transport and edge gradients.
        options = bridge.Options(
            [*channels, "alpha"],
            samples=(settings.samples, min(settings.samples, MAX_BACKWARD_SAMPLES)),
            samplers=("independent" if traced else "sobol", "independent"),
            seeds=(settings.seed % 2**24, int(torch.randint(2**24, 2**25, ()))),
            centred=(settings.samples == 1, False),
            bounces=settings.bounces if traced else 0,
        )
        images.append(bridge.render(contents | {"camera": camera}, options, scene.device))
    *planes, mask = torch.stack(images).split(3, dim=-1)
    mask = mask[..., 0]
    named = zip(channels, planes, strict=True)
    return [*(units.from_redner(p, mask) if name == "position" else p for name, p in named), mask]


def _surface(scene: Scene, viewport: Viewport, *more: str) -> list[Tensor]:
    """Normals of the side that is seen, positions, any more channels, and the mask."""
    normal, flat, position, *rest, mask = _trace(scene, viewport, [*NORMALS, *more])
    to_eye = _to_eye(viewport, position / mask.clamp_min(1e-6)[..., None])
    from_behind = (flat * to_eye).sum(-1, keepdim=True) < 0
    return [torch.where(from_behind, -normal, normal), position, *rest, mask]


def _to_eye(viewport: Viewport, position: Tensor) -> Tensor:
    return viewport.towards(viewport.eyes[:, None, None], position)


def _lit(scene: Scene, viewport: Viewport) -> tuple[Tensor, Tensor]:
    """Shade each pixel's mean surface, and scale by coverage, which then carries the outline."""
    *images, mask = _surface(scene, viewport, "diffuse_reflectance", "specular_reflectance")
    normal, position, albedo, gloss_factors = (_mean_surface(image, mask) for image in images)
    gloss = None
    if any(m.glossy for name in scene.objects for m in scene.appearance(name)[0]):
        gloss = Gloss(_to_eye(viewport, position), *gloss_factors.split(1, dim=-1))
    color = illuminate(scene.current_lights(), albedo, unit(normal), position, gloss)
    return color * mask[..., None], mask


def _mean_surface(premultiplied: Tensor, mask: Tensor) -> Tensor:
    """Undo premultiplying. An empty pixel takes its neighbours' mean: what would move into it."""
    both = torch.cat([premultiplied, mask[..., None]], dim=-1).detach().permute(0, 3, 1, 2)
    around = avg_pool2d(both, 3, stride=1, padding=1).permute(0, 2, 3, 1)
    nearby = around[..., :3] / around[..., 3:].clamp_min(1e-6)
    return torch.where(mask[..., None] > 0, premultiplied / mask.clamp_min(1e-6)[..., None], nearby)
