"""Runs what is missing of a sweep, and sums it up."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from ..config.experiment import Source
from ..errors import InputError
from .folder import Task, default_folder, held, is_whole, set_aside_stale, tasks_in
from .local import run_locally
from .page import write_summary_page
from .plan import plan
from .process import Reply
from .summary import SweepResult, printable, result_of, write_csv


def sweep(
    source: Source,
    *overrides: str,
    out: str | Path | None = None,
    ray: str | None = None,
    workers: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> SweepResult:
    """Fit every trial of an experiment's `sweep:` section that is not yet whole in `out`.

    Args:
        source: A YAML file, or a dict of the same form.
        overrides: `key.path=value`, as on the command line.
        out: A new or empty folder, or that of an earlier sweep. By default, one under results/
            that is always the same for one file.
        ray: The address of a Ray cluster to run on, such as "auto".
        workers: The most trials at a time. By default, one for each GPU or, without any, each core.
        progress: Whether to print a line for each trial.
        settings: Top-level keys to merge in, such as ``sweep={"seeds": 3}``.

    Raises:
        InputError: Before any trial starts. A trial that goes wrong says so in its `status`, and
            Ctrl-C in `interrupted`.
    """
    trials = plan(source, overrides, settings)
    if workers is not None and workers < 1:
        raise InputError(f"workers must be 1 or more, not {workers}")
    if ray is not None and importlib.util.find_spec("ray") is None:
        raise InputError("a sweep on Ray needs an extra: pip install 'rendopt[ray]'")
    folder = default_folder(source) if out is None else Path(out).expanduser()
    ran, interrupted = 0, False

    def say(text: str) -> None:
        if progress:
            print(printable(text), file=sys.stderr, flush=True)

    def done(task: Task, reply: Reply) -> None:
        nonlocal ran
        ran += 1
        _write_log(task, reply)
        own = result_of(task)
        details = [own.status, f"loss {own.final_loss:.3g}" if own.record else "", own.message]
        say(f"[{ran}/{len(missing)}] {task.out.name}: {', '.join(filter(None, details))}")

    with held(folder):
        tasks = tasks_in(folder, trials)
        if stale := set_aside_stale(tasks):
            say(f"Input files of {stale} trials changed; their results are now in superseded/")
        if others := len(set(folder.absolute().glob("trials/*")) - {task.out for task in tasks}):
            say(f"{others} trials with other settings stay in trials/, and out of the summary")
        missing = []
        for task in tasks:
            if not is_whole(task.out):
                missing.append(task)
            if not is_whole(task.out) or result_of(task).status == "error":
                task.log.unlink(missing_ok=True)
        say(f"{len(missing)} of {len(tasks)} trials to run, in {folder}")
        try:
            if missing and ray is None:
                run_locally(folder, missing, len(tasks), workers, done)
            elif missing and ray is not None:
                from .cluster import run_on_cluster

                run_on_cluster(ray, missing, workers, done)
        except KeyboardInterrupt:
            interrupted = True
        result = SweepResult(folder, list(map(result_of, tasks)), ran, interrupted)
        write_csv(result)
        write_summary_page(result)
    return result


def _write_log(task: Task, reply: Reply) -> None:
    lines = [f"error: {reply.error}"] if reply.error else []
    if lines := lines + [f"warning: {text}" for text in reply.warnings]:
        task.log.parent.mkdir(exist_ok=True)
        task.log.write_text("\n".join(lines) + "\n", "utf-8", errors="replace")
