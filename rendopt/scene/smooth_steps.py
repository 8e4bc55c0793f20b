"""Smooths Adam's steps on per-vertex leaves, in rendopt's loop and in any other.

The leaf is the translation itself and its `.grad` is the true gradient. Hooks round the step of
`torch.optim.Adam` and `AdamW` do the rest, and pass over every other tensor.
"""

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

from ..geometry.smoothing import Smoother

DEFAULT_REACH = 0.05

WIDENINGS = (16.0, 2.8, 1.0)
"""Smoothing starts wide, so that a mesh moves as one piece until it is close enough to bend."""
STEPS_A_WIDENING = 50


@dataclass
class Smoothing:
    smoother: Smoother
    reach: float
    """A fraction of the mesh's diagonal."""
    stage: int | None = None
    """Which of the `WIDENINGS` applies. If no loop says, it follows Adam's count of steps."""
    before: tuple[Tensor, Tensor] | None = None
    """During a step: the leaf's value and true gradient."""


_SMOOTHINGS: Any = WeakIdKeyDictionary()


def smooth_steps(leaf: Tensor, smoother: Smoother, reach: float) -> None:
    _install_hooks()
    _SMOOTHINGS[leaf] = Smoothing(smoother, reach)


def smoothing_of(leaf: Tensor) -> Smoothing | None:
    smoothing: Smoothing | None = _SMOOTHINGS.get(leaf)
    return smoothing


@cache
def _install_hooks() -> None:
    register_optimizer_step_pre_hook(_smooth_gradients)
    register_optimizer_step_post_hook(_even_out_steps)


def _smoothed(optimizer: Any) -> Iterator[tuple[Tensor, Smoothing, dict[str, Any]]]:
    if _SMOOTHINGS and isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW):
        for group in optimizer.param_groups:
            for leaf in group["params"]:
                if smoothing := smoothing_of(leaf):
                    yield leaf, smoothing, group


def _smooth_gradients(optimizer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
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
            stage = smoothing.stage
            if stage is None:
                taken = int(optimizer.state[leaf].get("step", 0))
                stage = min(taken // STEPS_A_WIDENING, len(WIDENINGS) - 1)
            leaf.grad = smoothing.smoother(leaf.grad, smoothing.reach * WIDENINGS[stage])
    return (optimizer, lambda: loss), {}


@torch.no_grad()
def _even_out_steps(optimizer: Any, *_: Any) -> None:
    """Adam gives each number its own scale, which would undo the smoothing. Give each axis one."""
    for leaf, smoothing, group in _smoothed(optimizer):
        if smoothing.before is None:
            continue
        (start, leaf.grad), smoothing.before = smoothing.before, None
        state = optimizer.state[leaf]
        spread = (state["exp_avg_sq"] / (1 - group["betas"][1] ** float(state["step"]))).sqrt()
        widest = spread.amax(dim=0).clamp_min(1e-30)
        leaf.copy_(start + (leaf - start) * ((spread + group["eps"]) / widest))
