"""The edge gradient: how the loss changes as surfaces move across the screen.

The image is taken to be constant over each sample's square, so an edge of length 1 lies between
every two neighbouring samples p and q = p + e, where e is (1, 0) or (0, 1). Each sample's value
travels with the point of the surface that it sees. Distances are in samples, and

    c(p)     is the sample's three channels and its coverage, all 0 for the background;
    z(p)     is its inverse depth, 0 for the background;
    s(p)     is the screen position of the surface point that it sees;
    a(p, q)  is the image adjoint, interpolated between pixel centres to the middle of the edge.

If the edge moves by dt along e, c(p) replaces c(q) on an area dt. So the loss L changes by

    dL = sum over edges of g(p, q) dt,   where g(p, q) = a(p, q) . (c(p) - c(q)).              (1)

The edge moves with the nearer surface: dt = e . (w ds(p) + (1 - w) ds(q)). The ownership w(p, q) is
1/2 if both samples see the same face or z(p) = z(q), else 1 if z(p) > z(q), and else 0. This one
rule covers silhouettes, occlusions and sliding texture, with no list of mesh edges and at any
triangle size. It gives each covered sample the screen-space gradient G = dL/ds, with

    e . G(p) = w(p, p + e) g(p, p + e) + w(p, p - e) g(p - e, p).                              (2)

The point X that p sees has homogeneous screen coordinates h = A X + t, where [A t] is the view's
3 by 4 projection, and s = (h1, h2) / h3. Each vertex of its face, of barycentric weight b, gets

    dL/dV += b A^T dL/dh,   where dL/dh = (G1, G2, -G . s) / h3.                               (3)

Intersecting surfaces
---------------------
Let the faces at p and q have the inverse depths P . (x, y, 1) and Q . (x, y, 1), and let n be the
screen-space gradient of their difference: the first two components of P - Q. If each plane is in
front only at its own sample, the edge is their line of intersection. It moves with the mean of the
two points and, along n, with their relative motion (Pidhorskyi et al. 2024, arXiv 2405.02508):

    dt = e . (ds(p) + ds(q)) / 2 - (e . n) / |n|^2 (dz(p) - dz(q)),                            (4)
    dz = -(P + Q) / 2 . dh / h3.

dz is the change in the surface's inverse depth at a fixed screen position, with h3 taken at p. For
an orthographic camera h3 is 1, and the change in the point's own inverse depth is added to dz.
If instead the faces are of two connected components and one plane is in front at both samples, that
one hides the other. It gets w = 1, even where a slope makes its sample the farther one.

Rigid form
----------
When everything in a view moves together, the last term of (4) vanishes and only the gradient of
[A t] is needed. With u = (G1, G2, -G . s) and X = A^-1 (h3 (s, 1) - t), (3) sums to

    dL/dt = sum of u / h3,   dL/dA = (sum of u (s, 1)^T - dL/dt t^T) A^-T.                     (5)

`rigid_gradient` takes these 12 sums from (2) alone, and looks up no face.

What breaks it
--------------
- What no sample sees gets no gradient: an object that is hidden or out of view, or a sliver that
  falls between samples. The border of the view has no edges.
- A rendered image is a staircase in any motion. (1) is its slope at the scale of a pixel, and
  agrees with central differences only if their step is about half a pixel or more.
- Only the two samples of an edge are looked at, so a third surface between them is missed.
- Surfaces that cross at less than `MIN_ANGLE_WITHIN` or `MIN_ANGLE_BETWEEN` count as occluding each
  other, and the motion of their line of intersection is lost.
- A value that stays on the screen while its surface moves, such as one that a shader computes from
  `Fragments.columns`, is wrongly taken to travel. The choice of mip level is not differentiated.
- (5) needs an invertible A, which a lone object with a scale of zero does not have.

The change of the value c at a fixed surface point is a separate term: see `shading`.
"""

from typing import NamedTuple

from ....compute.arrays import at, corners, load, present
from ....compute.atomics import accumulate_block, interpolate_adjoint, slot_start
from ....compute.portable import HALF, ONE, ZERO, ThreadBlock, f32, f64, portable, reassociated, u64
from ....compute.scalars import fast_max
from ....compute.vectors import Triple, Vec3, add, cross, dot, double, scale, sub
from . import sample_pairs as pairs
from .frame import Frame, Rect, entry_face, entry_inv_depth, inverse_w, sample_index, window
from .projection import depth_row
from .sample_pairs import EdgeJob, Gradient, Run, Side, axis_gradient, sample_at, select
from .triangle import intersect, set_up

# The least difference in slope (about radians) at which two planes count as intersecting: within
# one connected component, which has gentle folds all over, and between two. Below the second, the
# line where they meet is ill-defined.
MIN_ANGLE_WITHIN = 0.25
MIN_ANGLE_BETWEEN = 0.002

DEPTH_TIE = 2.5e-7
"""Inverse depths within this share of each other, about two float32 steps, may have been ordered
either way in the visibility buffer."""


class SurfacePoint(NamedTuple):
    """The point of a face that the sample at (x, y) of a view sees."""

    camera: int
    entry: int
    """The sample's entry in the visibility buffer."""
    x: int
    y: int


class PointGradient(NamedTuple):
    """The gradient of the loss with respect to a `SurfacePoint`, as three parts to be added."""

    x: float
    y: float
    """The screen-space gradient, G."""
    homogeneous: Vec3
    """The part with respect to its homogeneous screen coordinates, h."""
    inv_depth: float
    """The part with respect to its inverse depth. Only orthographic cameras use it."""


class Moments(NamedTuple):
    """Sums over a run of one component of G, times 1, x, x squared, z and z x."""

    plain: float
    x: float
    xx: float
    z: float
    zx: float


@portable
def edge_gradient(item: int, block: ThreadBlock, frame: Frame, job: EdgeJob, out: Gradient) -> None:
    """Add the edge gradient to the vertices, in model space. An item is a pixel row."""
    area = window(frame, item // frame.height, 0)
    if not area.top <= item % frame.height < area.bottom:
        return
    # Four rows of scratch: G along x and y, and where an intersection may follow along x and y.
    scratch, width = job.scratch, frame.width
    base = 4 * width * block.scratch_slot
    for number in range(frame.grid * frame.grid):
        run = pairs.run_of(frame, item, number)
        left, right, up, down = pairs.sides_of(frame, run)
        # All loops but the last have no branch, and vectorise.
        for x in range(area.left + block.thread, area.right, block.size):
            scratch[u64(base + x)] = axis_gradient(frame, job, run, x, left, right)
        for x in range(area.left + block.thread, area.right, block.size):
            scratch[u64(base + width + x)] = axis_gradient(frame, job, run, x, up, down)
        for dy in range(2):
            before, after = (up, down) if dy else (left, right)
            beyond = pairs.side_of(frame, run, 2 - 2 * dy, 2 * dy)
            for x in range(area.left + block.thread, area.right, block.size):
                suspect = _may_intersect(frame, job, run, x, before, after, beyond)
                scratch[u64(base + (2 + dy) * width + x)] = suspect
        for x in range(area.left + block.thread, area.right, block.size):
            entry = at(frame.visibility, run.start + x)
            if entry:
                point = SurfacePoint(run.camera, entry, run.column + x * frame.grid, run.row)
                along_x, along_y = at(scratch, base + x), at(scratch, base + width + x)
                if (along_x != ZERO) | (along_y != ZERO):
                    gradient = PointGradient(along_x, along_y, Vec3(ZERO, ZERO, ZERO), ZERO)
                    _add_to_vertices(frame, out, block.slot, point, gradient)
                across, below = at(scratch, base + 2 * width + x), at(scratch, base + 3 * width + x)
                if across + below:
                    for dy in range(0 if across else 1, 2 if below else 1):
                        change = pairs.loss_change(frame, job, run, x, down if dy else right)
                        _correct_edge(frame, job, out, block.slot, point, dy, change)


@portable
def _add_to_vertices(
    frame: Frame, out: Gradient, slot: int, point: SurfacePoint, gradient: PointGradient
) -> None:
    """Carry a point's gradient to the three vertices of its face, by equation (3)."""
    face = entry_face(point.entry)
    matrix, i = frame.projections, 4 * point.camera
    u = Vec3(gradient.x, gradient.y, -gradient.x * f32(point.x) - gradient.y * f32(point.y))
    dh = double(add(gradient.homogeneous, scale(u, inverse_w(frame, entry_inv_depth(point.entry)))))
    dx = Vec3(dot(load(matrix, i), dh), dot(load(matrix, i + 1), dh), dot(load(matrix, i + 2), dh))
    if present(frame.depth_rows):
        dx = add(dx, scale(depth_row(frame, point.camera), f64(gradient.inv_depth)))
    weights = double(intersect(frame, point.camera, face, point.x, point.y).weights)
    rows = corners(frame.faces, face, slot_start(slot, frame.vertex_count))
    interpolate_adjoint(out.sums, rows, weights, dx)


@portable
def _may_intersect(
    frame: Frame, job: EdgeJob, run: Run, x: int, before: Side, after: Side, beyond: Side
) -> float:
    """A cheap test for the edges that `_correct_edge` must look at.

    It is not zero if a sample and the next are of two components, or lie in a sharp valley of
    inverse depth. `beyond` leads to the sample after the next.
    """
    i = run.start + x
    first, second = sample_at(frame, job, i), sample_at(frame, job, i + after.offset)
    slope_in = first.inv_depth - sample_at(frame, job, i + before.offset).inv_depth
    slope_out = sample_at(frame, job, i + beyond.offset).inv_depth - second.inv_depth
    # An intersection that runs nearly along this axis shows little of its fold, so look for less.
    fold = f32(MIN_ANGLE_WITHIN / 3) * at(job.unit_slopes, run.camera)
    valley = fast_max(slope_out - slope_in - fold * inverse_w(frame, first.inv_depth), ZERO)
    valley = select(job, x, before.first, min(before.last, beyond.last), valley, ZERO)
    suspect = (valley + abs(first.component - second.component)) * second.component
    return select(job, x, 0, after.last, suspect, ZERO)


@portable
def _correct_edge(
    frame: Frame, job: EdgeJob, out: Gradient, slot: int, p: SurfacePoint, dy: int, change: float
) -> None:
    """Replace the nearer-surface rule for one edge by what the planes of its two faces say.

    The edge lies below `p` if `dy` is 1, and else to its right. `change` is -g(p, q). Since
    (2) has been added already, this adds only the difference that (4) makes.
    """
    dx = 1 - dy
    index = sample_index(frame, p.camera, p.x + dx, p.y + dy)
    first = sample_at(frame, job, sample_index(frame, p.camera, p.x, p.y))
    second = sample_at(frame, job, index)
    q = SurfacePoint(p.camera, at(frame.visibility, index), p.x + dx, p.y + dy)
    separate = first.component != second.component
    if change == ZERO or entry_face(p.entry) == entry_face(q.entry):
        return
    plane_p = set_up(frame, p.camera, entry_face(p.entry)).depth_plane
    plane_q = set_up(frame, q.camera, entry_face(q.entry)).depth_plane
    lead = sub(plane_p, plane_q)  # How far p's plane is in front of q's, over the screen.
    lead_at_p = dot(lead, Vec3(f64(p.x), f64(p.y), 1.0))
    n_dot_e, n_squared = lead.x * dx + lead.y * dy, lead.x * lead.x + lead.y * lead.y
    inv_w = f64(inverse_w(frame, entry_inv_depth(p.entry)))
    min_angle = MIN_ANGLE_BETWEEN if separate else MIN_ANGLE_WITHIN
    min_slope = min_angle * inv_w * at(job.unit_slopes, p.camera)
    depth_gradient = 0.0  # This is dL/dz(p) / h3.
    tie = DEPTH_TIE * first.inv_depth
    if lead_at_p >= -tie and lead_at_p + n_dot_e <= tie and n_squared > min_slope * min_slope:
        true_ownership = HALF
        depth_gradient = f64(change) * inv_w * n_dot_e / n_squared
    elif separate and lead_at_p * (lead_at_p + n_dot_e) > 0.0:
        true_ownership = ONE if lead_at_p > 0.0 else ZERO
    else:
        return
    correction = (pairs.ownership(first, second) - true_ownership) * change
    dh = scale(add(plane_p, plane_q), -0.5 * depth_gradient)
    dh_single = Vec3(f32(dh.x), f32(dh.y), f32(dh.z))
    for side in range(2):
        sign = -ONE if side else ONE
        along = sign * correction
        gx, gy = along * f32(dx), along * f32(dy)
        gradient = PointGradient(gx, gy, scale(dh_single, sign), sign * f32(depth_gradient))
        _add_to_vertices(frame, out, slot, q if side else p, gradient)


@reassociated
def rigid_gradient(
    item: int, block: ThreadBlock, frame: Frame, job: EdgeJob, out: Gradient
) -> None:
    """Add the edge gradient to the views' (4, 3) projections, by (5). An item is a pixel row.

    Those 12 numbers say what any affine motion of the whole scene does. No face is looked up, and
    surfaces that move together change nothing where they intersect.
    """
    view = item // frame.height
    area = window(frame, view, 0)
    if not area.top <= item % frame.height < area.bottom:
        return
    sum_ux = sum_uy = sum_u = sum_uz = Vec3(0.0, 0.0, 0.0)
    for number in range(frame.grid * frame.grid):
        run = pairs.run_of(frame, item, number)
        left, right, up, down = pairs.sides_of(frame, run)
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
