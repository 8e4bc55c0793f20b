"""The key under which a compiled kernel is kept on disk.

Numba's cache watches only the file of the function that it compiles, and would serve stale code
after a change to anything that this function calls. So a launcher's name, from which Numba makes
its file names, carries a hash of everything that the kernel can reach: the bytecode of functions,
the values of constants and the fields of records, in whichever modules they are. The source of this
package is hashed too, since it holds the compiler options and each backend's own operations.
"""

import hashlib
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from .portable import FUNCTIONS, Function

LIBRARIES = {"numba", "numpy", *sys.stdlib_module_names}
"""Packages that the key does not look into, because Numba has its own code for their functions."""


def name_for_cache(launcher: Function, kernel: Any) -> Function:
    """Name a launcher after its kernel and the hash of all that the kernel can reach.

    Call it at the first launch, and not during an import, when later names are not yet defined.
    """
    digest = hashlib.sha256(_backend_source() + _describe(kernel, {}).encode()).hexdigest()
    launcher.__name__ = launcher.__qualname__ = f"{kernel.__name__}_{digest[:12]}"
    return launcher


@cache
def _backend_source() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def _describe(value: Any, seen: dict[FunctionType, int]) -> str:
    """Text that is the same in every process, and changes with what a value compiles to."""
    value = getattr(value, "py_func", value)  # A function under `numba.njit`.
    if isinstance(value, FunctionType):
        if value in seen:
            return f"function {seen[value]}"
        seen[value] = len(seen)
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        value = value.__code__, value.__defaults__, FUNCTIONS.get(value), *cells, *_globals(value)
    elif isinstance(value, CodeType):
        value = value.co_code, value.co_consts, value.co_names, value.co_varnames
    elif isinstance(value, type) and issubclass(value, tuple):
        value = repr(value), repr(vars(value).get("_fields")), value.__new__.__defaults__
    elif isinstance(value, np.ndarray | np.generic):
        value = value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple):
        parts = ", ".join(_describe(part, seen) for part in value)
        return f"{getattr(value, '_fields', '')}({parts})"
    # The repr of a module holds its path, and that of many other objects holds their address.
    return re.sub(r" (from '.*'|at 0x\w+)>$", ">", repr(value))


def _globals(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The globals that a function names, and the attributes that it names of modules among them."""
    names = sorted(_names(function.__code__))
    scopes = [function.__globals__]
    for scope in scopes:
        for name in filter(scope.__contains__, names):
            value = scope[name]
            yield name, value
            ours = isinstance(value, ModuleType) and value.__name__.split(".")[0] not in LIBRARIES
            if ours and all(vars(value) is not known for known in scopes):
                scopes.append(vars(value))


def _names(code: CodeType) -> set[str]:
    """The global and attribute names in some code, and in the functions that it defines."""
    return set(code.co_names).union(*(_names(c) for c in code.co_consts if isinstance(c, CodeType)))
