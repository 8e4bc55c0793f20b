"""The two kernels of pull-push interpolation. An item is a row of the level that is written."""

from typing import NamedTuple

from ..compute.arrays import at, load, store
from ..compute.portable import HALF, ONE, ZERO, Array, ThreadBlock, f32, i64, portable, u64
from ..compute.scalars import fast_max, fast_min
from ..compute.vectors import Vec3, add, lerp, scale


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


@portable
def pull(item: int, block: ThreadBlock, fine: Level, coarse: Level) -> None:
    """Give each coarse texel the weighted mean of its four, and their weights' sum."""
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
