"""The screen-space gradient of a sample, from the edges between it and its four neighbours.

This is equation (2) of `edge_gradient`, which defines the terms. Everything that runs for each
sample is free of branches, so that a loop along a `Run` vectorises.
"""

from typing import NamedTuple

from ....compute.arrays import at, load_planar
from ....compute.portable import HALF, ONE, ZERO, Array, f32, i64, portable
from ....compute.scalars import bits_to_float, fast_min
from ....compute.vectors import Vec3, dot, sub
from .frame import Frame, pixel_of, sample_index
from .image_adjoint import Rgba, adjoint_at


class EdgeJob(NamedTuple):
    """What the edge gradient reads besides the frame. `Gradients.add` sets the last two."""

    samples: Array
    """The `shading.Image.samples` that `shade` stored."""
    adjoint: Array
    """The image adjoint, as `image_adjoint` lays it out."""
    unit_slopes: Array
    """float32 (views,): the change in inverse depth from one sample to the next, on a surface
    that is tilted by 45 degrees at depth 1. Only `edge_gradient` uses it."""
    pixel_x: Array = None
    """float32 (width,): 0, 1, 2 and so on. A CPU is slow to convert vectors of int64 to float."""
    scratch: Array = None
    """float32 (scratch slots, 4, width). Only `edge_gradient` uses it."""


class Gradient(NamedTuple):
    """The buffer to which an edge gradient is added."""

    sums: Array
    """float64: slots of (V, 3) for `edge_gradient`, and of (views, 4, 3) for `rigid_gradient`."""


class Sample(NamedTuple):
    """What is seen at one sample. Every field is zero for the background."""

    inv_depth: float
    face: float
    """A number that only tells faces apart. SIMD units compare floats fastest."""
    value: Vec3
    component: float
    """The connected component of the face, counted from 1."""


class Run(NamedTuple):
    """The same sample of every pixel in a row. A run is contiguous in memory."""

    camera: int
    """The index of the view in the frame."""
    pixel_row: int
    """The row of pixels, counted over all views."""
    column: int
    row: int
    """The screen-space x and y of the first pixel's sample."""
    start: int
    """The `sample_index` of that sample."""


class Side(NamedTuple):
    """How to reach the neighbours of a run's samples in one direction."""

    offset: int
    """What to add to a sample's index to get its neighbour's."""
    first: int
    last: int
    """The half-open range of pixels whose sample has such a neighbour within the view."""
    rows: int
    columns: int
    """The offset to the other pixel from which the adjoint at the edge is interpolated."""
    blend: float
    """The weight of that other pixel."""


@portable
def run_of(frame: Frame, pixel_row: int, number: int) -> Run:
    """One of the ``grid * grid`` runs of a pixel row."""
    view, grid = pixel_row // frame.height, frame.grid
    column, row = number & grid - 1, pixel_row % frame.height * grid + pixel_of(number, grid)
    return Run(view, pixel_row, column, row, sample_index(frame, view, column, row))


@portable
def sides_of(frame: Frame, run: Run) -> tuple[Side, Side, Side, Side]:
    """The neighbours of a run to the left, to the right, above and below."""
    left, right = side_of(frame, run, -1, 0), side_of(frame, run, 1, 0)
    return left, right, side_of(frame, run, 0, -1), side_of(frame, run, 0, 1)


@portable
def side_of(frame: Frame, run: Run, dx: int, dy: int) -> Side:
    """The neighbours that are (dx, dy) samples away from a run. One of the two must be zero."""
    grid = frame.grid
    column, row = run.column + dx, run.row + dy
    exists = i64(0 <= row < frame.height * grid)
    shift = pixel_of(column, grid)
    offset = exists * (sample_index(frame, run.camera, column, row) - run.start)
    # How far the edge lies from the centre of the sample's pixel, in half samples.
    off_centre = 2 * ((run.row if dy else run.column) & grid - 1) + 1 - grid + dx + dy
    toward = 1 if off_centre > 0 else -1
    blend = f32(abs(off_centre)) * (HALF / f32(grid))
    rows = toward if dy and 0 <= pixel_of(run.row, grid) + toward < frame.height else 0
    return Side(offset, -shift, exists * (frame.width - shift), rows, 0 if dy else toward, blend)


@portable
def sample_at(frame: Frame, job: EdgeJob, index: int) -> Sample:
    """Load the sample with a `sample_index`."""
    plane = len(frame.visibility)
    value, component = load_planar(job.samples, index, plane), at(job.samples, 3 * plane + index)
    inv_depth = bits_to_float(at(frame.visibility_halves, 2 * index + 1))
    return Sample(inv_depth, f32(at(frame.visibility_halves, 2 * index)), value, component)


@portable
def loss_change(frame: Frame, job: EdgeJob, run: Run, x: int, side: Side) -> float:
    """What the loss gains if the covered sample of pixel `x` takes on its neighbour's value.

    The adjoint is interpolated between pixel centres. Taken from one pixel alone, it would make the
    gradient of an axis-aligned edge swing with that edge's position within the pixel.
    """
    here = sample_at(frame, job, run.start + x)
    other = sample_at(frame, job, run.start + x + side.offset)
    jump = Rgba(sub(other.value, here.value), -ONE if other.component == ZERO else ZERO)
    near = _dot4(adjoint_at(frame, job.adjoint, run.pixel_row, x), jump)
    far = _dot4(adjoint_at(frame, job.adjoint, run.pixel_row + side.rows, x + side.columns), jump)
    far = select(job, x, -side.columns, frame.width - side.columns, far, near)
    return select(job, x, side.first, side.last, near + (far - near) * side.blend, ZERO)


@portable
def select(job: EdgeJob, x: int, first: int, last: int, inside: float, outside: float) -> float:
    """Choose `inside` if ``first <= x < last`` and else `outside`, by comparing floats."""
    position = at(job.pixel_x, x)
    return inside if fast_min(position - f32(first), f32(last - 1) - position) >= ZERO else outside


@portable
def ownership(here: Sample, other: Sample) -> float:
    """The share of the edge between two samples that moves with the first: 0, a half or 1."""
    nearer = ONE if here.inv_depth > other.inv_depth else ZERO
    nearer = HALF if here.inv_depth == other.inv_depth else nearer
    return HALF if here.face == other.face else nearer


@portable
def axis_gradient(frame: Frame, job: EdgeJob, run: Run, x: int, before: Side, after: Side) -> float:
    """The screen-space gradient of pixel `x`'s sample along the axis from `before` to `after`."""
    i = run.start + x
    here = sample_at(frame, job, i)
    share = ownership(here, sample_at(frame, job, i + before.offset))
    gradient = share * loss_change(frame, job, run, x, before)
    share = ownership(here, sample_at(frame, job, i + after.offset))
    gradient -= share * loss_change(frame, job, run, x, after)
    return gradient if here.component != ZERO else ZERO


@portable
def _dot4(a: Rgba, b: Rgba) -> float:
    return dot(a.value, b.value) + a.coverage * b.coverage
