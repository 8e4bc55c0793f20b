"""The `keypoints` term, which brings vertices onto the pixels at which they were marked."""

import torch

from . import robust
from .residuals import INLIER_DISTANCE, Comparison, Residuals

MIN_SCALE = 0.5
"""The least robust scale, in units of `Comparison.resolution`. Marks are no finer than outlines."""
COST_SCALE = 0.05
"""The distance in radii at which the cost turns logarithmic. It never levels off, so a pose that
matches an outline by chance, or by symmetry, always loses to one that matches the keypoints."""


def add_keypoint_term(view: Comparison) -> None:
    """Add the reprojection errors of the keypoints, in samples.

    For a point ``p`` whose mark has the ray ``q``, with ``q_z = 1``, and for each of x and y::

        r = k (p_x / p_z - q_x)
        ∂r/∂p = k (1, 0, -p_x / p_z) / p_z

    Here ``k`` is the centre's distance from the camera, in samples.
    """
    assert view.photo.keypoints is not None
    render, (points, pixels) = view.render, view.photo.keypoints
    point = points @ render.rotation.mT + render.centre
    depth = point[..., 2:].clamp_min(1e-3)
    slope = point[..., :2] / depth
    zoom = render.centre.norm(dim=-1, keepdim=True) / render.sample_size
    value = zoom * (slope - view.photo.camera.rays(pixels)[:, :2].nan_to_num(0))
    across = torch.eye(2, device=point.device).expand(*slope.shape, 2)
    gradient = torch.cat([across, -slope[..., None]], dim=-1) * (zoom / depth)[..., None]
    error = value.norm(dim=-1)
    usable = torch.ones_like(error, dtype=torch.bool)
    _, scale, typical = robust.reweight(error, usable, MIN_SCALE * view.resolution)
    weight = robust.pseudo_huber_weight(error / scale) / scale.square()
    point, weight = (each.repeat_interleave(2, dim=1) for each in (point, weight))
    view.residuals["keypoints"] = Residuals(value.flatten(1), point, gradient.flatten(1, 2), weight)
    distance = error * render.sample_size
    view.costs["keypoints"] = (distance / COST_SCALE).log1p().mean(1)
    view.inliers["keypoints"] = robust.inlier_share(distance < 2 * INLIER_DISTANCE, usable)
    view.errors["keypoints"] = typical * view.spacing
