"""The sums of `face_kernels` as operations on tensors."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..compute.backend import GradientBuffers, backend_for
from ..compute.portable import Kernel
from . import face_kernels as kernels


def summed_normals(vertices: Tensor, faces: Tensor, groups: Tensor, rows: int) -> Tensor:
    """Sum area-weighted face normals into (rows, 3), differentiably in the float32 (V, 3) vertices.

    Each face adds its normal, as long as twice its area, to its three rows in the (F, 3) `groups`.
    """
    return _Normals.apply(vertices.contiguous(), faces.contiguous(), groups, rows)  # type: ignore[no-untyped-call, no-any-return]


def summed_neighbours(values: Tensor, faces: Tensor) -> Tensor:
    """Sum (V, 3) values over each vertex's neighbours on a closed manifold, with no gradient."""
    job = kernels.Faces(values.contiguous(), faces, faces, len(values))
    return _launch(kernels.sum_neighbours, job, len(values))


def _launch(kernel: Kernel, job: kernels.Faces, rows: int, adjoint: Tensor | None = None) -> Tensor:
    device = job.values.device
    sums = GradientBuffers(device, [job.values.new_empty(1).expand(rows, 3)], [torch.float32])
    out = kernels.Totals(sums.buffers[0], job.values if adjoint is None else adjoint.contiguous())
    items = math.ceil(len(job.corners) / kernels.CHUNK)
    grain = math.ceil(items / sums.slots)
    backend_for(device).launch(kernel, items, job, out, slots=sums.slots, grain=grain)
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
