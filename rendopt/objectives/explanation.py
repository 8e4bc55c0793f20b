"""Explains a photo by a render: the expectation step of a fit to photos.

Given a render, this estimates everything that the scene does not describe: the light and exposure,
each cue's noise, and which pixels show the object, the background or something in front. The
residuals then come with weights that are inverse variances, so cues add up without further weights.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..geometry.directions import harmonics, unit
from . import filters
from .filters import SIGMA_PER_TYPICAL, box_sum, eroded, local_mean, typical
from .observation import BLACK_LEVEL, Observation, to_tone


@dataclass(frozen=True)
class PhotoOptions:
    """The constants of the model of a photo. Lengths are in the pixels of a pyramid level."""

    free_light: bool = True
    """Whether colour residuals are taken under the smooth light that suits them best. Otherwise
    that light only serves to tell the object from the rest."""
    deformable: bool = False
    """Whether parts of the outline can move on their own. One that lies on known background is
    then wrong, however well the rest of it fits."""
    guided: bool = False
    """Whether keypoints lead the fit. An outline that no mask gives then need not lead it, and is
    weighted as what it may well be: some other edge within its radius, all along a region."""
    outliers: float = 0.15
    """The prior share of an object's pixels that show something else, or that no light explains."""
    degrees_of_freedom: float = 3.0
    """Residuals follow Student's t, whose tails let a pixel that is wrong still pull a little."""
    min_tone_noise: float = 0.004
    """The least noise in tone: about one level of an 8-bit image."""
    min_depth_noise: float = 0.05
    """The least noise in depth, in pixel widths. Render and sensor sample a slope differently."""
    min_outline_noise: float = 0.25
    """The least noise in an outline's position. Rounding it to pixels does this much."""
    max_outline_noise: float = math.inf
    """The most noise that an outline is taken to have. See `likelihood.COARSE_OPTIONS`."""
    outline_correlation: float = 4.0
    """Errors in an outline run this far along it, as the steps of a rounded one do."""
    outline_radius: int = 3
    """Outlines are compared up to this far apart. Further off, they count as just this far."""
    outline_tolerance: float = 3.0
    """An outline that is this many typical offsets from the photo's is probably hidden there."""
    depth_gap: tuple[float, float] = (0.1, 0.2)
    """A depth within three times its noise of the surface belongs to that. These shares of the
    object's diameter bound the gap, lest a fit that is far off take in what hides the object."""
    light_ridge: float = 2e-3
    """The relative ridge penalty on the light's harmonics, which a flat object leaves open."""
    light_iterations: int = 3
    """Each refit of the light leaves out the outliers of the last."""
    regions: int = 6
    """Errors of the model are taken to be independent between so many regions across an object."""
    mask_errors: float = 0.02
    """The probability that a pixel of a mask does not show the object."""


class Render(NamedTuple):
    """One view of a `Rendering` with its channels first, all premultiplied by `alpha`."""

    alpha: Tensor
    color: Tensor | None
    normal: Tensor | None
    depth: Tensor | None

    def window(self, rows: slice, columns: slice) -> "Render":
        return Render(self.alpha[rows, columns], *(_part(x, rows, columns) for x in self[1:]))


def _part(image: Tensor | None, rows: slice, columns: slice) -> Tensor | None:
    return None if image is None else image[..., rows, columns]


class ViewGeometry(NamedTuple):
    """How one view sees the objects."""

    diameter: float
    """Their size, in pixels."""
    pixel_width: float
    """The width of a pixel at their distance, in world units."""
    forward: Tensor
    """(3,): the camera's axis, in world space."""


class Term(NamedTuple):
    """One cue's residuals. Half their weighted squares' sum has the gradient of its likelihood."""

    residual: Tensor
    """(C, H, W), with a gradient: coverage, tone, or world units along the normal."""
    weight: Tensor
    """(H, W): inverse variances, and about 0 for outliers."""
    cost: Tensor
    """The negative log-likelihood, relative to a photo without the object."""


class Explanation:
    """Compares a render with its photo, over the `window` that holds render and foreground.

    All of its images cover just that window.
    """

    def __init__(
        self, photo: Observation, render: Render, geometry: ViewGeometry, options: PhotoOptions
    ) -> None:
        relevant = render.alpha > 0
        if photo.foreground is not None:
            relevant = relevant | (photo.foreground > 0.5)
        nothing = slice(0, 1), slice(0, 1)
        self.window = filters.bounding_box(relevant, options.outline_radius + 1) or nothing
        self.photo = photo = photo.window(*self.window)
        self.render = render.window(*self.window)
        self.geometry, self.options = geometry, options
        self.terms: dict[str, Term] = {}
        self.alpha = self.render.alpha.detach()
        self.visible = 1 - photo.hidden
        """(H, W): how likely it is that nothing hides the object's place."""
        self.surface = (self.alpha > 0.99) * self.visible
        """(H, W): how likely it is that a pixel shows nothing but the rendered surface."""
        if photo.mask is not None:
            self.surface = self.surface * eroded(photo.mask, 1)
        self.block = max(2, round(self.geometry.diameter / self.options.regions))
        self._near = box_sum(self.alpha, 2)
        if self.render.normal is not None:
            self.normal = unit(self._extended(self.render.normal).movedim(0, -1))
        self._segmentations: list[tuple[Tensor, Tensor]] = []
        if photo.mask is not None:
            self._segmentations.append((photo.mask, torch.ones_like(photo.mask)))
        if photo.depth is not None:
            self._add_depth(photo.depth)
        if photo.color is not None:
            self._add_color(photo.color)
        self._add_outline()

    def _extended(self, premultiplied: Tensor) -> Tensor:
        """A rendered value at every covered pixel, and their mean at those up to two beyond."""
        values = premultiplied.detach()
        nearby = box_sum(values, 2) / self._near.clamp_min(1e-6)
        return torch.where(self.alpha > 0, values / self.alpha.clamp_min(1e-6), nearby)

    def _student(self, square: Tensor, sigma: float, dimensions: int) -> tuple[Tensor, Tensor]:
        """The density of residuals with these squared lengths, and their least-squares weight."""
        freedom = self.options.degrees_of_freedom
        power = (freedom + dimensions) / 2
        peak = math.exp(math.lgamma(power) - math.lgamma(freedom / 2))
        peak /= (freedom * math.pi * sigma**2) ** (dimensions / 2)
        closeness = (1 + square / (freedom * sigma**2)).reciprocal()
        return peak * closeness**power, closeness

    def _term(self, residual: Tensor, weight: Tensor, sigma: float, ratio: Tensor) -> Term:
        """A term for (H, W) likelihood ratios of the object over anything else."""
        inflation = filters.variance_inflation(residual.detach() * weight, self.block)
        counted = self.alpha * (1 - self.photo.hidden)
        counted = counted if self.photo.mask is None else counted * eroded(self.photo.mask, 1)
        outliers = self.options.outliers
        cost = -(counted * (outliers + (1 - outliers) * ratio).log()).sum()
        return Term(residual, weight / (sigma**2 * inflation), cost)

    def _add_depth(self, depth: Tensor) -> None:
        """Point-to-plane residuals. Depth behind the surface is background; in front, it hides."""
        assert self.render.depth is not None
        geometry, options = self.geometry, self.options
        measured = depth > 0
        slant = (self.normal @ geometry.forward).abs().clamp_min(0.2)
        behind = depth - self._extended(self.render.depth)
        self.depth_error = behind * slant
        """(H, W): how far the measured point lies behind the surface, along its normal."""
        size = geometry.diameter * geometry.pixel_width
        compared = measured & (self.surface > 0.5)
        # However much an occluder hides, it is no part of the noise while some surface is near.
        unhidden = compared & (behind > -size / 2)
        compared = unhidden if unhidden.sum() > options.outliers * compared.sum() else compared
        noise = SIGMA_PER_TYPICAL * typical(self.depth_error[compared])
        sigma = max(noise, options.min_depth_noise * geometry.pixel_width)
        density, closeness = self._student(self.depth_error.square(), sigma, 1)
        least, most = (share * size for share in options.depth_gap)
        gap = min(max(3 * sigma, least), most) + 2 * geometry.pixel_width / slant
        belongs = (1 + (behind / gap) ** 4).reciprocal()
        in_front = measured * (self._near > 0) * (behind < 0) * (1 - belongs)
        if self.photo.mask is not None:
            in_front = in_front * (1 - self.photo.mask)
        # Where the sensor saw through the surface, no occluder can explain it.
        ratio = torch.where(measured, density * size - (behind > 0) * (1 - belongs) * 0.15, 1)
        rendered = self.render.depth / self.render.alpha.clamp_min(0.5)
        residual = ((rendered - depth) * slant)[None]
        weight = self.surface * measured * closeness * belongs
        self.terms["depth"] = self._term(residual, weight, sigma, ratio)
        self.depth_noise = sigma
        self.visible = self.visible * (1 - in_front)
        self.surface = self.surface * torch.where(measured, belongs, 1)
        if self.photo.mask is None:
            # Beside a hole, only one side of an outline is known, and that would make it swell.
            confidence = measured * (box_sum((~measured).float(), 1) < 1.5)
            self._segmentations.append((belongs * (self._near > 0), confidence))

    def _add_color(self, color: Tensor) -> None:
        assert self.render.color is not None and self.render.normal is not None
        photo, options = self.photo, self.options
        tone = to_tone(color)
        self.base = base = self._extended(self.render.color)
        """(3, H, W): the rendered colour, not premultiplied."""
        clear = self.surface * (1 - photo.background)
        tint, light = _fitted_light(base, self.normal, color, clear, options)
        self.lit = base * tint * (harmonics(self.normal) @ light)
        """(3, H, W): the rendered colour under the light that suits the photo best."""
        self.color_error = (to_tone(self.lit) - tone).square().sum(0)
        sigma = self._tone_noise(self.color_error, clear)
        density, closeness = self._student(self.color_error, sigma, 3)
        other = 1.0 if photo.background_density is None else photo.background_density
        weight = self.surface
        if photo.mask is None:
            belongs = density / (density + other) * (self._near > 0)
            self._segmentations.append(self._matte(color, belongs, sigma))
            weight = weight * belongs.clamp_min(options.outliers)
        predicted = self.render.color / self.render.alpha.clamp_min(0.5)
        if options.free_light:
            normal = unit(self.render.normal.movedim(0, -1) + (self.alpha == 0)[..., None])
            predicted = predicted * tint * (harmonics(normal) @ light)
        residual = to_tone(predicted) - tone
        if not options.free_light:
            square = residual.detach().square().sum(0)
            sigma = self._tone_noise(square, clear)
            density, closeness = self._student(square, sigma, 3)
        self.color_noise = sigma
        self.terms["color"] = self._term(residual, weight * closeness, sigma, density / other)

    def _tone_noise(self, squares: Tensor, weight: Tensor) -> float:
        """The noise of one channel. The length of three is typically 1.37 times that."""
        return max(math.sqrt(typical(squares[weight > 0.5])) / 1.37, self.options.min_tone_noise)

    def _matte(self, color: Tensor, belongs: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
        """The (H, W) share of each pixel that the object covers in the photo, and its confidence.

        Near the edge of the pixels that belong to it, a pixel is a mix of the object's colour and
        that of the nearest pure background, which places the edge to a fraction of a pixel.
        """
        pure = (box_sum(belongs, 1) < 0.5) * (1 - self.photo.hidden)
        behind, support = local_mean(color, pure, 2)
        contrast = self.lit - behind
        mix = ((color - behind) * contrast).sum(0) / contrast.square().sum(0).clamp_min(1e-12)
        step = (to_tone(self.lit) - to_tone(behind)).square().sum(0)
        confidence = torch.where(support > 0, step / (step + (4 * sigma) ** 2), 1)
        return torch.where(support > 0, mix.clamp(0, 1), belongs) * (self._near > 0), confidence

    def _add_outline(self) -> None:
        """Coverage residuals, weighed down where the outline is far off and so probably hidden."""
        photo, options = self.photo, self.options
        confidence = sum((c for _, c in self._segmentations), torch.zeros_like(self.alpha))
        seen = sum(share * c for share, c in self._segmentations) / confidence.clamp_min(1e-6)
        self.confidence = confidence.clamp_max(1) * self.visible
        radius = options.outline_radius
        mismatch = box_sum(self.confidence * (seen - self.alpha), radius)
        self.offset = mismatch / (2 * radius + 1)
        """(H, W): how many pixels the photo's outline lies outside the render's, about here."""
        self.sure_outline = sure = filters.outline(self.alpha) & (box_sum(self.confidence, 1) > 4.5)
        """(H, W) flags for the render's outline, where the photo can tell whether it has one."""
        sigma = max(SIGMA_PER_TYPICAL * typical(self.offset[sure]), options.min_outline_noise)
        inlier = (1 + (self.offset / (options.outline_tolerance * sigma)).square()) ** -2
        # By chance, an offset would be spread evenly over the square that it is measured in.
        density, _ = self._student(self.offset[sure].square(), 2 * options.min_outline_noise, 1)
        ratio = density * (2 * radius + 1)
        cost = -(options.outliers + (1 - options.outliers) * ratio).log().sum()
        if photo.mask is not None:
            inlier = torch.where(self.offset > 0, 1, inlier)  # Nothing can hide a mask's pixel.
            missed = photo.mask * (1 - self.alpha) * -math.log(options.mask_errors)
            spilt = (1 - photo.mask) * self.alpha * self.visible * -math.log(options.outliers)
            cost = cost + (missed * (1 - photo.hidden) + spilt).sum()
        if options.deformable:
            known = box_sum(photo.background, 1) > 2
            inlier = torch.where(known, 1, inlier)
        variance = min(sigma, options.max_outline_noise) ** 2 * options.outline_correlation
        if options.guided and photo.mask is None:
            variance = max(sigma, radius / 2) ** 2 * max(self.block, options.outline_correlation)
        weight = self.confidence * inlier * self.offset.abs().clamp_min(1) / variance
        self.terms["outline"] = Term((self.render.alpha - seen)[None], weight, cost)


def _fitted_light(
    base: Tensor, normal: Tensor, color: Tensor, weight: Tensor, options: PhotoOptions
) -> tuple[Tensor, Tensor]:
    """The (3, 1, 1) tint and (9,) harmonics under which `base` best gives `color`, robustly."""
    chosen = filters.subsampled((weight > 0.5).flatten().nonzero()[:, 0])
    light = base.new_zeros(9)
    light[0] = 1 / harmonics(base.new_zeros(3))[0]
    if len(chosen) < len(light):
        return base.new_ones(3, 1, 1), light
    base, color = base.flatten(1)[:, chosen], color.flatten(1)[:, chosen]
    basis, tone = harmonics(normal.flatten(0, 1)[chosen]), to_tone(color)
    tint = ((color + BLACK_LEVEL) / (base + BLACK_LEVEL)).median(1, keepdim=True).values
    for _ in range(options.light_iterations):
        shaded = base * (basis @ light)
        squares = (to_tone(shaded * tint) - tone).square().sum(0)
        weights = (1 + squares / (3 * typical(squares) + options.min_tone_noise**2)) ** -2
        weights = weights / (color.mean(0) + 10 * BLACK_LEVEL)  # As errors in tone are weighted.
        tint = (color @ weights / (shaded @ weights).clamp_min(1e-9))[:, None]
        tinted = base * tint
        matrix = (basis.T * (tinted.square().sum(0) * weights)) @ basis
        ridge = torch.full_like(light, options.light_ridge) * matrix[0, 0]
        ridge[0] = 1e-9
        target = basis.T @ ((tinted * color).sum(0) * weights)
        light = torch.linalg.solve_ex(matrix + (ridge + 1e-12).diag(), target)[0]
    return tint[..., None], light
