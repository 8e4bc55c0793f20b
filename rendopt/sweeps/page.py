"""summary.html: the curves and final pictures of all trials, side by side."""

import math
from pathlib import Path
from typing import Any
from urllib.parse import quote

from PIL import Image

from ..reporting.curves import read_metrics
from ..reporting.report import panels_of
from ..reporting.templates import clipped, series, squeezed, write_page
from .summary import SweepResult, TrialResult, shown

PICTURE_BYTES, POINTS = 10_000_000, 100_000
"""Shared among the trials."""
THUMBNAIL = 480, 240


def write_summary_page(result: SweepResult) -> None:
    keys, count = result.keys, len(result.trials)
    data = {
        "keys": keys,
        "trials": [_described(trial, keys, count) for trial in result.trials],
    }
    name = result.out.resolve().name
    write_page(result.out / "summary.html", "sweep.html", name=name, result=result, data=data)


def _described(trial: TrialResult, keys: list[str], count: int) -> dict[str, Any]:
    settings = (shown(trial, key) for key in keys)
    own = {
        "settings": [clipped(value) if isinstance(value, str) else value for value in settings],
        "status": trial.status,
        "message": clipped(trial.message, 300),
        "loss": trial.final_loss if math.isfinite(trial.final_loss) else None,
        "steps": trial.record.get("steps"),
        "seconds": trial.record.get("seconds"),
    }
    if not trial.record:
        return own
    metrics, points = read_metrics(trial.out), min(max(POINTS // count, 8), 400)
    own["curve"] = series("", metrics["step"], metrics["loss"], points)
    if (trial.out / "report.html").exists():
        own["report"] = f"trials/{quote(trial.out.name)}/report.html"
    if (frame := trial.out / "progress" / "final.png").exists():
        own["picture"] = squeezed(_thumbnail(frame), max(PICTURE_BYTES // count, 2000))
    return own


def _thumbnail(frame: Path) -> Image.Image:
    """The first view's target and render."""
    gap, top, width, height = map(panels_of(frame).__getitem__, ("gap", "top", "width", "height"))
    with Image.open(frame) as sheet:
        both = sheet.crop((gap, top, 2 * (gap + width), top + height))
    both.thumbnail(THUMBNAIL, Image.Resampling.BOX)
    return both
