"""Runs kernels on an NVIDIA GPU, on torch's current stream. The only importer of `numba.cuda`."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from numba import cuda
from numba.cuda.core.errors import NumbaPerformanceWarning
from numba.cuda.extending import overload

from . import portable
from .backend import Kernel, name_for_cache, with_arrays
from .portable import Team, i64

# Threads that add to one address take turns, and a triangle that fills the screen has only three
# vertices. Small gradients therefore get many copies, up to this many bytes.
GRADIENT_BUDGET = 1 << 22
MOST_SLOTS = 256
WHOLE_WARP = 0xFFFFFFFF


class CudaBackend:
    lanes = 128

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def teams(self) -> int:
        return 2048

    def rooms(self, items: int) -> int:
        return items

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def slots(self, size: int) -> int:
        return max(1, min(MOST_SLOTS, GRADIENT_BUDGET // max(size, 1)))

    def launch(
        self, kernel: Kernel, items: int, *records: Any, slots: int | None = None, run: int = 1
    ) -> None:
        with torch.cuda.device(self.device), cuda.gpus[self.device.index]:
            stream = cuda.external_stream(torch.cuda.current_stream().cuda_stream)
            arrays = tuple(with_arrays(record, _device_array) for record in records)
            with warnings.catch_warnings(action="ignore", category=NumbaPerformanceWarning):
                launcher(kernel)[items, self.lanes, stream](slots or 1, arrays)


@cache
def launcher(kernel: Kernel) -> Any:
    """One block of threads for each item."""
    for function in portable.FUNCTIONS:
        _register(function, function)

    def run(slots: int, records: Any) -> None:
        item = i64(cuda.blockIdx.x)
        kernel(
            item, Team(i64(cuda.threadIdx.x), i64(cuda.blockDim.x), item % slots, item), *records
        )

    return cuda.jit(cache=True)(name_for_cache(run, kernel))


def _device_array(tensor: torch.Tensor) -> Any:
    # An empty tensor has no address to pass.
    flat = tensor.detach().view(-1) if tensor.numel() else tensor.new_empty(1)
    return cuda.as_cuda_array(flat, sync=False)


def _accumulate(array: Any, index: int, value: float) -> None:
    cuda.atomic.add(array, index, value)


def _accumulate_together(array: Any, index: int, value: float) -> None:
    for distance in (16, 8, 4, 2, 1):
        value += cuda.shfl_down_sync(WHOLE_WARP, value, distance)
    if cuda.threadIdx.x % 32 == 0:
        cuda.atomic.add(array, index, value)


def _atomic_max(array: Any, index: int, value: int) -> None:
    cuda.atomic.max(array, index, value)


def _atomic_count(array: Any, index: int) -> Any:
    return cuda.atomic.add(array, index, 1)


PRIMITIVES: dict[Callable[..., Any], Callable[..., Any]] = {
    portable.accumulate: _accumulate,
    portable.accumulate_together: _accumulate_together,
    portable.atomic_max: _atomic_max,
    portable.atomic_count: _atomic_count,
}


@cache
def _register(function: Callable[..., Any], body: Callable[..., Any]) -> None:
    overload(function, strict=False, jit_options={"forceinline": True})(
        portable.implementation(body)
    )


for _primitive in PRIMITIVES.items():
    _register(*_primitive)
