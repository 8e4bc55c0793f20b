"""Kernels that project vertices and find the nearest face at every sample."""

import math
from typing import NamedTuple

from .frame import FACE_BITS, Frame, Window, projected, sample_index, triangle_lines, window
from .portable import ZERO, Array, Team, atomic_count, atomic_max, f32, f64, i64, portable, u64
from .vectors import Vec3, add, at, corners, double, float_bits, load, present, scale, store

CHUNK = 256
"""Vertices or faces in one item."""

# Coverage is tested this far from each sample's centre. Meshes often put edges and vertices exactly
# on centres, and never here, so there are no ties and each sample falls in exactly one of the
# triangles round an edge or a vertex.
NUDGE_X, NUDGE_Y = math.pi * 1e-7, math.e * 1e-8

BEHIND = -1
"""The cell of a vertex that is not in front of the camera."""

HUGE_AREA = 128 * 128
"""A triangle whose bounds hold more samples than this is shared among several teams."""


class Work(NamedTuple):
    cells: Array
    """int32 (views, vertices, 2): the first sample right of and below each vertex, or `BEHIND`."""
    queue: Array
    """int64 (views * faces,): large triangles from the front, huge ones from the back."""
    queued: Array
    """int64 (2,): how many of each."""
    small_area: int
    """A triangle whose bounds hold no more samples than this is drawn by one thread."""
    teams: int
    """Items in a launch of `draw_queued`."""
    shares: int
    """Teams that share one huge triangle."""


class Stride(NamedTuple):
    """One thread's share of a triangle: every `rows`-th row and `columns`-th column."""

    row: int
    rows: int
    column: int
    columns: int


@portable
def project(item: int, team: Team, frame: Frame, work: Work) -> None:
    """Fill `points`, `cells` and `windows`. An item is a chunk of one view's vertices."""
    chunks = (frame.vertex_count + CHUNK - 1) // CHUNK
    view, first = item // chunks, item % chunks * CHUNK
    columns, rows = frame.width * frame.grid, frame.height * frame.grid
    left, top, right, bottom = columns, rows, 0, 0
    for vertex in range(first + team.lane, min(first + CHUNK, frame.vertex_count), team.lanes):
        index = view * frame.vertex_count + vertex
        point = _transform(frame.projections, view, double(load(frame.vertices, vertex)))
        store(frame.points, index, point)
        x, y = BEHIND, BEHIND
        if point.z > ZERO:
            x = _next_sample(f64(point.x) / f64(point.z) - NUDGE_X, columns)
            y = _next_sample(f64(point.y) / f64(point.z) - NUDGE_Y, rows)
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
        else:
            left, top, right, bottom = 0, 0, columns, rows
        work.cells[u64(2 * index)] = x
        work.cells[u64(2 * index + 1)] = y
    _raise(frame.windows, 4 * view, -left)
    _raise(frame.windows, 4 * view + 1, -top)
    _raise(frame.windows, 4 * view + 2, right)
    _raise(frame.windows, 4 * view + 3, bottom)


@portable
def clear(item: int, team: Team, frame: Frame) -> None:
    """Empty the keys that will be read: the window and its neighbours. An item is a pixel row."""
    view, y = item // frame.height, item % frame.height
    area = window(frame, view, 1)
    if area.top <= y < area.bottom:
        for row in range(y * frame.grid, (y + 1) * frame.grid):
            start = sample_index(frame, view, 0, row)
            for x in range(area.left * frame.grid + team.lane, area.right * frame.grid, team.lanes):
                frame.keys[u64(start + x)] = 0


@portable
def draw_small(item: int, team: Team, frame: Frame, work: Work) -> None:
    """Draw small triangles and queue the others. An item is a chunk of one view's faces."""
    chunks = (frame.face_count + CHUNK - 1) // CHUNK
    view, first = item // chunks, item % chunks * CHUNK
    for face in range(first + team.lane, min(first + CHUNK, frame.face_count), team.lanes):
        box = _bounds(frame, work, view, face)
        area = (box.right - box.left) * (box.bottom - box.top)
        triangle = view * frame.face_count + face
        if area > HUGE_AREA:
            work.queue[len(work.queue) - 1 - atomic_count(work.queued, 1)] = triangle
        elif area > work.small_area:
            work.queue[atomic_count(work.queued, 0)] = triangle
        elif area > 0:
            _draw(frame, view, face, box, Stride(0, 1, 0, 1))


@portable
def draw_queued(item: int, team: Team, frame: Frame, work: Work) -> None:
    """Draw each large triangle with one team, and each huge one with `shares` of them."""
    large, huge = at(work.queued, 0), at(work.queued, 1)
    columns = min(team.lanes, 16)
    rows = team.lanes // columns
    for job in range(item, large + huge * work.shares, work.teams):
        entry, share, shares = job, 0, 1
        if job >= large:
            entry = len(work.queue) - 1 - (job - large) // work.shares
            share, shares = (job - large) % work.shares, work.shares
        triangle = at(work.queue, entry)
        view, face = triangle // frame.face_count, triangle % frame.face_count
        row = share * rows + team.lane // columns
        stride = Stride(row, shares * rows, team.lane % columns, columns)
        _draw(frame, view, face, _bounds(frame, work, view, face), stride)


@portable
def _transform(projections: Array, view: int, v: Vec3) -> Vec3:
    i = 4 * view
    p = add(scale(load(projections, i), v.x), scale(load(projections, i + 1), v.y))
    p = add(p, add(scale(load(projections, i + 2), v.z), load(projections, i + 3)))
    return Vec3(f32(p.x), f32(p.y), f32(p.z))


@portable
def _next_sample(position: float, count: int) -> int:
    """The first integer above a position, kept within 0 to `count`. NaN gives 0."""
    return i64(min(position + 1.0, f64(count))) if position > 0.0 else 0


@portable
def _raise(array: Array, index: int, value: int) -> None:
    if at(array, index) < value:
        atomic_max(array, u64(index), value)


@portable
def _bounds(frame: Frame, work: Work, view: int, face: int) -> Window:
    """The samples that a triangle may cover."""
    rows = corners(frame.faces, face, view * frame.vertex_count)
    xa, xb, xc = at(work.cells, 2 * rows.a), at(work.cells, 2 * rows.b), at(work.cells, 2 * rows.c)
    ya, yb = at(work.cells, 2 * rows.a + 1), at(work.cells, 2 * rows.b + 1)
    yc = at(work.cells, 2 * rows.c + 1)
    left, right = i64(min(xa, min(xb, xc))), i64(max(xa, max(xb, xc)))
    if left != BEHIND:
        return Window(left, i64(min(ya, min(yb, yc))), right, i64(max(ya, max(yb, yc))))
    if right == BEHIND:
        return Window(0, 0, 0, 0)
    # Through the camera's plane a triangle is unbounded on screen, unless the frustum misses it.
    points = projected(frame, view, face)
    if _outside(frame, points.a) & _outside(frame, points.b) & _outside(frame, points.c):
        return Window(0, 0, 0, 0)
    return Window(0, 0, frame.width * frame.grid, frame.height * frame.grid)


@portable
def _outside(frame: Frame, p: Vec3) -> int:
    """One bit for each side of the frustum that a point lies beyond."""
    right, bottom = f32(frame.width * frame.grid) * p.z, f32(frame.height * frame.grid) * p.z
    return i64(p.x < -p.z) + 2 * i64(p.x > right) + 4 * i64(p.y < -p.z) + 8 * i64(p.y > bottom)


class Limit(NamedTuple):
    """An edge as a bound on x in each row: ``x = slope * y + offset``.

    Of the two offsets, the one for the side that the edge does not bound is infinite.
    """

    slope: float
    left: float
    right: float


@portable
def _limit(edge: Vec3) -> Limit:
    across = edge.x
    if across == 0.0:  # Level: tilt it by an amount that keeps opposite edges opposite.
        across = 1e-30 * (edge.y if edge.y != 0.0 else edge.z)
    inverse = -1.0 / across
    offset = (edge.z + edge.y * NUDGE_Y) * inverse - NUDGE_X
    if across > 0.0:
        return Limit(edge.y * inverse, offset, math.inf)
    return Limit(edge.y * inverse, -math.inf, offset)


@portable
def _draw(frame: Frame, view: int, face: int, box: Window, stride: Stride) -> None:
    """Walk a triangle's spans, so that a long thin one costs its rows and not its bounds."""
    edges, plane = triangle_lines(frame, view, face)
    if plane.x == 0.0 and plane.y == 0.0 and plane.z == 0.0:
        return
    a, b, c = _limit(edges.a), _limit(edges.b), _limit(edges.c)
    at_camera = 1.0 if present(frame.depth_rows) else math.inf
    for y in range(box.top + stride.row, box.bottom, stride.rows):
        left = max(a.slope * y + a.left, max(b.slope * y + b.left, c.slope * y + c.left))
        right = min(a.slope * y + a.right, min(b.slope * y + b.right, c.slope * y + c.right))
        first = max(_next_sample(left, box.right), box.left)
        start, row_nearness = sample_index(frame, view, 0, y), plane.y * y + plane.z
        for x in range(first + stride.column, _next_sample(right, box.right), stride.columns):
            nearness = plane.x * x + row_nearness
            if nearness <= at_camera:
                _raise(frame.keys, start + x, float_bits(f32(nearness)) << 32 | FACE_BITS - face)
