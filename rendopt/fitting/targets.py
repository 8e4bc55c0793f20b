"""What a scene's views should show."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from ..renderers import Rendering


@dataclass(frozen=True)
class Picture:
    """What one view holds, at its own size. Each image is shaped as one view of a `Rendering`."""

    color: Tensor | None = None
    """As it was taken: a mask does not blank its background."""
    mask: Tensor | None = None
    depth: Tensor | None = None
    normal: Tensor | None = None
    masks: dict[str, Tensor] = field(default_factory=dict)
    """The visible part of each object."""


class Keypoints(NamedTuple):
    """Where some vertices of one object should be seen."""

    views: Tensor
    vertices: Tensor
    pixels: Tensor
    """(n, 2), at the cameras' full size."""


@dataclass(frozen=True)
class Targets:
    images: dict[str, Tensor]
    """Any of `color`, `mask`, `depth` and `normal`, shaped as in a `Rendering`."""
    known: dict[str, Tensor] = field(default_factory=dict)
    """For an image that only some views have: (views,), 1 for those and 0 for the rest."""
    keypoints: dict[str, Keypoints] = field(default_factory=dict)
    """By object."""

    def resized(self, width: int, height: int) -> Self:
        """Area averages. Depth is averaged over the pixels that have one."""

        def pooled(image: Tensor) -> Tensor:
            planes = image.reshape(*image.shape[:3], -1).permute(0, 3, 1, 2)
            small = adaptive_avg_pool2d(planes, (height, width)).permute(0, 2, 3, 1)
            return small.reshape(len(image), height, width, *image.shape[3:]).contiguous()

        images = {name: pooled(image) for name, image in self.images.items()}
        if "depth" in images:
            images["depth"] /= pooled((self.images["depth"] > 0).float()).clamp_min(1e-6)
        return replace(self, images=images)

    def of(self, views: list[int] | None) -> Self:
        """The images of some views."""
        if views is None:
            return self
        images, known = (
            {name: t[views] for name, t in own.items()} for own in (self.images, self.known)
        )
        return replace(self, images=images, known=known)

    def overlap(self, rendering: Rendering) -> Tensor:
        """The areas of the masks' intersection and union. Zero if there are no masks."""
        if "mask" not in self.images:
            return rendering.mask.new_zeros(2)
        target, mask = self.images["mask"], self.where_known("mask", rendering.mask)
        return torch.stack([torch.minimum(mask, target).sum(), torch.maximum(mask, target).sum()])

    def where_known(self, name: str, image: Tensor) -> Tensor:
        """An image, zeroed like its target in the views that lack one."""
        if name not in self.known:
            return image
        return image * self.known[name].view(-1, *[1] * (image.ndim - 1))
