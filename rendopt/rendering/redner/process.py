"""Starts the redner worker, exchanges messages with it, and explains its crashes and hangs."""

import os
import signal
import socket
import subprocess
import tempfile
import weakref
from pathlib import Path
from typing import Any

import psutil

from ...errors import FitError, InputError
from .environment import environment
from .wire import Wire

IDLE_SECONDS = 20
"""A worker that owes an answer and uses no CPU for this long has hung."""
TIMEOUT_VARIABLE = "RENDOPT_REDNER_TIMEOUT"
DEFAULT_TIMEOUT = 1800
"""The seconds allowed for one request, unless the variable says otherwise."""
_REMEDY = "run `rendopt setup redner`, or point RENDOPT_REDNER_PYTHON at a Python that has redner"
Fields = dict[str, Any]


class Worker:
    """A subprocess that runs worker.py under the interpreter `python`.

    Attributes:
        device: The device on which redner renders.
        seconds: The time that the worker has spent inside redner itself so far.
        stop: Kills the worker when called. It also runs on garbage collection and at exit.

    Raises:
        InputError: `python` cannot run redner.
    """

    def __init__(self, python: Path) -> None:
        self._identity = os.getpid(), python
        ours, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.process = subprocess.Popen(
                [python, "-B", Path(__file__).with_name("worker.py"), str(theirs.fileno())],
                stdin=subprocess.PIPE,  # Nothing is written. The worker dies when this closes.
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=environment(),
                start_new_session=True,  # Ctrl-C is for rendopt to handle.
            )
        except OSError as error:
            ours.close()
            self._log.close()
            raise InputError(f"cannot start {python}: {error.strerror}; {_REMEDY}") from error
        finally:
            theirs.close()
        handles = ours, self.process.stdin, self._log
        self.stop = weakref.finalize(self, _stop, self.process, os.getpid(), handles)
        ours.settimeout(1)
        self.wire = Wire(ours, self._check_progress)
        try:
            self.device: str = self.ask(None, {})[0]["device"]
        except FitError as error:
            raise InputError(f"{python} cannot run redner ({self._cause}); {_REMEDY}") from error

    def serves(self, python: Path) -> bool:
        """Tell whether the worker runs under `python`, for this process and not a fork's parent."""
        return self.stop.alive and self._identity == (os.getpid(), python)

    def ask(self, request: Fields | None, arrays: Fields) -> tuple[Fields, Fields]:
        """Send a request, if any, and return the answer's header and arrays.

        Raises:
            FitError: The worker crashed, hung, timed out or refused. It has then been stopped.
        """
        self._timeout = _timeout()
        self._waited = self._idle = 0
        self._cpu_time = -1.0
        try:
            if request is not None:
                self.wire.send(request, arrays)
            header, results = self.wire.receive()
        except (EOFError, OSError) as error:
            raise FitError(self._post_mortem()) from error
        except BaseException:
            self.stop()  # Half a message may be in the pipe.
            raise
        if "error" in header:
            self.stop()
            raise FitError(f"redner refused the scene: {' '.join(header['error'].split()[4:])}")
        self.seconds = header.get("seconds", 0.0)
        return header, results

    def _check_progress(self) -> None:
        """Raise if the worker has hung or timed out. This is called once a second while waiting.

        Counting calls, not reading the clock, passes over any time that the machine is suspended.
        """
        cpu_time = sum(psutil.Process(self.process.pid).cpu_times()[:2])
        self._waited += 1
        self._idle = self._idle + 1 if cpu_time == self._cpu_time else 0
        self._cpu_time = cpu_time
        self._cause = "it does not answer"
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
        """Stop a worker whose connection broke, and explain why by its exit status and its log."""
        try:
            code = self.process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            code = 0
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        self.stop()
        ending = signal.Signals(-code).name if code < 0 else f"exit status {code}"
        self._cause = lines[-1] if lines else ending
        return (
            f"the redner worker crashed ({'; '.join([ending, *lines[-1:]])}); if memory ran out, "
            "lower the size or render.samples, and otherwise run `rendopt setup redner` again"
        )


def _timeout() -> float:
    text = os.environ.get(TIMEOUT_VARIABLE, str(DEFAULT_TIMEOUT))
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{TIMEOUT_VARIABLE} must be a number of seconds, not '{text}'") from None


def _stop(process: subprocess.Popen[bytes], owner: int, handles: tuple[Any, ...]) -> None:
    if os.getpid() == owner:  # A forked child has no claim on its parent's worker.
        process.kill()
        process.wait()
    for handle in handles:
        handle.close()
