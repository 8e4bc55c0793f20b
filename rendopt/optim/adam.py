"""Adam (Kingma and Ba 2015) with a schedule, bounds and preconditioners.

The update is written out because `torch.optim` takes over a second to import its compiler.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.linalg import vector_norm

from ..compute.backend import empty_like
from ..errors import FitError
from .options import DEFAULTS, DescentOptions
from .parameter import Parameter
from .preconditioners import widening_after
from .schedule import Schedule

EPSILON = 1e-18
"""Adam's usual 1e-8 is larger than the gradients of a scene in small units, and would stall it."""

Iterate = dict[str, Tensor]
"""A copy of all that an optimiser moves, by name."""


class RolledBack(FitError):
    """An optimiser gave up, and has set the leaves to an earlier iterate that is to be kept."""


@dataclass
class Moments:
    """Adam's running means for one leaf, without bias correction."""

    mean: Tensor
    square: Tensor
    """The mean square, which may have one column that serves all of a row's numbers."""
    count: int = 0
    growth: Tensor | float = 1.0
    """The factor by which the step has grown while the leaf kept its direction."""

    def update(self, gradient: Tensor, magnitude: Tensor, betas: tuple[float, float]) -> Tensor:
        """Take in a gradient and its magnitude, and return Adam's denominator, RMS plus epsilon."""
        self.count += 1
        self.mean.lerp_(gradient, 1 - betas[0])
        self.square.mul_(betas[1]).addcmul_(magnitude, magnitude, value=1 - betas[1])
        corrected = torch.div(self.square, 1 - betas[1] ** self.count, out=empty_like(self.square))
        return corrected.sqrt_().add_(EPSILON)

    def velocity(self, gradient: Tensor, magnitude: Tensor, betas: tuple[float, float]) -> Tensor:
        """As `update`, but return Adam's step for a learning rate of 1. It points uphill."""
        rms = self.update(gradient, magnitude, betas)
        return self.mean / (rms * (1 - betas[0] ** self.count))

    def state(self, row: Any = ...) -> dict[str, Any]:
        """A checkpoint's copy of these moments, or of one row of a stacked group's."""
        return {
            "mean": self.mean[row].clone(),
            "mean_square": self.square[row].clone(),
            "count": self.count,
            "growth": self.growth[row] if isinstance(self.growth, Tensor) else self.growth,
        }

    @classmethod
    def load(cls, state: dict[str, Any]) -> Self:
        return cls(state["mean"], state["mean_square"], state["count"], state["growth"])


class Adam:
    """Steps named parameters along their `.grad`.

    Short vectors of one kind are stacked and stepped as the rows of one tensor, since each call to
    torch has a fixed cost. Such a group goes by the name of its first member.

    Args:
        noisy: Whether the objective is random. The memory is then longer, and steps do not grow.
    """

    def __init__(
        self, parameters: dict[str, Parameter], noisy: bool, options: DescentOptions = DEFAULTS
    ) -> None:
        self.parameters = parameters
        self.moments: dict[str, Moments] = {}
        self.groups = _groups(parameters, options)
        self._noisy = noisy
        self._options = options
        self._limits = {name: parameter.limits(name) for name, parameter in parameters.items()}
        self._group_rates = {
            first: parameters[first].leaf.new_tensor([[parameters[name].lr] for name in names])
            for first, names in self.groups.items()
        }
        grouped = {name for names in self.groups.values() for name in names}
        self._ungrouped = [name for name in parameters if name not in grouped]

    @torch.no_grad()
    def step(self, schedule: Schedule, widening: float | None) -> None:
        """Update the leaves in place. A `widening` of None follows the count of steps."""
        for name in self._ungrouped:
            if (leaf := self.parameters[name].leaf).grad is not None:
                leaf.add_(self._update(name, leaf.grad, schedule, widening))
        for first, names in self.groups.items():
            leaves = [self.parameters[name].leaf for name in names]
            rows = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves]
            updates = self._update(first, torch.stack(rows), schedule, widening)
            for leaf, update in zip(leaves, updates.unbind(), strict=True):
                if leaf.grad is not None:
                    leaf.add_(update)
        self.project()

    def _update(
        self, name: str, grad: Tensor, schedule: Schedule, widening: float | None
    ) -> Tensor:
        """What to add to one leaf, or to a stacked group."""
        parameter = self.parameters[name]
        if name not in self.moments:
            self.moments[name] = Moments(torch.zeros_like(grad), torch.zeros_like(grad))
        moments = self.moments[name]
        factor = schedule.lr_factor(parameter.decay)
        if parameter.max_growth and moments.count and not self._noisy:
            moments.growth = self._grown(name, grad).clamp_(
                1, max(1, parameter.max_growth / factor)
            )
        widening = widening or widening_after(moments.count)
        if preconditioner := parameter.preconditioner:
            grad = preconditioner.gradient(grad, widening)
        betas = self._options.noisy_betas if self._noisy else self._options.betas
        rms = moments.update(grad, grad, betas)
        lr = self._group_rates.get(name, parameter.lr)
        size = lr * (-factor / (1 - betas[0] ** moments.count)) * moments.growth
        update = torch.div(moments.mean, rms, out=empty_like(rms)).mul_(size)
        return preconditioner.step(update, rms, 0.0, widening) if preconditioner else update

    def _grown(self, name: str, grad: Tensor) -> Tensor:
        """The next `growth`: larger while a leaf keeps its direction, so a far start arrives."""
        moments, options = self.moments[name], self._options
        axis = 1 if name in self.groups else None
        new, old = grad.double(), moments.mean.double()
        norms = vector_norm(new, dim=axis, keepdim=True) * vector_norm(old, dim=axis, keepdim=True)
        agrees = (new * old).sum(axis, keepdim=True) > options.same_direction * norms
        return moments.growth * torch.where(
            agrees, options.growth, options.growth**-options.backoff
        )

    @torch.no_grad()
    def project(self) -> None:
        """Clamp the leaves to their bounds, and raise `FitError` if one is not finite."""
        for name, parameter in self.parameters.items():
            if (limits := self._limits[name]) is not None:
                parameter.leaf.clamp_(*limits)
            if not math.isfinite(parameter.leaf.sum()):
                raise FitError(f"{name} is NaN or infinite")

    def restart(self) -> None:
        """Drop the momentum, since another objective follows."""
        for moments in self.moments.values():
            moments.mean.zero_()

    def iterate(self) -> Iterate:
        """A copy of the leaves, for `restore`."""
        leaves = {name: parameter.leaf.detach() for name, parameter in self.parameters.items()}
        return {name: empty_like(leaf).copy_(leaf) for name, leaf in leaves.items()}

    @torch.no_grad()
    def restore(self, iterate: Iterate) -> None:
        for name, parameter in self.parameters.items():
            parameter.leaf.copy_(iterate[name])

    def state(self) -> dict[str, dict[str, Any]]:
        """A checkpoint's `optimizer`: each parameter's own moments, however they are grouped."""
        state = {name: moments.state() for name, moments in self.moments.items()}
        for first in self.groups.keys() & self.moments.keys():
            rows = enumerate(self.groups[first])
            state |= {name: self.moments[first].state(row) for row, name in rows}
        return state

    def load(self, state: dict[str, dict[str, Any]]) -> None:
        self.moments = {name: Moments.load(saved) for name, saved in state.items()}
        for first in self.groups.keys() & state.keys():
            rows = [self.moments.pop(name) for name in self.groups[first]]
            means = torch.stack([row.mean for row in rows])
            squares = torch.stack([row.square for row in rows])
            growths = [row.growth for row in rows if isinstance(row.growth, Tensor)]
            growth = torch.stack(growths) if growths else 1.0
            self.moments[first] = Moments(means, squares, rows[0].count, growth)


def _groups(parameters: dict[str, Parameter], options: DescentOptions) -> dict[str, list[str]]:
    """The names of the leaves that can be stacked, under the first name of each group."""
    alike: dict[Any, list[str]] = {}
    for name, parameter in parameters.items():
        leaf = parameter.leaf
        if (
            leaf.ndim == 1
            and len(leaf) <= options.max_group_length
            and not parameter.preconditioner
        ):
            key = len(leaf), leaf.dtype, leaf.device, parameter.decay, parameter.max_growth
            alike.setdefault(key, []).append(name)
    return {names[0]: names for names in alike.values() if len(names) >= options.min_group}
