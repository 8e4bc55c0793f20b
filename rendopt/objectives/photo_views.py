"""Crops photos round the objects that are fitted, reduces them, and renders the same crops."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import torch
from torch import Tensor

from ..rendering.render import render_through
from ..rendering.viewport import Box, Viewport
from ..scene.scene import Scene
from .explanation import Render, ViewGeometry
from .filters import bounding_box, box_sum
from .observation import Observation

MARGIN = 0.5
"""How far a crop reaches beyond the objects and their masks, as a share of the objects' size. It
leaves room for them to travel, and shows enough background to learn its colours from."""
START_ERROR = 0.25
"""Pixels within this share of the objects' size from their start may well show them, and so are not
sampled for the colours of the background."""
MAX_POINTS = 4096
"""About this many vertices are projected to find the objects' extent in a view."""


def owners_in_view(scene: Scene, parameters: Collection[str]) -> list[str]:
    """The objects whose look some parameters can change: their own, or else all of them."""
    owners = {scene.table[name][0] for name in parameters}
    only_objects = owners and owners <= scene.objects.keys()
    shadows = scene.settings.shading == "pathtraced"
    return [name for name in scene.objects if name in owners or shadows or not only_objects]


class PhotoViews:
    """Crops of some views' photos, all of one size, and the cameras that see just those crops.

    Args:
        photos: By the index of their view.
        objects: The objects that the crops frame, as they are placed now.
        diameter: About how many pixels those are to span, if the photo has more. None keeps the
            photos' own resolution.
    """

    @torch.no_grad()
    def __init__(
        self,
        scene: Scene,
        photos: Mapping[int, Observation],
        objects: Sequence[str],
        diameter: float | None,
    ) -> None:
        self._scene = scene
        self.geometries: dict[int, ViewGeometry] = {}
        points = torch.cat([scene.vertices(name) for name in objects]).double()
        points = points[:: len(points) // MAX_POINTS + 1]
        crops = {view: self._crop(view, photos[view], points, diameter) for view in photos}
        self._width = max(math.ceil(box[2] / factor) for box, factor in crops.values())
        self._height = max(math.ceil(box[3] / factor) for box, factor in crops.values())
        self._boxes: dict[int, Box] = {}
        self.photos: dict[int, Observation] = {}
        for view, ((left, top, _, _), factor) in crops.items():
            self._boxes[view] = left, top, self._width * factor, self._height * factor
            self.photos[view] = self.reduced(view, photos[view])
            if photos[view].color is not None and photos[view].mask is None:
                reach = math.ceil(START_ERROR * self.geometries[view].diameter)
                near = box_sum(next(self.renders([view])).alpha, reach) > 0
                self.photos[view] = self.photos[view].with_background_model(near)

    def _crop(
        self, view: int, photo: Observation, points: Tensor, diameter: float | None
    ) -> tuple[Box, int]:
        """A view's box, and the factor to reduce it by. It notes the view's geometry too."""
        scene, camera = self._scene, self._scene.cameras[view]
        pose, intrinsics = scene.camera_from_world()[view], scene.intrinsics()[view]
        points = points @ pose[:3, :3].T + pose[:3, 3]
        frame = points.new_tensor([camera.width, camera.height])
        corners = torch.stack([0 * frame, frame])
        if camera.orthographic or (points[:, 2] > 0).all():
            pixels = camera.project(points, intrinsics).nan_to_num(0)
            corners = torch.stack(pixels.clamp_min(0).minimum(frame).aminmax(dim=0))
        span = float(corners.diff(dim=0).max())
        if photo.foreground is not None and (found := bounding_box(photo.foreground > 0.5, 0)):
            rows, columns = found
            seen = frame.new_tensor([[columns.start, rows.start], [columns.stop, rows.stop]])
            corners = torch.stack(torch.cat([corners, seen]).aminmax(dim=0))
            span = span or float(seen.diff(dim=0).max())
        span = max(span, 1.0)
        factor = max(1, round(span / diameter)) if diameter else 1
        distance = 1.0 if camera.orthographic else float(points[:, 2].abs().median())
        pixel_width = factor * distance / float(intrinsics[0, 0])
        self.geometries[view] = ViewGeometry(span / factor, pixel_width, pose[2, :3].float())
        left, top = (corners[0] - MARGIN * span).clamp_min(0).floor().tolist()
        right, bottom = (corners[1] + MARGIN * span).minimum(frame).tolist()
        return (left, top, max(right - left, 1), max(bottom - top, 1)), factor

    def reduced(self, view: int, photo: Observation) -> Observation:
        """The crop of a full-size observation of one view."""
        left, top, width, _ = map(int, self._boxes[view])
        return photo.reduced(left, top, self._width, self._height, width // self._width)

    def viewport(self, views: list[int]) -> Viewport:
        boxes = [self._boxes[view] for view in views]
        return Viewport.cropped(self._scene, views, boxes, self._width, self._height)

    def renders(self, views: list[int]) -> Iterator[Render]:
        """The scene in some views' crops, with only those images that their photos have use for."""
        rendering = render_through(self._scene, self.viewport(views))
        has_color = any(self.photos[view].color is not None for view in views)
        has_depth = any(self.photos[view].depth is not None for view in views)
        absent = [None] * len(views)
        colors = rendering.color.movedim(-1, 1) if has_color else absent
        normals = rendering.normal.movedim(-1, 1) if has_color or has_depth else absent
        depths = rendering.premultiplied_depth if has_depth else absent
        return map(Render, rendering.mask, colors, normals, depths)
