"""One view's colour, depth and mask, prepared for sampling at any number of points."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.nn.functional import avg_pool2d, grid_sample

from ...objectives.backgrounds import foreground, is_plain
from ...objectives.targets import Picture
from ...scene.camera import Camera

MAX_FIELD_SIZE = 640
"""The rough limit on the side of a distance field, in texels: twice the finest render's size."""
MASK_POINTS = 400
"""How many mask pixels test whether a hypothesis covers the mask. Each stands for 0.25% of it."""


class Sampler:
    """Bilinear look-ups, by the photo's pixel coordinates, in a (C, H, W) image.

    The image may be a reduced crop: each of its texels is `step` pixels wide, and the first begins
    at the pixel `corner`, as (x, y).
    """

    def __init__(self, values: Tensor, step: int = 1, corner: tuple[int, int] = (0, 0)) -> None:
        self.values, self.step = values, step
        self._scale = 2 / (step * values.new_tensor([values.shape[2], values.shape[1]]))
        self._shift = (0.5 - values.new_tensor(corner)) * self._scale - 1

    def __call__(self, pixels: Tensor) -> Tensor:
        """Return the (..., C) values at (..., 2) pixels. Outside the image, its border repeats."""
        grid = torch.addcmul(self._shift, pixels, self._scale).view(1, 1, -1, 2)
        found = grid_sample(self.values[None], grid, padding_mode="border", align_corners=False)
        return found[0, :, 0].T.reshape(*pixels.shape[:-1], -1)

    def distance_outside(self, pixels: Tensor) -> Tensor:
        """Return the (...,) distances in pixels from (..., 2) pixels to the image, or 0 within."""
        grid = torch.addcmul(self._shift, pixels, self._scale)
        return torch.hypot(*((grid.abs() - 1).clamp_min(0) / self._scale).unbind(-1))

    def depth(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return (...,) depths and validity flags, from channels of premultiplied depth and weight.

        Dividing by the interpolated weight keeps holes from bleeding into their neighbours.
        """
        premultiplied, weight = self(pixels).unbind(-1)
        return premultiplied / weight.clamp_min(1e-6), weight > 0.5


class Photo:
    """What one view shows of the object `name`. Any of `color`, `depth` and `mask` may be None.

    `alone` says that the scene has no other object, so that a mask of everything is a mask of it.
    `keypoints` holds (n, 3) points of the object's model, and the (n, 2) pixels that show them.
    """

    def __init__(
        self,
        camera: Camera,
        picture: Picture,
        name: str,
        alone: bool,
        keypoints: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        self.camera, self.keypoints = camera, keypoints
        self.eye = -camera.t.to(camera.R) @ camera.R
        """The camera's (3,) position in the world, in scene units."""
        self._ignore = picture.ignore
        self._ignored = None
        known: Tensor | bool = True
        if picture.ignore is not None:
            known = picture.ignore < 0.5
            self._ignored = Sampler((~known).float()[None])
            picture = _filled(picture, known)
        self.mask = picture.masks.get(name, None if picture.masks else picture.mask)
        """The (H, W) coverage of the visible part, from 0 to 1."""
        self._inside = None if self.mask is None else (self.mask > 0.5) & known
        self.mask_area = 0 if self._inside is None else int(self._inside.sum())
        """The number of pixels in the mask that are not ignored."""
        self.has_instance_mask = self.mask is not None and (alone or name in picture.masks)
        """Whether the mask is of this object only, rather than of several together."""
        self.color = picture.color
        """The (H, W, 3) linear RGB image."""
        has_cue = any(cue is not None for cue in (self.color, picture.depth, keypoints))
        self.shows_object = has_cue if self.mask is None else self.mask_area > 0
        self.depth_map = None
        """The measured depth along z in scene units, for `Sampler.depth`."""
        if picture.depth is not None:
            self.depth_map = Sampler(torch.stack([picture.depth, (picture.depth > 0).float()]))
        self.occluders: Sampler | None = None
        """The rendered depth of the scene's other objects, likewise. The solver sets it."""
        self._pyramid = [] if self.color is None else [Sampler(self.color.permute(2, 0, 1))]

    def segmented(self, size: int = 160, tolerance: float = 0.1) -> "Photo | None":
        """Return a copy with a rough mask of what differs from a plain background, if it has one.

        The mask may take in shadows and other objects, so it only proposes hypotheses. The photo
        is first averaged down to about `size` pixels, which removes its noise. A difference in
        sRGB up to `tolerance`, on a scale from 0 to 1, counts as shading on the background.
        """
        if self.color is None:
            return None
        step = max(2, max(self.color.shape[:2]) // size)
        small = avg_pool2d(self.color.permute(2, 0, 1), step, ceil_mode=True).permute(1, 2, 0)
        if not is_plain(small, tolerance):
            return None
        mask = foreground(small, tolerance).repeat_interleave(step, 0)
        mask = mask.repeat_interleave(step, 1)[: len(self.color), : self.camera.width]
        copy = Photo(
            self.camera, Picture(self.color, mask, ignore=self._ignore), "", True, self.keypoints
        )
        copy.depth_map = self.depth_map
        return copy if copy.shows_object else None

    def contains(self, pixels: Tensor) -> Tensor:
        """Return (...,) flags for the (..., 2) pixels that lie within the photo."""
        x, y = pixels.unbind(-1)
        return (x > 0) & (y > 0) & (x < self.camera.width - 1) & (y < self.camera.height - 1)

    def ignores(self, pixels: Tensor) -> Tensor:
        """Return (...,) flags for the (..., 2) pixels that say nothing."""
        if self._ignored is None:
            return pixels.new_zeros(pixels.shape[:-1], dtype=torch.bool)
        return self._ignored(pixels)[..., 0] > 0.5

    def colors(self, pixels: Tensor, footprint: float, mip_bias: float = -0.25) -> Tensor:
        """Return (..., 3) linear RGB at (..., 2) pixels, averaged over about `footprint` pixels.

        `mip_bias` is added to the pyramid's level before rounding, and favours the sharper level.
        """
        level = max(0, round(math.log2(max(footprint, 1e-3)) + mip_bias))
        while len(self._pyramid) <= level:
            last = self._pyramid[-1]
            self._pyramid.append(Sampler(avg_pool2d(last.values, 2, ceil_mode=True), 2 * last.step))
        return self._pyramid[level](pixels)

    def signed_distance(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distance from (..., 2) pixels to the mask's outline, and its gradient.

        The (...,) distance is in pixels, and negative inside. The (..., 2) gradient is smoothed.
        """
        found = self._distance_field(pixels)
        return found[..., 0] + self._distance_field.distance_outside(pixels), found[..., 1:]

    @cached_property
    def mask_pixels(self) -> Tensor:
        """(MASK_POINTS, 2) pixels spread evenly over the part of the mask that is not ignored."""
        assert self._inside is not None
        inside = self._inside.nonzero().flip(1)
        return inside[stratified_indices(len(inside), MASK_POINTS, inside.device)].float()

    @cached_property
    def mask_rays(self) -> Tensor:
        """The (MASK_POINTS, 3) rays through `mask_pixels`, in the camera frame with z = 1."""
        return self.camera.rays(self.mask_pixels)

    @cached_property
    def _distance_field(self) -> Sampler:
        """The mask's signed distance and its gradient in x and y, over a crop round the mask."""
        assert self.mask is not None
        rows, columns = ((self.mask > 0.5).any(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
        extent = max(rows[-1] - rows[0], columns[-1] - columns[0]) + 1
        # A quarter of the extent is added on each side, which makes the crop 1.5 extents wide.
        margin = extent // 4 + 4
        step = math.ceil(1.5 * extent / MAX_FIELD_SIZE)
        top, left = max(rows[0] - margin, 0), max(columns[0] - margin, 0)
        crop = self.mask[None, top : rows[-1] + margin, left : columns[-1] + margin]
        coverage = avg_pool2d(crop, step, ceil_mode=True)[0].cpu().numpy()
        # A mask that is thinner than a texel keeps its most covered texels.
        inside = coverage > min(0.5, 0.99 * coverage.max())
        if inside.all():  # The object fills the photo, which then shows no outline.
            signed = np.full(coverage.shape, -float(extent))
        else:
            signed = distance_transform_edt(~inside) - distance_transform_edt(inside)
            # The outline runs between texel centres. Beside it, coverage places it more finely.
            signed = np.where(abs(signed) <= 1, 0.5 - coverage, signed - 0.5 * np.sign(signed))
        field = torch.from_numpy(signed).to(self.mask)[None]
        # Unsmoothed, the gradient would follow the staircase of the mask's pixels.
        smooth = avg_pool2d(field, 5, stride=1, padding=2, count_include_pad=False)[0]
        down, across = torch.gradient(smooth)
        return Sampler(torch.stack([field[0] * step, across, down]), step, (left, top))


def _filled(picture: Picture, known: Tensor) -> Picture:
    """Return a picture in which each pixel that is not `known` repeats the nearest one that is.

    No blur, pyramid or distance field can then take in what was there, or find an edge at its
    border. A picture with no known pixel has no images left.
    """
    if not known.any():
        return Picture()
    unknown = ~known.cpu().numpy()
    nearest = distance_transform_edt(unknown, return_distances=False, return_indices=True)
    rows, columns = torch.from_numpy(nearest).to(known.device, torch.long)
    images = {kind: getattr(picture, kind) for kind in ("color", "mask", "depth")}
    filled = {kind: image[rows, columns] for kind, image in images.items() if image is not None}
    masks = {name: mask[rows, columns] for name, mask in picture.masks.items()}
    return replace(picture, **filled, masks=masks)


def stratified_indices(totals: Tensor | int, count: int, device: torch.device) -> Tensor:
    """Return (..., count) indices below each of the (...,) totals, one from each equal stratum.

    They are jittered by the golden ratio, so that they do not fall into step with rows of pixels.
    """
    strata = torch.arange(count, device=device)
    fractions = (strata + strata * 0.6180339887 % 1) / count
    return (fractions * torch.as_tensor(totals, device=device)[..., None] * (1 - 1e-6)).long()
