"""Regions of interest: the part of a view that is worth rendering.

A box is left, top, width and height, in pixels from the image's top left corner.
"""

import math
from collections.abc import Iterable

import torch

from ..rendering.viewport import Box
from ..scene.scene import Scene
from .targets import Picture

PADDING = 4
"""Pixels added to each side of a region, so that even a tight one holds the whole outline."""


@torch.no_grad()
def region(scene: Scene, view: int, names: Iterable[str], picture: Picture, margin: float) -> Box:
    """The bounding box of the named objects' projections and of their masks, in one view.

    It is grown on each side by `margin` times its longer side, and clipped to the frame. An object
    that is out of frame or reaches behind the camera is left out. With nothing left, the box is the
    whole frame.
    """
    camera, pose = scene.cameras[view], scene.camera_from_world()[view].float()
    frame = torch.tensor([camera.width, camera.height], device=scene.device)
    masks = [picture.mask]
    corners = []
    for name in names:
        masks.append(picture.masks.get(name))
        points = scene.vertices(name) @ pose[:3, :3].T + pose[:3, 3]
        if (points[:, 2] > 0).all():
            pixels = camera.project(points, scene.intrinsics()[view]).nan_to_num(0)
            if (pixels.amax(0) > 0).all() and (pixels.amin(0) < frame).all():
                corners += [pixels.amin(0), pixels.amax(0)]
    for mask in (mask for mask in masks if mask is not None and mask.any()):
        columns, rows = (mask.any(axis).nonzero()[[0, -1], 0] for axis in (0, 1))
        corners += list(torch.stack([columns, rows], dim=1))
    if not corners:
        return 0, 0, camera.width, camera.height
    low, high = torch.stack(corners).float().clamp_min(0).minimum(frame).aminmax(dim=0)
    border = margin * (high - low).max() + PADDING
    left, top = map(math.floor, (low - border).clamp_min(0))
    right, bottom = map(math.ceil, (high + border).minimum(frame))
    return left, top, right - left, bottom - top


def with_aspect(box: Box, width: int, height: int) -> Box:
    """The smallest box round `box`, with the same centre, whose aspect is `width` to `height`."""
    left, top, old_width, old_height = box
    zoom = max(old_width / width, old_height / height)
    width, height = round(zoom * width), round(zoom * height)
    return left - (width - old_width) // 2, top - (height - old_height) // 2, width, height
