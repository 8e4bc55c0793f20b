"""Local lighting, without shadows: what `lit` shading computes at a surface point."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import InputError
from ..scene.lights import Light

DIELECTRIC_REFLECTANCE = 0.04
LEAST_ROUGHNESS = 0.05


class Gloss(NamedTuple):
    """What glTF's metallic-roughness model needs beyond a matte surface."""

    to_eye: Tensor
    """(..., 3), of any length."""
    roughness: Tensor
    metalness: Tensor
    share: Tensor
    """1 where the surface is glossy, and 0 where it is matte. Each is (..., 1)."""


def illuminate(
    lights: Sequence[Light],
    albedo: Tensor,
    normal: Tensor,
    position: Tensor,
    gloss: Gloss | None = None,
) -> Tensor:
    """The light that leaves surface points. Tensors are (..., 3), and normals of unit length."""
    matte, shine = albedo.new_zeros(3), []
    for light in lights:
        if light.type == "ambient":
            matte = matte + light.intensity
        elif light.type == "harmonic":
            matte = matte + torch.tensordot(
                light.coefficients, harmonics(normal), ([0], [-1])
            ).movedim(0, -1)
        else:
            to_light, strength = _arrival(light, position)
            cosine = _dot(normal, to_light).clamp_min(0)
            irradiance = cosine * strength * (light.intensity / math.pi)
            if gloss is None:
                matte = matte + irradiance
            else:
                shine.append(irradiance * _reflectance(albedo, normal, to_light, cosine, gloss))
    return sum(shine, albedo * matte)


def unit(vectors: Tensor) -> Tensor:
    return vectors * (_dot(vectors, vectors) + 1e-24).rsqrt()


def _dot(u: Tensor, v: Tensor) -> Tensor:
    return (u * v).sum(-1, keepdim=True)


def _arrival(light: Light, position: Tensor) -> tuple[Tensor, Tensor | float]:
    """The way to a light, and the share of its intensity that arrives."""
    if light.type == "directional":
        return -unit(light.direction), 1.0
    if light.type not in ("point", "spot"):
        raise InputError(
            f"an {light.type} light needs `shading: pathtraced`, on the redner renderer"
        )
    offset = light.position - position
    nearness = (_dot(offset, offset) + 1e-24).rsqrt()
    to_light = offset * nearness
    if light.type == "point":
        return to_light, nearness.square()
    aim = -_dot(to_light, unit(light.direction))
    beam = aim.clamp_min(1e-12) ** light.exponent * (aim > 0)
    return to_light, beam * nearness.square() if light.falloff else beam


def _reflectance(
    albedo: Tensor, normal: Tensor, to_light: Tensor, cosine: Tensor, gloss: Gloss
) -> Tensor:
    """Pi times glTF's BRDF: GGX, height-correlated Smith and Schlick, over a Lambertian base."""
    to_eye = unit(gloss.to_eye)
    half = unit(to_light + to_eye)
    facing = _dot(normal, to_eye).clamp_min(1e-4)
    alpha2 = gloss.roughness.clamp_min(LEAST_ROUGHNESS) ** 4
    spread = (_dot(normal, half).clamp(0, 1).square() * (alpha2 - 1) + 1).square()
    masking = cosine * (facing.square() * (1 - alpha2) + alpha2).sqrt()
    masking = masking + facing * (cosine.square() * (1 - alpha2) + alpha2).sqrt()
    highlight = 0.5 * alpha2 / (spread * masking)
    grazing = (1 - _dot(to_eye, half).clamp(0, 1)) ** 5
    coat = gloss.share * (DIELECTRIC_REFLECTANCE + (1 - DIELECTRIC_REFLECTANCE) * grazing)
    metal = gloss.metalness
    # Dielectric and metal are each a term in the albedo plus a white one.
    tinted = (1 - metal) * (1 - coat) + metal * highlight * (1 - grazing)
    return albedo * tinted + highlight * ((1 - metal) * coat + metal * grazing)


def harmonics(normal: Tensor) -> Tensor:
    """The nine harmonics, blurred by a matte surface (Ramamoorthi and Hanrahan 2001)."""
    x, y, z = normal.unbind(-1)
    first, second = 2 / 3 * 0.488603, 1.092548 / 4
    terms = [torch.full_like(x, 0.282095), first * y, first * z, first * x]
    terms += [second * x * y, second * y * z, 0.315392 / 4 * (3 * z * z - 1), second * x * z]
    return torch.stack([*terms, second / 2 * (x * x - y * y)]).movedim(0, -1)
