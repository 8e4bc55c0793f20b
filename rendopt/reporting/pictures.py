"""Turns renders and their targets into 8-bit panels, and lays panels out as a contact sheet."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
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

SHEET_COLOR = (22, 24, 29)
TEXT_COLOR = (226, 229, 236)
OUTLINE_COLOR = (255, 89, 137)
BACKDROP = (0.024, 0.027, 0.036)
"""The linear colour behind a render. It is lighter than the sheet, so that a black object shows."""
HEAT = ((0.0, 0.0, 0.0), (0.33, 0.07, 0.45), (0.85, 0.27, 0.25), (1.0, 0.75, 0.2), (1.0, 1.0, 0.85))
"""The evenly spaced sRGB stops of the colour map for errors from 0 to 1."""
GAP = 6
"""The pixels between two panels."""
LINE_HEIGHT = 28
"""The height in pixels of the titles above the panels, and of the caption below them."""
MAX_PHOTO_ERROR = 0.5
"""What a wrong mask pixel or a gross depth error counts over a photo: orange on the colour map."""
DEPTH_ERROR_GAIN = 5
"""Scales a depth error, in object sizes, so that a seventh of the size counts as gross."""

_SRGB_TABLE = to_bytes(to_srgb(torch.linspace(0, 1, 8192)))
_HEAT_TABLE = to_bytes(
    interpolate(torch.tensor(HEAT).T[None], 256, mode="linear", align_corners=True)[0].T
)

Pixels = NDArray[np.uint8]
"""8-bit sRGB images, shaped (..., H, W, 3)."""


@dataclass(frozen=True)
class Comparison:
    """A render and its target, each as (views, H, W, 4) premultiplied linear RGBA on the CPU.

    A view shows colour if its target has any, and else normals, depth or the mask.
    """

    target: Tensor
    render: Tensor
    error: Tensor | None = None
    """A (views, H, W) error from 0 to 1 to show in place of the two images' difference."""

    @classmethod
    def of(cls, rendering: Rendering, targets: Sequence[Picture]) -> Self:
        """Compare a rendering with the targets, one for each view, that it should equal."""
        pairs = [_rgba_pair(rendering, view, target) for view, target in enumerate(targets)]
        return cls(*(torch.stack(images).cpu() for images in zip(*pairs, strict=True)))

    @classmethod
    def over_photos(cls, rendering: Rendering, targets: Sequence[Picture], size: float) -> Self:
        """Compare a rendering with unmasked photos, whose colours it does not try to match.

        The error is that of the masks and of the depth, relative to the object's `size` in scene
        units. A photo with neither falls back on colour.
        """
        photos, errors = [], []
        for view, target in enumerate(targets):
            mask = rendering.mask[view]
            if target.color is None or target.premultiplied:
                photos.append(_rgba_pair(rendering, view, target)[0])
            else:
                photos.append(rgba(target.color, torch.ones_like(mask)))
            error = torch.zeros_like(mask)
            if masks := [m for m in (target.mask, *target.masks.values()) if m is not None]:
                error = MAX_PHOTO_ERROR * (mask - torch.stack(masks).amax(0)).abs()
            elif target.depth is None:
                error = mask * _color_error(rendering.color[view], photos[-1][..., :3], mask)
            if target.depth is not None:
                distance = (rendering.depth[view] - target.depth).abs() * mask * (target.depth > 0)
                depth_error = (DEPTH_ERROR_GAIN * distance / size).square()
                error = error.maximum(depth_error.clamp_max(MAX_PHOTO_ERROR))
            errors.append(error if target.ignore is None else error * (1 - target.ignore))
        render = rgba(rendering.color, rendering.mask)
        return cls(torch.stack(photos).cpu(), render.cpu(), torch.stack(errors).cpu())

    def panels(self) -> dict[str, Pixels]:
        """Return the target, the render and a heat map of their difference, by title."""
        if self.error is None:
            difference = np.abs(self.render.numpy() - self.target.numpy())
            error = reduce(np.maximum, np.moveaxis(difference, -1, 0))
        else:
            error = self.error.numpy()
        # The scale is the same in every frame, and the square root lets small errors show.
        heat_map = _look_up(_HEAT_TABLE, np.sqrt(error))
        render = to_display(self.render) if self.error is None else self.overlay()
        return {"target": to_display(self.target), "render": render, "difference": heat_map}

    def overlay(self) -> Pixels:
        """Return the render, half transparent and outlined, composited over the target."""
        pixels = to_display(self.render / 2 + self.target * (1 - self.render[..., 3:] / 2))
        inside = (self.render[..., 3] > 0.5).float()
        pixels[(max_pool2d(inside, 3, stride=1, padding=1) > inside).numpy()] = OUTLINE_COLOR
        return pixels


def sheet(panels: Mapping[str, Pixels], caption: str) -> Image.Image:
    """Lay (views, H, W, 3) panels out: a titled column for each, and a row for each view.

    The image's ``info["panels"]`` is the layout in pixels, as JSON, for cutting them out again.
    """
    views, height, width, _ = next(iter(panels.values())).shape
    size = GAP + len(panels) * (width + GAP), 2 * LINE_HEIGHT + views * (height + GAP) - GAP
    image = Image.new("RGB", size, SHEET_COLOR)
    draw = ImageDraw.Draw(image)
    draw.font = ImageFont.load_default(size=16)
    for column, (title, panel) in enumerate(panels.items()):
        left = GAP + column * (width + GAP)
        draw.text((left + width / 2, LINE_HEIGHT / 2), title, TEXT_COLOR, anchor="mm")
        for row, pixels in enumerate(panel):
            image.paste(Image.fromarray(pixels), (left, LINE_HEIGHT + row * (height + GAP)))
    draw.text((2 * GAP, image.height - LINE_HEIGHT / 2), caption, TEXT_COLOR, anchor="lm")
    layout = {"sheet": size[0], "gap": GAP, "top": LINE_HEIGHT, "width": width, "height": height}
    image.info["panels"] = json.dumps(layout | {"views": views})
    return image


def scaled_size(size: Sequence[float], side: float) -> tuple[int, int]:
    """Scale a width and height, keeping their ratio, so that the longer is `side` pixels."""
    width, height = (max(1, round(length * side / max(size))) for length in size)
    return width, height


def rgba(color: Tensor, alpha: Tensor) -> Tensor:
    """Join (..., 3) colour, or (..., 1) grey, and (...) alpha into (..., 4)."""
    return torch.cat([color.expand(*alpha.shape, 3), alpha[..., None]], dim=-1)


def to_display(image: Tensor) -> Pixels:
    """Composite (..., 4) premultiplied linear RGBA over the backdrop, and encode it as sRGB.

    It works in NumPy, on the CPU, because torch's threads would compete with the fit's.
    """
    *colors, alpha = np.moveaxis(image.numpy(), -1, 0)
    planes = (color + (1 - alpha) * behind for color, behind in zip(colors, BACKDROP, strict=True))
    return np.stack([_look_up(_SRGB_TABLE, plane) for plane in planes], axis=-1)


def _look_up(table: Pixels, values: NDArray[np.float32]) -> Pixels:
    """Map values from 0 to 1 to the nearest entries of a lookup table. NaN takes the first."""
    last = len(table) - 1
    return table.take(np.asarray(np.fmin(np.fmax(values * last + 0.5, 0), last), np.intp), axis=0)


def _color_error(color: Tensor, photo: Tensor, mask: Tensor) -> Tensor:
    """Return the (H, W) squared sRGB error, once the render has the photo's mean in the mask."""
    gain = (photo * mask[..., None]).sum((0, 1)) / color.sum((0, 1)).clamp_min(1e-6)
    return (to_srgb(color * gain) - to_srgb(photo)).square().mean(-1)


def _rgba_pair(rendering: Rendering, view: int, picture: Picture) -> list[Tensor]:
    """Visualise one view's target and render, in that order, in the same way as (H, W, 4)."""
    target = picture.images
    masks = [target.get("mask", torch.zeros_like(rendering.mask[view])), rendering.mask[view]]
    if "color" in target:
        colors = [target["color"], rendering.color[view]]
        if "mask" not in target:  # The render is over the photo's backdrop, or over black.
            if picture.backdrop is not None:
                colors[1] = colors[1] + (1 - masks[1][..., None]) * picture.backdrop
            masks = [torch.ones_like(mask) for mask in masks]
    elif "normal" in target:
        normals = target["normal"], rendering.normal[view]
        colors = [(n + mask[..., None]) / 2 for n, mask in zip(normals, masks, strict=True)]
    elif "depth" in target and (measured := target["depth"] > 0).any():
        masks[0] = measured.float()
        depths = target["depth"], rendering.depth[view]
        greys = (_depth_to_grey(depth, target["depth"][measured]) for depth in depths)
        colors = [(grey * mask)[..., None] for grey, mask in zip(greys, masks, strict=True)]
    else:
        colors = [0.8 * mask[..., None] for mask in masks]
    pair = list(map(rgba, colors, masks))
    if picture.ignore is not None:  # Both are blank there, and so show no difference.
        pair = [image * (1 - picture.ignore[..., None]) for image in pair]
    return pair


def _depth_to_grey(depth: Tensor, measured: Tensor) -> Tensor:
    """Map depth from light (near) to dark (far), over the range of the `measured` depths.

    The range ends as far behind their median as it starts before it, so that a distant
    background does not use it up.
    """
    near = measured.min()
    far = (2 * measured.median() - near).minimum(measured.max())
    return (0.8 - 0.7 * (depth - near) / (far - near).clamp_min(1e-3 * far)).clamp(0, 1)
