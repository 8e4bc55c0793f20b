"""Shows a fit as it runs: a bar in a terminal, and a live curve and picture in a notebook."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from html import escape
from typing import Any, Self

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from ..errors import FitError
from ..optim.records import Step
from . import notebook as display

REFRESH_SECONDS = 0.3
MOST_POINTS = 1000


def monitor(
    picture: Callable[[], Any] | None = None, name: str = "fit"
) -> "ProgressBar | LiveCell":
    """An observer for `minimize` that suits where it runs.

    Args:
        picture: Gives what a notebook shows: a `Rendering`, or a linear (..., H, W, 3) tensor.
    """
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return LiveCell(name, picture) if hasattr(shell, "kernel") else ProgressBar(name)


class ProgressBar:
    def __init__(self, name: str) -> None:
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=30),
            TextColumn("step {task.fields[step]}  loss {task.fields[loss]:.2e}"),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=Console(stderr=True, force_jupyter=False),
            speed_estimate_period=2,
        )
        self._task = self._bar.add_task(name, total=1, step=0, loss=0.0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def observe(self, step: Step) -> None:
        self._bar.update(self._task, completed=step.progress, step=step.index, loss=step.loss)
        self._bar.start()


class LiveCell:
    """One output that is replaced as the fit goes on. It holds text and numbers, and no tensors."""

    def __init__(self, name: str, picture: Callable[[], Any] | None) -> None:
        self._name, self._picture = name, picture
        self._points: list[tuple[int, float]] = []
        self._last: Step | None = None
        self._handle: Any = None
        self._due = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(FitError):
            self._show()

    def observe(self, step: Step) -> None:
        self._last = step
        self._points.append((step.index, step.loss))
        if len(self._points) > MOST_POINTS:
            del self._points[1:-1:2]
        if (start := time.perf_counter()) >= self._due:
            self._show()
            # Showing takes at most a tenth of the time.
            self._due = start + max(REFRESH_SECONDS, 10 * (time.perf_counter() - start))

    @torch.no_grad()
    def _show(self) -> None:
        if (step := self._last) is None:
            return
        caption = (
            f"{escape(self._name)}: step {step.index}, loss {step.loss:.3g}, {step.seconds:.1f} s"
        )
        picture = display.picture(self._picture()) if self._picture else ""
        bundle = {
            "text/html": f"<div>{caption}<br>{picture} {display.curve(self._points)}</div>",
            "text/plain": caption,
        }
        if self._handle is None:
            self._handle = sys.modules["IPython"].display.display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)
