"""The edge gradient of a projection matrix, and so of a camera or of a lone object's pose.

This is equation (5) of `edge_gradient`, whose symbols are used here.
"""

from typing import NamedTuple

from ....compute.arrays import at, load, present
from ....compute.atomics import accumulate_block, slot_start
from ....compute.portable import ZERO, ThreadBlock, f32, f64, portable, reassociated, u64
from ....compute.vectors import Triple, Vec3, add, cross, dot, scale, sub
from .frame import Frame, Rect, window
from .sample_pairs import EdgeJob, Gradient, Run, Side, axis_gradient, run_of, sample_at, sides_of


class Moments(NamedTuple):
    """Sums over a run of one component of G, times 1, x, x squared, z and z x."""

    plain: float
    x: float
    xx: float
    z: float
    zx: float


@reassociated
def rigid_gradient(
    item: int, block: ThreadBlock, frame: Frame, job: EdgeJob, out: Gradient
) -> None:
    """Add the edge gradient to the views' (4, 3) projections. An item is a pixel row.

    Those 12 numbers say what any affine motion of the whole scene does. No face is looked up, and
    surfaces that move together change nothing where they intersect.
    """
    view = item // frame.height
    area = window(frame, view, 0)
    if not area.top <= item % frame.height < area.bottom:
        return
    sum_ux = sum_uy = sum_u = sum_uz = Vec3(0.0, 0.0, 0.0)
    for number in range(frame.grid * frame.grid):
        run = run_of(frame, item, number)
        left, right, up, down = sides_of(frame, run)
        gx = _moments(frame, job, run, block, area, left, right)
        gy = _moments(frame, job, run, block, area, up, down)
        y = f64(run.row)
        u = Vec3(gx.plain, gy.plain, -gx.x - y * gy.plain)
        sum_ux = add(sum_ux, Vec3(gx.x, gy.x, -gx.xx - y * gy.x))
        sum_uy, sum_u = add(sum_uy, scale(u, y)), add(sum_u, u)
        sum_uz = add(sum_uz, Vec3(gx.z, gy.z, -gx.zx - y * gy.z))
    if present(frame.depth_rows):  # An orthographic view maps X to (x, y, z), and its h3 is 1.
        _add_to_projection(frame, out, block.slot, view, Triple(sum_ux, sum_uy, sum_uz), sum_u)
    else:
        _add_to_projection(frame, out, block.slot, view, Triple(sum_ux, sum_uy, sum_u), sum_uz)


@portable
def _add_to_projection(
    frame: Frame, out: Gradient, slot: int, view: int, weighted: Triple, dt: Vec3
) -> None:
    """Add (5), given the sums of dL/dh times each component of A X + t, and their plain sum."""
    x, y, z = _column(frame, view, 0), _column(frame, view, 1), _column(frame, view, 2)
    t = _column(frame, view, 3)
    row = slot_start(slot, len(frame.projections) // 3) + 4 * view
    a, b = sub(weighted.a, scale(dt, t.x)), sub(weighted.b, scale(dt, t.y))
    c = sub(weighted.c, scale(dt, t.z))
    inverse_determinant = 1.0 / dot(x, cross(y, z))
    for axis in range(4):
        w = scale(cross(y, z), inverse_determinant)  # A row of the inverse of A.
        total = add(scale(a, w.x), add(scale(b, w.y), scale(c, w.z))) if axis < 3 else dt
        accumulate_block(out.sums, u64(3 * (row + axis)), total.x)
        accumulate_block(out.sums, u64(3 * (row + axis) + 1), total.y)
        accumulate_block(out.sums, u64(3 * (row + axis) + 2), total.z)
        x, y, z = y, z, x


@portable
def _column(frame: Frame, view: int, axis: int) -> Vec3:
    """A column of [A t]. If orthographic, the last row is replaced by that of inverse depth."""
    column = load(frame.projections, 4 * view + axis)
    last = at(frame.depth_rows, 4 * view + axis) if present(frame.depth_rows) else column.z
    return Vec3(column.x, column.y, last)


@reassociated
def _moments(
    frame: Frame, job: EdgeJob, run: Run, block: ThreadBlock, area: Rect, before: Side, after: Side
) -> Moments:
    """The calling thread's share of the moments of G along the axis from `before` to `after`."""
    plain = by_x = by_xx = by_z = by_zx = ZERO
    middle = (area.left + area.right) // 2  # With x measured from here, float32 is enough.
    for x in range(area.left + block.thread, area.right, block.size):
        g = axis_gradient(frame, job, run, x, before, after)
        offset = at(job.pixel_x, x) - f32(middle)
        gz = g * sample_at(frame, job, run.start + x).inv_depth
        plain, by_x, by_xx = plain + g, by_x + g * offset, by_xx + g * offset * offset
        by_z, by_zx = by_z + gz, by_zx + gz * offset
    # From pixels about the middle to screen space.
    origin, grid = f64(run.column + middle * frame.grid), f64(frame.grid)
    first = origin * plain + grid * by_x
    second = origin * (first + grid * by_x) + grid * grid * by_xx
    return Moments(f64(plain), first, second, f64(by_z), origin * by_z + grid * by_zx)
