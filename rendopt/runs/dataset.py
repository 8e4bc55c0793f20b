"""The data set of one frame: its views and their targets, read from files or rendered."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..config.experiment import Experiment
from ..errors import InputError
from ..formats.images import read_color, read_depth, read_mask, read_normal
from ..objectives.backgrounds import foreground, matted
from ..objectives.loss_names import LOSS_TARGETS
from ..objectives.targets import Keypoints, Picture, Targets
from ..rendering.render import render_through
from ..rendering.viewport import Box, Viewport
from ..scene.mesh import moved
from ..scene.scene import Scene
from .views import ConfigView

MAX_CACHED_VIEWS = 4
"""With no more views than this, pictures stay in memory once they are read. Those of a larger set
are read again instead, since its stacked targets already hold a copy."""


class Dataset:
    """Iterates over the target pictures of some views. Synthetic views show `target_scene`."""

    def __init__(
        self, experiment: Experiment, views: Sequence[ConfigView], target_scene: Scene
    ) -> None:
        self.views = views
        self.cameras = [view.camera for view in views]
        self._experiment = experiment
        self._scene = target_scene.with_cameras(self.cameras)
        self._cache: dict[int, Picture] = {}
        needed = {LOSS_TARGETS.get(name) for name in experiment.config.loss_names}
        self._rendered_kinds = ["color", "mask", *(k for k in ("depth", "normal") if k in needed)]

    def __iter__(self) -> Iterator[Picture]:
        return map(self.picture, range(len(self.views)))

    def picture(self, index: int) -> Picture:
        """One view's targets, at its camera's size and on the scene's device."""
        if self.views[index].is_synthetic:
            return self._render(Viewport.of(self._scene, [index]))
        picture = self._cache.get(index)
        picture = picture or moved(_read(self._experiment, self.views[index]), self._scene.device)
        if len(self.views) <= MAX_CACHED_VIEWS:
            self._cache[index] = picture
        return picture

    def crop(self, index: int, box: Box, width: int, height: int) -> Picture:
        """A box of one view's targets, resampled to a size."""
        if self.views[index].is_synthetic:
            return self._render(Viewport.cropped(self._scene, [index], [box], width, height))
        return self.picture(index).cropped(box, width, height)

    def targets(self) -> Targets:
        """The targets of all views, stacked for the losses."""
        scene = self._scene
        keypoints: dict[str, list[Keypoints]] = {}
        for index, view in enumerate(self.views):
            for name, rows in view.keypoints.items():
                table = torch.tensor(rows, dtype=torch.float64, device=scene.device)
                seen = Keypoints(index, vertices=table[:, 0].long(), pixels=table[:, 1:])
                keypoints.setdefault(name, []).append(seen)
        stacked = Targets.stacked(self, len(self.views), scene.width, scene.height)
        return replace(stacked, keypoints=keypoints)

    def forget(self) -> None:
        """Free the pictures that are kept in memory."""
        self._cache.clear()

    @torch.no_grad()
    def _render(self, viewport: Viewport) -> Picture:
        rendering = render_through(self._scene, viewport)
        images = {kind: getattr(rendering, kind)[0] for kind in self._rendered_kinds}
        return Picture(**images, premultiplied=True)


def _read(experiment: Experiment, view: ConfigView) -> Picture:
    """A view's files. An error names the key that gave the file."""
    images: dict[str, Any] = {}
    # In a sequence or a data set an object may well be hidden, but a lone mask is meant to show it.
    may_hide = view.frame is not None or view.bop_ids is not None

    def checked(mask: Tensor, source: object) -> Tensor:
        if not may_hide and not (mask > 0.5).any():
            raise InputError(f"{source}: the mask is empty; the object must be white, or opaque")
        return mask

    if view.image is not None:
        with experiment.at(*view.keys_of("image")):
            images["color"], alpha = read_color(view.image, upright=view.upright)
            if alpha is not None and view.mask is None:
                images |= {"color": images["color"] * alpha[..., None], "premultiplied": True}
                images["mask"] = checked(alpha, view.image)
    if view.mask is not None:
        with experiment.at(*view.keys_of("mask")):
            images["mask"] = checked(read_mask(view.mask, upright=view.upright), view.mask)
    masks = {}
    for name, path in view.masks.items():
        with experiment.at(*view.keys_of("masks", name)):
            masks[name] = checked(read_mask(path, upright=view.upright), path)
    if masks:
        images["mask"] = torch.stack(list(masks.values())).sum(0).clamp_max(1)
    if view.depth is not None:
        with experiment.at(*view.keys_of("depth")):
            images["depth"] = read_depth(view.depth, upright=view.upright) * view.depth_scale
    if view.normal is not None:
        with experiment.at(*view.keys_of("normal")):
            normal, coverage = read_normal(view.normal, upright=view.upright)
        images["normal"] = normal * images.setdefault("mask", coverage)[..., None]
    if (plain := experiment.config.background) and "color" in images and "mask" not in images:
        with experiment.at("background"):
            found = foreground(images["color"], plain.threshold, plain.closing)
            color, mask = matted(images["color"], checked(found, view.image))
            images |= {"color": color, "mask": mask, "premultiplied": True}
    return Picture(**images, masks=masks)
