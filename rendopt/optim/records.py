"""What a fit reports: a `Step` to its observers as it runs, and an `Outcome` at its end."""

from dataclasses import dataclass, replace
from typing import Literal, Protocol, Self

Status = Literal["converged", "finished", "stopped", "stuck", "failed", "interrupted"]

CUT_SHORT = ("failed", "interrupted")
"""The statuses of a fit that did not reach its end, and that can be resumed."""


@dataclass(frozen=True)
class Step:
    """The state of a fit after `index` updates. While observers see it, the leaves hold it."""

    index: int
    stage: int
    """Counts the changes of objective: it goes up at each stage, and at each pyramid level within
    one. Losses are comparable only while it stays the same."""
    progress: float
    """How much of the fit is done, from 0 to 1."""
    seconds: float
    """The time since the first update."""
    loss: float
    terms: dict[str, float]
    """The weighted terms that add up to `loss`, by name."""


class Observer(Protocol):
    """Is shown every step. `minimize` enters one that is also a context manager for the fit."""

    def observe(self, step: Step) -> None: ...


@dataclass(frozen=True)
class Outcome:
    """How a fit ended. Both losses are those of the full objective, at full resolution."""

    status: Status
    steps: int
    seconds: float
    first_loss: float
    final_loss: float
    """The loss at the values that the leaves now hold."""
    message: str = ""
    """Why the fit went wrong, if it did."""

    def cut_short(self, error: BaseException, step: int) -> Self:
        """This outcome, for a fit that Ctrl-C or a `FitError` ended at the given step."""
        if isinstance(error, KeyboardInterrupt):
            return replace(self, status="interrupted", message=f"interrupted at step {step}")
        return replace(self, status="failed", message=f"at step {step}, {error}")
