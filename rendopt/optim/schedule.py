"""The learning-rate schedule, which also decides the pyramid level and when a fit ends early."""

import math
from typing import Any

from .options import DEFAULTS, DescentOptions

FIRST_STEP = 0.2
"""The size of the first step, as a share of the full one. From 0, a short fit would waste it."""


class Schedule:
    """Progress from 0 to 1 over a number of steps, which skips ahead whenever the loss stalls.

    So a fit that has gained what one step size can give moves on to a smaller one, and a fit that
    reaches 1 before its last step has converged. Without `early_stop`, progress is even.
    """

    def __init__(self, steps: int, early_stop: bool, options: DescentOptions = DEFAULTS) -> None:
        self.steps = self.steps_left = steps
        self.progress = 0.0
        self._early_stop = early_stop
        self._options = options
        self.restart()

    def restart(self) -> None:
        """Forget the losses so far, since those that follow belong to another objective."""
        self._loss_to_beat = math.inf
        self._stalled_steps = 0

    def advance(self, loss: float | None) -> None:
        """Count a step that began at `loss`. None stands for one that is too noisy to judge by."""
        self.progress += (1 - self.progress) / self.steps_left
        self.steps_left -= 1
        if loss is not None:
            self._stalled_steps += 1
            margin = self._options.min_gain * abs(self._loss_to_beat)
            if self._loss_to_beat == math.inf or loss < self._loss_to_beat - margin:
                self._loss_to_beat = loss
                self._stalled_steps = 0
        if self._early_stop and self._stalled_steps >= self._options.patience:
            self.progress += self._options.skip
            self._stalled_steps = 0
        self.progress = min(self.progress, 1.0) if self.steps_left else 1.0

    def lr_factor(self, last: float) -> float:
        """The share of the full learning rate to use now, on the way to a share of `last`."""
        options = self._options
        warmed = min(1.0, (self.progress + FIRST_STEP * options.warmup) / options.warmup)
        decayed = max(0.0, (self.progress - options.hold) / (1 - options.hold))
        return warmed * float(max(last, options.fastest_decay**self.steps) ** decayed)

    def state(self) -> dict[str, Any]:
        """A checkpoint's `schedule`."""
        return {
            "steps": self.steps,
            "steps_left": self.steps_left,
            "progress": self.progress,
            "loss_to_beat": self._loss_to_beat,
            "stalled_steps": self._stalled_steps,
        }

    def load(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        self.steps_left = state["steps_left"]
        self.progress = state["progress"]
        self._loss_to_beat = state["loss_to_beat"]
        self._stalled_steps = state["stalled_steps"]
