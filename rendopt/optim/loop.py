"""The loop of gradient descent: evaluate, step, and keep the best iterate."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..compute.graphs import graphed
from ..errors import FitError, InputError, warn, within_memory
from .adam import Adam, Iterate, RolledBack
from .records import Outcome, Status, Step
from .schedule import Schedule

LossFunction = Callable[[], Tensor | Mapping[str, Tensor]]
"""Computes a scalar loss, or named terms whose sum is the loss."""


@dataclass(frozen=True)
class Level:
    """One level of a coarse-to-fine pyramid: a loss, and how it may be used."""

    loss: LossFunction
    until: float = math.inf
    """The progress at which the next level takes over."""
    noisy: bool = False
    """Whether the loss is random, so that it cannot tell a stall. Its latest iterate is kept."""
    widening: float | None = None
    """What the preconditioners' smoothing is multiplied by. None follows the count of steps."""
    replayable: bool = False
    """Whether every call does the same work on the same tensors, as a CUDA graph requires."""
    keeps_best: bool = True
    """Whether the iterate with the lowest loss is kept, rather than the latest."""


class Descent:
    """Lowers each level's loss in turn.

    The last level is the real objective, by which the start and the result are judged. The others
    are cheaper or smoother stand-ins, and each starts from the best iterate of the one before.
    """

    def __init__(self, levels: Sequence[Level], optimizer: Adam, schedule: Schedule) -> None:
        self.levels = levels
        self.optimizer = optimizer
        self.schedule = schedule
        self.first_loss = math.nan
        self._level = len(levels) - 1
        self._steps = 0
        self._started = time.perf_counter()
        self._start = optimizer.iterate()
        self._best: dict[int, tuple[float, Iterate]] = {}
        """The best loss and iterate of each level, since their losses are not comparable."""
        self._replay: tuple[int, Callable[[], dict[str, Tensor]]] | None = None

    @torch.enable_grad()
    def run(self) -> Iterator[Step | None]:
        """Yield the start and each step, and None wherever `state` may be taken.

        Raises:
            FitError: A loss, gradient or leaf is not finite. `result` still holds.
        """
        schedule, optimizer = self.schedule, self.optimizer
        if self._steps:
            step = self._evaluate(gradient=schedule.progress < 1)
        else:
            optimizer.project()
            step = self._evaluate(gradient=len(self.levels) == 1)
            self.first_loss = step.loss
        yield step
        while schedule.steps_left and schedule.progress < 1:
            due = next(k for k, level in enumerate(self.levels) if schedule.progress < level.until)
            if due != self._level:
                if not self.levels[self._level].noisy:
                    optimizer.restore(self._best[self._level][1])
                self._level = due
                schedule.restart()
                optimizer.restart()
                step = self._evaluate(gradient=True)
            if not self._steps:
                self._warn_of_dead_parameters()
                # The clock starts here, after evaluations that may have waited for compilation.
                self._started = time.perf_counter()
            try:
                optimizer.step(schedule, self.levels[due].widening)
            except RolledBack:
                self._level, self._best = len(self.levels) - 1, {}
                self._evaluate(gradient=False)
                raise
            self._steps += 1
            schedule.advance(None if self.levels[due].noisy else step.loss)
            yield None
            step = self._evaluate(gradient=schedule.progress < 1)
            yield step

    def result(self) -> Outcome:
        """Set the leaves to the best iterate by the last level's loss, however `run` ended."""
        self._replay = None
        last = len(self.levels) - 1
        if self._level != last and self._level in self._best:
            self.optimizer.restore(self._best[self._level][1])
            self._level = last
            with suppress(FitError), within_memory():
                self._evaluate(gradient=False)
        loss, iterate = self._best.get(last, (math.nan, self._start))
        self.optimizer.restore(iterate)
        status: Status = "converged" if self.schedule.steps_left else "finished"
        return Outcome(status, self._steps, self._seconds(), self.first_loss, loss)

    def state(self) -> dict[str, Any]:
        """A copy of all that the next steps depend on, as a checkpoint's `solver`."""
        return {
            "level": self._level,
            "steps": self._steps,
            "seconds": self._seconds(),
            "first_loss": self.first_loss,
            "schedule": self.schedule.state(),
            "iterate": self.optimizer.iterate(),
            "optimizer": self.optimizer.state(),
            "best": dict(self._best),
        }

    def load(self, state: dict[str, Any]) -> None:
        self._level = state["level"]
        self._steps = state["steps"]
        self._started = time.perf_counter() - state["seconds"]
        self.first_loss = state["first_loss"]
        self.schedule.load(state["schedule"])
        self._start = state["iterate"]
        self.optimizer.restore(self._start)
        self.optimizer.load(state["optimizer"])
        self._best = state["best"]

    def _evaluate(self, gradient: bool) -> Step:
        """Take the level's loss at the leaves' values, and remember them if they are its best."""
        level = self.levels[self._level]
        replays = gradient and level.replayable
        terms = self._replayed() if replays else self._terms()
        numbers = {name: finite_loss(name, term) for name, term in terms.items()}
        if gradient:
            if not replays:
                self._differentiate(terms)
            for name, parameter in self.optimizer.parameters.items():
                if parameter.leaf.grad is not None and not math.isfinite(parameter.leaf.grad.sum()):
                    raise FitError(f"the gradient of {name} is NaN or infinite")
        loss = sum(numbers.values())
        keeps_latest = level.noisy or not level.keeps_best
        if keeps_latest or self._level not in self._best or loss < self._best[self._level][0]:
            self._best[self._level] = loss, self.optimizer.iterate()
        numbers.pop("", None)
        return Step(
            self._steps, self._level, self.schedule.progress, self._seconds(), loss, numbers
        )

    def _terms(self) -> dict[str, Any]:
        """The level's terms. A loss that is one tensor has the empty name."""
        value = self.levels[self._level].loss()
        return dict(value) if isinstance(value, Mapping) and value else {"": value}

    def _differentiate(self, terms: dict[str, Tensor]) -> None:
        """Set the leaves' gradients, and no other tensor's."""
        leaves = [parameter.leaf for parameter in self.optimizer.parameters.values()]
        for leaf in leaves:
            leaf.grad = None
        if roots := [term for term in terms.values() if term.requires_grad]:
            torch.autograd.backward(roots, inputs=leaves)

    def _replayed(self) -> dict[str, Tensor]:
        """The level's terms, with the gradients set, through a CUDA graph where there is one."""

        def work() -> dict[str, Tensor]:
            terms = self._terms()
            self._differentiate(terms)
            return {name: term.detach() for name, term in terms.items()}

        if self._replay is None or self._replay[0] != self._level:
            device = next(iter(self.optimizer.parameters.values())).leaf.device
            self._replay = self._level, graphed(work, device)
        return self._replay[1]()

    def _warn_of_dead_parameters(self) -> None:
        for name, parameter in self.optimizer.parameters.items():
            if parameter.leaf.grad is None:
                warn(f"{name} has no gradient: the loss does not depend on it")
            elif not parameter.leaf.grad.any():
                warn(f"the gradient of {name} is all zero: it is hidden, out of view or exact")

    def _seconds(self) -> float:
        return time.perf_counter() - self._started if self._steps else 0.0


def finite_loss(name: str, term: Any) -> float:
    """The value of a loss term, which must be a tensor of one finite number."""
    what = f"the {name} loss" if name else "the loss"
    if not isinstance(term, Tensor) or term.numel() != 1:
        actual = f"shape {tuple(term.shape)}" if isinstance(term, Tensor) else type(term).__name__
        raise InputError(f"{what} must be a tensor of one number, not {actual}")
    if not math.isfinite(number := term.item()):
        raise FitError(f"{what} is NaN or infinite")
    return number
