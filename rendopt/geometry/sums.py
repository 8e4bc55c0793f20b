"""The sums of `face_kernels` as operations on tensors."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..compute.backend import Kernel, Sums, backend_for
from . import face_kernels as kernels


def summed_normals(vertices: Tensor, faces: Tensor, groups: Tensor, rows: int) -> Tensor:
    """(rows, 3): the normals of the faces that have a corner in each group, weighted by area."""
    total: Tensor = _Normals.apply(vertices.contiguous(), faces.contiguous(), groups, rows)  # type: ignore[no-untyped-call]
    return total


def summed_neighbours(values: Tensor, faces: Tensor) -> Tensor:
    """(V, 3): the sum over each vertex's neighbours on a closed manifold. It has no gradient."""
    job = kernels.Faces(values.contiguous(), faces, faces, len(values))
    return _launch(kernels.sum_neighbours, job, len(values))


def _launch(kernel: Kernel, job: kernels.Faces, rows: int, adjoint: Tensor | None = None) -> Tensor:
    device = job.values.device
    sums = Sums(device, (job.values.new_empty(1).expand(rows, 3),), (torch.float32,))
    out = kernels.Totals(sums.buffers[0], job.values if adjoint is None else adjoint.contiguous())
    items = -(-len(job.corners) // kernels.CHUNK)
    backend_for(device).launch(
        kernel, items, job, out, slots=sums.slots, run=-(-items // sums.slots)
    )
    return sums.total()


class _Normals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vertices: Tensor, faces: Tensor, groups: Tensor, rows: int) -> Tensor:
        ctx.save_for_backward(vertices, faces, groups)
        return _launch(kernels.sum_normals, kernels.Faces(vertices, faces, groups, rows), rows)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, adjoint: Tensor) -> tuple[Tensor | None, ...]:
        job = kernels.Faces._make([*ctx.saved_tensors, len(adjoint)])
        return _launch(kernels.sum_normals_adjoint, job, len(job.values), adjoint), None, None, None
