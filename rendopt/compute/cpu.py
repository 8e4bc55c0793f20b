"""Runs kernels on CPU threads, as many as torch uses."""

import ctypes
import inspect
import math
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numba
import numpy as np
import torch
from numba.core import cgutils, types
from numba.extending import intrinsic, overload

from . import portable
from .backend import HUGE_PAGES_FROM, Kernel, name_for_cache, with_arrays
from .portable import Team

GRADIENT_BUDGET = 1 << 30
"""Bytes for the threads' copies of a gradient. Past it, fewer threads take part."""
ROOM_GAP = 8
"""Between threads' scratch memory, since a core that fetches ahead would take its neighbour's."""

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nsz"}}
_INNER = _OPTIONS | {"_nrt": False, "forceinline": True, "no_cfunc_wrapper": True}
_REORDERED = {"fastmath": {"contract", "nsz", "reassoc"}}

# Numba's fallback thread pool aborts the process if two Python threads enter it at once.
_LAUNCH = threading.Lock()
_POOL = threading.local()


class CpuBackend:
    lanes = 1

    def __init__(self) -> None:
        # Starting Numba's pool resets the OpenMP thread count, which torch shares.
        threads = torch.get_num_threads()
        numba.get_num_threads()
        torch.set_num_threads(threads)
        # Once a block this large has been freed, glibc keeps smaller ones for reuse. Otherwise it
        # hands a step's buffers back to the system, and the next step pays for every page again.
        torch.empty(31 << 20, dtype=torch.uint8)

    def teams(self) -> int:
        return min(torch.get_num_threads(), int(numba.config.NUMBA_NUM_THREADS))

    def rooms(self, items: int) -> int:
        return self.teams() * ROOM_GAP

    def slots(self, size: int) -> int:
        return max(1, min(self.teams(), GRADIENT_BUDGET // max(size, 1)))

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        if math.prod(shape) * dtype.itemsize < HUGE_PAGES_FROM:
            return torch.empty(shape, dtype=dtype, device="cpu")
        # NumPy asks for huge pages, which are several times faster to touch for the first time.
        return torch.from_numpy(np.empty(shape, str(dtype).removeprefix("torch.")))

    def launch(
        self, kernel: Kernel, items: int, *records: Any, slots: int | None = None, run: int = 1
    ) -> None:
        teams = self.teams()
        arrays = [with_arrays(record, _flat) for record in records]
        with _LAUNCH:
            if getattr(_POOL, "threads", None) != teams:
                numba.set_num_threads(teams)
                _POOL.threads = teams
            launcher(kernel)(items, slots or teams, run, *arrays, *[0] * (4 - len(arrays)))


def _flat(tensor: torch.Tensor) -> Any:
    assert tensor.is_cpu and tensor.is_contiguous()
    return _memory(tensor.data_ptr(), tensor.numel(), tensor.dtype)


@lru_cache(maxsize=512)
def _memory(address: int, count: int, dtype: torch.dtype) -> Any:
    """An array that owns nothing. Steps reuse addresses, and `Tensor.numpy` takes far longer."""
    kind = np.dtype(str(dtype).removeprefix("torch."))
    memory: Any = (ctypes.c_char * (count * kind.itemsize)).from_address(address)
    return np.frombuffer(memory, kind)


@cache
def launcher(kernel: Kernel) -> Any:
    """Each thread has its own slot and a fixed share of the items, so sums repeat exactly."""
    count = len(inspect.signature(kernel).parameters) - 2
    register_portables()

    # A parallel loop cannot take a tuple of records, so there are always four.
    def work(items: int, threads: int, run: int, a: Any, b: Any, c: Any, d: Any) -> None:
        for thread in numba.prange(threads):
            slot = numba.int64(thread)
            for start in range(slot * run, items, threads * run):
                for item in range(start, min(start + run, items)):
                    kernel(item, Team(0, 1, slot, slot * ROOM_GAP), *(a, b, c, d)[:count])

    return numba.njit(parallel=True, cache=True, nogil=True, _nrt=False, **_OPTIONS)(
        name_for_cache(work, kernel)
    )


def _atomic(operation: str) -> Any:
    def apply(_: Any, array: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = context.make_array(array)(context, builder, arguments[0]).data
            pointer = cgutils.gep(builder, data, arguments[1])
            return builder.atomic_rmw(operation, pointer, arguments[2], "monotonic")

        return types.int64(array, types.int64, types.int64), generate

    return intrinsic(apply)


_max, _add = _atomic("max"), _atomic("add")


def _accumulate(array: Any, index: int, value: float) -> None:
    array[index] += value


def _atomic_max(array: Any, index: int, value: int) -> None:
    _max(array, index, value)


def _atomic_count(array: Any, index: int) -> Any:
    return _add(array, index, 1)


def register_portables() -> None:
    for function in portable.FUNCTIONS:
        _register(function, function)


@cache
def _register(function: Callable[..., Any], body: Callable[..., Any]) -> None:
    options = _INNER | (_REORDERED if portable.FUNCTIONS.get(function) else {})
    overload(function, target="cpu", strict=False, jit_options=options)(
        portable.implementation(body)
    )


_register(portable.accumulate, _accumulate)
_register(portable.accumulate_together, _accumulate)
_register(portable.atomic_max, _atomic_max)
_register(portable.atomic_count, _atomic_count)
