"""The `color` term, which explains a photo by the object's albedo under unknown, smooth lighting.

Colours are compared as *tones*: see `to_tone`. A *chroma* is the logarithm of an RGB ratio, less
its mean over the channels, so it is zero for white light of any strength. Unless a docstring says
otherwise, colours and tones are (B, M, 3), and weights and flags are (B, M).
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...geometry.directions import harmonics
from . import robust
from .residuals import COARSE_SAMPLE, FINE_SAMPLE, Comparison, Residuals

MIN_SCALE, COST_SCALE = 0.01, 0.03
"""The least robust scale of the residuals, and the fixed scale of their cost, in tones. Smooth
lighting explains no real photo more closely than the first."""
LIGHT_RIDGE = 1e-3
"""The relative ridge penalty on the harmonics, which the normals of a flat object leave open."""
NOISE_SLOPE = 1.3
"""Image gradients are weighed down on a scale of this many typical ones. Noise has a gradient too,
which adds to the normal equations' diagonal and would hold a pose back."""
BLUR_MARGIN = 3.5
"""Without a mask, fine levels skip points within this many difference steps of the outline. There
the object blurs into the background, which would shrink it."""
COST, COARSE_UNMASKED_COST = 2, 0.7
"""The cost of a complete mismatch. It is lower at coarse levels without a mask, where a hypothesis
that is nearly right still takes in much background."""
UNKNOWN_ALBEDO_COST = 0.25
"""The share of the cost that counts if the albedo is a placeholder. At the full cost, a patterned
object is drawn to any plain patch. With no term at all, clutter's edges are as good as its own."""
LIGHT_CANDIDATES, SAME_CHROMA = 16, 0.04
"""How many points propose the light's chroma, and the scale within which others agree with one."""
USUAL_TINT, STRONG_TINT = 0.1, 0.4
"""Lengths of the light's chroma. Up to the first, ordinary lamps explain it. From the second, the
hypothesis more likely lies on something of another colour, and the penalties stop growing."""
TINT_DISCOUNT = 0.6
"""The fraction of its support that a strongly tinted candidate for the light's chroma loses."""
TINT_SHRINKAGE, TINT_COST = 0.7, 2
"""The light's estimated tint is shrunk by the first, as occluders inflate it. Each unit that then
remains above `USUAL_TINT` costs the second."""
DECISIVE_GAIN = 1 / 3
"""A hypothesis pays no penalty once its mismatch is this much below that of one plain colour."""


class Appearance(NamedTuple):
    """How the object should look in the photo, under the lighting that was fitted."""

    tones: Tensor
    """(B, M, 3) predicted tones of the surface points."""
    brightness: Tensor
    """(B, 1, 1) mean linear values of the photo on the object, by which its colours are divided."""
    scale: Tensor
    """(B, 1) robust scales of the prediction's error, in tones."""


def add_color_term(
    view: Comparison, usable: Tensor, term_weight: float, knows_albedo: bool
) -> Appearance:
    """Fit the lighting, and add the residuals between the photo and the lit albedo.

    With ``T`` the photo's tone and ``π`` the projection, each channel of a point ``p`` has::

        r = T(π(p)) - to_tone(lit albedo at p)
        ∂r/∂p = s - a (s·p) / |p|

    Here ``s`` is the gradient of ``T`` per radius along the virtual camera's x and y axes, by
    central differences, and ``a`` is that camera's axis. The second part is the effect of
    moving along that axis. ``s`` takes the image's scale at the object's centre, so for a nearer
    point the gradient is too small by the ratio of their depths. The lit albedo and the brightness
    count as constants, and are refitted at each step. Unless it `knows_albedo`, the object is taken
    to be plain.
    """
    render = view.render
    unmasked = view.photo.mask is None
    step = 0.5 * view.resolution  # In samples, to each side of a point.
    centre = view.project(render.centre)
    nudges = view.project(render.centre + render.sample_size * render.axes) - centre
    stencil = torch.cat([nudges, -nudges], dim=1)[:, None] * step
    around = view.photo.colors(view.surface.pixels[:, :, None] + stencil, view.spacing)
    brightness = robust.padded_mean(around.mean((2, 3)), usable).clamp_min(1e-4)[:, None, None]
    tones_around = to_tone(around / brightness[..., None])
    color, tones = around.mean(2) / brightness, tones_around.mean(2)

    albedo = render.albedo / render.albedo.mean((1, 2), keepdim=True).clamp_min(1e-6)
    albedo = albedo if knows_albedo else torch.ones_like(albedo)
    basis = harmonics(render.normal)
    weight = _light_consensus(tones, albedo, usable) if unmasked else usable.float()
    for _ in range(2):  # The second fit is without the outliers of the first.
        predicted = to_tone(_lit_albedo(albedo, basis, color, weight))
        error = tone_distance(tones, predicted)
        weight, scale, typical = robust.reweight(error, usable, MIN_SCALE)
        weight = weight * usable

    slopes = (tones_around[:, :, :2] - tones_around[:, :, 2:]) / (2 * step * render.sample_size)
    gradient = (slopes.mT @ render.axes[:, None]).flatten(1, 2)
    point = render.position.repeat_interleave(3, dim=1)
    lean = (gradient * point).sum(-1, keepdim=True) / point.norm(dim=-1, keepdim=True)
    gradient = gradient - normalize(render.centre, dim=-1) * lean
    steepness = slopes.square().mean((2, 3)).sqrt()
    steepness = steepness / robust.robust_scale(steepness, usable).clamp_min(1e-6)
    textured = robust.robust_cost(steepness / NOISE_SLOPE)
    if unmasked and render.sample_size < FINE_SAMPLE:
        margin = BLUR_MARGIN * step * render.sample_size
        for direction in torch.cat([render.axes, -render.axes], dim=1).split(1, dim=1):
            textured = textured * render.covers(render.position + direction * margin)
    pull = (weight * textured.square() / scale.square() * term_weight).repeat_interleave(3, dim=1)
    view.residuals["color"] = Residuals((tones - predicted).flatten(1), point, gradient, pull)

    lenient = unmasked and render.sample_size > COARSE_SAMPLE
    view.costs["color"] = (COARSE_UNMASKED_COST if lenient else COST) * _mismatch(error, usable)
    if unmasked:
        view.costs["color"] += _wrong_surface_cost(tones, albedo, error, weight, usable)
    if not knows_albedo:
        view.costs["color"] *= UNKNOWN_ALBEDO_COST
    # A tone is a square root, so the colour's relative error is twice the tone's.
    view.errors["color"] = 2 * typical
    return Appearance(predicted, brightness, scale)


def to_tone(color: Tensor, black_level: float = 0.01) -> Tensor:
    """Return the square root of linear colour, on which a camera's shot noise is about uniform.

    `black_level` is added first, or the root would amplify the noise in shadows.
    """
    return (color + black_level).clamp_min(1e-3).sqrt()


def tone_distance(tones: Tensor, others: Tensor) -> Tensor:
    """Return the (...,) RMS difference over the channels of two (..., 3) tones."""
    return (tones - others).square().mean(-1).sqrt()


def _mismatch(error: Tensor, usable: Tensor) -> Tensor:
    """Return a (B,) cost from 0 to 1 for (B, M) tone distances, which saturates slowly."""
    closeness = robust.geman_mcclure_weight(error / COST_SCALE).sqrt().sqrt()
    return robust.padded_mean(1 - closeness, usable)


def _lit_albedo(albedo: Tensor, basis: Tensor, color: Tensor, weight: Tensor) -> Tensor:
    """Return the albedo under the lighting that best gives `color`, by weighted least squares.

    The lighting is one RGB tint times nine spherical harmonics, whose `basis` is (B, M, 9).
    """
    tinted = albedo * _mean(color, weight) / _mean(albedo, weight).clamp_min(1e-6)
    matrix = (basis * (tinted.square().sum(-1) * weight)[..., None]).mT @ basis
    target = basis.mT @ ((tinted * color).sum(-1) * weight)[..., None]
    ridge = (LIGHT_RIDGE * matrix[:, :1, :1] + 1e-9) * torch.eye(9, device=matrix.device)
    return torch.mul(tinted, basis @ torch.linalg.solve_ex(matrix + ridge, target)[0])


def _light_consensus(tones: Tensor, albedo: Tensor, usable: Tensor) -> Tensor:
    """Return weights for the largest group of points that agree on the light's chroma (RANSAC).

    The rest probably show an occluder. They keep a tiny weight, so that the fit stays determined.
    """
    chromas = _chroma(tones / to_tone(albedo))
    candidates = chromas[:, :: max(1, chromas.shape[1] // LIGHT_CANDIDATES)]
    support = robust.geman_mcclure_weight(torch.cdist(candidates, chromas) / SAME_CHROMA)
    support = support * usable[:, None]
    tint = (candidates.norm(dim=-1) / STRONG_TINT).clamp_max(1)
    best = (support.sum(-1) * (1 - TINT_DISCOUNT * _is_patterned(albedo) * tint)).argmax(1)
    return support[torch.arange(len(best), device=best.device), best] + 1e-3 * usable


def _wrong_surface_cost(
    tones: Tensor, albedo: Tensor, error: Tensor, weight: Tensor, usable: Tensor
) -> Tensor:
    """Return a (B,) penalty for hypotheses that seem to lie on something other than the object.

    Some lighting makes any object look like a plain surface. A hypothesis therefore pays unless it
    explains the photo better than one colour does, and it pays for needing an oddly tinted light.
    """
    plain = _mean(tones, weight)
    gain = _mismatch(tone_distance(tones, plain), usable) - _mismatch(error, usable)
    tint = _chroma(plain / _mean(to_tone(albedo), weight).clamp_min(1e-6))[:, 0].norm(dim=-1)
    excess: Tensor = (TINT_SHRINKAGE * tint).clamp(USUAL_TINT, STRONG_TINT) - USUAL_TINT
    return (1 - 1 / DECISIVE_GAIN * gain).clamp_min(0) + TINT_COST * excess * _is_patterned(albedo)


def _is_patterned(albedo: Tensor) -> Tensor:
    """Whether the albedo varies. A uniform one may be a placeholder, and implies no tint."""
    return albedo.std(1).amax() > 1e-3


def _chroma(ratio: Tensor) -> Tensor:
    logarithm = ratio.clamp_min(1e-6).log()
    return logarithm - logarithm.mean(-1, keepdim=True)


def _mean(values: Tensor, weight: Tensor) -> Tensor:
    """Return the (B, 1, 3) weighted mean over the points."""
    return weight[:, None] @ values / weight.sum(1).clamp_min(1e-6)[:, None, None]
