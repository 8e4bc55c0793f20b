"""What the runner asks of a solver."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

from ..optim.records import Outcome, Step

State = dict[str, Any]
"""A checkpoint's `solver`, made of tensors and plain data."""


@dataclass(frozen=True)
class Finding:
    """How one object's pose agrees with the photos."""

    residuals: dict[str, float]
    """Typical errors by term: `outline` and edges in pixels, `depth` in scene units, and `color`
    as a fraction of the brightness."""
    score: float
    """The mean share of inliers over the checks that apply, from 0 to 1."""
    failure: str
    """The checks that failed, as a clause such as "it covers only 85% of its mask". It is empty if
    the pose is accepted."""
    doubtful: bool
    """Whether the agreement is weak enough that a wider search may find a better pose."""
    alternatives: list[Tensor]
    """Other poses that fit as well, as 4x4 matrices from object to world, with scale."""


@dataclass(frozen=True)
class Solution:
    """How a stage ended."""

    outcome: Outcome
    levels: int = 1
    """How many values the `stage` of its steps could take."""
    findings: Mapping[str, Finding] = field(default_factory=dict)
    """By object, how each pose that it searched for agrees with the pictures."""


class Solver(Protocol):
    """Fits some of a scene's parameters, as one stage of a run.

    A solver calls nothing above it. The runner draws its steps from `run` and shows them to the
    observers, and takes its `state` for a checkpoint when one is due.
    """

    def run(self, state: State | None = None) -> Iterator[Step | None]:
        """Yield the start and each step, counted from 0, and None wherever `state` may be taken.

        Given a state, it goes on from there. It raises `FitError` if a step cannot be taken.
        """

    def state(self) -> State | None:
        """A copy of all that the next steps depend on, or None if it would start again instead."""

    def result(self) -> Solution:
        """Leave the best values in the scene and report on them, however `run` ended."""
