"""A sweep's folder: who may write to it, and which of its trials are still good."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..config.experiment import Source
from ..errors import InputError
from .plan import Trial

MARK = ".sweep"
"""A folder for the locks, by which a sweep knows its own place."""


@dataclass(frozen=True)
class Task:
    """A trial, and its run folder."""

    trial: Trial
    out: Path

    @property
    def log(self) -> Path:
        return self.out.parents[1] / "logs" / f"{self.out.name}.txt"


def default_folder(source: Source) -> Path:
    """The same each time for one file, and another for a file of the same name elsewhere."""
    if isinstance(source, Mapping):
        return Path("results", "sweep")
    path = Path(source).expanduser().resolve()
    return Path("results", f"{path.stem}-{hashlib.sha256(bytes(path)).hexdigest()[:6]}")


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other sweeps out of a folder that is new, empty or a sweep's."""
    lock = FileLock(folder / MARK / "running.lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / MARK).is_dir():
            raise InputError(f"{folder} holds something other than a sweep: name a new folder")
        (folder / MARK).mkdir(exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"another sweep is running in {folder}") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def tasks_in(folder: Path, trials: list[Trial]) -> list[Task]:
    """A run folder's name ends in its trial's key, so a changed config gets another."""
    (home := folder.absolute() / "trials").mkdir(exist_ok=True)
    there = {path.name.rpartition("-")[2]: path for path in home.iterdir()}
    return [Task(trial, there.get(trial.key) or home / _name(trial)) for trial in trials]


def _name(trial: Trial) -> str:
    words = (
        value if key == "file" else f"{key.rpartition('.')[2]}={value}"
        for key, value in trial.settings.items()
    )
    safe = re.sub(r"[^\w=.-]+", "_", "_".join(words), flags=re.ASCII).strip("_.=-")
    return f"{safe[:60] or 'trial'}-{trial.key}"


def record_of(out: Path) -> dict[str, Any]:
    return _json(out / "result.json") or {}


def is_whole(out: Path) -> bool:
    return record_of(out).get("status") not in (None, "interrupted")


def set_aside_stale(tasks: list[Task]) -> int:
    """Move away the runs whose input files have changed, and count those that were whole."""
    digest, count = cache(_digest), 0
    for task in (task for task in tasks if task.out.exists()):
        inputs = _json(task.out / "inputs.json")
        if inputs is None or any(digest(path) != known for path, known in inputs.items()):
            count += is_whole(task.out)
            set_aside(task.out)
    return count


def set_aside(out: Path) -> None:
    """Make room for a new run. Nothing is ever deleted."""
    if out.exists():
        (home := out.parents[1] / "superseded").mkdir(exist_ok=True)
        places = (home / f"{out.name}-{n}" for n in itertools.count(1))
        out.rename(next(place for place in places if not place.exists()))


def _digest(path: str) -> str | None:
    if not Path(path).is_file():
        return None
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _json(path: Path) -> dict[str, Any] | None:
    """None for a file that a run did not get to write, or to finish."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return None
