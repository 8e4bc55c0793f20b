"""Logs a fit's losses for TensorBoard."""

import time
from contextlib import AbstractContextManager
from pathlib import Path

from ..errors import InputError
from ..optim.records import Step


def require_tensorboard() -> None:
    """Raise an `InputError` that gives the install command, if TensorBoard cannot be imported."""
    try:
        import tensorboard  # noqa: F401
    except ImportError as error:
        raise InputError("this needs an extra: pip install 'rendopt[tensorboard]'") from error


class TensorBoard(AbstractContextManager["TensorBoard"]):
    """An observer that logs the loss, its terms and the stage to `folder`/tensorboard.

    Each step is flushed before the next, so a run that is killed leaves no gap.

    Args:
        resume_at: The next step of a resumed run. The log is kept up to the step before it.
    """

    def __init__(self, folder: Path, resume_at: int | None = None) -> None:
        require_tensorboard()
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._event_type = Event
        (folder / "tensorboard").mkdir(exist_ok=True)
        self._file = (folder / "tensorboard" / "events.out.tfevents.rendopt").open("a+b")
        self._records = RecordWriter(self._file)
        kept_bytes = self._file.seek(0)
        # A TFRecord is its length in 8 bytes, a checksum of 4, an event, and another checksum.
        while resume_at and len(header := self._file.read(12)) == 12:
            length = int.from_bytes(header[:8], "little") + 4
            body = self._file.read(length)
            if len(body) < length or Event.FromString(body[:-4]).step >= resume_at:
                break
            kept_bytes = self._file.tell()
        self._file.truncate(kept_bytes)
        if not kept_bytes:
            version = Event(wall_time=time.time(), file_version="brain.Event:2")
            self._records.write(version.SerializeToString())

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def observe(self, step: Step) -> None:
        """Append one event that holds the step's scalars."""
        event = self._event_type(wall_time=time.time(), step=step.index)
        terms = {f"terms/{name}": value for name, value in step.terms.items()}
        for tag, value in {"loss": step.loss, **terms, "stage": step.stage}.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._records.write(event.SerializeToString())
        self._file.flush()
