"""A triangle in screen space: its edge functions, its depth plane and barycentric coordinates."""

import math
from typing import NamedTuple

from ....compute.arrays import at, corners, gather
from ....compute.portable import ONE, ZERO, f32, f64, i64, portable
from ....compute.scalars import fast_max
from ....compute.vectors import Triple, Vec3, add, cross, double, mul, scale, sub
from .frame import Frame, inverse_w

TINY = f32(1e-30)
"""The least unnormalised barycentric weight, which keeps their sum from being zero."""

# Coplanar faces have depths that differ by rounding alone. To give all their samples to one of
# them, inverse depth is scaled by a little more than rounding: in favour of front faces, and then
# of earlier materials. All materials together get less than a back face does. Reported depth is
# not affected.
BACK_FACE_BIAS = 1.2e-5
MATERIAL_BIAS = 2e-6
MATERIAL_BIAS_RANGE = 1e-5


class TriangleSetup(NamedTuple):
    """A triangle as four linear functions ``dot(coefficients, (x, y, 1))`` on the screen."""

    edges: Triple
    """The edge functions, each positive inside the triangle."""
    depth_plane: Vec3
    """Inverse depth with its `depth_bias`. It is all zero for a triangle without area."""


class Hit(NamedTuple):
    """Where a sample's ray meets a triangle."""

    weights: Vec3
    """Perspective-correct barycentric coordinates."""
    facing: float
    """1 for a front face, which is counter-clockwise as seen, and -1 for a back face."""
    weights_dx: Vec3
    weights_dy: Vec3
    """The change in the weights from one sample to the next, before they are normalised again."""


@portable
def screen_corners(frame: Frame, view: int, face: int) -> Triple:
    """A face's three vertices in the screen space of a view."""
    return gather(frame.screen_vertices, corners(frame.faces, face, view * frame.vertex_count))


@portable
def set_up(frame: Frame, view: int, face: int) -> TriangleSetup:
    """Set a triangle up for rasterisation, in double precision.

    Products of float32 values are exact in a double, so two triangles that share an edge get
    exactly opposite functions for it, with or without fused multiply-adds.
    """
    points = screen_corners(frame, view, face)
    a, b, c = _homogeneous(points.a), _homogeneous(points.b), _homogeneous(points.c)
    bc, ca, ab = cross(b, c), cross(c, a), cross(a, b)
    area = twice_area(points)
    za, zb, zc = f64(points.a.z), f64(points.b.z), f64(points.c.z)
    plane = Vec3(0.0, 0.0, 0.0)
    if 0.0 < abs(area) < math.inf:
        total = add(scale(bc, za), add(scale(ca, zb), scale(ab, zc)))
        plane = scale(total, depth_bias(frame, face, area * za * zb * zc > 0.0) / area)
    bc, ca = scale(bc, _sign(area * za)), scale(ca, _sign(area * zb))
    return TriangleSetup(Triple(bc, ca, scale(ab, _sign(area * zc))), plane)


@portable
def twice_area(points: Triple) -> float:
    """Twice the signed area on screen: negative for a triangle that is counter-clockwise."""
    a, b, c = double(points.a), double(points.b), double(points.c)
    first = (b.x - a.x) * (c.y - a.y)
    area = first - (b.y - a.y) * (c.x - a.x)
    # A fused multiply-add leaves a face with a repeated corner an area, of one rounding error.
    return area if abs(area) > 1e-15 * abs(first) else 0.0


@portable
def depth_bias(frame: Frame, face: int, back_facing: bool) -> float:
    """The factor on a face's inverse depth, just below 1, that settles ties with coplanar faces."""
    behind = BACK_FACE_BIAS * i64(back_facing)
    if frame.material_count == 1:
        return 1.0 - behind
    step = min(MATERIAL_BIAS, MATERIAL_BIAS_RANGE / frame.material_count)
    return 1.0 - behind - step * i64(at(frame.face_materials, face))


@portable
def intersect(frame: Frame, view: int, face: int, x: int, y: int) -> Hit:
    """Find the point of a face that the sample at (x, y) sees."""
    points = screen_corners(frame, view, face)
    # With the screen's origin moved to the sample, single precision is enough.
    origin = Vec3(f32(x), f32(y), ZERO)
    a, b, c = sub(points.a, origin), sub(points.b, origin), sub(points.c, origin)
    inv_w = Vec3(inverse_w(frame, a.z), inverse_w(frame, b.z), inverse_w(frame, c.z))
    raw = mul(inv_w, Vec3(b.x * c.y - b.y * c.x, c.x * a.y - c.y * a.x, a.x * b.y - a.y * b.x))
    sign = -ONE if raw.x + raw.y + raw.z < ZERO else ONE
    # Rounding can put a sample just outside a sliver. Clamping keeps the weights convex.
    u, v = fast_max(sign * raw.x, TINY), fast_max(sign * raw.y, TINY)
    w = fast_max(sign * raw.z, TINY)
    inverse = ONE / (u + v + w)
    rates = scale(inv_w, sign * inverse)
    return Hit(
        scale(Vec3(u, v, w), inverse),
        sign if (a.z < ZERO) ^ (b.z < ZERO) ^ (c.z < ZERO) else -sign,
        mul(rates, Vec3(b.y - c.y, c.y - a.y, a.y - b.y)),
        mul(rates, Vec3(c.x - b.x, a.x - c.x, b.x - a.x)),
    )


@portable
def _homogeneous(point: Vec3) -> Vec3:
    return Vec3(f64(point.x), f64(point.y), 1.0)


@portable
def _sign(value: float) -> float:
    return 1.0 if value > 0.0 else -1.0
