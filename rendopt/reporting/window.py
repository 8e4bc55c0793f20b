"""What the pictures of a fit show."""

import torch
from PIL import Image

from ..fitting.targets import Targets
from ..renderers import render
from ..scene import Scene
from .pictures import Comparison, sheet

MOST_VIEWS = 3
PANEL_SIDES = (384, 288, 288)
"""The longer side of a panel, for one view and for more."""


class Window:
    """The few views of a fit that its pictures show."""

    def __init__(self, scene: Scene, targets: Targets) -> None:
        self._scene, self._targets, count = scene, targets, len(scene.cameras)
        shown = min(count, MOST_VIEWS)
        self._views = [round(k * count / shown) for k in range(shown)]
        zoom = PANEL_SIDES[shown - 1] / max(scene.width, scene.height)
        self._size = [max(1, round(zoom * n)) for n in (scene.width, scene.height)]

    @torch.no_grad()
    def compare(self) -> Comparison:
        return Comparison.of(render(self._scene, views=self._views), self._targets, self._views)

    def draw(self, comparison: Comparison, caption: str) -> Image.Image:
        return sheet(comparison.resized(*self._size).panels(), caption)

    def picture(self) -> Image.Image:
        return self.draw(self.compare(), "")
