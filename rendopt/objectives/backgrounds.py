"""Segments and mattes an object in front of a plain background.

Pictures are (H, W, 3) linear RGB, and the background's colour is the median of their border. A
pixel's contrast is its largest difference from that colour over the channels, in sRGB from 0 to 1.
"""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..formats.images import to_srgb

SPECK = 0.002
"""Islands and holes below this share of the object's area are noise."""
SEE_THROUGH = 0.5
"""A hole whose median contrast is below this share of the threshold shows the background. With
more contrast, it is a shadow or a dull patch on the object."""
PLAIN_BORDER = 0.9
"""The share of a border that must match for it to be plain. The object may cross the rest."""
BACKDROP_CONTRAST = 0.04
"""A pixel shows a plain backdrop if its contrast is within this, which leaves room for noise."""
BACKDROP_BORDER = 0.7
"""The share of a border that a plain backdrop takes at least. Occluders may cross the rest."""


def foreground(color: Tensor, threshold: float, closing: int = 0) -> Tensor:
    """The (H, W) mask, 0 or 1, of the pixels whose contrast is above `threshold`.

    Specks are dropped, and holes that do not show the background are filled. A morphological
    closing with a radius of `closing` pixels bridges narrow gaps, such as dark creases.
    """
    contrast = _contrast(color).cpu().numpy()
    inside = contrast > threshold
    speck = SPECK * inside.sum()
    inside = _without_specks(inside, speck)
    if closing and inside.any():
        padded = np.pad(inside, closing + 1, mode="edge")
        dilated = ndimage.distance_transform_edt(~padded) <= closing
        closed = ndimage.distance_transform_edt(dilated) > closing
        inside |= closed[closing + 1 : -closing - 1, closing + 1 : -closing - 1]
    gaps, count = ndimage.label(_without_specks(~inside, speck))
    medians = ndimage.median(contrast, gaps, range(1, count + 1))
    is_background = np.append(False, medians < np.float32(SEE_THROUGH * threshold))
    is_background[_border(torch.from_numpy(gaps))] = True
    return torch.from_numpy(~(is_background[gaps] & (gaps > 0))).to(color)


def matted(color: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The premultiplied (H, W, 3) colour and the (H, W) alpha of a masked object.

    Each pixel of the mask's outline is taken as a mix of the background and of the nearest pixel
    further inside, and the background's part is removed.
    """
    core = ndimage.binary_erosion(mask.cpu().numpy(), border_value=1)
    if not core.any():
        return color * mask[..., None], mask
    nearest = ndimage.distance_transform_edt(~core, return_distances=False, return_indices=True)
    front, back = color[*torch.from_numpy(nearest).long()], _border(color).median(0).values
    mix = ((color - back) * (front - back)).sum(-1)
    mix = mix / (front - back).square().sum(-1).clamp_min(1e-12)
    alpha = torch.where(torch.from_numpy(core).to(mask.device), 1, mix.clamp(0, 1) * mask)
    return front * alpha[..., None], alpha


def is_plain(color: Tensor, threshold: float) -> bool:
    """Whether the contrast of nearly all of a picture's border is within `threshold`."""
    return bool((_border(_contrast(color)) <= threshold).float().mean() > PLAIN_BORDER)


def plain_pixels(color: Tensor) -> Tensor:
    """(H, W) flags for the pixels that show a plain backdrop. Without one, none is set."""
    contrast = _contrast(color)
    if (_border(contrast) <= BACKDROP_CONTRAST).float().mean() <= BACKDROP_BORDER:
        return torch.zeros_like(contrast, dtype=torch.bool)
    return contrast <= BACKDROP_CONTRAST


def _contrast(color: Tensor) -> Tensor:
    srgb = to_srgb(color)
    return (srgb - _border(srgb).median(0).values).abs().amax(-1)


def _border(image: Tensor) -> Tensor:
    """The pixels of an (H, W, ...) image's outermost rows and columns, as (N, ...)."""
    return torch.cat([image[0], image[-1], image[:, 0], image[:, -1]])


def _without_specks(marked: np.ndarray, least_pixels: float) -> np.ndarray:
    """A bool (H, W) image without its connected components that are smaller than that."""
    labels = ndimage.label(marked)[0]
    return marked & (np.bincount(labels.ravel()) >= least_pixels)[labels]  # type: ignore[no-any-return]
