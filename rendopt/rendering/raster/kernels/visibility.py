"""Kernels that project vertices and find the nearest face at every sample."""

import math
from typing import NamedTuple

from ....compute.portable import (
    ONE,
    ZERO,
    Array,
    Team,
    atomic_count,
    atomic_max,
    f32,
    f64,
    i64,
    portable,
    u64,
)
from ....compute.vectors import (
    Triple,
    Vec3,
    add,
    at,
    dot,
    double,
    float_bits,
    least,
    load,
    most,
    present,
    scale,
    store,
    sub,
)
from .frame import (
    FACE_BITS,
    Frame,
    Window,
    bias,
    depth_row,
    in_row,
    projected,
    sample_index,
    triangle_lines,
    twice_area,
    window,
)

CHUNK = 256
"""Vertices or faces in one item."""

# Coverage is tested this far from each sample's centre. Meshes often put edges and vertices exactly
# on centres, and never here, so there are no ties and each sample falls in exactly one of the
# triangles round an edge or a vertex.
NUDGE_X, NUDGE_Y = math.pi * 1e-7, math.e * 1e-8

PROBES = 64
NEAREST = 1e-9
"""A vertex in the camera's plane is moved this share of its distance from the axis out of it."""

SMALL_AREA = 20
"""In bounds that hold no more samples than this, every sample is tested."""
HUGE_AREA = 128 * 128
"""A triangle whose bounds hold more samples than this is shared among several teams."""


class Work(NamedTuple):
    bands: int
    """An item of `draw` is one of this many bands of a view, which it also clears.

    With 0 it is a chunk of a view's faces instead, and large triangles are queued.
    """
    lists: Array
    """int32 (rooms, CHUNK, 5): faces that may cover a sample, and their bounds."""
    queue: Array
    """int64 (views * faces,): large triangles from the front, huge ones from the back."""
    queued: Array
    """int64 (2,): how many of each."""
    large_area: int
    """A triangle whose bounds hold more samples than this is queued."""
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
def project(item: int, team: Team, frame: Frame) -> None:
    """Fill `points` and widen `windows`. An item is a chunk of one view's vertices."""
    chunks = (frame.vertex_count + CHUNK - 1) // CHUNK
    view, first = item // chunks, item % chunks * CHUNK
    matrix, i = frame.projections, 4 * view
    x, y, z, offset = load(matrix, i), load(matrix, i + 1), load(matrix, i + 2), load(matrix, i + 3)
    low, high = Vec3(math.inf, math.inf, math.inf), Vec3(-math.inf, -math.inf, 0.0)
    for vertex in range(first + team.lane, min(first + CHUNK, frame.vertex_count), team.lanes):
        v = double(load(frame.vertices, vertex))
        p = add(add(scale(x, v.x), scale(y, v.y)), add(scale(z, v.z), offset))
        if present(frame.depth_rows):
            p = Vec3(p.x, p.y, dot(depth_row(frame, view), v) + at(frame.depth_rows, i + 3))
        else:
            closest = NEAREST * (abs(p.x) + abs(p.y)) + 1e-30
            nearness = 1.0 / (p.z if abs(p.z) > closest else -closest)
            # At the camera itself a vertex has no direction, and its faces are seen edge on.
            p = Vec3(
                p.x * nearness if closest > 1e-30 or p.z else math.nan, p.y * nearness, nearness
            )
        store(frame.points, view * frame.vertex_count + vertex, Vec3(f32(p.x), f32(p.y), f32(p.z)))
        low = Vec3(least(p.x, low.x), least(p.y, low.y), least(p.z, low.z))
        high = Vec3(most(p.x, high.x), most(p.y, high.y), 0.0)
    box = _samples_within(frame, low.x - 0.01, low.y - 0.01, high.x + 0.01, high.y + 0.01)
    if low.z <= 0.0:
        box = _whole(frame)
    _raise(frame.windows, i, -box.left, True)
    _raise(frame.windows, i + 1, -box.top, True)
    _raise(frame.windows, i + 2, box.right, True)
    _raise(frame.windows, i + 3, box.bottom, True)


@portable
def clear(item: int, team: Team, frame: Frame) -> None:
    """Empty the keys that will be read: the window and its neighbours. An item is a pixel row."""
    view, y, grid = item // frame.height, item % frame.height, frame.grid
    area = window(frame, view, 1)
    if area.top <= y < area.bottom:
        for run in range(grid * grid):
            start = sample_index(frame, view, 0, y * grid) + run * frame.width
            for x in range(area.left + team.lane, area.right, team.lanes):
                frame.keys[u64(start + x)] = 0


@portable
def draw(item: int, team: Team, frame: Frame, work: Work) -> None:
    chunks = (frame.face_count + CHUNK - 1) // CHUNK
    view, first, last, band = item // chunks, item % chunks, item % chunks + 1, _whole(frame)
    if work.bands:
        view, first, last, k = item // work.bands, 0, chunks, item % work.bands
        above, below = _border(frame, view, k, work.bands), _border(frame, view, k + 1, work.bands)
        band = Window(0, above * frame.grid, band.right, below * frame.grid)
        for y in range(above, below):
            clear(view * frame.height + y, team, frame)
    for chunk in range(first, last):
        _draw_chunk(team, frame, work, view, chunk * CHUNK, band)


@portable
def _border(frame: Frame, view: int, band: int, bands: int) -> int:
    """The pixel row at which a band begins. The middle border runs through the faces' centroid."""
    area = window(frame, view, 1)
    if band == 0 or band == bands:
        return area.bottom if band else area.top
    middle = 0.0
    for k in range(PROBES):
        box = _bounds(frame, projected(frame, view, k * frame.face_count // PROBES))
        y = (box.top + box.bottom) / (2 * frame.grid)
        middle += least(most(y, f64(area.top)), f64(area.bottom)) / PROBES
    share = 2 * band / bands - 1
    return i64(middle + share * (area.bottom - middle if share > 0 else middle - area.top))


@portable
def _draw_chunk(team: Team, frame: Frame, work: Work, view: int, first: int, band: Window) -> None:
    """Many faces cover no sample. They are weeded out first, with no branch to mispredict."""
    lists, stride = work.lists, 5 * team.lanes
    start = end = 5 * (team.room * CHUNK + team.lane)
    for face in range(first + team.lane, min(first + CHUNK, frame.face_count), team.lanes):
        box = _bounds(frame, projected(frame, view, face))
        top, bottom = most(box.top, band.top), least(box.bottom, band.bottom)
        lists[u64(end)], lists[u64(end + 1)], lists[u64(end + 2)] = face, box.left, top
        lists[u64(end + 3)], lists[u64(end + 4)] = box.right, bottom
        end += stride * i64((box.left < box.right) & (top < bottom))
    for i in range(start, end, stride):
        face, left, top = i64(at(lists, i)), i64(at(lists, i + 1)), i64(at(lists, i + 2))
        box = Window(left, top, i64(at(lists, i + 3)), i64(at(lists, i + 4)))
        area = (box.right - box.left) * (box.bottom - box.top)
        points, triangle = projected(frame, view, face), view * frame.face_count + face
        if area <= SMALL_AREA and _in_front(frame, points):
            _draw_small(frame, view, face, points, box, work.bands == 0)
        elif work.bands or area <= work.large_area:
            _draw_spans(frame, view, face, box, Stride(0, 1, 0, 1), work.bands == 0)
        elif area > HUGE_AREA:
            work.queue[len(work.queue) - 1 - atomic_count(work.queued, 1)] = triangle
        else:
            work.queue[atomic_count(work.queued, 0)] = triangle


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
        _draw_spans(frame, view, face, _bounds(frame, projected(frame, view, face)), stride, True)


@portable
def _next_sample(position: float, count: int) -> int:
    """The first integer above a position, kept within 0 to `count`. NaN gives 0."""
    return i64(least(most(position + 1.0, 0.0), f64(count)))


@portable
def _raise(array: Array, index: int, value: int, shared: bool) -> None:
    if not shared:
        array[u64(index)] = most(at(array, index), value)
    elif at(array, index) < value:
        atomic_max(array, u64(index), value)


@portable
def _whole(frame: Frame) -> Window:
    return Window(0, 0, frame.width * frame.grid, frame.height * frame.grid)


@portable
def _samples_within(frame: Frame, left: float, top: float, right: float, bottom: float) -> Window:
    columns, rows = frame.width * frame.grid, frame.height * frame.grid
    return Window(
        _next_sample(left - NUDGE_X, columns),
        _next_sample(top - NUDGE_Y, rows),
        _next_sample(right - NUDGE_X, columns),
        _next_sample(bottom - NUDGE_Y, rows),
    )


@portable
def _bounds(frame: Frame, points: Triple) -> Window:
    """The samples that a triangle may cover."""
    a, b, c = points
    if least(a.z, least(b.z, c.z)) > ZERO:
        left, right = least(a.x, least(b.x, c.x)), most(a.x, most(b.x, c.x))
        top, bottom = least(a.y, least(b.y, c.y)), most(a.y, most(b.y, c.y))
        return _samples_within(frame, f64(left), f64(top), f64(right), f64(bottom))
    # Through the camera's plane a triangle is unbounded on screen, unless the frustum misses it.
    if _outside(frame, a) & _outside(frame, b) & _outside(frame, c):
        return Window(0, 0, 0, 0)
    return _whole(frame)


@portable
def _outside(frame: Frame, p: Vec3) -> int:
    """One bit for each side of the frustum that a point lies beyond, and one for behind it."""
    right, bottom = f32(frame.width * frame.grid), f32(frame.height * frame.grid)
    sides = i64(p.x < -ONE) + 2 * i64(p.x > right) + 4 * i64(p.y < -ONE) + 8 * i64(p.y > bottom)
    return sides if p.z > ZERO else 31 - sides


@portable
def _in_front(frame: Frame, points: Triple) -> bool:
    a, b, c = points
    if present(frame.depth_rows):
        return bool(most(a.z, most(b.z, c.z)) <= ONE)
    return bool(least(a.z, least(b.z, c.z)) > ZERO)


@portable
def _key(nearness: float, face: int) -> int:
    return float_bits(f32(nearness)) << 32 | FACE_BITS - face


@portable
def _draw_small(
    frame: Frame, view: int, face: int, points: Triple, box: Window, shared: bool
) -> None:
    """Test each sample of the bounds, in one loop, since the end of each is mispredicted."""
    area = twice_area(points)
    inverse = 1.0 / area
    corner = Vec3(f64(box.left) + NUDGE_X, f64(box.top) + NUDGE_Y, 0.0)
    a, b, c = (
        sub(double(points.a), corner),
        sub(double(points.b), corner),
        sub(double(points.c), corner),
    )
    # The weights of the second and third corner, as functions of a sample's place in the box.
    second = scale(Vec3(c.y - a.y, a.x - c.x, c.x * a.y - c.y * a.x), inverse)
    third = scale(Vec3(a.y - b.y, b.x - a.x, a.x * b.y - a.y * b.x), inverse)
    near = scale(Vec3(a.z, b.z - a.z, c.z - a.z), bias(frame, face, area > 0.0))
    plane = add(Vec3(0.0, 0.0, near.x), add(scale(second, near.y), scale(third, near.z)))
    width, start = box.right - box.left, sample_index(frame, view, 0, box.top)
    reciprocal = i64(f32(4096) / f32(width)) + 1
    for i in range(width * (box.bottom - box.top) * i64(area != 0.0)):
        y = i * reciprocal >> 12
        x = i - y * width
        u, v = _value(second, x, y), _value(third, x, y)
        # Outside, this makes the key negative. A compiler would turn a choice into a branch.
        nearness = least(_value(plane, x, y), least(least(u, v), 1.0 - u - v) * 1e200 - 1.0)
        index = start + y * frame.width * frame.grid + in_row(frame, box.left + x)
        _raise(frame.keys, index, _key(nearness, face), shared)


@portable
def _value(line: Vec3, x: int, y: int) -> float:
    return line.x * x + (line.y * y + line.z)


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
def _draw_spans(
    frame: Frame, view: int, face: int, box: Window, stride: Stride, shared: bool
) -> None:
    """Walk a triangle's spans, so that a long thin one costs its rows and not its bounds."""
    edges, plane = triangle_lines(frame, view, face)
    if plane.x == 0.0 and plane.y == 0.0 and plane.z == 0.0:
        return
    a, b, c = _limit(edges.a), _limit(edges.b), _limit(edges.c)
    at_camera = 1.0 if present(frame.depth_rows) else math.inf
    for y in range(box.top + stride.row, box.bottom, stride.rows):
        left = most(a.slope * y + a.left, most(b.slope * y + b.left, c.slope * y + c.left))
        right = least(a.slope * y + a.right, least(b.slope * y + b.right, c.slope * y + c.right))
        first = most(_next_sample(left, box.right), box.left)
        row, row_nearness = sample_index(frame, view, 0, y), plane.y * y + plane.z
        for x in range(first + stride.column, _next_sample(right, box.right), stride.columns):
            nearness = plane.x * x + row_nearness
            if nearness <= at_camera:
                _raise(frame.keys, row + in_row(frame, x), _key(nearness, face), shared)
