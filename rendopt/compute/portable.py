"""The contract between kernels and the backends that run them.

A kernel is a function ``kernel(item, block, *records)``. Its work is cut into numbered items, and
each item is handed to one `ThreadBlock`. A record is a named tuple of flat arrays and numbers, and
a kernel takes at most four. Kernels, and the functions that they call, are marked `portable`.
"""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
"""A contiguous tensor on the host, which a kernel sees as a flat array of the same memory."""

Kernel = Callable[..., None]
Function = TypeVar("Function", bound=Callable[..., Any])

# Casts, typed as the Python numbers that they stand for. A bare literal such as 0.5 is a double,
# and would widen all that it touches, so single-precision code uses the constants below.
f32: Callable[[Any], float] = np.float32  # type: ignore[assignment]
f64: Callable[[Any], float] = np.float64
i64: Callable[[Any], int] = np.int64  # type: ignore[assignment]
u64: Callable[[Any], int] = np.uint64  # type: ignore[assignment]
ZERO, HALF, ONE = f32(0), f32(0.5), f32(1)

FUNCTIONS: dict[Callable[..., Any], bool] = {}
"""Every portable function, for the backends to register, and whether it is `reassociated`."""


class ThreadBlock(NamedTuple):
    """The threads that share one item: a block on CUDA, and a single thread on the CPU.

    A loop over an item's elements is ``range(start + block.thread, stop, block.size)``.
    """

    thread: int
    """The index of the calling thread within the block."""
    size: int
    """The number of threads in the block."""
    slot: int
    """Which copy of a gradient buffer the block adds to."""
    scratch_slot: int
    """The index of a piece of scratch memory that no other running block uses."""


def portable(function: Function) -> Function:
    """Mark a function as a kernel, or as callable from one. Calls to it are always inlined."""
    FUNCTIONS[function] = False
    return function


def reassociated(function: Function) -> Function:
    """Mark a function as `portable`, and let the CPU compiler reorder its sums to use SIMD."""
    FUNCTIONS[function] = True
    return function


def typing_hook(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an implementation for Numba's `overload`, which calls it only on a disk cache miss."""

    def choose(*_: Any) -> Callable[..., Any]:
        _announce_compilation()
        return function

    return choose


@cache
def _announce_compilation() -> None:
    logging.getLogger("rendopt").warning(
        "Compiling kernels. This happens once: later runs load them from disk."
    )
