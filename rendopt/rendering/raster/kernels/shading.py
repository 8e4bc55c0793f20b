"""Kernels that give each sample three channels and average them into pixels, and their adjoint.

The adjoint here is that of the value at a fixed point of the surface. What happens to the image
when that point moves is in `edge_gradient`.
"""

import math
from typing import NamedTuple

from ....compute.arrays import at, corners, gather, load_planar, present, store, store_planar
from ....compute.atomics import interpolate_adjoint, slot_start
from ....compute.portable import HALF, ONE, ZERO, Array, ThreadBlock, f32, i64, portable, u64
from ....compute.vectors import Vec3, add, dot, interpolate, mul, scale, sub
from .frame import Frame, entry_face, pixel_of, sample_index, window
from .image_adjoint import Pixels, Target, adjoint_at, compare_row
from .texture import Lookup, Mipmap, look_up, trilinear, trilinear_adjoint
from .triangle import Hit, intersect

ALBEDO, NORMAL, NORMAL_AS_COLOR, ATTRIBUTE, PRESHADED, COVERAGE_ONLY = range(6)
"""The modes of a `Surface`, which say what a sample's three channels are.

ALBEDO: the interpolated colour times the texture.
NORMAL: the interpolated normal, of unit length and on the side that is seen.
NORMAL_AS_COLOR: that normal, mapped from -1..1 to 0..1.
ATTRIBUTE: the interpolated value as it is.
PRESHADED: what `Image.samples` holds already.
COVERAGE_ONLY: zeros.
"""


class Surface(NamedTuple):
    """The attributes and textures from which samples get their values. Unused arrays are empty."""

    mode: int
    values: Array
    """float32 (n, 3): colours, normals or any other attribute."""
    value_faces: Array
    """int32 (F, 3): rows of `values`, or -1 for a textured face without vertex colours."""
    uvs: Array
    """float32 (m, 2): texture coordinates, with v upwards."""
    uv_faces: Array
    """int32 (F, 3): rows of `uvs`."""
    mipmaps: Array
    """int64 (materials, 3): a `Mipmap` for each material."""
    levels: Array
    """int64 (levels, 3): the first texel, width and height of each level of each mipmap."""
    texels: Array
    """float32 (texels, 3): all levels of all textures."""
    mip_bias: float = ZERO
    """What is added to the mip level of every lookup."""


class Image(NamedTuple):
    """The outputs of `shade`, and the one table that only it reads."""

    pixels: Array
    """float32 (views, height, width, 3), premultiplied; with a loss, (scratch slots, width, 3)."""
    coverage: Array
    """float32, shaped as one channel of `pixels`."""
    samples: Array
    """float32 (4, samples), by `sample_index`: three channels and the connected component, or
    zeros for the background. The edge gradient reads it. It is empty if nothing will."""
    components: Array
    """float32 (F,): the connected component of each face, from 1. Empty if there is only one."""


class SurfaceAdjoint(NamedTuple):
    """An adjoint of sample values, and the gradient buffers of the `Surface` that gave them."""

    incoming: Array
    """The image adjoint, or the (3, n) adjoint of a list of fragments."""
    values: Array
    """float64 slots of (n, 3). Empty if this gradient is not wanted."""
    texels: Array
    """float32 slots of (texels, 3). Empty if this gradient is not wanted."""


@portable
def shade(
    item: int, block: ThreadBlock, frame: Frame, surface: Surface, image: Image, target: Target
) -> None:
    """Shade the samples of a pixel row, the item, and average them into pixels.

    With a target, the row goes to scratch memory and is compared while it is in the cache.
    """
    view, y = item // frame.height, item % frame.height
    area, grid = window(frame, view, 1), frame.grid
    in_window = area.top <= y < area.bottom
    keep_image = not present(target.view_weights)
    left, right = (area.left, area.right) if in_window else (0, 0)
    first = (item if keep_image else block.scratch_slot) * frame.width
    share = ONE / f32(grid * grid)
    if keep_image:
        _clear_pixels(image, block, first, first + left)
        _clear_pixels(image, block, first + right, first + frame.width)
    start = sample_index(frame, view, 0, y * grid)
    for x in range(left + block.thread, right, block.size):
        total, covered = Vec3(ZERO, ZERO, ZERO), ZERO
        for run in range(grid * grid):
            index = start + run * frame.width + x
            value, component = Vec3(ZERO, ZERO, ZERO), ZERO
            entry = at(frame.visibility, index)
            if entry:
                face = entry_face(entry)
                if surface.mode == PRESHADED:
                    value = load_planar(image.samples, index, len(frame.visibility))
                elif surface.mode != COVERAGE_ONLY:
                    column, row = x * grid + (run & grid - 1), y * grid + pixel_of(run, grid)
                    hit = intersect(frame, view, face, column, row)
                    value = value_at(frame, surface, face, hit)
                total, covered = add(total, value), covered + ONE
                component = at(image.components, face) if present(image.components) else ONE
            if present(image.samples):
                store_planar(image.samples, index, len(frame.visibility), value)
                image.samples[u64(3 * len(frame.visibility) + index)] = component
        store(image.pixels, first + x, scale(total, share))
        image.coverage[u64(first + x)] = covered * share
    if in_window and not keep_image:
        pixels = Pixels(image.pixels, image.coverage, target.adjoint)
        compare_row(block, frame, item, pixels, first, target)


@portable
def _clear_pixels(image: Image, block: ThreadBlock, start: int, stop: int) -> None:
    for i in range(3 * start + block.thread, 3 * stop, block.size):
        image.pixels[u64(i)] = ZERO
    for i in range(start + block.thread, stop, block.size):
        image.coverage[u64(i)] = ZERO


@portable
def shade_adjoint(
    item: int, block: ThreadBlock, frame: Frame, surface: Surface, out: SurfaceAdjoint
) -> None:
    """Carry the image adjoint of a pixel row, the item, to the surface's values and texels."""
    view, y = item // frame.height, item % frame.height
    area, grid = window(frame, view, 0), frame.grid
    if not area.top <= y < area.bottom:
        return
    start = sample_index(frame, view, 0, y * grid)
    for x in range(area.left + block.thread, area.right, block.size):
        for run in range(grid * grid):
            entry = at(frame.visibility, start + run * frame.width + x)
            if entry:
                face = entry_face(entry)
                adjoint = adjoint_at(frame, out.incoming, item, x).value
                column, row = x * grid + (run & grid - 1), y * grid + pixel_of(run, grid)
                hit = intersect(frame, view, face, column, row)
                value_adjoint(frame, surface, face, hit, adjoint, out, block.slot)


@portable
def value_at(frame: Frame, surface: Surface, face: int, hit: Hit) -> Vec3:
    """The three channels of a surface at a point of a face."""
    value = _interpolated(surface, face, hit)
    if surface.mode == ATTRIBUTE:
        return value
    if surface.mode == ALBEDO:
        mipmap = _mipmap(frame, surface, face)
        if mipmap.level_count:
            lookup = _look_up(surface, mipmap, face, hit)
            value = mul(value, trilinear(surface.texels, surface.levels, lookup))
        return value
    normal = scale(value, hit.facing * _inverse_length(value))
    if surface.mode == NORMAL_AS_COLOR:
        return scale(add(normal, Vec3(ONE, ONE, ONE)), HALF)
    return normal


@portable
def value_adjoint(
    frame: Frame, surface: Surface, face: int, hit: Hit, grad: Vec3, out: SurfaceAdjoint, slot: int
) -> None:
    """The adjoint of `value_at`: carry `grad` to a slot of the values' and texels' gradients."""
    value = _interpolated(surface, face, hit)
    if surface.mode == ALBEDO:
        mipmap = _mipmap(frame, surface, face)
        if mipmap.level_count:
            lookup = _look_up(surface, mipmap, face, hit)
            if present(out.texels):
                first = slot_start(slot, len(surface.texels) // 3)
                trilinear_adjoint(out.texels, first, surface.levels, lookup, mul(grad, value))
            if present(out.values):
                grad = mul(grad, trilinear(surface.texels, surface.levels, lookup))
    elif surface.mode != ATTRIBUTE:
        inverse = _inverse_length(value)
        normal = scale(value, inverse)
        gain = hit.facing * inverse * (HALF if surface.mode == NORMAL_AS_COLOR else ONE)
        grad = scale(sub(grad, scale(normal, dot(normal, grad))), gain)
    if present(out.values) and at(surface.value_faces, 3 * face) >= 0:
        rows = corners(surface.value_faces, face, slot_start(slot, len(surface.values) // 3))
        interpolate_adjoint(out.values, rows, hit.weights, grad)


@portable
def _interpolated(surface: Surface, face: int, hit: Hit) -> Vec3:
    if at(surface.value_faces, 3 * face) < 0:
        return Vec3(ONE, ONE, ONE)
    return interpolate(gather(surface.values, corners(surface.value_faces, face, 0)), hit.weights)


@portable
def _mipmap(frame: Frame, surface: Surface, face: int) -> Mipmap:
    i = 3 * i64(at(frame.face_materials, face))
    return Mipmap(at(surface.mipmaps, i), at(surface.mipmaps, i + 1), at(surface.mipmaps, i + 2))


@portable
def _look_up(surface: Surface, mipmap: Mipmap, face: int, hit: Hit) -> Lookup:
    rows = corners(surface.uv_faces, face, 0)
    return look_up(surface.levels, mipmap, surface.uvs, rows, hit, surface.mip_bias)


@portable
def _inverse_length(v: Vec3) -> float:
    return ONE / f32(math.sqrt(dot(v, v) + f32(1e-12)))
