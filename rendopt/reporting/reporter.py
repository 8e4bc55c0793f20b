"""Writes a run's pictures and curves as it goes, on a thread of its own."""

import contextlib
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from PIL import Image

from ..errors import FitError
from ..fitting.records import Outcome, Step
from . import curves
from .window import Window

MOST_WAITING = 16
"""Pictures that may wait to be written. Past that the loop waits, so memory stays flat."""


class Reporter:
    """The loop's thread only renders the few views that are shown. The rest happens off it."""

    def __init__(self, folder: Path, window: Window, terms: list[str]) -> None:
        self._folder, self._window, self._terms = folder, window, terms
        self._rows: list[Step] = []
        self._frames: list[Path] = []
        self._next_frame = 0
        self._waiting: deque[Future[None]] = deque()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="rendopt-reporter")
        (folder / "progress").mkdir()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
        while self._waiting:
            self._waiting.popleft().result()

    def observe(self, step: Step) -> None:
        self._rows.append(step)
        if step.index >= self._next_frame:
            # Most of the motion comes early, so frames start dense and thin out.
            self._next_frame = step.index + 1 + step.index // 6
            self._frame(f"{step.index:06}.png", f"step {step.index}    loss {step.loss:.2e}")
        elif len(self._rows) >= 100:
            self._flush_rows()

    def finish(self, outcome: Outcome) -> None:
        """Add the best state, which the scene now holds, and make the animation and the plot."""
        caption = f"best of {outcome.steps} steps    loss {outcome.final_loss:.2e}"
        with contextlib.suppress(FitError):  # The renderer may be what ended the fit.
            self._frame("final.png", caption)
        if self._frames:
            self._later(_animate, self._frames, self._folder / "progress.gif")
        if self._next_frame:
            self._later(curves.plot, self._folder / "metrics.csv", self._folder / "loss.png")

    def _frame(self, name: str, caption: str) -> None:
        self._flush_rows()
        comparison = self._window.compare()
        self._frames.append(path := self._folder / "progress" / name)
        self._later(lambda: self._window.draw(comparison, caption).save(path, compress_level=1))

    def _flush_rows(self) -> None:
        rows, self._rows = self._rows, []
        self._later(curves.append_rows, self._folder / "metrics.csv", rows, self._terms)

    def _later(self, work: Callable[..., None], *arguments: Any) -> None:
        """Queue work, and raise here any error that earlier work met."""
        while self._waiting and (self._waiting[0].done() or len(self._waiting) >= 2 * MOST_WAITING):
            self._waiting.popleft().result()
        self._waiting.append(self._writer.submit(work, *arguments))


def _animate(frames: list[Path], path: Path) -> None:
    def load(frame: Path) -> Image.Image:
        with Image.open(frame) as image:
            return image.convert("RGB")

    # One palette for all frames keeps still areas from flickering, and the file small.
    first, last = load(frames[0]), load(frames[-1])
    both = Image.new("RGB", (first.width, 2 * first.height))
    both.paste(first)
    both.paste(last, (0, first.height))
    palette = both.quantize(255, Image.Quantize.FASTOCTREE)
    images = (load(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    durations = [700, *[110] * (len(frames) - 2), 1600][-len(frames) :]
    next(images).save(
        path, save_all=True, append_images=images, duration=durations, loop=0, optimize=False
    )
