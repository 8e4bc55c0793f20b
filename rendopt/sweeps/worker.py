"""The process behind a `Worker`. It takes a line of JSON for each trial, and answers with one."""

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
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from ..config.documents import Document
from ..config.experiment import checked
from ..errors import FitError, InputError, RendoptWarning
from ..inputs import recording
from .folder import set_aside
from .process import Reply


def main(parent: str, compile_lock: str) -> None:
    threading.Thread(target=_die_with, args=[int(parent)], daemon=True).start()
    # The user's code may print and read, so the pipes move out of its way.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    gc.disable()  # Imports make no garbage, but many objects to search for it.
    from ..runs import run  # noqa: F401

    _compile_in_turn(compile_lock)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        for line in requests:
            data, origins, out = json.loads(line)
            reply = _fit(Document(data, {tuple(keys): at for keys, at in origins}), Path(out))
            sys.stdout.flush()
            replies.write(json.dumps(asdict(reply)).encode() + b"\n")
            replies.flush()


def _fit(document: Document, out: Path) -> Reply:
    import torch

    from ..runs import run

    error, last = "", False
    with warnings.catch_warnings(record=True) as caught, recording() as read:
        warnings.simplefilter("always", RendoptWarning)
        try:
            if (out / "checkpoint.pt").exists():
                run.resume(out, progress=False)
            else:
                set_aside(out)
                run.fit(checked(out.name, document), out=out, progress=False)
        except (InputError, FitError, OSError) as fault:
            error = str(fault)
        except Exception as fault:
            error = f"{type(fault).__name__}: {fault}\n{traceback.format_exc()}"
            last = torch.cuda.is_initialized()  # A CUDA error may fail all later calls.
    said = dict.fromkeys(str(warning.message) for warning in caught)
    return Reply(error, list(said), sorted(map(str, read)), last)


def _die_with(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)


def _compile_in_turn(path: str) -> None:
    """Stretch Numba's compiler lock over all workers.

    Numba looks in its disk cache under that lock, so one worker compiles and the others load.
    """
    from numba.core import event
    from numba.core.registry import cpu_target

    lock = FileLock(path)

    class Turns(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            lock.acquire(poll_interval=0.005)

        def on_end(self, _: Any) -> None:
            lock.release()

    cpu_target.target_context.refresh()  # Most of the first load's time, and needs no turn.
    event.register("numba:compiler_lock", Turns())


if __name__ == "__main__":
    main(*sys.argv[1:])
