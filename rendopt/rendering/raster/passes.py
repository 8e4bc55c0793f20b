"""The rasteriser's differentiable passes: their forward and backward launches, under autograd."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...compute.backend import GradientBuffers, backend_for
from .kernels import fragment_list, shading
from .kernels.edge_gradient import edge_gradient, rigid_gradient
from .kernels.fragment_list import FragmentList, Transfer
from .kernels.frame import PADDING, Frame
from .kernels.image_adjoint import SQUARED, Pixels, Target, import_adjoint
from .kernels.sample_pairs import EdgeJob, Gradient
from .kernels.shading import Surface, SurfaceAdjoint, shade_adjoint
from .packing import concatenate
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


def empty_samples(frame: Frame, needed: bool) -> Tensor:
    """A buffer for `Image.samples`. It is empty unless the edge gradient or fragments need it."""
    return backend_for(frame.visibility.device).empty(4 * len(frame.visibility) if needed else 0)


def launch_shading(
    geometry: Geometry, frame: Frame, surface: Surface, samples: Tensor, target: Target | None
) -> shading.Image:
    """The forward pass of `shade`, outside autograd. `samples` is from `empty_samples`.

    With a `target`, its losses and image adjoint are written, and the pixels are not kept.
    """
    backend = backend_for(frame.visibility.device)
    views = len(frame.projections)
    rows = (backend.scratch_slots(views * frame.height),) if target else (views, frame.height)
    pixels, coverage = backend.empty(*rows, frame.width, 3), backend.empty(*rows, frame.width)
    image = shading.Image(pixels, coverage, samples, geometry.topology.components)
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
    launch_rows(fragment_list.list_fragments, frame, FragmentList(counts, unused, unused))
    ends = counts.cumsum(0)
    total = int(ends[-1])
    columns, rows = frame.faces.new_empty(2, max(total, 2))  # One element would not be `present`.
    launch_rows(fragment_list.list_fragments, frame, FragmentList(ends - counts, columns, rows))
    return FragmentList(torch.cat([ends.new_zeros(1), ends]), columns[:total], rows[:total])


def interpolate(frame: Frame, surface: Surface, fragments: FragmentList) -> Tensor:
    """A surface's (3, n) values at the fragments. Gradients reach its values and texels only."""
    return _Interpolate.apply(surface.values, surface.texels, frame, surface, fragments)  # type: ignore[no-untyped-call, no-any-return]


def empty_image_adjoint(frame: Frame) -> Tensor:
    """An uninitialised buffer for a frame's image adjoint, as `image_adjoint` lays it out."""
    pixels = len(frame.projections) * frame.height * frame.width
    return backend_for(frame.visibility.device).empty(4 * pixels + 2 * PADDING)


def _surface_buffers(surface: Surface, wanted: Sequence[bool]) -> GradientBuffers:
    """Gradient buffers for the values and the texels, each if it is `wanted`.

    A texel sums over few samples, so single precision is enough for it.
    """
    sources = [surface.values if wanted[0] else None, surface.texels if wanted[1] else None]
    return GradientBuffers(surface.values.device, sources, [torch.float64, torch.float32])


class Gradients:
    """Sums the gradients of some shading passes, one for each surface, over batches of views.

    The inputs are the (V, 3) vertices, the projections, and then each surface's values and texels.
    `wanted` says which of them need a gradient.
    """

    def __init__(self, vertices: Tensor, surfaces: list[Surface], wanted: Sequence[bool]) -> None:
        self._vertices = _double_buffers(vertices) if wanted[0] else None
        self._projections: list[Tensor] | None = [] if wanted[1] else None
        """The float64 (views, 4, 3) gradient of each batch so far."""
        self._surfaces = [
            (surface, _surface_buffers(surface, needs) if any(needs) else None)
            for surface, *needs in zip(surfaces, wanted[2::2], wanted[3::2], strict=True)
        ]

    def add(self, index: int, frame: Frame, job: EdgeJob) -> None:
        """Add the gradients of one pass, from the job's image adjoint. Pass 0 begins a batch."""
        adjoint = job.adjoint
        job = job._replace(pixel_x=_pixel_x(frame.width, adjoint.device), scratch=adjoint[:0])
        if out := self._vertices:
            backend = backend_for(adjoint.device)
            slots = backend.scratch_slots(len(frame.projections) * frame.height)
            job = job._replace(scratch=backend.empty(slots * 4 * frame.width))
            launch_rows(edge_gradient, frame, job, Gradient(*out.buffers), slots=out.slots)
        if self._projections is not None:
            out = _double_buffers(frame.projections)
            launch_rows(rigid_gradient, frame, job, Gradient(*out.buffers), slots=out.slots)
            total = out.total()
            self._projections.append(self._projections.pop() + total if index else total)
        surface, out = self._surfaces[index]
        if out:
            surface_job = SurfaceAdjoint(adjoint, *out.buffers)
            launch_rows(shade_adjoint, frame, surface, surface_job, slots=out.slots)

    def totals(self) -> list[Tensor | None]:
        """The gradient of each input, or None where it is not wanted. Call it once."""
        gradients = [self._vertices.total() if self._vertices else None]
        gradients.append(concatenate(self._projections) if self._projections else None)
        for _, buffers in self._surfaces:
            gradients += buffers.totals() if buffers else [None, None]
        return gradients


def _double_buffers(source: Tensor) -> GradientBuffers:
    """A float64 gradient buffer for vertices or projections, which sum over many samples."""
    return GradientBuffers(source.device, [source], [torch.float64])


@lru_cache(maxsize=8)
def _pixel_x(width: int, device: torch.device) -> Tensor:
    return torch.arange(width, dtype=torch.float32, device=device)


class _Shade(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        geometry, frame, surface, fragments, moves = arguments[4:]
        samples = empty_samples(frame, moves or fragments is not None)
        if fragments:
            transfer = Transfer(surface.values, samples)
            launch_rows(fragment_list.scatter_values, frame, fragments, transfer)
        image = launch_shading(geometry, frame, surface, samples, target=None)
        edges = EdgeJob(samples, adjoint=None, unit_slopes=geometry.unit_slopes)
        _save(ctx, frame, surface, edges, *([fragments] if fragments else []))
        return image.pixels, image.coverage

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pixels: Tensor, coverage: Tensor) -> tuple[Tensor | None, ...]:
        frame, surface, edges, *fragments = _restore(ctx)
        adjoint = empty_image_adjoint(frame)
        given = Pixels(pixels.contiguous(), coverage.contiguous(), adjoint)
        launch_rows(import_adjoint, frame, given)
        wanted = ctx.needs_input_grad[:4]  # Of the vertices, projections, values and texels.
        summed = (*wanted[:2], False, False) if fragments else wanted
        gradients = Gradients(frame.vertices, [surface], summed)
        gradients.add(0, frame, edges._replace(adjoint=adjoint))
        vertices, projections, values, texels = gradients.totals()
        if fragments and wanted[2]:
            values = backend_for(adjoint.device).empty(*surface.values.shape)
            launch_rows(fragment_list.gather_adjoint, frame, *fragments, Transfer(values, adjoint))
        return vertices, projections, values, texels, None, None, None, None, None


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
        out = _surface_buffers(surface, ctx.needs_input_grad[:2])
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
