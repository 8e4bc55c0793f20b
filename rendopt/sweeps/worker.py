"""The main program of a `Worker`. It reads a line of JSON for each trial, and answers with one."""

import gc
import json
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from filelock import BaseFileLock, FileLock

from ..config.documents import Document
from ..config.experiment import checked
from ..errors import FitError, InputError, RendoptWarning
from ..inputs import recording
from .folder import supersede
from .process import Reply


def main(parent_pid: str, compile_lock: str) -> None:
    """Serve trials until standard input closes, SIGTERM arrives, or the parent process ends."""
    threading.Thread(target=_exit_with_parent, args=[int(parent_pid)], daemon=True).start()
    # The user's code may print and read, so the pipes move off the standard streams.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    gc.disable()  # Imports make many objects for the collector to scan, and no garbage.
    from ..runs import run  # noqa: F401

    _share_compiler_lock(FileLock(compile_lock))
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        for data, origins, out in map(json.loads, requests):
            reply = _fit(Document(data, {tuple(keys): at for keys, at in origins}), Path(out))
            sys.stdout.flush()
            print(json.dumps(vars(reply)), file=replies, flush=True)


def _fit(document: Document, out: Path) -> Reply:
    """Run one trial, from its checkpoint if it has one, and catch whatever it raises or warns."""
    from ..runs import run

    error = ""
    fatal = False
    with warnings.catch_warnings(record=True) as caught, recording() as files_read:
        warnings.simplefilter("always", RendoptWarning)
        try:
            if (out / "checkpoint.pt").exists():
                run.resume(out, progress=False)
            else:
                supersede(out)
                run.fit(checked(out.name, document), out=out, progress=False)
        except (InputError, FitError, OSError) as fault:
            error = str(fault)
        except Exception as fault:
            import torch

            error = f"{type(fault).__name__}: {fault}\n{traceback.format_exc()}"
            fatal = torch.cuda.is_initialized()  # A CUDA error may fail all later calls.
    messages = dict.fromkeys(str(warning.message) for warning in caught)
    return Reply(error, list(messages), sorted(map(str, files_read)), fatal)


def _exit_with_parent(pid: int) -> None:
    """End this process once its parent has gone, so that a killed sweep leaves no orphans."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)


def _share_compiler_lock(lock: BaseFileLock) -> None:
    """Extend Numba's compiler lock over all the workers of a machine, by a file lock.

    Numba looks in its disk cache under that lock, so one worker compiles and the others load.
    """
    from numba.core import event
    from numba.core.registry import cpu_target

    class LockListener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            lock.acquire(poll_interval=0.005)

        def on_end(self, _: Any) -> None:
            lock.release()

    cpu_target.target_context.refresh()  # This is most of the first load, and needs no lock.
    event.register("numba:compiler_lock", LockListener())


if __name__ == "__main__":
    main(*sys.argv[1:])
