"""The interface through which kernels are launched, and what the CPU and CUDA backends share."""

from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import torch
from torch import Tensor

from .atomics import SLOT_PADDING
from .portable import Kernel

POOLED_FROM = 1 << 17
"""Bytes from which a CPU buffer comes from the pool. glibc's malloc reuses smaller ones itself."""


class Backend(Protocol):
    """Allocates buffers and launches kernels on one device."""

    block_size: int
    """The number of threads in a thread block: 1 on the CPU."""

    def block_count(self) -> int:
        """How many thread blocks it takes to keep the device busy."""

    def scratch_slots(self, items: int) -> int:
        """An upper bound on `ThreadBlock.scratch_slot` in a launch of so many items."""

    def gradient_slots(self, size: int) -> int:
        """How many copies to keep of a gradient of `size` bytes."""

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """An uninitialised contiguous tensor on the device."""

    def launch(
        self, kernel: Kernel, items: int, *records: Any, slots: int | None = None, grain: int = 1
    ) -> None:
        """Run ``kernel(item, block, *records)`` for every item from 0 to `items`.

        Args:
            slots: For a kernel that accumulates, the number of slots in its gradient buffers.
            grain: How many consecutive items go to one CPU thread.
        """


@cache
def backend_for(device: torch.device) -> Backend:
    """The device's backend, which is imported and made on first use."""
    if device.type == "cuda":
        from .cuda import CudaBackend

        return CudaBackend(device)
    from .cpu import CpuBackend

    return CpuBackend()


def empty_like(tensor: Tensor) -> Tensor:
    """As `torch.empty_like`, but a large CPU tensor is contiguous and takes fewer page faults."""
    if tensor.is_cpu and tensor.dtype == torch.float32 and tensor.nbytes >= POOLED_FROM:
        return backend_for(tensor.device).empty(*tensor.shape)
    return torch.empty_like(tensor)


class GradientBuffers:
    """Zeroed buffers in which a kernel accumulates a gradient for each of some tensors.

    Each buffer has shape (slots, padded size) and the matching dtype of `dtypes`. A source of None
    gets an empty buffer, which tells the kernel to skip that gradient.
    """

    def __init__(
        self, device: torch.device, sources: list[Tensor | None], dtypes: list[torch.dtype]
    ) -> None:
        self._sources = sources
        backend = backend_for(device)
        sizes = [0 if source is None else source.numel() + 3 * SLOT_PADDING for source in sources]
        layout = list(zip(sizes, dtypes, strict=True))
        self.slots = backend.gradient_slots(sum(size * dtype.itemsize for size, dtype in layout))
        self.buffers = [backend.empty(self.slots, n, dtype=dtype).zero_() for n, dtype in layout]

    def total(self, index: int = 0) -> Tensor:
        """One source's gradient, with its shape and dtype. It may use the buffer up: call once."""
        source = self._sources[index]
        assert source is not None
        return _sum_slots(self.buffers[index])[: source.numel()].view(source.shape).to(source.dtype)

    def totals(self) -> list[Tensor | None]:
        """The `total` of each source, or None for a source of None."""
        return [None if source is None else self.total(k) for k, source in enumerate(self._sources)]


def _sum_slots(buffer: Tensor) -> Tensor:
    """Sum over the first axis. A few long rows are added fastest in place."""
    if len(buffer) > 4:
        return buffer.sum(0)
    total, *others = buffer.unbind()
    for row in others:
        total.add_(row)
    return total


def with_arrays(record: Any, view: Callable[[Tensor], Any]) -> Any:
    """A copy of a record in which each tensor is replaced by a backend's view of its memory."""
    return record._make([view(field) if isinstance(field, Tensor) else field for field in record])
