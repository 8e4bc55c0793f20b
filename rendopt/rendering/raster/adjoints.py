"""Launches the kernels that carry an image adjoint back to vertices, projections and surfaces.

`samples` is the `Image.samples` that shading stored, and `adjoint` is the image adjoint.
"""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from ...compute.backend import GradientBuffers, backend_for
from .kernels.edge_gradient import edge_gradient
from .kernels.frame import PADDING, Frame
from .kernels.rigid_gradient import rigid_gradient
from .kernels.sample_pairs import EdgeJob, Gradient
from .kernels.shading import Surface, SurfaceAdjoint, shade_adjoint
from .visibility import launch_rows


def empty_image_adjoint(frame: Frame) -> Tensor:
    """An uninitialised buffer for a frame's image adjoint, as `image_adjoint` lays it out."""
    pixels = len(frame.projections) * frame.height * frame.width
    return backend_for(frame.visibility.device).empty(4 * pixels + 2 * PADDING)


def double_buffers(source: Tensor) -> GradientBuffers:
    """A float64 gradient buffer for vertices or projections, which sum over many samples."""
    return GradientBuffers(source.device, [source], [torch.float64])


def surface_buffers(surface: Surface, wanted: Sequence[bool]) -> GradientBuffers:
    """Gradient buffers for the values and the texels, each if it is `wanted`.

    A texel sums over few samples, so single precision is enough for it.
    """
    sources = [surface.values if wanted[0] else None, surface.texels if wanted[1] else None]
    return GradientBuffers(surface.values.device, sources, [torch.float64, torch.float32])


def to_vertices(
    frame: Frame, samples: Tensor, adjoint: Tensor, unit_slopes: Tensor, out: GradientBuffers
) -> None:
    """Add the edge gradient of the (V, 3) vertices to `out`."""
    backend = backend_for(adjoint.device)
    rows = len(frame.projections) * frame.height
    scratch = backend.empty(backend.scratch_slots(rows) * 4 * frame.width)
    pixel_x = _pixel_x(frame.width, adjoint.device)
    job = EdgeJob(samples, adjoint, unit_slopes, pixel_x, scratch)
    launch_rows(edge_gradient, frame, job, Gradient(*out.buffers), slots=out.slots)


def to_projections(frame: Frame, samples: Tensor, adjoint: Tensor) -> Tensor:
    """Return the edge gradient of the float64 (views, 4, 3) projections."""
    out = double_buffers(frame.projections)
    unused = adjoint[:0]
    pixel_x = _pixel_x(frame.width, adjoint.device)
    job = EdgeJob(samples, adjoint, unused, pixel_x, unused)
    launch_rows(rigid_gradient, frame, job, Gradient(*out.buffers), slots=out.slots)
    return out.total()


def to_surface(frame: Frame, surface: Surface, adjoint: Tensor, out: GradientBuffers) -> None:
    """Add the gradients of the surface's values and texels to `out`."""
    job = SurfaceAdjoint(adjoint, *out.buffers)
    launch_rows(shade_adjoint, frame, surface, job, slots=out.slots)


@lru_cache(maxsize=8)
def _pixel_x(width: int, device: torch.device) -> Tensor:
    return torch.arange(width, dtype=torch.float32, device=device)
