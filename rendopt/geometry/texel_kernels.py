"""The two halves of pull-push interpolation, for the CPU and CUDA. An item is a row of a level."""

from typing import NamedTuple

from ..compute.portable import HALF, ONE, ZERO, Array, Team, f32, i64, portable, u64
from ..compute.vectors import Vec3, add, at, least, lerp, load, most, scale, store


class Level(NamedTuple):
    means: Array
    """float32 (height, width, 3)."""
    weights: Array
    """float32 (height, width)."""
    width: int
    height: int


class Doubt(NamedTuple):
    weight: float


@portable
def pull(item: int, team: Team, fine: Level, coarse: Level) -> None:
    """Give each coarse texel the weighted mean of its four, and their weights' sum."""
    for x in range(team.lane, coarse.width, team.lanes):
        total, weight = Vec3(ZERO, ZERO, ZERO), ZERO
        for row in range(2 * item, least(2 * item + 2, fine.height)):
            for i in range(
                row * fine.width + 2 * x, row * fine.width + least(2 * x + 2, fine.width)
            ):
                total = add(total, scale(load(fine.means, i), at(fine.weights, i)))
                weight += at(fine.weights, i)
        store(coarse.means, item * coarse.width + x, scale(total, ONE / most(weight, f32(1e-30))))
        coarse.weights[u64(item * coarse.width + x)] = weight


@portable
def push(item: int, team: Team, fine: Level, coarse: Level, doubt: Doubt) -> None:
    """Blend each fine texel with the coarse level there, the more the less weight it has."""
    above, below, down = _between(item, coarse.height)
    top, bottom = above * coarse.width, below * coarse.width
    for x in range(team.lane, fine.width, team.lanes):
        left, right, across = _between(x, coarse.width)
        upper = lerp(load(coarse.means, top + left), load(coarse.means, top + right), across)
        lower = lerp(load(coarse.means, bottom + left), load(coarse.means, bottom + right), across)
        i = item * fine.width + x
        share = doubt.weight / (at(fine.weights, i) + doubt.weight)
        store(fine.means, i, lerp(load(fine.means, i), lerp(upper, lower, down), share))


@portable
def _between(fine: int, count: int) -> tuple[int, int, float]:
    """The coarse texels on each side of a fine one's centre, and the share of the second."""
    first = (fine - 1) >> 1
    return i64(most(first, 0)), i64(least(first + 1, count - 1)), f32(0.75) - HALF * f32(fine & 1)
