"""The rasteriser's differentiable passes, as autograd functions over kernels."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .backend import backend_for
from .kernels import listing as lists
from .kernels import motion, shading
from .kernels.frame import Frame
from .kernels.listing import Listing
from .kernels.shading import Surface
from .kernels.vectors import SLOT_PADDING
from .visible import Visibility


def shade(
    seen: Visibility, surface: Surface, listing: Listing | None = None
) -> tuple[Tensor, Tensor]:
    """Paint what is visible: premultiplied (views, H, W, 3), and coverage (views, H, W).

    Gradients reach the vertices, the projections, and the surface's values and texels. With a
    `listing`, the surface's (3, n) values are those of the listed samples.
    """
    inputs = seen.vertices, seen.projections, surface.values, surface.texels
    moves = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs[:2])
    pixels, coverage = _apply(_Shade, *inputs, seen, surface, listing, moves)
    return pixels, coverage


def list_samples(frame: Frame) -> Listing:
    """Every covered sample, by view and then by row of pixels."""
    backend, rows = backend_for(frame.keys.device), len(frame.projections) * frame.height
    counts, nothing = frame.keys.new_zeros(rows), frame.faces.new_empty(0)
    backend.launch(lists.count_row, rows, frame, Listing(counts, nothing, nothing))
    ends = counts.cumsum(0)
    columns, sample_rows = frame.faces.new_empty(2, int(ends[-1]))
    backend.launch(lists.list_row, rows, frame, Listing(ends - counts, columns, sample_rows))
    return Listing(torch.cat([ends.new_zeros(1), ends]), columns, sample_rows)


def paint(seen: Visibility, surface: Surface, listing: Listing) -> Tensor:
    """(3, n) values at the listed samples. Gradients reach the surface's values and texels only."""
    painted: Tensor = _apply(_Paint, surface.values, surface.texels, seen, surface, listing)
    return painted


def _apply(function: Any, *arguments: Any) -> Any:
    return function.apply(*arguments)


class _Extras(NamedTuple):
    samples: Tensor
    parts: Tensor
    slopes: Tensor


class _Shade(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        _, _, values, _, seen, surface, listing, moves = arguments
        frame, backend = seen.frame, backend_for(values.device)
        shape = (len(frame.projections), frame.height, frame.width)
        image = shading.Image(
            pixels=values.new_empty((*shape, 3)),
            coverage=values.new_empty(shape),
            samples=values.new_empty(3 * len(frame.keys) if moves or listing else 0),
        )
        if listing:
            planes = lists.Planes(values, image.samples)
            backend.launch(lists.place, shape[0] * shape[1], frame, listing, planes)
        backend.launch(shading.shade, shape[0] * shape[1], frame, surface, image)
        ctx.spares = seen.spares
        extras = _Extras(image.samples, seen.parts, seen.slopes)
        _save(ctx, frame, surface, extras, *([listing] if listing else []))
        return image.pixels, image.coverage

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pixels: Tensor, coverage: Tensor) -> tuple[Tensor | None, ...]:
        frame, surface, extras, *listing = _restore(ctx)
        backend, wanted = backend_for(pixels.device), ctx.needs_input_grad
        pixels, rows = pixels.contiguous(), len(frame.projections) * frame.height
        gradients: list[Tensor | None] = [None] * len(wanted)
        if wanted[0] or wanted[1]:
            out = _Sums((frame.vertices, frame.projections), wanted[:2])
            records = (
                frame,
                motion.Pull(pixels, coverage.contiguous(), *extras),
                motion.Gradient(*out.buffers),
            )
            for kernel in (motion.slide, motion.contact):
                backend.launch(kernel, rows, *records, slots=out.slots)
            gradients[:2] = out.totals()
        if listing and wanted[2]:
            gradients[2] = torch.empty_like(surface.values)
            backend.launch(lists.pick, rows, frame, *listing, lists.Planes(gradients[2], pixels))
        elif wanted[2] or wanted[3]:
            gradients[2:4] = _surface_gradients(
                frame, surface, pixels, None, wanted[2:4], ctx.spares
            )
        return tuple(gradients)


class _Paint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        values, _, seen, surface, listing = arguments
        frame, ctx.spares = seen.frame, seen.spares
        planes: Tensor = values.new_empty(3, len(listing.columns))
        rows, job = len(frame.projections) * frame.height, lists.Painting._make([*listing, planes])
        backend_for(values.device).launch(lists.paint, rows, frame, surface, job)
        _save(ctx, frame, surface, listing)
        return planes

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, planes: Tensor) -> tuple[Tensor | None, ...]:
        frame, surface, listing = _restore(ctx)
        wanted = ctx.needs_input_grad[:2]
        return (
            *_surface_gradients(frame, surface, planes.contiguous(), listing, wanted, ctx.spares),
            None,
            None,
            None,
        )


def _surface_gradients(
    frame: Frame,
    surface: Surface,
    pulls: Tensor,
    listing: Listing | None,
    wanted: tuple[bool, ...],
    spares: dict[Any, Tensor],
) -> list[Tensor | None]:
    """Of values and texels, from the adjoint of an image or of listed samples."""
    # A texel takes few samples, so single precision is enough, and textures are large.
    out = _Sums((surface.values, surface.texels), wanted, (torch.float64, torch.float32), spares)
    kernel: Any
    adjoint: Any
    if listing is None:
        kernel, adjoint = shading.shade_adjoint, shading.SurfaceAdjoint(pulls, *out.buffers)
    else:
        kernel, adjoint = lists.paint_adjoint, lists.PaintingAdjoint(*listing, pulls, *out.buffers)
    rows = len(frame.projections) * frame.height
    backend_for(pulls.device).launch(kernel, rows, frame, surface, adjoint, slots=out.slots)
    return out.totals()


class _Sums:
    """Zeroed gradient buffers with one copy for each slot. Those that are not wanted are empty."""

    def __init__(
        self,
        sources: tuple[Tensor, ...],
        wanted: tuple[bool, ...],
        types: tuple[torch.dtype, ...] = (torch.float64, torch.float64),
        spares: dict[Any, Tensor] | None = None,
    ) -> None:
        """`spares` lends the last step's buffers, since large fresh ones are slow to touch."""
        self.sources, self.wanted, device = sources, wanted, sources[0].device
        self.spares = {} if spares is None else spares
        sizes = [(s.numel() + 3 * SLOT_PADDING) * w for s, w in zip(sources, wanted, strict=True)]
        layout = list(zip(sizes, types, strict=True))
        self.slots = backend_for(device).slots(sum(size * dtype.itemsize for size, dtype in layout))
        self.buffers = []
        for size, dtype in layout:
            spare = self.spares.pop((dtype, device), None) if size else None
            if spare is None or spare.shape != (self.slots, size):
                spare = torch.empty(self.slots, size, dtype=dtype, device=device)
            self.buffers.append(spare.zero_())

    def totals(self) -> list[Tensor | None]:
        totals = [
            buffer[:, : source.numel()].sum(0).view_as(source).to(source.dtype) if want else None
            for buffer, source, want in zip(self.buffers, self.sources, self.wanted, strict=True)
        ]
        self.spares.update({(b.dtype, b.device): b for b in self.buffers if b.numel()})
        return totals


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
