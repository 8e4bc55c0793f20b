"""redner's camera: x right, y up, z forward, and a screen that runs from -1 to 1 across."""

import copy
import math
from collections.abc import Sequence
from enum import Enum
from typing import Any, Self, cast

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..errors import InputError
from ..scene import rotations

CameraType = Enum("CameraType", "perspective orthographic fisheye panorama")
camera_type: Any = CameraType


class Camera:
    _matrix: Tensor | None

    def __init__(
        self,
        position: Tensor | None = None,
        look_at: Tensor | None = None,
        up: Tensor | None = None,
        fov: Tensor | None = None,
        clip_near: float = 1e-4,
        resolution: tuple[int, int] = (256, 256),
        viewport: tuple[int, int, int, int] | None = None,
        cam_to_world: Tensor | None = None,
        intrinsic_mat: Tensor | None = None,
        distortion_params: Tensor | None = None,
        camera_type: Any = camera_type.perspective,
        fisheye: bool = False,
    ) -> None:
        if cam_to_world is None and any(value is None for value in (position, look_at, up)):
            raise InputError("a Camera needs position, look_at and up, or else cam_to_world")
        self.position, self.look_at, self.up, self.cam_to_world = (
            position,
            look_at,
            up,
            cam_to_world,
        )
        self.clip_near, self.resolution, self.viewport = clip_near, resolution, viewport
        self.distortion_params = distortion_params
        self.camera_type = CameraType.fisheye if fisheye else camera_type
        self.fov = fov
        if intrinsic_mat is not None or camera_type != CameraType.perspective:
            self._matrix = torch.eye(3) if intrinsic_mat is None else intrinsic_mat
        elif fov is None:
            raise InputError("a perspective Camera needs fov or intrinsic_mat")

    @property
    def fov(self) -> Any:
        """The horizontal angle in degrees. Assigning it replaces `intrinsic_mat`."""
        return self._fov

    @fov.setter
    def fov(self, value: Tensor | None) -> None:
        self._fov, self._matrix = value, None

    @property
    def intrinsic_mat(self) -> Tensor:
        """From the camera's space to the screen. Assigning None returns to `fov`."""
        if self._matrix is not None:
            return self._matrix
        zoom = 1 / torch.tan(torch.deg2rad(self.fov.reshape(1)) / 2)
        return torch.diag(torch.cat([zoom, zoom, torch.ones_like(zoom)]))

    @intrinsic_mat.setter
    def intrinsic_mat(self, value: Tensor | None) -> None:
        self._matrix = value

    @property
    def placement(self) -> Tensor:
        """`cam_to_world` if it is set, or else the look-at matrix."""
        where: Any = self.position, self.look_at, self.up
        return gen_look_at_matrix(*where) if self.cam_to_world is None else self.cam_to_world

    def enlarged(self, factor: int) -> Self:
        """The same view with more pixels."""
        twin: Any = copy.copy(self)
        twin.resolution = tuple(factor * n for n in self.resolution)
        twin.viewport = self.viewport and tuple(factor * n for n in self.viewport)
        return cast(Self, twin)


def gen_look_at_matrix(pos: Tensor, look: Tensor, up: Tensor) -> Tensor:
    """Columns right, up, forward and position. Its determinant is -1."""
    forward = normalize(look - pos, dim=0)
    right = normalize(torch.linalg.cross(forward, up), dim=0)
    return rotations.affine(
        torch.stack([right, torch.linalg.cross(right, forward), forward], dim=1), pos
    )


def automatic_camera_placement(shapes: Sequence[Any], resolution: tuple[int, int]) -> Camera:
    """A camera on -z whose 45 degrees just span the front of the shapes' box."""
    low, high = torch.cat([shape.vertices.detach().cpu() for shape in shapes]).aminmax(dim=0)
    distance = float((high - low)[:2].max()) / 2 / math.tan(math.radians(22.5))
    centre = (low + high) / 2
    position = torch.cat([centre[:2], low[2:] - distance])
    return Camera(
        position,
        centre,
        torch.tensor([0.0, 1, 0]),
        torch.tensor([45.0]),
        distance / 1000,
        resolution,
    )


def generate_intrinsic_mat(fx: Tensor, fy: Tensor, skew: Tensor, x0: Tensor, y0: Tensor) -> Tensor:
    zero = torch.zeros_like(fx)
    return torch.stack([fx, skew, x0, zero, fy, y0, zero, zero, zero + 1]).view(3, 3)
