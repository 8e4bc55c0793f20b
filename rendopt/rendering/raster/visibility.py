"""The rasteriser's first pass, which fills the visibility buffer."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...compute.backend import Backend, backend_for
from ...compute.portable import Kernel
from ...scene.scene import Scene
from ..viewport import Viewport
from . import packing
from .kernels import rasterization
from .kernels.frame import PADDING, Frame
from .kernels.projection import CHUNK, project

LARGE_AREA = 256
"""On CUDA, the most samples in the bounds of a triangle that one thread draws while its warp
waits."""
SHARES = 64
"""On CUDA, the thread blocks that share a huge triangle, which may fill the screen."""
ROW_GRAIN = 16
"""The most consecutive pixel rows that go to one CPU thread. Neighbouring rows share faces and
cache lines, while short stretches balance the threads' load."""


class Geometry:
    """A scene's triangles and a viewport's projections, ready to rasterise.

    Motion gradients reach `projections` and the float32 (V, 3) `vertices`. Those are in world space
    if `to_world` is None. A lone object stays in its own frame, with its (4, 4) `to_world` folded
    into the projections, so that moving it rigidly touches no vertex.

    `projections` and `depth_rows` are as in a `Frame`, and `unit_slopes` as in an `EdgeJob`.
    """

    def __init__(self, scene: Scene, viewport: Viewport) -> None:
        if len(scene.objects) == 1:
            (name,) = scene.objects
            vertices, to_world = scene.local_vertices(name), scene.world_from_object(name)
        else:
            vertices, to_world = torch.cat([scene.vertices(name) for name in scene.objects]), None
        self.to_world = to_world
        self.topology = packing.topology(scene)
        self.width, self.height = viewport.width, viewport.height
        self.grid = math.isqrt(scene.settings.samples)
        self.samples_per_view = self.width * self.height * self.grid**2
        self.depth_rows = viewport.poses.new_empty(0)
        projections, self.unit_slopes = viewport.sample_projections(self.grid)
        if to_world is not None:
            projections = to_world.double().T @ projections
        if viewport.orthographic:
            rows = viewport.poses[:, 2].detach()
            rows = rows if to_world is None else rows @ to_world.detach().double()
            self.depth_rows, far = _orthographic_depth_rows(vertices.detach(), rows)
            self.unit_slopes = self.unit_slopes / far.float()
        self.vertices = vertices.contiguous()
        self.projections = projections.contiguous()

    @cached_property
    def world_vertices(self) -> Tensor:
        """The float32 (V, 3) vertices in world space."""
        if self.to_world is None:
            return self.vertices
        return torch.addmm(self.to_world[:3, 3], self.vertices, self.to_world[:3, :3].T)


def rasterize_geometry(
    geometry: Geometry, views: slice = slice(None), windows: Tensor | None = None
) -> Frame:
    """Fill a visibility buffer for some of the views. This has no gradient.

    Args:
        windows: Rectangles that `Frame.windows` must hold at least, in its format. The tensor
            becomes the frame's, and is widened in place.
    """
    backend = backend_for(geometry.vertices.device)
    projections = geometry.projections.detach()[views]
    view_count, vertex_count = len(projections), len(geometry.vertices)
    samples = geometry.samples_per_view
    if windows is None:
        windows = backend.empty(view_count, 4, dtype=torch.int64).fill_(-samples)
    visibility = backend.empty(view_count * samples + 2 * PADDING, dtype=torch.int64)
    frame = Frame(
        vertices=geometry.vertices.detach(),
        projections=projections,
        depth_rows=geometry.depth_rows[views],
        faces=geometry.topology.faces,
        face_materials=geometry.topology.materials,
        screen_vertices=backend.empty(view_count * vertex_count * 3),
        windows=windows,
        visibility=visibility,
        visibility_halves=visibility.view(torch.int32),
        vertex_count=vertex_count,
        face_count=len(geometry.topology.faces),
        material_count=geometry.topology.material_count,
        width=geometry.width,
        height=geometry.height,
        grid=geometry.grid,
    )
    chunks = math.ceil(vertex_count / CHUNK)
    backend.launch(project, view_count * chunks, frame, grain=_grain(backend, frame, chunks, 4))
    bands = _bands(backend, view_count, frame.face_count, samples)
    if not bands:
        launch_rows(rasterization.clear, frame)
    items = view_count * (bands or math.ceil(frame.face_count / CHUNK))
    on_cpu = backend.block_size == 1
    plan = rasterization.DrawPlan(
        bands=bands,
        candidates=backend.empty(backend.scratch_slots(items) * CHUNK * 5, dtype=torch.int32),
        queue=backend.empty(0 if bands else view_count * frame.face_count, dtype=torch.int64),
        queued=backend.empty(2, dtype=torch.int64).zero_(),
        large_area=rasterization.HUGE_AREA if on_cpu else LARGE_AREA,
        blocks=backend.block_count(),
        shares=backend.block_count() if on_cpu else SHARES,
    )
    backend.launch(rasterization.draw, items, frame, plan)
    if not bands:
        backend.launch(rasterization.draw_queued, plan.blocks, frame, plan)
    return frame


def launch_rows(kernel: Kernel, frame: Frame, *records: Any, slots: int | None = None) -> None:
    """Launch a kernel whose items are the pixel rows of all the frame's views."""
    backend = backend_for(frame.visibility.device)
    grain = _grain(backend, frame, frame.height, min(ROW_GRAIN, math.ceil(frame.height / 16)))
    rows = len(frame.projections) * frame.height
    backend.launch(kernel, rows, frame, *records, slots=slots, grain=grain)


def _grain(backend: Backend, frame: Frame, items_per_view: int, otherwise: int) -> int:
    """If the views divide evenly among the threads, each stays in one thread's cache."""
    return otherwise if len(frame.projections) % backend.block_count() else items_per_view


def _bands(backend: Backend, views: int, faces: int, samples: int) -> int:
    """How many bands to cut a view into, or 0 to share out the faces instead.

    Bands need no atomics, but each must look at every face, which a dense mesh makes too costly.
    """
    if backend.block_size > 1:
        return 0
    bands = backend.block_count() // math.gcd(views, backend.block_count())
    return bands if (bands - 1) * faces <= samples // 2 else 0


def _orthographic_depth_rows(vertices: Tensor, to_depth: Tensor) -> tuple[Tensor, Tensor]:
    """`Frame.depth_rows`, from the (views, 4) rows that give camera z, and the far depths.

    The result is 1 at each camera, and 0 at a far depth, (views,), that is beyond all vertices.
    """
    low, high = vertices.amin(0).double(), vertices.amax(0).double()
    centre = to_depth[:, :3] @ ((low + high) / 2) + to_depth[:, 3]
    extent = (high - low).norm() * to_depth[:, :3].norm(dim=1)
    far = 2 * (centre.abs() + extent).clamp_min(1e-30)
    rows = -to_depth / far[:, None]
    rows[:, 3].add_(1)
    return rows, far
