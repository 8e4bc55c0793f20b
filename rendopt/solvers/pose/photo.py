"""One view's pictures, prepared so that any number of points can look themselves up in them."""

import math
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

from ...objectives.backgrounds import foreground, is_plain
from ...objectives.targets import Picture
from ...scene.camera import Camera

LARGEST_FIELD = 640
"""The side of a mask's distance field. A larger mask is averaged down to about this."""
MASK_RAYS = 400
PLAIN = 0.1


class Layer:
    """(C, H, W) values on pixels `step` times the photo's, whose first starts at `corner`."""

    def __init__(self, values: Tensor, step: int = 1, corner: tuple[int, int] = (0, 0)) -> None:
        self.values, self.step = values[None], step
        self._scale = 2 / (step * values.new_tensor([values.shape[2], values.shape[1]]))
        self._shift = (0.5 - values.new_tensor(corner)) * self._scale - 1

    def __call__(self, pixels: Tensor) -> Tensor:
        """(..., C) values at (..., 2) pixels of the photo. The border goes on for ever."""
        grid = torch.addcmul(self._shift, pixels, self._scale).view(1, 1, -1, 2)
        found = grid_sample(self.values, grid, padding_mode="border", align_corners=False)
        return found[0, :, 0].T.reshape(*pixels.shape[:-1], -1)

    def beyond(self, pixels: Tensor) -> Tensor:
        """(...,): how far pixels lie outside the layer."""
        grid = torch.addcmul(self._shift, pixels, self._scale)
        return torch.hypot(*((grid.abs() - 1).clamp_min(0) / self._scale).unbind(-1))


class Photo:
    def __init__(self, camera: Camera, picture: Picture, name: str, alone: bool) -> None:
        """Args:
        name: The object that is looked for.
        alone: Whether it is the scene's only one, so that a mask of everything is its own.
        """
        self.camera = camera
        self.mask = picture.masks.get(name, None if picture.masks else picture.mask)
        self.own_mask = self.mask is not None and (alone or name in picture.masks)
        self.color = picture.color
        there = self.color is not None or picture.depth is not None
        self.shows_it = there if self.mask is None else bool((self.mask > 0.5).any())
        self.depth = None
        if picture.depth is not None:
            self.depth = Layer(torch.stack([picture.depth, (picture.depth > 0).float()]))
        self.others: Layer | None = None
        """The other objects' premultiplied depth and their coverage."""
        self._colors: list[Layer] = []

    def against_plain_background(self) -> "Photo | None":
        """A rough mask of all that stands out, if the photo's border has one colour."""
        if self.color is None:
            return None
        step = max(2, max(self.color.shape[:2]) // 160)
        small = avg_pool2d(self.color.permute(2, 0, 1), step, ceil_mode=True).permute(1, 2, 0)
        if not is_plain(small, PLAIN) or not (mask := foreground(small, PLAIN)).any():
            return None
        mask = mask.repeat_interleave(step, 0).repeat_interleave(step, 1)
        rough = Photo(
            self.camera, Picture(mask=mask[: len(self.color), : self.camera.width]), "", True
        )
        rough.depth, rough.color = self.depth, self.color
        return rough

    def holds(self, pixels: Tensor) -> Tensor:
        x, y = pixels.unbind(-1)
        return (x > 0) & (y > 0) & (x < self.camera.width - 1) & (y < self.camera.height - 1)

    def colors(self, pixels: Tensor, spacing: float) -> Tensor:
        """Linear colour, averaged over about `spacing` pixels."""
        assert self.color is not None
        self._colors = self._colors or [Layer(self.color.permute(2, 0, 1))]
        level = max(0, round(math.log2(max(spacing, 1e-3)) - 0.25))
        while len(self._colors) <= level:
            last = self._colors[-1]
            self._colors.append(Layer(avg_pool2d(last.values[0], 2, ceil_mode=True), 2 * last.step))
        return self._colors[level](pixels)

    def distance(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Pixels from the mask's outline, negative inside, and the way in which that grows."""
        found = self._field(pixels)
        return found[..., 0] + self._field.beyond(pixels), found[..., 1:]

    @cached_property
    def mask_pixels(self) -> tuple[Tensor, float]:
        """(n, 2) pixels spread evenly over the mask, and its area."""
        assert self.mask is not None
        inside = (self.mask > 0.5).nonzero().flip(1)
        return inside[spread(len(inside), MASK_RAYS, inside.device)].float(), float(len(inside))

    @cached_property
    def mask_rays(self) -> Tensor:
        return self.camera.rays(self.mask_pixels[0])

    @cached_property
    def _field(self) -> Layer:
        assert self.mask is not None
        rows, columns = ((self.mask > 0.5).any(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
        extent = max(rows[-1] - rows[0], columns[-1] - columns[0]) + 1
        margin, step = extent // 4 + 4, math.ceil(1.5 * extent / LARGEST_FIELD)
        top, left = max(rows[0] - margin, 0), max(columns[0] - margin, 0)
        crop = self.mask[None, top : rows[-1] + margin, left : columns[-1] + margin]
        cover = avg_pool2d(crop, step, ceil_mode=True)[0].cpu().numpy()
        inside = cover > min(0.5, 0.99 * cover.max())
        if inside.all():  # The object fills the frame, which then shows no outline.
            signed = np.full(cover.shape, -float(extent))
        else:
            signed = distance_transform_edt(~inside) - distance_transform_edt(inside)
            signed = np.where(abs(signed) <= 1, 0.5 - cover, signed - 0.5 * np.sign(signed))
        field = torch.from_numpy(signed).to(self.mask)[None]
        smooth = avg_pool2d(field, 5, stride=1, padding=2, count_include_pad=False)[0]
        down, across = torch.gradient(smooth)
        return Layer(torch.stack([field[0] * step, across, down]), step, (left, top))


def spread(counts: Tensor | int, chosen: int, device: torch.device) -> Tensor:
    """(..., chosen) positions below each count, evenly apart but in step with no row of pixels."""
    order = torch.arange(chosen, device=device)
    places = (order + order * 0.6180339887 % 1) / chosen
    return (places * torch.as_tensor(counts, device=device)[..., None] * (1 - 1e-6)).long()


def where_measured(found: Tensor) -> tuple[Tensor, Tensor]:
    """Depths from a layer of premultiplied depth and weight, and whether each is a measurement."""
    return found[..., 0] / found[..., 1].clamp_min(1e-6), found[..., 1] > 0.5
