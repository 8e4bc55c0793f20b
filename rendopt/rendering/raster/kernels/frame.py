"""A batch of views as every kernel sees it, and the geometry of a sample in a triangle.

Kernels work on a grid of samples, ``grid`` by ``grid`` to a pixel, with sample centres at integers.
A projected vertex is ``(x, y, nearness)``. Nearness is inverse depth, which is linear across a
triangle on screen. It is negative behind the camera, and every formula here holds with that sign,
so triangles that pass behind the camera need no clipping. An orthographic camera's nearness falls
linearly from 1 at the camera.
"""

import math
from typing import NamedTuple

from ....compute.portable import ONE, ZERO, Array, f32, f64, i64, portable
from ....compute.vectors import (
    Triple,
    Vec3,
    add,
    at,
    bits_float,
    corners,
    cross,
    double,
    gather,
    most,
    mul,
    present,
    scale,
    sub,
)

TINY = f32(1e-30)
FACE_BITS = 0xFFFFFFFF
SLACK = 40
"""Unused samples at both ends of a buffer: a neighbour is read before it is ruled out."""

# Coplanar faces have depths that differ by rounding alone. To give all their samples to one of
# them, nearness is scaled by a little more than rounding: in favour of faces that front the
# camera, and then of earlier materials. Reported depth is not affected.
BACK_FACE_BIAS = 1.2e-5
MATERIAL_BIAS = 2e-6
MATERIAL_BIAS_RANGE = 1e-5


class Frame(NamedTuple):
    vertices: Array
    """float32 (vertices, 3): world positions."""
    projections: Array
    """float64 (views, 4, 3): the columns of each matrix from world to homogeneous samples."""
    depth_rows: Array
    """float64 (views, 4): from the world to nearness, for orthographic cameras. Else empty."""
    faces: Array
    """int32 (faces, 3)."""
    face_materials: Array
    """int32 (faces,)."""
    points: Array
    """float32 (views, vertices, 3): x, y and nearness."""
    windows: Array
    """int64 (views, 4): negated left and top, then right and bottom, of the vertices' bounds."""
    keys: Array
    """int64, by `sample_index`: the visibility buffer, defined only within `window`.

    A key holds the bits of nearness above the inverted face number, so that the largest key
    is the nearest surface, and the first face among equals. Zero is the background.
    """
    halves: Array
    """The same memory as int32, of which a CPU takes twice as many at a time."""
    vertex_count: int
    face_count: int
    material_count: int
    width: int
    height: int
    grid: int


class Window(NamedTuple):
    """A half-open rectangle."""

    left: int
    top: int
    right: int
    bottom: int


@portable
def window(frame: Frame, view: int, margin: int) -> Window:
    """The pixels of a view in which anything can be drawn, and `margin` more on each side."""
    i, grid = 4 * view, frame.grid
    return Window(
        max(-at(frame.windows, i) // grid - margin, 0),
        max(-at(frame.windows, i + 1) // grid - margin, 0),
        min((at(frame.windows, i + 2) + grid - 1) // grid + margin, frame.width),
        min((at(frame.windows, i + 3) + grid - 1) // grid + margin, frame.height),
    )


@portable
def sample_index(frame: Frame, view: int, x: int, y: int) -> int:
    """A row of samples is stored as `grid` runs, each with one sample of every pixel.

    So the like neighbours of a run are a run too, and a CPU takes several of them at a time.
    """
    row = view * frame.height * frame.grid + y
    return SLACK + row * frame.width * frame.grid + in_row(frame, x)


@portable
def in_row(frame: Frame, x: int) -> int:
    return (x & frame.grid - 1) * frame.width + pixel_of(x, frame.grid)


@portable
def pixel_of(sample: int, grid: int) -> int:
    return sample >> (grid >> 1)  # The grid is 1, 2 or 4.


@portable
def key_face(key: int) -> int:
    return FACE_BITS - (key & FACE_BITS)


@portable
def key_nearness(key: int) -> float:
    """The nearness in a key: zero for the background."""
    return bits_float(key >> 32)


@portable
def projected(frame: Frame, view: int, face: int) -> Triple:
    return gather(frame.points, corners(frame.faces, face, view * frame.vertex_count))


class Lines(NamedTuple):
    """A triangle as four functions ``dot(line, (x, y, 1))`` of the sample position."""

    edges: Triple
    """Each is positive inside the triangle."""
    nearness: Vec3
    """With its bias; all zero for a triangle without area on screen."""


@portable
def triangle_lines(frame: Frame, view: int, face: int) -> Lines:
    """Set a triangle up in double precision.

    Products of float32 values are exact in a double, so two triangles that share an edge get
    exactly opposite lines for it, with or without fused multiply-adds.
    """
    points = projected(frame, view, face)
    a, b, c = _flat(points.a), _flat(points.b), _flat(points.c)
    bc, ca, ab = cross(b, c), cross(c, a), cross(a, b)
    area, own = twice_area(points), Vec3(f64(points.a.z), f64(points.b.z), f64(points.c.z))
    nearness = Vec3(0.0, 0.0, 0.0)
    if 0.0 < abs(area) < math.inf:
        total = add(scale(bc, own.x), add(scale(ca, own.y), scale(ab, own.z)))
        nearness = scale(total, bias(frame, face, area * own.x * own.y * own.z > 0.0) / area)
    edges = Triple(
        scale(bc, _sign(area * own.x)),
        scale(ca, _sign(area * own.y)),
        scale(ab, _sign(area * own.z)),
    )
    return Lines(edges, nearness)


@portable
def twice_area(points: Triple) -> float:
    """Negative for a triangle that is counter-clockwise as seen."""
    a, b, c = double(points.a), double(points.b), double(points.c)
    first = (b.x - a.x) * (c.y - a.y)
    area = first - (b.y - a.y) * (c.x - a.x)
    # A fused multiply-add leaves a face with a repeated corner an area, of one rounding error.
    return area if abs(area) > 1e-15 * abs(first) else 0.0


@portable
def bias(frame: Frame, face: int, from_behind: bool) -> float:
    behind = BACK_FACE_BIAS * i64(from_behind)
    if frame.material_count == 1:
        return 1.0 - behind
    step = min(MATERIAL_BIAS, MATERIAL_BIAS_RANGE / frame.material_count)
    return 1.0 - behind - step * i64(at(frame.face_materials, face))


@portable
def _flat(point: Vec3) -> Vec3:
    return Vec3(f64(point.x), f64(point.y), 1.0)


@portable
def _sign(value: float) -> float:
    return 1.0 if value > 0.0 else -1.0


@portable
def depth_row(frame: Frame, view: int) -> Vec3:
    rows, i = frame.depth_rows, 4 * view
    return Vec3(at(rows, i), at(rows, i + 1), at(rows, i + 2))


@portable
def foreshortening(frame: Frame, nearness: float) -> float:
    """One over a point's last homogeneous coordinate."""
    return ONE if present(frame.depth_rows) else nearness


class Hit(NamedTuple):
    """Where a sample's ray meets a triangle."""

    weights: Vec3
    """Perspective-correct barycentric coordinates."""
    facing: float
    """1 for a face that is counter-clockwise as seen, -1 for one seen from behind."""
    along_x: Vec3
    along_y: Vec3
    """Change of the unnormalised weights from one sample to the next."""


@portable
def locate(frame: Frame, view: int, face: int, x: int, y: int) -> Hit:
    points = projected(frame, view, face)
    # With the screen's origin moved to the sample, single precision is enough.
    origin = Vec3(f32(x), f32(y), ZERO)
    a, b, c = sub(points.a, origin), sub(points.b, origin), sub(points.c, origin)
    near = Vec3(foreshortening(frame, a.z), foreshortening(frame, b.z), foreshortening(frame, c.z))
    areas = mul(near, Vec3(b.x * c.y - b.y * c.x, c.x * a.y - c.y * a.x, a.x * b.y - a.y * b.x))
    sign = -ONE if areas.x + areas.y + areas.z < ZERO else ONE
    # Rounding can put a sample just outside a sliver. Clamping keeps the weights convex.
    areas = Vec3(most(sign * areas.x, TINY), most(sign * areas.y, TINY), most(sign * areas.z, TINY))
    inverse = ONE / (areas.x + areas.y + areas.z)
    rates = scale(near, sign * inverse)
    return Hit(
        scale(areas, inverse),
        sign if (a.z < ZERO) ^ (b.z < ZERO) ^ (c.z < ZERO) else -sign,
        mul(rates, Vec3(b.y - c.y, c.y - a.y, a.y - b.y)),
        mul(rates, Vec3(c.x - b.x, a.x - c.x, b.x - a.x)),
    )
