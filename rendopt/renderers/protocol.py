"""What every renderer takes and gives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import torch
from torch import Tensor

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
        self.color = color
        """(views, H, W, 3), premultiplied by `mask`."""
        self.mask = mask
        """(views, H, W): the share of each pixel that is covered."""
        self._depth, self._normal, self._tracked = depth, normal, torch.is_grad_enabled()

    @cached_property
    def depth(self) -> Tensor:
        """(views, H, W): mean camera z of the covered samples, and 0 where there are none."""
        with torch.set_grad_enabled(self._tracked):
            return self._depth()

    @cached_property
    def normal(self) -> Tensor:
        """(views, H, W, 3): world normals of the side that is seen, premultiplied by `mask`."""
        with torch.set_grad_enabled(self._tracked):
            return self._normal()

    def __repr__(self) -> str:
        views, height, width = self.mask.shape
        return f"Rendering(views={views}, height={height}, width={width})"


class Renderer(Protocol):
    """One instance serves one scene and its copies, and may keep what it derives from them."""

    def render(self, scene: Scene, viewport: Viewport) -> Rendering: ...
