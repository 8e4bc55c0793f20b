"""Starts the redner worker, talks to it, and explains when it breaks down."""

import os
import signal
import socket
import subprocess
import tempfile
import weakref
from pathlib import Path
from typing import IO, Any

import psutil

from ...errors import FitError, InputError
from .environment import environment
from .wire import Wire

IDLE_SECONDS = 20
"""A worker that owes an answer and uses no CPU for this long has hung."""
TIMEOUT_VARIABLE, DEFAULT_TIMEOUT = "RENDOPT_REDNER_TIMEOUT", 1800


class Worker:
    def __init__(self, python: Path) -> None:
        """Raises `InputError` if `python` cannot run redner."""
        self.python = python
        ours, theirs = socket.socketpair()
        lifeline, held = os.pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.process = subprocess.Popen(
                [
                    python,
                    "-B",
                    Path(__file__).with_name("worker.py"),
                    str(theirs.fileno()),
                    str(lifeline),
                ],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(theirs.fileno(), lifeline),
                env=environment(),
                start_new_session=True,  # Ctrl-C is for rendopt to handle.
            )
        except OSError as error:
            _release(ours, held, self._log)
            raise InputError(f"cannot start {python}: {error.strerror}; {_REMEDY}") from error
        finally:
            theirs.close()
            os.close(lifeline)
        self.owner = os.getpid()
        self.stop = weakref.finalize(self, _stop, self.process, self.owner, ours, held, self._log)
        ours.settimeout(1)
        self.wire = Wire(ours, self._check_progress)
        try:
            self.device: str = self.ask(None, {})[0]["device"]
        except FitError as error:
            raise InputError(
                f"{python} cannot run redner ({self._last_words}); {_REMEDY}"
            ) from error

    def ask(
        self, request: dict[str, Any] | None, arrays: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Send a request, if any, and wait for the answer. A failure stops the worker."""
        self._waited, self._idle, self._cpu, self._timeout = 0, 0, -1.0, _timeout()
        try:
            if request is not None:
                self.wire.send(request, arrays)
            answer = self.wire.receive()
        except (EOFError, OSError) as error:
            raise FitError(self._post_mortem()) from error
        except BaseException:
            self.stop()  # Half a message may be in the pipe.
            raise
        if "error" in answer[0]:
            self.stop()
            raise FitError(f"redner refused the scene: {' '.join(answer[0]['error'].split()[4:])}")
        self.seconds = answer[0].get("seconds", 0.0)
        """What the worker has spent inside redner itself."""
        return answer

    def _check_progress(self) -> None:
        """Called once a second. Counting calls, not the clock, passes over a suspended machine."""
        cpu = sum(psutil.Process(self.process.pid).cpu_times()[:2])
        self._waited, self._idle, self._cpu = (
            self._waited + 1,
            (self._idle + 1) * (cpu == self._cpu),
            cpu,
        )
        self._last_words = "it does not answer"
        if self._idle >= IDLE_SECONDS:
            raise FitError(
                f"the redner worker hung, and was stopped after {IDLE_SECONDS} s without work; "
                "run again, or use render.renderer=raster"
            )
        if self._waited >= self._timeout:
            raise FitError(
                f"redner took over {self._timeout:g} s for one image, and was stopped; "
                f"lower the size or render.samples, or raise {TIMEOUT_VARIABLE}"
            )

    def _post_mortem(self) -> str:
        try:
            code = self.process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            code = 0
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        self.stop()
        ending = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        self._last_words = lines[-1] if lines else ending
        return (
            f"the redner worker crashed ({'; '.join([ending, *lines[-1:]])}); if memory ran out, "
            "lower the size or render.samples, and otherwise run `rendopt setup redner` again"
        )


_REMEDY = "run `rendopt setup redner`, or point RENDOPT_REDNER_PYTHON at a Python that has redner"


def _timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE, str(DEFAULT_TIMEOUT))
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{TIMEOUT_VARIABLE} must be a number of seconds, not '{text}'") from None


def _stop(process: subprocess.Popen[bytes], owner: int, *held: Any) -> None:
    if os.getpid() == owner:  # A forked child has no claim on its parent's worker.
        process.kill()
        process.wait()
    _release(*held)


def _release(connection: socket.socket, lifeline: int, log: IO[bytes]) -> None:
    connection.close()
    os.close(lifeline)
    log.close()
