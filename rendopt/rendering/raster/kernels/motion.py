"""Kernels for the gradient with respect to vertices and cameras.

Between any two neighbouring samples lies a small step in the image. If that step moves towards one
of them, the other's value takes its place, and the loss changes by the height of the step times the
adjoint at that place. `slide` moves each step with the nearer of its two surfaces, which covers
silhouettes, occlusions and sliding texture alike, with no list of edges and at any triangle size.
`_contact` then corrects the few steps at which two surfaces touch or cut through each other.
"""

from typing import NamedTuple

from ....compute.portable import HALF, ONE, ZERO, Array, Team, f32, f64, i64, portable, u64
from ....compute.vectors import (
    Vec3,
    add,
    at,
    bits_float,
    corners,
    dot,
    double,
    interpolate_adjoint,
    least,
    load,
    load_planar,
    most,
    present,
    scale,
    slot_start,
    sub,
)
from .comparing import Pull, pull_at
from .frame import (
    Frame,
    depth_row,
    foreshortening,
    key_face,
    key_nearness,
    locate,
    pixel_of,
    sample_index,
    triangle_lines,
    window,
)

# The least difference in slope (about radians) at which two planes count as cutting each other. The
# line where they meet is ill-defined below that, and a connected surface has gentle folds all over.
CUT_WITHIN_A_PART = 0.25
CUT_BETWEEN_PARTS = 0.002


class Steps(NamedTuple):
    """An image's samples and its adjoint."""

    samples: Array
    """What `shade` stored."""
    pulls: Array
    slopes: Array
    """float32 (views,): what a surface at 45 degrees adds to nearness in a sample, at depth 1."""
    places: Array
    """float32 (width,): each pixel's x. A CPU is slow to convert several integers at a time."""
    scratch: Array
    """float32 (rooms, 4, width)."""


class Gradient(NamedTuple):
    sums: Array
    """float64: (slots, vertices, 3) for `slide`, and (slots, views, 4, 3) for `slide_rigidly`."""


class Sample(NamedTuple):
    nearness: float
    face: float
    """Only to tell faces apart, which vector units do fastest for floats."""
    value: Vec3
    part: float
    """All are zero for the background."""


class Side(NamedTuple):
    """The way from a run of samples to their neighbours on one side."""

    offset: int
    """Of the neighbours in the buffers."""
    first: int
    last: int
    """The pixels whose sample has such a neighbour within the frame."""
    rows: int
    columns: int
    blend: float
    """The step between the two lies this share of the way to the pixel that is so far on."""


class Run(NamedTuple):
    """One sample of each pixel in a row."""

    camera: int
    pixel_row: int
    """Counted over all views."""
    column: int
    row: int
    """Of the first pixel's sample."""
    start: int
    """Its index."""


class Spot(NamedTuple):
    """The point of a face that is seen at a sample."""

    camera: int
    key: int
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
def slide(item: int, team: Team, frame: Frame, steps: Steps, out: Gradient) -> None:
    """Give the vertices the steps that each sample in a row of pixels owns."""
    area, width = window(frame, item // frame.height, 0), frame.width
    if not area.top <= item % frame.height < area.bottom:
        return
    scratch, room = steps.scratch, 4 * width * team.room
    for number in range(frame.grid * frame.grid):
        run = run_of(frame, item, number)
        left, right, up, down = sides_of(frame, run)
        # These loops have no branch, so a CPU takes several samples at a time.
        for x in range(area.left + team.lane, area.right, team.lanes):
            scratch[u64(room + x)] = push_along(frame, steps, run, x, left, right)
        for x in range(area.left + team.lane, area.right, team.lanes):
            scratch[u64(room + width + x)] = push_along(frame, steps, run, x, up, down)
        for dy in range(2):
            before, after = (up, down) if dy else (left, right)
            beyond = _side(frame, run, 2 - 2 * dy, 2 * dy)
            for x in range(area.left + team.lane, area.right, team.lanes):
                touches = _may_touch(frame, steps, run, x, before, after, beyond)
                scratch[u64(room + (2 + dy) * width + x)] = touches
        for x in range(area.left + team.lane, area.right, team.lanes):
            key = at(frame.keys, run.start + x)
            if key:
                spot = Spot(run.camera, key, run.column + x * frame.grid, run.row)
                along_x, along_y = at(scratch, room + x), at(scratch, room + width + x)
                if (along_x != ZERO) | (along_y != ZERO):
                    push = Push(along_x, along_y, Vec3(ZERO, ZERO, ZERO), ZERO)
                    _move(frame, out, team.slot, spot, push)
                across, below = at(scratch, room + 2 * width + x), at(scratch, room + 3 * width + x)
                if across + below:
                    for dy in range(0 if across else 1, 2 if below else 1):
                        step = _step(frame, steps, run, x, down if dy else right)
                        _contact(frame, steps, out, team.slot, spot, dy, step)


@portable
def run_of(frame: Frame, item: int, number: int) -> Run:
    view, grid = item // frame.height, frame.grid
    column, row = number & grid - 1, item % frame.height * grid + pixel_of(number, grid)
    return Run(view, item, column, row, sample_index(frame, view, column, row))


@portable
def sides_of(frame: Frame, run: Run) -> tuple[Side, Side, Side, Side]:
    left, right = _side(frame, run, -1, 0), _side(frame, run, 1, 0)
    return left, right, _side(frame, run, 0, -1), _side(frame, run, 0, 1)


@portable
def _side(frame: Frame, run: Run, dx: int, dy: int) -> Side:
    grid, column, row = frame.grid, run.column + dx, run.row + dy
    there, shift = i64(0 <= row < frame.height * grid), pixel_of(column, grid)
    offset = there * (sample_index(frame, run.camera, column, row) - run.start)
    off_centre = 2 * ((run.row if dy else run.column) & grid - 1) + 1 - grid + dx + dy
    toward, blend = 1 if off_centre > 0 else -1, f32(abs(off_centre)) * (HALF / f32(grid))
    rows = toward if dy and 0 <= pixel_of(run.row, grid) + toward < frame.height else 0
    return Side(offset, -shift, there * (frame.width - shift), rows, 0 if dy else toward, blend)


@portable
def sample_at(frame: Frame, steps: Steps, index: int) -> Sample:
    plane = len(frame.keys)
    value, part = load_planar(steps.samples, index, plane), at(steps.samples, 3 * plane + index)
    nearness = bits_float(at(frame.halves, 2 * index + 1))
    return Sample(nearness, f32(at(frame.halves, 2 * index)), value, part)


@portable
def _step(frame: Frame, steps: Steps, run: Run, x: int, side: Side) -> float:
    """What the loss gains if a neighbour takes the place of a covered sample.

    The adjoint is interpolated between pixel centres. Taken from one pixel alone, it would make the
    gradient of a level edge swing with that edge's position within the pixel.
    """
    here = sample_at(frame, steps, run.start + x)
    other = sample_at(frame, steps, run.start + x + side.offset)
    change = Pull(sub(other.value, here.value), -ONE if other.part == ZERO else ZERO)
    own = _gain(pull_at(frame, steps.pulls, run.pixel_row, x), change)
    next_one = _gain(
        pull_at(frame, steps.pulls, run.pixel_row + side.rows, x + side.columns), change
    )
    next_one = _within(steps, x, -side.columns, frame.width - side.columns, next_one, own)
    gain = own + (next_one - own) * side.blend
    return _within(steps, x, side.first, side.last, gain, ZERO)


@portable
def _within(steps: Steps, x: int, first: int, last: int, inside: float, outside: float) -> float:
    place = at(steps.places, x)
    return inside if least(place - f32(first), f32(last - 1) - place) >= ZERO else outside


@portable
def _gain(pull: Pull, change: Pull) -> float:
    return dot(pull.value, change.value) + pull.coverage * change.coverage


@portable
def _owned(here: Sample, other: Sample) -> float:
    """The share of the step between two samples that moves with the first."""
    nearer = ONE if here.nearness > other.nearness else ZERO
    nearer = HALF if here.nearness == other.nearness else nearer
    return HALF if here.face == other.face else nearer


@portable
def push_along(frame: Frame, steps: Steps, run: Run, x: int, before: Side, after: Side) -> float:
    """The gradient by a sample's position along one axis, from the steps that it owns."""
    here, i = sample_at(frame, steps, run.start + x), run.start + x
    push = _owned(here, sample_at(frame, steps, i + before.offset)) * _step(
        frame, steps, run, x, before
    )
    push -= _owned(here, sample_at(frame, steps, i + after.offset)) * _step(
        frame, steps, run, x, after
    )
    return push if here.part != ZERO else ZERO


@portable
def _move(frame: Frame, out: Gradient, slot: int, spot: Spot, push: Push) -> None:
    face, matrix, i = key_face(spot.key), frame.projections, 4 * spot.camera
    on_screen = Vec3(push.x, push.y, -push.x * f32(spot.x) - push.y * f32(spot.y))
    g = double(add(push.point, scale(on_screen, foreshortening(frame, key_nearness(spot.key)))))
    world = Vec3(dot(load(matrix, i), g), dot(load(matrix, i + 1), g), dot(load(matrix, i + 2), g))
    if present(frame.depth_rows):
        world = add(world, scale(depth_row(frame, spot.camera), f64(push.nearness)))
    weights = double(locate(frame, spot.camera, face, spot.x, spot.y).weights)
    rows = corners(frame.faces, face, slot_start(slot, frame.vertex_count))
    interpolate_adjoint(out.sums, rows, weights, world)


@portable
def _may_touch(
    frame: Frame, steps: Steps, run: Run, x: int, before: Side, after: Side, beyond: Side
) -> float:
    """Not zero for a covered sample and the next if they are two parts, or a sharp valley."""
    i = run.start + x
    first, second = sample_at(frame, steps, i), sample_at(frame, steps, i + after.offset)
    falling = first.nearness - sample_at(frame, steps, i + before.offset).nearness
    rising = sample_at(frame, steps, i + beyond.offset).nearness - second.nearness
    # A cut that runs nearly along a row shows little of its fold there, so look for less.
    fold = f32(CUT_WITHIN_A_PART / 3) * at(steps.slopes, run.camera)
    valley = most(rising - falling - fold * foreshortening(frame, first.nearness), ZERO)
    valley = _within(steps, x, before.first, min(before.last, beyond.last), valley, ZERO)
    touches = (valley + abs(first.part - second.part)) * second.part
    return _within(steps, x, 0, after.last, touches, ZERO)


@portable
def _contact(
    frame: Frame, steps: Steps, out: Gradient, slot: int, p: Spot, dy: int, step: float
) -> None:
    """Mend how the step between `p` and its neighbour `q` has slid, from their planes.

    If each plane is in front at its own sample only, the step is the line where they cut. It moves
    with their mean and, along its normal, with their relative motion (Pidhorskyi et al. 2024,
    arXiv 2405.02508), so rigid motion adds nothing. If one part's plane is in front at both, that
    part hides the other and owns the step, even where a slope makes its sample the farther.
    """
    dx = 1 - dy
    index = sample_index(frame, p.camera, p.x + dx, p.y + dy)
    first = sample_at(frame, steps, sample_index(frame, p.camera, p.x, p.y))
    second = sample_at(frame, steps, index)
    q, apart = Spot(p.camera, at(frame.keys, index), p.x + dx, p.y + dy), first.part != second.part
    if step == ZERO or key_face(p.key) == key_face(q.key):
        return
    plane_p = triangle_lines(frame, p.camera, key_face(p.key)).nearness
    plane_q = triangle_lines(frame, q.camera, key_face(q.key)).nearness
    lead = sub(plane_p, plane_q)
    lead_p = dot(lead, Vec3(f64(p.x), f64(p.y), 1.0))
    change, squared_slope = lead.x * dx + lead.y * dy, lead.x * lead.x + lead.y * lead.y
    inverse_w = f64(foreshortening(frame, key_nearness(p.key)))
    least = (
        (CUT_BETWEEN_PARTS if apart else CUT_WITHIN_A_PART) * inverse_w * at(steps.slopes, p.camera)
    )
    gain = 0.0
    tie = 2.5e-7 * first.nearness  # Keys are single precision, so either plane may have won one.
    if lead_p >= -tie and lead_p + change <= tie and squared_slope > least * least:
        owned = HALF
        gain = f64(step) * inverse_w * change / squared_slope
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
