"""rendopt finds the scene parameters that make a render match target images."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from .errors import FitError, InputError, RendoptWarning  # noqa: F401

if TYPE_CHECKING:
    from .api import *  # noqa: F403

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Import the public names on first use, so that the command line need not wait for torch."""
    # `from . import x` asks here before it looks for a module x.
    if name == "__all__" or not (name.startswith("_") or find_spec(f"{__name__}.{name}")):
        api = import_module(".api", __name__)
        globals().update({key: getattr(api, key) for key in ("__all__", *api.__all__)})
    if name not in globals():
        raise AttributeError(f"module 'rendopt' has no attribute '{name}'")
    return globals()[name]


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
