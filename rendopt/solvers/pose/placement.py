"""A first guess at an object's position and size, from its masks."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .hypotheses import Hypotheses
from .object_model import ObjectModel
from .options import Level
from .photo import Photo

TYPICAL_AREA, MIN_DISTANCE = 1.5, 1.5
"""A first guess at the distance assumes a silhouette of this many square radii, half that of the
bounding sphere. It is at least this many radii, which keeps the camera outside the object."""
VISIBLE_SHARES = (1.0, 0.7)
"""Hypotheses take turns to assume that the mask is the whole silhouette, or that 30% is hidden."""
MIN_DEPTH_POINTS = 10
"""The median depth over the mask is trusted if more of its points than this are measured."""
MIN_PARALLAX = math.radians(3)
"""Rays that meet at a smaller angle are not triangulated, since a mask's centroid is rough."""


def onto_mask(
    hypotheses: Hypotheses, model: ObjectModel, photos: Sequence[Photo], level: Level, resize: bool
) -> Hypotheses:
    """Move each hypothesis onto the centroid of the photos' largest mask, keeping its rotation.

    Its distance is the median measured depth, or else that at which the areas are equal. With
    `resize`, it takes the size at which the areas are equal at the distance that depth or several
    masks give.
    """
    photo = max(photos, key=lambda photo: photo.mask_area)
    if resize:
        photo = max(photos, key=lambda p: (_measured_distance(p) is not None, p.mask_area))
    camera, pixels = photo.camera, photo.mask_pixels
    radius, count = model.radius, len(hypotheses)
    direction = _direction(photo)
    # The determinant of the unit rays through three corners of a pixel is its solid angle.
    corners = camera.rays(pixels.mean(0) + pixels.new_tensor([[0, 0], [1, 0], [0, 1]]))
    solid_angle = photo.mask_area * float(normalize(corners).det().abs().nan_to_num(1e-6))
    guess = max(MIN_DISTANCE, math.sqrt(TYPICAL_AREA / solid_angle))
    centre = (direction * guess).expand(count, 3)
    rotation = hypotheses.in_camera(camera, radius)[0]
    render = model.render(rotation, centre, level.size, level.points)
    surface = render.position.mean(1)
    visible = surface.new_tensor(VISIBLE_SHARES).repeat(count)[:count]
    # An empty or degenerate render may change the guess at most tenfold.
    ratio = (render.solid_angle * visible / solid_angle).sqrt().clamp(0.1, 10)
    distance = surface.norm(dim=1) * ratio
    measured = _measured_distance(photo)
    if resize and measured is not None:
        hypotheses = replace(hypotheses, size=measured.double() / radius / distance)
    elif resize and (to_centre := _triangulated_distance(photo, photos)):
        size = to_centre / radius / (distance + guess - surface.norm(dim=1)).double()
        hypotheses = replace(hypotheses, size=size)
    elif measured is not None:
        distance = measured / radius / hypotheses.size.float()
    centres = centre + direction * distance[:, None] - surface
    return hypotheses.centred_at(centres, camera, radius)


def _direction(photo: Photo) -> Tensor:
    """Return the (3,) unit ray through the mask's centroid, in the camera frame."""
    return normalize(photo.mask_rays.nan_to_num(0).mean(0), dim=0)


def _measured_distance(photo: Photo) -> Tensor | None:
    """Return the median distance to the surface within the mask, in scene units, if it is known."""
    if photo.depth_map is None:
        return None
    depth, measured = photo.depth_map.depth(photo.mask_pixels)
    distances = (depth * photo.mask_rays.nan_to_num(0).norm(dim=1))[measured]
    return distances.median() if len(distances) > MIN_DEPTH_POINTS else None


def _triangulated_distance(photo: Photo, photos: Sequence[Photo]) -> float | None:
    """Return the depth along one photo's ray at which the masks' centroids meet, in scene units."""
    rays = torch.stack([_direction(p).to(p.camera.R) @ p.camera.R for p in (photo, *photos)])
    eyes = torch.stack([p.eye - photo.eye for p in photos])
    # These are the parts of this photo's ray, and of the baselines, across each other ray.
    slant, apart = (torch.linalg.cross(v, rays[1:]) for v in (rays[:1], eyes))
    if slant.norm(dim=1).max() < math.sin(MIN_PARALLAX):
        return None
    distance = float((slant * apart).sum() / slant.square().sum())
    return distance if distance > 0 else None
