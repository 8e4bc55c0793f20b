"""Writes a run's pictures and curves as it goes, on a thread of its own."""

import contextlib
import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from ..errors import FitError
from ..optim.records import Outcome, Step
from . import curves
from .pictures import GAP, LINE
from .report import frames_of
from .window import Window

MOST_WAITING = 16
"""Pictures that may wait to be written. Past that the loop waits, so memory stays flat."""
MOST_ROWS = 4096
"""Vertices or texels that stand for all of a parameter's."""


class Reporter:
    """The loop's thread only renders the few views that are shown. The rest happens off it.

    Args:
        terms: The names of the losses, over all stages.
        values: Gives the parameters by dotted name, for parameters.csv.
        resume_at: Continue the folder of a run that was cut off, which sees this step next.
    """

    def __init__(
        self,
        folder: Path,
        window: Window,
        terms: list[str],
        values: Callable[[], Mapping[str, Tensor]] = dict,
        resume_at: int | None = None,
    ) -> None:
        self._folder, self._window, self._terms, self._values = folder, window, terms, values
        # The writer empties these, so that Ctrl-C can neither lose a row nor repeat it.
        self._steps: deque[Step] = deque()
        self._traces: deque[tuple[int, str, Any]] = deque()
        self._next_frame = 0
        self._failed = False
        self._waiting: deque[Future[None]] = deque()
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="rendopt-reporter")
        (folder / "progress").mkdir(exist_ok=resume_at is not None)
        if resume_at is not None:
            self._rewind(resume_at)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._writer:
            self.later(lambda: None)
        self._collect()

    def observe(self, step: Step) -> None:
        self._steps.append(step)
        # Most of the motion comes early, so values and frames start dense and thin out.
        if step.index % min(2 ** (step.index // 16).bit_length(), 32) == 0:
            with torch.no_grad():
                self._traces.extend((step.index, k, _sample(v)) for k, v in self._values().items())
        if step.index >= self._next_frame:
            self._next_frame = _frame_after(step.index)
            self._frame(f"{step.index:06}.png", f"step {step.index}    loss {step.loss:.2e}")
        elif step.index % 100 == 0:
            self.later(lambda: None)

    def finish(self, outcome: Outcome) -> None:
        """Add the best state, which the scene now holds, and make the animation and the plot."""
        caption = f"best of {outcome.steps} steps    loss {outcome.final_loss:.2e}"
        with contextlib.suppress(FitError):  # The renderer may be what ended the fit.
            self._frame("final.png", caption)
        self.later(self._conclude)

    def later(self, work: Callable[[], object]) -> None:
        """Run `work` on the writer's thread, once all rows and frames so far are written.

        The first error on that thread is raised once, by the next call or on leaving the context.
        No work is done after it, so nothing on disk can depend on what is missing.
        """
        self._collect()
        self._waiting.append(self._writer.submit(self._write, work))

    def _collect(self) -> None:
        while self._waiting and (self._waiting[0].done() or len(self._waiting) >= MOST_WAITING):
            self._waiting[0].exception()  # Waits, and may be interrupted.
            self._waiting.popleft().result()

    def _write(self, work: Callable[[], object]) -> None:
        if self._failed:
            return
        self._failed = True
        rows = (
            [step.index, step.stage, round(step.seconds, 4), step.loss]
            + [step.terms.get(term) for term in self._terms]
            for step in _drained(self._steps)
        )
        curves.append_rows(self._folder / "metrics.csv", [*curves.METRICS, *self._terms], rows)
        traces = (
            (index, name, quantity, float(f"{number:.7g}"))
            for index, name, value in _drained(self._traces)
            for quantity, number in curves.summary(name, value).items()
        )
        curves.append_rows(self._folder / "parameters.csv", curves.TRACES, traces)
        work()
        self._failed = False

    def _frame(self, name: str, caption: str) -> None:
        comparison = self._window.compare()

        def save() -> None:
            page = self._window.draw(comparison, caption)
            layout = _layout(page, len(comparison.target))
            page.save(self._folder / "progress" / name, compress_level=1, pnginfo=layout)

        self.later(save)

    def _conclude(self) -> None:
        if frames := frames_of(self._folder):
            _animate(frames, self._folder / "progress.gif")
        if self._next_frame:
            curves.plot(self._folder)

    def _rewind(self, step: int) -> None:
        for name in ("report.html", "loss.png", "progress.gif", "progress/final.png"):
            (self._folder / name).unlink(missing_ok=True)
        for name in ("metrics.csv", "parameters.csv"):
            curves.drop_rows(self._folder / name, step)
        for frame in frames_of(self._folder):
            if int(frame.stem) >= step:
                frame.unlink()
            else:
                self._next_frame = _frame_after(int(frame.stem))


def _frame_after(step: int) -> int:
    return step + 1 + step // 3


def _drained(queue: deque[Any]) -> Iterator[Any]:
    return (queue.popleft() for _ in range(len(queue)))


def _sample(value: Tensor) -> Any:
    """A small copy: all of a value, or evenly spread vertices or texels."""
    if value.numel() > 16 * MOST_ROWS and value.shape[-2:] != (4, 4):
        rows = value.reshape(-1, 3 if value.shape[-1] == 3 else 1)
        value = rows[:: len(rows) // MOST_ROWS | 1]
    return value.detach().to("cpu", copy=True).numpy()


def _layout(page: Image.Image, views: int) -> PngInfo:
    """Where a sheet's panels lie, for the pages that cut them out."""
    width, height = (page.width - GAP) // 3 - GAP, (page.height - 2 * LINE + GAP) // views - GAP
    panels = {"sheet": page.width, "gap": GAP, "top": LINE, "width": width, "height": height}
    (info := PngInfo()).add_text("panels", json.dumps(panels | {"views": views}))
    return info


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
