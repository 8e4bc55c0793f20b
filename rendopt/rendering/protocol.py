"""What every renderer takes and gives."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ..scene.scene import Scene
from .viewport import Viewport


class Rendering:
    """Images of a scene at one moment: float32, row 0 on top, linear light.

    Depth and normals are shaded when first read, from the scene as it was when it was rendered.
    """

    def __init__(
        self, color: Tensor, mask: Tensor, depth: Callable[[], Tensor], normal: Callable[[], Tensor]
    ) -> None:
        """`depth` and `normal` are functions that shade those images, premultiplied by the mask."""
        self.color = color
        """(views, H, W, 3), premultiplied by `mask`."""
        self.mask = mask
        """(views, H, W): the share of each pixel that is covered."""
        self._depth, self._normal = depth, normal
        self._grad_enabled = torch.is_grad_enabled()

    @cached_property
    def premultiplied_depth(self) -> Tensor:
        """(views, H, W): `depth` times `mask`, which fades out at outlines as colour does."""
        with torch.set_grad_enabled(self._grad_enabled):
            return self._depth()

    @cached_property
    def depth(self) -> Tensor:
        """(views, H, W): mean camera z of the covered samples, and 0 where there are none."""
        with torch.set_grad_enabled(self._grad_enabled):
            return _mean_depth(self.premultiplied_depth, self.mask)

    @cached_property
    def normal(self) -> Tensor:
        """(views, H, W, 3): world normals of the side that is seen, premultiplied by `mask`."""
        with torch.set_grad_enabled(self._grad_enabled):
            return self._normal()

    def __repr__(self) -> str:
        views, height, width = self.mask.shape
        return f"Rendering(views={views}, height={height}, width={width})"


def _mean_depth(premultiplied: Tensor, mask: Tensor) -> Tensor:
    """Undo the premultiplication of (views, H, W) depth, with a gradient that covers outlines."""
    coverage = mask.detach()
    mean = premultiplied.detach() / coverage.clamp_min(1e-6)
    if not premultiplied.requires_grad:
        return mean
    # An outline takes a pixel from 0 to its depth in one jump, which has no derivative. The
    # premultiplied depth makes the same change gradually, so its gradient stands in. But the jump
    # comes with the first sample, so a partly covered pixel passes some of its change on to its
    # empty neighbours.
    empty = (coverage == 0).float()
    empty_neighbours = _box_sum(empty)
    passed = (mask - coverage) * (mean * coverage * (coverage < 1) * (empty_neighbours > 0))
    change = premultiplied - premultiplied.detach() - passed
    return mean + change + empty * _box_sum(passed / empty_neighbours.clamp_min(1))


def _box_sum(images: Tensor) -> Tensor:
    """The sum over each pixel's 3x3 neighbourhood."""
    return avg_pool2d(images, 3, stride=1, padding=1, divisor_override=1)


Renderer = Callable[[Scene, Viewport], Rendering]
"""Makes images of a scene. `capabilities` declares what each renderer can do."""
