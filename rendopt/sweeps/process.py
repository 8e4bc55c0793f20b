"""The handle to a worker: a long-lived process, running worker.py, that fits trial after trial."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import PIPE, Popen

from ..config.documents import Document
from .folder import Task

THREAD_LIMITS = ("OMP", "MKL", "OPENBLAS", "NUMBA")
"""The libraries whose thread pools a worker limits, each through `NAME_NUM_THREADS`."""


@dataclass(frozen=True)
class Reply:
    """A worker's answer to one trial. The result itself is in the trial's run folder."""

    error: str = ""
    """Why there is no result, with the reason on its first line. It is empty if there is one."""
    warnings: list[str] = field(default_factory=list)
    files_read: list[str] = field(default_factory=list)
    fatal: bool = False
    """Whether the error has left the process unfit for another trial."""


OnDone = Callable[[Task, Reply], None]
"""What a scheduler calls, on the sweep's own thread, whenever a trial ends."""


class Worker:
    """A worker process. If it dies, only its current trial fails, and the next restarts it.

    Args:
        threads: The size of each of its thread pools.
        compile_lock: The lock file through which the workers of a machine take turns to compile.
        gpu: Its `CUDA_VISIBLE_DEVICES`, or None to inherit that.
    """

    def __init__(self, threads: int, compile_lock: Path, gpu: str | None = None) -> None:
        module = f"{__package__}.worker"
        self._command = [sys.executable, "-P", "-m", module, str(os.getpid()), str(compile_lock)]
        self._env = os.environ | {f"{name}_NUM_THREADS": str(threads) for name in THREAD_LIMITS}
        self._env["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in sys.path)
        if gpu is not None:
            self._env["CUDA_VISIBLE_DEVICES"] = gpu
        self._start()

    def _start(self) -> None:
        # In a session of its own, Ctrl-C reaches it only once: through `interrupt`.
        self._process = Popen(
            self._command, stdin=PIPE, stdout=PIPE, env=self._env, start_new_session=True
        )

    def send(self, document: Document, out: Path) -> None:
        """Start a trial, which writes the run folder `out`."""
        if self._process.poll() is not None:
            self.close()
            self._start()
        request = [document.data, list(document.origins.items()), str(out)]
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `receive` reports the worker's death.
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self) -> Reply:
        """Wait until the trial ends, or the process dies."""
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line.endswith(b"\n"):
            code = self._process.wait()
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            return Reply(f"its worker {how}")
        if (reply := Reply(**json.loads(line))).fatal:
            self.kill()
        return reply

    def interrupt(self) -> None:
        """Ask the trial to stop, to write what it has, and to reply."""
        self._process.terminate()

    def kill(self) -> None:
        """End the process at once. Another thread may be waiting in `receive`."""
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        """End the process, and close its pipes."""
        with suppress(BrokenPipeError), self._process:
            self.kill()
