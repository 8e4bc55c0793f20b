"""Turns pinhole images of one size into those of cameras with lenses, and sizes of their own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from ..scene.lens import Lens

LATTICE = 129
"""A lens is inverted at this many points along each side, and interpolated between them."""
WIDEST = math.tan(math.radians(80))
MOST_GROWTH = 3
"""How many times larger, along a side, a pinhole image may be than the one that is made of it."""
MOST_KEPT = 64


@dataclass(frozen=True)
class Film:
    width: int
    height: int
    grid: Tensor | None = None
    """(views, H, W, 2): where each pixel lies in its pinhole image, from -1 to 1."""
    extents: Tensor | None = None
    """(views, 2): the width and height beyond which each view is empty."""

    def __call__(self, image: Tensor) -> Tensor:
        """For (views, H, W) or (views, H, W, C)."""
        channels = image if image.ndim == 4 else image[..., None]
        if self.grid is not None:
            planes = grid_sample(channels.permute(0, 3, 1, 2), self.grid, align_corners=False)
            channels = planes.permute(0, 2, 3, 1)
        if self.extents is not None:
            across, down = (
                (self.extents[:, k, None] - torch.arange(n, device=image.device)).clamp(0, 1)
                for k, n in enumerate((self.width, self.height))
            )
            channels = channels * (down[:, :, None] * across[:, None])[..., None]
        return channels if image.ndim == 4 else channels[..., 0]


def behind_lenses(
    intrinsics: Tensor,
    lenses: Sequence[Lens | None],
    width: int,
    height: int,
    kept: dict[Any, Tensor],
) -> tuple[Tensor, tuple[int, int], Film]:
    """Pinhole cameras that see all that the real ones do, their size, and the way back."""
    pinholes, places = [], []
    for matrix, lens in zip(intrinsics, lenses, strict=True):
        key = (*matrix.flatten().tolist(), lens, width, height, matrix.device)
        if (flat := None if matrix.requires_grad else kept.get(key)) is None:
            flat = _undistorted(matrix, lens, width, height)
            if len(kept) >= MOST_KEPT:
                kept.clear()
            if not flat.requires_grad and not flat.is_inference():
                kept[key] = flat
        plain = flat.detach().nan_to_num(0).flatten(0, 1)
        low, high = plain.amin(0), plain.amax(0)
        most = MOST_GROWTH * plain.new_tensor([width, height]) / (high - low)
        focal = matrix.detach().diagonal()[:2].minimum(most)
        pinhole = torch.block_diag(focal.diag(), plain.new_ones(1, 1))
        pinhole[:2, 2] = 1 - low * focal
        pinholes.append(pinhole)
        places.append(flat * focal + pinhole[:2, 2])
    lattices = torch.stack(places)
    size = lattices.detach().nan_to_num(0).amax((0, 1, 2)).ceil() + 2
    planes = ((2 * lattices + 1) / size - 1).float().permute(0, 3, 1, 2)
    grid = interpolate(planes, (height, width), mode="bilinear", align_corners=True)
    film = Film(width, height, grid.permute(0, 2, 3, 1).nan_to_num(-2))
    return torch.stack(pinholes), (int(size[0]), int(size[1])), film


def _undistorted(matrix: Tensor, lens: Lens | None, width: int, height: int) -> Tensor:
    """(rows, columns, 2): ``(x / z, y / z)`` on a lattice over the image, or NaN."""
    axes = (torch.linspace(0, n - 1, min(n + 1, LATTICE)).to(matrix) for n in (width, height))
    pixels = torch.stack(torch.meshgrid(*axes, indexing="xy"), dim=-1)
    flat = (pixels - matrix[:2, 2]) @ matrix[:2, :2].inverse().T
    flat = flat if lens is None else lens.undistort(flat)
    return torch.where(flat.detach().norm(dim=-1, keepdim=True) < WIDEST, flat, torch.nan)
