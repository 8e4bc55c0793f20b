"""Schedules trials on a Ray cluster. Each actor reserves a core or a GPU, and runs a `Worker`."""

import tempfile
import threading
from collections import Counter, deque
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from .. import __version__
from ..config.documents import Document
from ..errors import FitError, InputError
from .folder import Task
from .paths import referenced_paths
from .process import OnDone, Reply, Worker
from .staging import Symlinks, fit_staged, input_files, symlinks_of, unpack_run

MAX_ATTEMPTS = 3
"""How often to try a trial whose node is lost, and to try to start an actor. More than one
outlasts a node that goes away, and a limit ends a trial that brings down every node it runs on."""
MAX_STORED_FILES = 256
"""The input files that stay in Ray's object store for later trials, which bounds its memory."""


class TrialActor:
    """The Ray actor. It takes two calls at once, so that `stop` can reach a running `fit`."""

    def start(self, job: str) -> str:
        """Start the worker process for the Ray job of this ID, and return the node's version."""
        self._worker = Worker(1, Path(tempfile.gettempdir(), f"rendopt-{job}.lock"))
        self._busy = threading.Lock()
        return __version__

    def fit(self, trial: Document, refs: dict[str, Any], links: Symlinks, needed: list[str]) -> Any:
        """Call `fit_staged` on the files whose object references are in `refs`, by path."""
        with self._busy:
            files = dict(zip(refs, ray.get(list(refs.values())), strict=True))
            return fit_staged(self._worker, trial, files, links, needed)

    def stop(self) -> None:
        """End the trial, and wait until its scratch files are gone."""
        self._worker.kill()
        with self._busy:
            pass


def run_on_cluster(address: str, tasks: list[Task], workers: int | None, done: OnDone) -> None:
    """Run tasks, at most `workers` at a time. An existing connection to Ray is used, and kept."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            try:
                ray.init(address, logging_level="error")
            except (ConnectionError, ValueError) as error:
                raise InputError(f"cannot reach a Ray cluster at {address}: {error}") from error
            stack.callback(ray.shutdown)
        scheduler = _Scheduler(tasks, workers or len(tasks), done)
        stack.callback(scheduler.stop)
        scheduler.run()


class _Scheduler:
    """Hands tasks to a pool of actors that grows and shrinks with the cluster."""

    def __init__(self, tasks: list[Task], max_actors: int, done: OnDone) -> None:
        self.waiting = deque(tasks)
        self.max_actors = max_actors
        self.done = done
        self.wants_gpu = any(task.trial.device != "cpu" for task in tasks)
        self.calls: dict[Any, tuple[Any, Task | None]] = {}
        """Each actor's one pending call, with the actor and its task, or None while it starts."""
        self.lost_attempts = Counter[Path]()
        self.failed_starts = 0
        self.input_cache: dict[str, list[str]] = {}
        self.store = lru_cache(MAX_STORED_FILES)(lambda path: ray.put(Path(path).read_bytes()))
        self.actor_class = ray.remote(max_concurrency=2)(TrialActor)

    def run(self) -> None:
        while self.waiting or self._busy_actors():
            self._scale_up()
            for call in ray.wait(list(self.calls), timeout=1)[0]:
                actor, task = self.calls.pop(call)
                is_alive = self._on_start(call) if task is None else self._on_result(call, task)
                if not (is_alive and self._assign_next(actor)):
                    ray.kill(actor)

    def stop(self) -> None:
        if stops := [actor.stop.remote() for actor in self._busy_actors()]:
            ray.wait(stops, num_returns=len(stops), timeout=5)
        for actor, _ in self.calls.values():
            ray.kill(actor)

    def _busy_actors(self) -> list[Any]:
        return [actor for actor, task in self.calls.values() if task]

    def _scale_up(self) -> None:
        """Keep an actor on each GPU or, failing those, on each core, as nodes come and go."""
        resources = ray.cluster_resources()
        gpus = int(resources.get("GPU", 0)) if self.wants_gpu else 0
        slots = max(gpus or int(resources.get("CPU", 0)), 1)
        if self.failed_starts >= MAX_ATTEMPTS * slots and self.calls:
            return
        wanted = min(slots, self.max_actors, len(self.waiting) + len(self._busy_actors()))
        for _ in range(wanted - len(self.calls)):
            actor = self.actor_class.options(num_cpus=int(not gpus), num_gpus=min(gpus, 1)).remote()
            self.calls[actor.start.remote(ray.get_runtime_context().get_job_id())] = actor, None

    def _on_start(self, call: Any) -> bool:
        """Check the answer to `TrialActor.start`, and return whether the actor is alive."""
        try:
            version = ray.get(call)
        except RayError as error:
            self.failed_starts += 1
            if self.failed_starts >= MAX_ATTEMPTS and not self.calls:
                message = f"no worker starts; is rendopt installed on every node? Ray says: {error}"
                raise FitError(message) from error
            return False
        if version != __version__:
            raise InputError(f"a node has rendopt {version}, and this machine {__version__}")
        return True

    def _assign_next(self, actor: Any) -> bool:
        """Send an actor the next trial whose inputs load, and return whether there was one."""
        while self.waiting:
            task = self.waiting.popleft()
            document = task.trial.document
            try:
                needed = input_files(document, self.input_cache)
                named = [str(path) for path in referenced_paths(document.data) if path.is_file()]
                refs = {path: self.store(path) for path in (*needed, *named)}
            except Exception as error:  # Loading runs the user's code.
                self.done(task, Reply(str(error) or type(error).__name__))
                continue
            self.calls[actor.fit.remote(document, refs, symlinks_of(refs), needed)] = actor, task
            return True
        return False

    def _on_result(self, call: Any, task: Task) -> bool:
        """Store a trial's result, or queue it again, and return whether the actor is alive."""
        try:
            reply, files = ray.get(call)
        except RayTaskError as error:
            reply, files = Reply(str(error.cause)), {}
        except RayError as error:
            self.lost_attempts[task.out] += 1
            if self.lost_attempts[task.out] < MAX_ATTEMPTS:
                self.waiting.appendleft(task)
            else:
                self.done(task, Reply(f"its node was lost {MAX_ATTEMPTS} times\n{error}"))
            return False
        self.failed_starts = 0
        if files:
            unpack_run(files, task.out)
        self.done(task, reply)
        return True
