"""Targets: the images and keypoints that a scene's views should show."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, pad

from ..rendering.viewport import Box

KINDS = ("color", "mask", "depth", "normal")


@dataclass(frozen=True)
class Picture:
    """The target images of one view, at its own size. Any of them may be missing."""

    color: Tensor | None = None
    """(H, W, 3), linear. Unless it is `premultiplied`, it still has its background."""
    mask: Tensor | None = None
    """(H, W): the share of each pixel that any object covers."""
    depth: Tensor | None = None
    """(H, W): camera z in world units, and 0 where there is no measurement."""
    normal: Tensor | None = None
    """(H, W, 3): world-space normals, premultiplied by the mask."""
    masks: dict[str, Tensor] = field(default_factory=dict)
    """By object, the (H, W) mask of its visible part."""
    premultiplied: bool = False
    """Whether the colour is premultiplied by the mask, with no background behind it."""
    ignore: Tensor | None = None
    """(H, W): 1 where the pixel says nothing, and 0 elsewhere. Masks, depth and normals are 0 at
    such a pixel, and the colour is whatever the photo has."""
    backdrop: Tensor | None = None
    """(3,): the colour of the border of a photo without a mask, if that is plain and not black."""

    def ignoring(self, ignore: Tensor) -> Self:
        """A copy in which the pixels that are 1 in (H, W) `ignore` say nothing."""
        usable = 1 - ignore
        kinds = KINDS if self.premultiplied else ("mask", "depth", "normal")
        images: dict[str, Any] = {
            kind: _times(image, usable)
            for kind in kinds
            if (image := getattr(self, kind)) is not None
        }
        masks = {name: mask * usable for name, mask in self.masks.items()}
        return replace(self, **images, masks=masks, ignore=ignore)

    @property
    def images(self) -> dict[str, Tensor]:
        """What a render should equal, by kind. Colour that is masked or ignored is black."""
        images = {kind: image for kind in KINDS if (image := getattr(self, kind)) is not None}
        if self.color is not None and self.mask is not None and not self.premultiplied:
            # An edge pixel is mixed with the background already, so scaling it would darken it
            # twice. Premultiplied colour cannot exceed coverage: cap it there instead.
            mask = self.mask[..., None]
            images["color"] = torch.where(mask < 1, self.color.minimum(mask), self.color)
        elif self.color is not None and self.ignore is not None:
            images["color"] = _times(self.color, 1 - self.ignore)
        return images

    def cropped(self, box: Box, width: int, height: int) -> Self:
        """A box of whole pixels, which may reach beyond the picture, resampled."""
        left, top, across, down = map(round, box)

        def crop(image: Tensor) -> Tensor:
            planes = image.reshape(*image.shape[:2], -1).permute(2, 0, 1)[None]
            beyond = left + across - image.shape[1], top + down - image.shape[0]
            planes = pad(planes, (-left, beyond[0], -top, beyond[1]))
            if (across, down) != (width, height):
                planes = interpolate(planes, (height, width), mode="bilinear", antialias=True)
            return planes[0].permute(1, 2, 0).reshape(height, width, *image.shape[2:])

        kinds = *KINDS, "ignore"
        images = {kind: image for kind in kinds if (image := getattr(self, kind)) is not None}
        masks = {name: crop(mask) for name, mask in self.masks.items()}
        return replace(self, **_resampled(images, crop), masks=masks)


def _times(image: Tensor, factors: Tensor) -> Tensor:
    """An image, with or without an axis of channels, times a factor for each pixel."""
    return image * (factors if image.ndim == factors.ndim else factors[..., None])


def _resampled(images: dict[str, Tensor], resample: Callable[[Tensor], Tensor]) -> dict[str, Any]:
    """Each image through a linear filter. Depth is averaged over the pixels that have one."""
    made = {kind: resample(image) for kind, image in images.items()}
    if "depth" in made:
        made["depth"] = made["depth"] / resample((images["depth"] > 0).float()).clamp_min(1e-6)
    return made


def _zeros(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """NumPy's zeros take no memory until they are written, and much of a target never is."""
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, np.float32))
    return torch.zeros(shape, device=device)


class Keypoints(NamedTuple):
    """Where some vertices of one object should be seen in one view."""

    view: int
    vertices: Tensor
    """(n,): rows of the object's vertices."""
    pixels: Tensor
    """(n, 2), at the cameras' full size."""


@dataclass(frozen=True)
class Targets:
    """The targets of all views, stacked as a `Rendering`'s images are."""

    images: dict[str, Tensor]
    """Any of `color`, `mask`, `depth` and `normal`."""
    known: dict[str, Tensor] = field(default_factory=dict)
    """For an image that only some views have: (views,), 1 for those and 0 for the rest."""
    keypoints: dict[str, list[Keypoints]] = field(default_factory=dict)
    """By object."""
    pixel_weights: Tensor | None = None
    """(views, H, W): what each pixel's error in colour or normal is multiplied by, before the loss
    squares it or takes its magnitude."""
    usable: Tensor | None = None
    """(views, H, W): the share of each pixel that is not ignored. It multiplies every error."""
    backdrops: Tensor | None = None
    """(views, 3): the colour to put each view's render over. None is black for all."""

    @classmethod
    def stacked(cls, pictures: Iterable[Picture], count: int, width: int, height: int) -> Self:
        """Each picture in the top left corner of one canvas."""
        images: dict[str, Tensor] = {}
        known: dict[str, Tensor] = {}
        usable = backdrops = None
        for view, picture in enumerate(pictures):
            for kind, image in picture.images.items():
                if kind not in images:
                    images[kind] = _zeros((count, height, width, *image.shape[2:]), image.device)
                    known[kind] = image.new_zeros(count)
                if len(rows := image.flatten(1).any(1).nonzero()):
                    used = slice(int(rows[0]), int(rows[-1]) + 1)
                    images[kind][view, used, : image.shape[1]] = image[used]
                known[kind][view] = 1
            if (ignore := picture.ignore) is not None:
                usable = ignore.new_ones(count, height, width) if usable is None else usable
                usable[view, : ignore.shape[0], : ignore.shape[1]] -= ignore
            if picture.backdrop is not None and picture.color is not None:
                backdrops = picture.color.new_zeros(count, 3) if backdrops is None else backdrops
                backdrops[view] = picture.backdrop
                # Beyond a smaller view's frame the render is empty, and so shows the backdrop.
                images["color"][view, picture.color.shape[0] :] = picture.backdrop
                images["color"][view, :, picture.color.shape[1] :] = picture.backdrop
        known = {kind: views for kind, views in known.items() if not views.all()}
        return cls(images, known, usable=usable, backdrops=backdrops)

    def resized(self, width: int, height: int) -> Self:
        """The targets at another size, by area averages over the pixels that are not ignored."""

        def pooled(image: Tensor) -> Tensor:
            planes = image.reshape(*image.shape[:3], -1).permute(0, 3, 1, 2)
            small = adaptive_avg_pool2d(planes, (height, width)).permute(0, 2, 3, 1)
            return small.reshape(len(image), height, width, *image.shape[3:]).contiguous()

        weights = None if self.pixel_weights is None else pooled(self.pixel_weights)
        images = _resampled(self.images, pooled)
        usable = None if self.usable is None else pooled(self.usable)
        if usable is not None:
            for kind in images.keys() - {"depth"}:
                images[kind] = _times(images[kind], 1 / usable.clamp_min(1e-6))
        return replace(self, images=images, pixel_weights=weights, usable=usable)

    def of(self, views: list[int] | None) -> Self:
        """The targets of some views, or of all for None."""
        if views is None:
            return self
        images = {kind: image[views] for kind, image in self.images.items()}
        known = {kind: flags[views] for kind, flags in self.known.items()}
        by_view: dict[str, Any] = {
            name: tensor[views]
            for name in ("pixel_weights", "usable", "backdrops")
            if (tensor := getattr(self, name)) is not None
        }
        return replace(self, images=images, known=known, **by_view)

    def error_weights(self, kind: str) -> Tensor | None:
        """The (views, H, W) factors on each pixel's error in one kind of image. None is all 1."""
        if kind not in ("color", "normal") or self.pixel_weights is None:
            return self.usable
        return self.pixel_weights if self.usable is None else self.pixel_weights * self.usable

    def where_known(self, name: str, image: Tensor) -> Tensor:
        """An image, zeroed like its target in the views that lack one and in ignored pixels."""
        if self.usable is not None:
            image = _times(image, self.usable > 0)
        if name not in self.known:
            return image
        return image * self.known[name].view(-1, *[1] * (image.ndim - 1))
