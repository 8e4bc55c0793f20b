"""The `outline` and `mask` terms, which compare a hypothesis's silhouette with the mask."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from . import robust
from .residuals import COARSE_SAMPLE, INLIER_DISTANCE, Comparison, Residuals

MIN_SCALE, COST_SCALE = 0.25, 0.7
"""The least robust scale of the outline's residuals, and the fixed scale of their cost, in units of
`Comparison.resolution`. Rasterisation alone puts an outline about a quarter of a sample off."""
OUTSIDE_WEIGHT, OUTSIDE_MAX_SCALE = 0.5, 0.4
"""At coarse levels, an outline point outside the mask has this weight and at most this scale, in
samples. It may be occluded there, and must not shrink the object onto its visible part."""
UNCOVERED_COST, SPILL_COST = 3, 0.3
"""The costs of leaving all of the mask uncovered, and of lying wholly outside it. Occlusion can
explain only the second."""
INLIER_PIXELS = 1.5
"""An outline within this many pixels of the mask's agrees with it, however small the object is."""
COVERAGE_STRIDE = 5
"""Only every fifth of the mask's points pulls, as each needs a search for the nearest outline."""


def add_silhouette_terms(view: Comparison, surface_distance: Tensor, pull: float) -> None:
    """Add the residuals that bring the outline onto the mask's.

    With ``D`` the mask's signed distance and ``π`` the projection, an outline point ``p`` has::

        r = D(π(p)) / (the width of a sample at p, in pixels)

    That is its offset in samples, and `Comparison.outline_residuals` gives its Jacobian. It is
    weighed down where the two outlines are not parallel. `surface_distance` is ``D`` at the (B, M)
    surface points, and `pull` is the weight of `_coverage_residuals`.
    """
    photo, render = view.photo, view.render
    sample_width = view.outward.norm(dim=-1).clamp_min(1e-6)
    distance, mask_normal = photo.signed_distance(view.outline.pixels)
    offset = distance / sample_width
    # In front of another object, the outline lies inside a mask that holds them both.
    usable = view.outline.visible & ~view.outline.overlaps
    weight, scale, typical = robust.reweight(offset, usable, MIN_SCALE * view.resolution)
    # Only coarse levels treat the two sides differently. Later, noise would swell the object.
    one_sided = photo.has_instance_mask and render.sample_size > COARSE_SAMPLE
    if one_sided:
        outside = robust.geman_mcclure_weight(offset / scale.clamp_max(OUTSIDE_MAX_SCALE))
        inside = robust.pseudo_huber_weight(offset / scale)
        weight = torch.where(offset > 0, OUTSIDE_WEIGHT * outside, inside)
    cosine = (normalize(mask_normal, dim=-1) * view.outward).sum(-1) / sample_width
    weight = weight * usable * cosine.clamp(0, 1).square()
    view.residuals["outline"] = view.outline_residuals(offset, weight / scale.square())
    cost = robust.robust_cost(offset / (COST_SCALE * view.resolution))
    view.costs["outline"] = robust.padded_mean(cost, usable)
    tolerance = max(INLIER_DISTANCE / render.sample_size, INLIER_PIXELS / view.spacing)
    view.inliers["outline"] = robust.inlier_share(offset.abs() < tolerance, usable)
    view.errors["outline"] = typical * view.spacing

    uncovered = ~render.covers(photo.mask_rays)
    if photo.occluders is not None:
        uncovered &= photo.occluders(photo.mask_pixels)[:, 1] < 0.5
    if one_sided:
        view.residuals["mask"] = _coverage_residuals(view, pull * uncovered, scale)
    missed = uncovered.float().mean(1)
    spilt = ((surface_distance > 0) & view.surface.visible).float().mean(1)
    view.costs["mask"] = UNCOVERED_COST * missed + SPILL_COST * spilt
    view.inliers["mask"] = 1 - missed


def _coverage_residuals(view: Comparison, weight: Tensor, scale: Tensor) -> Residuals:
    """Return the residuals by which each uncovered mask pixel pulls the nearest outline point.

    For a mask pixel ``q``, its nearest outline point ``p``, and the unit vector ``u`` from
    ``π(p)`` to ``q``, the residual in samples and its gradient are::

        r = -|q - π(p)| / spacing
        ∂r/∂p = (u_x axes_x + u_y axes_y) / sample_size

    The gradient assumes weak perspective: it takes the image's scale at the object's centre, and
    has no part along the line of sight. `weight` is (B, MASK_POINTS), and zero for covered pixels.
    `scale` is the outline's (B, 1) robust scale.
    """
    render, outline = view.render, view.outline.pixels
    pixels = view.photo.mask_pixels[::COVERAGE_STRIDE]
    gap, nearest = torch.cdist(pixels.expand(len(outline), -1, -1), outline).min(-1)
    direction = normalize(pixels - outline.take_along_dim(nearest[..., None], 1), dim=-1)
    point = render.outline.take_along_dim(nearest[..., None], 1)
    value = -gap / view.spacing
    weight = weight[:, ::COVERAGE_STRIDE] / scale.square()
    weight = weight * robust.pseudo_huber_weight(value / scale)
    return Residuals(value, point, direction @ render.axes / render.sample_size, weight)
