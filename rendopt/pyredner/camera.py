"""redner's camera: x right, y up, z forward, and a screen that runs from -1 to 1 across."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..errors import InputError
from ..scene import rotations

CameraType = Enum("CameraType", "perspective orthographic fisheye panorama")
camera_type: Any = CameraType


class Camera:
    """A camera, placed by `position`, `look_at` and `up`, or else by `cam_to_world`.

    Args:
        position: The (3,) centre of projection, in world space, as are `look_at` and `up`.
        fov: The (1,) horizontal field of view in degrees, unless `intrinsic_mat` is given.
        resolution: The image's height and width, in that order.
        viewport: The top, left, bottom and right of the part to render, in pixels.
        cam_to_world: A (4, 4) matrix, which may also scale, shear or mirror.
        intrinsic_mat: The (3, 3) matrix from camera space to the screen.
    """

    _intrinsic_mat: Tensor | None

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
        self.position, self.look_at, self.up = position, look_at, up
        self.cam_to_world = cam_to_world
        self.clip_near = clip_near
        self.resolution = resolution
        self.viewport = viewport
        self.distortion_params = distortion_params
        self.camera_type = CameraType.fisheye if fisheye else camera_type
        self.fov = fov
        if intrinsic_mat is not None or camera_type != CameraType.perspective:
            self._intrinsic_mat = torch.eye(3) if intrinsic_mat is None else intrinsic_mat
        elif fov is None:
            raise InputError("a perspective Camera needs fov or intrinsic_mat")

    @property
    def fov(self) -> Any:
        """The (1,) horizontal field of view in degrees. Assigning it replaces `intrinsic_mat`."""
        return self._fov

    @fov.setter
    def fov(self, value: Tensor | None) -> None:
        self._fov = value
        self._intrinsic_mat = None

    @property
    def intrinsic_mat(self) -> Tensor:
        """The (3, 3) matrix from camera space to the screen. Assigning None returns to `fov`."""
        if self._intrinsic_mat is not None:
            return self._intrinsic_mat
        zoom = 1 / torch.tan(torch.deg2rad(self.fov.reshape(1)) / 2)
        return torch.diag(torch.cat([zoom, zoom, torch.ones_like(zoom)]))

    @intrinsic_mat.setter
    def intrinsic_mat(self, value: Tensor | None) -> None:
        self._intrinsic_mat = value

    @property
    def pose(self) -> Tensor:
        """The (4, 4) matrix to the world: `cam_to_world` if set, or else the look-at matrix."""
        look_at: Any = self.position, self.look_at, self.up
        return gen_look_at_matrix(*look_at) if self.cam_to_world is None else self.cam_to_world


def gen_look_at_matrix(pos: Tensor, look: Tensor, up: Tensor) -> Tensor:
    """Build a (4, 4) camera-to-world matrix from (3,) vectors. Its determinant is -1.

    The columns are right, up, forward and the position.
    """
    forward = normalize(look - pos, dim=0)
    right = normalize(torch.linalg.cross(forward, up), dim=0)
    axes = torch.stack([right, torch.linalg.cross(right, forward), forward], dim=1)
    return rotations.affine(axes, pos)


def automatic_camera_placement(shapes: Sequence[Any], resolution: tuple[int, int]) -> Camera:
    """Place a camera on the -z side, so that its 45 degrees just span the shapes' bounding box."""
    low, high = torch.cat([shape.vertices.detach().cpu() for shape in shapes]).aminmax(dim=0)
    distance = float((high - low)[:2].max()) / 2 / math.tan(math.radians(22.5))
    centre = (low + high) / 2
    position = torch.cat([centre[:2], low[2:] - distance])
    up = torch.tensor([0.0, 1, 0])
    return Camera(position, centre, up, torch.tensor([45.0]), distance / 1000, resolution)


def generate_intrinsic_mat(fx: Tensor, fy: Tensor, skew: Tensor, x0: Tensor, y0: Tensor) -> Tensor:
    """Build the (3, 3) intrinsic matrix from scalar tensors, in screen units, with gradients."""
    zero = torch.zeros_like(fx)
    return torch.stack([fx, skew, x0, zero, fy, y0, zero, zero, zero + 1]).view(3, 3)
