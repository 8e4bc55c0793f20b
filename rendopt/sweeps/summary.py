"""A sweep's results: as records, as summary.csv, as summary.html and as a terminal table."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from PIL import Image
from rich import box
from rich.table import Column, Table
from rich.text import Text

from ..reporting.curves import read_metrics
from ..reporting.encoding import shrunk_uri
from ..reporting.files import atomically, write_rows
from ..reporting.report import panel_layout
from ..reporting.templates import chart_series, truncate, write_page
from .folder import Task

SUCCESSFUL = ("converged", "finished")
MAX_TABLE_ROWS = 40
"""The trials that the terminal's table lists, so that it fits on a screen."""
MAX_IMAGE_BYTES, MAX_POINTS = 10_000_000, 100_000
"""What all trials' thumbnails and curves share in summary.html, which keeps it under 20 MB."""
THUMBNAIL_SIZE = 480, 240


@dataclass(frozen=True)
class TrialResult:
    """The outcome of one trial of a sweep."""

    settings: dict[str, Any]
    """What the sweep set, by dotted key. `file` is the text that the `*` of `files` matched."""
    out: Path
    """The trial's run folder. It does not exist if the trial never started."""
    status: str
    """The run's status; "error" if it raised or crashed; "unfinished" if it has not yet run."""
    message: str
    """The error, the run's own message or the first warning. It is empty if all went well."""
    record: dict[str, Any]
    """The contents of the trial's result.json, which are empty if it has none."""

    @property
    def final_loss(self) -> float:
        """The loss at the result, or NaN if there is none."""
        loss = self.record.get("loss", {}).get("final")
        return math.nan if loss is None else float(loss)


@dataclass(frozen=True)
class SweepResult:
    """The outcome of a sweep, with its folder `out` and its trials in the order of the plan."""

    out: Path
    trials: list[TrialResult]
    ran: int
    """How many trials this call ran. Those that were complete before it do not count."""
    interrupted: bool
    """Whether Ctrl-C stopped the sweep."""

    @property
    def ok(self) -> bool:
        """Whether every trial converged or finished."""
        return all(trial.status in SUCCESSFUL for trial in self.trials)

    @property
    def keys(self) -> list[str]:
        """The dotted keys that any trial sets."""
        return list({key: None for trial in self.trials for key in trial.settings})

    @property
    def counts(self) -> dict[str, int]:
        """The number of trials with each status, the most frequent first."""
        return dict(Counter(trial.status for trial in self.trials).most_common())

    def __repr__(self) -> str:
        return f"SweepResult({self.counts}, out={self.out})"


def load_trial(task: Task) -> TrialResult:
    """Read a trial's outcome from its result.json and the first line of its log."""
    record = task.read_result()
    line = task.log.read_text("utf-8").partition("\n")[0] if task.log.exists() else ""
    if line.startswith("error: "):
        status, message = "error", line.removeprefix("error: ")
    else:
        status, message = record.get("status", "unfinished"), record.get("message") or line
    return TrialResult(task.trial.settings, task.out, status, message, record)


def _setting_cells(trial: TrialResult, keys: list[str]) -> list[Any]:
    """Return a trial's value for each key: text or a number as it is, and anything else as JSON."""
    cells = (trial.settings.get(key, "") for key in keys)
    return [c if type(c) in (str, int, float) else json.dumps(c, ensure_ascii=False) for c in cells]


def write_csv(result: SweepResult) -> None:
    """Write summary.csv: each trial's settings, its status and the scalars of its result.json."""
    keys = result.keys
    scalars = [dict(_scalars(trial.record, "result")) for trial in result.trials]
    names = list({name: None for row in scalars for name in row if name != "result.format"})
    rows = (
        [t.out.name, *_setting_cells(t, keys), t.status, *map(row.get, names), t.message]
        for t, row in zip(result.trials, scalars, strict=True)
    )
    with atomically(result.out / "summary.csv") as file:
        write_rows(file, [["trial", *keys, "status", *names, "message"], *rows])


def _scalars(value: Any, name: str) -> Iterator[tuple[str, float | None]]:
    """Flatten nested mappings into their numbers and nulls, by dotted name."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _scalars(item, f"{name}.{key}")
    elif isinstance(value, int | float | None):
        yield name, value


def write_html(result: SweepResult) -> None:
    """Write summary.html: the loss curves and final images of all trials, side by side."""
    keys = result.keys
    trials = [_page_entry(trial, keys, len(result.trials)) for trial in result.trials]
    data = {"keys": keys, "trials": trials}
    write_page(result.out / "summary.html", "sweep.html", result=result, data=data)


def _page_entry(trial: TrialResult, keys: list[str], count: int) -> dict[str, Any]:
    """Return what sweep.js shows of one of `count` trials."""
    entry = {
        "settings": [truncate(v) if isinstance(v, str) else v for v in _setting_cells(trial, keys)],
        "status": trial.status,
        "message": truncate(trial.message, 300),
        "loss": trial.final_loss if math.isfinite(trial.final_loss) else None,
        "steps": trial.record.get("steps"),
        "seconds": trial.record.get("seconds"),
    }
    if not trial.record:
        return entry
    metrics = read_metrics(trial.out)
    points = min(max(MAX_POINTS // count, 8), 400)
    entry["curve"] = chart_series("", metrics["step"], metrics["loss"], points)
    if (trial.out / "report.html").exists():
        entry["report"] = f"trials/{quote(trial.out.name)}/report.html"
    if (frame := trial.out / "progress" / "final.png").exists():
        entry["picture"] = shrunk_uri(_thumbnail(frame), max(MAX_IMAGE_BYTES // count, 2000))
    return entry


def _thumbnail(frame: Path) -> Image.Image:
    """Cut the first view's target and render out of a progress frame."""
    layout = panel_layout(frame)
    gap, top, width, height = (layout[key] for key in ("gap", "top", "width", "height"))
    with Image.open(frame) as sheet:
        thumbnail = sheet.crop((gap, top, 2 * (gap + width), top + height))
    thumbnail.thumbnail(THUMBNAIL_SIZE, Image.Resampling.BOX)
    return thumbnail


def terminal_table(result: SweepResult) -> Table:
    """Tabulate the trials, successful ones first and by loss. A long table keeps both its ends."""
    keys = result.keys
    rows = [_table_row(trial, keys) for trial in sorted(result.trials, key=_rank)]
    if len(rows) > MAX_TABLE_ROWS:
        half = MAX_TABLE_ROWS // 2
        rows[half:-half] = [[Text(f"({len(rows) - MAX_TABLE_ROWS} more)")]]
    titles = [*keys, "status", "loss", "steps", "seconds"]
    columns = (Column(Text(printable(title)), overflow="fold") for title in titles)
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    return table


def _rank(trial: TrialResult) -> tuple[bool, bool, float]:
    return trial.status not in SUCCESSFUL, math.isnan(trial.final_loss), trial.final_loss


def _table_row(trial: TrialResult, keys: list[str]) -> list[Text]:
    cells = [Text(printable(value)[:60]) for value in _setting_cells(trial, keys)]
    cells.append(Text(trial.status, "green" if trial.status in SUCCESSFUL else "red"))
    if record := trial.record:
        numbers = f"{trial.final_loss:.3g}", str(record["steps"]), f"{record['seconds']:.1f}"
        cells += map(Text, numbers)
    return cells


def printable(value: Any) -> str:
    """Return a value as text without control characters, which could steer a terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in str(value))
