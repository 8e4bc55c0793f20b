"""The kernel that projects vertices to screen space, and the bounds of what it has projected."""

import math

from ....compute.arrays import at, load, present, store
from ....compute.atomics import atomic_max
from ....compute.portable import ONE, ZERO, Array, ThreadBlock, f32, f64, i64, portable, u64
from ....compute.scalars import fast_max, fast_min, max3, min3
from ....compute.vectors import Triple, Vec3, add, dot, double, scale
from .frame import Frame, Rect

CHUNK = 256
"""Vertices or faces in one item: two for each thread of a CUDA block."""

# Coverage is tested this far from each sample's centre. Meshes often put edges and vertices exactly
# on centres, and never here, so there are no ties and each sample falls in exactly one of the
# triangles round an edge or a vertex.
NUDGE_X, NUDGE_Y = math.pi * 1e-7, math.e * 1e-8

MIN_DEPTH = 1e-9
"""A vertex in the camera's plane is moved behind it, by this share of its distance from the axis,
so that its inverse depth is finite."""


@portable
def project(item: int, block: ThreadBlock, frame: Frame) -> None:
    """Fill `screen_vertices` and widen `windows`. An item is a chunk of one view's vertices."""
    chunks = (frame.vertex_count + CHUNK - 1) // CHUNK
    view, first = item // chunks, item % chunks * CHUNK
    matrix, i = frame.projections, 4 * view
    x, y, z, offset = load(matrix, i), load(matrix, i + 1), load(matrix, i + 2), load(matrix, i + 3)
    low, high = Vec3(math.inf, math.inf, math.inf), Vec3(-math.inf, -math.inf, 0.0)
    for vertex in range(first + block.thread, min(first + CHUNK, frame.vertex_count), block.size):
        v = double(load(frame.vertices, vertex))
        p = add(add(scale(x, v.x), scale(y, v.y)), add(scale(z, v.z), offset))
        if present(frame.depth_rows):
            p = Vec3(p.x, p.y, dot(depth_row(frame, view), v) + at(frame.depth_rows, i + 3))
        else:
            closest = MIN_DEPTH * (abs(p.x) + abs(p.y)) + 1e-30
            inv_depth = 1.0 / (p.z if abs(p.z) > closest else -closest)
            # At the camera itself a vertex has no direction, and its faces are seen edge on.
            screen_x = p.x * inv_depth if closest > 1e-30 or p.z else math.nan
            p = Vec3(screen_x, p.y * inv_depth, inv_depth)
        row = view * frame.vertex_count + vertex
        store(frame.screen_vertices, row, Vec3(f32(p.x), f32(p.y), f32(p.z)))
        low = Vec3(fast_min(p.x, low.x), fast_min(p.y, low.y), fast_min(p.z, low.z))
        high = Vec3(fast_max(p.x, high.x), fast_max(p.y, high.y), 0.0)
    # The margin covers the rounding of the stored vertices to single precision.
    box = _samples_within(frame, low.x - 0.01, low.y - 0.01, high.x + 0.01, high.y + 0.01)
    if low.z <= 0.0:
        box = whole_view(frame)
    store_max(frame.windows, i, -box.left, True)
    store_max(frame.windows, i + 1, -box.top, True)
    store_max(frame.windows, i + 2, box.right, True)
    store_max(frame.windows, i + 3, box.bottom, True)


@portable
def depth_row(frame: Frame, view: int) -> Vec3:
    """The gradient of an orthographic view's inverse depth in model space."""
    rows, i = frame.depth_rows, 4 * view
    return Vec3(at(rows, i), at(rows, i + 1), at(rows, i + 2))


@portable
def store_max(array: Array, index: int, value: int, shared: bool) -> None:
    """Raise an int64 element to at least `value`: atomically, if it is `shared` between threads."""
    if not shared:
        array[u64(index)] = fast_max(at(array, index), value)
    elif at(array, index) < value:
        atomic_max(array, u64(index), value)


@portable
def next_sample(position: float, count: int) -> int:
    """The first integer above a position, kept within 0 to `count`. NaN gives 0."""
    return i64(fast_min(fast_max(position + 1.0, 0.0), f64(count)))


@portable
def whole_view(frame: Frame) -> Rect:
    """All the samples of a view."""
    return Rect(0, 0, frame.width * frame.grid, frame.height * frame.grid)


@portable
def bounds(frame: Frame, points: Triple) -> Rect:
    """The samples that a triangle with these screen-space corners may cover."""
    a, b, c = points
    if min3(a.z, b.z, c.z) > ZERO:
        left, right = min3(a.x, b.x, c.x), max3(a.x, b.x, c.x)
        top, bottom = min3(a.y, b.y, c.y), max3(a.y, b.y, c.y)
        return _samples_within(frame, f64(left), f64(top), f64(right), f64(bottom))
    # Through the camera's plane a triangle is unbounded on screen, unless the frustum misses it.
    if _outcode(frame, a) & _outcode(frame, b) & _outcode(frame, c):
        return Rect(0, 0, 0, 0)
    return whole_view(frame)


@portable
def _samples_within(frame: Frame, left: float, top: float, right: float, bottom: float) -> Rect:
    columns, rows = frame.width * frame.grid, frame.height * frame.grid
    x0, y0 = next_sample(left - NUDGE_X, columns), next_sample(top - NUDGE_Y, rows)
    return Rect(x0, y0, next_sample(right - NUDGE_X, columns), next_sample(bottom - NUDGE_Y, rows))


@portable
def _outcode(frame: Frame, p: Vec3) -> int:
    """One bit for each side of the frustum that a point lies beyond, and one for behind it."""
    right, bottom = f32(frame.width * frame.grid), f32(frame.height * frame.grid)
    sides = i64(p.x < -ONE) + 2 * i64(p.x > right) + 4 * i64(p.y < -ONE) + 8 * i64(p.y > bottom)
    return sides if p.z > ZERO else 31 - sides
