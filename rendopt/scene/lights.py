"""Lights. docs/lighting.md gives their units."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..errors import InputError, suggestion
from ..names import LIGHT_KINDS


@dataclass(frozen=True, eq=False)
class Light:
    """One light. Its type decides which of the fields count."""

    type: str
    intensity: Tensor = field(default_factory=lambda: torch.ones(3))
    position: Tensor = field(default_factory=lambda: torch.zeros(3))
    direction: Tensor = field(default_factory=lambda: torch.tensor([0.0, -1.0, 0.0]))
    """The way that the light travels."""
    exponent: Tensor | float = 1.0
    """A spot's strength is the cosine from its direction, to this power."""
    falloff: bool = True
    """Whether a spot weakens with the square of distance."""
    coefficients: Tensor = field(default_factory=lambda: torch.zeros(9, 3))
    """Radiance in the real spherical harmonics up to second order."""
    size: float = 1.0
    """The side of an area light's square."""
    image: Tensor | None = None
    """An environment's (H, W, 3) radiance by latitude and longitude, which `intensity` scales."""

    def __post_init__(self) -> None:
        if self.type not in LIGHT_KINDS:
            raise InputError(f"unknown light '{self.type}'; {suggestion(self.type, LIGHT_KINDS)}")
