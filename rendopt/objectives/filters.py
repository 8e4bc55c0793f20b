"""Small filters and robust statistics on (..., H, W) images."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

QUANTILE = 0.4
"""The quantile of the absolute residuals that counts as typical. It is below the median, so that it
still falls among the inliers when half of an object is hidden."""
SIGMA_PER_TYPICAL = 1.9
"""The standard deviation of Gaussian noise, over that quantile of its magnitude."""
SAMPLES = 1024
"""About this many evenly spaced pixels are enough to estimate a scale, or a smooth light."""
MAX_BANDED = 256
"""Up to this side, a box filter is faster as a product with two band matrices than as pooling."""


def box_sum(images: Tensor, radius: int) -> Tensor:
    """The sum over the square of `radius` pixels round each pixel, with zeros beyond the border."""
    height, width = images.shape[-2:]
    if max(height, width) <= MAX_BANDED:
        return _band(height, radius, images.device) @ images @ _band(width, radius, images.device)
    planes, side = images.reshape(-1, height, width), 2 * radius + 1
    planes = avg_pool2d(planes, (1, side), 1, (0, radius), divisor_override=1)
    return avg_pool2d(planes, (side, 1), 1, (radius, 0), divisor_override=1).view(images.shape)


def _band(size: int, radius: int, device: torch.device) -> Tensor:
    return _largest_band(radius, device)[:size, :size]


@lru_cache(maxsize=16)
@torch.inference_mode(False)
def _largest_band(radius: int, device: torch.device) -> Tensor:
    """The matrix of ones within `radius` of its diagonal."""
    return torch.ones(MAX_BANDED, MAX_BANDED, device=device).triu(-radius).tril(radius)


def local_mean(values: Tensor, weights: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """The weighted mean of (C, H, W) values round each pixel, and the (H, W) weight it rests on."""
    sums = box_sum(torch.cat([values * weights, weights[None]]), radius)
    return sums[:-1] / sums[-1].clamp_min(1e-6), sums[-1]


def eroded(coverage: Tensor, radius: int) -> Tensor:
    """Flags for the pixels whose whole square of `radius` is covered."""
    return box_sum(1 - coverage, radius) < 0.05


def outline(coverage: Tensor) -> Tensor:
    """Flags for the covered pixels beside one that is not. The image's border is no outline."""
    return (coverage > 0.5) & (box_sum((coverage <= 0.5).float(), 1) > 0)


def subsampled(values: Tensor) -> Tensor:
    """About `SAMPLES` of the entries along the last axis."""
    return values[..., :: values.shape[-1] // SAMPLES + 1]


def typical(residuals: Tensor) -> float:
    """The `QUANTILE` of the magnitudes of (n,) residuals, or 0 if there are none."""
    magnitudes = subsampled(residuals).abs()
    rank = int(QUANTILE * len(magnitudes)) + 1
    return float(magnitudes.kthvalue(rank).values) if len(magnitudes) else 0.0


def variance_inflation(residuals: Tensor, block: int) -> float:
    """How many pixels of (C, H, W) weighted residuals say as much as one independent one would.

    It is 1 for sensor noise. An error of the model, such as a shadow that it lacks, is the same
    over many pixels, and gives up to the number of pixels in a square of side `block`.
    """
    sums = avg_pool2d(residuals, block, ceil_mode=True, divisor_override=1)
    return max(1.0, float(sums.square().sum() / residuals.square().sum().clamp_min(1e-30)))


def bounding_box(flags: Tensor, margin: int) -> tuple[slice, slice] | None:
    """The rows and columns that hold all true (H, W) flags and a margin, or None if none is."""
    rows, columns = (flags.any(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
    if not rows:
        return None
    first_row, first_column = max(rows[0] - margin, 0), max(columns[0] - margin, 0)
    return slice(first_row, rows[-1] + margin + 1), slice(first_column, columns[-1] + margin + 1)
