"""A stand-in for torch that imports it on first use.

A config is checked against the parameter specs, light classes and material slots, and a mistake in
it is reported before the second that torch takes to import. Their modules take `torch` from here.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch as torch
else:

    class _Torch:
        def __getattr__(self, name: str) -> Any:
            return getattr(import_module("torch"), name)

    torch = _Torch()
