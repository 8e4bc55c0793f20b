"""The rasteriser's differentiable passes, as autograd functions over kernels."""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...compute.backend import backend_for
from . import adjoints
from .kernels import fragment_list, shading
from .kernels.fragment_list import FragmentList, Transfer
from .kernels.frame import Frame
from .kernels.image_adjoint import SQUARED, Pixels, Target, import_adjoint
from .kernels.shading import Surface, SurfaceAdjoint
from .visibility import Geometry, launch_rows


def shade(
    geometry: Geometry, frame: Frame, surface: Surface, fragments: FragmentList | None = None
) -> tuple[Tensor, Tensor]:
    """Shade a frame into premultiplied (views, H, W, 3) pixels and (views, H, W) coverage.

    Gradients reach the geometry's vertices and projections, and the surface's values and texels.
    With `fragments`, the surface is `PRESHADED`, and its values are those fragments', as (3, n).
    """
    inputs = geometry.vertices, geometry.projections, surface.values, surface.texels
    moves = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs[:2])
    return _Shade.apply(*inputs, geometry, frame, surface, fragments, moves)  # type: ignore[no-untyped-call, no-any-return]


def launch_shading(
    geometry: Geometry,
    frame: Frame,
    surface: Surface,
    keep_samples: bool,
    target: Target | None = None,
    fragments: FragmentList | None = None,
) -> shading.Image:
    """The forward pass of `shade`, outside autograd. The edge gradient needs `keep_samples`.

    With a `target`, its losses and image adjoint are written, and the pixels are not kept.
    """
    backend = backend_for(frame.visibility.device)
    views = len(frame.projections)
    rows = (backend.scratch_slots(views * frame.height),) if target else (views, frame.height)
    image = shading.Image(
        pixels=backend.empty(*rows, frame.width, 3),
        coverage=backend.empty(*rows, frame.width),
        samples=backend.empty(4 * len(frame.visibility) if keep_samples or fragments else 0),
        components=geometry.topology.components,
    )
    if fragments:
        transfer = Transfer(surface.values, image.samples)
        launch_rows(fragment_list.scatter_values, frame, fragments, transfer)
    slots = len(target.losses) if target else None
    target = target or _no_target(frame.visibility.device)
    launch_rows(shading.shade, frame, surface, image, target, slots=slots)
    return image


@cache
def _no_target(device: torch.device) -> Target:
    """Empty arrays of the same types as a real target's, so that one compiled kernel takes both."""
    empty = torch.empty(0, device=device)
    return Target(empty, empty, empty, SQUARED, empty, empty.long(), empty.double(), empty)


def list_fragments(frame: Frame) -> FragmentList:
    """List every covered sample, by view and then by pixel row. On CUDA this waits for the GPU."""
    counts = frame.visibility.new_zeros(len(frame.projections) * frame.height)
    unused = frame.faces.new_empty(0)
    launch_rows(fragment_list.count_fragments, frame, FragmentList(counts, unused, unused))
    ends = counts.cumsum(0)
    columns, rows = frame.faces.new_empty(2, int(ends[-1]))
    launch_rows(fragment_list.list_fragments, frame, FragmentList(ends - counts, columns, rows))
    return FragmentList(torch.cat([ends.new_zeros(1), ends]), columns, rows)


def interpolate(frame: Frame, surface: Surface, fragments: FragmentList) -> Tensor:
    """A surface's (3, n) values at the fragments. Gradients reach its values and texels only."""
    return _Interpolate.apply(surface.values, surface.texels, frame, surface, fragments)  # type: ignore[no-untyped-call, no-any-return]


class _EdgeInputs(NamedTuple):
    """What the edge gradient needs from the forward pass, besides the frame."""

    samples: Tensor
    unit_slopes: Tensor


class _Shade(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        geometry, frame, surface, fragments, moves = arguments[4:]
        image = launch_shading(geometry, frame, surface, moves, fragments=fragments)
        edges = _EdgeInputs(image.samples, geometry.unit_slopes)
        _save(ctx, frame, surface, edges, *([fragments] if fragments else []))
        return image.pixels, image.coverage

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pixels: Tensor, coverage: Tensor) -> tuple[Tensor | None, ...]:
        frame, surface, edges, *fragments = _restore(ctx)
        adjoint = adjoints.empty_image_adjoint(frame)
        given = Pixels(pixels.contiguous(), coverage.contiguous(), adjoint)
        launch_rows(import_adjoint, frame, given)
        wanted = ctx.needs_input_grad  # Of the vertices, projections, values and texels.
        gradients: list[Tensor | None] = [None] * len(wanted)
        if wanted[0]:
            buffers = adjoints.double_buffers(frame.vertices)
            adjoints.to_vertices(frame, edges.samples, adjoint, edges.unit_slopes, buffers)
            gradients[0] = buffers.total()
        if wanted[1]:
            gradients[1] = adjoints.to_projections(frame, edges.samples, adjoint)
        if fragments and wanted[2]:
            gradients[2] = planes = backend_for(adjoint.device).empty(*surface.values.shape)
            launch_rows(fragment_list.gather_adjoint, frame, *fragments, Transfer(planes, adjoint))
        elif wanted[2] or wanted[3]:
            buffers = adjoints.surface_buffers(surface, wanted[2:4])
            adjoints.to_surface(frame, surface, adjoint, buffers)
            gradients[2:4] = buffers.totals()
        return tuple(gradients)


class _Interpolate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        frame, surface, fragments = arguments[2:]
        planes = backend_for(frame.visibility.device).empty(3, len(fragments.columns))
        transfer = Transfer(planes, planes)
        launch_rows(fragment_list.interpolate_values, frame, fragments, surface, transfer)
        _save(ctx, frame, surface, fragments)
        return planes

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, planes: Tensor) -> tuple[Tensor | None, ...]:
        frame, surface, fragments = _restore(ctx)
        out = adjoints.surface_buffers(surface, ctx.needs_input_grad[:2])
        records = frame, fragments, surface, SurfaceAdjoint(planes.contiguous(), *out.buffers)
        launch_rows(fragment_list.interpolate_values_adjoint, *records, slots=out.slots)
        return (*out.totals(), None, None, None)


def _save(ctx: Any, *records: Any) -> None:
    """Hand the records' tensors to autograd, which frees them after the backward pass.

    Kept on `ctx`, they would live as long as any loss that a user stores.
    """
    fields = [field for record in records for field in record]
    ctx.save_for_backward(*(f if isinstance(f, Tensor) else None for f in fields))
    ctx.records = [r._make(None if isinstance(f, Tensor) else f for f in r) for r in records]


def _restore(ctx: Any) -> list[Any]:
    """The records that were passed to `_save`."""
    saved = iter(ctx.saved_tensors)
    return [
        record._make(t if f is None else f for f, t in zip(record, saved, strict=False))
        for record in ctx.records
    ]
