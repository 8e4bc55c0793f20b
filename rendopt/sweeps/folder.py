"""A sweep's folder: its lock, its trials' run folders and logs, and which results are stale."""

import hashlib
import itertools
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ..config.experiment import Source
from ..errors import InputError
from ..reporting.files import read_json
from ..runs.folder import digest, locked, try_claim
from .plan import Trial

STATE = ".sweep"
"""The subfolder for locks and temporary files. It also marks the folder as a sweep's."""


@dataclass(frozen=True)
class Task:
    """A trial and its run folder, `out`."""

    trial: Trial
    out: Path

    @property
    def log(self) -> Path:
        """The file that holds the trial's error and warnings, if it had any."""
        return self.out.parents[1] / "logs" / f"{self.out.name}.txt"

    def read_result(self) -> dict[str, Any]:
        """Return the contents of the run's result.json, which are empty if it has none."""
        return read_json(self.out / "result.json") or {}

    def is_complete(self) -> bool:
        """Return whether the run has ended by itself, however well it did."""
        return self.read_result().get("status") not in (None, "interrupted")


def default_folder(source: Source) -> Path:
    """Return a folder under results/ that depends only on the resolved path of the YAML file."""
    if not isinstance(source, str | Path):
        return Path("results", "sweep")
    path = Path(source).expanduser().resolve()
    return Path("results", f"{path.stem}-{hashlib.sha256(bytes(path)).hexdigest()[:6]}")


def claim_and_lock(folder: Path) -> AbstractContextManager[object]:
    """Lock a folder that is new, empty or an earlier sweep's, and refuse any other."""
    lock = f"{STATE}/running.lock"
    if not (try_claim(folder, lock) or (folder / STATE).is_dir()):
        raise InputError(f"{folder} holds something other than a sweep: name a new folder")
    return locked(folder, lock, "another sweep is running")


def assign_folders(folder: Path, trials: list[Trial]) -> list[Task]:
    """Give each trial the existing run folder whose name ends in its key, or else a new path."""
    parent = folder.absolute() / "trials"
    parent.mkdir(exist_ok=True)
    existing = {path.name.rpartition("-")[2]: path for path in parent.iterdir()}
    return [Task(trial, existing.get(trial.key) or parent / _name(trial)) for trial in trials]


def _name(trial: Trial) -> str:
    """Return a short folder name that is safe on any file system, such as `lr=1_seed=0-KEY`."""
    words = (v if k == "file" else f"{k.rpartition('.')[2]}={v}" for k, v in trial.settings.items())
    slug = re.sub(r"[^\w=.-]+", "_", "_".join(words), flags=re.ASCII).strip("_.=-")
    return f"{slug[:60] or 'trial'}-{trial.key}"


def supersede_stale(tasks: list[Task]) -> int:
    """Supersede the runs whose input files have changed, and count the complete ones among them."""
    cached_digest = cache(digest)
    count = 0
    for task in tasks:
        inputs = read_json(task.out / "inputs.json")
        if inputs is None or any(cached_digest(Path(path)) != sha for path, sha in inputs.items()):
            count += task.is_complete()
            supersede(task.out)
    return count


def supersede(out: Path) -> None:
    """Move a run folder, if it exists, to superseded/. A sweep never deletes a result."""
    if out.exists():
        archive = out.parents[1] / "superseded"
        archive.mkdir(exist_ok=True)
        candidates = (archive / f"{out.name}-{n}" for n in itertools.count(1))
        out.rename(next(path for path in candidates if not path.exists()))
