"""Schedules trials on this machine's cores or GPUs."""

import math
import os
import shutil
import subprocess
import sys
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from .folder import STATE, Task
from .process import OnDone, Reply, Worker

GRACE_SECONDS = 60
"""How long trials have to write their state after Ctrl-C, before they are killed."""
CGROUP_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
"""The files that give a container's CPU quota and then its period, in cgroup v2 and in v1."""


def run_locally(
    folder: Path, tasks: list[Task], total: int, workers: int | None, done: OnDone
) -> None:
    """Run tasks on a pool of worker processes.

    Args:
        total: The number of the sweep's trials, with those that are complete. It decides the
            threads of a worker, on which a fit's last digits depend, so a rerun gives the same.
        workers: The size of the pool. By default there is one worker for each GPU or core.
    """
    gpus = _gpus() if any(task.trial.device != "cpu" for task in tasks) else []
    workers = min(workers or len(gpus) or cpu_count(), total)
    threads = max(1, cpu_count() // workers)
    compile_lock = folder.absolute() / STATE / "compiling.lock"
    waiting = deque(tasks)
    running: dict[Future[Reply], tuple[Worker, Task]] = {}

    def assign_next(worker: Worker) -> None:
        if not waiting:
            return worker.close()
        task = waiting.popleft()
        worker.send(task.trial.document, task.out)
        running[readers.submit(worker.receive)] = worker, task

    with ThreadPoolExecutor(workers) as readers, ExitStack() as stack:
        devices = [gpus[k % len(gpus)] if gpus else None for k in range(min(workers, len(tasks)))]
        pool = [stack.enter_context(closing(Worker(threads, compile_lock, gpu))) for gpu in devices]
        try:
            for worker in pool:
                assign_next(worker)
            while running:
                # Windows delivers Ctrl-C only between waits, so each has a timeout.
                for future in wait(running, 1, FIRST_COMPLETED).done:
                    worker, task = running.pop(future)
                    done(task, future.result())
                    assign_next(worker)
        finally:
            for worker in pool:
                worker.interrupt()
            wait(running, GRACE_SECONDS)


def cpu_count(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Count the cores that this process may use, under its CPU affinity and its cgroup's quota."""
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    for names in CGROUP_QUOTA_FILES:
        with suppress(OSError, ValueError):  # Without a limit, v2's quota is "max" and v1's is -1.
            quota, period = map(int, " ".join((cgroup / n).read_text() for n in names).split())
            if quota > 0 and period > 0:
                return min(cores, math.ceil(quota / period))
    return cores


def _gpus() -> list[str]:
    """Return the GPUs that a fit can use, as CUDA_VISIBLE_DEVICES names them."""
    if not shutil.which("nvidia-smi"):  # This spares other machines an import of torch.
        return []
    script = "import numba_cuda, torch; print(torch.cuda.device_count())"
    answer = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    count = 0 if answer.returncode else int(answer.stdout.split()[-1])
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[:count] if visible else list(map(str, range(count)))
