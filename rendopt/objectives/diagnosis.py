"""Says why a view cannot show an object at its start: mostly units, or an inverted pose."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..scene.camera import Camera
from ..scene.scene import Scene
from .targets import Picture

WILD = 25
"""A size that is off by more than this factor is no poor guess, but a mistake."""
UNITS = "the mesh and the translation are probably in different units (mm and m); `scale` converts"


class Trouble(NamedTuple):
    message: str
    hopeless: bool
    """Otherwise a mask could still lead the object home."""


class Evidence(NamedTuple):
    """What a picture says of the object. Zero stands for nothing."""

    span: float
    """Its size over its distance."""
    depth: float


@torch.no_grad()
def diagnose(scene: Scene, name: str, pictures: dict[int, Picture]) -> Trouble | None:
    """The trouble with an object's start, if it has some in every one of these views."""
    world = scene.vertices(name).double()
    world = world[:: len(world) // 2000 + 1]
    origin, found = scene[f"{name}.translation"].double(), []
    for view, picture in pictures.items():
        camera, pose = scene.cameras[view], scene["cameras.pose"][view]
        points, moved = world @ pose[:3, :3].T + pose[:3, 3], pose[:3, :3] @ origin + pose[:3, 3]
        evidence = _evidence(camera, picture, name, len(scene.objects) == 1)
        if camera.orthographic or not (own := _trouble(points, moved, camera, evidence)):
            return None
        found.append(Trouble(f"'{name}' {own.message}", own.hopeless))
    return min(found, key=lambda trouble: trouble.hopeless, default=None)


@torch.no_grad()
def diagnose_size(scene: Scene, name: str, pictures: dict[int, Picture]) -> Trouble | None:
    """The trouble with an object's size alone, for one that has no start."""
    for view, picture in pictures.items():
        span, depth = _evidence(scene.cameras[view], picture, name, len(scene.objects) == 1)
        if span and depth and (words := _times(scene.objects[name].size / (span * depth))):
            cause = "the mesh and the depth are probably in different units; see `depth_scale`"
            return Trouble(f"'{name}' is {words} for its mask at that depth: {cause}", True)
    return None


def _trouble(points: Tensor, origin: Tensor, camera: Camera, seen: Evidence) -> Trouble | None:
    centre = (points.amin(0) + points.amax(0)) / 2
    size = 2 * float((points - centre).norm(dim=1).max())
    if (points[:, 2] <= 0).any() and origin.any() and size > WILD * float(origin.norm()):
        words = _times(size / float(origin.norm()) / (seen.span or 0.5))
        return Trouble(f"is {words} for its distance, and swallows the camera: {UNITS}", True)
    if (points[:, 2] <= 0).all():
        return Trouble(
            "is behind the camera: the pose may be inverted (R and t take the world to the camera, "
            "and an object's pose takes it to the world), or made for a camera that looks along -z",
            True,
        )
    if (points[:, 2] <= 0).any():
        if seen.span and float(centre.norm()) < size / 4:
            return Trouble("surrounds the camera: give it a start, or use `init: search`", True)
        return None
    span = size / float(centre.norm())
    if span * float(camera.K[0, 0]) < 3 or seen.span > WILD * span:
        words = _times(span / (seen.span or 0.3)) or "too small"
        return Trouble(f"is {words}, at {span * camera.K[0, 0]:.2g} pixels across: {UNITS}", True)
    if seen.depth and not 1 / WILD < (ratio := float(centre[2]) / seen.depth) < WILD:
        return Trouble(
            f"is at depth {centre[2]:.3g}, and the depth image at {seen.depth:.3g}: they are in "
            f"different units, and `depth_scale` is probably about {_power(ratio):g} times off",
            True,
        )
    pixels = camera.project(points)
    low, high = pixels.amin(0).tolist(), pixels.amax(0).tolist()
    if min(high) < 0 or low[0] > camera.width or low[1] > camera.height:
        x, y = camera.project(centre).tolist()
        return Trouble(
            f"is out of frame, at pixel ({x:.0f}, {y:.0f}) of {camera.width}x{camera.height}: the "
            "pose may be inverted, or K may be for another size of image",
            False,
        )
    return None


def _evidence(camera: Camera, picture: Picture, name: str, alone: bool) -> Evidence:
    mask = picture.masks.get(name, picture.mask if alone else None)
    span, depths = 0.0, picture.depth
    if mask is not None and 0 < (share := float(mask.mean())) < 0.95:
        span = 1.7 * (share * mask.numel()) ** 0.5 / float(camera.K[0, 0])
        depths = None if depths is None else depths[mask > 0.5]
    known: Sequence[float] | Tensor = () if depths is None else depths[depths > 0][::7]
    return Evidence(span, float(torch.as_tensor(known).median()) if len(known) else 0.0)


def _times(ratio: float) -> str:
    if 1 / WILD < ratio < WILD:
        return ""
    return (
        f"about {_power(max(ratio, 1 / ratio)):,.0f} times too {'large' if ratio > 1 else 'small'}"
    )


def _power(ratio: float) -> float:
    return float(10.0 ** torch.tensor(ratio).log10().round())
