"""A progress bar with the loss and the time left."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from ..fitting.loop import Step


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
