"""Kernels over a list of the covered samples, so that torch can shade those and no others.

Listed values are stored as three planes of n numbers each. An item is a row of pixels.
"""

from typing import NamedTuple

from ....compute.portable import Array, Team, atomic_count, i64, portable, u64
from ....compute.vectors import at, load_planar, store_planar
from .comparing import pull_at
from .frame import Frame, key_face, locate, pixel_of, sample_index, window
from .shading import Surface, SurfaceAdjoint, value_adjoint, value_at


class Listing(NamedTuple):
    starts: Array
    """int64 (views * height + 1,): where each pixel row's samples begin."""
    columns: Array
    rows: Array
    """int32 (n,): each sample's place in its view."""


class Planes(NamedTuple):
    planes: Array
    image: Array


class Painting(NamedTuple):
    starts: Array
    columns: Array
    rows: Array
    planes: Array


class PaintingAdjoint(NamedTuple):
    starts: Array
    columns: Array
    rows: Array
    planes: Array
    values: Array
    texels: Array


@portable
def count_row(item: int, team: Team, frame: Frame, listing: Listing) -> None:
    """Add each row's number of covered samples to `starts`."""
    _walk(item, team, frame, listing, False)


@portable
def list_row(item: int, team: Team, frame: Frame, listing: Listing) -> None:
    """Fill `columns` and `rows`, using up `starts` as cursors."""
    _walk(item, team, frame, listing, True)


@portable
def paint(item: int, team: Team, frame: Frame, surface: Surface, job: Painting) -> None:
    view = item // frame.height
    for n in range(at(job.starts, item) + team.lane, at(job.starts, item + 1), team.lanes):
        x, y = i64(at(job.columns, n)), i64(at(job.rows, n))
        face = key_face(at(frame.keys, sample_index(frame, view, x, y)))
        hit = locate(frame, view, face, x, y)
        store_planar(job.planes, n, len(job.planes) // 3, value_at(frame, surface, face, hit))


@portable
def paint_adjoint(
    item: int, team: Team, frame: Frame, surface: Surface, job: PaintingAdjoint
) -> None:
    view, out = item // frame.height, SurfaceAdjoint(job.planes, job.values, job.texels)
    for n in range(at(job.starts, item) + team.lane, at(job.starts, item + 1), team.lanes):
        x, y = i64(at(job.columns, n)), i64(at(job.rows, n))
        face = key_face(at(frame.keys, sample_index(frame, view, x, y)))
        hit = locate(frame, view, face, x, y)
        value_adjoint(
            frame,
            surface,
            face,
            hit,
            load_planar(job.planes, n, len(job.planes) // 3),
            out,
            team.slot,
        )


@portable
def place(item: int, team: Team, frame: Frame, listing: Listing, job: Planes) -> None:
    """Copy listed values to their samples in `image`."""
    view = item // frame.height
    for n in range(at(listing.starts, item) + team.lane, at(listing.starts, item + 1), team.lanes):
        index = sample_index(frame, view, i64(at(listing.columns, n)), i64(at(listing.rows, n)))
        store_planar(
            job.image, index, len(frame.keys), load_planar(job.planes, n, len(job.planes) // 3)
        )


@portable
def pick(item: int, team: Team, frame: Frame, listing: Listing, job: Planes) -> None:
    """Give each listed sample its share of its pixel's adjoint, from `image`."""
    for n in range(at(listing.starts, item) + team.lane, at(listing.starts, item + 1), team.lanes):
        x = pixel_of(i64(at(listing.columns, n)), frame.grid)
        store_planar(job.planes, n, len(job.planes) // 3, pull_at(frame, job.image, item, x).value)


@portable
def _walk(item: int, team: Team, frame: Frame, listing: Listing, fill: bool) -> None:
    view, y, grid = item // frame.height, item % frame.height, frame.grid
    area = window(frame, view, 0)
    if not area.top <= y < area.bottom:
        return
    for row in range(y * grid, (y + 1) * grid):
        for column in range(area.left * grid + team.lane, area.right * grid, team.lanes):
            if at(frame.keys, sample_index(frame, view, column, row)):
                n = u64(_next(listing.starts, item, team))
                if fill:
                    listing.columns[n] = column
                    listing.rows[n] = row


@portable
def _next(cursors: Array, item: int, team: Team) -> int:
    """A lone thread needs no atomic, which would stall on its neighbours' cache line."""
    if team.lanes > 1:
        return atomic_count(cursors, item)
    cursors[u64(item)] += 1
    return i64(at(cursors, item)) - 1
