"""The pinhole cameras through which one render looks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Self

import torch
from torch import Tensor

from ..errors import InputError
from ..names import CAMERAS
from ..scene.camera import Camera
from ..scene.scene import Scene
from .lens_resampling import Film, behind_lenses

Box = tuple[float, float, float, float]
"""Left, top, width and height, in pixels from the image's corner."""


@dataclass(frozen=True)
class Viewport:
    intrinsics: Tensor
    """float64 (views, 3, 3)."""
    poses: Tensor
    """float64 (views, 4, 4): camera from world."""
    width: int
    height: int
    orthographic: bool
    film: Film | None = None
    _onto: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls,
        scene: Scene,
        views: list[int] | None = None,
        width: int | None = None,
        height: int | None = None,
        canvas: tuple[int, int] | None = None,
    ) -> Self:
        """Each view in the top left corner of a `canvas`, by default the smallest that holds them.

        That is then resampled to `width` and `height`.
        """
        written = scene.written_poses, scene.written_intrinsics
        fixed = not any(name.startswith(f"{CAMERAS}.") for name in scene.bound)
        if (
            not fixed
            or any(own.requires_grad for own in written)
            or torch.is_inference_mode_enabled()
        ):
            return cls._made(scene, views, width, height, canvas)
        key = id(written[0]), views and tuple(views), width, height, canvas
        if (kept := scene.cache.get("viewport", (None,)))[0] != key:
            # The poses are kept too, so that no other tensor can take their id.
            kept = key, cls._made(scene, views, width, height, canvas), written
            scene.cache["viewport"] = kept
        made: Self = kept[1]
        return made

    @classmethod
    def _made(
        cls,
        scene: Scene,
        views: list[int] | None,
        width: int | None,
        height: int | None,
        canvas: tuple[int, int] | None,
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
        made = cls.cropped(scene, views, boxes, width, height)
        if all(size == full for size in sizes):
            return made
        extents = torch.tensor(sizes) * torch.tensor([width / full[0], height / full[1]])
        film = made.film or Film(width, height)
        return replace(made, film=replace(film, extents=extents.to(scene.device)))

    @classmethod
    def cropped(
        cls,
        scene: Scene,
        views: list[int] | None,
        boxes: Sequence[Box] | None,
        width: int,
        height: int,
    ) -> Self:
        """A part of each view, or the same part of all, resampled to one size."""
        intrinsics, poses = scene.intrinsics(), scene["cameras.pose"].clone()
        if views is not None:
            intrinsics, poses = intrinsics[views], poses[views]
        if boxes is not None:
            intrinsics = _resampling(tuple(boxes), width, height, scene.device) @ intrinsics
        lenses = [camera.lens for camera in _cameras(scene, views)]
        if not any(lenses):
            return cls(intrinsics, poses, width, height, scene.cameras[0].orthographic)
        kept = scene.cache.setdefault("lenses", {})
        pinholes, size, film = behind_lenses(intrinsics, lenses, width, height, kept)
        return cls(pinholes, poses, *size, False, film)

    def developed(self, image: Tensor) -> Tensor:
        """What the real cameras show, from a premultiplied image of these pinhole ones."""
        return image if self.film is None else self.film(image)

    @property
    def projections(self) -> Tensor:
        """float64 (views, 3, 4): from the world to homogeneous pixels."""
        if self.orthographic:
            return self.intrinsics @ torch.cat([self.poses[:, :2], self.poses[:, 3:]], dim=1)
        return self.intrinsics @ self.poses[:, :3]

    def onto_samples(self, grid: int) -> tuple[Tensor, Tensor]:
        """The (views, 4, 3) columns of `projections` onto a grid of samples in each pixel.

        With the float32 (views,) width of a sample at depth 1.
        """
        if grid not in self._onto:
            whole = self.projections
            rows = torch.cat(
                [whole[:, :2] * grid + whole[:, 2:] * ((grid - 1) / 2), whole[:, 2:]], 1
            )
            widths = 1 / (grid * self.intrinsics[:, 0, 0].detach())
            self._onto[grid] = rows.mT.contiguous(), widths.float()
        return self._onto[grid]

    @property
    def eyes(self) -> Tensor:
        """float32 (views, 3): where each camera is or, if orthographic, the way back to it."""
        if self.orthographic:
            return -self.poses[:, 2, :3].float()
        return -torch.einsum("vij,vi->vj", self.poses[:, :3, :3], self.poses[:, :3, 3]).float()

    def towards(self, eyes: Tensor, positions: Tensor) -> Tensor:
        """Vectors from points to their cameras, given the matching rows of `eyes`."""
        return eyes if self.orthographic else eyes - positions

    def depth(self, positions: Tensor, mask: Tensor) -> Tensor:
        """Premultiplied camera z, from premultiplied (views, H, W, 3) world positions."""
        rows = self.poses[:, 2].float()
        return (positions @ rows[:, None, :3, None])[..., 0] + mask * rows[:, 3, None, None]


@lru_cache(maxsize=8)
@torch.inference_mode(False)
def _resampling(boxes: tuple[Box, ...], width: int, height: int, device: torch.device) -> Tensor:
    """From the pixels of each view to those of its box. Kept, since a GPU would wait for it."""
    zooms = [(width / w, height / h, left, top) for left, top, w, h in boxes]
    matrices = [
        [[x, 0, (0.5 - left) * x - 0.5], [0, y, (0.5 - top) * y - 0.5], [0, 0, 1]]
        for x, y, left, top in zooms
    ]
    return torch.tensor(matrices, dtype=torch.float64, device=device)


def _cameras(scene: Scene, views: list[int] | None) -> Sequence[Camera]:
    return scene.cameras if views is None else [scene.cameras[view] for view in views]
