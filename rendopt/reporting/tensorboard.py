"""Logs a run for TensorBoard."""

import time
from pathlib import Path
from typing import Self

from ..errors import InputError
from ..optim.records import Step


def require_tensorboard() -> None:
    """For a check before anything is written."""
    try:
        import tensorboard  # noqa: F401
    except ImportError as error:
        raise InputError("this needs an extra: pip install 'rendopt[tensorboard]'") from error


class TensorBoard:
    """Writes the loss, its terms and the stage of every step to `folder`/tensorboard.

    Each step is on disk before the next, so a run that is killed leaves no gap.

    Args:
        resume_at: Continue the log of a run that was cut off, which sees this step next.
    """

    def __init__(self, folder: Path, resume_at: int | None = None) -> None:
        require_tensorboard()
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._event = Event
        path = folder / "tensorboard" / "events.out.tfevents.rendopt"
        path.parent.mkdir(exist_ok=True)
        self._file = path.open("a+b")
        self._records = RecordWriter(self._file)
        self._file.seek(kept := 0)
        # A record is its length in 8 bytes, a checksum of 4, an event, and another checksum.
        while resume_at and len(head := self._file.read(12)) == 12:
            body = self._file.read(length := int.from_bytes(head[:8], "little") + 4)
            if len(body) < length or Event.FromString(body[:-4]).step >= resume_at:
                break
            kept = self._file.tell()
        self._file.truncate(kept)
        if not kept:
            start = Event(wall_time=time.time(), file_version="brain.Event:2")
            self._records.write(start.SerializeToString())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def observe(self, step: Step) -> None:
        event = self._event(wall_time=time.time(), step=step.index)
        terms = {f"terms/{name}": value for name, value in step.terms.items()}
        for tag, value in {"loss": step.loss, **terms, "stage": step.stage}.items():
            event.summary.value.add(tag=tag, simple_value=value)
        self._records.write(event.SerializeToString())
        self._file.flush()
