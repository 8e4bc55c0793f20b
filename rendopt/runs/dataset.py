"""The targets of the views of one moment: read from their files, or rendered."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..config.experiment import Experiment
from ..errors import InputError
from ..formats.images import read_color, read_depth, read_mask, read_normal
from ..names import LOSS_TARGETS
from ..objectives.backgrounds import foreground, matted
from ..objectives.targets import Keypoints, Picture, Targets
from ..rendering.render import render_through
from ..rendering.viewport import Box, Viewport
from ..scene.mesh import moved
from ..scene.scene import Scene
from .views import Shot

MOST_KEPT = 4
"""With no more views than this, pictures stay in memory once they are read."""


class Footage:
    def __init__(self, experiment: Experiment, shots: Sequence[Shot], shown: Scene) -> None:
        """Views without files or keypoints show the scene `shown`."""
        self.experiment, self.shots, config = experiment, shots, experiment.config
        self.cameras = [shot.view.camera for shot in shots]
        self._shown, self._kept = shown.seen_by(self.cameras), dict[int, Picture]()
        asked = (
            name for own in config.planned_stages for name in own.losses or config.losses or ()
        )
        wanted = {LOSS_TARGETS.get(name) for name in asked}
        self._rendered = [
            "color",
            "mask",
            *(kind for kind in ("depth", "normal") if kind in wanted),
        ]

    def __iter__(self) -> Iterator[Picture]:
        return map(self.picture, range(len(self.shots)))

    def picture(self, view: int) -> Picture:
        if view in self._kept:
            return self._kept[view]
        if (shot := self.shots[view]).blank:
            picture = self._render(Viewport.of(self._shown, [view]))
        else:
            picture = moved(_read(self.experiment, shot), self._shown.device)
        if len(self.shots) <= MOST_KEPT and not shot.blank:
            self._kept[view] = picture
        return picture

    def crop(self, view: int, box: Box, width: int, height: int) -> Picture:
        if self.shots[view].blank:
            return self._render(Viewport.cropped(self._shown, [view], [box], width, height))
        return self.picture(view).cropped(box, width, height)

    def targets(self) -> Targets:
        scene, keypoints = self._shown, dict[str, list[Keypoints]]()
        for view, shot in enumerate(self.shots):
            for name, rows in shot.keypoints.items():
                table = torch.tensor(rows, dtype=torch.float64, device=scene.device)
                keypoints.setdefault(name, []).append(
                    Keypoints(view, table[:, 0].long(), table[:, 1:])
                )
        stacked = Targets.stacked(self, len(self.shots), scene.width, scene.height)
        return replace(stacked, keypoints=keypoints)

    def forget(self) -> None:
        self._kept.clear()

    @torch.no_grad()
    def _render(self, viewport: Viewport) -> Picture:
        rendering = render_through(self._shown, viewport)
        return Picture(**{kind: getattr(rendering, kind)[0] for kind in self._rendered}, clear=True)


def _read(experiment: Experiment, shot: Shot) -> Picture:
    view, images = shot.view, dict[str, Any]()
    # In a sequence or a data set an object may well be hidden, but a lone mask is meant to show it.
    may_hide = view.frame is not None or view.bop_ids is not None

    def checked(mask: Tensor, source: object) -> Tensor:
        if not may_hide and not (mask > 0.5).any():
            raise InputError(f"{source}: the mask is empty; the object must be white, or opaque")
        return mask

    if view.image is not None:
        with experiment.at(*shot.place("image")):
            images["color"], alpha = read_color(view.image, upright=view.upright)
            if alpha is not None and view.mask is None:
                images |= {"color": images["color"] * alpha[..., None], "clear": True}
                images["mask"] = checked(alpha, view.image)
    if view.mask is not None:
        with experiment.at(*shot.place("mask")):
            images["mask"] = checked(read_mask(view.mask, upright=view.upright), view.mask)
    masks = {}
    for name, path in view.masks.items():
        with experiment.at(*shot.place("masks", name)):
            masks[name] = checked(read_mask(path, upright=view.upright), path)
    if masks:
        images["mask"] = torch.stack(list(masks.values())).sum(0).clamp_max(1)
    if view.depth is not None:
        with experiment.at(*shot.place("depth")):
            images["depth"] = read_depth(view.depth, upright=view.upright) * view.depth_scale
    if view.normal is not None:
        with experiment.at(*shot.place("normal")):
            normal, coverage = read_normal(view.normal, upright=view.upright)
        images["normal"] = normal * images.setdefault("mask", coverage)[..., None]
    if (plain := experiment.config.background) and "color" in images and "mask" not in images:
        with experiment.at("background"):
            found = foreground(images["color"], plain.threshold, plain.closing)
            color, mask = matted(images["color"], checked(found, view.image))
            images |= {"color": color, "mask": mask, "clear": True}
    return Picture(**images, masks=masks)
