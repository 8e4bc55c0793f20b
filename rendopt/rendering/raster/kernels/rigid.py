"""The gradient of a camera, or of a lone object's pose, from the steps of `motion`."""

from typing import NamedTuple

from ....compute.portable import ZERO, Team, accumulate_together, f32, f64, portable, reordered, u64
from ....compute.vectors import (
    Triple,
    Vec3,
    add,
    at,
    cross,
    dot,
    load,
    present,
    scale,
    slot_start,
    sub,
)
from .frame import Frame, window
from .motion import Gradient, Run, Side, Steps, push_along, run_of, sample_at, sides_of


@reordered
def slide_rigidly(item: int, team: Team, frame: Frame, steps: Steps, out: Gradient) -> None:
    """Sum a row's steps into the gradient of its view's projection.

    Those 12 numbers say what any motion of the whole scene does. No face is looked up, and surfaces
    that move together change nothing where they touch.
    """
    view = item // frame.height
    area = window(frame, view, 0)
    if not area.top <= item % frame.height < area.bottom:
        return
    by_x = by_y = plain = near = Vec3(0.0, 0.0, 0.0)
    for number in range(frame.grid * frame.grid):
        run = run_of(frame, item, number)
        left, right, up, down = sides_of(frame, run)
        across = _moments(frame, steps, run, team, area.left, area.right, left, right)
        below = _moments(frame, steps, run, team, area.left, area.right, up, down)
        y = f64(run.row)
        own = Vec3(across.plain, below.plain, -across.by_x - y * below.plain)
        by_x = add(by_x, Vec3(across.by_x, below.by_x, -across.by_xx - y * below.by_x))
        by_y, plain = add(by_y, scale(own, y)), add(plain, own)
        near = add(near, Vec3(across.near, below.near, -across.near_x - y * below.near))
    if present(frame.depth_rows):
        _to_projection(frame, out, team.slot, view, Triple(by_x, by_y, near), plain)
    else:
        _to_projection(frame, out, team.slot, view, Triple(by_x, by_y, plain), near)


@portable
def _to_projection(
    frame: Frame, out: Gradient, slot: int, view: int, weighted: Triple, plain: Vec3
) -> None:
    """From sums of pushes that are weighted by a point's image, to sums weighted by the point."""
    x, y, z = _column(frame, view, 0), _column(frame, view, 1), _column(frame, view, 2)
    offset, row = _column(frame, view, 3), slot_start(slot, len(frame.projections) // 3) + 4 * view
    a, b = sub(weighted.a, scale(plain, offset.x)), sub(weighted.b, scale(plain, offset.y))
    c, inverse = sub(weighted.c, scale(plain, offset.z)), 1.0 / dot(x, cross(y, z))
    for axis in range(4):
        w = scale(cross(y, z), inverse)
        total = add(scale(a, w.x), add(scale(b, w.y), scale(c, w.z))) if axis < 3 else plain
        accumulate_together(out.sums, u64(3 * (row + axis)), total.x)
        accumulate_together(out.sums, u64(3 * (row + axis) + 1), total.y)
        accumulate_together(out.sums, u64(3 * (row + axis) + 2), total.z)
        x, y, z = y, z, x


@portable
def _column(frame: Frame, view: int, axis: int) -> Vec3:
    """Of the matrix that makes a point's image: homogeneous or, if orthographic, with nearness."""
    own = load(frame.projections, 4 * view + axis)
    last = at(frame.depth_rows, 4 * view + axis) if present(frame.depth_rows) else own.z
    return Vec3(own.x, own.y, last)


class Moments(NamedTuple):
    """Sums of pushes, times powers of x and of nearness."""

    plain: float
    by_x: float
    by_xx: float
    near: float
    near_x: float


@reordered
def _moments(
    frame: Frame,
    steps: Steps,
    run: Run,
    team: Team,
    start: int,
    stop: int,
    before: Side,
    after: Side,
) -> Moments:
    plain = by_x = by_xx = near = near_x = ZERO
    middle = (start + stop) // 2  # Measured from here, single precision is enough.
    for x in range(start + team.lane, stop, team.lanes):
        push, place = (
            push_along(frame, steps, run, x, before, after),
            at(steps.places, x) - f32(middle),
        )
        nearer = push * sample_at(frame, steps, run.start + x).nearness
        plain, by_x, by_xx = plain + push, by_x + push * place, by_xx + push * place * place
        near, near_x = near + nearer, near_x + nearer * place
    origin, grid = f64(run.column + middle * frame.grid), f64(frame.grid)
    total = origin * plain + grid * by_x
    squared = origin * (total + grid * by_x) + grid * grid * by_xx
    return Moments(f64(plain), total, squared, f64(near), origin * near + grid * near_x)
