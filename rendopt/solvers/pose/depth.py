"""The `depth` term: point-to-plane ICP with projective data association."""

import torch
from torch import Tensor

from . import robust
from .residuals import INLIER_DISTANCE, Comparison, Residuals

GRAZING_COSINE, MIN_COST_COSINE = 0.15, 0.3
"""Cosines between a normal and the line of sight. Below the first, depth changes too fast across a
pixel to give a residual. The cost uses at least the second, so that a grazing point is not free."""
MIN_SCALE = 0.15
"""The least robust scale, in samples. It keeps noiseless depth from outweighing the other terms."""
COST_SCALE_RADII, COST_SCALE_SAMPLES = 0.015, 0.7
"""The cost's scale is the sum of these: one for the sensor's noise, and one for the render's."""
IN_FRONT_COST, UNMEASURED_COST = 1.5, 0.5
"""A point in front of the measured surface is where the sensor saw free space, so it costs the
most. A point on a hole in the depth map is evidence neither way."""
BEHIND_COST, BEHIND_COST_IN_MASK, BEHIND_COST_OFF_MASK = 0.7, 1.0, 0.2
"""A point behind the measured surface may be occluded. The first cost applies if there is no mask.
A mask rules occlusion out inside itself, and makes it likely outside."""


def add_depth_term(view: Comparison, on_object: Tensor) -> None:
    """Add the residuals that bring the visible surface onto the measured one.

    A surface point ``p`` with normal ``n`` is paired with the measured point ``q = p d / p_z`` on
    its ray, where ``d`` is the depth at its pixel. The residual, in radii, and its gradient are::

        r = n·(p - q) = (n·p / p_z) (p_z - d)
        ∂r/∂p = n

    `on_object` flags the (B, M) points that are visible and, if there is a mask, inside it.
    """
    assert view.photo.depth_map is not None
    render = view.render
    depth, measured = view.photo.depth_map.depth(view.surface.pixels)
    behind = render.position[..., 2] - depth / view.radius
    slant = (render.normal * render.position).sum(-1) / render.position[..., 2].clamp_min(1e-6)
    value = slant * behind
    usable = measured & on_object & (slant < -GRAZING_COSINE)
    weight, scale, typical = robust.reweight(value, usable, MIN_SCALE * render.sample_size)
    weight = weight * usable / scale.square()
    view.residuals["depth"] = Residuals(value, render.position, render.normal, weight)

    gap = behind * slant.abs().clamp_min(MIN_COST_COSINE)
    by_mask = torch.where(on_object, BEHIND_COST_IN_MASK, BEHIND_COST_OFF_MASK)
    side = torch.where(gap > 0, BEHIND_COST if view.photo.mask is None else by_mask, IN_FRONT_COST)
    cost = robust.robust_cost(gap / (COST_SCALE_RADII + COST_SCALE_SAMPLES * render.sample_size))
    cost = torch.where(measured, cost * side, UNMEASURED_COST)
    view.costs["depth"] = robust.padded_mean(cost, view.surface.visible)
    # A depth sensor is less exact than a mask, so it gets twice the tolerance.
    close = gap.abs() < 2 * INLIER_DISTANCE
    view.inliers["depth"] = robust.inlier_share(close, measured & on_object)
    view.errors["depth"] = typical * view.radius[:, 0]
