"""Robust weights, scales and averages over the n points of each of B hypotheses.

The weights are those of iteratively reweighted least squares. They take residuals that have been
divided by a scale, as in `reweight`. `usable` is a (B, n) mask of the points that count.
"""

import torch
from torch import Tensor

MIN_USABLE = 0.05
"""Inliers count against at least this share of all points, because a few agree by chance."""


def geman_mcclure_weight(residual: Tensor, width: float = 3) -> Tensor:
    """Return ``(1 + (residual / width)²)⁻²``, under which a gross outlier has no influence.

    The weight is a quarter at `width` scales. The default leaves ordinary noise nearly whole.
    """
    return (1 + residual.square() / width**2) ** -2


def pseudo_huber_weight(residual: Tensor, width: float = 2) -> Tensor:
    """Return ``1 / sqrt(1 + (residual / width)²)``, for residuals that cannot be outliers.

    Beyond `width` scales a residual's influence stops growing, but it never fades.
    """
    return (1 + residual.square() / width**2).rsqrt()


def robust_cost(residual: Tensor) -> Tensor:
    """Return the Geman-McClure loss, which rises from 0 to 1 and is a half at 3 scales."""
    return 1 - geman_mcclure_weight(residual).sqrt()


def robust_scale(residual: Tensor, usable: Tensor, quantile: float = 0.4, few: int = 256) -> Tensor:
    """Return the (B, 1) typical size of (B, n) residuals, or 1e6 where no point is usable.

    It is a `quantile` of their absolute values. The default is below the median, so that it still
    falls among the inliers when half of the object is occluded. About `few` evenly spaced points
    estimate it well enough, which spares sorting the rest.
    """
    stride = max(1, residual.shape[1] // few)
    residual, usable = residual[:, ::stride], usable[:, ::stride]
    ordered = torch.where(usable, residual.abs(), 1e6).sort(dim=1).values
    return ordered.gather(1, (usable.sum(1, keepdim=True) * quantile).long())


def reweight(residual: Tensor, usable: Tensor, min_scale: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return (B, n) Geman-McClure weights, their (B, 1) scale, and the (B,) typical residual.

    The scale is the typical residual of the usable points, but at least `min_scale`. Points that
    are not usable get a weight too, which the caller masks.
    """
    typical = robust_scale(residual, usable)
    scale = typical.clamp_min(min_scale)
    return geman_mcclure_weight(residual / scale), scale, typical[:, 0]


def padded_mean(values: Tensor, usable: Tensor, padding: float = 0.02) -> Tensor:
    """Return the (B,) mean of the usable (B, n) values and of ``padding * n`` imaginary ones of 1.

    As a mean of costs it tends to 1 for a hypothesis with no usable points, which therefore gains
    nothing by leaving the photo. The default padding is too little to bias one in full view.
    """
    prior = padding * usable.shape[1]
    return (torch.where(usable, values, 0).sum(1) + prior) / (usable.sum(1) + prior)


def inlier_share(
    inliers: Tensor, usable: Tensor, min_usable: Tensor | float = MIN_USABLE
) -> Tensor:
    """Return the (B,) fraction of the usable points that are inliers.

    The denominator is at least `min_usable` of all points.
    """
    return (inliers & usable).sum(1) / usable.sum(1).clamp_min(min_usable * usable.shape[1])
