"""The image losses that the rasteriser can take itself, with no images in between."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Self

import torch
from torch import Tensor

from ..errors import InputError
from ..rendering.capabilities import capabilities
from ..rendering.raster.fused import fused_losses, target_windows
from ..rendering.raster.kernels.image_adjoint import ABSOLUTE, ROBUST, SQUARED, Target
from ..rendering.raster.packing import image_surface
from ..rendering.raster.visibility import Geometry
from ..rendering.viewport import Viewport
from ..scene.scene import Scene
from .loss_names import LOSS_TARGETS
from .targets import Targets

PENALTIES = {
    **dict.fromkeys(("color", "normal"), SQUARED),
    **dict.fromkeys(("color_l1", "normal_l1"), ABSOLUTE),
    "color_robust": ROBUST,
}
"""The kernel's penalty for each loss on colours or normals. That on the mask is always squared."""


class FusedLoss:
    """Takes the same terms as `image_loss`, times their weights, inside the rasteriser.

    The targets may give each pixel a weight w, as a (views, H, W) tensor. It multiplies the pixel's
    residual in colour or normal before the penalty, so a squared error is scaled by w squared and
    an absolute one by abs(w). The mean is still over all pixels, whatever their weights. The mask
    loss is not weighted, and the weights get no gradient. Ignored pixels have a weight of 0.
    """

    def __init__(self, scene: Scene, targets: Targets, weights: Mapping[str, float]) -> None:
        self._scene = scene
        self._views = torch.arange(len(scene.cameras), device=scene.device)
        images = {name: targets.images[LOSS_TARGETS[name]] for name in weights}
        self._windows = target_windows(list(images.values()))
        empty = torch.empty(0, device=scene.device)
        pixel_weights = targets.error_weights("color")
        shape = tuple(next(iter(images.values())).shape[:3])
        if pixel_weights is not None and pixel_weights.shape != shape:
            found = tuple(pixel_weights.shape)
            raise InputError(f"pixel weights must have shape {shape}, not {found}")
        pixel_weights = empty if pixel_weights is None else pixel_weights.to(empty).contiguous()

        def view_weights(name: str) -> Tensor:
            """The (views,) factors that turn sums over each view into the weighted mean."""
            if name not in images:
                return self._views * 0.0
            known = targets.known.get(LOSS_TARGETS[name], 1)
            return empty.new_full(shape[:1], weights[name] / images[name].numel()) * known

        # A shading pass takes one loss on values and one on coverage, where "" stands for none.
        # The mask loss goes with the first pass.
        on_values = [name for name in weights if name != "mask"]
        on_coverage = [name for name in weights if name == "mask"]
        self._names = list(zip_longest(on_values, on_coverage, fillvalue=""))
        self._losses = [
            Target(
                values=images.get(name, empty),
                coverage=images.get(mask, empty),
                view_weights=torch.stack([view_weights(name), view_weights(mask)], dim=1),
                penalty=PENALTIES.get(name, SQUARED),
                pixel_weights=pixel_weights,
                views=self._views,
            )
            for name, mask in self._names
        ]

    @classmethod
    def of(cls, scene: Scene, targets: Targets, weights: Mapping[str, float]) -> Self | None:
        """The fused form of some losses, or None if they, or the cameras, need whole images."""
        lit = scene.settings.shading == "lit" and any(name.startswith("color") for name in weights)
        formats = {(camera.width, camera.height, camera.lens) for camera in scene.cameras}
        plain = formats == {(scene.width, scene.height, None)}
        built_in = weights and weights.keys() <= {*PENALTIES, "mask"}
        if not capabilities(scene.settings.renderer).rasterizes or lit or not plain or not built_in:
            return None
        # The kernel weighs no error in coverage, and puts the render over black.
        on_color = any(LOSS_TARGETS[name] == "color" for name in weights)
        if ("mask" in weights and targets.usable is not None) or (
            on_color and targets.backdrops is not None
        ):
            return None
        # A kernel would take a mask, or weights, of a single pixel for an empty array.
        single = any(image.shape[:3].numel() == 1 for image in targets.images.values())
        return None if single else cls(scene, targets, weights)

    def __call__(self, viewport: Viewport, views: list[int] | None) -> dict[str, Tensor]:
        """The weighted terms for some views, or for all. Only their plain sum has a true gradient.

        The viewport must be that of those views, at the targets' size.
        """
        scene, windows, losses = self._scene, self._windows, self._losses
        if views is not None:
            chosen, windows = self._views[views], windows[views]
            share = len(scene.cameras) / len(views)
            losses = [t._replace(views=chosen, view_weights=t.view_weights * share) for t in losses]
        kinds = [LOSS_TARGETS[name] if name else "mask" for name, _ in self._names]
        passes = list(zip([image_surface(scene, kind) for kind in kinds], losses, strict=True))
        terms = fused_losses(Geometry(scene, viewport), passes, windows)
        names = [name for pair in self._names for name in pair]
        if not names[0]:  # The mask's is the only term, but the first carries the gradient.
            return {"mask": terms[0] + terms[1]}
        return {name: term for name, term in zip(names, terms, strict=True) if name}
