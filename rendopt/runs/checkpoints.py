"""checkpoint.pt and inputs.json: what a run needs to go on, and what must not have changed."""

import hashlib
import io
import json
import pickle
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError, reading
from .folder import FORMAT, atomically

LEAST_SECONDS = 1.0
PATIENCE = 40
"""Between two checkpoints lies at least this many times as long as the last one took."""


class Checkpoints:
    """Args:
    later: Runs work off the loop's thread, once the steps so far are on disk.
    """

    def __init__(self, folder: Path, later: Callable[[Callable[[], None]], None]) -> None:
        self._path, self._later, self._due = folder / "checkpoint.pt", later, 0.0

    def offer(self, state: Callable[[], dict[str, Any]]) -> None:
        if (start := time.perf_counter()) < self._due:
            return
        saved = {"format": FORMAT, "threads": torch.get_num_threads(), **state()}
        self._due, copying = float("inf"), time.perf_counter() - start

        def write() -> None:
            begun = time.perf_counter()
            with atomically(self._path) as file:
                # Given a stream, torch would report a full disk as a broken archive.
                torch.save(saved, buffer := io.BytesIO())
                file.write(buffer.getbuffer())
            now = time.perf_counter()
            self._due = now + max(LEAST_SECONDS, PATIENCE * (copying + now - begun))

        self._later(write)


def read_checkpoint(folder: Path, device: torch.device) -> dict[str, Any] | None:
    """Only tensors and plain data are loaded, so the file cannot run code."""
    if not (path := folder / "checkpoint.pt").exists():
        return None
    with reading(path, "checkpoint"):
        try:
            saved: dict[str, Any] = torch.load(path, map_location=device, weights_only=True)
        except pickle.UnpicklingError:
            raise InputError("it is damaged, or holds more than tensors and plain data") from None
        if saved["format"] > FORMAT:
            raise InputError("a later version of rendopt wrote it")
    return saved


def digests(paths: Iterable[Path]) -> dict[str, str]:
    found = {}
    for path in sorted(paths):
        with path.open("rb") as file:
            found[str(path)] = hashlib.file_digest(file, "sha256").hexdigest()
    return found


def check_inputs(folder: Path, inputs: set[Path]) -> None:
    """Refuse to go on with other files than the run began with."""
    with reading(path := folder / "inputs.json", "JSON file"):
        before = dict(json.loads(path.read_bytes()))
    now = digests(inputs)
    for name in sorted(before.keys() | now.keys()):
        if before.get(name) != now.get(name):
            what = (
                "has changed"
                if name in before and name in now
                else "is gone"
                if name in before
                else "is new"
            )
            raise InputError(f"{name} {what} since {folder} began; put it back, or start a new run")
