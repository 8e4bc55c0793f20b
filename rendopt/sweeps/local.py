"""Runs trials on this machine's cores or GPUs."""

import os
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from pathlib import Path

from loky import cpu_count

from .folder import MARK, Task
from .process import Reply, Worker

GRACE_SECONDS = 60
"""For trials to write their state after Ctrl-C."""


def run_locally(
    folder: Path,
    tasks: list[Task],
    total: int,
    workers: int | None,
    done: Callable[[Task, Reply], None],
) -> None:
    """`tasks` are what is missing of `total` trials."""
    gpus = _gpus() if any(task.trial.device != "cpu" for task in tasks) else []
    # A fit's last digits depend on its threads, so their number does not depend on what is missing.
    workers = min(workers or len(gpus) or cpu_count(), total)
    threads, lock = max(1, cpu_count() // workers), folder.absolute() / MARK / "compiling.lock"
    waiting, running = deque(tasks), dict[Future[Reply], tuple[Worker, Task]]()

    def employ(worker: Worker) -> None:
        if not waiting:
            return worker.close()
        task = waiting.popleft()
        worker.send(task.trial.document, task.out)
        running[readers.submit(worker.reply)] = worker, task

    with ExitStack() as stack:
        readers = stack.enter_context(ThreadPoolExecutor(workers))
        crew = [
            stack.enter_context(
                closing(Worker(threads, lock, gpus[k % len(gpus)] if gpus else None))
            )
            for k in range(min(workers, len(tasks)))
        ]
        try:
            for worker in crew:
                employ(worker)
            while running:
                for future in wait(running, 1, FIRST_COMPLETED).done:
                    worker, task = running.pop(future)
                    done(task, future.result())
                    employ(worker)
        finally:
            for worker in crew:
                worker.interrupt()
            wait(running, GRACE_SECONDS)


def _gpus() -> list[str]:
    """The GPUs that a fit can use, as CUDA_VISIBLE_DEVICES names them."""
    if not shutil.which("nvidia-smi"):  # Spares other machines an import of torch.
        return []
    script = "import numba_cuda, torch; print(torch.cuda.device_count())"
    answer = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    count = 0 if answer.returncode else int(answer.stdout.split()[-1])
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))
