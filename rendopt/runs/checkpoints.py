"""checkpoint.pt and inputs.json: what a run needs to go on, and what must not have changed."""

import io
import json
import pickle
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, reading
from ..reporting.files import atomically
from ..reporting.reporter import Reporter
from .folder import FORMAT, digest

MIN_SECONDS = 1.0
"""The least time between two checkpoints, and so about the most work that a crash loses."""
COST_RATIO = 40
"""That time is also at least this many times what the last one cost, which is then under 2.5%."""


@dataclass
class Checkpoint:
    """Where a run is. These fields and `format` are the keys of checkpoint.pt.

    docs/runs.md gives the keys within them. To rename any of these is to make a new format.
    """

    frame: int = 0
    """The index of the frame that is being fitted."""
    stage_steps: tuple[int, ...] = ()
    """The steps that each of this frame's finished stages took."""
    steps: int = 0
    """The steps of all finished stages, in all frames."""
    levels: int = 0
    """Their pyramid levels, from which the current stage's are numbered."""
    seconds: float = 0.0
    """Their time."""
    frame_start_seconds: float = 0.0
    first_loss: float | None = None
    next_step: int = 0
    """The number of the step that observers see next."""
    frames: tuple[dict[str, Any], ...] = ()
    """The records of the finished frames."""
    stage_start: dict[str, Tensor] = field(default_factory=dict)
    """A snapshot of the scene at the start of the current stage."""
    frame_start: dict[str, Tensor] = field(default_factory=dict)
    """A snapshot of the scene that a frame starts from: the last that was not lost, if tracking."""
    solver: dict[str, Any] | None = None
    """The state of the current stage's solver, or None if it starts from the beginning."""
    random: tuple[Tensor, ...] = ()
    """The states of torch's generators: the CPU's, and then the GPU's."""
    threads: int = 0
    """How many threads torch used, which decides how sums are rounded."""


class CheckpointWriter:
    """Writes checkpoints on the reporter's thread, once the steps before each are on disk."""

    def __init__(self, folder: Path, reporter: Reporter) -> None:
        self._path = folder / "checkpoint.pt"
        self._reporter = reporter
        self._due = 0.0

    def offer(self, take: Callable[[], Checkpoint]) -> None:
        """Take and write a checkpoint, if one is due."""
        if (start := time.perf_counter()) < self._due:
            return
        saved = {"format": FORMAT, **vars(take())}
        copying = time.perf_counter() - start
        self._due = float("inf")

        def write() -> None:
            begun = time.perf_counter()
            # Given the file itself, torch would report a full disk as a broken archive.
            torch.save(saved, buffer := io.BytesIO())
            with atomically(self._path) as file:
                file.write(buffer.getbuffer())
            now = time.perf_counter()
            self._due = now + max(MIN_SECONDS, COST_RATIO * (copying + now - begun))

        self._reporter.submit(write)


def read_checkpoint(folder: Path, device: torch.device) -> dict[str, Any] | None:
    """checkpoint.pt in its own format. It loads only tensors and plain data, so it runs no code."""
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


def digests(paths: Iterable[Path]) -> dict[str, str | None]:
    """What inputs.json holds."""
    return {str(path): digest(path) for path in sorted(paths)}


def check_inputs(folder: Path, inputs: set[Path]) -> None:
    """Refuse to go on with other files than the run began with."""
    with reading(path := folder / "inputs.json", "JSON file"):
        before = dict(json.loads(path.read_bytes()))
    now = digests(inputs)
    for name, _ in sorted(before.items() ^ now.items()):
        what = "is new" if name not in before else "has changed" if name in now else "is gone"
        raise InputError(f"{name} {what} since {folder} began; put it back, or start a new run")
