"""Says why a view cannot show an object at its start: mostly units, or an inverted pose.

An object's angular size is its diameter over its distance from the camera.
"""

from dataclasses import replace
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
FLAT = 1e-3
"""An object that is thinner than this share of its width is a wall or a floor, with no inside."""
DEPTH_STRIDE = 7
"""One in so many depths is examined. Only magnitudes matter here."""
UNITS = "the mesh and the translation are probably in different units (mm and m); `scale` converts"


class Diagnosis(NamedTuple):
    """What is wrong with an object's start, in words for the user."""

    message: str
    hopeless: bool = True
    """Whether no fit could recover. Otherwise a mask could still lead the object to its place."""


class Evidence(NamedTuple):
    """What a picture shows of an object. A number is 0 where it does not show that."""

    angular_size: float = 0.0
    depth: float = 0.0
    """The median of the depth image on the object, in scene units."""
    depth_range: tuple[float, float] = (0.0, 0.0)
    """The depths that may be the object's: that median or, without a mask, any in the image."""


@torch.no_grad()
def diagnose(scene: Scene, name: str, pictures: dict[int, Picture]) -> Diagnosis | None:
    """The mildest trouble with an object's start, if it has some in every one of these views.

    `pictures` is by the index of the view. An orthographic view never has any trouble. Nor has
    scenery: an object that is not being moved, beside one that is in order, is where it should be.
    """
    diagnosis = _diagnosis(scene, name, pictures)
    leaves = (scene.table[leaf] for leaf in scene.leaves)
    if diagnosis is None or any(owner == name and spec.moves_geometry for owner, spec in leaves):
        return diagnosis
    return diagnosis if all(_diagnosis(scene, other, pictures) for other in scene.objects) else None


def _diagnosis(scene: Scene, name: str, pictures: dict[int, Picture]) -> Diagnosis | None:
    world, poses = scene.vertices(name).double(), scene.camera_from_world()
    world_origin = scene.placement(name)[1].double()

    def trouble_in(view: int, seen: Evidence) -> Diagnosis | None:
        camera, R, t = scene.cameras[view], poses[view, :3, :3], poses[view, :3, 3]
        if camera.orthographic:
            return None
        return _trouble(world @ R.T + t, R @ world_origin + t, camera, seen)

    troubles = []
    has_mask = False
    for view, picture in pictures.items():
        seen = _evidence(scene, name, view, picture)
        if not (trouble := trouble_in(view, seen)):
            return None
        troubles.append(Diagnosis(f"'{name}' {trouble.message}", trouble.hopeless))
        has_mask |= seen.angular_size > 0
    # Unless a mask says that these views show the object, it may be meant for the other views.
    if not has_mask and all(trouble_in(view, Evidence()) for view in pictures):
        others = (view for view in range(len(scene.cameras)) if view not in pictures)
        if not all(trouble_in(view, Evidence()) for view in others):
            return None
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
    if behind.any() and not behind.all() and not seen.angular_size and _is_flat(points):
        return None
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
    near, far = seen.depth_range
    if far and (points[:, 2].min() > GROSS_ERROR * far or points[:, 2].max() < near / GROSS_ERROR):
        depth_ratio = float(centre[2]) / seen.depth
        depths = f"is at depth {centre[2]:.3g}, and the depth image at {seen.depth:.3g}"
        cause = f"`depth_scale` is probably about {_power_of_ten(depth_ratio):g} times off"
        return Diagnosis(f"{depths}: they are in different units, and {cause}")
    if _is_out_of_frame(points, camera):
        # A lens's polynomial holds only within the frame, so the pixel is a pinhole's.
        x, y = replace(camera, lens=None).project(centre).tolist()
        place = f"at pixel ({x:.0f}, {y:.0f}) of {camera.width}x{camera.height}"
        cause = "the pose may be inverted, or K may be for another size of image"
        return Diagnosis(f"is out of frame, {place}: {cause}", hopeless=False)
    return None


def _is_flat(points: Tensor) -> bool:
    """Whether (N, 3) points lie in one plane."""
    variances = torch.linalg.eigvalsh(points.T.cov())
    return bool(variances[0] < FLAT**2 * variances[2])


def _is_out_of_frame(points: Tensor, camera: Camera) -> bool:
    """Whether (N, 3) points in front of a camera all lie beyond the same edge of its frame.

    The frame is undistorted, and not the points distorted: far off its axis a lens's polynomial
    folds back, and may send all the corners of a wall that fills the frame to one side.
    """
    x, y = (points.new_tensor([0, side / 2, side]) - 0.5 for side in (camera.width, camera.height))
    frame = camera.rays(torch.cartesian_prod(x, y))[:, :2]
    directions = points[:, :2] / points[:, 2:]
    # Where a lens has no inverse the frame's bounds are NaN, and nothing is beyond them.
    return bool(((directions.amax(0) < frame.amin(0)) | (directions.amin(0) > frame.amax(0))).any())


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
    if not len(measured):
        return Evidence(angular_size)
    median = float(measured.median())
    if angular_size:
        return Evidence(angular_size, median, (median, median))
    return Evidence(angular_size, median, (float(measured.min()), float(measured.max())))


def _too_large_or_small(ratio: float) -> str:
    """Words such as "about 1,000 times too large" for a ratio that is a gross error, or none."""
    if 1 / GROSS_ERROR < ratio < GROSS_ERROR:
        return ""
    factor = _power_of_ten(max(ratio, 1 / ratio))
    return f"about {factor:,.0f} times too {'large' if ratio > 1 else 'small'}"


def _power_of_ten(ratio: float) -> float:
    """The nearest power of ten, on a logarithmic scale."""
    return float(10.0 ** torch.tensor(ratio).log10().round())
