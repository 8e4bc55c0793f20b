"""The one loop: evaluate, step, keep the best, and tell observers."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..compute.graphs import repeated
from ..errors import FitError, InputError, warn, within_memory
from .records import Observer, Outcome, Parameter, Stage, Status, Step
from .schedule import Schedule


class Stepper(Protocol):
    """Moves the parameters. All that it hands out is made of tensors and plain Python data."""

    parameters: dict[str, Parameter]
    """The leaves whose gradients it needs. It may replace them at any step."""

    def step(self, schedule: Schedule) -> None: ...

    def project(self) -> None:
        """Bring the start within bounds."""

    def restart(self) -> None:
        """Another objective follows."""

    def values(self) -> Any:
        """A copy of the parameters, for `restore`."""

    def restore(self, values: Any) -> None: ...

    def state(self) -> Any:
        """A copy of whatever else the next steps depend on, for `load`."""

    def load(self, state: Any) -> None: ...


class _Iterate(NamedTuple):
    loss: float
    values: Any


class _Stop(Exception):
    pass


class Descent:
    """Args:
    stages: The last is the real objective, by which the start and the result are judged.
    pause: Called between two steps, where `state` holds all that is needed to go on.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        stepper: Stepper,
        schedule: Schedule,
        observers: Sequence[Observer] = (),
        stop: Callable[[Step], Any] | None = None,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        self.stages, self.stepper, self.schedule = stages, stepper, schedule
        self.observers, self.stop, self.pause = observers, stop, pause
        self.stage, self.index, self.first = len(stages) - 1, 0, math.nan
        self.best: dict[int, _Iterate] = {}
        """By stage, since their losses are not comparable."""
        self.started = time.perf_counter()
        self._replay: tuple[int, Callable[[], dict[str, Tensor]]] | None = None

    def state(self) -> dict[str, Any]:
        return {
            "place": (self.stage, self.index, self.first, self._seconds()),
            "schedule": dict(vars(self.schedule)),
            "values": self.stepper.values(),
            "stepper": self.stepper.state(),
            "best": {stage: tuple(iterate) for stage, iterate in self.best.items()},
            "memories": [list(stage.memory) for stage in self.stages],
        }

    def load(self, state: dict[str, Any]) -> None:
        self.stage, self.index, self.first, seconds = state["place"]
        vars(self.schedule).update(state["schedule"])
        self.stepper.restore(state["values"])
        self.stepper.load(state["stepper"])
        self.best = {stage: _Iterate(*iterate) for stage, iterate in state["best"].items()}
        for stage, memory in zip(self.stages, state["memories"], strict=True):
            stage.memory[:] = memory
        self.started = time.perf_counter() - seconds

    @torch.enable_grad()
    def run(self) -> Outcome:
        start, message = _Iterate(math.nan, self.stepper.values()), ""
        status: Status
        try:
            with within_memory():
                self._descend()
            status = "converged" if self.schedule.left else "finished"
        except _Stop:
            status = "stopped"
        except FitError as error:
            status, message = "failed", f"at step {self.index}, {error}"
        except KeyboardInterrupt:
            status, message = "interrupted", f"interrupted at step {self.index}"
        self._replay = None
        final = self._settle() or start
        self.stepper.restore(final.values)
        return Outcome(status, self.index, self._seconds(), self.first, final.loss, message)

    def _descend(self) -> None:
        schedule, stepper = self.schedule, self.stepper
        if self.index:
            loss, terms = self._evaluate(gradient=schedule.progress < 1)
        else:
            stepper.project()
            loss, terms = self._evaluate(gradient=len(self.stages) == 1)
            self.first = loss
        self._notify(loss, terms)
        while schedule.left and schedule.progress < 1:
            stage = next(k for k, s in enumerate(self.stages) if schedule.progress < s.until)
            if stage != self.stage:
                if not self.stages[self.stage].noisy:
                    stepper.restore(self.best[self.stage].values)
                self.stage = stage
                schedule.restart()
                stepper.restart()
                loss, _ = self._evaluate(gradient=True)
            if not self.index:
                self._name_dead_parameters()
                # The clock starts here, after evaluations that may have waited for compilation.
                self.started = time.perf_counter()
            stepper.step(schedule)
            self.index += 1
            schedule.advance(None if self.stages[stage].noisy else loss)
            self.pause()
            loss, terms = self._evaluate(gradient=schedule.progress < 1)
            self._notify(loss, terms)

    def _evaluate(self, gradient: bool) -> tuple[float, dict[str, float]]:
        """The loss at the leaves' values, which are remembered if they are the stage's best."""
        stage = self.stages[self.stage]
        replays = gradient and stage.steady
        terms = self._replayed() if replays else self._terms()
        numbers = {name: _number(name, term) for name, term in terms.items()}
        if gradient:
            if not replays:
                self._differentiate(terms)
            self._check_gradients()
        loss = sum(numbers.values())
        if stage.noisy or self.stage not in self.best or loss < self.best[self.stage].loss:
            self.best[self.stage] = _Iterate(loss, self.stepper.values())
        return loss, {name: number for name, number in numbers.items() if name}

    def _terms(self) -> dict[str, Any]:
        value = self.stages[self.stage].objective()
        return dict(value) if isinstance(value, Mapping) and value else {"": value}

    def _differentiate(self, terms: dict[str, Tensor]) -> None:
        """Set the leaves' gradients, and no other tensor's."""
        leaves = [own.leaf for own in self.stepper.parameters.values()]
        for leaf in leaves:
            leaf.grad = None
        if leaves and (roots := [term for term in terms.values() if term.requires_grad]):
            torch.autograd.backward(roots, inputs=leaves)

    def _replayed(self) -> dict[str, Tensor]:
        """A steady stage's terms, with the gradients set."""

        def work() -> dict[str, Tensor]:
            self._differentiate(terms := self._terms())
            return {name: term.detach() for name, term in terms.items()}

        if self._replay is None or self._replay[0] != self.stage:
            device = next(iter(self.stepper.parameters.values())).leaf.device
            self._replay = self.stage, repeated(work, device)
        return self._replay[1]()

    def _check_gradients(self) -> None:
        for name, own in self.stepper.parameters.items():
            if own.leaf.grad is not None and not math.isfinite(own.leaf.grad.sum()):
                raise FitError(f"the gradient of {name} is NaN or infinite")

    def _name_dead_parameters(self) -> None:
        for name, parameter in self.stepper.parameters.items():
            if parameter.leaf.grad is None:
                warn(f"{name} has no gradient: the loss does not depend on it")
            elif not parameter.leaf.grad.any():
                warn(f"the gradient of {name} is all zero: it is hidden, out of view or exact")

    def _settle(self) -> _Iterate | None:
        """The best iterate by the full objective, to which an unfinished stage's best is put."""
        last = len(self.stages) - 1
        if self.stage != last and self.stage in self.best:
            self.stepper.restore(self.best[self.stage].values)
            self.stage = last
            with suppress(FitError), within_memory():
                self._evaluate(gradient=False)
        return self.best.get(last)

    def _seconds(self) -> float:
        return time.perf_counter() - self.started if self.index else 0.0

    def _notify(self, loss: float, terms: dict[str, float]) -> None:
        step = Step(self.index, self.stage, self.schedule.progress, self._seconds(), loss, terms)
        for observer in self.observers:
            observer.observe(step)
        if self.stop is not None:
            with torch.no_grad():
                if self.stop(step):
                    self.best = {self.stage: _Iterate(loss, self.stepper.values())}
                    raise _Stop


def _number(name: str, term: Any) -> float:
    what = f"the {name} loss" if name else "the loss"
    if not isinstance(term, Tensor) or term.numel() != 1:
        actual = f"shape {tuple(term.shape)}" if isinstance(term, Tensor) else type(term).__name__
        raise InputError(f"{what} must be a tensor of one number, not {actual}")
    if not math.isfinite(number := term.item()):
        raise FitError(f"{what} is NaN or infinite")
    return number
