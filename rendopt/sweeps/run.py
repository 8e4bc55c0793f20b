"""Runs the trials of a sweep that are not yet complete, and writes its summaries."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from ..config.experiment import Source
from ..errors import InputError
from .folder import Task, assign_folders, claim_and_lock, default_folder, supersede_stale
from .local import run_locally
from .plan import plan
from .process import Reply
from .summary import SweepResult, load_trial, printable, write_csv, write_html


def sweep(
    source: Source,
    *overrides: str,
    out: str | Path | None = None,
    ray: str | None = None,
    workers: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> SweepResult:
    """Fit every trial of an experiment's `sweep:` section that is not yet complete in `out`.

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
        InputError: The config or the folder cannot be used; no trial has started. A trial that
            goes wrong raises nothing, but says so in its `status`. Ctrl-C sets `interrupted`.
    """
    trials = plan(source, overrides, settings)
    if workers is not None and workers < 1:
        raise InputError(f"workers must be 1 or more, not {workers}")
    if ray is not None and importlib.util.find_spec("ray") is None:
        raise InputError("a sweep on Ray needs an extra: pip install 'rendopt[ray]'")
    folder = default_folder(source) if out is None else Path(out).expanduser()
    ended: list[Task] = []
    interrupted = False

    def log(text: str) -> None:
        if progress:
            print(printable(text), file=sys.stderr, flush=True)

    def done(task: Task, reply: Reply) -> None:
        ended.append(task)
        _write_log(task, reply)
        run = load_trial(task)
        details = run.status, f"loss {run.final_loss:.3g}" if run.record else "", run.message
        log(f"[{len(ended)}/{len(missing)}] {task.out.name}: {', '.join(filter(None, details))}")

    with claim_and_lock(folder):
        tasks = assign_folders(folder, trials)
        if stale := supersede_stale(tasks):
            log(f"Input files of {stale} trials changed; their results are now in superseded/")
        if others := len(set(folder.absolute().glob("trials/*")) - {task.out for task in tasks}):
            log(f"{others} trials with other settings stay in trials/, and out of the summary")
        missing = [task for task in tasks if not task.is_complete()]
        for task in tasks:  # An error's log is obsolete once the trial is complete, or runs again.
            if not task.is_complete() or load_trial(task).status == "error":
                task.log.unlink(missing_ok=True)
        log(f"{len(missing)} of {len(tasks)} trials to run, in {folder}")
        try:
            if missing and ray is None:
                run_locally(folder, missing, len(tasks), workers, done)
            elif missing and ray is not None:
                from .cluster import run_on_cluster

                run_on_cluster(ray, missing, workers, done)
        except KeyboardInterrupt:
            interrupted = True
        result = SweepResult(folder, list(map(load_trial, tasks)), len(ended), interrupted)
        write_csv(result)
        write_html(result)
    return result


def _write_log(task: Task, reply: Reply) -> None:
    """Write a trial's log if it has anything to say. An error goes on the first line."""
    lines = [f"error: {reply.error}"] if reply.error else []
    lines += [f"warning: {text}" for text in reply.warnings]
    if lines:
        task.log.parent.mkdir(exist_ok=True)
        task.log.write_text("\n".join(lines) + "\n", "utf-8", errors="replace")
