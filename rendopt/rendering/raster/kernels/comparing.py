"""Kernels that give the adjoint of an image: from a built-in loss, or from one that torch took.

It is kept only within the window, with a plane for each channel in every row, and as that of one
of the pixel's samples.
"""

import math
from typing import NamedTuple

from ....compute.portable import (
    ONE,
    ZERO,
    Array,
    Team,
    accumulate_together,
    f32,
    i64,
    portable,
    reordered,
    u64,
)
from ....compute.vectors import (
    SLOT_PADDING,
    Vec3,
    at,
    dot,
    load,
    load_planar,
    present,
    scale,
    store_planar,
    sub,
)
from .frame import SLACK, Frame, window

SQUARED, ABSOLUTE, ROBUST = range(3)
ROBUST_SCALE = 0.1


class Pull(NamedTuple):
    value: Vec3
    coverage: float


class Pixels(NamedTuple):
    values: Array
    """float32 (views, height, width, 3)."""
    coverage: Array
    pulls: Array


class Target(NamedTuple):
    values: Array
    coverage: Array
    """Of all the scene's views. Either may be empty."""
    views: Array
    """int64 (views,): which of those each rendered view is."""
    weights: Array
    """float32 (all views, 2): of a number of each of the two. Empty if there is none."""
    measure: int
    trust: Array
    """Shaped as `coverage`, or empty: it scales each error in `values`."""
    losses: Array
    """float64 (slots, 2)."""
    pulls: Array


@portable
def pull_index(frame: Frame, row: int, x: int) -> int:
    """`row` counts the pixel rows of all views."""
    return SLACK + 4 * row * frame.width + x


@portable
def pull_at(frame: Frame, pulls: Array, row: int, x: int) -> Pull:
    i = pull_index(frame, row, x)
    return Pull(load_planar(pulls, i, frame.width), at(pulls, i + 3 * frame.width))


@portable
def take_adjoint(item: int, team: Team, frame: Frame, given: Pixels) -> None:
    area = window(frame, item // frame.height, 1)
    if area.top <= item % frame.height < area.bottom:
        share = ONE / f32(frame.grid * frame.grid)
        for x in range(area.left + team.lane, area.right, team.lanes):
            i, pixel = pull_index(frame, item, x), item * frame.width + x
            store_planar(given.pulls, i, frame.width, scale(load(given.values, pixel), share))
            given.pulls[u64(i + 3 * frame.width)] = at(given.coverage, pixel) * share


@reordered
def compare(team: Team, frame: Frame, row: int, image: Pixels, own: int, target: Target) -> None:
    """Add up the losses of a row, whose pixels start at `own` in the image.

    The window must hold all of the target that is not zero.
    """
    view, y = row // frame.height, row % frame.height
    area, number = window(frame, view, 1), i64(at(target.views, view))
    other = (number * frame.height + y) * frame.width
    first, share = pull_index(frame, row, 0), ONE / f32(frame.grid * frame.grid)
    weight, total = at(target.weights, 2 * number), ZERO
    for x in range(area.left + team.lane, area.right, team.lanes):
        loss, slope = ZERO, Vec3(ZERO, ZERO, ZERO)
        if present(target.values):
            error = sub(load(image.values, own + x), load(target.values, other + x))
            trust = at(target.trust, other + x) if present(target.trust) else ONE
            loss, slope = _measured(target.measure, scale(error, trust))
            slope = scale(slope, trust)
        store_planar(image.pulls, first + x, frame.width, scale(slope, weight * share))
        total += loss
    accumulate_together(target.losses, u64(team.slot * SLOT_PADDING), total * weight)
    weight, total = at(target.weights, 2 * number + 1), ZERO
    for x in range(area.left + team.lane, area.right, team.lanes):
        gap = ZERO
        if present(target.coverage):
            gap = at(image.coverage, own + x) - at(target.coverage, other + x)
        image.pulls[u64(first + 3 * frame.width + x)] = (gap + gap) * (weight * share)
        total += gap * gap
    accumulate_together(target.losses, u64(team.slot * SLOT_PADDING + 1), total * weight)


@portable
def _measured(measure: int, error: Vec3) -> tuple[float, Vec3]:
    """A pixel's loss, summed over its channels, and the gradient of that."""
    if measure == ABSOLUTE:
        signs = Vec3(_sign(error.x), _sign(error.y), _sign(error.z))
        return dot(signs, error), signs
    squared = dot(error, error)
    if measure == SQUARED:
        return squared, scale(error, f32(2))
    bend = f32(3 * ROBUST_SCALE**2)
    return f32(math.log1p(squared / bend)) * bend, scale(error, f32(2) * bend / (bend + squared))


@portable
def _sign(value: float) -> float:
    return f32(value > ZERO) - f32(value < ZERO)
