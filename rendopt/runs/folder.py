"""The run folder: claiming one, and writing to it safely. docs/runs.md lists its files."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from ..errors import InputError

FORMAT = 1


def claim(out: str | Path | None, name: str) -> Path:
    """An empty folder that no other run can take: `out`, or a new one under results/."""
    if out is not None:
        if not _take(folder := Path(out).expanduser()):
            begun = (folder / "inputs.json").exists() and not (folder / "result.json").exists()
            advice = "name a new folder" + ", or go on with `rendopt resume`" * begun
            raise InputError(f"{folder} is not empty, and rendopt never overwrites: {advice}")
        return folder
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    folders = (Path("results", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    return next(folder for folder in folders if _take(folder))


def _take(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from error
    try:
        if any(folder.iterdir()):
            return False
        (folder / "config.yaml").touch(exist_ok=False)
    except FileExistsError:
        return False
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    return True


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep every other run out. The lock ends with the process, however that ends."""
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another rendopt is still working in {folder}") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    with lock:
        yield


@contextmanager
def atomically(path: Path) -> Iterator[BinaryIO]:
    """A file that takes its name only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, data: Any) -> None:
    with atomically(path) as file:
        file.write(json.dumps(data, indent=2, allow_nan=False).encode() + b"\n")
