"""Kernels that give each sample three channels and average them into pixels, and their adjoint.

The adjoint here is that of the value at a fixed point of the surface. What the value does to the
image when that point moves is in `motion`.
"""

import math
from typing import NamedTuple

from .frame import Frame, Hit, key_face, locate, projected, sample_index, window
from .portable import HALF, ONE, ZERO, Array, Team, f32, i64, portable, u64
from .texture import Lookup, Pyramid, look_up, sample, sample_adjoint
from .vectors import (
    Vec3,
    add,
    at,
    corners,
    dot,
    gather,
    interpolate,
    interpolate_adjoint,
    load,
    mul,
    present,
    scale,
    slot_start,
    store,
    sub,
)

ALBEDO, NORMAL, NORMAL_AS_COLOR, ATTRIBUTE, GIVEN = range(5)
"""The modes of a `Surface`. With `GIVEN`, the image's samples hold their values already."""


class Surface(NamedTuple):
    """What is painted on the triangles."""

    mode: int
    values: Array
    """float32 (n, 3): colours, normals or any attribute."""
    value_faces: Array
    """int32 (faces, 3): rows of `values`. A textured face without them has -1."""
    uvs: Array
    uv_faces: Array
    pyramids: Array
    """int64 (materials, 3): a `Pyramid` each."""
    levels: Array
    texels: Array
    mip_bias: float = ZERO


class Image(NamedTuple):
    """What `shade` writes."""

    pixels: Array
    """float32 (views, height, width, 3), premultiplied."""
    coverage: Array
    """float32 (views, height, width)."""
    samples: Array
    """float32 (views, rows, columns, 3): each covered sample's value. Empty if not wanted."""


class SurfaceAdjoint(NamedTuple):
    pixels: Array
    values: Array
    """float64 (slots, n, 3). Empty if not wanted."""
    texels: Array
    """float32 (slots, texels, 3). Empty if not wanted."""


@portable
def shade(item: int, team: Team, frame: Frame, surface: Surface, image: Image) -> None:
    """Write one row of pixels."""
    view, y, grid = item // frame.height, item % frame.height, frame.grid
    area = window(frame, view, 0)
    left, right = (area.left, area.right) if area.top <= y < area.bottom else (0, 0)
    first, share = item * frame.width, ONE / f32(grid * grid)
    _blank(image, team, first, first + left)
    _blank(image, team, first + right, first + frame.width)
    for x in range(left + team.lane, right, team.lanes):
        total, covered = Vec3(ZERO, ZERO, ZERO), ZERO
        for row in range(y * grid, (y + 1) * grid):
            for column in range(x * grid, (x + 1) * grid):
                index = sample_index(frame, view, column, row)
                key = at(frame.keys, index)
                if not key:
                    continue
                if surface.mode == GIVEN:
                    value = load(image.samples, index)
                else:
                    face = key_face(key)
                    hit = locate(projected(frame, view, face), column, row)
                    value = value_at(frame, surface, face, hit)
                    if present(image.samples):
                        store(image.samples, index, value)
                total, covered = add(total, value), covered + ONE
        store(image.pixels, first + x, scale(total, share))
        image.coverage[u64(first + x)] = covered * share


@portable
def _blank(image: Image, team: Team, start: int, stop: int) -> None:
    for i in range(3 * start + team.lane, 3 * stop, team.lanes):
        image.pixels[u64(i)] = ZERO
    for i in range(start + team.lane, stop, team.lanes):
        image.coverage[u64(i)] = ZERO


@portable
def shade_adjoint(
    item: int, team: Team, frame: Frame, surface: Surface, adjoint: SurfaceAdjoint
) -> None:
    """Carry one pixel row's adjoint to the values and texels."""
    view, y, grid = item // frame.height, item % frame.height, frame.grid
    area = window(frame, view, 0)
    if not area.top <= y < area.bottom:
        return
    for x in range(area.left + team.lane, area.right, team.lanes):
        pull = scale(load(adjoint.pixels, item * frame.width + x), ONE / f32(grid * grid))
        for row in range(y * grid, (y + 1) * grid):
            for column in range(x * grid, (x + 1) * grid):
                key = at(frame.keys, sample_index(frame, view, column, row))
                if key:
                    face = key_face(key)
                    hit = locate(projected(frame, view, face), column, row)
                    value_adjoint(frame, surface, face, hit, pull, adjoint, team.slot)


@portable
def value_at(frame: Frame, surface: Surface, face: int, hit: Hit) -> Vec3:
    value = _interpolated(surface, face, hit)
    if surface.mode == ATTRIBUTE:
        return value
    if surface.mode == ALBEDO:
        pyramid = _pyramid(frame, surface, face)
        if pyramid.depth:
            lookup = _look_up(surface, pyramid, face, hit)
            value = mul(value, sample(surface.texels, surface.levels, lookup))
        return value
    normal = scale(value, hit.facing * _inverse_length(value))
    if surface.mode == NORMAL_AS_COLOR:
        return scale(add(normal, Vec3(ONE, ONE, ONE)), HALF)
    return normal


@portable
def value_adjoint(
    frame: Frame, surface: Surface, face: int, hit: Hit, pull: Vec3, out: SurfaceAdjoint, slot: int
) -> None:
    value = _interpolated(surface, face, hit)
    if surface.mode == ALBEDO:
        pyramid = _pyramid(frame, surface, face)
        if pyramid.depth:
            lookup = _look_up(surface, pyramid, face, hit)
            if present(out.texels):
                first = slot_start(slot, len(surface.texels) // 3)
                sample_adjoint(out.texels, first, surface.levels, lookup, mul(pull, value))
            if present(out.values):
                pull = mul(pull, sample(surface.texels, surface.levels, lookup))
    elif surface.mode != ATTRIBUTE:
        inverse = _inverse_length(value)
        normal = scale(value, inverse)
        gain = hit.facing * inverse * (HALF if surface.mode == NORMAL_AS_COLOR else ONE)
        pull = scale(sub(pull, scale(normal, dot(normal, pull))), gain)
    if present(out.values) and at(surface.value_faces, 3 * face) >= 0:
        rows = corners(surface.value_faces, face, slot_start(slot, len(surface.values) // 3))
        interpolate_adjoint(out.values, rows, hit.weights, pull)


@portable
def _interpolated(surface: Surface, face: int, hit: Hit) -> Vec3:
    if at(surface.value_faces, 3 * face) < 0:
        return Vec3(ONE, ONE, ONE)
    return interpolate(gather(surface.values, corners(surface.value_faces, face, 0)), hit.weights)


@portable
def _pyramid(frame: Frame, surface: Surface, face: int) -> Pyramid:
    i = 3 * i64(at(frame.face_materials, face))
    table = surface.pyramids
    return Pyramid(at(table, i), at(table, i + 1), at(table, i + 2))


@portable
def _look_up(surface: Surface, pyramid: Pyramid, face: int, hit: Hit) -> Lookup:
    rows = corners(surface.uv_faces, face, 0)
    return look_up(surface.levels, pyramid, surface.uvs, rows, hit, surface.mip_bias)


@portable
def _inverse_length(v: Vec3) -> float:
    return ONE / f32(math.sqrt(dot(v, v) + f32(1e-12)))
