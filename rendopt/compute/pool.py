"""Keeps the CPU backend's buffers for reuse, so that a step does not pay for fresh pages.

malloc tends to hand large blocks back to the system when they are freed. The next step would then
take a page fault for every 4 kB of its buffers.
"""

import threading
import weakref
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

ALIGNMENT = 64
"""Blocks start on a cache line, as the tensors that torch allocates do."""


@dataclass
class _Block:
    memory: Bytes
    loan: weakref.ref[Bytes]
    """The view of `memory` that was last lent. The block is free once that has died."""


class BufferPool:
    """Blocks of uninitialised memory, of at most `capacity` bytes in all. It is thread-safe.

    Nothing is ever returned by hand. A tensor's storage holds the array from which it was made, so
    a block stays lent for as long as any tensor, view or autograd graph can reach it.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._blocks: dict[int, list[_Block]] = {}
        self._lock = threading.Lock()

    @property
    def nbytes(self) -> int:
        """The size of all the blocks that the pool holds, lent or free."""
        return sum(size * len(blocks) for size, blocks in self._blocks.items())

    def lend(self, size: int) -> Bytes:
        """An array of `size` bytes. Hold on to the array itself: a slice does not keep the loan."""
        # Sizes are rounded up to a power of two, because those of remeshed meshes and fragment
        # lists change at every step. Pages that are never touched take no memory.
        rounded = 1 << (size - 1).bit_length()
        with self._lock:
            for block in self._blocks.get(rounded, ()):
                if block.loan() is None:
                    loan = block.memory[:size]
                    block.loan = weakref.ref(loan)
                    return loan
            if self.nbytes + rounded > self._capacity:
                self._blocks.clear()  # A block that is still lent is freed with its last tensor.
            memory = np.empty(rounded + ALIGNMENT, np.uint8)
            memory = memory[-memory.ctypes.data % ALIGNMENT :]
            loan = memory[:size]
            self._blocks.setdefault(rounded, []).append(_Block(memory, weakref.ref(loan)))
            return loan
