"""Sums over the faces round each vertex, for the CPU and CUDA. An item is a chunk of faces."""

from typing import NamedTuple

from ..compute.portable import Array, Team, portable
from ..compute.vectors import add, corners, cross, gather, scatter, slot_start, sub

CHUNK = 1024


class Faces(NamedTuple):
    values: Array
    """float32 (n, 3)."""
    corners: Array
    """(faces, 3): rows of `values`."""
    groups: Array
    """(faces, 3): the row to which each corner adds."""
    rows: int


class Totals(NamedTuple):
    sums: Array
    """float32 (slots, rows, 3)."""
    adjoint: Array


@portable
def sum_normals(item: int, team: Team, job: Faces, out: Totals) -> None:
    """Of the faces, each as long as twice its area."""
    for face in range(item * CHUNK + team.lane, _end(job, item), team.lanes):
        a, b, c = gather(job.values, corners(job.corners, face, 0))
        normal = cross(sub(b, a), sub(c, a))
        for row in corners(job.groups, face, slot_start(team.slot, job.rows)):
            scatter(out.sums, row, normal)


@portable
def sum_normals_adjoint(item: int, team: Team, job: Faces, out: Totals) -> None:
    for face in range(item * CHUNK + team.lane, _end(job, item), team.lanes):
        a, b, c = gather(job.values, corners(job.corners, face, 0))
        pulls = gather(out.adjoint, corners(job.groups, face, 0))
        pull = add(pulls.a, add(pulls.b, pulls.c))
        rows = corners(job.corners, face, slot_start(team.slot, len(job.values) // 3))
        scatter(out.sums, rows.a, cross(sub(b, c), pull))
        scatter(out.sums, rows.b, cross(sub(c, a), pull))
        scatter(out.sums, rows.c, cross(sub(a, b), pull))


@portable
def sum_neighbours(item: int, team: Team, job: Faces, out: Totals) -> None:
    """On a closed manifold, each neighbour follows a vertex in exactly one face."""
    for face in range(item * CHUNK + team.lane, _end(job, item), team.lanes):
        a, b, c = gather(job.values, corners(job.corners, face, 0))
        rows = corners(job.groups, face, slot_start(team.slot, job.rows))
        scatter(out.sums, rows.a, b)
        scatter(out.sums, rows.b, c)
        scatter(out.sums, rows.c, a)


@portable
def _end(job: Faces, item: int) -> int:
    return min((item + 1) * CHUNK, len(job.corners) // 3)
