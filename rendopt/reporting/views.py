"""Renders crops of a scene's views for display, beside the same crops of their targets."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from PIL import Image

from ..geometry.directions import unit
from ..objectives.regions import with_aspect
from ..objectives.targets import Picture
from ..rendering.protocol import Rendering
from ..rendering.raster.fragments import Fragments
from ..rendering.render import rasterize_through, render_through
from ..rendering.viewport import Box, Viewport
from ..scene.camera import Camera
from ..scene.scene import Scene
from .pictures import Comparison, scaled_size, sheet

PANEL_SIDES = (288, 224, 224)
"""The longer side of a progress frame's panels, in pixels, for one, two and three views. A frame
shows no more views than that, so that it stays cheap to render."""

Crop = Callable[[int, Box, int, int], Picture]
"""Given a view, a box in its pixels, a width and a height, returns that crop of its target."""


class CroppedViews:
    """Crops of some views of a scene, all resampled to one size, and their targets.

    Args:
        views: The indices of the views.
        boxes: For each of them, a box in its pixels, which grows to the aspect ratio of `size`.
        size: The width and height of every crop, in pixels.
    """

    def __init__(
        self, scene: Scene, views: list[int], boxes: list[Box], size: tuple[int, int], crop: Crop
    ) -> None:
        boxes = [with_aspect(box, *size) for box in boxes]
        self._scene = scene
        self._viewport = partial(Viewport.cropped, scene, views, boxes, *size)  # Cameras may move.
        self._targets = [crop(view, box, *size) for view, box in zip(views, boxes, strict=True)]

    @torch.no_grad()
    def compare(self, photos: bool) -> Comparison:
        """Render the scene as it is now, and pair it with the targets.

        Args:
            photos: Whether the targets are photos that only geometry is fitted to. The objects
                are then lit by a headlight, and not by the scene's lights.
        """
        viewport = self._viewport()
        if not photos:
            return Comparison.of(render_through(self._scene, viewport), self._targets)
        size = min(instance.size for instance in self._scene.objects.values())
        return Comparison.over_photos(_render_headlit(self._scene, viewport), self._targets, size)


class ProgressViews:
    """The few views that a fit's progress frames show. Their number and size never change.

    Args:
        photos: As for `CroppedViews.compare`. The panels are then square.
    """

    def __init__(self, cameras: Sequence[Camera], photos: bool) -> None:
        self._count = min(len(cameras), len(PANEL_SIDES))
        self._photos = photos
        canvas = max(camera.width for camera in cameras), max(camera.height for camera in cameras)
        self._size = scaled_size((1, 1) if photos else canvas, PANEL_SIDES[self._count - 1])

    def select(self, scene: Scene, region: Callable[[int], Box], crop: Crop) -> None:
        """Select evenly spaced views of a scene, each cropped to the box ``region(view)``."""
        views = [k * len(scene.cameras) // self._count for k in range(self._count)]
        self._crops = CroppedViews(scene, views, list(map(region, views)), self._size, crop)

    def compare(self) -> Comparison:
        """Render the selected views. This reads the scene, so it belongs on the fit's thread."""
        return self._crops.compare(self._photos)

    def draw(self, comparison: Comparison, caption: str) -> Image.Image:
        """Lay a comparison out as a progress frame. Any thread may do this."""
        return sheet(comparison.panels(), caption)

    def snapshot(self) -> Image.Image:
        """Return a progress frame of the scene as it is now, without a caption."""
        return self.draw(self.compare(), "")


def headlight(fragments: Fragments) -> torch.Tensor:
    """Return the (fragments, 1) two-sided Lambertian shading by a light at the camera.

    It shows the shape of a plain object too. A fifth is ambient, so that silhouettes stay visible.
    """
    return 0.2 + 0.8 * (fragments.normal * unit(fragments.to_eye)).sum(1, keepdim=True).abs()


def _render_headlit(scene: Scene, viewport: Viewport) -> Rendering:
    fragments = rasterize_through(scene.with_settings(), viewport)
    return Rendering(
        *fragments.resolve(fragments.albedo * headlight(fragments)),
        depth=lambda: viewport.depth(*fragments.resolve(fragments.position)),
        normal=lambda: fragments.resolve(fragments.normal)[0],
    )
