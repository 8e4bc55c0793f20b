"""Passes a run's progress on to its observers: the user's, the run folder's, and the display."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ..objectives.regions import region
from ..optim.records import Observer, Outcome, Step
from ..rendering.viewport import Box
from ..reporting.monitor import monitor
from ..reporting.reporter import Reporter
from ..reporting.tensorboard import TensorBoard
from ..reporting.views import ProgressViews
from .checkpoints import CheckpointWriter
from .dataset import Dataset
from .job import Job
from .outputs import write_frame


class Recorder(ExitStack):
    """A context manager that closes the observers that it made.

    Args:
        folder: The run folder, or None to write nothing.
        progress: Whether to show a progress bar or, in a notebook, a live picture.
        resume_at: For a folder that is continued, the step that its observers see next.
    """

    def __init__(
        self,
        job: Job,
        folder: Path | None,
        progress: bool,
        observers: Sequence[Observer],
        resume_at: int | None = None,
    ) -> None:
        super().__init__()
        self._job, self.folder = job, folder
        self._observers = list(observers)
        self._shows_pictures = folder is not None or progress
        self._views = ProgressViews(job.frames[0].cameras, photos=job.places_in_photos)
        self.begin_frame(job.frames[0])
        self.checkpoints: CheckpointWriter | None = None
        if folder is not None:
            terms = dict.fromkeys(job.alignment.terms)
            terms |= dict.fromkeys(name for stage in job.objectives for name in stage.weights)
            self._reporter = Reporter(folder, self._views, list(terms), job.values, resume_at)
            self._observers.append(self.enter_context(self._reporter))
            self.checkpoints = CheckpointWriter(folder, self._reporter)
            if job.experiment.config.tensorboard:
                self._observers.append(self.enter_context(TensorBoard(folder, resume_at)))
        if progress:
            display = monitor(self._views.snapshot, job.experiment.name)
            self.enter_context(display)
            self._observers.append(display)

    def begin_frame(self, dataset: Dataset) -> None:
        """Aim the pictures at whole views or, if only poses are fitted, at the objects' region."""
        job = self._job

        def box(view: int) -> Box:
            if job.objectives:
                return 0, 0, job.scene.width, job.scene.height
            placed = [name for name in job.aligned if name not in job.searched]
            return region(job.scene, view, placed, dataset.picture(view), margin=0.25)

        if self._shows_pictures:
            self._views.select(job.scene, box, dataset.crop)

    def observe(self, step: Step) -> None:
        for observer in self._observers:
            observer.observe(step)

    def end_frame(self, dataset: Dataset) -> None:
        """Write what belongs to a frame, whose result the scene now holds."""
        if self.folder is not None:
            write_frame(self.folder, self._job, dataset)

    def finish(self, outcome: Outcome) -> None:
        if self.folder is not None:
            self._reporter.finish(outcome)
