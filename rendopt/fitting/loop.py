"""The optimisation loop. It knows an objective, leaves and observers, and nothing else."""

import contextlib
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import torch
from torch import Tensor

from ..errors import FitError, InputError, warn
from .schedule import Schedule

Objective = Callable[[], Tensor | Mapping[str, Tensor]]
"""Computes a scalar loss, or named terms whose sum is the loss."""

Status = Literal["converged", "finished", "stuck", "failed", "interrupted"]

# A short memory: gradients of renders are nearly exact, and shrink fast as the fit closes in.
BETAS = (0.6, 0.9)
# Adam's usual 1e-8 is larger than the gradients of a scene in small units, and would stall it.
EPSILON = 1e-18


@dataclass(frozen=True)
class Parameter:
    """A leaf, and how to step it."""

    leaf: Tensor
    lr: float = 0.01
    decay: float = 1e-3
    """The last step size, as a share of the first."""
    bounds: tuple[Tensor, Tensor] | None = None


@dataclass(frozen=True)
class Stage:
    """A cheaper or smoother stand-in for the objective, used until `until` of the fit is done."""

    objective: Objective
    until: float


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
    def observe(self, step: Step) -> None: ...


@dataclass(frozen=True)
class Outcome:
    status: Status
    steps: int
    seconds: float
    first_loss: float
    final_loss: float
    """Of the best iterate, which the leaves hold. Both losses are the full objective's."""
    message: str = ""


def minimize(
    objective: Objective,
    parameters: Mapping[str, Tensor | Parameter],
    *,
    steps: int = 200,
    lr: float = 0.01,
    early_stop: bool = True,
    stages: Sequence[Stage] = (),
    observers: Sequence[Observer] = (),
) -> Outcome:
    """Step Adam on leaf tensors with a decaying step size, and leave them at their best values.

    A loss or gradient that is not finite ends the fit as "failed", and Ctrl-C as "interrupted".
    Both keep the best values so far.

    Args:
        parameters: Leaves by name. A `Parameter` gives one its own step size and bounds.
        steps: The most updates to make.
        lr: The first step size of the plain tensors among `parameters`.
        early_stop: Whether a stalled loss hastens the decay, and so ends the fit early.
        stages: Objectives to use before the real one, in order.
    """
    named = {
        name: value if isinstance(value, Parameter) else Parameter(value, lr)
        for name, value in parameters.items()
    }
    if not named or steps < 0:
        raise InputError("minimize needs at least one parameter, and steps of 0 or more")
    for name, parameter in named.items():
        leaf = parameter.leaf
        if not (isinstance(leaf, Tensor) and leaf.is_leaf and leaf.requires_grad):
            raise InputError(f"'{name}' must be a leaf tensor that requires a gradient")
    with torch.enable_grad():
        return _Descent([*stages, Stage(objective, math.inf)], named, observers).run(
            steps, early_stop
        )


@dataclass(frozen=True)
class _Iterate:
    loss: float
    values: list[Tensor]


class _Descent:
    def __init__(
        self, stages: list[Stage], parameters: dict[str, Parameter], observers: Sequence[Observer]
    ) -> None:
        self.stages, self.parameters, self.observers = stages, parameters, observers
        self.leaves = [parameter.leaf for parameter in parameters.values()]
        self.stage, self.index = len(stages) - 1, 0
        self.best: dict[int, _Iterate] = {}
        """By stage, since their losses are not comparable."""
        self.started = time.perf_counter()

    def run(self, steps: int, early_stop: bool) -> Outcome:
        start = _Iterate(math.nan, self._snapshot())
        first, message = math.nan, ""
        status: Status
        try:
            self._project()
            first, terms = self._evaluate(gradient=True)
            # The clock starts here, after an evaluation that may have waited for compilation.
            self.started = time.perf_counter()
            self._notify(0.0, first, terms)
            self._name_dead_parameters()
            self._descend(Schedule(steps, early_stop), steps, first)
            status = "converged" if self.index < steps else "finished"
        except FitError as error:
            status, message = "failed", f"at step {self.index}, {error}"
        except KeyboardInterrupt:
            status, message = "interrupted", f"interrupted at step {self.index}"
        final = self._settle() or start
        self._restore(final)
        return Outcome(status, self.index, self._seconds(), first, final.loss, message)

    def _descend(self, schedule: Schedule, steps: int, loss: float) -> None:
        groups = [{"params": [leaf]} for leaf in self.leaves]
        optimizer = torch.optim.Adam(groups, betas=BETAS, eps=EPSILON)
        while self.index < steps and schedule.progress < 1:
            stage = next(k for k, s in enumerate(self.stages) if schedule.progress < s.until)
            if stage != self.stage:
                self._restore(self.best[self.stage])
                self.stage = stage
                schedule.restart()
                for state in optimizer.state.values():
                    state["exp_avg"].zero_()
                loss, _ = self._evaluate(gradient=True)
            for group, parameter in zip(
                optimizer.param_groups, self.parameters.values(), strict=True
            ):
                group["lr"] = parameter.lr * schedule.factor(parameter.decay)
            optimizer.step()
            self._project()
            self.index += 1
            schedule.advance(loss)
            loss, terms = self._evaluate(gradient=schedule.progress < 1)
            self._notify(schedule.progress, loss, terms)

    def _evaluate(self, gradient: bool) -> tuple[float, dict[str, float]]:
        """The loss at the leaves' values, which are remembered if they are the stage's best."""
        with torch.set_grad_enabled(gradient):
            value = self.stages[self.stage].objective()
            terms = dict(value) if isinstance(value, Mapping) else {}
            total = value if isinstance(value, Tensor) else torch.stack([*terms.values()]).sum()
        if total.numel() != 1:
            raise InputError(f"the loss must be one number, not of shape {tuple(total.shape)}")
        loss, numbers = total.item(), {name: term.item() for name, term in terms.items()}
        if not math.isfinite(loss):
            culprits = (f"the {name} loss" for name, v in numbers.items() if not math.isfinite(v))
            raise FitError(f"{next(culprits, 'the loss')} is NaN or infinite")
        if self.stage not in self.best or loss < self.best[self.stage].loss:
            self.best[self.stage] = _Iterate(loss, self._snapshot())
        if gradient:
            self._differentiate(total)
        return loss, numbers

    def _differentiate(self, loss: Tensor) -> None:
        """Set the leaves' gradients, and no other tensor's."""
        for leaf in self.leaves:
            leaf.grad = None
        if loss.requires_grad:
            loss.backward(inputs=self.leaves)
        for name, parameter in self.parameters.items():
            if parameter.leaf.grad is not None and not parameter.leaf.grad.sum().isfinite():
                raise FitError(f"the gradient of {name} is NaN or infinite")

    def _name_dead_parameters(self) -> None:
        for name, parameter in self.parameters.items():
            if parameter.leaf.grad is None:
                warn(f"{name} has no gradient: the loss does not depend on it")
            elif not parameter.leaf.grad.any():
                warn(f"the gradient of {name} is all zero: it is hidden, out of view or exact")

    def _settle(self) -> _Iterate | None:
        """The best iterate by the full objective, to which an unfinished stage's best is put."""
        last = len(self.stages) - 1
        if self.stage != last and self.stage in self.best:
            self._restore(self.best[self.stage])
            self.stage = last
            with contextlib.suppress(FitError):
                self._evaluate(gradient=False)
        return self.best.get(last)

    @torch.no_grad()
    def _project(self) -> None:
        for name, parameter in self.parameters.items():
            if parameter.bounds is not None:
                parameter.leaf.clamp_(*parameter.bounds)
            if not parameter.leaf.sum().isfinite():
                raise FitError(f"{name} is NaN or infinite")

    def _snapshot(self) -> list[Tensor]:
        return [leaf.detach().clone() for leaf in self.leaves]

    @torch.no_grad()
    def _restore(self, iterate: _Iterate) -> None:
        for leaf, value in zip(self.leaves, iterate.values, strict=True):
            leaf.copy_(value)

    def _seconds(self) -> float:
        return time.perf_counter() - self.started

    def _notify(self, progress: float, loss: float, terms: dict[str, float]) -> None:
        step = Step(self.index, self.stage, progress, self._seconds(), loss, terms)
        for observer in self.observers:
            observer.observe(step)
