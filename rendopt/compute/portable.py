"""The small contract between kernel bodies and the backends that run them.

A kernel is ``body(item, team, *records)``. Its work is cut into items, and each item is handed to
one team: a lone thread on the CPU, a block of threads on CUDA. Records are named tuples of flat
arrays and integers.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
"""A flat array: a tensor on the host, and the backend's own view of it inside a kernel."""

Function = TypeVar("Function", bound=Callable[..., Any])

# Casts, typed as the Python numbers that they stand for. A bare literal such as 0.5 is a double,
# and would widen all that it touches, so single-precision code uses the constants below.
f32: Callable[[Any], float] = np.float32  # type: ignore[assignment]
f64: Callable[[Any], float] = np.float64
i64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
u64: Callable[[Any], int] = np.uint64  # type: ignore[assignment]
ZERO, HALF, ONE = f32(0), f32(0.5), f32(1)

FUNCTIONS: dict[Callable[..., Any], bool] = {}
"""Every portable function, for each backend to register, and whether it is `reordered`."""


class Team(NamedTuple):
    """A thread's place among those that share one item."""

    lane: int
    lanes: int
    slot: int
    """Which copy of a gradient buffer this team adds to."""
    room: int
    """A piece of scratch memory that no other team is using."""


def portable(function: Function) -> Function:
    """Mark a function as a kernel body, or as callable from one."""
    FUNCTIONS[function] = False
    return function


def reordered(function: Function) -> Function:
    """Mark a portable function whose sums may be taken in any order, and so several at a time."""
    FUNCTIONS[function] = True
    return function


def implementation(function: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's typing hook for a portable function. It runs only when the disk cache misses."""

    def choose(*_: Any) -> Callable[..., Any]:
        _announce()
        return function

    return choose


@cache
def _announce() -> None:
    logging.getLogger("rendopt").warning(
        "Compiling kernels. This happens once: later runs load them from disk."
    )


# The four operations that each backend implements in its own way.


def accumulate(array: Array, index: int, value: float) -> None:
    """Add to an element of the team's own slot of a gradient buffer."""
    raise NotImplementedError


def accumulate_together(array: Array, index: int, value: float) -> None:
    """The same, where every lane of the team adds to one element, so that they can sum first."""
    raise NotImplementedError


def atomic_max(array: Array, index: int, value: int) -> None:
    """Raise an element of a shared int64 array to at least `value`."""
    raise NotImplementedError


def atomic_count(array: Array, index: int) -> int:
    """Add one to an element of a shared int64 array, and return what it held."""
    raise NotImplementedError
