"""Writes to memory that threads share: atomic operations, and scatter-adds into gradients.

A gradient buffer holds several copies of the gradient, called slots, which are summed afterwards.
Each CPU thread has a slot to itself and adds without atomics, so its sums repeat exactly. CUDA
blocks share slots and add atomically.

The first four functions are the only operations that each backend implements in its own way.
"""

from .portable import Array, portable, u64
from .vectors import Triple, Vec3, scale

SLOT_PADDING = 16
"""Unused rows between the slots of a gradient, so that no two threads write to one cache line."""


def accumulate(array: Array, index: int, value: float) -> None:
    """Add to an element in the calling block's slot of a gradient buffer."""
    raise NotImplementedError


def accumulate_block(array: Array, index: int, value: float) -> None:
    """Add every thread's value to one element. All threads of the block must call it together."""
    raise NotImplementedError


def atomic_max(array: Array, index: int, value: int) -> None:
    """Raise an element of a shared int64 array to at least `value`."""
    raise NotImplementedError


def atomic_increment(array: Array, index: int) -> int:
    """Add one to an element of a shared int64 array, and return its previous value."""
    raise NotImplementedError


@portable
def slot_start(slot: int, rows: int) -> int:
    """The first row of a slot, in the buffer for a gradient of shape (rows, 3)."""
    return slot * (rows + SLOT_PADDING)


@portable
def scatter(array: Array, row: int, v: Vec3) -> None:
    """Add a vector to a row of an (n, 3) gradient buffer."""
    i = 3 * row
    accumulate(array, u64(i), v.x)
    accumulate(array, u64(i + 1), v.y)
    accumulate(array, u64(i + 2), v.z)


@portable
def interpolate_adjoint(array: Array, rows: Triple, weights: Vec3, adjoint: Vec3) -> None:
    """The adjoint of `interpolate`: add to three rows of a gradient, by barycentric weights."""
    scatter(array, rows.a, scale(adjoint, weights.x))
    scatter(array, rows.b, scale(adjoint, weights.y))
    scatter(array, rows.c, scale(adjoint, weights.z))
