"""Applies preconditioners in users' own loops, through the step hooks of `torch.optim`.

torch's optimisers are handed bare tensors, so this adapter keeps a weak table from leaf to
preconditioner. The hooks act on Adam and AdamW, and pass over every tensor that is not in it.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.weak import WeakIdKeyDictionary

from .preconditioners import Preconditioner, widening_after

ATTACHED: Any = WeakIdKeyDictionary()
"""The preconditioner of each leaf that has one."""
_BEFORE_STEP: Any = WeakIdKeyDictionary()
"""The value and true gradient of each such leaf, while an optimiser steps it."""


def attach(leaf: Tensor, preconditioner: Preconditioner) -> None:
    """Have every Adam that is handed this leaf use the preconditioner."""
    _install_hooks()
    ATTACHED[leaf] = preconditioner


@cache
def _install_hooks() -> None:
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)


def _preconditioned(optimizer: Any) -> Iterator[tuple[Tensor, dict[str, Any]]]:
    """An optimiser's leaves that have a preconditioner, each with its parameter group."""
    if ATTACHED and isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW):
        for group in optimizer.param_groups:
            yield from ((leaf, group) for leaf in group["params"] if leaf in ATTACHED)


def _before_step(optimizer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    leaves = [leaf for leaf, _ in _preconditioned(optimizer)]
    if not leaves:
        return None
    # A closure would compute the gradient after this hook, so it runs here instead.
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    with torch.enable_grad():
        loss = closure() if closure else None
    for leaf in leaves:
        if leaf.grad is not None:
            _BEFORE_STEP[leaf] = leaf.detach().clone(), leaf.grad
            widening = widening_after(int(optimizer.state[leaf].get("step", 0)))
            leaf.grad = ATTACHED[leaf].gradient(leaf.grad, widening)
    return (optimizer, lambda: loss), {}


@torch.no_grad()
def _after_step(optimizer: Any, *_: Any) -> None:
    for leaf, group in _preconditioned(optimizer):
        if leaf in _BEFORE_STEP:
            start, leaf.grad = _BEFORE_STEP.pop(leaf)
            state = optimizer.state[leaf]
            steps = int(state["step"])
            squares = state.get("max_exp_avg_sq", state["exp_avg_sq"])  # The first is AMSGrad's.
            rms = (squares / (1 - group["betas"][1] ** steps)).sqrt_()
            step = ATTACHED[leaf].step(leaf - start, rms, group["eps"], widening_after(steps - 1))
            leaf.copy_(start.add_(step))
