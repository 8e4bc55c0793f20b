"""Lays renders and targets out as labelled sheets."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Self

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn.functional import interpolate, max_pool2d

from ..fitting.targets import Targets
from ..formats.images import to_bytes, to_srgb
from ..renderers import Rendering

PAGE = (22, 24, 29)
TEXT = (226, 229, 236)
BACKDROP = (0.024, 0.027, 0.036)
"""Linear. Lighter than the page, so that a black object shows."""
OUTLINE = (1.0, 0.1, 0.25)
HEAT = ((0.0, 0.0, 0.0), (0.33, 0.07, 0.45), (0.85, 0.27, 0.25), (1.0, 0.75, 0.2), (1.0, 1.0, 0.85))
GAP, LINE = 6, 28


@dataclass(frozen=True)
class Comparison:
    """Some views of a render and its target, as premultiplied linear RGBA on the CPU."""

    target: Tensor
    render: Tensor
    """Each shows colour if its target has any, else normals, depth or the mask."""

    @classmethod
    def of(cls, rendering: Rendering, targets: Targets, views: list[int]) -> Self:
        """`rendering` holds just `views`, and `targets` all views, at the same size."""
        pairs = [_pair(rendering, row, targets, view) for row, view in enumerate(views)]
        return cls(*(torch.stack(images).cpu() for images in zip(*pairs, strict=True)))

    def resized(self, width: int, height: int) -> Self:
        def scaled(images: Tensor) -> Tensor:
            planes = images.permute(0, 3, 1, 2)
            return interpolate(planes, (height, width), mode="bilinear", antialias=True).permute(
                0, 2, 3, 1
            )

        return type(self)(scaled(self.target), scaled(self.render))

    def panels(self) -> dict[str, Tensor]:
        error = (self.render - self.target).abs().amax(dim=-1)
        return {
            "target": shown(self.target),
            "render": shown(self.render),
            "difference": _heat(error),
        }

    def overlay(self) -> Tensor:
        """The render, half transparent and outlined, over the target."""
        mixed = self.render / 2 + self.target * (1 - self.render[..., 3:] / 2)
        inside = (self.render[..., 3] > 0.5).float()
        edge = (max_pool2d(inside, 3, stride=1, padding=1) - inside)[..., None]
        return torch.lerp(shown(mixed), to_srgb(torch.tensor(OUTLINE)), edge)


def sheet(panels: Mapping[str, Tensor], caption: str) -> Image.Image:
    """A titled column for each (views, H, W, 3) panel, a row for each view, and a caption."""
    views, height, width, _ = next(iter(panels.values())).shape
    size = GAP + len(panels) * (width + GAP), 2 * LINE + views * (height + GAP) - GAP
    page = Image.new("RGB", size, PAGE)
    draw = ImageDraw.Draw(page)
    for column, (title, images) in enumerate(panels.items()):
        left = GAP + column * (width + GAP)
        draw.text((left + width / 2, LINE / 2), title, TEXT, _font(), anchor="mm")
        for row, pixels in enumerate(to_bytes(images)):
            page.paste(Image.fromarray(pixels), (left, LINE + row * (height + GAP)))
    draw.text((2 * GAP, size[1] - LINE / 2), caption, TEXT, _font(), anchor="lm")
    return page


def _pair(rendering: Rendering, row: int, targets: Targets, view: int) -> tuple[Tensor, Tensor]:
    has = {
        name: image[view]
        for name, image in targets.images.items()
        if name not in targets.known or targets.known[name][view]
    }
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
        near, far = has["depth"][measured].aminmax()

        def grey(depth: Tensor, coverage: Tensor) -> Tensor:
            closeness = 0.8 - 0.7 * (depth - near) / (far - near).clamp_min(1e-3 * far)
            return _rgba((closeness.clamp(0, 1) * coverage)[..., None], coverage)

        return grey(has["depth"], measured.float()), grey(rendering.depth[row], mask)
    target = has.get("mask", mask * 0)
    return _rgba(0.8 * target[..., None], target), _rgba(0.8 * mask[..., None], mask)


def _rgba(color: Tensor, mask: Tensor) -> Tensor:
    return torch.cat([color.expand(*mask.shape, 3), mask[..., None]], dim=-1)


def shown(rgba: Tensor) -> Tensor:
    return to_srgb(rgba[..., :3] + (1 - rgba[..., 3:]) * torch.tensor(BACKDROP))


def _heat(error: Tensor) -> Tensor:
    """One fixed scale for all frames. The square root lets small errors show."""
    ramp = interpolate(torch.tensor(HEAT).T[None], 256, mode="linear", align_corners=True)
    return ramp[0].T[(error.clamp(0, 1).sqrt() * 255).long()]


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size=16)
