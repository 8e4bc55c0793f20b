"""rendopt finds the scene parameters that make a render match target images."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from .errors import FitError as FitError
from .errors import InputError as InputError
from .errors import RendoptWarning as RendoptWarning

if TYPE_CHECKING:
    from .api import *  # noqa: F403

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Import the public names on first use, so that the command line need not wait for torch."""
    # `from . import x` asks here before it looks for a module x.
    if name == "__all__" or not (name.startswith("_") or find_spec(f"{__name__}.{name}")):
        public = {k: v for k, v in vars(import_module(".api", __name__)).items() if k[0] != "_"}
        globals().update(public, __all__=["FitError", "InputError", "RendoptWarning", *public])
    if name not in globals():
        raise AttributeError(f"module 'rendopt' has no attribute '{name}'")
    return globals()[name]


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
