"""The loop as users call it: on an objective and leaves of their own."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from ..errors import InputError, suggestion
from .adam import Adam
from .leaves import check_leaf
from .loop import Descent
from .records import Objective, Observer, Outcome, Parameter, Stage, Step
from .schedule import Schedule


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
    stages = [*stages, Stage(objective, math.inf, noisy)]
    adam = Adam(named, any(stage.noisy for stage in stages))
    with ExitStack() as stack:
        for module in frozen:
            stack.enter_context(_frozen(module))
        for observer in observers:
            if isinstance(observer, AbstractContextManager):
                stack.enter_context(observer)
        return Descent(stages, adam, Schedule(steps, early_stop), observers, stop).run()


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
