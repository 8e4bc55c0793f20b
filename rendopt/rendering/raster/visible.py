"""The rasteriser's first pass: the nearest face at every sample."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ...compute.backend import Backend, Kernel, backend_for
from ..viewport import Viewport
from .kernels import visibility
from .kernels.frame import SLACK, Frame

LARGE_AREA, SHARES = 256, 64
"""On CUDA: the most samples in the bounds of a triangle that one thread draws, and the teams that
share one that may fill the screen."""
ROWS_A_RUN = 16


@dataclass(frozen=True)
class Topology:
    """All the scene's triangles."""

    faces: Tensor
    materials: Tensor
    """int32."""
    parts: Tensor
    """float32 (faces,): each one's connected part, from 1. Empty if there is only one."""
    material_count: int


@dataclass(frozen=True)
class Geometry:
    """What is to be drawn. Motion is differentiated through `vertices` and `projections`."""

    vertices: Tensor
    to_world: Tensor | None
    """A lone object stays in its own frame, so that moving it rigidly touches no vertex."""
    projections: Tensor
    depth_rows: Tensor
    slopes: Tensor
    """float32 (views,): what a surface at 45 degrees adds to nearness in a sample, at depth 1."""
    topology: Topology
    width: int
    height: int
    grid: int

    @classmethod
    def of(
        cls,
        vertices: Tensor,
        to_world: Tensor | None,
        topology: Topology,
        viewport: Viewport,
        samples: int,
    ) -> Self:
        """For float32 (V, 3) positions, with 1, 4 or 16 samples a pixel."""
        grid = math.isqrt(samples)
        (projections, slopes), depth_rows = viewport.onto_samples(grid), viewport.poses.new_empty(0)
        if to_world is not None:
            projections = to_world.double().T @ projections
        if viewport.orthographic:
            rows = viewport.poses[:, 2].detach()
            rows = rows if to_world is None else rows @ to_world.detach().double()
            depth_rows, far = _linear_nearness(vertices.detach(), rows)
            slopes = slopes / far.float()
        size = viewport.width, viewport.height
        return cls(
            vertices.contiguous(),
            to_world,
            projections.contiguous(),
            depth_rows,
            slopes,
            topology,
            *size,
            grid,
        )

    @cached_property
    def world_vertices(self) -> Tensor:
        if self.to_world is None:
            return self.vertices
        return torch.addmm(self.to_world[:3, 3], self.vertices, self.to_world[:3, :3].T)


class Visibility(NamedTuple):
    geometry: Geometry
    frame: Frame


def find_visible(
    geometry: Geometry, views: slice = slice(None), windows: Tensor | None = None
) -> Frame:
    """Fill a visibility buffer for some of the views.

    Args:
        windows: The least that the frame's `windows` are to hold. It is widened in place.
    """
    backend, topology = backend_for(geometry.vertices.device), geometry.topology
    projections, width, height = (
        geometry.projections.detach()[views],
        geometry.width,
        geometry.height,
    )
    count, vertex_count, face_count = len(projections), len(geometry.vertices), len(topology.faces)
    samples = width * height * geometry.grid**2
    if windows is None:
        windows = backend.empty(count, 4, dtype=torch.int64).fill_(-samples)
    frame = Frame(
        vertices=geometry.vertices.detach(),
        projections=projections,
        depth_rows=geometry.depth_rows[views],
        faces=topology.faces,
        face_materials=topology.materials,
        points=backend.empty(count * vertex_count * 3),
        windows=windows,
        keys=(keys := backend.empty(count * samples + 2 * SLACK, dtype=torch.int64)),
        halves=keys.view(torch.int32),
        vertex_count=vertex_count,
        face_count=face_count,
        material_count=topology.material_count,
        width=width,
        height=height,
        grid=geometry.grid,
    )
    chunks = -(-vertex_count // visibility.CHUNK)
    backend.launch(visibility.project, count * chunks, frame, run=_run(backend, count, chunks, 4))
    if not (bands := _bands(backend, count, face_count, samples)):
        over_rows(visibility.clear, frame)
    items = count * (bands or -(-face_count // visibility.CHUNK))
    alone = backend.lanes == 1
    work = visibility.Work(
        bands=bands,
        lists=backend.empty(backend.rooms(items) * visibility.CHUNK * 5, dtype=torch.int32),
        queue=backend.empty(0 if bands else count * face_count, dtype=torch.int64),
        queued=backend.empty(2, dtype=torch.int64).zero_(),
        large_area=visibility.HUGE_AREA if alone else LARGE_AREA,
        teams=backend.teams(),
        shares=backend.teams() if alone else SHARES,
    )
    backend.launch(visibility.draw, items, frame, work)
    if not bands:
        backend.launch(visibility.draw_queued, work.teams, frame, work)
    return frame


def over_rows(kernel: Kernel, frame: Frame, *records: Any, slots: int | None = None) -> None:
    """Launch a kernel whose items are the pixel rows of all views."""
    backend, views = backend_for(frame.keys.device), len(frame.projections)
    run = _run(backend, views, frame.height, min(ROWS_A_RUN, -(-frame.height // 16)))
    backend.launch(kernel, views * frame.height, frame, *records, slots=slots, run=run)


def _run(backend: Backend, views: int, items_a_view: int, otherwise: int) -> int:
    """If the views divide evenly, each stays with one thread, and in its cache."""
    return otherwise if views % backend.teams() else items_a_view


def _bands(backend: Backend, views: int, faces: int, samples: int) -> int:
    """A band needs no atomics, but it must look at every face."""
    if backend.lanes > 1:
        return 0
    bands = backend.teams() // math.gcd(views, backend.teams())
    return bands if (bands - 1) * faces <= samples // 2 else 0


def _linear_nearness(vertices: Tensor, to_depth: Tensor) -> tuple[Tensor, Tensor]:
    """Rows that give 1 at an orthographic camera and 0 at a depth beyond the scene; that depth."""
    low, high = vertices.amin(0).double(), vertices.amax(0).double()
    centre = to_depth[:, :3] @ ((low + high) / 2) + to_depth[:, 3]
    reach = (high - low).norm() * to_depth[:, :3].norm(dim=1)
    far = 2 * (centre.abs() + reach).clamp_min(1e-30)
    rows = -to_depth / far[:, None]
    rows[:, 3].add_(1)
    return rows, far
