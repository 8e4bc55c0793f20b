"""A leaf tensor together with the way in which it is stepped."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from .preconditioners import Preconditioner


@dataclass(frozen=True)
class Parameter:
    """A leaf tensor with its own step size, bounds and preconditioner."""

    leaf: Tensor
    lr: float = 0.01
    """Adam's learning rate at the top of the schedule, in the leaf's units."""
    decay: float = 1e-3
    """The learning rate at the end of the schedule, as a share of `lr`."""
    bounds: tuple[Any, Any] | None = None
    """The lowest and the highest value: each a number, an array, or None for no limit."""
    max_growth: float = 1.0
    """While the leaf keeps moving one way its step grows, up to this many times `lr`. With 0 the
    step only follows the schedule."""
    preconditioner: Preconditioner | None = None

    def limits(self, name: str) -> tuple[Tensor, Tensor] | None:
        """The bounds as tensors that broadcast to the leaf. `name` is for error messages."""
        if self.bounds is None:
            return None
        low, high = (
            torch.as_tensor(unbounded if bound is None else bound).to(self.leaf)
            for bound, unbounded in zip(self.bounds, (-math.inf, math.inf), strict=True)
        )
        try:
            low.expand_as(self.leaf), high.expand_as(self.leaf)
        except RuntimeError:
            expected = f"a number, or fit shape {tuple(self.leaf.shape)}"
            raise InputError(f"each bound of {name} must be {expected}") from None
        if (low > high).any():
            raise InputError(f"the lower bound of {name} is above the upper one")
        return low, high
