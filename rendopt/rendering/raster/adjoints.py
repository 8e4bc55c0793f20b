"""Carries the adjoint of an image back to vertices, cameras and surfaces."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

from ...compute.backend import Sums, backend_for
from .kernels import motion, rigid, shading
from .kernels.frame import SLACK, Frame
from .kernels.shading import Surface
from .visible import over_rows


def empty_pulls(frame: Frame) -> Tensor:
    """Room for an image's adjoint, as `kernels.comparing` lays it out."""
    pixels = len(frame.projections) * frame.height * frame.width
    return backend_for(frame.keys.device).empty(4 * pixels + 2 * SLACK)


def vertex_sums(vertices: Tensor) -> Sums:
    return Sums(vertices.device, (vertices,), (torch.float64,))


def surface_sums(surface: Surface, wanted: Sequence[bool]) -> Sums:
    """For values and texels. A texel takes few samples, so single precision is enough."""
    sources = surface.values if wanted[0] else None, surface.texels if wanted[1] else None
    return Sums(surface.values.device, sources, (torch.float64, torch.float32))


def to_vertices(frame: Frame, samples: Tensor, pulls: Tensor, slopes: Tensor, out: Sums) -> None:
    backend = backend_for(pulls.device)
    scratch = backend.empty(backend.rooms(len(slopes) * frame.height) * 4 * frame.width)
    steps = motion.Steps(samples, pulls, slopes, _places(frame.width, pulls.device), scratch)
    over_rows(motion.slide, frame, steps, motion.Gradient(*out.buffers), slots=out.slots)


def to_projections(frame: Frame, samples: Tensor, pulls: Tensor) -> Tensor:
    out, nothing = Sums(pulls.device, (frame.projections,), (torch.float64,)), pulls[:0]
    steps = motion.Steps(samples, pulls, nothing, _places(frame.width, pulls.device), nothing)
    over_rows(rigid.slide_rigidly, frame, steps, motion.Gradient(*out.buffers), slots=out.slots)
    return out.total()


def to_surface(frame: Frame, surface: Surface, pulls: Tensor, out: Sums) -> None:
    adjoint = shading.SurfaceAdjoint(pulls, *out.buffers)
    over_rows(shading.shade_adjoint, frame, surface, adjoint, slots=out.slots)


@lru_cache(maxsize=8)
def _places(width: int, device: torch.device) -> Tensor:
    return torch.arange(width, dtype=torch.float32, device=device)
