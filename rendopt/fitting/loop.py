"""The optimisation loop. It knows an objective, leaves and observers, and nothing else."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import FitError, InputError, suggestion, warn
from ..leaves import check_leaf
from .records import Objective, Observer, Outcome, Parameter, Stage, Status, Step
from .schedule import Schedule, Stride

# A short memory: gradients of renders are nearly exact, and shrink fast as the fit closes in.
BETAS = (0.6, 0.9)
NOISY_BETAS = (0.9, 0.99)
# Adam's usual 1e-8 is larger than the gradients of a scene in small units, and would stall it.
EPSILON = 1e-18


def minimize(
    objective: Objective,
    parameters: Mapping[str, Tensor | Parameter | nn.Module],
    *,
    steps: int = 200,
    lr: float = 0.01,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    stop: Callable[[Step], Any] | None = None,
    frozen: Sequence[nn.Module] = (),
    noisy: bool = False,
    early_stop: bool = True,
    stages: Sequence[Stage] = (),
    observers: Sequence[Observer] = (),
) -> Outcome:
    """Step Adam on leaf tensors with a decaying step size, and leave them at their best values.

    A loss or gradient that is not finite ends the fit as "failed", and Ctrl-C as "interrupted".
    Both keep the best values so far. No tensor but the parameters gets a gradient.

    Args:
        parameters: Leaves by name. A module stands for its trainable parameters, and a `Parameter`
            gives a leaf its own step size.
        steps: The most updates to make.
        lr: The largest step of the others.
        bounds: (low, high) by name. Leaves are clamped in place after every step.
        stop: Called with each `Step`. Once it is true, the fit ends on the values of that step.
        frozen: Modules to hold in eval mode and without gradients, and then put back as they were.
        noisy: For an objective that is random or carries state: it is called once a step, all steps
            are taken, and the last values are kept.
        early_stop: Whether a stalled loss hastens the decay, and so ends the fit early.
        stages: Objectives to use before the real one, in order.
    """
    named = dict(_named(parameters, lr))
    if not named or steps < 0:
        raise InputError("minimize needs at least one parameter, and steps of 0 or more")
    for name, limits in (bounds or {}).items():
        if name not in named:
            raise InputError(f"bounds are given for '{name}'; {suggestion(name, named)}")
        named[name] = replace(named[name], bounds=limits)
    descent = _Descent([*stages, Stage(objective, math.inf, noisy)], named, observers, stop)
    with torch.enable_grad(), ExitStack() as stack:
        for module in frozen:
            stack.enter_context(_frozen(module))
        for observer in observers:
            if isinstance(observer, AbstractContextManager):
                stack.enter_context(observer)
        return descent.run(steps, early_stop)


def _named(parameters: Mapping[str, Any], lr: float) -> Iterator[tuple[str, Parameter]]:
    if not isinstance(parameters, Mapping):
        raise InputError('parameters go by name, as in {"x": x}')
    for name, value in parameters.items():
        if isinstance(value, nn.Module):
            trainable = {key: own for key, own in value.named_parameters(name) if own.requires_grad}
            yield from _named(trainable, lr)
        else:
            parameter = value if isinstance(value, Parameter) else Parameter(value, lr)
            check_leaf(name, parameter.leaf)
            yield name, parameter


@contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    trainable = [weights for weights in module.parameters() if weights.requires_grad]
    try:
        for part in modes:
            part.training = False
        module.requires_grad_(False)
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode
        for weights in trainable:
            weights.requires_grad_(True)


@dataclass(frozen=True)
class _Iterate:
    loss: float
    values: list[Tensor]


class _Stop(Exception):
    pass


class _Descent:
    def __init__(
        self,
        stages: list[Stage],
        parameters: dict[str, Parameter],
        observers: Sequence[Observer],
        stop: Callable[[Step], Any] | None,
    ) -> None:
        self.stages, self.parameters, self.observers, self.stop = (
            stages,
            parameters,
            observers,
            stop,
        )
        self.leaves = [parameter.leaf for parameter in parameters.values()]
        self.limits = {name: parameter.limits(name) for name, parameter in parameters.items()}
        self.stage, self.index = len(stages) - 1, 0
        self.best: dict[int, _Iterate] = {}
        """By stage, since their losses are not comparable."""
        self.started = time.perf_counter()

    def run(self, steps: int, early_stop: bool) -> Outcome:
        start, first, message = _Iterate(math.nan, self._snapshot()), math.nan, ""
        status: Status
        try:
            self._project()
            first, terms = self._evaluate(gradient=len(self.stages) == 1)
            self._notify(0.0, first, terms)
            self._descend(Schedule(steps, early_stop), steps, first)
            status = "converged" if self.index < steps else "finished"
        except _Stop:
            status = "stopped"
        except FitError as error:
            status, message = "failed", f"at step {self.index}, {error}"
        except KeyboardInterrupt:
            status, message = "interrupted", f"interrupted at step {self.index}"
        final = self._settle() or start
        self._restore(final)
        return Outcome(status, self.index, self._seconds(), first, final.loss, message)

    def _descend(self, schedule: Schedule, steps: int, loss: float) -> None:
        groups = [{"params": [leaf]} for leaf in self.leaves]
        noisy = any(stage.noisy for stage in self.stages)
        optimizer = torch.optim.Adam(groups, betas=NOISY_BETAS if noisy else BETAS, eps=EPSILON)
        strides = [Stride(0 if noisy else own.longest) for own in self.parameters.values()]
        while self.index < steps and schedule.progress < 1:
            stage = next(k for k, s in enumerate(self.stages) if schedule.progress < s.until)
            if stage != self.stage:
                self._restore(self.best[self.stage])
                self.stage = stage
                schedule.restart()
                for state in optimizer.state.values():
                    state["exp_avg"].zero_()
                loss, _ = self._evaluate(gradient=True)
            if not self.index:
                self._name_dead_parameters()
                # The clock starts here, after evaluations that may have waited for compilation.
                self.started = time.perf_counter()
            for group, own, stride in zip(
                optimizer.param_groups, self.parameters.values(), strides, strict=True
            ):
                momentum = optimizer.state.get(own.leaf, {}).get("exp_avg")
                group["lr"] = own.lr * stride.factor(
                    schedule.factor(own.decay), own.leaf.grad, momentum
                )
            optimizer.step()
            self._project()
            self.index += 1
            schedule.advance(None if self.stages[stage].noisy else loss)
            loss, terms = self._evaluate(gradient=schedule.progress < 1)
            self._notify(schedule.progress, loss, terms)

    def _evaluate(self, gradient: bool) -> tuple[float, dict[str, float]]:
        """The loss at the leaves' values, which are remembered if they are the stage's best."""
        stage = self.stages[self.stage]
        value = stage.objective()
        terms = dict(value) if isinstance(value, Mapping) else {}
        parts: dict[str, Any] = terms or {"": value}
        for name, term in parts.items():
            if not isinstance(term, Tensor) or term.numel() != 1:
                actual = (
                    f"shape {tuple(term.shape)}"
                    if isinstance(term, Tensor)
                    else type(term).__name__
                )
                raise InputError(f"{_the_loss(name)} must be a tensor of one number, not {actual}")
            if not term.isfinite():
                raise FitError(f"{_the_loss(name)} is NaN or infinite")
        total = (
            value
            if isinstance(value, Tensor)
            else torch.stack([t.sum() for t in terms.values()]).sum()
        )
        if gradient:
            self._differentiate(total)
        loss = total.item()
        if stage.noisy or self.stage not in self.best or loss < self.best[self.stage].loss:
            self.best[self.stage] = _Iterate(loss, self._snapshot())
        return loss, {name: term.item() for name, term in terms.items()}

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
            with suppress(FitError):
                self._evaluate(gradient=False)
        return self.best.get(last)

    @torch.no_grad()
    def _project(self) -> None:
        for name, parameter in self.parameters.items():
            if (limits := self.limits[name]) is not None:
                parameter.leaf.clamp_(*limits)
            if not parameter.leaf.sum().isfinite():
                raise FitError(f"{name} is NaN or infinite")

    def _snapshot(self) -> list[Tensor]:
        return [leaf.detach().clone() for leaf in self.leaves]

    @torch.no_grad()
    def _restore(self, iterate: _Iterate) -> None:
        for leaf, value in zip(self.leaves, iterate.values, strict=True):
            leaf.copy_(value)

    def _seconds(self) -> float:
        return time.perf_counter() - self.started if self.index else 0.0

    def _notify(self, progress: float, loss: float, terms: dict[str, float]) -> None:
        step = Step(self.index, self.stage, progress, self._seconds(), loss, terms)
        for observer in self.observers:
            observer.observe(step)
        with torch.no_grad():
            if self.stop is not None and self.stop(step):
                self.best = {self.stage: _Iterate(loss, self._snapshot())}
                raise _Stop


def _the_loss(term: str) -> str:
    return f"the {term} loss" if term else "the loss"
