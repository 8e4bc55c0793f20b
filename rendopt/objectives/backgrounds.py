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
    inside = (contrast := _contrast(color).cpu().numpy()) > threshold
    speck = SPECK * inside.sum()
    inside = _without_specks(inside, speck)
    if closing and inside.any():
        wide = np.pad(inside, closing + 1, mode="edge")
        wide = ndimage.distance_transform_edt(~wide) <= closing
        closed = ndimage.distance_transform_edt(wide) > closing
        inside |= closed[closing + 1 : -closing - 1, closing + 1 : -closing - 1]
    gaps, count = ndimage.label(_without_specks(~inside, speck))
    # A gap that the object surrounds is a shadow on it, unless it is much like the background.
    is_open = np.append(
        False, ndimage.median(contrast, gaps, range(1, count + 1)) < np.float32(threshold / 2)
    )
    is_open[_border(torch.from_numpy(gaps))] = True
    return torch.from_numpy(~(is_open[gaps] & (gaps > 0))).to(color)


def matted(color: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Premultiplied colour and coverage, with the background taken out of a mask's outline."""
    core = ndimage.binary_erosion(mask.cpu().numpy(), border_value=1)
    if not core.any():
        return color * mask[..., None], mask
    nearest = ndimage.distance_transform_edt(~core, return_distances=False, return_indices=True)
    inner, behind = color[*torch.from_numpy(nearest).long()], _border(color).median(0).values
    way = inner - behind
    share = ((color - behind) * way).sum(-1) / way.square().sum(-1).clamp_min(1e-12)
    coverage = torch.where(torch.from_numpy(core).to(mask.device), 1, share.clamp(0, 1) * mask)
    return inner * coverage[..., None], coverage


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
