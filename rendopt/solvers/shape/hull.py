"""The visual hull: all that lies within the mask of every view."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample, normalize

from ...errors import InputError
from ...geometry.isosurface import isosurface
from ...scene.camera import Camera

ROUGH, FINE = 48, 64
"""Cells along the longest side, of the grids that find the hull and of the one that shapes it."""
LARGEST_MASK = 320
LEAST_PIECE = 0.05
"""A piece below this share of the largest is an accident of the views."""
NO_VOLUME = (
    "the masks share no volume, so the cameras are probably wrong: R and t take the world to the "
    "camera, with x right, y down and z forward, and each mask must go with its own camera"
)


class Cone:
    """What one mask allows."""

    def __init__(self, camera: Camera, mask: Tensor) -> None:
        self.camera, self._step = camera, -(-max(mask.shape) // LARGEST_MASK)
        small = avg_pool2d(mask[None].cpu(), self._step, ceil_mode=True)[0]
        inside = (small >= min(0.5, float(small.max()))).numpy()
        self.cut_off = bool(inside[[0, -1]].any() or inside[:, [0, -1]].any())
        """Whether the object leaves the frame."""
        signed = ndimage.distance_transform_edt(~inside) - ndimage.distance_transform_edt(inside)
        self._field = torch.from_numpy(signed - 0.5 * np.sign(signed))[None, None] * self._step
        pixels = (torch.from_numpy(np.argwhere(inside)).flip(1).double() + 0.5) * self._step - 0.5
        self._radius = float((pixels - pixels.mean(0)).norm(dim=1).max()) + self._step
        ray, turn = camera.rays(pixels.mean(0)), camera.R.double()
        start = ray * ray.new_tensor([1, 1, 0]) * camera.orthographic
        self.origin = (start - camera.t) @ turn
        self.direction = normalize(ray - start, dim=0) @ turn

    def reach(self, point: Tensor) -> float:
        """The radius that the mask has at a point's distance."""
        return self._radius * float(self._pixel(self._seen(point)).abs())

    def distance(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """About how far points lie outside the cone, and whether each is in the frame."""
        seen = self._seen(points)
        size = points.new_tensor(self._field.shape[:1:-1]) * self._step
        grid = (2 * self.camera.project(seen).nan_to_num(1e9) + 1) / size - 1
        found = grid_sample(
            self._field, grid[None, None], padding_mode="border", align_corners=False
        )
        framed = (grid.abs() < 1).all(1) & (seen[:, 2] > 0)
        outside = self._field.new_tensor(-1e9 if self.cut_off else self._radius)
        return torch.where(framed, found.flatten(), outside) * self._pixel(seen).abs(), framed

    def _seen(self, points: Tensor) -> Tensor:
        return points @ self.camera.R.double().T + self.camera.t

    def _pixel(self, seen: Tensor) -> Tensor:
        depth = torch.ones_like(seen[..., 2]) if self.camera.orthographic else seen[..., 2]
        return depth / self.camera.K[0, 0]


def visual_hull(cones: Sequence[Cone]) -> tuple[Tensor, Tensor]:
    """The vertices, in the world, and the faces of a closed manifold."""
    centre = _meeting_point(cones)
    radius = max(cone.reach(centre) * (2.5 if cone.cut_off else 1.5) for cone in cones)
    low, high = centre - radius, centre + radius
    for cells in (ROUGH, ROUGH, FINE):
        cell = float((high - low).max()) / cells
        axes = [
            torch.arange(float(a) - cell, float(b) + 2 * cell, cell, dtype=a.dtype)
            for a, b in zip(low, high, strict=True)
        ]
        points = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
        field = _carved(cones, points.view(-1, 3), cell).view(points.shape[:3])
        if not (near := field < 0.9 * cell).any():
            raise InputError(NO_VOLUME)
        low, high = points[near].amin(0) - cell, points[near].amax(0) + cell
    values = np.pad(ndimage.gaussian_filter(field.numpy() / cell, 0.6) - 0.1, 1, constant_values=1)
    if not (values < 0).any():
        raise InputError(NO_VOLUME)
    vertices, faces = isosurface(_without_crumbs(-_without_crumbs(-values)))
    return (points[0, 0, 0] + (torch.from_numpy(vertices) - 1) * cell).float(), torch.from_numpy(
        faces
    )


def _meeting_point(cones: Sequence[Cone]) -> Tensor:
    """The point nearest to the rays through the middles of all masks."""
    across = [torch.eye(3).double() - cone.direction.outer(cone.direction) for cone in cones]
    if not cones or torch.linalg.eigvalsh(matrix := torch.stack(across).sum(0))[0] < 1e-3:
        raise InputError("a hull needs the masks of two or more views, from different directions")
    pull = torch.stack([own @ cone.origin for own, cone in zip(across, cones, strict=True)]).sum(0)
    point: Tensor = torch.linalg.solve(matrix, pull)
    return point


def _carved(cones: Sequence[Cone], points: Tensor, cell: float) -> Tensor:
    """A view that cuts the object off rules out nothing beyond it, but half must see a point."""
    field, witnesses = torch.full_like(points[:, 0], -3 * cell), torch.zeros(len(points))
    for cone in cones:
        open_ = (field < 3 * cell).nonzero()[:, 0]
        distance, framed = cone.distance(points[open_])
        field[open_] = field[open_].maximum(distance)
        witnesses[open_] += framed
    return torch.where(witnesses >= max(2, len(cones) / 2), field, field.clamp_min(cell)).clamp_max(
        3 * cell
    )


def _without_crumbs(values: np.ndarray) -> np.ndarray:
    """The field with its small pieces below zero taken out. Pieces join as tetrahedra join them."""
    steps = np.indices((3, 3, 3)) - 1
    labels = ndimage.label(values < 0, (steps >= 0).all(0) | (steps <= 0).all(0))[0]
    sizes = np.bincount(labels.ravel())
    return np.where((sizes < LEAST_PIECE * sizes[1:].max())[labels], np.abs(values), values)
