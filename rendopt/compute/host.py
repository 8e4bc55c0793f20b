"""Compiles functions that run on one CPU thread for any device. They call portable ones."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

from .backend import name_for_cache
from .cpu import register_portables

Function = TypeVar("Function", bound=Callable[..., Any])


def on_host(function: Function) -> Function:
    register_portables()
    options = {"cache": True, "error_model": "numpy", "nogil": True, "_nrt": False}
    compiled: Function = numba.njit(**options)(name_for_cache(function, function))
    return compiled
