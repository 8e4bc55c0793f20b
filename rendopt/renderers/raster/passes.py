"""The rasteriser's two passes over tensors: visibility, then shading with its backward."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .backend import Backend, backend_for
from .kernels import motion, shading, visibility
from .kernels.frame import Frame
from .kernels.shading import Surface
from .kernels.vectors import SLOT_PADDING


@dataclass(frozen=True)
class Topology:
    """All the scene's triangles, as int32 tensors."""

    faces: Tensor
    materials: Tensor
    parts: Tensor
    material_count: int


@dataclass(frozen=True)
class Visibility:
    """The nearest face at every sample, and the tensors on which that depends."""

    vertices: Tensor
    projections: Tensor
    parts: Tensor
    frame: Frame


def find_visible(
    vertices: Tensor, projections: Tensor, topology: Topology, width: int, height: int, samples: int
) -> Visibility:
    """Rasterise triangles.

    Args:
        vertices: float32 (V, 3), in the world.
        projections: float64 (views, 3, 4), from the world to homogeneous pixels.
        samples: 1, 4 or 16 a pixel.
    """
    backend, views, grid = backend_for(vertices.device), len(projections), math.isqrt(samples)
    to_samples = projections[:, :2] * grid + projections[:, 2:] * ((grid - 1) / 2)
    projections = torch.cat([to_samples, projections[:, 2:]], dim=1).mT.contiguous()
    vertex_count, face_count = len(vertices), len(topology.faces)

    def empty(size: int, dtype: torch.dtype) -> Tensor:
        return torch.empty(size, dtype=dtype, device=vertices.device)

    frame = Frame(
        vertices=vertices.detach().contiguous(),
        projections=projections.detach(),
        faces=topology.faces,
        face_materials=topology.materials,
        points=empty(views * vertex_count * 3, torch.float32),
        windows=empty(views * 4, torch.int64).fill_(-max(width, height) * grid),
        keys=empty(views * height * width * samples, torch.int64),
        vertex_count=vertex_count,
        face_count=face_count,
        material_count=topology.material_count,
        width=width,
        height=height,
        grid=grid,
    )
    work = visibility.Work(
        cells=empty(views * vertex_count * 2, torch.int32),
        queue=empty(views * face_count, torch.int64),
        queued=empty(2, torch.int64).zero_(),
        small_area=backend.small_area,
        teams=backend.teams(),
        shares=backend.shares(),
    )
    backend.launch(visibility.project, views * -(-vertex_count // visibility.CHUNK), frame, work)
    backend.launch(visibility.clear, views * height, frame)
    backend.launch(visibility.draw_small, views * -(-face_count // visibility.CHUNK), frame, work)
    backend.launch(visibility.draw_queued, work.teams, frame, work)
    return Visibility(vertices, projections, topology.parts, frame)


def shade(seen: Visibility, surface: Surface) -> tuple[Tensor, Tensor]:
    """Paint what is visible: premultiplied (views, H, W, 3), and coverage (views, H, W).

    Gradients reach the vertices, the projections, and the surface's values and texels.
    """
    moves = torch.is_grad_enabled() and (
        seen.vertices.requires_grad or seen.projections.requires_grad
    )
    inputs = seen.vertices, seen.projections, surface.values, surface.texels
    pixels, coverage = _Shade.apply(*inputs, seen, surface, moves)  # type: ignore[no-untyped-call]
    return pixels, coverage


class _Shade(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        vertices, _, values, _, seen, surface, moves = arguments
        frame = seen.frame
        shape = (len(frame.projections), frame.height, frame.width)
        image = shading.Image(
            pixels=values.new_empty((*shape, 3)),
            coverage=values.new_empty(shape),
            samples=values.new_empty(3 * len(frame.keys) if moves else 0),
        )
        backend_for(vertices.device).launch(
            shading.shade, shape[0] * shape[1], frame, surface, image
        )
        _save(ctx, frame, surface, _Extras(image.samples, seen.parts))
        return image.pixels, image.coverage

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pixels: Tensor, coverage: Tensor) -> tuple[Tensor | None, ...]:
        frame, surface, extras = _restore(ctx)
        backend, wanted = backend_for(pixels.device), ctx.needs_input_grad
        pixels, gradients = pixels.contiguous(), [None] * len(wanted)
        rows = len(frame.projections) * frame.height
        if wanted[0] or wanted[1]:
            out = _Sums(backend, (frame.vertices, frame.projections), wanted[:2])
            depth = int(surface.mode == shading.DEPTH)
            pull = motion.Pull(
                pixels, coverage.contiguous(), extras.samples, depth, extras.parts, _focals(frame)
            )
            for kernel in (motion.slide, motion.contact):
                records = frame, pull, motion.Gradient(*out.buffers)
                backend.launch(kernel, rows, *records, slots=out.slots)
            gradients[:2] = out.totals()
        if wanted[2] or wanted[3]:
            # A texel takes few samples, so single precision is enough, and textures are large.
            sources, types = (surface.values, surface.texels), (torch.float64, torch.float32)
            out = _Sums(backend, sources, wanted[2:4], types)
            adjoint = shading.SurfaceAdjoint(pixels, *out.buffers)
            backend.launch(shading.shade_adjoint, rows, frame, surface, adjoint, slots=out.slots)
            gradients[2:4] = out.totals()
        return tuple(gradients)


class _Extras(NamedTuple):
    samples: Tensor
    parts: Tensor


class _Sums:
    """Zeroed gradient buffers with one copy for each slot. Those that are not wanted are empty."""

    def __init__(
        self,
        backend: Backend,
        sources: tuple[Tensor, ...],
        wanted: tuple[bool, ...],
        types: tuple[torch.dtype, ...] = (torch.float64, torch.float64),
    ) -> None:
        self.sources, self.wanted = sources, wanted
        sizes = [
            (source.numel() + 3 * SLOT_PADDING) * want
            for source, want in zip(sources, wanted, strict=True)
        ]
        self.slots = backend.slots(sum(n * t.itemsize for n, t in zip(sizes, types, strict=True)))
        self.buffers = [
            torch.zeros(self.slots, size, dtype=dtype, device=sources[0].device)
            for size, dtype in zip(sizes, types, strict=True)
        ]

    def totals(self) -> list[Any]:
        return [
            buffer[:, : source.numel()].sum(0).view_as(source).to(source.dtype) if want else None
            for buffer, source, want in zip(self.buffers, self.sources, self.wanted, strict=True)
        ]


def _focals(frame: Frame) -> Tensor:
    across, forward = frame.projections[:, :3, 0], frame.projections[:, :3, 2]
    return torch.cross(across, forward, dim=1).square().sum(1).sqrt().float()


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
