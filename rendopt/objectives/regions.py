"""The part of a view that is worth rendering."""

import math
from collections.abc import Iterable

import torch

from ..rendering.viewport import Box
from ..scene.scene import Scene
from .targets import Picture


@torch.no_grad()
def region(scene: Scene, view: int, names: Iterable[str], picture: Picture, margin: float) -> Box:
    """The box round some objects and their masks, grown by a share of its size, in the frame."""
    camera, pose = scene.cameras[view], scene["cameras.pose"][view].float()
    frame = torch.tensor([camera.width, camera.height], device=scene.device)
    masks, corners = [picture.mask], []
    for name in names:
        masks.append(picture.masks.get(name))
        points = scene.vertices(name) @ pose[:3, :3].T + pose[:3, 3]
        if (points[:, 2] > 0).all():
            pixels = camera.project(points, scene.intrinsics()[view]).nan_to_num(0)
            if (pixels.amax(0) > 0).all() and (pixels.amin(0) < frame).all():
                corners += [pixels.amin(0), pixels.amax(0)]
    for mask in (mask for mask in masks if mask is not None and mask.any()):
        across, down = (mask.any(axis).nonzero()[[0, -1], 0] for axis in (0, 1))
        corners += list(torch.stack([across, down], dim=1))
    if not corners:
        return 0, 0, camera.width, camera.height
    low, high = torch.stack(corners).float().clamp_min(0).minimum(frame).aminmax(dim=0)
    room = margin * (high - low).max() + 4
    left, top = map(math.floor, (low - room).clamp_min(0))
    right, bottom = map(math.ceil, (high + room).minimum(frame))
    return left, top, right - left, bottom - top


def shaped(box: Box, width: int, height: int) -> Box:
    """The smallest box of this shape round another."""
    left, top, across, down = box
    zoom = max(across / width, down / height)
    wide, high = round(zoom * width), round(zoom * height)
    return left - (wide - across) // 2, top - (high - down) // 2, wide, high
