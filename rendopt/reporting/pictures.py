"""Lays renders and targets out as labelled sheets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d

from ..formats.images import to_bytes, to_srgb
from ..objectives.targets import Picture
from ..rendering.protocol import Rendering

PAGE = (22, 24, 29)
TEXT = (226, 229, 236)
BACKDROP = (0.024, 0.027, 0.036)
"""Linear. Lighter than the page, so that a black object shows."""
OUTLINE = (255, 89, 137)
HEAT = ((0.0, 0.0, 0.0), (0.33, 0.07, 0.45), (0.85, 0.27, 0.25), (1.0, 0.75, 0.2), (1.0, 1.0, 0.85))
GAP, LINE = 6, 28

Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class Comparison:
    """Some views of a render and its target, as premultiplied linear RGBA on the CPU."""

    target: Tensor
    render: Tensor
    """Each shows colour if its target has any, else normals, depth or the mask."""
    error: Tensor | None = None
    """(views, H, W), for photos whose colours the render does not try to match."""

    @classmethod
    def of(cls, rendering: Rendering, pictures: Sequence[Picture]) -> Self:
        pairs = [_pair(rendering, row, picture.images) for row, picture in enumerate(pictures)]
        return cls(*(torch.stack(images).cpu() for images in zip(*pairs, strict=True)))

    @classmethod
    def over_photos(cls, rendering: Rendering, pictures: Sequence[Picture], size: float) -> Self:
        """The whole photos, and the error in depth, as a share of `size`, or else in the masks."""
        targets, errors = [], []
        for row, picture in enumerate(pictures):
            mask, masks = rendering.mask[row], [picture.mask, *picture.masks.values()]
            if picture.color is None or picture.clear:
                targets.append(_pair(rendering, row, picture.images)[0])
            else:
                targets.append(_rgba(picture.color, torch.ones_like(mask)))
            error = torch.zeros_like(mask)
            if given := [own for own in masks if own is not None]:
                error = 0.5 * (mask - torch.stack(given).amax(0)).abs()
            elif picture.depth is None:
                error = mask * _off_color(rendering.color[row], targets[-1][..., :3], mask)
            if picture.depth is not None:
                off = (rendering.depth[row] - picture.depth).abs() * mask * (picture.depth > 0)
                error = error.maximum((5 * off / size).square().clamp_max(0.5))
            errors.append(error)
        render = torch.cat([rendering.color, rendering.mask[..., None]], dim=-1)
        return cls(torch.stack(targets).cpu(), render.cpu(), torch.stack(errors).cpu())

    def panels(self) -> dict[str, Bytes]:
        if self.error is None:
            gaps = np.abs(self.render.numpy() - self.target.numpy())
            error, render = reduce(np.maximum, np.moveaxis(gaps, -1, 0)), shown(self.render)
        else:
            error, render = self.error.numpy(), self.overlay()
        return {"target": shown(self.target), "render": render, "difference": _heat(error)}

    def overlay(self) -> Bytes:
        """The render, half transparent and outlined, over the target."""
        mixed = shown(self.render / 2 + self.target * (1 - self.render[..., 3:] / 2))
        inside = (self.render[..., 3] > 0.5).float()
        mixed[(max_pool2d(inside, 3, stride=1, padding=1) > inside).numpy()] = OUTLINE
        return mixed


def _off_color(color: Tensor, photo: Tensor, mask: Tensor) -> Tensor:
    """The squared difference, once both have the same mean colour on the object."""
    gain = (photo * mask[..., None]).sum((0, 1)) / color.sum((0, 1)).clamp_min(1e-6)
    return (to_srgb(color * gain) - to_srgb(photo)).square().mean(-1)


def sheet(panels: Mapping[str, Bytes], caption: str) -> Image.Image:
    """A titled column for each (views, H, W, 3) panel, a row for each view, and a caption."""
    views, height, width, _ = next(iter(panels.values())).shape
    size = GAP + len(panels) * (width + GAP), 2 * LINE + views * (height + GAP) - GAP
    page = Image.new("RGB", size, PAGE)
    draw = ImageDraw.Draw(page)
    for column, (title, images) in enumerate(panels.items()):
        left = GAP + column * (width + GAP)
        draw.text((left + width / 2, LINE / 2), title, TEXT, _font(), anchor="mm")
        for row, pixels in enumerate(images):
            page.paste(Image.fromarray(pixels), (left, LINE + row * (height + GAP)))
    draw.text((2 * GAP, size[1] - LINE / 2), caption, TEXT, _font(), anchor="lm")
    return page


def _pair(rendering: Rendering, row: int, has: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    mask = rendering.mask[row]
    if "color" not in has and "normal" in has:
        target, own = has["mask"], rendering.normal[row]
        return _rgba((has["normal"] + target[..., None]) / 2, target), _rgba(
            (own + mask[..., None]) / 2, mask
        )
    if "color" in has:
        if "mask" not in has:  # An image without a mask is compared with a render on black.
            return _rgba(has["color"], mask * 0 + 1), _rgba(rendering.color[row], mask * 0 + 1)
        return _rgba(has["color"], has["mask"]), _rgba(rendering.color[row], mask)
    if "depth" in has and (measured := has["depth"] > 0).any():
        depths = has["depth"][measured]
        near, far = depths.min(), (2 * depths.median() - depths.min()).minimum(depths.max())

        def grey(depth: Tensor, coverage: Tensor) -> Tensor:
            closeness = 0.8 - 0.7 * (depth - near) / (far - near).clamp_min(1e-3 * far)
            return _rgba((closeness.clamp(0, 1) * coverage)[..., None], coverage)

        return grey(has["depth"], measured.float()), grey(rendering.depth[row], mask)
    target = has.get("mask", mask * 0)
    return _rgba(0.8 * target[..., None], target), _rgba(0.8 * mask[..., None], mask)


def _rgba(color: Tensor, mask: Tensor) -> Tensor:
    return torch.cat([color.expand(*mask.shape, 3), mask[..., None]], dim=-1)


def shown(rgba: Tensor) -> Bytes:
    """sRGB over the backdrop. In NumPy, since torch's threads would compete with the fit's."""
    *colors, alpha = np.moveaxis(rgba.numpy(), -1, 0)
    planes = (color + (1 - alpha) * behind for color, behind in zip(colors, BACKDROP, strict=True))
    return np.stack([_srgb().take(_levels(plane, len(_srgb()))) for plane in planes], axis=-1)


def _heat(error: NDArray[np.float32]) -> Bytes:
    """One fixed scale for all frames. The square root lets small errors show."""
    return _ramp().take(_levels(np.sqrt(error), len(_ramp())), axis=0)


def _levels(values: NDArray[np.float32], count: int) -> NDArray[np.intp]:
    return np.asarray(np.fmin(np.fmax(values * (count - 1) + 0.5, 0), count - 1), np.intp)


@cache
def _srgb() -> Bytes:
    return to_bytes(to_srgb(torch.linspace(0, 1, 8192)))


@cache
def _ramp() -> Bytes:
    ramp = interpolate(torch.tensor(HEAT).T[None], 256, mode="linear", align_corners=True)
    return to_bytes(ramp[0].T.contiguous())


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size=16)
