"""The losses that compare a rendering with its targets."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import conv2d, l1_loss, mse_loss

from ..rendering.protocol import Rendering
from ..rendering.raster.kernels.image_adjoint import ROBUST_SCALE
from ..scene.scene import Scene
from .loss_names import LOSS_TARGETS
from .targets import Targets

SSIM_TAPS = 11
SSIM_SIGMA = 1.5
"""With `SSIM_TAPS`, the Gaussian window of Wang et al., in pixels."""


def robust(image: Tensor, target: Tensor) -> Tensor:
    """The mean Cauchy loss of (..., C) pixels: squared error up to about 0.1, then logarithmic."""
    error = (image - target).square().mean(-1)
    return (error / ROBUST_SCALE**2).log1p().mean() * ROBUST_SCALE**2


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
    "ssim": lambda image, target: 1 - ssim(image, target),
}
"""The image losses that are not the mean squared error, as functions of render and target."""


def image_loss(name: str, rendering: Rendering, targets: Targets, size: float) -> Tensor:
    """A built-in loss on images, unweighted. Depth is in units of `size`, the scene's diagonal."""
    kind = LOSS_TARGETS[name]
    target = targets.images[kind]
    if kind == "depth":  # A hole in either image is no measurement, and adds nothing.
        error = (rendering.premultiplied_depth - target * rendering.mask) * (target > 0)
        return (error / size).square().mean()
    image = targets.where_known(kind, getattr(rendering, kind))
    if kind != "mask" and targets.pixel_weights is not None:
        image = target.lerp(image, targets.pixel_weights[..., None])
    return MEASURES.get(name, mse_loss)(image, target)


def keypoint_loss(scene: Scene, targets: Targets) -> Tensor:
    """The mean squared distance of vertices from their pixels, over the image's longer side."""
    intrinsics, poses = scene.intrinsics(), scene.camera_from_world()
    errors = []
    for name, seen in targets.keypoints.items():
        world = scene.vertices(name)
        for view, vertices, pixels in seen:
            points = world.index_select(0, vertices).double()
            points = points @ poses[view, :3, :3].T + poses[view, :3, 3]
            errors.append(scene.cameras[view].project(points, intrinsics[view]) - pixels)
    return (torch.cat(errors) / max(scene.width, scene.height)).square().sum(1).mean().float()
