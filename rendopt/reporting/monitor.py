"""Shows a fit as it runs: a progress bar in a terminal, and a live plot and image in a notebook."""

import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from html import escape
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from ..errors import FitError
from ..optim.records import Step
from .curves import METRICS_COLUMNS, plot_loss
from .notebook import image_html

REFRESH_SECONDS = 0.3
"""The shortest time between two updates of a notebook's cell."""
MAX_OVERHEAD = 0.1
"""The largest share of a fit's time that goes into updating the cell."""
MAX_POINTS = 1000
"""Past this many points the live curve drops every second one, so that its cost stays flat."""
PLOT_SIZE = (520, 300)
"""The live plot's width and height in pixels, which leave room for an image beside it."""


class ProgressBar(AbstractContextManager["ProgressBar"]):
    """An observer that shows the step, the loss and the remaining time on standard error."""

    def __init__(self, name: str) -> None:
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=30),
            "step {task.fields[step]}  loss {task.fields[loss]:.2e}",
            TimeRemainingColumn(),
            "left",
            console=Console(stderr=True, force_jupyter=False),
            speed_estimate_period=2,
        )
        self._task = self._bar.add_task(name, total=1, step=0, loss=0.0)

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def observe(self, step: Step) -> None:
        """Advance the bar, which appears at the first step."""
        self._bar.update(self._task, completed=step.progress, step=step.index, loss=step.loss)
        self._bar.start()


class LiveCell(AbstractContextManager["LiveCell"]):
    """An observer that keeps replacing one output of a notebook. It holds on to no tensors."""

    def __init__(self, name: str, picture: Callable[[], Any] | None) -> None:
        self._name = name
        self._picture = picture
        self._rows: list[tuple[int, int, float, float]] = []
        self._display_handle: Any = None
        self._next_refresh = 0.0

    def __exit__(self, *_: object) -> None:
        with suppress(FitError):  # The renderer may be what ended the fit.
            if self._rows:
                self._refresh()

    def observe(self, step: Step) -> None:
        """Record the step, and update the output if that is due."""
        self._rows.append((step.index, step.stage, step.seconds, step.loss))
        if len(self._rows) > MAX_POINTS:
            del self._rows[1:-1:2]
        if (start := time.perf_counter()) >= self._next_refresh:
            self._refresh()
            cost = time.perf_counter() - start
            self._next_refresh = start + max(REFRESH_SECONDS, cost / MAX_OVERHEAD)

    @torch.no_grad()
    def _refresh(self) -> None:
        index, _, seconds, loss = self._rows[-1]
        caption = f"{escape(self._name)}: step {index}, loss {loss:.3g}, {seconds:.1f} s"
        picture = image_html(self._picture()) if self._picture else ""
        metrics = dict(zip(METRICS_COLUMNS, np.array(self._rows).T, strict=True))
        plot = image_html(plot_loss(metrics, PLOT_SIZE))
        bundle = {"text/html": f"<div>{caption}<br>{picture} {plot}</div>", "text/plain": caption}
        if self._display_handle is None:
            display = sys.modules["IPython"].display.display
            self._display_handle = display(bundle, raw=True, display_id=True)
        else:
            self._display_handle.update(bundle, raw=True)


def monitor(picture: Callable[[], Any] | None = None, name: str = "fit") -> ProgressBar | LiveCell:
    """Return an observer for `minimize`: a live cell in a notebook, and else a progress bar.

    Args:
        picture: Returns what a notebook shows: a `Rendering`, or a linear (..., H, W, 3) tensor.
        name: The label of the bar or the cell.
    """
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return LiveCell(name, picture) if hasattr(shell, "kernel") else ProgressBar(name)
