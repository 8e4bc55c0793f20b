"""Resamples pinhole images of one size into those of cameras with distortion, or other sizes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from ..scene.lens import Lens

LATTICE = 129
"""A lens is inverted at this many points along each side, and interpolated between them. It is
smooth, and inverting it at every pixel would be slow."""
MAX_TANGENT = math.tan(math.radians(80))
"""Rays more than 80 degrees from the axis are left empty: at 90 a pinhole image is infinite."""
MAX_GROWTH = 3
"""A side of a pinhole image is at most this many times the real one's, which bounds its cost."""
MAX_CACHED = 64
"""The cache of inverted lenses is emptied at this size, since crops keep adding to it."""

RayCache = dict[Any, Tensor]
"""The results of `_ray_lattice` for cameras that are not being fitted."""


@dataclass(frozen=True)
class LensResampling:
    """A differentiable map from pinhole images to real ones. By default it changes nothing."""

    grid: Tensor | None = None
    """(views, H, W, 2): where each pixel lies in its pinhole image, as `grid_sample` takes it."""
    extents: Tensor | None = None
    """(views, 2): the width and height in pixels beyond which each view is empty."""

    def __call__(self, image: Tensor) -> Tensor:
        """Resample a premultiplied (views, H, W) or (views, H, W, C) image."""
        channels = image if image.ndim == 4 else image[..., None]
        if self.grid is not None:
            planes = grid_sample(channels.permute(0, 3, 1, 2), self.grid, align_corners=False)
            channels = planes.permute(0, 2, 3, 1)
        if self.extents is not None:
            height, width = channels.shape[1:3]
            across = (self.extents[:, :1] - torch.arange(width, device=image.device)).clamp(0, 1)
            down = (self.extents[:, 1:] - torch.arange(height, device=image.device)).clamp(0, 1)
            channels = channels * (down[:, :, None] * across[:, None])[..., None]
        return channels if image.ndim == 4 else channels[..., 0]


def enclosing_pinholes(
    intrinsics: Tensor, lenses: Sequence[Lens | None], width: int, height: int, cache: RayCache
) -> tuple[Tensor, tuple[int, int], LensResampling]:
    """Find pinhole cameras that see all that some cameras with lenses do.

    Takes the real (views, 3, 3) intrinsics and image size. Returns the pinholes' intrinsics, their
    common width and height, and the resampling from their images to the real ones.
    """
    pinholes, positions = [], []
    for matrix, lens in zip(intrinsics, lenses, strict=True):
        key = (*matrix.flatten().tolist(), lens, width, height, matrix.device)
        rays = None if matrix.requires_grad else cache.get(key)
        if rays is None:
            rays = _ray_lattice(matrix, lens, width, height)
            if len(cache) >= MAX_CACHED:
                cache.clear()
            if not rays.requires_grad and not rays.is_inference():
                cache[key] = rays
        finite = rays.detach().nan_to_num(0).flatten(0, 1)
        low, high = finite.amin(0), finite.amax(0)
        max_focal = MAX_GROWTH * finite.new_tensor([width, height]) / (high - low)
        focal = matrix.detach().diagonal()[:2].minimum(max_focal)
        pinhole = torch.block_diag(focal.diag(), finite.new_ones(1, 1))
        pinhole[:2, 2] = 1 - low * focal
        pinholes.append(pinhole)
        positions.append(rays * focal + pinhole[:2, 2])
    lattices = torch.stack(positions)
    size = lattices.detach().nan_to_num(0).amax((0, 1, 2)).ceil() + 2
    planes = ((2 * lattices + 1) / size - 1).float().permute(0, 3, 1, 2)
    grid = interpolate(planes, (height, width), mode="bilinear", align_corners=True)
    grid = grid.permute(0, 2, 3, 1).nan_to_num(-2)  # A pixel without a ray reads outside the image.
    return torch.stack(pinholes), (int(size[0]), int(size[1])), LensResampling(grid)


def _ray_lattice(matrix: Tensor, lens: Lens | None, width: int, height: int) -> Tensor:
    """The (rows, columns, 2) rays ``(x / z, y / z)`` of a lattice over the image; NaN for none."""
    axes = (torch.linspace(0, n - 1, min(n + 1, LATTICE)).to(matrix) for n in (width, height))
    pixels = torch.stack(torch.meshgrid(*axes, indexing="xy"), dim=-1)
    rays = (pixels - matrix[:2, 2]) @ matrix[:2, :2].inverse().T
    rays = rays if lens is None else lens.undistort(rays)
    return torch.where(rays.detach().norm(dim=-1, keepdim=True) < MAX_TANGENT, rays, torch.nan)
