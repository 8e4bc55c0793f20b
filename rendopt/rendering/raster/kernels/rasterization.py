"""Kernels that fill the visibility buffer with the nearest face at every sample.

Work is divided in one of two ways. With bands, each CPU thread draws all faces into a horizontal
band of a view, and needs no atomics. Without, threads share the faces and keep the nearest entry
with an atomic maximum. Large triangles are then queued, for whole thread blocks to draw.
"""

import math
from typing import NamedTuple

from ....compute.arrays import at, present
from ....compute.atomics import atomic_increment
from ....compute.portable import ONE, ZERO, Array, ThreadBlock, f32, f64, i64, portable, u64
from ....compute.scalars import fast_max, fast_min, max3, min3
from ....compute.vectors import Triple, Vec3, add, double, scale, sub
from .frame import Frame, Rect, index_in_row, pack_entry, sample_index, window
from .projection import CHUNK, NUDGE_X, NUDGE_Y, bounds, next_sample, store_max, whole_view
from .triangle import depth_bias, screen_corners, set_up, twice_area

CENTROID_PROBES = 64
"""How many evenly spaced faces stand in for all when the borders between bands are chosen."""
SMALL_AREA = 20
"""Bounds that hold no more samples than this are tested whole, which spares the triangle setup."""
HUGE_AREA = 128 * 128
"""A triangle whose bounds hold more samples than this is shared among several thread blocks."""


class DrawPlan(NamedTuple):
    """How `draw` and `draw_queued` divide their work, and the scratch memory that they use."""

    bands: int
    """The number of bands in a view, or 0 if threads share the faces instead."""
    candidates: Array
    """int32 (scratch slots, CHUNK, 5): the faces of a chunk that survive culling, with bounds."""
    queue: Array
    """int64 (views * F,): large triangles from the front, and huge ones from the back."""
    queued: Array
    """int64 (2,): how many large and how many huge triangles are in the queue."""
    large_area: int
    """Without bands, a triangle whose bounds hold more samples than this is queued."""
    blocks: int
    """The number of items in a launch of `draw_queued`."""
    shares: int
    """The number of thread blocks that share one huge triangle."""


class Stride(NamedTuple):
    """A thread's share of a triangle: every `rows`-th row from `row`, and likewise for columns."""

    row: int
    rows: int
    column: int
    columns: int


class SpanLimit(NamedTuple):
    """An edge as a bound on x in each row: ``slope * y + left < x <= slope * y + right``.

    The offset for the side that the edge does not bound is infinite.
    """

    slope: float
    left: float
    right: float


@portable
def clear(item: int, block: ThreadBlock, frame: Frame) -> None:
    """Zero the visibility buffer in the window and one pixel round it. An item is a pixel row."""
    view, y = item // frame.height, item % frame.height
    area = window(frame, view, 1)
    if area.top <= y < area.bottom:
        for run in range(frame.grid * frame.grid):
            start = sample_index(frame, view, 0, y * frame.grid) + run * frame.width
            for x in range(area.left + block.thread, area.right, block.size):
                frame.visibility[u64(start + x)] = 0


@portable
def draw(item: int, block: ThreadBlock, frame: Frame, plan: DrawPlan) -> None:
    """Draw faces. An item is a band of a view, which it clears first, or else a chunk of faces."""
    chunks = (frame.face_count + CHUNK - 1) // CHUNK
    view, first, last = item // chunks, item % chunks, item % chunks + 1
    clip = whole_view(frame)
    if plan.bands:
        view, band = item // plan.bands, item % plan.bands
        first, last = 0, chunks
        top = band_start(frame, view, band, plan.bands)
        bottom = band_start(frame, view, band + 1, plan.bands)
        clip = Rect(0, top * frame.grid, clip.right, bottom * frame.grid)
        for y in range(top, bottom):
            clear(view * frame.height + y, block, frame)
    for chunk in range(first, last):
        _draw_chunk(block, frame, plan, view, chunk * CHUNK, clip)


@portable
def band_start(frame: Frame, view: int, band: int, bands: int) -> int:
    """The pixel row at which a band begins. The middle border runs through the faces' centroid."""
    area = window(frame, view, 1)
    if band == 0 or band == bands:
        return area.bottom if band else area.top
    middle = 0.0
    for k in range(CENTROID_PROBES):
        box = bounds(frame, screen_corners(frame, view, k * frame.face_count // CENTROID_PROBES))
        y = (box.top + box.bottom) / (2 * frame.grid)
        middle += fast_min(fast_max(y, f64(area.top)), f64(area.bottom)) / CENTROID_PROBES
    share = 2 * band / bands - 1
    return i64(middle + share * (area.bottom - middle if share > 0 else middle - area.top))


@portable
def _draw_chunk(
    block: ThreadBlock, frame: Frame, plan: DrawPlan, view: int, first: int, clip: Rect
) -> None:
    """Cull the faces whose bounds hold no sample, with no branch to mispredict; draw the rest."""
    kept, stride = plan.candidates, 5 * block.size
    start = end = 5 * (block.scratch_slot * CHUNK + block.thread)
    for face in range(first + block.thread, min(first + CHUNK, frame.face_count), block.size):
        box = bounds(frame, screen_corners(frame, view, face))
        top, bottom = fast_max(box.top, clip.top), fast_min(box.bottom, clip.bottom)
        kept[u64(end)], kept[u64(end + 1)], kept[u64(end + 2)] = face, box.left, top
        kept[u64(end + 3)], kept[u64(end + 4)] = box.right, bottom
        end += stride * i64((box.left < box.right) & (top < bottom))
    for i in range(start, end, stride):
        face, left, top = i64(at(kept, i)), i64(at(kept, i + 1)), i64(at(kept, i + 2))
        box = Rect(left, top, i64(at(kept, i + 3)), i64(at(kept, i + 4)))
        area = (box.right - box.left) * (box.bottom - box.top)
        points = screen_corners(frame, view, face)
        triangle = view * frame.face_count + face
        if area <= SMALL_AREA and _in_front(frame, points):
            _draw_small(frame, view, face, points, box, plan.bands == 0)
        elif plan.bands or area <= plan.large_area:
            _draw_spans(frame, view, face, box, Stride(0, 1, 0, 1), plan.bands == 0)
        elif area > HUGE_AREA:
            plan.queue[len(plan.queue) - 1 - atomic_increment(plan.queued, 1)] = triangle
        else:
            plan.queue[atomic_increment(plan.queued, 0)] = triangle


@portable
def draw_queued(item: int, block: ThreadBlock, frame: Frame, plan: DrawPlan) -> None:
    """Draw each large triangle with one thread block, and each huge one with `shares` of them."""
    large, huge = at(plan.queued, 0), at(plan.queued, 1)
    columns = min(block.size, 16)  # The block's threads form a tile of this width.
    rows = block.size // columns
    for job in range(item, large + huge * plan.shares, plan.blocks):
        position, share, shares = job, 0, 1
        if job >= large:
            position = len(plan.queue) - 1 - (job - large) // plan.shares
            share, shares = (job - large) % plan.shares, plan.shares
        triangle = at(plan.queue, position)
        view, face = triangle // frame.face_count, triangle % frame.face_count
        row = share * rows + block.thread // columns
        stride = Stride(row, shares * rows, block.thread % columns, columns)
        box = bounds(frame, screen_corners(frame, view, face))
        _draw_spans(frame, view, face, box, stride, True)


@portable
def _in_front(frame: Frame, points: Triple) -> bool:
    """Whether all three corners are in front of the camera."""
    a, b, c = points
    if present(frame.depth_rows):
        return bool(max3(a.z, b.z, c.z) <= ONE)
    return bool(min3(a.z, b.z, c.z) > ZERO)


@portable
def _draw_small(
    frame: Frame, view: int, face: int, points: Triple, box: Rect, shared: bool
) -> None:
    """Test each sample of the bounds, in a single loop, since each loop's end is mispredicted."""
    area = twice_area(points)
    inverse = 1.0 / area
    origin = Vec3(f64(box.left) + NUDGE_X, f64(box.top) + NUDGE_Y, 0.0)
    a, b, c = double(points.a), double(points.b), double(points.c)
    a, b, c = sub(a, origin), sub(b, origin), sub(c, origin)
    # The barycentric weights of b and c, as linear functions of a sample's position in the box.
    weight_b = scale(Vec3(c.y - a.y, a.x - c.x, c.x * a.y - c.y * a.x), inverse)
    weight_c = scale(Vec3(a.y - b.y, b.x - a.x, a.x * b.y - a.y * b.x), inverse)
    depths = scale(Vec3(a.z, b.z - a.z, c.z - a.z), depth_bias(frame, face, area > 0.0))
    plane = add(Vec3(0.0, 0.0, depths.x), add(scale(weight_b, depths.y), scale(weight_c, depths.z)))
    width = box.right - box.left
    start = sample_index(frame, view, 0, box.top)
    reciprocal = i64(f32(4096) / f32(width)) + 1
    for i in range(width * (box.bottom - box.top) * i64(area != 0.0)):
        y = i * reciprocal >> 12  # This is i // width, in fixed point.
        x = i - y * width
        u, v = _evaluate(weight_b, x, y), _evaluate(weight_c, x, y)
        # Outside, this makes the entry negative. A compiler would turn a choice into a branch.
        z = fast_min(_evaluate(plane, x, y), fast_min(fast_min(u, v), 1.0 - u - v) * 1e200 - 1.0)
        index = start + y * frame.width * frame.grid + index_in_row(frame, box.left + x)
        store_max(frame.visibility, index, pack_entry(z, face), shared)


@portable
def _evaluate(linear: Vec3, x: int, y: int) -> float:
    return linear.x * x + (linear.y * y + linear.z)


@portable
def _span_limit(edge: Vec3) -> SpanLimit:
    across = edge.x
    if across == 0.0:  # Tilt a horizontal edge, by an amount that keeps opposite edges opposite.
        across = 1e-30 * (edge.y if edge.y != 0.0 else edge.z)
    inverse = -1.0 / across
    offset = (edge.z + edge.y * NUDGE_Y) * inverse - NUDGE_X
    if across > 0.0:
        return SpanLimit(edge.y * inverse, offset, math.inf)
    return SpanLimit(edge.y * inverse, -math.inf, offset)


@portable
def _draw_spans(
    frame: Frame, view: int, face: int, box: Rect, stride: Stride, shared: bool
) -> None:
    """Draw a triangle by scanlines, so that a long thin one costs its rows and not its bounds."""
    edges, plane = set_up(frame, view, face)
    if plane.x == 0.0 and plane.y == 0.0 and plane.z == 0.0:
        return
    a, b, c = _span_limit(edges.a), _span_limit(edges.b), _span_limit(edges.c)
    at_camera = 1.0 if present(frame.depth_rows) else math.inf
    for y in range(box.top + stride.row, box.bottom, stride.rows):
        left = max3(a.slope * y + a.left, b.slope * y + b.left, c.slope * y + c.left)
        right = min3(a.slope * y + a.right, b.slope * y + b.right, c.slope * y + c.right)
        first = fast_max(next_sample(left, box.right), box.left)
        row = sample_index(frame, view, 0, y)
        row_inv_depth = plane.y * y + plane.z
        for x in range(first + stride.column, next_sample(right, box.right), stride.columns):
            inv_depth = plane.x * x + row_inv_depth
            if inv_depth <= at_camera:
                index = row + index_in_row(frame, x)
                store_max(frame.visibility, index, pack_entry(inv_depth, face), shared)
