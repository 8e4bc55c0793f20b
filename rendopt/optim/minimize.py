"""`rendopt.minimize`: the loop of a fit, on any objective and any leaves."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import FitError, InputError, suggestion, within_memory
from .adam import Adam
from .hooks import ATTACHED
from .leaves import check_leaf
from .loop import Descent, Level, LossFunction
from .parameter import Parameter
from .records import Observer, Outcome, Step
from .schedule import Schedule


def minimize(
    objective: LossFunction,
    parameters: Mapping[str, Tensor | Parameter | nn.Module],
    *,
    steps: int = 200,
    lr: float = 0.01,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    stop: Callable[[Step], Any] | None = None,
    frozen: Sequence[nn.Module] = (),
    noisy: bool = False,
    early_stop: bool = True,
    observers: Sequence[Observer] = (),
) -> Outcome:
    """Step Adam on leaf tensors with a decaying step size, and leave them at their best values.

    A loss or gradient that is not finite ends the fit as "failed", and Ctrl-C as "interrupted".
    Both keep the best values so far. No tensor but the parameters gets a gradient.

    Args:
        objective: Returns one number, or a dict of named terms to add up.
        parameters: Leaves by name. A module stands for its trainable parameters, and a `Parameter`
            gives a leaf its own step size.
        steps: The most updates to make.
        lr: The learning rate of the leaves that have none of their own.
        bounds: (low, high) by name. Leaves are clamped in place after every step.
        stop: Called with each `Step`. Once it is true, the fit ends on the values of that step.
        frozen: Modules to hold in eval mode and without gradients, and then put back as they were.
        noisy: For an objective that is random or carries state: it is called once a step, all steps
            are taken, and the last values are kept.
        early_stop: Whether a stalled loss hastens the decay, and so ends the fit early.
        observers: Objects whose ``observe(step)`` is called at every step.
    """
    named = dict(_named(parameters, lr))
    if not named or steps < 0:
        raise InputError("minimize needs at least one parameter, and steps of 0 or more")
    for name, limits in (bounds or {}).items():
        if name not in named:
            raise InputError(f"bounds are given for '{name}'; {suggestion(name, named)}")
        named[name] = replace(named[name], bounds=limits)
    levels = [Level(objective, noisy=noisy)]
    descent = Descent(levels, Adam(named, noisy), Schedule(steps, early_stop))
    with ExitStack() as stack:
        for module in frozen:
            stack.enter_context(_frozen(module))
        for observer in observers:
            if isinstance(observer, AbstractContextManager):
                stack.enter_context(observer)
        try:
            with within_memory():
                for step in filter(None, descent.run()):
                    for observer in observers:
                        observer.observe(step)
                    with torch.no_grad():
                        if stop is not None and stop(step):
                            losses = descent.first_loss, step.loss
                            return Outcome("stopped", step.index, step.seconds, *losses)
        except (FitError, KeyboardInterrupt) as error:
            outcome = descent.result()
            return outcome.cut_short(error, outcome.steps)
        return descent.result()


def _named(parameters: Mapping[str, Any], lr: float) -> Iterator[tuple[str, Parameter]]:
    """Each leaf as a `Parameter`. One that `Scene.leaf` made brings its preconditioner along."""
    if not isinstance(parameters, Mapping):
        raise InputError('parameters go by name, as in {"x": x}')
    for name, value in parameters.items():
        if isinstance(value, nn.Module):
            weights = value.named_parameters(name)
            yield from _named({key: leaf for key, leaf in weights if leaf.requires_grad}, lr)
        else:
            parameter = value if isinstance(value, Parameter) else Parameter(value, lr)
            check_leaf(name, parameter.leaf)
            preconditioner = parameter.preconditioner or ATTACHED.get(parameter.leaf)
            yield name, replace(parameter, preconditioner=preconditioner)


@contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    """Hold a module in eval mode and without gradients, and then put it back as it was."""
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
