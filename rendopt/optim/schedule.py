"""How far along a fit is. Step size, resolution and smoothing all follow this one number."""

import math

import torch
from torch import Tensor
from torch.linalg import vector_norm

PATIENCE = 6
"""Steps without a gain after which the fit skips ahead."""
LEAST_GAIN = 0.003
"""The share of the loss that counts as a gain."""
SKIP = 0.06

WARM, HOLD = 0.05, 0.2
"""Steps grow to their full size until the first, keep it until the second, and then decay."""
FASTEST_DECAY = 0.89
"""For each step, so that a short fit does not freeze before it arrives."""

GROWTH = 1.15


class Schedule:
    """Progress runs from 0 to 1 over the steps, and skips ahead whenever the loss stalls.

    So a fit that has what one step size can give moves on to a smaller one, and a fit that reaches
    1 before its last step has converged.
    """

    def __init__(self, steps: int, early_stop: bool) -> None:
        self.progress = 0.0
        self.steps, self.left, self._early_stop = steps, steps, early_stop
        self.restart()

    def restart(self) -> None:
        """Forget the losses so far, since those that follow are not comparable."""
        self._mark, self._waited = math.inf, 0

    def advance(self, loss: float | None) -> None:
        """Count a step. A loss of None is too noisy to judge by."""
        self.progress += (1 - self.progress) / self.left
        self.left -= 1
        if loss is None:
            self._waited = 0
        elif self._mark == math.inf or loss < self._mark - LEAST_GAIN * abs(self._mark):
            self._mark, self._waited = loss, 0
        else:
            self._waited += 1
        if self._early_stop and self._waited >= PATIENCE:
            self.progress, self._waited = self.progress + SKIP, 0
        self.progress = min(self.progress, 1.0) if self.left else 1.0

    def factor(self, last: float) -> float:
        """The share of its full size that a step has now, on its way to a share of `last`."""
        decayed = max(0.0, (self.progress - HOLD) / (1 - HOLD))
        warmed = min(1.0, (self.progress + 0.2 * WARM) / WARM)
        return warmed * float(max(last, FASTEST_DECAY**self.steps) ** decayed)


def stride(
    gain: Tensor | float, most: float, gradient: Tensor, momentum: Tensor, axis: int | None
) -> Tensor:
    """Lengthen a leaf's steps while it travels one way, so that a far start still arrives.

    Args:
        axis: Along which each of several leaves lies, or None for one.
    """
    new, old = gradient.double(), momentum.double()
    lengths = vector_norm(new, dim=axis, keepdim=True) * vector_norm(old, dim=axis, keepdim=True)
    agrees = (new * old).sum(axis, keepdim=True) > 0.9 * lengths
    return (gain * torch.where(agrees, GROWTH, GROWTH**-4)).clamp_(1.0, max(1.0, most))
