"""Kernels that sum over the faces round each vertex. An item is a chunk of faces."""

from typing import NamedTuple

from ..compute.arrays import corners, gather
from ..compute.atomics import scatter, slot_start
from ..compute.portable import Array, ThreadBlock, portable
from ..compute.vectors import add, cross, sub

CHUNK = 1024
"""Faces in one item: eight for each thread of a CUDA block."""


class Faces(NamedTuple):
    """Triangles, the values at their vertices, and the output row that each corner adds to."""

    values: Array
    """float32 (V, 3): positions, or any other values."""
    corners: Array
    """(F, 3): rows of `values`."""
    groups: Array
    """(F, 3): the output row to which each corner adds."""
    rows: int
    """The number of output rows."""


class Totals(NamedTuple):
    """The buffer that a kernel adds to and, for an adjoint kernel, the adjoint that it reads."""

    sums: Array
    """float32 slots of (rows, 3), or of (V, 3) for an adjoint kernel."""
    adjoint: Array
    """float32 (rows, 3)."""


@portable
def sum_normals(item: int, block: ThreadBlock, job: Faces, out: Totals) -> None:
    """Add each face's normal, as long as twice its area, to the rows of its corners."""
    for face in range(item * CHUNK + block.thread, _end(job, item), block.size):
        a, b, c = gather(job.values, corners(job.corners, face, 0))
        normal = cross(sub(b, a), sub(c, a))
        for row in corners(job.groups, face, slot_start(block.slot, job.rows)):
            scatter(out.sums, row, normal)


@portable
def sum_normals_adjoint(item: int, block: ThreadBlock, job: Faces, out: Totals) -> None:
    """Carry the adjoint of `sum_normals` to the vertices."""
    for face in range(item * CHUNK + block.thread, _end(job, item), block.size):
        a, b, c = gather(job.values, corners(job.corners, face, 0))
        of_corners = gather(out.adjoint, corners(job.groups, face, 0))
        adjoint = add(of_corners.a, add(of_corners.b, of_corners.c))
        rows = corners(job.corners, face, slot_start(block.slot, len(job.values) // 3))
        scatter(out.sums, rows.a, cross(sub(b, c), adjoint))
        scatter(out.sums, rows.b, cross(sub(c, a), adjoint))
        scatter(out.sums, rows.c, cross(sub(a, b), adjoint))


@portable
def sum_neighbours(item: int, block: ThreadBlock, job: Faces, out: Totals) -> None:
    """Add to each corner the value at the next corner.

    On a closed manifold that sums each vertex's neighbours, since each follows it in one face.
    """
    for face in range(item * CHUNK + block.thread, _end(job, item), block.size):
        a, b, c = gather(job.values, corners(job.corners, face, 0))
        rows = corners(job.groups, face, slot_start(block.slot, job.rows))
        scatter(out.sums, rows.a, b)
        scatter(out.sums, rows.b, c)
        scatter(out.sums, rows.c, a)


@portable
def _end(job: Faces, item: int) -> int:
    return min((item + 1) * CHUNK, len(job.corners) // 3)
