"""Keeps the CPU backend's buffers for reuse, so that a step does not pay for fresh pages.

malloc tends to hand large blocks back to the system when they are freed. The next step would then
take a page fault for every 4 kB of its buffers.
"""

import threading
import weakref

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

ALIGNMENT = 64
"""Blocks start on a cache line, as the tensors that torch allocates do."""


class BufferPool:
    """Blocks of uninitialised memory, of at most `capacity` bytes in all. It is thread-safe.

    Nothing is ever returned by hand. A tensor's storage holds the array from which it was made, so
    a block stays lent for as long as any tensor, view or autograd graph can reach it.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._blocks: dict[int, list[Bytes]] = {}
        self._loans = weakref.WeakValueDictionary[int, Bytes]()
        """By a block's id, the view of it that is lent. The entry goes when that view dies."""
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
            free = (b for b in self._blocks.get(rounded, ()) if id(b) not in self._loans)
            if (block := next(free, None)) is None:
                if self.nbytes + rounded > self._capacity:
                    self._blocks.clear()  # A block that is lent is freed with its last tensor.
                memory = np.empty(rounded + ALIGNMENT, np.uint8)
                block = memory[-memory.ctypes.data % ALIGNMENT :]
                self._blocks.setdefault(rounded, []).append(block)
            loan = self._loans[id(block)] = block[:size]
            return loan
