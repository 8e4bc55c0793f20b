"""Claims and locks the output folder of a run or a sweep. docs/runs.md lists a run's files."""

import hashlib
import itertools
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ..errors import InputError
from ..reporting.files import atomically

FORMAT = 2
"""The version of a run folder's files."""


def claim(out: str | Path | None, name: str) -> Path:
    """Return an empty run folder that no other run can take.

    It is `out` or, if that is None, a new folder under results/ called `name` and the time.
    """
    if out is None:
        stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
        folders = (Path("results", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
        return next(folder for folder in folders if try_claim(folder))
    folder = Path(out).expanduser()
    if try_claim(folder):
        return folder
    message = f"{folder} is not empty, and rendopt never overwrites: name a new folder"
    if (folder / "inputs.json").exists() and not (folder / "result.json").exists():
        message += ", or go on with `rendopt resume`"
    raise InputError(message)


def try_claim(folder: Path, marker: str = "config.yaml") -> bool:
    """Claim a new or empty folder by creating the file `marker` in it, and say if that worked.

    The file is created exclusively, so only one of several processes can succeed.
    """
    with os_errors_as_input(f"cannot make the folder {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
    with os_errors_as_input(f"cannot write to {folder}"), suppress(FileExistsError):
        if not any(folder.iterdir()):
            (folder / marker).parent.mkdir(exist_ok=True)
            (folder / marker).touch(exist_ok=False)
            return True
    return False


def locked(
    folder: Path, lock: str = ".lock", busy: str = "another rendopt is still working"
) -> AbstractContextManager[object]:
    """Lock a folder until the returned context is left, or the process ends in any way.

    Args:
        lock: The lock file, relative to the folder.
        busy: How the error begins if another process holds the lock.
    """
    with os_errors_as_input(f"cannot write to {folder}"), suppress(Timeout):
        return FileLock(folder / lock).acquire(blocking=False)
    raise InputError(f"{busy} in {folder}")


@contextmanager
def os_errors_as_input(message: str) -> Iterator[None]:
    """Turn an `OSError` into an `InputError` that gives `message`, and then the reason."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{message}: {error.strerror}") from error


def digest(path: Path) -> str | None:
    """Return a file's SHA-256, or None if there is no such file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, data: Any) -> None:
    """Write strict JSON, without NaN or infinity, atomically."""
    with atomically(path) as file:
        file.write(json.dumps(data, indent=2, allow_nan=False).encode() + b"\n")
