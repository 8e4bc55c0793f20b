"""The type that describes one kind of parameter. `parameters` lists the built-in kinds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from torch import Tensor

    from ..optim.preconditioners import Preconditioner
    from .material import Slot
    from .scene import Scene


class Chart(Enum):
    """The local coordinates in which a rotation or pose is stepped. The value is their number.

    Such a parameter's leaf is a tangent vector that starts at zero, and measures from its start.
    """

    ROTATION = 3
    """A rotation vector, in radians."""
    RIGID = 6
    """The same, and then a shift in half diagonals, which moves a point about as far."""


@dataclass(frozen=True, eq=False)
class ParameterSpec:
    """All that rendopt knows about one kind of parameter, such as an object's translation.

    A parameter's name is its owner's, a dot, and the `kind`. The functions here take the scene and
    the name of the owner: an object, a light, a model or `cameras`.
    """

    kind: str
    """The end of the name, which may itself hold dots."""
    scale: Callable[[Scene, str, Tensor], float]
    """Given the leaf, about the largest change that a fit could need. It sets the learning rate."""
    default: Callable[[Scene, str], Tensor] | None = None
    """The value when nothing is bound. None takes the owner's attribute of this name."""
    shape: Callable[[Scene, str, Tensor], tuple[int, ...]] | None = None
    """The full shape that a given value broadcasts to. None takes (V, 3) over vertices, or else
    the default's."""
    components: str = "xyz"
    """The letters that label a last axis of three in reports."""

    # How it is stepped.
    chart: Chart | None = None
    """None if the leaf is the value itself."""
    bounds: Callable[[Tensor], tuple[float | None, float | None]] | None = None
    """Given the leaf at its start, the bounds that hold unless a config gives others."""
    positive: bool = False
    """Whether a value of 0 or less is refused."""
    decay: float = 1e-3
    max_growth: float = 1.0
    """As in `Parameter`, like `decay`."""
    preconditioner: Callable[[Scene, str, Tensor, float], Preconditioner] | None = None
    """Makes one, given the leaf and an amount of smoothing."""
    smoothing: float = 0.0
    """That amount, unless the user gives another."""

    # What it does.
    domain: Literal["vertex", "texel"] | None = None
    """What it has a row for, if it is a field over an object's surface."""
    moves_geometry: bool = False
    """Whether it moves or turns surfaces in the image. Only then does a fit start on small ones."""
    changes_color: bool = False
    """Whether it changes colours or light. Those of a photo are then fitted, and not discounted."""
    deform: Callable[[Tensor, Tensor], Tensor] | None = None
    """From an object's (V, 3) vertices in its own frame and the value, to the vertices it moves."""
    slot: Slot | None = None
    """The material slot that it fills, in all of an object's materials."""
    compose: Callable[[Scene, str], Tensor] | None = None
    """Gives the current value, if other parameters or a chart have a part in it."""
    excludes: tuple[str, ...] = ()
    """The kinds that set the same thing, and so cannot be fitted along with it."""
    remeshable: bool = False
    """Whether it can be fitted while its object is remeshed."""

    def of(self, owner: str) -> str:
        """The dotted name of this parameter of an owner."""
        return f"{owner}.{self.kind}"
