"""The cameras through which one render looks."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..errors import InputError
from ..scene import Scene


@dataclass(frozen=True)
class Viewport:
    intrinsics: Tensor
    """float64 (views, 3, 3)."""
    poses: Tensor
    """float64 (views, 4, 4): camera from world."""
    width: int
    height: int
    orthographic: bool

    @classmethod
    def of(
        cls,
        scene: Scene,
        views: list[int] | None = None,
        width: int | None = None,
        height: int | None = None,
    ) -> Self:
        aspect = scene.width / scene.height
        if width is None:
            width = scene.width if height is None else max(1, round(height * aspect))
        if height is None:
            height = max(1, round(width / aspect))
        if min(width, height) < 1:
            raise InputError(f"width and height must be at least 1, not {width} and {height}")
        intrinsics, poses = scene.intrinsics(), scene["cameras.pose"].clone()
        if views is not None:
            count = len(poses)
            if not views or not all(-count <= view < count for view in views):
                raise InputError(f"views must be a list of numbers below {count}, not {views}")
            intrinsics, poses = intrinsics[views], poses[views]
        if (width, height) != (scene.width, scene.height):
            x, y = width / scene.width, height / scene.height
            resample = [[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]
            intrinsics = intrinsics.new_tensor(resample) @ intrinsics
        return cls(intrinsics, poses, width, height, scene.cameras[0].orthographic)

    @property
    def projections(self) -> Tensor:
        """float64 (views, 3, 4): from the world to homogeneous pixels."""
        return self.intrinsics @ (
            self.poses[:, [0, 1, 3]] if self.orthographic else self.poses[:, :3]
        )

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
