"""Functions of (..., 3) direction vectors."""

from __future__ import annotations

from ..deferred import torch


def dot(u: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """The (..., 1) dot products."""
    return (u * v).sum(-1, keepdim=True)


def unit(vectors: torch.Tensor) -> torch.Tensor:
    """The vectors at length 1. A zero vector stays zero, with a finite gradient."""
    return vectors * (dot(vectors, vectors) + 1e-24).rsqrt()


def harmonics(normal: torch.Tensor) -> torch.Tensor:
    """(..., 9): the real spherical harmonics up to order 2, convolved with a clamped cosine over π.

    Times the coefficients of distant radiance, they give the radiance that a white Lambertian
    surface with these unit normals reflects (Ramamoorthi and Hanrahan 2001). The convolution scales
    the three orders by 1, 2/3 and 1/4; the other factors normalise the basis.
    """
    x, y, z = normal.unbind(-1)
    first = 2 / 3 * 0.488603
    second = 1.092548 / 4
    terms = [torch.full_like(x, 0.282095), first * y, first * z, first * x]
    terms += [second * x * y, second * y * z, 0.315392 / 4 * (3 * z * z - 1), second * x * z]
    return torch.stack([*terms, second / 2 * (x * x - y * y)]).movedim(0, -1)
