"""The pinhole cameras through which one render looks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor

from ..errors import InputError
from ..scene.camera import Camera
from ..scene.parameters import CAMERAS
from ..scene.scene import Scene
from .lens_resampling import LensResampling, enclosing_pinholes

Box = tuple[float, float, float, float]
"""A rectangle as left, top, width and height, in pixels from the image's top left corner."""
Size = tuple[int, int]
"""A width and a height in pixels."""
Views = list[int] | None
"""Indices of a scene's cameras. None stands for all."""


@dataclass(frozen=True)
class Viewport:
    """Pinhole cameras of one size, for a renderer to draw, and how to resample their images."""

    intrinsics: Tensor
    """float64 (views, 3, 3): from camera space to pixels, whose centres are at integers."""
    poses: Tensor
    """float64 (views, 4, 4): camera from world."""
    width: int
    height: int
    orthographic: bool
    resampling: LensResampling | None = None
    """What turns the pinhole images into the real cameras', if those have lenses or other sizes."""
    _by_grid: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        scene: Scene,
        views: Views = None,
        width: int | None = None,
        height: int | None = None,
        canvas: Size | None = None,
    ) -> Self:
        """The viewport of some of a scene's views, by default all.

        Each view lies in the top left corner of a `canvas` of (width, height) pixels, by default
        the smallest that holds them all. The canvas is scaled to `width` and `height`. If only one
        of those is given, the other keeps the aspect ratio.
        """
        defaults = scene.default_poses, scene.default_intrinsics
        fixed = not any(scene.table[name][0] == CAMERAS for name in scene.bound)
        tracked = any(tensor.requires_grad for tensor in defaults)
        if not fixed or tracked or torch.is_inference_mode_enabled():
            return cls._build(scene, views, width, height, canvas)
        key = id(defaults[0]), views and tuple(views), width, height, canvas
        if scene.cache.get("viewport", (None,))[0] != key:
            # The poses are kept too, so that no other tensor can take their id.
            scene.cache["viewport"] = key, cls._build(scene, views, width, height, canvas), defaults
        viewport: Self = scene.cache["viewport"][1]
        return viewport

    @classmethod
    def _build(
        cls, scene: Scene, views: Views, width: int | None, height: int | None, canvas: Size | None
    ) -> Self:
        count = len(scene.cameras)
        if views is not None and (not views or not all(-count <= v < count for v in views)):
            raise InputError(f"views must be a list of numbers below {count}, not {views}")
        sizes = [(c.width, c.height) for c in _cameras(scene, views)]
        full = canvas or (max(w for w, _ in sizes), max(h for _, h in sizes))
        if width is None:
            width = full[0] if height is None else max(1, round(height * full[0] / full[1]))
        if height is None:
            height = max(1, round(width * full[1] / full[0]))
        if min(width, height) < 1:
            raise InputError(f"width and height must be at least 1, not {width} and {height}")
        boxes = None if (width, height) == full else [(0, 0, *full)]
        viewport = cls.cropped(scene, views, boxes, width, height)
        if all(size == full for size in sizes):
            return viewport
        extents = torch.tensor(sizes) * torch.tensor([width / full[0], height / full[1]])
        resampling = viewport.resampling or LensResampling()
        return replace(viewport, resampling=replace(resampling, extents=extents.to(scene.device)))

    @classmethod
    def cropped(
        cls, scene: Scene, views: Views, boxes: Sequence[Box] | None, width: int, height: int
    ) -> Self:
        """The viewport of a box in each view, or of one box in all, scaled to one size."""
        intrinsics, poses = scene.intrinsics(), scene.camera_from_world().clone()
        if views is not None:
            intrinsics, poses = intrinsics[views], poses[views]
        if boxes is not None:
            intrinsics = _crop_matrices(tuple(boxes), width, height, scene.device) @ intrinsics
        lenses = [camera.lens for camera in _cameras(scene, views)]
        if not any(lenses):
            return cls(intrinsics, poses, width, height, scene.cameras[0].orthographic)
        cache = scene.cache.setdefault("lenses", {})
        pinholes, size, resampling = enclosing_pinholes(intrinsics, lenses, width, height, cache)
        return cls(pinholes, poses, *size, False, resampling)

    def resample(self, image: Tensor) -> Tensor:
        """Turn a premultiplied image of these pinhole cameras into that of the real ones."""
        return image if self.resampling is None else self.resampling(image)

    @property
    def projections(self) -> Tensor:
        """The float64 (views, 3, 4) matrices from world space to homogeneous pixels."""
        if self.orthographic:
            return self.intrinsics @ torch.cat([self.poses[:, :2], self.poses[:, 3:]], dim=1)
        return self.intrinsics @ self.poses[:, :3]

    def sample_projections(self, grid: int) -> tuple[Tensor, Tensor]:
        """The projections onto `grid` by `grid` samples in each pixel, with centres at integers.

        Returns them transposed, as float64 (views, 4, 3), and the float32 (views,) width of a
        sample at depth 1.
        """
        if grid not in self._by_grid:
            matrices = self.projections
            xy, w = matrices[:, :2], matrices[:, 2:]
            rows = torch.cat([xy * grid + w * ((grid - 1) / 2), w], dim=1)
            widths = 1 / (grid * self.intrinsics[:, 0, 0].detach())
            self._by_grid[grid] = rows.mT.contiguous(), widths.float()
        return self._by_grid[grid]

    @property
    def eyes(self) -> Tensor:
        """The float32 (views, 3) world position of each camera; if orthographic, its -z axis."""
        if self.orthographic:
            return -self.poses[:, 2, :3].float()
        return -torch.einsum("vij,vi->vj", self.poses[:, :3, :3], self.poses[:, :3, 3]).float()

    def towards(self, eyes: Tensor, positions: Tensor) -> Tensor:
        """Vectors from (..., 3) world positions to their cameras, given their rows of `eyes`."""
        return eyes if self.orthographic else eyes - positions

    def depth(self, positions: Tensor, mask: Tensor) -> Tensor:
        """Premultiplied camera z, from premultiplied (views, H, W, 3) world positions."""
        rows = self.poses[:, 2].float()
        return (positions @ rows[:, None, :3, None])[..., 0] + mask * rows[:, 3, None, None]


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _crop_matrices(boxes: tuple[Box, ...], width: int, height: int, device: torch.device) -> Tensor:
    """The (boxes, 3, 3) matrices from a view's pixels to its box's.

    They are cached, since copying them to a GPU would stall it.
    """
    zooms = [(width / w, height / h, left, top) for left, top, w, h in boxes]
    matrices = [
        [[x, 0, (0.5 - left) * x - 0.5], [0, y, (0.5 - top) * y - 0.5], [0, 0, 1]]
        for x, y, left, top in zooms
    ]
    return torch.tensor(matrices, dtype=torch.float64, device=device)


def _cameras(scene: Scene, views: Views) -> Sequence[Camera]:
    return scene.cameras if views is None else [scene.cameras[view] for view in views]
