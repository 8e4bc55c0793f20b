"""A long-lived process that fits one trial after another. worker.py is its other end."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..config.documents import Document

THREAD_LIMITS = ("OMP", "MKL", "OPENBLAS", "NUMBA")


@dataclass(frozen=True)
class Reply:
    error: str = ""
    """Why there is no result, with the reason on its first line."""
    warnings: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    """The files that the trial read."""
    last: bool = False
    """Whether the process is of no more use."""


class Worker:
    """If its process dies, that trial fails and the next gets a new one."""

    def __init__(self, threads: int, compile_lock: Path, gpu: str | None = None) -> None:
        module = f"{__package__}.worker"
        self._command = [sys.executable, "-P", "-m", module, str(os.getpid()), str(compile_lock)]
        self._env = os.environ | {f"{name}_NUM_THREADS": str(threads) for name in THREAD_LIMITS}
        self._env["PYTHONPATH"] = os.pathsep.join(str(Path(p).absolute()) for p in sys.path)
        if gpu is not None:
            self._env["CUDA_VISIBLE_DEVICES"] = gpu
        self._start()

    def _start(self) -> None:
        # In a session of its own, so that Ctrl-C reaches it once: through `interrupt`.
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._env,
            start_new_session=True,
        )

    def send(self, document: Document, out: Path) -> None:
        if self._process.poll() is not None:
            self.close()
            self._start()
        request = [document.data, list(document.origins.items()), str(out)]
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `reply` tells of it.
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()

    def reply(self) -> Reply:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()).endswith(b"\n"):
            code = self._process.wait()
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            return Reply(f"its worker {how}")
        if (reply := Reply(**json.loads(line))).last:
            self.kill()
        return reply

    def interrupt(self) -> None:
        """Ask the trial to write what it has, and reply."""
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        assert self._process.stdin and self._process.stdout
        self._process.stdout.close()
        with suppress(BrokenPipeError):
            self._process.stdin.close()
