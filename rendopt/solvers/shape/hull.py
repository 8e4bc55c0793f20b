"""The visual hull: the space that lies within the mask of every view.

Each mask and its camera make a silhouette cone. The hull is the zero set of the largest of the
signed distances to the cones, sampled on a grid. Distances are negative inside.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, normalize

from ...errors import InputError
from ...geometry.isosurface import isosurface
from ...scene.camera import Camera

LARGEST_MASK = 320
"""Masks are reduced to at most this many pixels a side, since the grid resolves no more."""
FAR = 1e9
"""Stands for infinity where the arithmetic must stay finite."""
NO_VOLUME = (
    "the masks share no volume, so the cameras are probably wrong: R and t take the world to the "
    "camera, with x right, y down and z forward, and each mask must go with its own camera"
)


@dataclass(frozen=True)
class HullOptions:
    """The tuned constants of `visual_hull`. Distances are in cells of the grid."""

    grids: tuple[int, ...] = (48, 48, 64)
    """Cells along the longest side of each grid. Each narrows the box for the next, and the last
    is meshed. It can be coarse, since the hull only starts a fit."""
    first_box: float = 1.5
    """The first grid's half-width, in radii of the widest cone, since its centre is a guess."""
    first_box_if_cut_off: float = 2.5
    """The same for a cone whose object leaves the frame, and so is larger than its mask shows."""
    near: float = 0.9
    """The box shrinks to the samples nearer than this. It exceeds half a cell's diagonal, so a
    thin part between samples is kept."""
    truncation: float = 3.0
    """Distances are clamped to this, and a sample that is farther out skips the remaining views."""
    blur: float = 0.6
    """The standard deviation of the Gaussian that takes the steps of pixels out of the field."""
    dilation: float = 0.1
    """How far the surface is moved outwards, since the blur wears down thin parts."""
    least_piece: float = 0.05
    """A piece or cavity below this share of the largest one's volume is an accident of views."""
    least_spread: float = 1e-3
    """Below this eigenvalue, the cones' axes are too nearly parallel to meet in a point. For two
    views it is one minus the cosine between them, so this is about 2.6 degrees."""


class SilhouetteCone:
    """The silhouette cone of an (H, W) mask: all points that its camera sees inside the mask.

    Attributes:
        cut_off: Whether the mask touches the frame, beyond which the object may go on.
        origin, direction: float64 (3,), in world space: the ray through the mask's centroid.
    """

    def __init__(self, camera: Camera, mask: Tensor, ignore: Tensor | None = None) -> None:
        """Pixels that are 1 in (H, W) `ignore` carve nothing, since the object may lie there."""
        self.camera = camera
        self._stride = stride = math.ceil(max(mask.shape) / LARGEST_MASK)
        small = avg_pool2d(mask[None].cpu(), stride, ceil_mode=True)[0]
        inside = (small >= min(0.5, float(small.max()))).numpy()
        kept = inside
        if ignore is not None:
            either = avg_pool2d(mask.maximum(ignore)[None].cpu(), stride, ceil_mode=True)[0]
            kept = inside | (either >= 0.5).numpy()
        whole = ndimage.binary_propagation(inside, mask=kept)
        self.cut_off = bool(whole[[0, -1]].any() or whole[:, [0, -1]].any())
        signed = ndimage.distance_transform_edt(~kept) - ndimage.distance_transform_edt(kept)
        # The outline lies half way between the centres of the pixels inside and outside.
        self._pixel_distances = torch.from_numpy(signed - 0.5 * np.sign(signed)) * stride
        pixels = (torch.from_numpy(np.argwhere(inside)).flip(1).double() + 0.5) * stride - 0.5
        self._pixel_radius = float((pixels - pixels.mean(0)).norm(dim=1).max()) + stride
        ray = camera.rays(pixels.mean(0))
        start = ray * ray.new_tensor([1, 1, 0]) if camera.orthographic else torch.zeros_like(ray)
        self.origin = (start - camera.t) @ camera.R.double()
        self.direction = normalize(ray - start, dim=0) @ camera.R.double()

    def radius_at(self, point: Tensor) -> float:
        """The cone's greatest radius at the depth of a (3,) world point, in world units."""
        return self._pixel_radius * float(self._pixel_width(self._to_camera(point)))

    def signed_distance(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Approximate distances to the cone's surface, for float64 (N, 3) world points.

        Returns:
            (N,) distances in world units, and (N,) whether each point is in the frame. A point out
            of frame counts as inside if the object is cut off, and otherwise as outside.
        """
        in_camera = self._to_camera(points)
        size = points.new_tensor(self._pixel_distances.shape[::-1]) * self._stride
        grid = (2 * self.camera.project(in_camera).nan_to_num(FAR) + 1) / size - 1
        image = self._pixel_distances[None, None]
        sampled = grid_sample(image, grid[None, None], padding_mode="border", align_corners=False)
        in_frame = (grid.abs() < 1).all(1) & (in_camera[:, 2] > 0)
        unseen = image.new_tensor(-FAR if self.cut_off else self._pixel_radius)
        in_pixels = torch.where(in_frame, sampled.flatten(), unseen)
        return in_pixels * self._pixel_width(in_camera), in_frame

    def _to_camera(self, points: Tensor) -> Tensor:
        return points @ self.camera.R.double().T + self.camera.t

    def _pixel_width(self, points: Tensor) -> Tensor:
        """The width of a pixel, in world units, at each of (..., 3) points in camera space."""
        depth = torch.ones_like(points[..., 2]) if self.camera.orthographic else points[..., 2]
        return (depth / self.camera.K[0, 0]).abs()


def visual_hull(
    cones: Sequence[SilhouetteCone], options: HullOptions | None = None
) -> tuple[Tensor, Tensor]:
    """The cones' intersection, as a closed manifold: (V, 3) world vertices and (F, 3) faces.

    Raises:
        InputError: If the cones all look one way, or share no volume.
    """
    options = options or HullOptions()
    centre = _triangulate(cones, options.least_spread)
    margins = [options.first_box_if_cut_off if c.cut_off else options.first_box for c in cones]
    radius = max(c.radius_at(centre) * margin for c, margin in zip(cones, margins, strict=True))
    low, high = centre - radius, centre + radius
    for cells in options.grids:
        cell = float((high - low).max()) / cells
        bounds = zip(low.tolist(), high.tolist(), strict=True)
        axes = [torch.arange(a - cell, b + 2 * cell, cell, dtype=low.dtype) for a, b in bounds]
        points = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
        field = _carve(cones, points.view(-1, 3), cell, options).view(points.shape[:3])
        near = points[field < options.near * cell]
        if not len(near):
            raise InputError(NO_VOLUME)
        low, high = near.amin(0) - cell, near.amax(0) + cell
    values = ndimage.gaussian_filter(field.numpy() / cell, options.blur) - options.dilation
    values = np.pad(values, 1, constant_values=1)  # A border that is outside closes the surface.
    if not (values < 0).any():
        raise InputError(NO_VOLUME)
    without_cavities = -_without_small_pieces(-values, options.least_piece)
    vertices, faces = isosurface(_without_small_pieces(without_cavities, options.least_piece))
    world = points[0, 0, 0] + (torch.from_numpy(vertices) - 1) * cell
    return world.float(), torch.from_numpy(faces)


def _triangulate(cones: Sequence[SilhouetteCone], least_spread: float) -> Tensor:
    """The (3,) world point that is nearest to the axes of all cones, by least squares."""
    projectors = [torch.eye(3).double() - cone.direction.outer(cone.direction) for cone in cones]
    if not cones or torch.linalg.eigvalsh(torch.stack(projectors).sum(0))[0] < least_spread:
        raise InputError("a hull needs the masks of two or more views, from different directions")
    origins = torch.stack([p @ cone.origin for p, cone in zip(projectors, cones, strict=True)])
    point: Tensor = torch.linalg.solve(torch.stack(projectors).sum(0), origins.sum(0))
    return point


def _carve(
    cones: Sequence[SilhouetteCone], points: Tensor, cell: float, options: HullOptions
) -> Tensor:
    """The hull's (N,) truncated signed distances at (N, 3) world points, in world units.

    A view that cuts the object off rules out nothing beyond its frame. So that the hull stays
    bounded, a point is also outside unless it is in the frame of two views and of half of all.
    """
    limit = options.truncation * cell
    field = torch.full_like(points[:, 0], -limit)
    views = torch.zeros(len(points))
    for cone in cones:
        undecided = (field < limit).nonzero()[:, 0]
        distance, in_frame = cone.signed_distance(points[undecided])
        field[undecided] = field[undecided].maximum(distance)
        views[undecided] += in_frame
    seen_enough = views >= max(2, len(cones) / 2)
    return torch.where(seen_enough, field, field.clamp_min(cell)).clamp_max(limit)


def _without_small_pieces(values: np.ndarray, least_share: float) -> np.ndarray:
    """An (X, Y, Z) field with its small connected pieces below zero turned positive."""
    # Samples are connected along the edges of the tetrahedra that `isosurface` uses.
    steps = np.indices((3, 3, 3)) - 1
    labels = ndimage.label(values < 0, (steps >= 0).all(0) | (steps <= 0).all(0))[0]
    sizes = np.bincount(labels.ravel())
    return np.where((sizes < least_share * sizes[1:].max())[labels], np.abs(values), values)
