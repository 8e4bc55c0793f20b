"""Keeps track of the files that are read, so that a run knows all that it depends on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_RECORDS: ContextVar[tuple[set[Path], ...]] = ContextVar("records", default=())


@contextmanager
def recording() -> Iterator[set[Path]]:
    """The absolute paths of the files that are read inside."""
    token = _RECORDS.set((*_RECORDS.get(), paths := set[Path]()))
    try:
        yield paths
    finally:
        _RECORDS.reset(token)


def note(path: Path) -> None:
    for paths in _RECORDS.get():
        paths.add(path.absolute())
