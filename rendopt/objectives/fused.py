"""The losses that the rasteriser can take itself, with no images in between."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor

from ..names import LOSS_TARGETS
from ..rendering.raster.fused import Match, compared, target_windows
from ..rendering.raster.kernels.comparing import ABSOLUTE, ROBUST, SQUARED
from ..rendering.render import rasteriser_of
from ..rendering.viewport import Viewport
from ..scene.scene import Scene
from .targets import Targets

MEASURES = {
    **dict.fromkeys(("color", "normal"), SQUARED),
    **dict.fromkeys(("color_l1", "normal_l1"), ABSOLUTE),
    "color_robust": ROBUST,
}


class Fusion:
    """Gives the same terms as `image_loss`, already weighted."""

    def __init__(self, scene: Scene, targets: Targets, weights: Mapping[str, float]) -> None:
        self._scene, self._views = scene, torch.arange(len(scene.cameras), device=scene.device)
        images = {LOSS_TARGETS[name]: targets.images[LOSS_TARGETS[name]] for name in weights}
        self._windows, nothing = (
            target_windows(list(images.values())),
            torch.empty(0, device=scene.device),
        )

        def weighted(name: str | None) -> Tensor:
            """For each view, the weight of one number."""
            if name is None:
                return self._views * 0.0
            image, known = images[LOSS_TARGETS[name]], targets.known.get(LOSS_TARGETS[name], 1)
            return image.new_full((len(image),), weights[name] / image.numel()) * known

        painted: list[str | None] = [name for name in weights if name != "mask"]
        masks = ["mask" if "mask" in weights else None, *[None] * len(painted)]
        self._names = list(zip(painted or [None], masks, strict=False))
        self._matches = [
            Match(
                nothing if name is None else images[LOSS_TARGETS[name]],
                nothing if mask is None else images[mask],
                torch.stack([weighted(name), weighted(mask)], dim=1),
                MEASURES.get(name or "", SQUARED),
                targets.images.get("trust", nothing),
            )
            for name, mask in self._names
        ]

    @classmethod
    def of(cls, scene: Scene, targets: Targets, weights: Mapping[str, float]) -> Self | None:
        """None if these losses, or these cameras, need whole images."""
        lit = scene.settings.shading == "lit" and any(name.startswith("color") for name in weights)
        plain = all(
            (camera.width, camera.height, camera.lens) == (scene.width, scene.height, None)
            for camera in scene.cameras
        )
        built_in = weights and weights.keys() <= {*MEASURES, "mask"}
        if scene.settings.renderer != "raster" or lit or not plain or not built_in:
            return None
        # A kernel takes an array of one number for an empty one.
        single = any(image.numel() == 1 for image in targets.images.values())
        return None if single else cls(scene, targets, weights)

    def __call__(self, viewport: Viewport, views: list[int] | None) -> dict[str, Tensor]:
        scene, rasteriser = self._scene, rasteriser_of(self._scene)
        numbers, windows = (
            own if views is None else own[views] for own in (self._views, self._windows)
        )
        share = len(scene.cameras) / len(views or scene.cameras)
        pairs = [
            (
                rasteriser.surface(scene, LOSS_TARGETS[name] if name else "mask"),
                match if views is None else match._replace(weights=match.weights * share),
            )
            for (name, _), match in zip(self._names, self._matches, strict=True)
        ]
        parts = compared(rasteriser.geometry(scene, viewport), pairs, numbers, windows)
        names = [name for pair in self._names for name in pair]
        if names[0] is None:  # The mask's is the only term, but the first has the gradient.
            return {"mask": parts[0] + parts[1]}
        return {name: part for name, part in zip(names, parts, strict=True) if name}
