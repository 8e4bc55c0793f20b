"""Runs kernels on CPU threads, as many as torch uses, and serial functions on one of them."""

import ctypes
import inspect
import math
import threading
from collections.abc import Callable
from functools import cache, lru_cache, wraps
from typing import Any, cast

import numba
import numpy as np
import torch
from numba.core import cgutils, types
from numba.extending import intrinsic, overload

from . import atomics
from .backend import POOLED_FROM, with_arrays
from .cache_key import name_for_cache
from .pool import BufferPool
from .portable import FUNCTIONS, Function, Kernel, ThreadBlock, typing_hook

GRADIENT_BUDGET = 1 << 30
"""Bytes for the threads' copies of a gradient. Past it, fewer threads take part."""
SCRATCH_STRIDE = 8
"""Threads use every eighth scratch slot, so that a core does not prefetch its neighbour's."""
HUGE_PAGES_FROM = 1 << 25
"""Bytes from which a buffer is too large to keep while idle. It comes from NumPy instead, which
asks for huge pages: those are several times faster to touch for the first time."""
POOL_CAPACITY = 1 << 28
"""The most bytes that are kept for reuse: enough for eight of the largest pooled buffers."""

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nsz"}, "_nrt": False}
_INLINED = _OPTIONS | {"forceinline": True, "no_cfunc_wrapper": True}
_REASSOCIATED = _INLINED | {"fastmath": {"contract", "nsz", "reassoc"}}

# Numba's fallback thread pool aborts the process if two Python threads enter it at once.
_LAUNCH_LOCK = threading.Lock()
# Numba keeps a thread count for each Python thread, and setting it is slow.
_NUMBA_STATE = threading.local()


class CpuBackend:
    """The `Backend` for the CPU, where a thread block is a single thread."""

    block_size = 1

    def __init__(self) -> None:
        # Starting Numba's threads resets the OpenMP thread count, which torch shares.
        threads = torch.get_num_threads()
        numba.get_num_threads()
        torch.set_num_threads(threads)
        self.pool = BufferPool(POOL_CAPACITY)

    def block_count(self) -> int:
        return min(torch.get_num_threads(), int(numba.config.NUMBA_NUM_THREADS))

    def scratch_slots(self, items: int) -> int:
        return self.block_count() * SCRATCH_STRIDE

    def gradient_slots(self, size: int) -> int:
        return max(1, min(self.block_count(), GRADIENT_BUDGET // max(size, 1)))

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        size = math.prod(shape) * dtype.itemsize
        if size < POOLED_FROM:
            return torch.empty(shape, dtype=dtype, device="cpu")
        memory = self.pool.lend(size) if size < HUGE_PAGES_FROM else np.empty(size, np.uint8)
        # Detached, since autograd forbids in-place changes to a view from a custom function.
        return torch.frombuffer(memory, dtype=dtype).view(shape).detach()

    def launch(
        self, kernel: Kernel, items: int, *records: Any, slots: int | None = None, grain: int = 1
    ) -> None:
        threads = self.block_count()
        arrays = [with_arrays(record, _flat_array) for record in records]
        with _LAUNCH_LOCK:
            if getattr(_NUMBA_STATE, "threads", None) != threads:
                numba.set_num_threads(threads)
                _NUMBA_STATE.threads = threads
            launcher(kernel)(items, slots or threads, grain, *arrays, *[0] * (4 - len(arrays)))


def _flat_array(tensor: torch.Tensor) -> Any:
    assert tensor.is_cpu and tensor.is_contiguous()
    return _array_at(tensor.data_ptr(), tensor.numel(), tensor.dtype)


@lru_cache(maxsize=512)
def _array_at(address: int, count: int, dtype: torch.dtype) -> Any:
    """An array that owns nothing. Steps reuse addresses, and `Tensor.numpy` takes far longer."""
    memory: Any = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    return np.frombuffer(memory, str(dtype).removeprefix("torch."))


@cache
def launcher(kernel: Kernel) -> Any:
    """The compiled loop that runs a kernel over its items.

    Each thread has its own gradient slot and a fixed share of the items, so sums repeat exactly.
    """
    count = len(inspect.signature(kernel).parameters) - 2
    register_portables()

    # A parallel loop cannot take a tuple of records, so there are always four.
    def run(items: int, threads: int, grain: int, a: Any, b: Any, c: Any, d: Any) -> None:
        for thread in numba.prange(threads):
            slot = numba.int64(thread)
            for start in range(slot * grain, items, threads * grain):
                for item in range(start, min(start + grain, items)):
                    block = ThreadBlock(0, 1, slot, slot * SCRATCH_STRIDE)
                    kernel(item, block, *(a, b, c, d)[:count])

    named = name_for_cache(run, kernel)
    return numba.njit(named, parallel=True, cache=True, nogil=True, **_OPTIONS)


def on_host(function: Function) -> Function:
    """Compile a serial function at its first call. It runs on one CPU thread whatever the device.

    It is called from Python, and may call portable functions. It takes NumPy arrays and numbers, or
    named tuples of them, and cannot allocate.
    """
    return cast(Function, wraps(function)(lambda *args, **kw: _compiled(function)(*args, **kw)))


@cache
def _compiled(function: Any) -> Any:
    register_portables()
    named = name_for_cache(function, function)
    return numba.njit(named, cache=True, error_model="numpy", nogil=True, _nrt=False)


def _atomic(operation: str) -> Any:
    """A Numba intrinsic for one of LLVM's atomic read-modify-write operations on an int64 array."""

    def apply(_: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = context.make_array(array)(context, builder, arguments[0]).data
            pointer = cgutils.gep(builder, data, arguments[1])
            return builder.atomic_rmw(operation, pointer, arguments[2], "monotonic")

        return types.int64(array, types.int64, types.int64), generate

    return intrinsic(apply)


_fetch_max, _fetch_add = _atomic("max"), _atomic("add")


def _accumulate(array: Any, index: int, value: float) -> None:
    array[index] += value


PRIMITIVES: dict[Callable[..., Any], Callable[..., Any]] = {
    atomics.accumulate: _accumulate,
    atomics.accumulate_block: _accumulate,
    atomics.atomic_max: lambda array, index, value: _fetch_max(array, index, value),
    atomics.atomic_increment: lambda array, index: _fetch_add(array, index, 1),
}


def register_portables() -> None:
    """Make every portable function that is defined by now callable from compiled CPU code."""
    for function in (*PRIMITIVES, *FUNCTIONS):
        _register(function)


@cache
def _register(function: Callable[..., Any]) -> None:
    options = _REASSOCIATED if FUNCTIONS.get(function) else _INLINED
    hook = typing_hook(PRIMITIVES.get(function, function))
    overload(function, target="cpu", strict=False, jit_options=options)(hook)
