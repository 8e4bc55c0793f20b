"""What a photo says of each pixel before any render is compared with it.

A pixel is one of four things:

- *object*: inside a mask;
- *background*: it has the colour of a plain backdrop, or its depth lies behind the masked object;
- *hidden*: it is marked `ignore`, or its depth lies in front of the masked object;
- *unknown*: anything else. What lies outside a mask may be background, or may hide the object.

`explanation` settles the unknown pixels, given a render.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, avg_pool3d, max_pool2d, pad

from .backgrounds import plain_pixels
from .filters import eroded, subsampled
from .targets import Picture

BLACK_LEVEL = 0.003
"""Added to linear colour before its root is taken, or the root would amplify noise in shadows."""
BINS = 24
"""The bins of a histogram along each channel. One is about as wide as a camera's noise."""
UNSEEN_SHARE = 0.05
"""The share of a histogram's mass that is spread over all colours, for those it has not seen."""
DEPTH_SPREAD = 0.02
"""Depths that differ by less than this share are one surface, and may be averaged."""


def to_tone(color: Tensor) -> Tensor:
    """The square root of linear colour, on which a camera's shot noise is about uniform."""
    return (color + BLACK_LEVEL).clamp_min(1e-4).sqrt()


@dataclass(frozen=True)
class Observation:
    """One view's photo as (H, W) images, and (3, H, W) for colour. Labels are shares of a pixel."""

    hidden: Tensor
    """The pixels that say nothing of the object."""
    background: Tensor
    """The pixels that are known not to show it, nor anything in front of it."""
    mask: Tensor | None = None
    """The pixels that are known to show it."""
    color: Tensor | None = None
    """Linear, with its background."""
    depth: Tensor | None = None
    """Camera z in world units, and 0 in holes."""
    background_density: Tensor | None = None
    """The probability density of each pixel's tone, if it were background."""

    @classmethod
    def of(cls, picture: Picture, unoccluded: bool = False) -> Self | None:
        """A picture's labels, or None if it has no colour, mask or depth.

        With `unoccluded`, as for a render, all that lies outside its mask is background.
        """
        given = [
            image for image in (picture.mask, picture.depth, picture.color) if image is not None
        ]
        if not given:
            return None
        background = given[0].new_zeros(given[0].shape[:2])
        hidden = background if picture.ignore is None else picture.ignore
        if unoccluded:
            background = torch.ones_like(background)
        elif picture.color is not None and not picture.premultiplied:  # A cut-out has no backdrop.
            background = plain_pixels(picture.color).float()
        if picture.mask is not None:
            if (
                picture.depth is not None
                and not unoccluded
                and len(depths := _masked_depths(picture.depth, picture.mask))
            ):
                near, far = depths.quantile(depths.new_tensor([0.02, 0.98]))
                in_front = (picture.depth > 0) & (picture.depth < near) & (picture.mask == 0)
                hidden = hidden.maximum(in_front)
                background = background.maximum(picture.depth > 2 * far - near)
            background = background * (1 - picture.mask)
        color = None if picture.color is None else picture.color.permute(2, 0, 1)
        return cls(hidden, background * (1 - hidden), picture.mask, color, picture.depth)

    @property
    def foreground(self) -> Tensor | None:
        """Where the object must be: its mask, or else all that stands out from a plain backdrop."""
        if self.mask is not None:
            return self.mask
        return (1 - self.background) * (1 - self.hidden) if self.background.any() else None

    def reduced(self, left: int, top: int, width: int, height: int, factor: int) -> Self:
        """`width` by `height` means over squares of `factor` pixels. Past the photo is hidden."""
        rows, columns = self.hidden.shape
        padding = -left, left + width * factor - columns, -top, top + height * factor - rows

        def mean(image: Tensor, beyond: float = 0) -> Tensor:
            planes = pad(image.reshape(-1, rows, columns), padding, value=beyond)
            return avg_pool2d(planes, factor).view(*image.shape[:-2], height, width)

        images = {name: mean(image) for name, image in self._images().items()}
        images["hidden"] = mean(self.hidden, beyond=1)
        if self.depth is not None:
            # Across an edge, a mean depth would lie on neither surface, so the middle pixel counts.
            depth = pad(self.depth, padding)
            average = images["depth"] / mean((self.depth > 0).float()).clamp_min(1e-6)
            one_surface = max_pool2d(depth[None], factor)[0] < (1 + DEPTH_SPREAD) * average
            middle = depth[factor // 2 :: factor, factor // 2 :: factor]
            images["depth"] = torch.where(one_surface, average, middle)
        return replace(self, **images)

    def window(self, rows: slice, columns: slice) -> Self:
        return replace(
            self, **{k: image[..., rows, columns] for k, image in self._images().items()}
        )

    def with_background_model(self, near_object: Tensor) -> Self:
        """With a histogram of the background's colours, from outside the (H, W) flagged pixels."""
        if self.color is None or self.mask is not None:
            return self
        red, green, blue = (to_tone(self.color) * BINS).long().clamp(0, BINS - 1)
        bins = (red * BINS + green) * BINS + blue
        sampled = (self.background > 0.99) | (~near_object & ~self.background.any())
        counts = bins[sampled & (self.hidden == 0)].bincount(minlength=BINS**3).float()
        counts = counts.view(1, BINS, BINS, BINS)
        counts = counts + avg_pool3d(counts, 3, 1, 1)  # A colour may fall on the edge of its bin.
        seen = (1 - UNSEEN_SHARE) * counts.flatten() * BINS**3 / counts.sum().clamp_min(1)
        return replace(self, background_density=seen[bins] + UNSEEN_SHARE)

    def _images(self) -> dict[str, Tensor]:
        images = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: image for name, image in images.items() if image is not None}


def _masked_depths(depth: Tensor, mask: Tensor) -> Tensor:
    """A sample of the depths that are measured well inside a mask."""
    return subsampled(depth[eroded(mask, 1) & (depth > 0)])
