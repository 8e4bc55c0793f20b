"""The default solver: Adam on a scene's leaves, from coarse images to fine."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import InputError
from ..objectives.objective import ViewSampler
from ..optim.adam import Adam
from ..optim.loop import Descent, Level
from ..optim.parameter import Parameter
from ..optim.records import Step
from ..optim.schedule import Schedule
from ..scene.scene import Scene
from .protocol import Solution, State

DEFAULT_LR = 0.02
"""The learning rate as a share of a parameter's `scale`. At full size, 50 steps cross that scale,
which leaves most of a default fit for closing in."""


def scene_parameter(
    scene: Scene, name: str, lr: float | None = None, bounds: Any = None
) -> Parameter:
    """How to step one of a scene's leaves: as its spec says, unless `lr` or `bounds` is given."""
    spec, leaf = scene.table.spec(name), scene.leaves[name]
    if bounds is not None and spec.chart:
        raise InputError(f"{name} cannot have bounds")
    if bounds is None and spec.bounds:
        bounds = spec.bounds(leaf.detach())
    lr = lr or DEFAULT_LR * scene.scale_of(name)
    preconditioner = scene.preconditioners.get(name)
    parameter = Parameter(leaf, lr, spec.decay, bounds, spec.max_growth, preconditioner)
    parameter.limits(name)  # Refuses bounds that do not fit.
    return parameter


class DescentSolver:
    """Gradient descent through a pyramid whose losses draw their views from `sampler`."""

    def __init__(
        self, levels: Sequence[Level], sampler: ViewSampler, optimizer: Adam, schedule: Schedule
    ) -> None:
        self._loop = Descent(levels, optimizer, schedule)
        self._sampler = sampler

    def run(self, state: State | None = None) -> Iterator[Step | None]:
        if state is not None:
            self._loop.load(state)
            self._sampler.pending = state["pending_batches"]
        return self._loop.run()

    def state(self) -> State:
        return self._loop.state() | {"pending_batches": list(self._sampler.pending)}

    def result(self) -> Solution:
        return Solution(self._loop.result(), len(self._loop.levels))
