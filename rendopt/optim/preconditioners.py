"""Smooths Adam's steps on per-vertex and texture leaves, in rendopt's loop and in any other.

The leaf is the parameter itself and its `.grad` is the true gradient. Hooks round the step of
`torch.optim.Adam` and `AdamW` do the rest, and pass over every other tensor.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.weak import WeakIdKeyDictionary

from ..geometry import texels
from ..geometry.smoothing import Smoother

DEFAULT_SMOOTHING = {"vertex_translation": 0.05, "texture": 0.5}

WIDENINGS = (16.0, 2.8, 1.0)
"""Smoothing starts wide, so that a mesh moves as one piece until it is close enough to bend."""
STEPS_A_WIDENING = 50


@dataclass
class Smoothing(ABC):
    amount: float
    stage: int | None = None
    """Which of the `WIDENINGS` applies. If no loop says, it follows Adam's count of steps."""
    before: tuple[Tensor, Tensor] | None = None
    """During a step: the leaf's value and true gradient."""

    def amount_after(self, steps: Any) -> float:
        counted = min(int(steps) // STEPS_A_WIDENING, len(WIDENINGS) - 1)
        return self.amount * WIDENINGS[counted if self.stage is None else self.stage]

    def gradient(self, gradient: Tensor, amount: float) -> Tensor:
        return gradient

    @abstractmethod
    def step(self, step: Tensor, scale: Tensor, epsilon: float, amount: float) -> Tensor:
        """Mend Adam's step, which is a running mean of the gradient over `scale + epsilon`."""


@dataclass(kw_only=True)
class TextureSmoothing(Smoothing):
    """Adam steps a texel that is hardly seen as far as any other, which speckles a texture.

    Here a texel takes its neighbours' step, the more the weaker its own gradients have been. That
    also fills the texels that nothing sees.
    """

    texels_a_pixel: float

    def step(self, step: Tensor, scale: Tensor, epsilon: float, amount: float) -> Tensor:
        if not amount:
            return step
        red, green, blue = scale.float().unbind(-1)
        weights = torch.add(red, green).add_(blue).contiguous()
        typical = float(weights.sum() / (weights > 1e-17).count_nonzero().clamp_min(1))
        doubt = amount * self.texels_a_pixel * typical + 1e-30
        return texels.spread_(step.float().contiguous(), weights, doubt).to(step)


@dataclass(kw_only=True)
class SurfaceSmoothing(Smoothing):
    """For vertices, with `amount` as a fraction of the mesh's diagonal."""

    smoother: Smoother

    def gradient(self, gradient: Tensor, amount: float) -> Tensor:
        return self.smoother(gradient, amount)

    def step(self, step: Tensor, scale: Tensor, epsilon: float, amount: float) -> Tensor:
        """A scale for each number would undo the smoothing. Give each axis one."""
        return step * ((scale + epsilon) / scale.amax(dim=0).clamp_min(1e-30)) if amount else step


_SMOOTHINGS: Any = WeakIdKeyDictionary()


def smooth_steps(leaf: Tensor, smoothing: Smoothing) -> None:
    _install_hooks()
    _SMOOTHINGS[leaf] = smoothing


def smoothing_of(leaf: Tensor) -> Smoothing | None:
    smoothing: Smoothing | None = _SMOOTHINGS.get(leaf)
    return smoothing


@cache
def _install_hooks() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)


def _smoothed(optimizer: Any) -> Iterator[tuple[Tensor, Smoothing, dict[str, Any]]]:
    if _SMOOTHINGS and isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW):
        for group in optimizer.param_groups:
            for leaf in group["params"]:
                if smoothing := smoothing_of(leaf):
                    yield leaf, smoothing, group


def _before_step(optimizer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    smoothed = list(_smoothed(optimizer))
    if not smoothed:
        return None
    # A closure would compute the gradient after this hook, so it runs here instead.
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    with torch.enable_grad():
        loss = closure() if closure else None
    for leaf, smoothing, _ in smoothed:
        if leaf.grad is not None:
            smoothing.before = leaf.detach().clone(), leaf.grad
            amount = smoothing.amount_after(optimizer.state[leaf].get("step", 0))
            leaf.grad = smoothing.gradient(leaf.grad, amount)
    return (optimizer, lambda: loss), {}


@torch.no_grad()
def _after_step(optimizer: Any, *_: Any) -> None:
    for leaf, smoothing, group in _smoothed(optimizer):
        if smoothing.before is None:
            continue
        (start, leaf.grad), smoothing.before = smoothing.before, None
        state = optimizer.state[leaf]
        squares = state.get("max_exp_avg_sq", state["exp_avg_sq"])  # The first is AMSGrad's.
        scale = (squares / (1 - group["betas"][1] ** float(state["step"]))).sqrt_()
        amount = smoothing.amount_after(state["step"] - 1)
        leaf.copy_(start.add_(smoothing.step(leaf - start, scale, group["eps"], amount)))
