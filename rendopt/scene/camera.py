"""Cameras in OpenCV's convention, and rings of them round a scene."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..errors import InputError
from . import rotations
from .lens import Lens

ORBIT_MARGIN = 1.05
"""An orbit frames this many times the bounding sphere, so that no outline touches the border."""


@dataclass(frozen=True, eq=False)
class Camera:
    """A camera in OpenCV's convention: x right, y down, z forward, pixel centres at integers."""

    K: Tensor
    """(3, 3): the intrinsics, in pixels."""
    R: Tensor
    """(3, 3): the rotation in ``x_cam = R x_world + t``."""
    t: Tensor
    """(3,): the translation in the same, in world units."""
    width: int
    height: int
    orthographic: bool = False
    """If so, K takes ``(x_cam, y_cam, 1)`` to pixels, and fx and fy are pixels for each unit."""
    lens: Lens | None = None

    def __post_init__(self) -> None:
        for name, shape in (("K", (3, 3)), ("R", (3, 3)), ("t", (3,))):
            if (actual := tuple(getattr(self, name).shape)) != shape:
                raise InputError(f"{name} must have shape {shape}, not {actual}")
        if self.K[2].tolist() != [0, 0, 1] or self.K[1, 0] != 0 or self.K.diagonal().min() <= 0:
            raise InputError("K must be [[fx, s, cx], [0, fy, cy], [0, 0, 1]] with fx, fy above 0")
        if self.orthographic and self.lens is not None:
            raise InputError("an orthographic camera has no lens distortion")
        rotations.check(self.R, "R")

    def project(self, points: Tensor, intrinsics: Tensor | None = None) -> Tensor:
        """The pixels of (..., 3) points in the camera's frame, by its own K or by another."""
        matrix = (self.K if intrinsics is None else intrinsics).to(points)
        normalised = points[..., :2] if self.orthographic else points[..., :2] / points[..., 2:]
        normalised = normalised if self.lens is None else self.lens.distort(normalised)
        return normalised @ matrix[:2, :2].T + matrix[:2, 2]

    def rays(self, pixels: Tensor) -> Tensor:
        """The points at depth 1, in the camera's frame, that (..., 2) pixels show."""
        matrix = self.K.to(pixels)
        normalised = (pixels - matrix[:2, 2]) @ matrix[:2, :2].inverse().T
        normalised = normalised if self.lens is None else self.lens.undistort(normalised)
        return torch.cat([normalised, torch.ones_like(normalised[..., :1])], dim=-1)

    @classmethod
    def looking(
        cls,
        position: Sequence[float],
        look_at: Sequence[float],
        up: Sequence[float] = (0, 1, 0),
        fov: float = 45,
        width: int = 512,
        height: int = 512,
        extent: float | None = None,
    ) -> Self:
        """A right-handed camera. `fov` is the horizontal angle, in degrees.

        With an `extent`, the width of the view in scene units, the camera is orthographic.
        """
        eye, aim, upward = (torch.tensor(v, dtype=torch.float64) for v in (position, look_at, up))
        forward = (aim - eye) / (aim - eye).norm()
        right = torch.linalg.cross(forward, upward / upward.norm())
        if not right.norm() > 1e-9:
            raise InputError("look_at must differ from position, and not lie straight along up")
        right /= right.norm()
        rotation = torch.stack([right, torch.linalg.cross(forward, right), forward])
        focal = width / (extent or 2 * math.tan(math.radians(fov) / 2))
        matrix = [[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]]
        orthographic = extent is not None
        return cls(eye.new_tensor(matrix), rotation, -rotation @ eye, width, height, orthographic)


def orbit(
    points: Tensor,
    count: int,
    width: int,
    height: int,
    fov: float,
    elevations: Sequence[float],
    orthographic: bool = False,
) -> list[Camera]:
    """Cameras evenly round the y axis, from -z on, that each frame the (n, 3) `points`.

    They take the `elevations`, in degrees, in turn.
    """
    points = points.double()
    centre = (points.amin(0) + points.amax(0)) / 2
    radius = float((points - centre).norm(dim=1).max()) or 1.0
    narrower = math.atan(math.tan(math.radians(fov) / 2) * min(1, height / width))
    distance = ORBIT_MARGIN * radius / math.sin(narrower)
    extent = 2 * ORBIT_MARGIN * radius * max(1, width / height) if orthographic else None
    cameras = []
    for index in range(count):
        azimuth = math.tau * index / count
        elevation = math.radians(elevations[index % len(elevations)])
        level = math.cos(elevation)
        outward = [level * math.sin(azimuth), math.sin(elevation), -level * math.cos(azimuth)]
        eye = (centre + distance * centre.new_tensor(outward)).tolist()
        cameras.append(Camera.looking(eye, centre.tolist(), (0, 1, 0), fov, width, height, extent))
    return cameras
