"""Compiles serial functions, which run on one CPU thread whatever the device."""

from functools import cache, wraps
from typing import Any, cast

import numba

from .cache_key import name_for_cache
from .cpu import register_portables
from .portable import Function


def on_host(function: Function) -> Function:
    """Compile a function at its first call. It is called from Python, and may call portable ones.

    It takes NumPy arrays and numbers, or named tuples of them, and cannot allocate.
    """
    return cast(Function, wraps(function)(lambda *args, **kw: _compiled(function)(*args, **kw)))


@cache
def _compiled(function: Any) -> Any:
    register_portables()
    named = name_for_cache(function, function)
    return numba.njit(named, cache=True, error_model="numpy", nogil=True, _nrt=False)
