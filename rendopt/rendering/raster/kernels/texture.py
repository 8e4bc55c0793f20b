"""Mip pyramids that share one array of texels: building them, trilinear lookups, and adjoints."""

from typing import NamedTuple

from ....compute.portable import HALF, ONE, ZERO, Array, Team, f32, i64, portable
from ....compute.vectors import (
    Triple,
    Vec3,
    add,
    at,
    dot,
    float_bits,
    lerp,
    load,
    scale,
    scatter,
    store,
)
from .frame import Hit


class Pyramid(NamedTuple):
    first: int
    """The row of the finest level in the table of levels: (first texel, width, height)."""
    depth: int
    """The number of levels: 0 for a material without a texture."""
    clamp: int
    """One bit for u, and one for v."""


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


class Resampling(NamedTuple):
    texels: Array
    source_first: int
    source_width: int
    source_height: int
    first: int
    width: int
    height: int
    adjoint: int
    """0 sets a coarser level to the area mean of a finer one. 1 adds the transpose of that."""


@portable
def resample(item: int, team: Team, job: Resampling) -> None:
    """One row of a level. Each source texel counts by its overlap, so odd sizes shift nothing."""
    fine_area = job.width * job.height if job.adjoint else job.source_width * job.source_height
    halved = (job.source_width, job.source_height) == (2 * job.width, 2 * job.height)
    if halved or (job.width, job.height) == (2 * job.source_width, 2 * job.source_height):
        _resample_evenly(item, team, job)
        return
    top, bottom = _span(item, job.height, job.source_height)
    for x in range(team.lane, job.width, team.lanes):
        total, (left, right) = Vec3(ZERO, ZERO, ZERO), _span(x, job.width, job.source_width)
        for row in range(top, bottom):
            share = _overlap(item, job.height, row, job.source_height) / f32(fine_area)
            for column in range(left, right):
                texel = load(job.texels, job.source_first + row * job.source_width + column)
                total = add(
                    total, scale(texel, share * _overlap(x, job.width, column, job.source_width))
                )
        index = job.first + item * job.width + x
        store(job.texels, index, add(total, load(job.texels, index)) if job.adjoint else total)


@portable
def _resample_evenly(y: int, team: Team, job: Resampling) -> None:
    """The usual case, in which a coarse texel is just four fine ones."""
    for x in range(team.lane, job.width, team.lanes):
        index = job.first + y * job.width + x
        if job.adjoint:
            parent = load(job.texels, job.source_first + (y >> 1) * job.source_width + (x >> 1))
            store(job.texels, index, add(load(job.texels, index), scale(parent, f32(0.25))))
        else:
            top = job.source_first + 2 * (y * job.source_width + x)
            bottom = top + job.source_width
            upper = add(load(job.texels, top), load(job.texels, top + 1))
            lower = add(load(job.texels, bottom), load(job.texels, bottom + 1))
            store(job.texels, index, scale(add(upper, lower), f32(0.25)))


@portable
def _span(index: int, size: int, other_size: int) -> tuple[int, int]:
    """The cells of another division of an axis that overlap one cell."""
    return index * other_size // size, ((index + 1) * other_size + size - 1) // size


@portable
def _overlap(index: int, size: int, other: int, other_size: int) -> float:
    """Of two cells, on an axis that is ``size * other_size`` long."""
    end = min((index + 1) * other_size, (other + 1) * size)
    return f32(end - max(index * other_size, other * size))


@portable
def look_up(
    levels: Array, pyramid: Pyramid, uvs: Array, rows: Triple, hit: Hit, bias: float
) -> Lookup:
    """Choose position and level, so that about one texel lies between neighbouring samples."""
    us = Vec3(at(uvs, 2 * rows.a), at(uvs, 2 * rows.b), at(uvs, 2 * rows.c))
    vs = Vec3(at(uvs, 2 * rows.a + 1), at(uvs, 2 * rows.b + 1), at(uvs, 2 * rows.c + 1))
    u, v = dot(us, hit.weights), dot(vs, hit.weights)
    du = scale(Vec3(us.x - u, us.y - u, us.z - u), f32(at(levels, 3 * pyramid.first + 1)))
    dv = scale(Vec3(vs.x - v, vs.y - v, vs.z - v), f32(at(levels, 3 * pyramid.first + 2)))
    ux, vx = dot(du, hit.along_x), dot(dv, hit.along_x)
    uy, vy = dot(du, hit.along_y), dot(dv, hit.along_y)
    reach = max(ux * ux + vx * vx, uy * uy + vy * vy)
    level = min(max(HALF * _log2(reach) + bias, ZERO), f32(pyramid.depth - 1))
    return Lookup(
        _wrap(u, pyramid.clamp & 1),
        _wrap(ONE - v, pyramid.clamp & 2),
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
    """Within 0.008, continuous, and exact at powers of two. Very low for 0, and high for NaN."""
    bits = float_bits(value) & 0x7FFFFFFF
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
    left, right, x = _between(lookup.u, width, lookup.clamp & 1)
    above, below, y = _between(lookup.v, at(levels, 3 * level + 2), lookup.clamp & 2)
    top, bottom = first + above * width, first + below * width
    return Footprint(top + left, top + right, bottom + left, bottom + right, x, y)


@portable
def _bilinear(texels: Array, f: Footprint) -> Vec3:
    top = lerp(load(texels, f.top_left), load(texels, f.top_right), f.x)
    bottom = lerp(load(texels, f.bottom_left), load(texels, f.bottom_right), f.x)
    return lerp(top, bottom, f.y)
