"""The losses that compare a rendering with its targets."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import conv2d, l1_loss, mse_loss

from ..rendering.protocol import Rendering
from ..rendering.raster.kernels.comparing import ROBUST_SCALE
from ..scene.scene import Scene
from .targets import Targets

SSIM_TAPS, SSIM_SIGMA = 11, 1.5


def robust(image: Tensor, target: Tensor) -> Tensor:
    """Cauchy's loss on (..., C) pixels: squared error up to about 0.1, then logarithmic."""
    error = (image - target).square().mean(-1)
    return (error / ROBUST_SCALE**2).log1p().mean() * ROBUST_SCALE**2


def ssim(image: Tensor, target: Tensor) -> Tensor:
    """The mean structural similarity of (views, H, W, C) images in 0 to 1 (Wang et al. 2004)."""
    x, y = image.permute(0, 3, 1, 2), target.permute(0, 3, 1, 2)
    mean_x, mean_y = _blurred(x), _blurred(y)
    both, each = mean_x * mean_y, mean_x.square() + mean_y.square()
    likeness = (2 * both + 0.01**2) * (2 * (_blurred(x * y) - both) + 0.03**2)
    return (likeness / ((each + 0.01**2) * (_blurred(x * x + y * y) - each + 0.03**2))).mean()


def _blurred(images: Tensor) -> Tensor:
    """A Gaussian window at every place where it fits."""
    channels = images.shape[1]
    for axis in (2, 3):
        taps = min(SSIM_TAPS, images.shape[axis])
        window = (
            (-0.5 * ((torch.arange(taps) - (taps - 1) / 2) / SSIM_SIGMA) ** 2).softmax(0).to(images)
        )
        shape = (taps, 1) if axis == 2 else (1, taps)
        images = conv2d(images, window.view(shape).expand(channels, 1, *shape), groups=channels)
    return images


MEASURES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "color_l1": l1_loss,
    "normal_l1": l1_loss,
    "color_robust": robust,
    "ssim": lambda image, target: 1 - ssim(image, target),
}
"""Those that are not the mean squared error."""


def image_loss(name: str, kind: str, rendering: Rendering, targets: Targets, size: float) -> Tensor:
    """A loss on one kind of image. Depth is measured in `size`, the scene's diagonal."""
    target = targets.images[kind]
    if kind == "depth":  # A hole in either image is no measurement, and adds nothing.
        error = (rendering.premultiplied_depth - target * rendering.mask) * (target > 0)
        return (error / size).square().mean()
    image = targets.where_known(kind, getattr(rendering, kind))
    if kind != "mask" and "trust" in targets.images:
        image = target.lerp(image, targets.images["trust"][..., None])
    return MEASURES.get(name, mse_loss)(image, target)


def keypoint_loss(scene: Scene, targets: Targets) -> Tensor:
    """The mean squared distance of vertices from their pixels, over the image's longer side."""
    intrinsics, poses, errors = scene.intrinsics(), scene["cameras.pose"], []
    for name, seen in targets.keypoints.items():
        world = scene.vertices(name)
        for view, vertices, pixels in seen:
            points = world.index_select(0, vertices).double()
            points = points @ poses[view, :3, :3].T + poses[view, :3, 3]
            errors.append(scene.cameras[view].project(points, intrinsics[view]) - pixels)
    return (torch.cat(errors) / max(scene.width, scene.height)).square().sum(1).mean().float()
