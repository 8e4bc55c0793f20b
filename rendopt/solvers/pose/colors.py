"""Explains the colours of a photo by an object's albedo, under a light that nobody has described.

Values are (B, M, 3), for M points of each of B poses.
"""

import torch
from torch import Tensor

from .robust import mean_of, trust

SAME_HUE = 0.04
USUAL_TINT, STRONG_TINT = 0.1, 0.4
"""Each is a distance between hues."""


def tone(color: Tensor) -> Tensor:
    """Colour on a scale along which a camera's noise is about even."""
    return (color + 0.01).clamp_min(1e-3).sqrt()


def distance(tones: Tensor, others: Tensor) -> Tensor:
    return (tones - others).square().mean(-1).sqrt()


def mismatch(error: Tensor, usable: Tensor) -> Tensor:
    """(B,), from 0 to 1, for the points' `distance`."""
    return mean_of(1 - trust(error / 0.03).sqrt().sqrt(), usable)


def lit(albedo: Tensor, basis: Tensor, color: Tensor, weight: Tensor) -> Tensor:
    """The albedo under the light, one colour and nine harmonics, that best gives `color`."""
    tinted = albedo * _mean(color, weight) / _mean(albedo, weight).clamp_min(1e-6)
    strength, match = tinted.square().sum(-1) * weight, (tinted * color).sum(-1) * weight
    matrix = (basis * strength[..., None]).mT @ basis
    ridge = 1e-3 * matrix[:, :1, :1] + 1e-9
    light = torch.linalg.solve_ex(
        matrix + ridge * torch.eye(9, device=matrix.device), basis.mT @ match[..., None]
    )[0]
    return torch.mul(tinted, basis @ light)


def under_one_light(tones: Tensor, albedo: Tensor, usable: Tensor) -> Tensor:
    """(B, M) weights for the largest group of points that agree on the light's colour.

    The rest probably show something in front of the object.
    """
    hues = _hue(tones / tone(albedo))
    tried = hues[:, :: max(1, hues.shape[1] // 16)]
    groups = trust(torch.cdist(tried, hues) / SAME_HUE) * usable[:, None]
    doubt = 0.6 * _patterned(albedo) * (tried.norm(dim=-1) / STRONG_TINT).clamp_max(1)
    best = (groups.sum(-1) * (1 - doubt)).argmax(1)
    return groups[torch.arange(len(best), device=best.device), best] + 1e-3 * usable


def unlike_the_object(
    tones: Tensor, albedo: Tensor, error: Tensor, weight: Tensor, usable: Tensor
) -> Tensor:
    """(B,): a cost for a pose that lies on something else.

    Some light makes any object look like a plain surface. So it counts how much better the object
    explains the photo than one colour does, and how oddly tinted the light must be.
    """
    plain = _mean(tones, weight)
    gain = mismatch(distance(tones, plain), usable) - mismatch(error, usable)
    tint = _hue(plain / _mean(tone(albedo), weight).clamp_min(1e-6))[:, 0].norm(dim=-1)
    odd = (0.7 * tint).clamp(USUAL_TINT, STRONG_TINT) - USUAL_TINT
    cost: Tensor = (1 - 3 * gain).clamp_min(0) + 2 * odd * _patterned(albedo)
    return cost


def _patterned(albedo: Tensor) -> Tensor:
    """A mesh of one colour may just lack its paint, and says nothing of the light's."""
    return albedo.std(1).amax() > 1e-3


def _hue(ratio: Tensor) -> Tensor:
    logarithm = ratio.clamp_min(1e-6).log()
    return logarithm - logarithm.mean(-1, keepdim=True)


def _mean(values: Tensor, weight: Tensor) -> Tensor:
    return weight[:, None] @ values / weight.sum(1).clamp_min(1e-6)[:, None, None]
