"""Renders, takes a built-in loss and differentiates it in one go, a few views at a time.

No image of all the views is ever stored, and no pixel is touched where both render and target are
empty. The kernels are those of `passes`, with a target in place of a loss in torch.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...compute.atomics import SLOT_PADDING
from ...compute.backend import backend_for
from .kernels.image_adjoint import Target
from .kernels.sample_pairs import EdgeJob
from .kernels.shading import Surface
from .passes import Gradients, empty_image_adjoint, empty_samples, launch_shading
from .visibility import Geometry, rasterize_geometry

# How many samples are worked on at a time, unless one view has more. A sample takes up to 40 bytes,
# so this is 21 MB for each CPU thread, and 5 GB on a GPU.
SAMPLES_PER_THREAD = 1 << 19
SAMPLES_PER_GPU = 1 << 27

Passes = Sequence[tuple[Surface, Target]]
"""Shading passes: each is a surface, and the target with which its image is compared."""


def target_windows(images: Sequence[Tensor]) -> Tensor:
    """The bounds of all that is not zero in some (views, H, W) or (views, H, W, 3) images.

    The result is int64 (views, 4), in the format of `Frame.windows` but in pixels.
    """
    bounds = []
    for axis in (1, 2):
        norms = [torch.linalg.vector_norm(i, 1, (axis, 3)[: i.ndim - 2]) for i in images]
        used = torch.stack(norms).sum(0) != 0
        ends = torch.arange(1, used.shape[1] + 1, device=used.device)
        bounds.append(((used * ends.flip(0)).amax(1) - len(ends), (used * ends).amax(1)))
    (left, right), (top, bottom) = bounds
    return torch.stack([left, top, right, bottom], dim=1)


def fused_losses(geometry: Geometry, passes: Passes, windows: Tensor) -> list[Tensor]:
    """The loss on values and the loss on coverage of each pass in turn, as float64 scalars.

    They are only for adding up with equal weights: the first carries the gradient of their sum, and
    the others carry none.

    Args:
        windows: The `target_windows` of the geometry's views.
    """
    inputs = [geometry.vertices, geometry.projections]
    inputs += [tensor for surface, _ in passes for tensor in (surface.values, surface.texels)]
    wanted = [torch.is_grad_enabled() and tensor.requires_grad for tensor in inputs]
    with torch.no_grad():
        terms, gradients = _evaluate(geometry, passes, windows * geometry.grid, wanted)
    first, *others = terms.flatten().unbind()
    return [_Precomputed.apply([first, *gradients], *inputs), *others]  # type: ignore[no-untyped-call]


def _evaluate(
    geometry: Geometry, passes: Passes, windows: Tensor, wanted: list[bool]
) -> tuple[Tensor, list[Tensor | None]]:
    """The (passes, 2) losses, and the gradient of each input of `fused_losses` that is `wanted`."""
    backend = backend_for(windows.device)
    if backend.block_size > 1:
        batch_size = max(1, SAMPLES_PER_GPU // geometry.samples_per_view)
    else:
        batch_size = max(1, SAMPLES_PER_THREAD // geometry.samples_per_view * backend.block_count())
    slots = backend.gradient_slots(8 * SLOT_PADDING)
    losses = backend.empty(len(passes), slots, SLOT_PADDING, dtype=torch.float64).zero_()
    gradients = Gradients(geometry.vertices, [surface for surface, _ in passes], wanted)

    def add_views(batch: slice) -> None:
        """As a function, it frees one batch's buffers before the next batch's are made."""
        frame = rasterize_geometry(geometry, batch, windows[batch])
        adjoint = empty_image_adjoint(frame)
        samples = empty_samples(frame, needed=any(wanted[:2]))
        edges = EdgeJob(samples, adjoint, geometry.unit_slopes[batch])
        for index, (surface, loss) in enumerate(passes):
            target = loss._replace(views=loss.views[batch], losses=losses[index], adjoint=adjoint)
            launch_shading(geometry, frame, surface, samples, target)
            gradients.add(index, frame, edges)

    for first in range(0, len(windows), batch_size):
        add_views(slice(first, first + batch_size))
    return losses[..., :2].sum(1), gradients.totals()


class _Precomputed(torch.autograd.Function):
    """Attaches known gradients to a scalar. It takes ``[scalar, *gradients], *inputs``."""

    @staticmethod
    def forward(ctx: Any, known: list[Tensor], *_: Tensor) -> Tensor:
        ctx.save_for_backward(*known[1:])
        return known[0].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, adjoint: Tensor) -> tuple[Tensor | None, ...]:
        if adjoint.is_cpu and adjoint == 1:  # It is 1 in a fit, and this saves a pass over each.
            return None, *ctx.saved_tensors
        return None, *(None if known is None else known * adjoint for known in ctx.saved_tensors)
