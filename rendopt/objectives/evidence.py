"""Checks whether one view's pictures bear out where a fit ended, object by object."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from .explanation import Explanation
from .filters import box_sum, eroded, local_mean, outline, typical
from .observation import to_tone

DIAMETER = 80
"""About how many pixels the objects span when they are judged. One pixel is then about the least
error that a user would call wrong, and more than the roughness of a usual mask."""
MIN_PIXELS = 12
"""A share of fewer pixels than this is no evidence either way."""
SLACK = 2
"""A pixel within this many of the outline may be on either side of it."""
OUTLINE_PIXELS = 1.0
"""An outline agrees with the picture's within this many pixels."""
MIN_OUTLINE_PIXELS = 0.4
"""Without depth, the outline is all that tells an object's distance. One that spans fewer pixels
than `DIAMETER` must then line up more closely in proportion, down to this."""
ROUGH_OUTLINE_PIXELS = 1.5
"""With depth, a fit cannot make up for a mask that is too wide by coming nearer, and a sensor's own
edges are rough too."""
DEPTH_SHARE = 0.02
"""A depth agrees within this share of the objects' size, or within three times its own noise."""
MAX_DEPTH_SHARE = 0.04
"""But never beyond this share, since the noise that a wrong fit leaves is its own error."""
TONE = 0.06
"""A colour agrees within this difference in tone, which is about 15 levels of an 8-bit image."""
KEYPOINT_SHARE = 0.05
"""A keypoint is met within this share of the extent of its object's keypoints in that view."""
MIN_PATTERN = 0.03
"""A surface whose tone varies less than this over a few pixels has no pattern to line up."""


class Check(NamedTuple):
    """One measure of agreement between a render and a view."""

    agreement: float
    """From 0 to 1."""
    least: float
    """The agreement below which the result is not borne out."""
    failure: str
    """A clause that says what is wrong in that case, with a place for the agreement."""
    shared: bool = False
    """Whether it is a check on all objects together, which cannot tell whose fault it is."""


@dataclass(frozen=True)
class Standard:
    """How closely a fit could have matched its pictures, given what it was free to change."""

    moves: bool
    """Whether geometry or cameras were fitted."""
    may_match: bool
    """Whether nothing in its design keeps it from matching."""
    min_iou: float
    """Unless both hold, its silhouettes need only overlap their masks by this much."""
    exact: bool
    """Whether every pixel's colour could match, as in a render of the same scene."""
    color: bool
    """Whether colour or light was fitted, so that the mean colour must be right."""
    light: bool
    """Whether light was fitted, so that the shading must be right too."""


def checks(
    view: Explanation, own: Tensor, mask: Tensor | None, standard: Standard
) -> Iterator[Check]:
    """The checks that one view allows for one object.

    Args:
        view: The explanation of the view, with colour residuals under the scene's own light.
        own: (H, W), the share of each pixel that shows this object in the render.
        mask: (H, W), the picture's mask of this object alone, if it has one.
    """
    shared = mask is None
    rendered, mask = (view.alpha, view.photo.mask) if shared else (own, mask)
    lining_up = chain(_silhouette_checks(view, own), _surface_checks(view, own))
    if standard.moves and standard.may_match:
        if mask is not None:
            yield from (c._replace(shared=shared) for c in _mask_checks(view, rendered, mask))
        yield from lining_up
    elif standard.moves and mask is None:
        yield from (check._replace(least=check.least / 2) for check in lining_up)
    elif mask is not None:
        # Their intersection over union, but for a pixel's slack, without which no thin part passes.
        both = (box_sum(rendered, 1) > 0) & (box_sum(mask, 1) > 0)
        either = (rendered.maximum(mask) > 0.5) & (view.photo.hidden < 0.5)
        yield from _share(both, either, standard.min_iou, "it overlaps its mask by only {:.0%}")
    if view.photo.color is not None:
        yield from _color_checks(view, own, standard)


def keypoint_check(pixels: Tensor, errors: Tensor) -> Check | None:
    """A check on the (n, 2) errors of the keypoints at some pixels, unless there are none."""
    if not len(pixels):
        return None
    extent = float((pixels.amax(0) - pixels.amin(0)).norm())
    near = errors.norm(dim=1) < max(KEYPOINT_SHARE * extent, SLACK)
    return Check(float(near.float().mean()), 0.5, "only {:.0%} of its keypoints are met")


def _share(agrees: Tensor, counted: Tensor, least: float, failure: str) -> Iterator[Check]:
    """A check on the share of some (H, W) flagged pixels that agree, if there are enough."""
    if (count := int(counted.sum())) >= MIN_PIXELS:
        yield Check(int((agrees & counted).sum()) / count, least, failure)


def _interior(view: Explanation, coverage: Tensor) -> Tensor:
    """Flags for the pixels that are not hidden, and well inside an (H, W) coverage and any mask."""
    interior = eroded(coverage, 1) & (view.photo.hidden < 0.5)
    return interior if view.photo.mask is None else interior & eroded(view.photo.mask, 1)


def _mask_checks(view: Explanation, rendered: Tensor, mask: Tensor) -> Iterator[Check]:
    """No occluder explains a pixel of a mask, and none makes up nearly all of its outline."""
    shown = view.photo.hidden < 0.5
    covered = box_sum(rendered, SLACK) > 0
    yield from _share(covered, (mask > 0.5) & shown, 0.97, "it covers only {:.0%} of its mask")
    followed = box_sum(outline(rendered).float(), SLACK) > 0
    failure = "it follows only {:.0%} of its mask's outline"
    yield from _share(followed, outline(mask) & eroded(shown.float(), 1), 0.25, failure)


def _silhouette_checks(view: Explanation, own: Tensor) -> Iterator[Check]:
    """An occluder can explain half of an outline, but not that it lies on the background."""
    photo, inside = view.photo, own > 0.5
    on_backdrop = eroded(photo.background, SLACK)
    if photo.mask is None and photo.color is not None:  # It may have the backdrop's own colour.
        on_backdrop = on_backdrop & (view.color_error > TONE**2)
    yield from _share(~on_backdrop, inside, 0.97, "only {:.0%} of it is clear of the background")
    tolerance = OUTLINE_PIXELS * min(1, view.geometry.diameter / DIAMETER)
    tolerance = max(tolerance, MIN_OUTLINE_PIXELS) if photo.depth is None else ROUGH_OUTLINE_PIXELS
    lines_up = view.offset.abs() < tolerance
    failure = "only {:.0%} of its outline lies on one in the pictures"
    yield from _share(lines_up, inside & view.sure_outline, 0.45, failure)


def _surface_checks(view: Explanation, own: Tensor) -> Iterator[Check]:
    photo = view.photo
    interior = _interior(view, own)
    if photo.depth is not None:
        size = view.geometry.diameter * view.geometry.pixel_width
        tolerance = min(max(DEPTH_SHARE * size, 3 * view.depth_noise), MAX_DEPTH_SHARE * size)
        measured = interior & (photo.depth > 0)
        failure = "only {:.0%} of its surface lies at the measured depth"
        yield from _share(view.depth_error.abs() < tolerance, measured, 0.55, failure)
        failure = "the depth map leaves room for only {:.0%} of its surface"
        yield from _share(view.depth_error < 2 * tolerance, measured, 0.93, failure)
        if photo.mask is None and photo.color is None and measured.sum() < MIN_PIXELS <= own.sum():
            yield Check(0.0, 0.5, "no depth is measured where it lies")
    if photo.color is None or interior.sum() < MIN_PIXELS:
        return
    if photo.mask is None and photo.depth is None:
        failure = "only {:.0%} of it has the photo's colours, under any smooth light"
        # Half of it may be hidden. A local mean takes out the sensor's noise.
        error = local_mean(to_tone(view.lit) - to_tone(photo.color), interior.float(), 1)[0]
        yield from _share(error.square().sum(0) < 3 * TONE**2, interior, 0.4, failure)
    # Where its albedo has a pattern, the photo's must rise and fall with that, whatever the light.
    tones = to_tone(torch.stack([view.base, photo.color])).mean(1)
    pattern, seen = tones - local_mean(tones, interior.float(), 3)[0]
    failure = "only {:.0%} of its pattern lines up with the photo's"
    yield from _share(pattern * seen > 0, interior & (pattern.abs() > MIN_PATTERN), 0.62, failure)


def _color_checks(view: Explanation, own: Tensor, standard: Standard) -> Iterator[Check]:
    compared = _interior(view, view.alpha)
    surface, residual = compared & eroded(own, 1), view.terms["color"].residual
    if standard.exact:
        # A local mean lets a texture be filtered a little differently, or a render be noisy.
        agrees = local_mean(residual, compared.float(), 1)[0].abs().amax(0) < TONE
        yield from _share(agrees, surface, 0.9, "only {:.0%} of it has the target's colours")
        # An object that has slipped behind another leaves wrong colours where it should have been.
        elsewhere = int((compared & ~agrees & (box_sum(own, SLACK) == 0)).sum())
        if standard.moves and elsewhere >= MIN_PIXELS:
            area = float(own.sum())
            failure = "the target differs where it does not show"
            yield Check(area / (area + elsewhere), 0.5, failure, shared=True)
    if surface.sum() < MIN_PIXELS:
        return
    if standard.color:
        bias = float(residual[:, surface].median(1).values.abs().max())
        failure = "its mean colour is far from the pictures'"
        yield Check(TONE / (TONE + bias), 0.55, failure)
    if standard.light:
        # The scene's light must explain the photo nearly as well as the best smooth one does.
        fitted = typical(residual.norm(dim=0)[surface])
        best = typical(view.color_error[surface].sqrt())
        failure = "another light would explain its shading far better"
        yield Check(min(1.0, (best + TONE / 2) / (fitted + TONE / 2)), 0.5, failure)
