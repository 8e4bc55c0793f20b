"""Weights and averages over the (B, n) points of a batch of poses, which outliers do not sway."""

import torch
from torch import Tensor

TYPICAL = 0.4
"""The quantile of the errors that counts as typical. It stays sound with half the object hidden."""


def trust(error: Tensor) -> Tensor:
    """Geman and McClure's weight, for an error in units of a typical one."""
    return (1 + error.square() / 9) ** -2


def firm(error: Tensor) -> Tensor:
    """A weight under which a large error keeps pulling, though no harder than a moderate one."""
    return (1 + error.square() / 4).rsqrt()


def typical_of(error: Tensor, usable: Tensor) -> Tensor:
    """(B, 1)."""
    stride = max(1, error.shape[1] // 256)
    error, usable = error[:, ::stride], usable[:, ::stride]
    ordered = torch.where(usable, error.abs(), 1e6).sort(dim=1).values
    return ordered.gather(1, (usable.sum(1, keepdim=True) * TYPICAL).long())


def mean_of(values: Tensor, usable: Tensor) -> Tensor:
    """With a few points of 1 added, so that a pose gains nothing by showing little."""
    spare = 0.02 * usable.shape[1]
    return (torch.where(usable, values, 0).sum(1) + spare) / (usable.sum(1) + spare)


def share_of(marked: Tensor, usable: Tensor, least: float = 0.05) -> Tensor:
    """Of the usable points, or of `least` of all: a short outline meets edges by chance."""
    return (marked & usable).sum(1) / usable.sum(1).clamp_min(least * usable.shape[1])
