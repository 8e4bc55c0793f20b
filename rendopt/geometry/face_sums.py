"""Sums over the faces round each vertex, and their kernels, whose items are chunks of faces."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..compute.arrays import corners, gather
from ..compute.atomics import scatter, slot_start
from ..compute.backend import GradientBuffers, backend_for
from ..compute.portable import Array, Kernel, ThreadBlock, portable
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


def summed_normals(vertices: Tensor, faces: Tensor, groups: Tensor, rows: int) -> Tensor:
    """Sum area-weighted face normals into (rows, 3), differentiably in the float32 (V, 3) vertices.

    Each face adds its normal, as long as twice its area, to its three rows in the (F, 3) `groups`.
    """
    return _Normals.apply(vertices.contiguous(), faces.contiguous(), groups, rows)  # type: ignore[no-untyped-call, no-any-return]


def summed_neighbours(values: Tensor, faces: Tensor) -> Tensor:
    """Sum (V, 3) values over each vertex's neighbours on a closed manifold, with no gradient."""
    job = Faces(values.contiguous(), faces, faces, len(values))
    return _launch(sum_neighbours, job, len(values))


def _launch(kernel: Kernel, job: Faces, rows: int, adjoint: Tensor | None = None) -> Tensor:
    device = job.values.device
    sums = GradientBuffers(device, [job.values.new_empty(1).expand(rows, 3)], [torch.float32])
    out = Totals(sums.buffers[0], job.values if adjoint is None else adjoint.contiguous())
    items = math.ceil(len(job.corners) / CHUNK)
    grain = math.ceil(items / sums.slots)
    backend_for(device).launch(kernel, items, job, out, slots=sums.slots, grain=grain)
    return sums.total()


class _Normals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vertices: Tensor, faces: Tensor, groups: Tensor, rows: int) -> Tensor:
        ctx.save_for_backward(vertices, faces, groups)
        return _launch(sum_normals, Faces(vertices, faces, groups, rows), rows)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, adjoint: Tensor) -> tuple[Tensor | None, ...]:
        job = Faces._make([*ctx.saved_tensors, len(adjoint)])
        return _launch(sum_normals_adjoint, job, len(job.values), adjoint), None, None, None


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
