"""The losses that compare a rendering with its targets."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, l1_loss, mse_loss

from ..rendering.protocol import Rendering
from ..rendering.raster.kernels.image_adjoint import ROBUST_SCALE
from ..scene.scene import Scene
from .loss_names import LOSS_TARGETS
from .targets import Keypoints, Targets

SSIM_TAPS = 11
SSIM_SIGMA = 1.5
"""With `SSIM_TAPS`, the Gaussian window of Wang et al., in pixels."""
DARK_LEVEL = 0.05
"""The light that `beta_divergence` adds to both images, as a sensor's noise floor, so that errors
in black do not count without bound."""
DEPTH_SCALES = (0.05, 0.25)
"""The errors, as shares of the scene's diagonal, at which the depth loss levels off. A measurement
in front of the render may be an occluder, which the narrow scale soon drops. One behind it is seen
through the render, which nothing excuses, so there half of the loss has the wide scale."""
FULL_COVERAGE = 0.5
"""A sensor measures the surface at a pixel's centre, which an object reaches at this coverage."""


def robust(image: Tensor, target: Tensor) -> Tensor:
    """The mean Cauchy loss of (..., C) pixels: squared error up to about 0.1, then logarithmic."""
    error = (image - target).square().mean(-1)
    return (error / ROBUST_SCALE**2).log1p().mean() * ROBUST_SCALE**2


def beta_divergence(image: Tensor, target: Tensor) -> Tensor:
    """The mean beta-divergence for beta = 1/2, between Kullback-Leibler's and Itakura-Saito's.

    Light that the render lacks costs linearly, and light that it has too much of by its root. So
    a highlight in the target is never dropped as an outlier, as Cauchy's loss would drop it, and
    one that the render has in the wrong place or too narrow does not rule the fit.
    """
    floor = DARK_LEVEL - image.detach().minimum(target).clamp_max(0)  # Harmonics can be negative.
    root, target_root = (image + floor).sqrt(), (target + floor).sqrt()
    return 2 * ((root - target_root).square() / root).mean()


def ssim(image: Tensor, target: Tensor) -> Tensor:
    """The mean structural similarity of (views, H, W, C) images in 0 to 1 (Wang et al. 2004)."""
    x, y = image.permute(0, 3, 1, 2), target.permute(0, 3, 1, 2)
    mean_x, mean_y = _blurred(x), _blurred(y)
    product = mean_x * mean_y
    squares = mean_x.square() + mean_y.square()
    # The paper's stabilising constants are 0.01² and 0.03².
    numerator = (2 * product + 0.01**2) * (2 * (_blurred(x * y) - product) + 0.03**2)
    denominator = (squares + 0.01**2) * (_blurred(x * x + y * y) - squares + 0.03**2)
    return (numerator / denominator).mean()


def _blurred(images: Tensor) -> Tensor:
    """Gaussian means of (views, C, H, W) images, at every place where the whole window fits."""
    channels = images.shape[1]
    for axis in (2, 3):
        taps = min(SSIM_TAPS, images.shape[axis])
        offsets = torch.arange(taps) - (taps - 1) / 2
        window = (-0.5 * (offsets / SSIM_SIGMA) ** 2).softmax(0).to(images)
        shape = (taps, 1) if axis == 2 else (1, taps)
        images = conv2d(images, window.view(shape).expand(channels, 1, *shape), groups=channels)
    return images


MEASURES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "color_l1": l1_loss,
    "normal_l1": l1_loss,
    "color_robust": robust,
    "color_relative": beta_divergence,
    "ssim": lambda image, target: 1 - ssim(image, target),
}
"""The image losses that are not the mean squared error, as functions of render and target."""


def image_loss(name: str, rendering: Rendering, targets: Targets, size: float) -> Tensor:
    """A built-in loss on images, unweighted. Depth is in units of `size`, the scene's diagonal."""
    kind = LOSS_TARGETS[name]
    target = targets.images[kind]
    if kind == "depth":
        return _depth_loss(rendering, targets, size)
    image = getattr(rendering, kind)
    if kind == "color" and targets.backdrops is not None:
        image = image + (1 - rendering.mask[..., None]) * targets.backdrops[:, None, None]
    image = targets.where_known(kind, image)
    if (weights := targets.error_weights(kind)) is not None:
        image = target.lerp(image, weights if kind == "mask" else weights[..., None])
    return MEASURES.get(name, mse_loss)(image, target)


def _depth_loss(rendering: Rendering, targets: Targets, size: float) -> Tensor:
    """The mean Geman-McClure loss of the measured depths, in units of `size`. Holes add nothing.

    It is about the squared error while that is small, and levels off where the pixel shows another
    surface, such as an occluder. A pixel that the render does not cover costs that most too, so it
    never pays to leave or to hide.
    """
    target, coverage = targets.images["depth"], rendering.mask
    premultiplied = rendering.premultiplied_depth
    # An empty pixel takes the depth that it would have if the outline beside it moved over it.
    nearby = [avg_pool2d(image.detach(), 3, 1, 1) for image in (premultiplied, coverage)]
    depth = torch.where(
        coverage > 0,
        premultiplied / coverage.clamp_min(1e-6),
        nearby[0] / nearby[1].clamp_min(1e-6),
    )
    error = (depth - target) / size
    narrow, wide = (scale**2 / (scale**2 + error.square()) for scale in DEPTH_SCALES)
    match = torch.where(error > 0, narrow, (narrow + wide) / 2)
    needed = torch.full_like(coverage, FULL_COVERAGE)
    if (mask := targets.images.get("mask")) is not None:
        needed = torch.where(mask > 0, needed.minimum(mask), needed)
    covered = torch.where(coverage < needed, coverage / needed, 1)
    cost = (1 - covered * match) * (target > 0)
    return DEPTH_SCALES[0] ** 2 * (cost if targets.usable is None else cost * targets.usable).mean()


def keypoint_loss(scene: Scene, targets: Targets) -> Tensor:
    """The mean squared distance of vertices from their pixels, over the image's longer side."""
    errors = torch.cat([errors for *_, errors in keypoint_errors(scene, targets)])
    errors = errors / max(scene.width, scene.height)
    return errors.square().sum(1).mean().float()


def keypoint_errors(scene: Scene, targets: Targets) -> Iterator[tuple[str, Keypoints, Tensor]]:
    """For each object and view: its name, its keypoints, and their (n, 2) errors in pixels."""
    intrinsics, poses = scene.intrinsics(), scene.camera_from_world()
    for name, seen in targets.keypoints.items():
        world = scene.vertices(name)
        for keypoints in seen:
            view, vertices, pixels = keypoints
            points = world.index_select(0, vertices).double()
            points = points @ poses[view, :3, :3].T + poses[view, :3, 3]
            yield name, keypoints, scene.cameras[view].project(points, intrinsics[view]) - pixels
