"""Trilinear lookups in mip pyramids that share one array of texels, and their adjoint."""

from typing import NamedTuple

from .frame import Hit
from .portable import HALF, ONE, ZERO, Array, f32, i64, portable
from .vectors import Triple, Vec3, at, dot, float_bits, lerp, load, scale, scatter


class Pyramid(NamedTuple):
    first: int
    """The row of the finest level in the table of levels: (first texel, width, height)."""
    depth: int
    """The number of levels: 0 for a material without a texture."""
    clamp: int


class Lookup(NamedTuple):
    u: float
    v: float
    """From the top left corner, within 0 to 1."""
    level: int
    blend: float
    """The share of the next coarser level."""
    clamp: int


class Footprint(NamedTuple):
    """The four texels round a position, and how far it lies from the first."""

    top_left: int
    top_right: int
    bottom_left: int
    bottom_right: int
    x: float
    y: float


@portable
def look_up(levels: Array, pyramid: Pyramid, uvs: Array, rows: Triple, hit: Hit) -> Lookup:
    """Choose position and level, so that about one texel lies between neighbouring samples."""
    us = Vec3(at(uvs, 2 * rows.a), at(uvs, 2 * rows.b), at(uvs, 2 * rows.c))
    vs = Vec3(at(uvs, 2 * rows.a + 1), at(uvs, 2 * rows.b + 1), at(uvs, 2 * rows.c + 1))
    u, v = dot(us, hit.weights), dot(vs, hit.weights)
    du = scale(Vec3(us.x - u, us.y - u, us.z - u), f32(at(levels, 3 * pyramid.first + 1)))
    dv = scale(Vec3(vs.x - v, vs.y - v, vs.z - v), f32(at(levels, 3 * pyramid.first + 2)))
    ux, vx = dot(du, hit.along_x), dot(dv, hit.along_x)
    uy, vy = dot(du, hit.along_y), dot(dv, hit.along_y)
    reach = max(ux * ux + vx * vx, uy * uy + vy * vy)
    level = min(HALF * _log2(reach), f32(pyramid.depth - 1)) if reach > ONE else ZERO
    return Lookup(
        _wrap(u, pyramid.clamp),
        _wrap(ONE - v, pyramid.clamp),
        pyramid.first + i64(level),
        level - f32(i64(level)),
        pyramid.clamp,
    )


@portable
def sample(texels: Array, levels: Array, lookup: Lookup) -> Vec3:
    color = _bilinear(texels, _footprint(levels, lookup.level, lookup))
    if lookup.blend > ZERO:
        coarse = _bilinear(texels, _footprint(levels, lookup.level + 1, lookup))
        color = lerp(color, coarse, lookup.blend)
    return color


@portable
def sample_adjoint(texels: Array, first: int, levels: Array, lookup: Lookup, adjoint: Vec3) -> None:
    """Add to the gradient of the texels, whose rows start at `first`."""
    for coarse in range(2 if lookup.blend > ZERO else 1):
        f = _footprint(levels, lookup.level + coarse, lookup)
        share = scale(adjoint, lookup.blend if coarse else ONE - lookup.blend)
        scatter(texels, first + f.top_left, scale(share, (ONE - f.x) * (ONE - f.y)))
        scatter(texels, first + f.top_right, scale(share, f.x * (ONE - f.y)))
        scatter(texels, first + f.bottom_left, scale(share, (ONE - f.x) * f.y))
        scatter(texels, first + f.bottom_right, scale(share, f.x * f.y))


@portable
def _log2(value: float) -> float:
    """Within 0.008, continuous, and exact at powers of two. For values from 1 up."""
    bits = float_bits(value)
    fraction = f32(bits & 0x7FFFFF) * f32(2.0**-23)
    return f32((bits >> 23) - 127) + fraction + f32(0.3466) * fraction * (ONE - fraction)


@portable
def _wrap(t: float, clamp: int) -> float:
    if not clamp:  # Without `floor`, which Numba turns into a call to the C library.
        t -= f32(i64(t))
        t += ONE if t < ZERO else ZERO
    return min(t, ONE) if t > ZERO else ZERO


@portable
def _between(t: float, size: int, clamp: int) -> tuple[int, int, float]:
    """The texels on each side of a position along one axis, and the share of the second."""
    position = t * f32(size) + HALF
    after = min(i64(position), size)
    before, share = after - 1, position - f32(after)
    if before < 0:
        before = 0 if clamp else size - 1
    if after == size:
        after = size - 1 if clamp else 0
    return before, after, share


@portable
def _footprint(levels: Array, level: int, lookup: Lookup) -> Footprint:
    first, width = at(levels, 3 * level), at(levels, 3 * level + 1)
    left, right, x = _between(lookup.u, width, lookup.clamp)
    above, below, y = _between(lookup.v, at(levels, 3 * level + 2), lookup.clamp)
    top, bottom = first + above * width, first + below * width
    return Footprint(top + left, top + right, bottom + left, bottom + right, x, y)


@portable
def _bilinear(texels: Array, f: Footprint) -> Vec3:
    top = lerp(load(texels, f.top_left), load(texels, f.top_right), f.x)
    bottom = lerp(load(texels, f.bottom_left), load(texels, f.bottom_right), f.x)
    return lerp(top, bottom, f.y)
