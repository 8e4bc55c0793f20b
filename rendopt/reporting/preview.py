"""Pictures of where a fit starts and ends, and of which texels its views see."""

from pathlib import Path

import imageio.v3 as iio
import torch

from ..formats.images import save_image, to_bytes
from ..rendering.render import render
from ..rendering.viewport import Box
from ..scene.scene import Scene
from ..scene.settings import RenderSettings
from .pictures import sheet, shown
from .window import Crop, Pane, fitted

LARGEST_PANEL, LARGEST_OVERLAY, SMALLEST_OVERLAY = 800, 1024, 512


@torch.no_grad()
def write_preview(
    folder: Path, scene: Scene, view: int, number: int, crop: Crop, photos: bool
) -> None:
    """A sheet of one view's target, render, difference and overlay, and its bare render."""
    whole = scene.cameras[view].width, scene.cameras[view].height
    size = fitted(whole, min(max(whole), LARGEST_PANEL))
    comparison = Pane.of(scene, [(view, (0, 0, *whole))], size, crop, photos).compare()
    panels = comparison.panels() | {
        "render": shown(comparison.render),
        "overlay": comparison.overlay(),
    }
    sheet(panels, f"view {number}, at the start").save(folder / f"compare_{number:03}.png")
    rendering = render(scene, views=[view])
    save_image(folder / f"render_{number:03}.png", rendering.color[0], rendering.mask[0])


def write_overlay(path: Path, scene: Scene, view: int, box: Box, crop: Crop) -> None:
    """The scene, half transparent and outlined, over a part of a view's photo."""
    size = fitted(box[2:], min(max(*box[2:], SMALLEST_OVERLAY), LARGEST_OVERLAY))
    overlay = Pane.of(scene, [(view, box)], size, crop, photos=True).compare().overlay()
    path.parent.mkdir(exist_ok=True)
    iio.imwrite(path, overlay[0], compress_level=1)


@torch.enable_grad()
def write_coverage(folder: Path, scene: Scene) -> None:
    """For each fitted texture, how much of the images each texel makes: black for none."""
    for name in (name for name in scene.leaves if name.endswith(".texture")):
        probe = scene.copy()
        probe.settings = RenderSettings()
        probe[name] = texels = torch.ones_like(scene[name], requires_grad=True)
        for view in range(len(scene.cameras)):
            render(probe, views=[view]).color[..., 0].sum().backward(inputs=[texels])
        pixels = torch.zeros_like(texels)[..., 0] if texels.grad is None else texels.grad[..., 0]
        typical = pixels.square().sum() / pixels.sum().clamp_min(1e-30)
        (folder / "coverage").mkdir(exist_ok=True)
        path = folder / "coverage" / f"{name.removesuffix('.texture')}.png"
        iio.imwrite(path, to_bytes(pixels / typical.clamp_min(1e-30)))
