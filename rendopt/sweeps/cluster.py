"""Runs trials on a Ray cluster. Each actor holds a core or a GPU, and a `Worker` on it."""

import tempfile
import threading
from collections import Counter, deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from .. import __version__
from ..config.documents import Document
from ..errors import FitError, InputError
from . import paths
from .folder import Task
from .process import Reply, Worker
from .shipping import Survey, bring_home, fit_elsewhere, links_among

TRIES = 3
"""For a trial whose node is lost, and for starting a worker."""


class Host:
    """The actor."""

    def start(self, job: str) -> str:
        self._worker = Worker(1, Path(tempfile.gettempdir(), f"rendopt-{job}.lock"))
        self._busy = threading.Lock()
        return __version__

    def fit(
        self, document: Document, files: dict[str, Any], links: dict[str, str], needed: list[str]
    ) -> Any:
        with self._busy:
            contents = dict(zip(files, ray.get(list(files.values())), strict=True))
            return fit_elsewhere(self._worker, document, contents, links, needed)

    def stop(self) -> None:
        """End the trial, and wait until its scratch files are gone."""
        self._worker.kill()
        with self._busy:
            pass


def run_on_cluster(
    address: str, tasks: list[Task], workers: int | None, done: Callable[[Task, Reply], None]
) -> None:
    with ExitStack() as stack:
        if not ray.is_initialized():
            try:
                ray.init(address, logging_level="error")
            except (ConnectionError, ValueError) as error:
                raise InputError(f"cannot reach a Ray cluster at {address}: {error}") from error
            stack.callback(ray.shutdown)
        dispatcher = _Dispatcher(tasks, workers, done)
        stack.callback(dispatcher.stop)
        dispatcher.run()


class _Dispatcher:
    def __init__(
        self, tasks: list[Task], workers: int | None, done: Callable[[Task, Reply], None]
    ) -> None:
        self.waiting, self.most, self.done = deque(tasks), workers or len(tasks), done
        self.wants_gpu = any(task.trial.device != "cpu" for task in tasks)
        self.calls: dict[Any, tuple[Any, Task | None]] = {}
        """Each actor's one call: a trial, or its start."""
        self.losses, self.false_starts, self.survey = Counter[Path](), 0, Survey()
        self.stored = lru_cache(256)(lambda path: ray.put(Path(path).read_bytes()))
        self.host = ray.remote(Host)

    def run(self) -> None:
        while self.waiting or self._running():
            self._hire()
            for call in ray.wait(list(self.calls), timeout=1)[0]:
                actor, task = self.calls.pop(call)
                if self._started(call) if task is None else self._ended(call, task):
                    self._employ(actor)
                else:
                    ray.kill(actor)

    def stop(self) -> None:
        if stops := [actor.stop.remote() for actor in self._running()]:
            ray.wait(stops, num_returns=len(stops), timeout=5)
        for actor, _ in self.calls.values():
            ray.kill(actor)

    def _running(self) -> list[Any]:
        return [actor for actor, task in self.calls.values() if task]

    def _hire(self) -> None:
        """Keep an actor on each GPU or, failing those, each core, as nodes come and go."""
        resources = ray.cluster_resources()
        gpus = int(resources.get("GPU", 0)) if self.wants_gpu else 0
        room = gpus or int(resources.get("CPU", 0))
        if self.false_starts >= TRIES * max(room, 1) and self.calls:
            return
        wanted = min(max(room, 1), self.most, len(self.waiting) + len(self._running()))
        for _ in range(wanted - len(self.calls)):
            options = {"num_cpus": int(not gpus), "num_gpus": min(gpus, 1), "max_concurrency": 2}
            actor = self.host.options(**options).remote()
            self.calls[actor.start.remote(ray.get_runtime_context().get_job_id())] = actor, None

    def _started(self, call: Any) -> bool:
        try:
            version = ray.get(call)
        except RayError as error:
            self.false_starts += 1
            if self.false_starts >= TRIES and not self.calls:
                message = f"no worker starts; is rendopt installed on every node? Ray says: {error}"
                raise FitError(message) from error
            return False
        if version != __version__:
            raise InputError(f"a node has rendopt {version}, and this machine {__version__}")
        return True

    def _employ(self, actor: Any) -> None:
        while self.waiting:
            document = (task := self.waiting.popleft()).trial.document
            try:
                needed = self.survey.files_read(document)
                named = [str(path) for path in paths.named(document.data) if path.is_file()]
                files = {path: self.stored(path) for path in (*needed, *named)}
            except Exception as error:  # Loading runs the user's code.
                self.done(task, Reply(str(error) or type(error).__name__))
                continue
            self.calls[actor.fit.remote(document, files, links_among(files), needed)] = actor, task
            return
        ray.kill(actor)

    def _ended(self, call: Any, task: Task) -> bool:
        """Whether the actor is still there."""
        try:
            reply, files = ray.get(call)
        except RayTaskError as error:
            reply, files = Reply(str(error.cause)), {}
        except RayError as error:
            self.losses[task.out] += 1
            if self.losses[task.out] < TRIES:
                self.waiting.appendleft(task)
            else:
                self.done(task, Reply(f"its node was lost {TRIES} times\n{error}"))
            return False
        self.false_starts = 0
        if files:
            bring_home(files, task.out)
        self.done(task, reply)
        return True
