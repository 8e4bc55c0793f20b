"""What every renderer takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from ..errors import InputError
from ..scene import Scene


@dataclass(frozen=True)
class Viewport:
    """The cameras to render through."""

    projections: Tensor
    """float64 (views, 3, 4): from the world to homogeneous pixels."""
    width: int
    height: int

    @classmethod
    def of(
        cls, scene: Scene, views: list[int] | None, width: int | None, height: int | None
    ) -> Self:
        if width is None:
            width = (
                scene.width
                if height is None
                else max(1, round(height * scene.width / scene.height))
            )
        if height is None:
            height = max(1, round(width * scene.height / scene.width))
        if min(width, height) < 1:
            raise InputError(f"width and height must be at least 1, not {width} and {height}")
        projections = scene.projections()
        if views is not None:
            count = len(projections)
            if not views or not all(-count <= view < count for view in views):
                raise InputError(f"views must be a list of numbers below {count}, not {views}")
            projections = projections[views]
        if (width, height) != (scene.width, scene.height):
            x, y = width / scene.width, height / scene.height
            resample = [[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]
            projections = projections.new_tensor(resample) @ projections
        return cls(projections, width, height)


class Rendering:
    """Images of a scene at one moment: float32, row 0 on top, linear light.

    Depth and normals are shaded when first read, from the scene as it was when it was rendered.
    """

    def __init__(
        self, color: Tensor, mask: Tensor, depth: Callable[[], Tensor], normal: Callable[[], Tensor]
    ) -> None:
        """`depth` and `normal` shade those images, premultiplied."""
        self.color = color
        """(views, H, W, 3), premultiplied by `mask`."""
        self.mask = mask
        """(views, H, W): the share of each pixel that is covered."""
        self._depth, self._normal, self._tracked = depth, normal, torch.is_grad_enabled()

    @cached_property
    def premultiplied_depth(self) -> Tensor:
        """(views, H, W): `depth` times `mask`, which fades out at outlines as colour does."""
        with torch.set_grad_enabled(self._tracked):
            return self._depth()

    @cached_property
    def depth(self) -> Tensor:
        """(views, H, W): mean camera z of the covered samples, and 0 where there are none."""
        with torch.set_grad_enabled(self._tracked):
            return _mean_depth(self.premultiplied_depth, self.mask)

    @cached_property
    def normal(self) -> Tensor:
        """(views, H, W, 3): world normals of the side that is seen, premultiplied by `mask`."""
        with torch.set_grad_enabled(self._tracked):
            return self._normal()

    def __repr__(self) -> str:
        views, height, width = self.mask.shape
        return f"Rendering(views={views}, height={height}, width={width})"


def _mean_depth(premultiplied: Tensor, mask: Tensor) -> Tensor:
    coverage = mask.detach()
    mean = premultiplied.detach() / coverage.clamp_min(1e-6)
    if not premultiplied.requires_grad:
        return mean
    # An outline takes a pixel from 0 to its depth in one jump, which has no derivative. The
    # premultiplied depth makes the same change gradually, so its gradient stands in. But the jump
    # comes with the first sample, so a partly covered pixel passes some of its change on to its
    # empty neighbours.
    empty = (coverage == 0).float()
    room = _around(empty)
    passed = (mask - coverage) * (mean * coverage * (coverage < 1) * (room > 0))
    change = premultiplied - premultiplied.detach() - passed
    return mean + change + empty * _around(passed / room.clamp_min(1))


def _around(images: Tensor) -> Tensor:
    return avg_pool2d(images, 3, stride=1, padding=1, divisor_override=1)


class Renderer(Protocol):
    """One instance serves one scene and its copies, and may keep what it derives from them."""

    def render(self, scene: Scene, viewport: Viewport) -> Rendering: ...
