"""The rasteriser's differentiable passes, as autograd functions over kernels."""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...compute.backend import backend_for
from . import adjoints
from .kernels import comparing, shading
from .kernels import listing as lists
from .kernels.frame import Frame
from .kernels.listing import Listing
from .kernels.shading import Surface
from .visible import Topology, Visibility, over_rows


def shade(
    seen: Visibility, surface: Surface, listing: Listing | None = None
) -> tuple[Tensor, Tensor]:
    """Paint what is visible: premultiplied (views, H, W, 3), and coverage (views, H, W).

    Gradients reach the vertices, the projections, and the surface's values and texels. With a
    `listing`, the surface's (3, n) values are those of the listed samples.
    """
    inputs = seen.geometry.vertices, seen.geometry.projections, surface.values, surface.texels
    moves = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs[:2])
    pixels, coverage = _apply(_Shade, *inputs, seen, surface, listing, moves)
    return pixels, coverage


def painted(
    frame: Frame,
    topology: Topology,
    surface: Surface,
    moves: bool,
    target: comparing.Target | None = None,
    listing: Listing | None = None,
) -> shading.Image:
    """The forward pass of `shade`. It keeps the samples if something `moves`."""
    backend = backend_for(frame.keys.device)
    views, slots = len(frame.projections), None if target is None else len(target.losses)
    rows = (views, frame.height) if target is None else (backend.rooms(views * frame.height),)
    image = shading.Image(
        pixels=backend.empty(*rows, frame.width, 3),
        coverage=backend.empty(*rows, frame.width),
        samples=backend.empty(4 * len(frame.keys) if moves or listing else 0),
        parts=topology.parts,
    )
    if listing:
        over_rows(lists.place, frame, listing, lists.Planes(surface.values, image.samples))
    target = target or _no_target(frame.keys.device)
    over_rows(shading.shade, frame, surface, image, target, slots=slots)
    return image


@cache
def _no_target(device: torch.device) -> comparing.Target:
    floats = torch.empty(0, device=device)
    return comparing.Target(
        floats, floats, floats.long(), floats, 0, floats, floats.double(), floats
    )


def list_samples(frame: Frame) -> Listing:
    """Every covered sample, by view and then by row of pixels."""
    counts = frame.keys.new_zeros(len(frame.projections) * frame.height)
    nothing = frame.faces.new_empty(0)
    over_rows(lists.count_row, frame, Listing(counts, nothing, nothing))
    ends = counts.cumsum(0)
    columns, sample_rows = frame.faces.new_empty(2, int(ends[-1]))
    over_rows(lists.list_row, frame, Listing(ends - counts, columns, sample_rows))
    return Listing(torch.cat([ends.new_zeros(1), ends]), columns, sample_rows)


def paint(seen: Visibility, surface: Surface, listing: Listing) -> Tensor:
    """(3, n) values at the listed samples. Gradients reach the surface's values and texels only."""
    values: Tensor = _apply(_Paint, surface.values, surface.texels, seen.frame, surface, listing)
    return values


def _apply(function: Any, *arguments: Any) -> Any:
    return function.apply(*arguments)


class _Extras(NamedTuple):
    samples: Tensor
    slopes: Tensor


class _Shade(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        (geometry, frame), surface, listing, moves = arguments[4:]
        image = painted(frame, geometry.topology, surface, moves, listing=listing)
        extras = _Extras(image.samples, geometry.slopes)
        _save(ctx, frame, surface, extras, *([listing] if listing else []))
        return image.pixels, image.coverage

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pixels: Tensor, coverage: Tensor) -> tuple[Tensor | None, ...]:
        frame, surface, extras, *listing = _restore(ctx)
        wanted, pulls = ctx.needs_input_grad, adjoints.empty_pulls(frame)
        given = comparing.Pixels(pixels.contiguous(), coverage.contiguous(), pulls)
        over_rows(comparing.take_adjoint, frame, given)
        gradients: list[Tensor | None] = [None] * len(wanted)
        if wanted[0]:
            sums = adjoints.vertex_sums(frame.vertices)
            adjoints.to_vertices(frame, extras.samples, pulls, extras.slopes, sums)
            gradients[:1] = sums.totals()
        if wanted[1]:
            gradients[1] = adjoints.to_projections(frame, extras.samples, pulls)
        if listing and wanted[2]:
            gradients[2] = torch.empty_like(surface.values)
            over_rows(lists.pick, frame, *listing, lists.Planes(gradients[2], pulls))
        elif wanted[2] or wanted[3]:
            adjoints.to_surface(
                frame, surface, pulls, sums := adjoints.surface_sums(surface, wanted[2:4])
            )
            gradients[2:4] = sums.totals()
        return tuple(gradients)


class _Paint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        frame, surface, listing = arguments[2:]
        planes = backend_for(frame.keys.device).empty(3, len(listing.columns))
        over_rows(lists.paint, frame, surface, lists.Painting._make([*listing, planes]))
        _save(ctx, frame, surface, listing)
        return planes

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, planes: Tensor) -> tuple[Tensor | None, ...]:
        frame, surface, listing = _restore(ctx)
        sums = adjoints.surface_sums(surface, ctx.needs_input_grad[:2])
        adjoint = lists.PaintingAdjoint._make([*listing, planes.contiguous(), *sums.buffers])
        over_rows(lists.paint_adjoint, frame, surface, adjoint, slots=sums.slots)
        return (*sums.totals(), None, None, None)


def _save(ctx: Any, *records: Any) -> None:
    """Hand the records' tensors to autograd, which frees them after the backward pass.

    Kept on `ctx`, they would live as long as any loss that a user stores.
    """
    fields = [field for record in records for field in record]
    ctx.save_for_backward(*(f if isinstance(f, Tensor) else None for f in fields))
    ctx.records = [r._make(None if isinstance(f, Tensor) else f for f in r) for r in records]


def _restore(ctx: Any) -> list[Any]:
    saved = iter(ctx.saved_tensors)
    return [
        record._make(t if f is None else f for f, t in zip(record, saved, strict=False))
        for record in ctx.records
    ]
