"""Finds the colour of a photo's plain backdrop, from the border of its usable pixels.

Pictures are (H, W, 3) linear RGB. `ignore` is (H, W), and 1 where a pixel says nothing.
"""

import torch
from torch import Tensor

from ..formats.images import to_srgb
from .backgrounds import PLAIN_BORDER

TOLERANCE = 0.1
"""How far a pixel of a plain backdrop may be from its colour, in sRGB from 0 to 1."""
BLACK = 0.04
"""A backdrop that is no brighter than this in sRGB is black but for noise: 0.3% of white."""


def plain_backdrop(color: Tensor, ignore: Tensor | None) -> Tensor | None:
    """The (3,) colour of a picture's border, or None if that is black or is not plain."""
    border = _usable_border(color, ignore)
    median = border.median(0).values
    matches = (to_srgb(border) - to_srgb(median)).abs().amax(-1) <= TOLERANCE
    is_plain = matches.float().mean() > PLAIN_BORDER
    return median if is_plain and to_srgb(median).max() > BLACK else None


def painted_out(color: Tensor, ignore: Tensor | None) -> Tensor:
    """The picture with the colour of its border in place of the ignored pixels."""
    if ignore is None:
        return color
    return torch.where(ignore[..., None] > 0, _usable_border(color, ignore).median(0).values, color)


def _usable_border(color: Tensor, ignore: Tensor | None) -> Tensor:
    """The (N, 3) first and last pixels of each row and column that are not ignored."""
    if ignore is None or ignore.all():
        return torch.cat([color[0], color[-1], color[:, 0], color[:, -1]])
    usable = (ignore == 0).byte()
    ends = []
    for image, flags in ((color, usable), (color.transpose(0, 1), usable.T)):
        rows = flags.any(1).nonzero()[:, 0]
        first = flags[rows].argmax(1)
        last = flags.shape[1] - 1 - flags[rows].flip(1).argmax(1)
        ends += [image[rows, first], image[rows, last]]
    return torch.cat(ends)
