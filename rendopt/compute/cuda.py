"""Runs kernels on an NVIDIA GPU, on torch's current stream. The only importer of `numba.cuda`."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from numba import cuda
from numba.cuda.core.errors import NumbaPerformanceWarning
from numba.cuda.extending import overload

from . import atomics
from .backend import with_arrays
from .cache_key import name_for_cache
from .portable import FUNCTIONS, Kernel, ThreadBlock, i64, typing_hook

# Atomic adds to one address take turns, and a triangle that fills the screen has only three
# vertices. Small gradients therefore get many slots: up to this many bytes, and this many slots.
GRADIENT_BUDGET = 1 << 22
MAX_SLOTS = 256
WHOLE_WARP = 0xFFFFFFFF
"""The mask that names all 32 threads of a warp."""


class CudaBackend:
    """The `Backend` for one CUDA device, which launches a thread block for each item."""

    block_size = 128

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def block_count(self) -> int:
        return 2048  # About as many blocks of this size as a large GPU holds at once.

    def scratch_slots(self, items: int) -> int:
        return items

    def gradient_slots(self, size: int) -> int:
        return max(1, min(MAX_SLOTS, GRADIENT_BUDGET // max(size, 1)))

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def launch(
        self, kernel: Kernel, items: int, *records: Any, slots: int | None = None, grain: int = 1
    ) -> None:
        with torch.cuda.device(self.device), cuda.gpus[self.device.index]:
            stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
            arrays = tuple(with_arrays(record, _device_array) for record in records)
            with warnings.catch_warnings(action="ignore", category=NumbaPerformanceWarning):
                launcher(kernel)[items, self.block_size, stream](slots or 1, arrays)


@cache
def launcher(kernel: Kernel) -> Any:
    """The compiled CUDA entry point that runs a kernel on the item with its block's index."""
    for function in (*PRIMITIVES, *FUNCTIONS):
        _register(function)

    def run(slots: int, records: Any) -> None:
        item = i64(cuda.blockIdx.x)
        block = ThreadBlock(i64(cuda.threadIdx.x), i64(cuda.blockDim.x), item % slots, item)
        kernel(item, block, *records)

    return cuda.jit(cache=True)(name_for_cache(run, kernel))


def _device_array(tensor: torch.Tensor) -> Any:
    # An empty tensor has no address to pass.
    flat = tensor.detach().view(-1) if tensor.numel() else tensor.new_empty(1)
    return cuda.as_cuda_array(flat, sync=False)


def _accumulate_block(array: Any, index: int, value: float) -> None:
    """Sum within each warp first, so that only one thread in 32 needs an atomic add."""
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_down_sync(WHOLE_WARP, value, distance)
    if cuda.threadIdx.x % 32 == 0:
        cuda.atomic.add(array, index, value)


PRIMITIVES: dict[Callable[..., Any], Callable[..., Any]] = {
    atomics.accumulate: lambda array, index, value: cuda.atomic.add(array, index, value),
    atomics.accumulate_block: _accumulate_block,
    atomics.atomic_max: lambda array, index, value: cuda.atomic.max(array, index, value),
    atomics.atomic_increment: lambda array, index: cuda.atomic.add(array, index, 1),
}


@cache
def _register(function: Callable[..., Any]) -> None:
    hook = typing_hook(PRIMITIVES.get(function, function))
    overload(function, strict=False, jit_options={"forceinline": True})(hook)
