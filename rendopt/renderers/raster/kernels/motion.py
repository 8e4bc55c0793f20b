"""Kernels for the gradient with respect to vertices and cameras.

Between any two neighbouring samples lies a small step in the image. If that step moves towards one
of them, the other's value takes its place, and the loss changes by the height of the step times the
adjoint at that place. `slide` moves each step with the nearer of its two surfaces, which covers
silhouettes, occlusions and sliding texture alike, with no list of edges and at any triangle size.
`contact` then corrects the few steps at which two surfaces touch or cut through each other.
"""

import math
from typing import NamedTuple

from .frame import (
    Frame,
    depth_row,
    key_face,
    key_nearness,
    locate,
    pixel_of,
    projected,
    sample_index,
    triangle_lines,
    window,
)
from .portable import HALF, ONE, ZERO, Array, Team, f32, f64, portable
from .vectors import (
    Vec3,
    add,
    at,
    corners,
    dot,
    double,
    gather,
    interpolate,
    interpolate_adjoint,
    lerp,
    load,
    present,
    scale,
    scatter,
    slot_start,
    sub,
)

# The least difference in slope (about radians) at which two planes count as cutting each other. The
# line where they meet is ill-defined below that, and a connected surface has gentle folds all over.
CUT_WITHIN_A_PART = 0.25
CUT_BETWEEN_PARTS = 0.002


class Pull(NamedTuple):
    """The adjoint of an image, and what is needed to turn it into motion."""

    pixels: Array
    coverage: Array
    samples: Array
    """The values that `shade` stored."""
    parts: Array
    """int32 (faces,): the connected part of each face."""
    slopes: Array
    """float32 (views,): what a surface at 45 degrees adds to nearness in a sample, at depth 1."""


class Gradient(NamedTuple):
    vertices: Array
    """float64 (slots, vertices, 3). Empty if not wanted."""
    projections: Array
    """float64 (slots, views, 4, 3). Empty if not wanted."""


class Sample(NamedTuple):
    key: int
    value: Vec3
    """Zero for the background."""


class Line(NamedTuple):
    """A place in a row or column of an image."""

    position: int
    length: int
    stride: int


@portable
def slide(item: int, team: Team, frame: Frame, pull: Pull, out: Gradient) -> None:
    """Give each sample in a row of pixels the steps that it owns."""
    view, y, grid = item // frame.height, item % frame.height, frame.grid
    area = window(frame, view, 0)
    if not area.top <= y < area.bottom:
        return
    columns, rows = frame.width * grid, frame.height * grid
    share = ONE / f32(grid * grid)
    for row in range(y * grid, (y + 1) * grid):
        for column in range(area.left * grid + team.lane, area.right * grid, team.lanes):
            index = sample_index(frame, view, column, row)
            if not at(frame.keys, index):
                continue
            here, pixel = _sample(frame, pull, index), item * frame.width + pixel_of(column, grid)
            # At the frame's border a sample is its own neighbour, which makes no step.
            left = _sample(frame, pull, index - min(column, 1))
            right = _sample(frame, pull, index + min(columns - 1 - column, 1))
            up = _sample(frame, pull, index - columns * min(row, 1))
            down = _sample(frame, pull, index + columns * min(rows - 1 - row, 1))
            across, downward = Line(column, columns, 1), Line(row, rows, frame.width)
            along_x = _owned(here, left) * _step(pull, here, left, pixel, across, -1, grid)
            along_x -= _owned(here, right) * _step(pull, here, right, pixel, across, 1, grid)
            along_y = _owned(here, up) * _step(pull, here, up, pixel, downward, -1, grid)
            along_y -= _owned(here, down) * _step(pull, here, down, pixel, downward, 1, grid)
            if along_x != ZERO or along_y != ZERO:
                push = Push(along_x * share, along_y * share, Vec3(ZERO, ZERO, ZERO), ZERO)
                _move(frame, out, team.slot, Spot(view, key_face(here.key), column, row), push)


@portable
def contact(item: int, team: Team, frame: Frame, pull: Pull, out: Gradient) -> None:
    """Look for contacts between each sample in a row of pixels and the next, across and down."""
    view, y, grid = item // frame.height, item % frame.height, frame.grid
    area = window(frame, view, 0)
    if not area.top <= y < area.bottom:
        return
    columns, rows = frame.width * grid, frame.height * grid
    # A cut that runs nearly along a row shows little of its fold there, so look for less.
    fold = f32(CUT_WITHIN_A_PART / 3) * at(pull.slopes, view)
    for row in range(y * grid, (y + 1) * grid):
        for column in range(area.left * grid + team.lane, area.right * grid, team.lanes):
            index = sample_index(frame, view, column, row)
            key = at(frame.keys, index)
            if not key:
                continue
            across = _may_touch(frame, pull, index, Line(column, columns, 1), fold)
            down = _may_touch(frame, pull, index, Line(row, rows, columns), fold)
            for dy in range(0 if across else 1, 2 if down else 1):
                _correct(frame, pull, out, team.slot, Spot(view, key_face(key), column, row), dy)


class Spot(NamedTuple):
    """The point of a face that is seen at a sample."""

    camera: int
    face: int
    x: int
    y: int


class Push(NamedTuple):
    """A gradient at a spot."""

    x: float
    y: float
    """With respect to its position on screen."""
    point: Vec3
    """With respect to its homogeneous point."""
    nearness: float
    """With respect to its nearness, for an orthographic camera."""


@portable
def _sample(frame: Frame, pull: Pull, index: int) -> Sample:
    key = at(frame.keys, index)
    return Sample(key, load(pull.samples, index) if key else Vec3(ZERO, ZERO, ZERO))


@portable
def _step(
    pull: Pull, covered: Sample, other: Sample, pixel: int, line: Line, side: int, grid: int
) -> float:
    """What the loss gains if `other`, on one `side` of a sample in `pixel`, takes its place.

    The adjoint is interpolated between pixel centres. Taken from one pixel alone, it would make the
    gradient of a level edge swing with that edge's position within the pixel.
    """
    off_centre = 2 * (line.position & grid - 1) + 1 - grid + side
    toward = 1 if off_centre > 0 else -1
    inside = 0 <= line.position + toward * grid < line.length
    next_pixel = pixel + toward * line.stride if inside else pixel
    blend = f32(abs(off_centre)) * (HALF / f32(grid))
    adjoint = lerp(load(pull.pixels, pixel), load(pull.pixels, next_pixel), blend)
    gain = dot(adjoint, sub(other.value, covered.value))
    if not other.key:
        gain -= (ONE - blend) * at(pull.coverage, pixel) + blend * at(pull.coverage, next_pixel)
    return gain


@portable
def _owned(here: Sample, other: Sample) -> float:
    """The share of the step between two samples that moves with the first."""
    nearer = ONE if here.key > other.key else ZERO
    return HALF if key_face(here.key) == key_face(other.key) else nearer


@portable
def _move(frame: Frame, out: Gradient, slot: int, spot: Spot, push: Push) -> None:
    hit = locate(projected(frame, spot.camera, spot.face), spot.x, spot.y)
    if not hit.depth > ZERO:
        return
    on_screen = Vec3(push.x, push.y, -push.x * f32(spot.x) - push.y * f32(spot.y))
    g = double(add(push.point, scale(on_screen, ONE / hit.depth)))
    weights, i = double(hit.weights), 4 * spot.camera
    if present(out.vertices):
        matrix = frame.projections
        world = Vec3(
            dot(load(matrix, i), g), dot(load(matrix, i + 1), g), dot(load(matrix, i + 2), g)
        )
        if present(frame.depth_rows):
            world = add(world, scale(depth_row(frame, spot.camera), f64(push.nearness)))
        rows = corners(frame.faces, spot.face, slot_start(slot, frame.vertex_count))
        interpolate_adjoint(out.vertices, rows, weights, world)
    if present(out.projections):
        vertices = gather(frame.vertices, corners(frame.faces, spot.face, 0))
        position = double(interpolate(vertices, hit.weights))
        i += slot_start(slot, len(frame.projections) // 3)
        scatter(out.projections, i, scale(g, position.x))
        scatter(out.projections, i + 1, scale(g, position.y))
        scatter(out.projections, i + 2, scale(g, position.z))
        scatter(out.projections, i + 3, g)


@portable
def _foreshortening(frame: Frame, key: int) -> float:
    """One over the last homogeneous coordinate at a sample."""
    return ONE if present(frame.depth_rows) else key_nearness(key)


@portable
def _may_touch(frame: Frame, pull: Pull, index: int, line: Line, fold: float) -> bool:
    """A cheap test of a covered sample and the next: two parts, or a sharp valley in depth."""
    if line.position + 1 >= line.length:
        return False
    first, second = at(frame.keys, index), at(frame.keys, index + line.stride)
    if not second:
        return False
    if at(pull.parts, key_face(first)) != at(pull.parts, key_face(second)):
        return True
    if line.position < 1 or line.position + 2 >= line.length:
        return False
    before = key_nearness(first) - key_nearness(at(frame.keys, index - line.stride))
    after = key_nearness(at(frame.keys, index + 2 * line.stride)) - key_nearness(second)
    return after - before > fold * _foreshortening(frame, first)


@portable
def _correct(frame: Frame, pull: Pull, out: Gradient, slot: int, p: Spot, dy: int) -> None:
    """Mend what `slide` does with the step between `p` and its neighbour `q`, from their planes.

    If each plane is in front at its own sample only, the step is the line where they cut. It moves
    with their mean and, along its normal, with their relative motion (Pidhorskyi et al. 2024,
    arXiv 2405.02508), so rigid motion adds nothing. If one part's plane is in front at both, that
    part hides the other and owns the step, even where a slope makes its sample the farther.
    """
    dx, grid = 1 - dy, frame.grid
    first = _sample(frame, pull, sample_index(frame, p.camera, p.x, p.y))
    second = _sample(frame, pull, sample_index(frame, p.camera, p.x + dx, p.y + dy))
    q = Spot(p.camera, key_face(second.key), p.x + dx, p.y + dy)
    pixel = (p.camera * frame.height + pixel_of(p.y, grid)) * frame.width + pixel_of(p.x, grid)
    line = Line(p.y, frame.height * grid, frame.width) if dy else Line(p.x, frame.width * grid, 1)
    step = _step(pull, first, second, pixel, line, 1, grid) / f32(grid * grid)
    if step == ZERO or p.face == q.face:
        return
    plane_p = triangle_lines(frame, p.camera, p.face).nearness
    plane_q = triangle_lines(frame, q.camera, q.face).nearness
    lead = sub(plane_p, plane_q)
    lead_p = dot(lead, Vec3(f64(p.x), f64(p.y), 1.0))
    change = lead.x * dx + lead.y * dy
    apart = at(pull.parts, p.face) != at(pull.parts, q.face)
    inverse_w = f64(_foreshortening(frame, first.key))
    slope = math.hypot(lead.x, lead.y)
    least = CUT_BETWEEN_PARTS if apart else CUT_WITHIN_A_PART
    gain = 0.0
    if (
        lead_p >= 0.0
        and lead_p + change <= 0.0
        and slope > least * inverse_w * at(pull.slopes, p.camera)
    ):
        owned = HALF
        gain = f64(step) * inverse_w * change / (slope * slope)
    elif apart and lead_p * (lead_p + change) > 0.0:
        owned = ONE if lead_p > 0.0 else ZERO
    else:
        return
    shifted = (_owned(first, second) - owned) * step
    v = scale(add(plane_p, plane_q), -0.5 * gain)
    cut = Vec3(f32(v.x), f32(v.y), f32(v.z))
    for side in range(2):
        sign = -ONE if side else ONE
        slid = sign * shifted
        push = Push(slid * f32(dx), slid * f32(dy), scale(cut, sign), sign * f32(gain))
        _move(frame, out, slot, q if side else p, push)
