"""Tells an object from a plain background."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..formats.images import to_srgb

SPECK = 0.002
"""Islands and holes below this share of the object's area are noise."""


def foreground(color: Tensor, threshold: float, closing: int = 0) -> Tensor:
    """The (H, W) mask of what differs by more than `threshold`, in sRGB, from the border's colour.

    Gaps up to twice `closing` pixels wide, such as dark creases, are then closed.
    """
    inside = (_contrast(color) > threshold).cpu().numpy()
    speck = SPECK * inside.sum()
    inside = _without_specks(inside, speck)
    if closing and inside.any():
        wide = np.pad(inside, closing + 1, mode="edge")
        wide = ndimage.distance_transform_edt(~wide) <= closing
        closed = ndimage.distance_transform_edt(wide) > closing
        inside |= closed[closing + 1 : -closing - 1, closing + 1 : -closing - 1]
    return torch.from_numpy(~_without_specks(~inside, speck)).to(color)


def is_plain(color: Tensor, threshold: float) -> bool:
    """Whether nearly all of a picture's border has one colour."""
    return bool((_border(_contrast(color)) <= threshold).float().mean() > 0.9)


def _contrast(color: Tensor) -> Tensor:
    shown = to_srgb(color)
    return (shown - _border(shown).median(0).values).abs().amax(-1)


def _border(image: Tensor) -> Tensor:
    return torch.cat([image[0], image[-1], image[:, 0], image[:, -1]])


def _without_specks(marked: np.ndarray, least: float) -> np.ndarray:
    labels = ndimage.label(marked)[0]
    return marked & (np.bincount(labels.ravel()) >= least)[labels]  # type: ignore[no-any-return]
