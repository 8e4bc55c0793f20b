"""Says why a view cannot show an object at its start: mostly units, or an inverted pose.

An object's angular size is its diameter over its distance from the camera.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..scene.camera import Camera
from ..scene.scene import Scene
from .targets import Picture

GROSS_ERROR = 25
"""A size or depth that is off by more than this factor is no poor guess, but a mistake."""
LEAST_PIXELS = 3
"""An object that is fewer pixels across than this gives a fit nothing to work with."""
NEAR_SIZE, FAR_SIZE = 0.5, 0.3
"""Usual angular sizes, against which an object is too large or too small where no mask says. They
only choose the power of ten that a message suggests."""
DIAMETER_PER_SIDE = 1.7
"""About an object's diameter over the side of a square with the area of its mask."""
FULL_MASK = 0.95
"""A mask that covers more of its frame than this does not show the object's size."""
VERTEX_SAMPLES, DEPTH_STRIDE = 2000, 7
"""About so many vertices are examined, and one in so many depths. Only magnitudes matter here."""
UNITS = "the mesh and the translation are probably in different units (mm and m); `scale` converts"


class Diagnosis(NamedTuple):
    """What is wrong with an object's start, in words for the user."""

    message: str
    hopeless: bool = True
    """Whether no fit could recover. Otherwise a mask could still lead the object to its place."""


class Evidence(NamedTuple):
    """What a picture shows of an object. Either number is 0 where it does not show that."""

    angular_size: float
    depth: float
    """The median of the depth image on the object, in scene units."""


@torch.no_grad()
def diagnose(scene: Scene, name: str, pictures: dict[int, Picture]) -> Diagnosis | None:
    """The mildest trouble with an object's start, if it has some in every one of these views.

    `pictures` is by the index of the view. An orthographic view never has any trouble.
    """
    world = scene.vertices(name).double()
    world = world[:: len(world) // VERTEX_SAMPLES + 1]
    troubles = []
    for view, picture in pictures.items():
        camera, pose = scene.cameras[view], scene.camera_from_world()[view]
        points = world @ pose[:3, :3].T + pose[:3, 3]
        origin = pose[:3, :3] @ scene.placement(name)[1].double() + pose[:3, 3]
        seen = _evidence(scene, name, view, picture)
        if camera.orthographic or not (trouble := _trouble(points, origin, camera, seen)):
            return None
        troubles.append(Diagnosis(f"'{name}' {trouble.message}", trouble.hopeless))
    return min(troubles, key=lambda trouble: trouble.hopeless, default=None)


@torch.no_grad()
def diagnose_size(scene: Scene, name: str, pictures: dict[int, Picture]) -> Diagnosis | None:
    """Check only an object's size against its masks and depths, for one that has no start."""
    for view, picture in pictures.items():
        seen = _evidence(scene, name, view, picture)
        seen_size = seen.angular_size * seen.depth
        if seen_size and (words := _too_large_or_small(scene.objects[name].size / seen_size)):
            cause = "the mesh and the depth are probably in different units; see `depth_scale`"
            return Diagnosis(f"'{name}' is {words} for its mask at that depth: {cause}")
    return None


def _trouble(points: Tensor, origin: Tensor, camera: Camera, seen: Evidence) -> Diagnosis | None:
    """Examine an object's (N, 3) points and (3,) origin, in a perspective camera's space."""
    centre = (points.amin(0) + points.amax(0)) / 2
    diameter = 2 * float((points - centre).norm(dim=1).max())
    behind = points[:, 2] <= 0
    if behind.any() and origin.any() and diameter > GROSS_ERROR * float(origin.norm()):
        excess = diameter / float(origin.norm()) / (seen.angular_size or NEAR_SIZE)
        words = _too_large_or_small(excess)
        return Diagnosis(f"is {words} for its distance, and swallows the camera: {UNITS}")
    if behind.all():
        return Diagnosis(
            "is behind the camera: the pose may be inverted (R and t take the world to the camera, "
            "and an object's pose takes it to the world), or made for a camera that looks along -z"
        )
    if behind.any():
        # Within half its radius of the centre, the camera is inside the object and not beside it.
        if seen.angular_size and float(centre.norm()) < diameter / 4:
            return Diagnosis("surrounds the camera: give it a start, or use `init: search`")
        return None
    angular_size = diameter / float(centre.norm())
    across = angular_size * float(camera.K[0, 0])
    if across < LEAST_PIXELS or seen.angular_size > GROSS_ERROR * angular_size:
        words = _too_large_or_small(angular_size / (seen.angular_size or FAR_SIZE)) or "too small"
        return Diagnosis(f"is {words}, at {across:.2g} pixels across: {UNITS}")
    depth_ratio = float(centre[2]) / seen.depth if seen.depth else 1.0
    if _too_large_or_small(depth_ratio):
        depths = f"is at depth {centre[2]:.3g}, and the depth image at {seen.depth:.3g}"
        cause = f"`depth_scale` is probably about {_power_of_ten(depth_ratio):g} times off"
        return Diagnosis(f"{depths}: they are in different units, and {cause}")
    pixels = camera.project(points)
    left, top = pixels.amin(0).tolist()
    if pixels.amax(0).min() < 0 or left > camera.width or top > camera.height:
        x, y = camera.project(centre).tolist()
        place = f"at pixel ({x:.0f}, {y:.0f}) of {camera.width}x{camera.height}"
        cause = "the pose may be inverted, or K may be for another size of image"
        return Diagnosis(f"is out of frame, {place}: {cause}", hopeless=False)
    return None


def _evidence(scene: Scene, name: str, view: int, picture: Picture) -> Evidence:
    """Measure an object in a picture. The mask of everything is its own only if it is alone."""
    mask = picture.masks.get(name, picture.mask if len(scene.objects) == 1 else None)
    angular_size = 0.0
    depths = picture.depth
    if mask is not None and 0 < (share := float(mask.mean())) < FULL_MASK:
        across = DIAMETER_PER_SIDE * (share * mask.numel()) ** 0.5
        angular_size = across / float(scene.cameras[view].K[0, 0])
        depths = None if depths is None else depths[mask > 0.5]
    measured = torch.empty(0) if depths is None else depths[depths > 0][::DEPTH_STRIDE]
    return Evidence(angular_size, float(measured.median()) if len(measured) else 0.0)


def _too_large_or_small(ratio: float) -> str:
    """Words such as "about 1,000 times too large" for a ratio that is a gross error, or none."""
    if 1 / GROSS_ERROR < ratio < GROSS_ERROR:
        return ""
    factor = _power_of_ten(max(ratio, 1 / ratio))
    return f"about {factor:,.0f} times too {'large' if ratio > 1 else 'small'}"


def _power_of_ten(ratio: float) -> float:
    """The nearest power of ten, on a logarithmic scale."""
    return float(10.0 ** torch.tensor(ratio).log10().round())
