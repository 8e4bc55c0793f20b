"""Tells what the pixels of a mask mean: the objects' outline, or only which pixels are usable.

Masks here are (H, W) NumPy arrays. The border is their outermost rows and columns.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from scipy import ndimage

from .decoders import Pixels

MaskKind = Literal["outline", "ignore"]

STRAY_SHARE = 0.01
"""Transparency on less than this share of an image outlines nothing, wherever it lies."""
TRIM_SHARE, TRIM_DEPTH = 0.15, 0.1
"""Rounded corners, or the empty border that undistortion leaves, take less than the first share of
an image, and reach into it by less than the second share of each side."""
OUTLINE_BORDER = 0.25
"""An object that the frame cuts off takes less of the border than this, which is one whole side."""
NEARLY_ALL = 0.9
"""The share above which one region is taken to fill another, or to span a side of the frame."""
MATTE_WHITE = 192
"""A grey JPEG mask whose object is darker than this holds a label, which has no use for greys."""
MATTE_GREYS, DARK_MATTE_GREYS = 0.1, 1.0
"""The mid-grey pixels for each pixel of outline above which a JPEG mask is a soft matte.
Compression leaves hardly any in a white mask, but its noise is larger beside a dark label."""
MIN_CHROMA = 24
"""A JPEG mask is coloured if its object's channels differ by more than this, out of 255."""


def is_trim(transparent: Pixels) -> bool:
    """Whether the marked pixels are only strays, rounded corners or a thin border: no outline."""
    rows, columns = (int(TRIM_DEPTH * side) for side in transparent.shape)
    middle = transparent[rows : -rows or None, columns : -columns or None]
    return bool(transparent.mean() < TRIM_SHARE and middle.mean() < STRAY_SHARE)


def kind_of_set(masks: Sequence[Pixels]) -> MaskKind | None:
    """What a camera set's boolean masks are, or None if they do not show it.

    Most of them must agree, since a close-up may look like either kind.
    """
    kinds = [_kind(mask) for mask in masks if mask.any()]
    if 2 * kinds.count("ignore") > len(kinds):
        return "ignore"
    if 2 * kinds.count("outline") > len(kinds) and not _is_image_circle(masks):
        return "outline"
    return None


def _kind(white: Pixels) -> MaskKind | None:
    """An outline is an island in black. An ignore mask is white but for islands, or for its rim."""
    border = np.concatenate([white[0], white[-1], white[:, 0], white[:, -1]]).mean()
    if (white.mean() > 0.5 and border > 0.5) or is_trim(~white):
        return "ignore"
    has_corner = white[[0, 0, -1, -1], [0, -1, 0, -1]].any()
    # A rectangle may be a box that is seen face on, or a region that someone drew round the object.
    is_rectangle = white.sum() == white.any(0).sum() * white.any(1).sum()
    return "outline" if border < OUTLINE_BORDER and not has_corner and not is_rectangle else None


def _is_image_circle(masks: Sequence[Pixels]) -> bool:
    """Whether white is one region that spans the frame in every view, as a fisheye's picture is."""
    alike = [mask for mask in masks if mask.shape == masks[0].shape]
    union = np.logical_or.reduce(alike)
    spans = max(union.any(0).mean(), union.any(1).mean()) > NEARLY_ALL
    return bool(spans and np.median([mask.sum() for mask in alike]) > NEARLY_ALL * union.sum())


def without_jpeg_noise(color: Pixels) -> Pixels | None:
    """The boolean mask that (H, W, 1 or 3) JPEG pixels were saved from, or None for a soft matte.

    Compression blurs an edge evenly, so the outline lies where half of the label's level is.
    """
    grey = color.max(2).astype(np.float32)
    bright = grey > grey.max() / 2
    if not bright.any():
        return np.asarray(bright)
    level = np.median(grey[bright])
    # Labels may differ in brightness, so each pixel is held against the one that is next to it.
    nearby = ndimage.maximum_filter(grey, 5).clip(0.7 * level, level)
    inside: Pixels = grey > nearby / 2
    if np.median(np.ptp(color[bright], axis=1)) > MIN_CHROMA:
        return inside
    outline = inside & ~ndimage.binary_erosion(inside, border_value=1)
    greys = (np.abs(grey / level - 0.5) < 0.2).sum()
    allowed = MATTE_GREYS if level > MATTE_WHITE else DARK_MATTE_GREYS
    return inside if greys <= allowed * outline.sum() else None
