"""What goes into the loop, and what comes out of it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from ..errors import InputError

Objective = Callable[[], Tensor | Mapping[str, Tensor]]
"""Computes a scalar loss, or named terms whose sum is the loss."""

Status = Literal["converged", "finished", "stopped", "stuck", "failed", "interrupted"]


@dataclass(frozen=True)
class Parameter:
    """A leaf, and how to step it."""

    leaf: Tensor
    lr: float = 0.01
    decay: float = 1e-3
    """The last step size, as a share of the first."""
    bounds: tuple[Any, Any] | None = None
    """The lowest and highest value: each a number, an array, or None for no limit."""
    longest: float = 1.0
    """While the leaf keeps going one way, its step grows, up to this many times `lr`. 0: never."""

    def limits(self, name: str) -> tuple[Tensor, Tensor] | None:
        """The bounds as tensors, checked against the leaf."""
        if self.bounds is None:
            return None
        low, high = (
            torch.as_tensor(open_end if bound is None else bound).to(self.leaf)
            for bound, open_end in zip(self.bounds, (-math.inf, math.inf), strict=True)
        )
        for bound in (low, high):
            try:
                bound.expand_as(self.leaf)
            except RuntimeError:
                shape = tuple(self.leaf.shape)
                raise InputError(
                    f"each bound of {name} must be a number, or fit shape {shape}"
                ) from None
        if (low > high).any():
            raise InputError(f"the lower bound of {name} is above the upper one")
        return low, high


@dataclass(frozen=True)
class Stage:
    """A cheaper or smoother stand-in for the objective, used until `until` of the fit is done."""

    objective: Objective
    until: float
    noisy: bool = False
    """Whether its losses are random, so that the latest iterate counts as the best."""
    memory: list[Any] = field(default_factory=list)
    """What the objective carries from call to call, which a checkpoint then holds too."""
    steady: bool = False
    """Whether every call does the same work on the same tensors, so that a GPU can replay it."""


@dataclass(frozen=True)
class Step:
    """The state after `index` updates. While observers see it, the leaves hold that state."""

    index: int
    stage: int
    progress: float
    seconds: float
    loss: float
    terms: dict[str, float]


class Observer(Protocol):
    """One that is also a context manager is entered for the length of the loop."""

    def observe(self, step: Step) -> None: ...


@dataclass(frozen=True)
class Outcome:
    status: Status
    steps: int
    seconds: float
    first_loss: float
    final_loss: float
    """Of the iterate that the leaves hold. Both losses are the full objective's."""
    message: str = ""
