"""Pictures of where a fit starts."""

from pathlib import Path

import torch

from ..fitting.losses import Targets
from ..formats.images import write_color
from ..renderers import render
from ..scene import Scene
from .pictures import Comparison, sheet


@torch.no_grad()
def write_preview(folder: Path, scene: Scene, targets: Targets) -> None:
    """For each view: a sheet of target, render, difference and overlay, and the bare render."""
    for view in range(len(scene.cameras)):
        rendering = render(scene, views=[view])
        comparison = Comparison.of(rendering, targets, [view])
        panels = comparison.panels() | {"overlay": comparison.overlay()}
        sheet(panels, f"view {view}, at the start").save(folder / f"compare_{view:03}.png")
        write_color(folder / f"render_{view:03}.png", rendering.color[0], rendering.mask[0])
