"""Target images, and the losses that compare a rendering with them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, mse_loss

from ..renderers import Rendering


@dataclass(frozen=True)
class Targets:
    """What the views should show."""

    images: dict[str, Tensor]
    """Any of `color`, `mask`, `depth` and `normal`, shaped as in a `Rendering`."""
    known: dict[str, Tensor] = field(default_factory=dict)
    """For an image that only some views have: (views,), 1 for those and 0 for the rest."""

    def resized(self, width: int, height: int) -> Self:
        """Area averages. Depth is averaged over the pixels that have one."""

        def pooled(image: Tensor) -> Tensor:
            planes = image.reshape(*image.shape[:3], -1).permute(0, 3, 1, 2)
            small = adaptive_avg_pool2d(planes, (height, width)).permute(0, 2, 3, 1)
            return small.reshape(len(image), height, width, *image.shape[3:]).contiguous()

        images = {name: pooled(image) for name, image in self.images.items()}
        if "depth" in images:
            images["depth"] /= pooled((self.images["depth"] > 0).float()).clamp_min(1e-6)
        return type(self)(images, self.known)

    def overlap(self, rendering: Rendering) -> float | None:
        """Intersection over union of the masks, if there are any."""
        if "mask" not in self.images:
            return None
        target, mask = self.images["mask"], self.where_known("mask", rendering.mask)
        union = float(torch.maximum(mask, target).sum())
        return float(torch.minimum(mask, target).sum()) / union if union else None

    def where_known(self, name: str, image: Tensor) -> Tensor:
        """An image, zeroed like its target in the views that lack one."""
        if name not in self.known:
            return image
        return image * self.known[name].view(-1, *[1] * (image.ndim - 1))


def compare(
    rendering: Rendering, targets: Targets, weights: Mapping[str, float], size: float
) -> dict[str, Tensor]:
    """Weighted mean squared errors. Depth is measured in `size`, the scene's diagonal."""
    terms = {}
    for name, weight in weights.items():
        target = targets.images[name]
        if name == "depth":
            # A hole in either image is no measurement, and adds nothing.
            error = (rendering.premultiplied_depth - target * rendering.mask) * (target > 0)
            loss = (error / size).square().mean()
        else:
            loss = mse_loss(targets.where_known(name, getattr(rendering, name)), target)
        terms[name] = weight * loss
    return terms
