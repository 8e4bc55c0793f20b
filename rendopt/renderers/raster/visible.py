"""The rasteriser's first pass: the nearest face at every sample."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..viewport import Viewport
from .backend import backend_for
from .kernels import visibility
from .kernels.frame import Frame


@dataclass(frozen=True)
class Topology:
    """All the scene's triangles, as int32 tensors."""

    faces: Tensor
    materials: Tensor
    parts: Tensor
    material_count: int


@dataclass(frozen=True)
class Visibility:
    """A filled visibility buffer, and the tensors through which motion is differentiated."""

    vertices: Tensor
    projections: Tensor
    parts: Tensor
    slopes: Tensor
    """float32 (views,): what a surface at 45 degrees adds to nearness in a sample, at depth 1."""
    frame: Frame
    spares: dict[Any, Tensor]
    """Gradient buffers that one render leaves for the next."""


def find_visible(
    vertices: Tensor,
    topology: Topology,
    viewport: Viewport,
    samples: int,
    spares: dict[Any, Tensor],
) -> Visibility:
    """Rasterise triangles on float32 (V, 3) world positions, with 1, 4 or 16 samples a pixel."""
    backend, grid = backend_for(vertices.device), math.isqrt(samples)
    projections, width, height = viewport.projections, viewport.width, viewport.height
    to_samples = projections[:, :2] * grid + projections[:, 2:] * ((grid - 1) / 2)
    projections = torch.cat([to_samples, projections[:, 2:]], dim=1).mT.contiguous()
    views, vertex_count, face_count = len(projections), len(vertices), len(topology.faces)

    def empty(size: int, dtype: torch.dtype) -> Tensor:
        return torch.empty(size, dtype=dtype, device=vertices.device)

    slopes, depth_rows = 1 / (grid * viewport.intrinsics[:, 0, 0].detach()), empty(0, torch.float64)
    if viewport.orthographic:
        depth_rows, far = _linear_nearness(vertices.detach(), viewport.poses[:, 2].detach())
        slopes = slopes / far
    frame = Frame(
        vertices=vertices.detach().contiguous(),
        projections=projections.detach(),
        depth_rows=depth_rows,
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
    return Visibility(vertices, projections, topology.parts, slopes.float(), frame, spares)


def _linear_nearness(vertices: Tensor, to_depth: Tensor) -> tuple[Tensor, Tensor]:
    """Rows that give 1 at an orthographic camera and 0 at a depth beyond the scene; that depth."""
    low, high = vertices.amin(0).double(), vertices.amax(0).double()
    centre = to_depth[:, :3] @ ((low + high) / 2) + to_depth[:, 3]
    far = 2 * (centre.abs() + (high - low).norm()).clamp_min(1e-30)
    return to_depth.new_tensor([0, 0, 0, 1]) - to_depth / far[:, None], far
