"""What rendopt raises and warns with."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from .inputs import note


class InputError(ValueError):
    """A file, setting or argument that cannot be used. The message says which, and why."""


class FitError(RuntimeError):
    """A step could not be taken: a number was not finite, or a renderer broke down."""


class RendoptWarning(UserWarning):
    """Something is probably not as the user meant, but the work can go on."""


_LISTENERS: ContextVar[tuple[Callable[[str], None], ...]] = ContextVar("listeners", default=())


def warn(message: str) -> None:
    """Issue a `RendoptWarning`, and tell those who are `listening`."""
    for listener in _LISTENERS.get():
        listener(message)
    warnings.warn(message, RendoptWarning, stacklevel=3)


@contextmanager
def listening(listener: Callable[[str], None]) -> Iterator[None]:
    """Call a function with each warning inside, even one that Python's filters do not show."""
    token = _LISTENERS.set((*_LISTENERS.get(), listener))
    try:
        yield
    finally:
        _LISTENERS.reset(token)


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or all of them."""
    names = list(known)
    if nearest := difflib.get_close_matches(name, names, n=1, cutoff=0.5):
        return f"did you mean '{nearest[0]}'?"
    return f"expected one of: {', '.join(names)}"


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report whatever goes wrong while a file is read as one `InputError` that names it."""
    if not path.is_file():
        raise InputError(f"{path}: {'this is a folder' if path.is_dir() else 'no such file'}")
    note(path)
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from error
    except Warning:
        raise
    except Exception as error:  # Decoders raise every kind of error on a damaged file.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{path}: not a readable {kind} ({reason})") from error


@contextmanager
def within_memory() -> Iterator[None]:
    """Report a lack of memory, on any device, with what to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        signs = ("out of memory", "out_of_memory", "can't allocate memory", "not enough memory")
        if isinstance(error, FitError) or not (
            isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)
        ):
            raise
        raise FitError(
            "there is not enough memory: render fewer views at a time with `batch`, or lower "
            "`render.samples`, a stage's `resolution` or a texture's size"
        ) from error
