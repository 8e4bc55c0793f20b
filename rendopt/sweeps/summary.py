"""What came of a sweep: as records, as summary.csv, and as a table for the terminal."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from ..reporting.curves import append_rows
from .folder import Task, record_of

GOOD = ("converged", "finished")
MOST_ROWS = 40
"""On the terminal."""


@dataclass(frozen=True)
class TrialResult:
    settings: dict[str, Any]
    """What the sweep set, by dotted key. `file` is what the `*` of `files` stood for."""
    out: Path
    """Its run folder, which a trial that never started does not have."""
    status: str
    """A run's status, or "error" if it broke off, or "unfinished" if the sweep was stopped."""
    message: str
    record: dict[str, Any]
    """Its result.json, if it has one."""

    @property
    def final_loss(self) -> float:
        loss = self.record.get("loss", {}).get("final")
        return math.nan if loss is None else float(loss)


@dataclass(frozen=True)
class SweepResult:
    out: Path
    trials: list[TrialResult]
    ran: int
    """How many trials this call ran. Whole ones from before are kept."""
    interrupted: bool

    @property
    def ok(self) -> bool:
        return all(trial.status in GOOD for trial in self.trials)

    @property
    def keys(self) -> list[str]:
        return list({key: None for trial in self.trials for key in trial.settings})

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(trial.status for trial in self.trials).most_common())

    def __repr__(self) -> str:
        return f"SweepResult({self.counts}, out={self.out})"


def result_of(task: Task) -> TrialResult:
    record = record_of(task.out)
    said = task.log.read_text("utf-8").partition("\n")[0] if task.log.exists() else ""
    if said.startswith("error: "):
        status, message = "error", said.removeprefix("error: ")
    else:
        status, message = record.get("status", "unfinished"), record.get("message") or said
    return TrialResult(task.trial.settings, task.out, status, message, record)


def shown(trial: TrialResult, key: str) -> Any:
    """A setting, for a cell."""
    value = trial.settings.get(key, "")
    plain = isinstance(value, str | int | float) and not isinstance(value, bool)
    return value if plain else json.dumps(value, ensure_ascii=False)


def write_csv(result: SweepResult) -> None:
    keys, numbers = result.keys, [dict(_numbers(t.record, "result")) for t in result.trials]
    names = list({name: None for own in numbers for name in own if name != "result.format"})
    rows = (
        [t.out.name, *(shown(t, key) for key in keys), t.status, *map(own.get, names), t.message]
        for t, own in zip(result.trials, numbers, strict=True)
    )
    (partial := result.out / ".summary.csv").unlink(missing_ok=True)
    append_rows(partial, ["trial", *keys, "status", *names, "message"], rows)
    partial.replace(result.out / "summary.csv")


def _numbers(value: Any, name: str) -> Iterator[tuple[str, float | None]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _numbers(item, f"{name}.{key}")
    elif isinstance(value, int | float | None):
        yield name, value


def table(result: SweepResult) -> Table:
    """Best first. A long one keeps both ends."""
    ranked = sorted(
        result.trials, key=lambda t: (t.status not in GOOD, math.isnan(t.final_loss), t.final_loss)
    )
    keys = result.keys
    titles = [*keys, "status", "loss", "steps", "seconds"]
    columns = (Column(Text(printable(title)), overflow="fold") for title in titles)
    grid = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for index, trial in enumerate(ranked):
        if MOST_ROWS // 2 <= index < len(ranked) - MOST_ROWS // 2:
            if index == MOST_ROWS // 2:
                grid.add_row(f"({len(ranked) - MOST_ROWS} more)")
            continue
        cells = [Text(printable(shown(trial, key))[:60]) for key in keys]
        cells.append(Text(trial.status, "green" if trial.status in GOOD else "red"))
        if own := trial.record:
            numbers = f"{trial.final_loss:.3g}", str(own["steps"]), f"{own['seconds']:.1f}"
            cells += map(Text, numbers)
        grid.add_row(*cells)
    return grid


def printable(value: Any) -> str:
    """Text that cannot steer a terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in str(value))
