"""Still images of a fit: its start, its result over the photos, and its textures' coverage."""

from pathlib import Path

import imageio.v3 as iio
import torch

from ..formats.images import save_image, to_bytes
from ..rendering.render import render
from ..rendering.viewport import Box
from ..scene.parameters import TEXTURE
from ..scene.scene import Scene
from .pictures import scaled_size, sheet, to_display
from .views import Crop, CroppedViews

MAX_PANEL_SIDE = 800
"""The longer side of a preview's panel is at most this, in pixels, as four stand in a row."""
MIN_OVERLAY_SIDE, MAX_OVERLAY_SIDE = 512, 1024
"""The range of an overlay's longer side, in pixels. A small crop is magnified to be legible."""


@torch.no_grad()
def write_preview(
    folder: Path, scene: Scene, view: int, number: int, crop: Crop, photos: bool
) -> None:
    """Write a sheet of one view's target, render, difference and overlay, and its bare render.

    Args:
        view: The view's index in the scene.
        number: The view's number in the names of the files.
        photos: As for `CroppedViews.compare`.
    """
    full_size = scene.cameras[view].width, scene.cameras[view].height
    size = scaled_size(full_size, min(max(full_size), MAX_PANEL_SIDE))
    comparison = CroppedViews(scene, [view], [(0, 0, *full_size)], size, crop).compare(photos)
    panels = comparison.panels()
    panels |= {"render": to_display(comparison.render), "overlay": comparison.overlay()}
    sheet(panels, f"view {number}, at the start").save(folder / f"compare_{number:03}.png")
    rendering = render(scene, views=[view])
    save_image(folder / f"render_{number:03}.png", rendering.color[0], rendering.mask[0])


def write_overlay(path: Path, scene: Scene, view: int, box: Box, crop: Crop) -> None:
    """Write the render, half transparent and outlined, over the `box` of one view's photo."""
    size = scaled_size(box[2:], min(max(*box[2:], MIN_OVERLAY_SIDE), MAX_OVERLAY_SIDE))
    overlay = CroppedViews(scene, [view], [box], size, crop).compare(photos=True).overlay()
    path.parent.mkdir(exist_ok=True)
    iio.imwrite(path, overlay[0], compress_level=1)


@torch.enable_grad()
def write_coverage(folder: Path, scene: Scene) -> None:
    """Write a map of each fitted texture that is black where no view sees a texel.

    A texel's coverage is the number of pixels that it contributes, which is the gradient of the
    images' sum. White is the mean coverage, weighted by coverage so that unseen texels drop out.
    """
    for owner in scene.table.owners(TEXTURE, scene.leaves):
        name = TEXTURE.of(owner)
        probe = scene.with_settings()
        probe[name] = texels = torch.ones_like(scene[name], requires_grad=True)
        for view in range(len(scene.cameras)):
            render(probe, views=[view]).color[..., 0].sum().backward(inputs=[texels])
        coverage = (torch.zeros_like(texels) if texels.grad is None else texels.grad)[..., 0]
        white = coverage.square().sum() / coverage.sum().clamp_min(1e-30)
        (folder / "coverage").mkdir(exist_ok=True)
        path = folder / "coverage" / f"{owner}.png"
        iio.imwrite(path, to_bytes(coverage / white.clamp_min(1e-30)))
