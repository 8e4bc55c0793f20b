"""Writes a fit's CSV logs and progress frames as it runs, on a background thread."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, PngImagePlugin

from ..errors import FitError
from ..optim.records import Outcome, Step
from .curves import METRICS_COLUMNS, PARAMETERS_COLUMNS, plot_loss, read_metrics, summarize
from .encoding import encode_gif
from .files import append_rows, escape_formula, read_rows, truncate_rows
from .report import progress_frames
from .views import ProgressViews

MAX_PENDING = 16
"""When this many writes are queued the fit waits for the writer, so that memory stays flat."""
FLUSH_STEPS = 100
"""The CSV logs are flushed this often, because late in a fit the frames are far apart."""
SAMPLE_ROWS = 4096
"""About this many vertices or texels give the statistics of a large parameter, for a cheap copy."""
FIRST_FRAME_MS, FRAME_MS, LAST_FRAME_MS = 700, 110, 1600
"""The frame times of progress.gif, which pauses on the start and on the result."""


class Reporter(AbstractContextManager["Reporter"]):
    """An observer that writes metrics.csv, parameters.csv, progress/, progress.gif and loss.png.

    The fit's thread only renders the few views that are shown. A writer thread does the rest.

    Args:
        window: The views that the progress frames show.
        terms: The names of the loss terms of all stages, which become columns of metrics.csv.
        values: Returns the current parameters by dotted name, for parameters.csv.
        resume_at: The next step of a resumed run. The folder is rewound to just before it. If
            metrics.csv has a header already, its columns are used in place of `terms`.
    """

    def __init__(
        self,
        folder: Path,
        window: ProgressViews,
        terms: list[str],
        values: Callable[[], Mapping[str, torch.Tensor]] = dict,
        resume_at: int | None = None,
    ) -> None:
        self._folder = folder
        self._window = window
        self._terms = terms
        self._values = values
        # Only the writer empties these two queues, so Ctrl-C can neither lose a row nor repeat it.
        self._steps: deque[Step] = deque()
        self._samples: deque[tuple[int, str, Any]] = deque()
        self._next_frame = 0
        self._failed = False
        self._pending: deque[Future[None]] = deque()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="rendopt-reporter")
        (folder / "progress").mkdir(exist_ok=resume_at is not None)
        if resume_at is not None:
            self._rewind(resume_at)

    def __exit__(self, *_: object) -> None:
        with self._writer:
            self.submit(lambda: None)
        self._collect()

    def observe(self, step: Step) -> None:
        """Log the step's losses and, when they are due, its parameters and a progress frame."""
        self._steps.append(step)
        # Most of the motion comes early, so the interval grows with the step, from 1 to 32.
        if step.index % min(2 ** (step.index // 16).bit_length(), 32) == 0:
            with torch.no_grad():
                self._samples.extend((step.index, k, _sample(v)) for k, v in self._values().items())
        if step.index >= self._next_frame:
            self._next_frame = _frame_after(step.index)
            self._add_frame(f"{step.index:06}.png", f"step {step.index}    loss {step.loss:.2e}")
        elif step.index % FLUSH_STEPS == 0:
            self.submit(lambda: None)

    def finish(self, outcome: Outcome) -> None:
        """Add a frame of the best state, which the scene now holds, the animation and the plot."""
        caption = f"best of {outcome.steps} steps    loss {outcome.final_loss:.2e}"
        with suppress(FitError):  # The renderer may be what ended the fit.
            self._add_frame("final.png", caption)
        self.submit(self._write_animation_and_plot)

    def submit(self, work: Callable[[], object]) -> None:
        """Run `work` on the writer's thread, once all rows and frames so far are written.

        The first error on that thread is raised once, by the next call or on leaving the context.
        No work is done after it, so nothing on disk can depend on what is missing.
        """
        self._collect()
        self._pending.append(self._writer.submit(self._flush_and_run, work))

    def _collect(self) -> None:
        """Raise the error of any finished write, and wait while the queue is full."""
        while self._pending and (self._pending[0].done() or len(self._pending) >= MAX_PENDING):
            self._pending[0].exception()  # Ctrl-C during this wait leaves the write in the queue.
            self._pending.popleft().result()

    def _flush_and_run(self, work: Callable[[], object]) -> None:
        if self._failed:
            return
        self._failed = True  # It stays so if anything below raises.
        metrics = (
            [s.index, s.stage, round(s.seconds, 4), s.loss, *map(s.terms.get, self._terms)]
            for s in _drain(self._steps)
        )
        append_rows(self._folder / "metrics.csv", [*METRICS_COLUMNS, *self._terms], metrics)
        parameters = (
            (index, name, quantity, float(f"{number:.7g}"))
            for index, name, value in _drain(self._samples)
            for quantity, number in summarize(name, value).items()
        )
        append_rows(self._folder / "parameters.csv", PARAMETERS_COLUMNS, parameters)
        work()
        self._failed = False

    def _add_frame(self, name: str, caption: str) -> None:
        comparison = self._window.compare()
        path = self._folder / "progress" / name
        self.submit(lambda: _save_sheet(self._window.draw(comparison, caption), path))

    def _write_animation_and_plot(self) -> None:
        if frames := progress_frames(self._folder):
            (self._folder / "progress.gif").write_bytes(_animation(frames))
        if self._next_frame:  # At least one step was observed.
            plot_loss(read_metrics(self._folder)).save(self._folder / "loss.png", compress_level=1)

    def _rewind(self, step: int) -> None:
        """Remove all that was written from `step` on, and adopt the columns of metrics.csv."""
        for name in ("report.html", "loss.png", "progress.gif", "progress/final.png"):
            (self._folder / name).unlink(missing_ok=True)
        for name in ("metrics.csv", "parameters.csv"):
            truncate_rows(self._folder / name, step)
        if rows := read_rows(self._folder / "metrics.csv"):
            unescaped = {escape_formula(term): term for term in self._terms}
            self._terms = [unescaped.get(cell, cell) for cell in rows[0][len(METRICS_COLUMNS) :]]
        for frame in progress_frames(self._folder):
            if int(frame.stem) >= step:
                frame.unlink()
            else:
                self._next_frame = _frame_after(int(frame.stem))


def _frame_after(step: int) -> int:
    """Return the step of the next frame. The gaps grow geometrically, as most motion is early."""
    return step + 1 + step // 3


def _drain(queue: deque[Any]) -> Iterator[Any]:
    return (queue.popleft() for _ in range(len(queue)))


def _sample(value: torch.Tensor) -> Any:
    """Copy a parameter to NumPy: all of it or, if it is large, evenly spread vertices or texels."""
    if value.numel() > 16 * SAMPLE_ROWS and value.shape[-2:] != (4, 4):
        rows = value.reshape(-1, 3 if value.shape[-1] == 3 else 1)
        # An odd stride does not keep to the same columns of a power-of-two texture.
        value = rows[:: len(rows) // SAMPLE_ROWS | 1]
    return value.detach().to("cpu", copy=True).numpy()


def _save_sheet(sheet: Image.Image, path: Path) -> None:
    """Save a PNG with the sheet's layout in a text chunk, for the pages that cut panels out."""
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("panels", sheet.info["panels"])
    sheet.save(path, compress_level=1, pnginfo=chunks)


def _animation(frames: list[Path]) -> bytes:
    """Encode progress frames as a GIF, with the colours of the first and the last."""
    ends = Image.fromarray(np.vstack([np.array(Image.open(frames[k])) for k in (0, -1)]))
    palette = ends.quantize(255, Image.Quantize.FASTOCTREE)
    durations = [FIRST_FRAME_MS, *[FRAME_MS] * (len(frames) - 2), LAST_FRAME_MS][-len(frames) :]
    return encode_gif(map(Image.open, frames), palette, durations)
