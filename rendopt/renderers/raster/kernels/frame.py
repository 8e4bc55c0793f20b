"""A batch of views as every kernel sees it, and the geometry of a sample in a triangle.

Kernels work on a grid of samples, ``grid`` by ``grid`` to a pixel, with sample centres at integers.
A projected vertex is the homogeneous point ``(x z, y z, z)``: it is never divided by its depth, so
triangles that pass behind the camera need no special handling. Nearness is inverse depth, which is
linear across a triangle on screen. An orthographic camera has z = 1 throughout, and its nearness
falls linearly from 1 at the camera.
"""

import math
from typing import NamedTuple

from .portable import ONE, ZERO, Array, f32, i64, portable
from .vectors import (
    Triple,
    Vec3,
    add,
    at,
    bits_float,
    corners,
    cross,
    dot,
    double,
    gather,
    present,
    scale,
)

FACE_BITS = 0xFFFFFFFF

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
    """float32 (views, vertices, 3): projected vertices."""
    windows: Array
    """int64 (views, 4): negated left and top, then right and bottom, of the vertices' bounds."""
    keys: Array
    """int64 (views, rows, columns): the visibility buffer, defined only within `window`.

    A key holds the bits of nearness above the inverted face number, so that the largest key
    is the nearest surface, and the first face among equals. Zero is the background.
    """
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
    return (view * frame.height * frame.grid + y) * frame.width * frame.grid + x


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
    a, b, c = double(points.a), double(points.b), double(points.c)
    bc, ca, ab = cross(b, c), cross(c, a), cross(a, b)
    volume = dot(a, bc)
    step = min(MATERIAL_BIAS, MATERIAL_BIAS_RANGE / frame.material_count)
    bias = 1.0 - step * i64(at(frame.face_materials, face))
    if volume > 0.0:
        bias -= BACK_FACE_BIAS
    nearness = Vec3(0.0, 0.0, 0.0)
    if 0.0 < abs(volume) < math.inf:
        own = _corner_nearness(frame, view, face)
        total = add(scale(bc, own.x), add(scale(ca, own.y), scale(ab, own.z)))
        nearness = scale(total, bias / volume)
    sign = 1.0 if volume > 0.0 else -1.0
    return Lines(Triple(scale(bc, sign), scale(ca, sign), scale(ab, sign)), nearness)


@portable
def depth_row(frame: Frame, view: int) -> Vec3:
    rows, i = frame.depth_rows, 4 * view
    return Vec3(at(rows, i), at(rows, i + 1), at(rows, i + 2))


@portable
def _corner_nearness(frame: Frame, view: int, face: int) -> Vec3:
    """Nearness times z, at each corner."""
    if not present(frame.depth_rows):
        return Vec3(1.0, 1.0, 1.0)
    row, offset = depth_row(frame, view), at(frame.depth_rows, 4 * view + 3)
    a, b, c = gather(frame.vertices, corners(frame.faces, face, 0))
    return Vec3(
        dot(row, double(a)) + offset, dot(row, double(b)) + offset, dot(row, double(c)) + offset
    )


class Hit(NamedTuple):
    """Where a sample's ray meets a triangle."""

    weights: Vec3
    """Perspective-correct barycentric coordinates."""
    depth: float
    facing: float
    """1 for a face that is counter-clockwise as seen, -1 for one seen from behind."""
    along_x: Vec3
    along_y: Vec3
    """Change of the unnormalised weights from one sample to the next."""


@portable
def locate(points: Triple, x: int, y: int) -> Hit:
    a, b, c = _centred(points.a, x, y), _centred(points.b, x, y), _centred(points.c, x, y)
    bc, ca, ab = cross(b, c), cross(c, a), cross(a, b)
    facing = ONE if bc.z + ca.z + ab.z < ZERO else -ONE
    # Rounding can put a sample just outside a sliver. Clamping keeps the weights convex.
    areas = Vec3(max(-facing * bc.z, ZERO), max(-facing * ca.z, ZERO), max(-facing * ab.z, ZERO))
    total = areas.x + areas.y + areas.z
    if not total > f32(1e-36):
        nowhere = Vec3(ZERO, ZERO, ZERO)
        return Hit(Vec3(ONE, ZERO, ZERO), max(a.z, max(b.z, c.z)), facing, nowhere, nowhere)
    inverse = ONE / total
    weights = scale(areas, inverse)
    return Hit(
        weights,
        a.z + (b.z - a.z) * weights.y + (c.z - a.z) * weights.z,
        facing,
        scale(Vec3(bc.x, ca.x, ab.x), -facing * inverse),
        scale(Vec3(bc.y, ca.y, ab.y), -facing * inverse),
    )


@portable
def _centred(point: Vec3, x: int, y: int) -> Vec3:
    """A point with the screen's origin moved to a sample, where single precision is enough."""
    return Vec3(point.x - f32(x) * point.z, point.y - f32(y) * point.z, point.z)
