"""Adam with a schedule, bounds and smoothing: how the loop steps leaves unless told otherwise.

The update is written out because `torch.optim` takes over a second to import its compiler.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..compute.backend import empty_like
from ..errors import FitError
from .preconditioners import smoothing_of
from .records import Parameter
from .schedule import Schedule, stride

# A short memory: gradients of renders are nearly exact, and shrink fast as the fit closes in.
BETAS = (0.6, 0.9)
NOISY_BETAS = (0.9, 0.99)
# Adam's usual 1e-8 is larger than the gradients of a scene in small units, and would stall it.
EPSILON = 1e-18
FEWEST_BUNDLED, LONGEST_BUNDLED = 4, 64


@dataclass
class Moments:
    mean: Tensor
    square: Tensor
    count: int = 0
    gain: Tensor | float = 1.0
    """How much longer the steps have grown; see `stride`."""

    def velocity(self, gradient: Tensor, root: Tensor, betas: tuple[float, float]) -> Tensor:
        """Take in a gradient, and return the share of its longest step that each number takes."""
        scale = self.add(gradient, root, betas)
        return self.mean / (scale * (1 - betas[0] ** self.count))

    def add(self, gradient: Tensor, root: Tensor, betas: tuple[float, float]) -> Tensor:
        """Take in a gradient and the root of its square, and return that of the mean square."""
        self.count += 1
        self.mean.lerp_(gradient, 1 - betas[0])
        self.square.mul_(betas[1]).addcmul_(root, root, value=1 - betas[1])
        scale = torch.div(self.square, 1 - betas[1] ** self.count, out=empty_like(self.square))
        return scale.sqrt_().add_(EPSILON)

    def saved(self) -> tuple[Tensor, Tensor, int, Tensor | float]:
        return self.mean.clone(), self.square.clone(), self.count, self.gain


class _Bundle(NamedTuple):
    """Short vectors that are stepped as the rows of one tensor, since each call to torch costs."""

    names: list[str]
    lr: Tensor


def _bundles(parameters: dict[str, Parameter]) -> dict[str, _Bundle]:
    alike: dict[Any, list[str]] = {}
    for name, own in parameters.items():
        if (leaf := own.leaf).ndim == 1 and len(leaf) <= LONGEST_BUNDLED:
            key = len(leaf), leaf.dtype, leaf.device, own.decay, own.longest
            alike.setdefault(key, []).append(name)
    return {
        names[0]: _Bundle(
            names, parameters[names[0]].leaf.new_tensor([[parameters[own].lr] for own in names])
        )
        for names in alike.values()
        if len(names) >= FEWEST_BUNDLED
    }


class Adam:
    def __init__(self, parameters: dict[str, Parameter], noisy: bool = False) -> None:
        self.parameters, self.noisy = parameters, noisy
        self.betas = NOISY_BETAS if noisy else BETAS
        self.moments: dict[str, Moments] = {}
        """A bundle's are under the name of its first leaf."""
        self._limits = {name: own.limits(name) for name, own in parameters.items()}
        self._bundles = _bundles(parameters)
        bundled = {name for own in self._bundles.values() for name in own.names}
        self._alone = [name for name in parameters if name not in bundled]

    @torch.no_grad()
    def step(self, schedule: Schedule) -> None:
        for name in self._alone:
            if (leaf := self.parameters[name].leaf).grad is not None:
                leaf.add_(self._change(name, leaf.grad, schedule))
        for name, bundle in self._bundles.items():
            leaves = [self.parameters[own].leaf for own in bundle.names]
            rows = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
            changes = self._change(name, torch.stack(rows), schedule)
            for leaf, change in zip(leaves, changes.unbind(), strict=True):
                if leaf.grad is not None:
                    leaf.add_(change)
        self.project()

    def _change(self, name: str, gradient: Tensor, schedule: Schedule) -> Tensor:
        own, bundle = self.parameters[name], self._bundles.get(name)
        if name not in self.moments:
            self.moments[name] = Moments(torch.zeros_like(gradient), torch.zeros_like(gradient))
        moments, factor = self.moments[name], schedule.factor(own.decay)
        if own.longest and moments.count and not self.noisy:
            most, axis = own.longest / factor, None if bundle is None else 1
            moments.gain = stride(moments.gain, most, gradient, moments.mean, axis)
        smoothing = smoothing_of(own.leaf)
        amount = 0.0 if smoothing is None else smoothing.amount_after(moments.count)
        if smoothing is not None:
            gradient = smoothing.gradient(gradient, amount)
        scale = moments.add(gradient, gradient, self.betas)
        size = (bundle or own).lr * (-factor / (1 - self.betas[0] ** moments.count)) * moments.gain
        change = torch.div(moments.mean, scale, out=empty_like(scale)).mul_(size)
        return change if smoothing is None else smoothing.step(change, scale, 0.0, amount)

    @torch.no_grad()
    def project(self) -> None:
        for name, own in self.parameters.items():
            if (limits := self._limits[name]) is not None:
                own.leaf.clamp_(*limits)
            if not math.isfinite(own.leaf.sum()):
                raise FitError(f"{name} is NaN or infinite")

    def restart(self) -> None:
        for moments in self.moments.values():
            moments.mean.zero_()

    def values(self) -> Any:
        return {
            name: empty_like(own.leaf).copy_(own.leaf.detach())
            for name, own in self.parameters.items()
        }

    @torch.no_grad()
    def restore(self, values: Any) -> None:
        for name, own in self.parameters.items():
            own.leaf.copy_(values[name])

    def state(self) -> Any:
        return {name: own.saved() for name, own in self.moments.items()}

    def load(self, state: Any) -> None:
        self.moments = {name: Moments(*saved) for name, saved in state.items()}
