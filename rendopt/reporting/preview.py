"""Pictures of where a fit starts, and of which texels its views see."""

from pathlib import Path

import imageio.v3 as iio
import torch

from ..fitting.targets import Targets
from ..formats.images import save_image, to_bytes
from ..renderers import render
from ..scene import RenderSettings, Scene
from .pictures import Comparison, sheet


@torch.no_grad()
def write_preview(folder: Path, scene: Scene, targets: Targets) -> None:
    """For each view: a sheet of target, render, difference and overlay, and the bare render."""
    for view in range(len(scene.cameras)):
        rendering = render(scene, views=[view])
        comparison = Comparison.of(rendering, targets, [view])
        panels = comparison.panels() | {"overlay": comparison.overlay()}
        sheet(panels, f"view {view}, at the start").save(folder / f"compare_{view:03}.png")
        save_image(folder / f"render_{view:03}.png", rendering.color[0], rendering.mask[0])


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
