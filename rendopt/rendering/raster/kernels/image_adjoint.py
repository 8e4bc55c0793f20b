"""The image adjoint, and its two sources: a loss that torch took, or a built-in one.

The image adjoint is the gradient of the loss with respect to one sample of each pixel: that with
respect to the pixel, over the number of its samples. It is a float32 buffer of shape
(views * height, 4, width) between `PADDING`, with three planes of values and one of coverage in
each row. It is defined only within each view's `window` with a margin of one pixel.
"""

import math
from typing import NamedTuple

from ....compute.arrays import at, load, load_planar, present, store_planar
from ....compute.atomics import SLOT_PADDING, accumulate_block
from ....compute.portable import ONE, ZERO, Array, ThreadBlock, f32, portable, reassociated, u64
from ....compute.vectors import Vec3, dot, scale, sub
from .frame import PADDING, Frame, window

SQUARED, ABSOLUTE, ROBUST = range(3)
"""The built-in penalties on a residual: L2, L1 and Cauchy."""
ROBUST_SCALE = 0.1
"""The RMS residual of a pixel's channels at which the Cauchy penalty turns from quadratic to
logarithmic: a tenth of the range of a colour."""


class Rgba(NamedTuple):
    """Three channels and coverage: a pixel's adjoint, or the difference between two samples."""

    value: Vec3
    coverage: float


class Pixels(NamedTuple):
    """An image or torch's gradient for it, and the image adjoint that is to be filled."""

    values: Array
    """float32 (rows, width, 3)."""
    coverage: Array
    """float32 (rows, width)."""
    adjoint: Array


class Target(NamedTuple):
    """What `compare_row` needs to take a built-in loss. "All views" are those of the scene."""

    values: Array
    """float32 (all views, height, width, 3), or empty."""
    coverage: Array
    """float32 (all views, height, width), or empty."""
    view_weights: Array
    """float32 (all views, 2): the factors on the sum of penalties on values, and on the sum of
    squared residuals in coverage. It is empty if no loss is to be taken."""
    penalty: int
    """`SQUARED`, `ABSOLUTE` or `ROBUST`, for the values."""
    pixel_weights: Array
    """float32 (all views, height, width): the factor on each pixel's residual in values, before
    the penalty. It does not apply to coverage. Empty stands for all ones."""
    views: Array
    """int64 (views,): the index of each of the frame's views among all views."""
    losses: Array = None
    """float64 (slots, SLOT_PADDING): the two losses are added to the first two columns."""
    adjoint: Array = None
    """The image adjoint, which is written. It and `losses` are set just before each launch."""


@portable
def adjoint_index(frame: Frame, row: int, x: int) -> int:
    """The index of a pixel's first channel in the image adjoint. `row` counts over all views."""
    return PADDING + 4 * row * frame.width + x


@portable
def adjoint_at(frame: Frame, adjoint: Array, row: int, x: int) -> Rgba:
    """Load one pixel of the image adjoint. `row` counts over all views."""
    i = adjoint_index(frame, row, x)
    return Rgba(load_planar(adjoint, i, frame.width), at(adjoint, i + 3 * frame.width))


@portable
def import_adjoint(item: int, block: ThreadBlock, frame: Frame, given: Pixels) -> None:
    """Fill the image adjoint from torch's gradient for the pixels. An item is a pixel row."""
    area = window(frame, item // frame.height, 1)
    if area.top <= item % frame.height < area.bottom:
        share = ONE / f32(frame.grid * frame.grid)
        for x in range(area.left + block.thread, area.right, block.size):
            i, pixel = adjoint_index(frame, item, x), item * frame.width + x
            store_planar(given.adjoint, i, frame.width, scale(load(given.values, pixel), share))
            given.adjoint[u64(i + 3 * frame.width)] = at(given.coverage, pixel) * share


@reassociated
def compare_row(
    block: ThreadBlock, frame: Frame, row: int, image: Pixels, start: int, target: Target
) -> None:
    """Add up the losses of a pixel row, which begins at `start` in `image`, and write its adjoint.

    With a view's weights u and v, a pixel of weight w adds

        u * penalty(w * (value - target value)) + v * (coverage - target coverage) ** 2.

    Only the window is read, so it must hold all of the target that is not zero.
    """
    view, y = row // frame.height, row % frame.height
    area = window(frame, view, 1)
    target_view = at(target.views, view)
    target_start = (target_view * frame.height + y) * frame.width
    first = adjoint_index(frame, row, 0)
    share = ONE / f32(frame.grid * frame.grid)
    weight, total = at(target.view_weights, 2 * target_view), ZERO
    for x in range(area.left + block.thread, area.right, block.size):
        loss, gradient = ZERO, Vec3(ZERO, ZERO, ZERO)
        if present(target.values):
            residual = sub(load(image.values, start + x), load(target.values, target_start + x))
            w = at(target.pixel_weights, target_start + x) if present(target.pixel_weights) else ONE
            loss, gradient = _penalise(target.penalty, scale(residual, w))
            gradient = scale(gradient, w)
        store_planar(image.adjoint, first + x, frame.width, scale(gradient, weight * share))
        total += loss
    accumulate_block(target.losses, u64(block.slot * SLOT_PADDING), total * weight)
    weight, total = at(target.view_weights, 2 * target_view + 1), ZERO
    for x in range(area.left + block.thread, area.right, block.size):
        gap = ZERO
        if present(target.coverage):
            gap = at(image.coverage, start + x) - at(target.coverage, target_start + x)
        image.adjoint[u64(first + 3 * frame.width + x)] = (gap + gap) * (weight * share)
        total += gap * gap
    accumulate_block(target.losses, u64(block.slot * SLOT_PADDING + 1), total * weight)


@portable
def _penalise(penalty: int, residual: Vec3) -> tuple[float, Vec3]:
    """A pixel's penalty, summed over its channels, and the gradient of that."""
    if penalty == ABSOLUTE:
        signs = Vec3(_sign(residual.x), _sign(residual.y), _sign(residual.z))
        return dot(signs, residual), signs
    squared = dot(residual, residual)
    if penalty == SQUARED:
        return squared, scale(residual, f32(2))
    knee = f32(3 * ROBUST_SCALE**2)
    return f32(math.log1p(squared / knee)) * knee, scale(residual, f32(2) * knee / (knee + squared))


@portable
def _sign(value: float) -> float:
    return f32(value > ZERO) - f32(value < ZERO)
