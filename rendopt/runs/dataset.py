"""The data set of one frame: its views and their targets, read from files or rendered."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..config.experiment import Experiment
from ..errors import InputError
from ..formats import images as files
from ..objectives.backdrops import painted_out, plain_backdrop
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
        _check_photos_found(experiment, views)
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
            rendered = self._render(Viewport.of(self._scene, [index]))
            ignored = _read_ignored(self._experiment, self.views[index])
            return (
                rendered.ignoring(_union(ignored).to(self._scene.device)) if ignored else rendered
            )
        picture = self._cache.get(index)
        picture = picture or moved(_read(self._experiment, self.views[index]), self._scene.device)
        if len(self.views) <= MAX_CACHED_VIEWS:
            self._cache[index] = picture
        return picture

    def crop(self, index: int, box: Box, width: int, height: int) -> Picture:
        """A box of one view's targets, resampled to a size."""
        view = self.views[index]
        if view.is_synthetic and not (view.ignore or view.usable):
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


def _check_photos_found(experiment: Experiment, views: Sequence[ConfigView]) -> None:
    """Refuse a set without its photos, unless a `target` is to be rendered through its cameras."""
    for view in views:
        if view.missing_image and (view.files or experiment.config.target is None):
            message = f"{view.missing_image}: no such file, nor any other of the set's photos"
            if not view.files:
                message += "; to use only its cameras, give a `target` scene"
            raise experiment.document.error(view.keys, message)


def _union(masks: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(masks)).sum(0).clamp_max(1)


def _read_ignored(experiment: Experiment, view: ConfigView) -> list[Tensor]:
    """For each file that marks pixels of a view to ignore: (H, W), with 1 for those."""
    ignored = []
    with experiment.at(*view.keys_of("ignore")):
        if view.ignore is not None:
            ignored.append((files.read_mask(view.ignore, upright=view.upright) > 0.5).float())
            if view.frame is None and ignored[0].all():
                raise InputError(f"{view.ignore}: it is all white, which ignores every pixel")
        if view.usable is not None:
            ignored.append((files.read_mask(view.usable, upright=view.upright) <= 0.5).float())
    return [marked for marked in ignored if marked.any()]


def _read(experiment: Experiment, view: ConfigView) -> Picture:
    """A view's files. An error names the key that gave the file."""
    images: dict[str, Any] = {}
    ignored = _read_ignored(experiment, view)
    # In a sequence or a data set an object may well be hidden, but a lone mask is meant to show it.
    may_hide = view.frame is not None or view.bop_ids is not None

    def checked(mask: Tensor, source: object) -> Tensor:
        if not may_hide and not (mask > 0.5).any():
            raise InputError(f"{source}: the mask is empty; the object must be white, or opaque")
        return mask

    def read_mask(path: Path, *keys: str) -> Tensor:
        with experiment.at(*view.keys_of(*keys)):
            mask, gaps = files.read_mask_and_gaps(path, upright=view.upright)
            if gaps is not None:
                ignored.append(gaps)
            return checked(mask, path)

    if view.image is not None:
        with experiment.at(*view.keys_of("image")):
            images["color"], alpha = files.read_color(view.image, upright=view.upright)
            alpha, gaps = files.split_transparency(alpha)
            if gaps is not None:
                ignored.append(gaps)
            if alpha is not None and view.mask is None:
                images |= {"color": images["color"] * alpha[..., None], "premultiplied": True}
                images["mask"] = checked(alpha, view.image)
    if view.mask is not None:
        images["mask"] = read_mask(view.mask, "mask")
    masks = {name: read_mask(path, "masks", name) for name, path in view.masks.items()}
    if masks:
        images["mask"] = _union(list(masks.values()))
    if view.depth is not None:
        with experiment.at(*view.keys_of("depth")):
            images["depth"] = files.read_depth(view.depth, upright=view.upright) * view.depth_scale
    if view.normal is not None:
        with experiment.at(*view.keys_of("normal")):
            normal, coverage = files.read_normal(view.normal, upright=view.upright)
        images["normal"] = normal * images.setdefault("mask", coverage)[..., None]
    ignore = _union(ignored) if ignored else None
    if "color" in images and "mask" not in images:
        if plain := experiment.config.background:
            with experiment.at("background"):
                color = painted_out(images["color"], ignore)
                found = foreground(color, plain.threshold, plain.closing)
                color, mask = matted(color, checked(found, view.image))
                images |= {"color": color, "mask": mask, "premultiplied": True}
        else:
            images["backdrop"] = plain_backdrop(images["color"], ignore)
    picture = Picture(**images, masks=masks)
    return picture if ignore is None else picture.ignoring(ignore)
