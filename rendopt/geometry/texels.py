"""Operations in texture space: pull-push interpolation, and UV unwrapping."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..compute.arrays import at, load, store
from ..compute.backend import backend_for
from ..compute.portable import HALF, ONE, ZERO, Array, ThreadBlock, f32, i64, portable, u64
from ..compute.scalars import fast_max, fast_min
from ..compute.vectors import Vec3, add, lerp, scale
from .topology import Floats, Indices, group_equal_rows

CHART_PADDING = 4
"""Texels round each chart, so that bilinear lookups and the first mip levels do not mix charts."""


class Level(NamedTuple):
    """One level of the pyramid: weighted means, and the sums of their weights."""

    means: Array
    """float32 (height, width, 3)."""
    weights: Array
    """float32 (height, width)."""
    width: int
    height: int


class Prior(NamedTuple):
    """The weight with which the coarser level enters each texel of a finer one."""

    weight: float


def pull_push_(values: Tensor, weights: Tensor, doubt: float) -> Tensor:
    """Fill and smooth a texture in place by pull-push interpolation, and return it.

    Each texel is blended with ever wider weighted means round it, and the less weight it has, the
    more it takes from them.

    Args:
        values: The contiguous float32 (H, W, 3) texture.
        weights: The contiguous float32 (H, W) confidence in each texel, from 0 up.
        doubt: The weight of the surroundings. A texel, or a block of them, whose weights sum to
            this becomes half its own mean and half theirs.
    """
    backend = backend_for(values.device)
    levels = [Level(values, weights, values.shape[1], values.shape[0])]
    while max(levels[-1].width, levels[-1].height) > 1:
        width, height = (levels[-1].width + 1) // 2, (levels[-1].height + 1) // 2
        means, sums = backend.empty(height, width, 3), backend.empty(height, width)
        levels.append(Level(means, sums, width, height))
        backend.launch(pull, height, *levels[-2:], grain=8)
    for coarse, fine in pairwise(reversed(levels)):
        backend.launch(push, fine.height, fine, coarse, Prior(f32(doubt)), grain=16)
    return values


@portable
def pull(item: int, block: ThreadBlock, fine: Level, coarse: Level) -> None:
    """Give each coarse texel the weighted mean of its four, and their weights' sum.

    As in `push`, an item is a row of the level that is written.
    """
    for x in range(block.thread, coarse.width, block.size):
        total, weight = Vec3(ZERO, ZERO, ZERO), ZERO
        for row in range(2 * item, fast_min(2 * item + 2, fine.height)):
            start = row * fine.width
            for i in range(start + 2 * x, start + fast_min(2 * x + 2, fine.width)):
                total = add(total, scale(load(fine.means, i), at(fine.weights, i)))
                weight += at(fine.weights, i)
        texel = item * coarse.width + x
        store(coarse.means, texel, scale(total, ONE / fast_max(weight, f32(1e-30))))
        coarse.weights[u64(texel)] = weight


@portable
def push(item: int, block: ThreadBlock, fine: Level, coarse: Level, prior: Prior) -> None:
    """Blend each fine texel with the bilinear coarse level, by their respective weights."""
    above, below, down = _between(item, coarse.height)
    top, bottom = above * coarse.width, below * coarse.width
    for x in range(block.thread, fine.width, block.size):
        left, right, across = _between(x, coarse.width)
        upper = lerp(load(coarse.means, top + left), load(coarse.means, top + right), across)
        lower = lerp(load(coarse.means, bottom + left), load(coarse.means, bottom + right), across)
        i = item * fine.width + x
        share = prior.weight / (at(fine.weights, i) + prior.weight)
        store(fine.means, i, lerp(load(fine.means, i), lerp(upper, lower, down), share))


@portable
def _between(fine: int, count: int) -> tuple[int, int, float]:
    """The coarse texels on each side of a fine one's centre, and the share of the second."""
    first = (fine - 1) >> 1
    share = f32(0.75) - HALF * f32(fine & 1)
    return i64(fast_max(first, 0)), i64(fast_min(first + 1, count - 1)), share


def unwrap(vertices: Floats, faces: Indices, resolution: int) -> tuple[Floats, Indices]:
    """Unwrap a mesh with xatlas, to (n, 2) UVs and their (F, 3) indices.

    The charts are packed and padded for a texture of `resolution` texels along a side.
    """
    import xatlas

    welded, first = group_equal_rows(vertices)
    points = vertices[first] - vertices.min(0)
    atlas, packing = xatlas.Atlas(), xatlas.PackOptions()
    packing.resolution = resolution
    packing.padding = CHART_PADDING
    # xatlas passes over faces below a fixed area, so every mesh goes in at one large size.
    points = points * (1000 / (points.max() or 1))
    atlas.add_mesh(points.astype(np.float32), welded[faces].astype(np.uint32))
    atlas.generate(pack_options=packing)
    _, uv_faces, uvs = atlas[0]
    return uvs, uv_faces.astype(np.int64)
