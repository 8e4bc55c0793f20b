"""Mipmaps that share one array of texels: building them, trilinear lookups, and the adjoints."""

from typing import NamedTuple

from ....compute.arrays import at, load, store
from ....compute.atomics import scatter
from ....compute.portable import HALF, ONE, ZERO, Array, ThreadBlock, f32, i64, portable
from ....compute.scalars import float_to_bits
from ....compute.vectors import Triple, Vec3, add, dot, lerp, scale
from .triangle import Hit


class Mipmap(NamedTuple):
    """Where a material's texture is, and how it wraps."""

    first: int
    """The row of the finest level in the table of levels: (first texel, width, height)."""
    level_count: int
    """The number of levels: 0 for a material without a texture."""
    clamp: int
    """Bit 0 is set if u is clamped to the edge rather than repeated, and bit 1 if v is."""


class Lookup(NamedTuple):
    """The position and mip level of a trilinear texture lookup."""

    u: float
    v: float
    """The position from the top left corner, wrapped into 0 to 1."""
    level: int
    """The row of the finer of the two levels in the table of levels."""
    blend: float
    """The weight of the next coarser level."""
    clamp: int


class Footprint(NamedTuple):
    """The four texels round a position, and its offset from the first, in texels."""

    top_left: int
    top_right: int
    bottom_left: int
    bottom_right: int
    x: float
    y: float


class Resampling(NamedTuple):
    """A source level and a destination level in `texels`, each as first texel, width and height."""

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
def resample(item: int, block: ThreadBlock, job: Resampling) -> None:
    """Box-filter one level into another. An item is a row of the destination.

    Each source texel counts by its overlap, so odd sizes shift nothing.
    """
    fine_area = job.width * job.height if job.adjoint else job.source_width * job.source_height
    halved = (job.source_width, job.source_height) == (2 * job.width, 2 * job.height)
    if halved or (job.width, job.height) == (2 * job.source_width, 2 * job.source_height):
        _resample_evenly(item, block, job)
        return
    top, bottom = _span(item, job.height, job.source_height)
    for x in range(block.thread, job.width, block.size):
        total = Vec3(ZERO, ZERO, ZERO)
        left, right = _span(x, job.width, job.source_width)
        for row in range(top, bottom):
            share = _overlap(item, job.height, row, job.source_height) / f32(fine_area)
            for column in range(left, right):
                texel = load(job.texels, job.source_first + row * job.source_width + column)
                weight = share * _overlap(x, job.width, column, job.source_width)
                total = add(total, scale(texel, weight))
        index = job.first + item * job.width + x
        store(job.texels, index, add(total, load(job.texels, index)) if job.adjoint else total)


@portable
def _resample_evenly(y: int, block: ThreadBlock, job: Resampling) -> None:
    """Resample in the usual case, in which a coarse texel covers exactly four fine ones."""
    for x in range(block.thread, job.width, block.size):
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
    """The length that two cells share, on an axis that is ``size * other_size`` long."""
    end = min((index + 1) * other_size, (other + 1) * size)
    return f32(end - max(index * other_size, other * size))


@portable
def look_up(
    levels: Array, mipmap: Mipmap, uvs: Array, rows: Triple, hit: Hit, bias: float
) -> Lookup:
    """Interpolate the UVs at a hit, and choose the level with about one texel for each sample."""
    us = Vec3(at(uvs, 2 * rows.a), at(uvs, 2 * rows.b), at(uvs, 2 * rows.c))
    vs = Vec3(at(uvs, 2 * rows.a + 1), at(uvs, 2 * rows.b + 1), at(uvs, 2 * rows.c + 1))
    u, v = dot(us, hit.weights), dot(vs, hit.weights)
    du = scale(Vec3(us.x - u, us.y - u, us.z - u), f32(at(levels, 3 * mipmap.first + 1)))
    dv = scale(Vec3(vs.x - v, vs.y - v, vs.z - v), f32(at(levels, 3 * mipmap.first + 2)))
    ux, vx = dot(du, hit.weights_dx), dot(dv, hit.weights_dx)
    uy, vy = dot(du, hit.weights_dy), dot(dv, hit.weights_dy)
    squared_stride = max(ux * ux + vx * vx, uy * uy + vy * vy)
    level = min(max(HALF * _log2(squared_stride) + bias, ZERO), f32(mipmap.level_count - 1))
    x, y = _wrap(u, mipmap.clamp & 1), _wrap(ONE - v, mipmap.clamp & 2)
    return Lookup(x, y, mipmap.first + i64(level), level - f32(i64(level)), mipmap.clamp)


@portable
def trilinear(texels: Array, levels: Array, lookup: Lookup) -> Vec3:
    """The filtered colour of a texture at a lookup."""
    color = _bilinear(texels, _footprint(levels, lookup.level, lookup))
    if lookup.blend > ZERO:
        coarse = _bilinear(texels, _footprint(levels, lookup.level + 1, lookup))
        color = lerp(color, coarse, lookup.blend)
    return color


@portable
def trilinear_adjoint(texels: Array, first: int, levels: Array, lookup: Lookup, grad: Vec3) -> None:
    """The adjoint of `trilinear`: add to the texels' gradient, in the slot at row `first`."""
    for coarse in range(2 if lookup.blend > ZERO else 1):
        f = _footprint(levels, lookup.level + coarse, lookup)
        share = scale(grad, lookup.blend if coarse else ONE - lookup.blend)
        scatter(texels, first + f.top_left, scale(share, (ONE - f.x) * (ONE - f.y)))
        scatter(texels, first + f.top_right, scale(share, f.x * (ONE - f.y)))
        scatter(texels, first + f.bottom_left, scale(share, (ONE - f.x) * f.y))
        scatter(texels, first + f.bottom_right, scale(share, f.x * f.y))


@portable
def _log2(value: float) -> float:
    """A base-2 logarithm from the float's exponent and a parabola in its mantissa.

    It is within 0.008, continuous, and exact at powers of two. It is very low for 0, and high for
    NaN.
    """
    bits = float_to_bits(value) & 0x7FFFFFFF
    fraction = f32(bits & 0x7FFFFF) * f32(2.0**-23)
    return f32((bits >> 23) - 127) + fraction + f32(0.3466) * fraction * (ONE - fraction)


@portable
def _wrap(t: float, clamp: int) -> float:
    """Bring a texture coordinate into 0 to 1, by clamping or by repeating."""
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
