"""Kernels that give each sample three channels and average them into pixels, and their adjoint.

The adjoint here is that of the value at a fixed point of the surface. What the value does to the
image when that point moves is in `motion`.
"""

import math
from typing import NamedTuple

from ....compute.portable import HALF, ONE, ZERO, Array, Team, f32, i64, portable, u64
from ....compute.vectors import (
    Vec3,
    add,
    at,
    corners,
    dot,
    gather,
    interpolate,
    interpolate_adjoint,
    load_planar,
    mul,
    present,
    scale,
    slot_start,
    store,
    store_planar,
    sub,
)
from .comparing import Pixels, Target, compare, pull_at
from .frame import Frame, Hit, key_face, locate, pixel_of, sample_index, window
from .texture import Lookup, Pyramid, look_up, sample, sample_adjoint

ALBEDO, NORMAL, NORMAL_AS_COLOR, ATTRIBUTE, GIVEN, BLANK = range(6)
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
    """float32 (views, height, width, 3), premultiplied. With a target, one row for each room."""
    coverage: Array
    samples: Array
    """float32 (4, samples): three values and the part's number from 1, or zeros. May be empty."""
    parts: Array
    """float32 (faces,): the connected part of each face."""


class SurfaceAdjoint(NamedTuple):
    pulls: Array
    """An image's adjoint as `pull_at` reads it, or that of listed samples."""
    values: Array
    """float64 (slots, n, 3). Empty if not wanted."""
    texels: Array
    """float32 (slots, texels, 3). Empty if not wanted."""


@portable
def shade(
    item: int, team: Team, frame: Frame, surface: Surface, image: Image, target: Target
) -> None:
    """Write one row of pixels and, if there is a target, compare them while they are at hand."""
    view, y, grid = item // frame.height, item % frame.height, frame.grid
    area = window(frame, view, 1)
    within, whole = area.top <= y < area.bottom, not present(target.weights)
    left, right = (area.left, area.right) if within else (0, 0)
    first, share = (item if whole else team.room) * frame.width, ONE / f32(grid * grid)
    if whole:
        _blank(image, team, first, first + left)
        _blank(image, team, first + right, first + frame.width)
    start = sample_index(frame, view, 0, y * grid)
    for x in range(left + team.lane, right, team.lanes):
        total, covered = Vec3(ZERO, ZERO, ZERO), ZERO
        for run in range(grid * grid):
            index = start + run * frame.width + x
            value, part = Vec3(ZERO, ZERO, ZERO), ZERO
            key = at(frame.keys, index)
            if key:
                face = key_face(key)
                if surface.mode == GIVEN:
                    value = load_planar(image.samples, index, len(frame.keys))
                elif surface.mode != BLANK:
                    column, row = x * grid + (run & grid - 1), y * grid + pixel_of(run, grid)
                    value = value_at(frame, surface, face, locate(frame, view, face, column, row))
                total, covered = add(total, value), covered + ONE
                part = at(image.parts, face) if present(image.parts) else ONE
            if present(image.samples):
                store_planar(image.samples, index, len(frame.keys), value)
                image.samples[u64(3 * len(frame.keys) + index)] = part
        store(image.pixels, first + x, scale(total, share))
        image.coverage[u64(first + x)] = covered * share
    if within and not whole:
        compare(
            team, frame, item, Pixels(image.pixels, image.coverage, target.pulls), first, target
        )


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
    start = sample_index(frame, view, 0, y * grid)
    for x in range(area.left + team.lane, area.right, team.lanes):
        for run in range(grid * grid):
            key = at(frame.keys, start + run * frame.width + x)
            if key:
                face, pull = key_face(key), pull_at(frame, adjoint.pulls, item, x).value
                column, row = x * grid + (run & grid - 1), y * grid + pixel_of(run, grid)
                hit = locate(frame, view, face, column, row)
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
