"""Local lighting, without shadows: what `lit` shading computes at a surface point."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ..errors import InputError
from ..geometry.directions import dot, unit
from ..scene.lights import Light

DIELECTRIC_REFLECTANCE = 0.04
"""glTF's Fresnel reflectance of a non-metal at normal incidence, for an index of 1.5."""
MIN_ROUGHNESS = 0.05
"""Below this, a point light's highlight is too narrow for any sample to hit."""


class Gloss(NamedTuple):
    """What glTF's metallic-roughness model needs beyond a matte surface."""

    to_eye: Tensor
    """(..., 3): world-space vectors from the surface to the camera, of any length."""
    roughness: Tensor
    """(..., 1), from 0 to 1."""
    metalness: Tensor
    """(..., 1), from 0 to 1."""
    share: Tensor
    """(..., 1): 1 where the surface is glossy, and 0 where it is Lambertian."""


def illuminate(
    lights: Sequence[Light],
    albedo: Tensor,
    normal: Tensor,
    position: Tensor,
    gloss: Gloss | None = None,
) -> Tensor:
    """The (..., 3) linear radiance that surface points reflect, without shadows.

    Args:
        albedo: (..., 3), the linear base colour.
        normal: (..., 3), unit normals in world space.
        position: (..., 3), in world space.
        gloss: Without it, the surface is Lambertian.
    """
    lambertian = albedo.new_zeros(3)
    glossy = []
    for light in lights:
        if "lit" not in light.shadings:
            raise InputError(f"a light of type {light.type} needs `shading: {light.shadings[0]}`")
        if (radiance := light.diffuse(normal)) is not None:
            lambertian = lambertian + radiance
        if (incident := light.incident(position)) is not None:
            to_light, attenuation, intensity = incident
            cosine = dot(normal, to_light).clamp_min(0)
            radiance = cosine * attenuation * (intensity / math.pi)
            if gloss is None:
                lambertian = lambertian + radiance
            else:
                glossy.append(radiance * _brdf(albedo, normal, to_light, cosine, gloss))
    return sum(glossy, albedo * lambertian)


def _brdf(albedo: Tensor, normal: Tensor, to_light: Tensor, n_l: Tensor, gloss: Gloss) -> Tensor:
    """Pi times glTF's BRDF: GGX, height-correlated Smith and Schlick, over a Lambertian base.

    `n_l` and `n_v` are the cosines from the normal to the light and to the viewer.
    """
    to_eye = unit(gloss.to_eye)
    half = unit(to_light + to_eye)
    n_v = dot(normal, to_eye).clamp_min(1e-4)
    alpha2 = gloss.roughness.clamp_min(MIN_ROUGHNESS) ** 4
    ggx_denominator = (dot(normal, half).clamp(0, 1).square() * (alpha2 - 1) + 1).square()
    smith_denominator = n_l * (n_v.square() * (1 - alpha2) + alpha2).sqrt()
    smith_denominator = smith_denominator + n_v * (n_l.square() * (1 - alpha2) + alpha2).sqrt()
    specular = 0.5 * alpha2 / (ggx_denominator * smith_denominator)
    schlick = (1 - dot(to_eye, half).clamp(0, 1)) ** 5
    fresnel = gloss.share * (DIELECTRIC_REFLECTANCE + (1 - DIELECTRIC_REFLECTANCE) * schlick)
    metal = gloss.metalness
    # Dielectric and metal are each a term in the albedo plus a white one.
    tinted = (1 - metal) * (1 - fresnel) + metal * specular * (1 - schlick)
    return albedo * tinted + specular * ((1 - metal) * fresnel + metal * schlick)
