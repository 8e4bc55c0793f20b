"""What the pictures of a fit show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from PIL import Image

from ..objectives.regions import shaped
from ..objectives.targets import Picture
from ..rendering.lighting import unit
from ..rendering.protocol import Rendering
from ..rendering.render import rasterize_through, render_through
from ..rendering.viewport import Box, Viewport
from ..scene.camera import Camera
from ..scene.scene import Scene
from ..scene.settings import RenderSettings
from .pictures import Comparison, sheet

MOST_VIEWS = 3
PANEL_SIDES = (288, 224, 224)
"""The longer side of a panel, for one view and for more."""

Crop = Callable[[int, Box, int, int], Picture]
"""A part of one view's target, at a width and a height."""


@dataclass(frozen=True)
class Pane:
    """Parts of some of a scene's views, at one size, with their targets."""

    scene: Scene
    views: list[int]
    boxes: list[Box]
    size: tuple[int, int]
    pictures: list[Picture]
    photos: bool
    """Whether the targets are photos that only the poses are fitted to."""

    @classmethod
    def of(
        cls,
        scene: Scene,
        boxes: Sequence[tuple[int, Box]],
        size: tuple[int, int],
        crop: Crop,
        photos: bool,
    ) -> "Pane":
        views, own = [view for view, _ in boxes], [shaped(box, *size) for _, box in boxes]
        pictures = [crop(view, box, *size) for view, box in zip(views, own, strict=True)]
        return cls(scene, views, own, size, pictures, photos)

    @torch.no_grad()
    def compare(self) -> Comparison:
        viewport = Viewport.cropped(self.scene, self.views, self.boxes, *self.size)
        if not self.photos:
            return Comparison.of(render_through(self.scene, viewport), self.pictures)
        size = min(placed.size for placed in self.scene.objects.values())
        return Comparison.over_photos(headlit(self.scene, viewport), self.pictures, size)


class Window:
    """The few views of a fit that its pictures show. Their number and size never change."""

    def __init__(self, cameras: Sequence[Camera], photos: bool) -> None:
        self._rows, self._photos = min(len(cameras), MOST_VIEWS), photos
        canvas = max(camera.width for camera in cameras), max(camera.height for camera in cameras)
        self._size = fitted((1, 1) if photos else canvas, PANEL_SIDES[self._rows - 1])

    def aim(self, scene: Scene, region: Callable[[int], Box], crop: Crop) -> None:
        views = [k * len(scene.cameras) // self._rows for k in range(self._rows)]
        boxes = [(view, region(view)) for view in views]
        self._pane = Pane.of(scene, boxes, self._size, crop, self._photos)

    def compare(self) -> Comparison:
        return self._pane.compare()

    def draw(self, comparison: Comparison, caption: str) -> Image.Image:
        return sheet(comparison.panels(), caption)

    def picture(self) -> Image.Image:
        return self.draw(self.compare(), "")


def fitted(size: Sequence[float], side: float) -> tuple[int, int]:
    """A size of the same shape whose longer side is `side`."""
    width, height = (max(1, round(n * side / max(size))) for n in size)
    return width, height


def headlit(scene: Scene, viewport: Viewport) -> Rendering:
    """The albedo under a light at the camera, which shows the shape of a plain object too."""
    scene = scene.copy()
    scene.settings = RenderSettings()
    fragments = rasterize_through(scene, viewport)
    facing = (fragments.normal * unit(fragments.to_eye)).sum(1, keepdim=True).abs()
    color, mask = fragments.resolve(fragments.albedo * (0.2 + 0.8 * facing))

    def depth() -> torch.Tensor:
        return viewport.depth(*fragments.resolve(fragments.position))

    return Rendering(color, mask, depth, lambda: fragments.resolve(fragments.normal)[0])
