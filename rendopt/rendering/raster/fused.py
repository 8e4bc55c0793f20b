"""Renders, compares and differentiates in one go, a few views at a time.

No image of all the views is ever stored, and no pixel is touched where both render and target are
empty. The kernels are those of `passes`, with a target in place of a loss in torch.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...compute.backend import backend_for
from ...compute.vectors import SLOT_PADDING
from . import adjoints
from .kernels.comparing import Target
from .kernels.shading import Surface
from .packing import joined
from .passes import painted
from .visible import Geometry, find_visible

SAMPLES_A_THREAD, SAMPLES_A_GPU = 1 << 19, 1 << 27
"""How many are worked on at a time, unless one view has more."""


class Match(NamedTuple):
    """An image that a surface should give, and a mask. Either may be empty."""

    values: Tensor
    coverage: Tensor
    weights: Tensor
    """float32 (views, 2): of each number of the two."""
    measure: int
    trust: Tensor


def target_windows(images: Sequence[Tensor]) -> Tensor:
    """(views, 4): as a frame's `windows` but in pixels, the bounds of all that is not zero."""
    bounds = []
    for axis in (1, 2):
        lines = [torch.linalg.vector_norm(own, 1, (axis, 3)[: own.ndim - 2]) for own in images]
        line = torch.stack(lines).sum(0) != 0
        places = torch.arange(1, line.shape[1] + 1, device=line.device)
        bounds.append(((line * places.flip(0)).amax(1) - len(places), (line * places).amax(1)))
    (left, right), (top, bottom) = bounds
    return torch.stack([left, top, right, bottom], dim=1)


def compared(
    geometry: Geometry, pairs: Sequence[tuple[Surface, Match]], views: Tensor, windows: Tensor
) -> list[Tensor]:
    """Each pair's two terms in turn. They are for adding up: the first has the gradient of all.

    Args:
        views: Which of the targets' views those of the geometry are.
        windows: Their `target_windows`.
    """
    inputs = [geometry.vertices, geometry.projections]
    inputs += [tensor for surface, _ in pairs for tensor in (surface.values, surface.texels)]
    wanted = [torch.is_grad_enabled() and tensor.requires_grad for tensor in inputs]
    with torch.no_grad():
        terms, gradients = _descend(geometry, pairs, views, windows * geometry.grid, wanted)
    first, *others = terms.flatten().unbind()
    return [_Known.apply([first, *gradients], *inputs), *others]  # type: ignore[no-untyped-call]


def _descend(
    geometry: Geometry,
    pairs: Sequence[tuple[Surface, Match]],
    views: Tensor,
    windows: Tensor,
    wanted: list[bool],
) -> tuple[Tensor, list[Tensor | None]]:
    backend = backend_for(views.device)
    teams, samples = backend.teams(), geometry.width * geometry.height * geometry.grid**2
    if backend.lanes > 1:
        step = max(1, SAMPLES_A_GPU // samples)
    else:
        step = SAMPLES_A_THREAD // samples * teams if samples <= SAMPLES_A_THREAD else 1
    slots = backend.slots(8 * SLOT_PADDING)
    losses = backend.empty(len(pairs), slots, SLOT_PADDING, dtype=torch.float64).zero_()
    vertices = adjoints.vertex_sums(geometry.vertices) if wanted[0] else None
    projections: list[Tensor] = []
    surfaces = [
        adjoints.surface_sums(surface, own) if any(own := wanted[2 + 2 * k : 4 + 2 * k]) else None
        for k, (surface, _) in enumerate(pairs)
    ]

    def take(chunk: slice) -> None:
        """Its buffers are freed before the next chunk's are made."""
        frame = find_visible(geometry, chunk, windows[chunk])
        pulls, moved = adjoints.empty_pulls(frame), []
        for (surface, match), sums, own in zip(pairs, surfaces, losses, strict=True):
            target = Target(match.values, match.coverage, views[chunk], *match[2:], own, pulls)
            image = painted(frame, geometry.topology, surface, any(wanted[:2]), target)
            if vertices is not None:
                adjoints.to_vertices(frame, image.samples, pulls, geometry.slopes[chunk], vertices)
            if wanted[1]:
                moved.append(adjoints.to_projections(frame, image.samples, pulls))
            if sums is not None:
                adjoints.to_surface(frame, surface, pulls, sums)
        projections.extend([sum(moved[1:], moved[0])] if moved else [])

    for first in range(0, len(views), step):
        take(slice(first, first + step))
    gradients = [None if vertices is None else vertices.total()]
    gradients.append(joined(projections) if projections else None)
    gradients += [own for sums in surfaces for own in (sums.totals() if sums else (None, None))]
    return losses[..., :2].sum(1), gradients


class _Known(torch.autograd.Function):
    """A number whose gradients have been worked out already."""

    @staticmethod
    def forward(ctx: Any, known: list[Tensor], *_: Tensor) -> Tensor:
        ctx.save_for_backward(*known[1:])
        return known[0].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, adjoint: Tensor) -> tuple[Tensor | None, ...]:
        if adjoint.is_cpu and adjoint == 1:  # As it is in a fit, which saves a pass over each.
            return None, *ctx.saved_tensors
        return None, *(None if own is None else own * adjoint for own in ctx.saved_tensors)
