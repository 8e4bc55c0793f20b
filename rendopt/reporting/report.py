"""Writes report.html, a self-contained page made from a run folder alone. Imports no torch."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from . import curves
from .encoding import file_uris
from .files import read_json, read_rows
from .templates import chart_series, truncate, write_page

# Every part of the page has a limit, and together they keep it under 20 MB.
MAX_FRAMES, MAX_FRAME_BYTES = 60, 7_000_000
"""The limits on the progress frames, in all."""
MAX_IMAGES, MAX_IMAGE_BYTES = 8, 800_000
"""The limits on each of the `GALLERIES`."""
MAX_TERMS, MAX_STAGES, MAX_LOSS_POINTS = 12, 100, 1200
"""The limits on the loss chart's curves, on its stage markers, and on the points of a curve."""
MAX_CHARTS, MAX_CHART_POINTS = 48, 200
"""The limits on the parameters' charts, and on the points of a curve."""
MAX_ROWS, MAX_CHILDREN = 400, 24
"""The limits on the rows of a table, and on the entries of one list or mapping of result.json."""
MAX_CONFIG_LENGTH = 100_000
MAX_WARNINGS = 50

GALLERIES = {
    "Overlay": "overlay/*.png",
    "Turntable": "turntable.gif",
    "Wireframe": "wireframe.png",
    "Texture coverage": "coverage/*.png",
}


def write_report(folder: str | Path, record: Mapping[str, Any] | None = None) -> Path:
    """Write the page of a run folder, whether or not the run is complete, and return its path.

    Args:
        record: What result.json will hold, if that is yet to be written.
    """
    folder = Path(folder)
    record = record or read_json(folder / "result.json") or {}
    config = folder / "config.yaml"
    return write_page(
        folder / "report.html",
        "report.html",
        record=record,
        verdicts=list(islice(_verdicts(record), MAX_ROWS)),
        warnings=record.get("warnings", [])[:MAX_WARNINGS],
        data=_script_data(folder),
        galleries=list(_galleries(folder)),
        final=list(_final_values(folder / "parameters.npz")),
        facts=list(islice(_flatten(record, ""), MAX_ROWS + 1)),
        max_facts=MAX_ROWS,
        config=truncate(config.read_text("utf-8"), MAX_CONFIG_LENGTH) if config.exists() else "",
    )


def progress_frames(folder: Path) -> list[Path]:
    """Return a run's progress frames in the order of their steps, with final.png last."""
    numbered = (path for path in folder.glob("progress/*.png") if path.stem.isdecimal())
    return [*sorted(numbered, key=lambda path: int(path.stem)), *folder.glob("progress/final.png")]


def panel_layout(frame: Path) -> dict[str, int]:
    """Read where a progress frame's panels lie, as `pictures.sheet` recorded it."""
    with Image.open(frame) as image:
        return dict(json.loads(image.info["panels"]))


def _verdicts(record: Mapping[str, Any]) -> Iterator[tuple[str, str, float | None]]:
    """Yield the name, status and score of each object that has a status."""
    for name, entry in record.get("objects", {}).items():
        if "status" in entry:
            yield name, entry["status"], entry.get("score")


def _script_data(folder: Path) -> dict[str, Any]:
    """Return what report.js draws: the progress frames and the charts."""
    metrics = curves.read_metrics(folder)
    losses = dict(zip(metrics["step"].tolist(), metrics["loss"].tolist(), strict=True))
    names = ["loss", *curves.plotted_terms(metrics)[:MAX_TERMS]]
    paths = _evenly_spaced(progress_frames(folder), MAX_FRAMES)
    frames = []
    for path, uri in file_uris(paths, MAX_FRAME_BYTES):
        step = int(path.stem) if path.stem.isdigit() else None
        frames.append({"step": step, "loss": losses.get(step), "source": uri})
    return {
        "panels": panel_layout(paths[0]) if paths else None,
        "frames": frames,
        "last": max(losses, default=0),
        "stages": _evenly_spaced(curves.stage_starts(metrics), MAX_STAGES),
        "loss": [chart_series(n, metrics["step"], metrics[n], MAX_LOSS_POINTS) for n in names],
        "parameters": list(_parameter_charts(folder)),
    }


def _evenly_spaced(items: list[Any], max_count: int) -> list[Any]:
    return [items[round(k)] for k in np.linspace(0, len(items) - 1, min(len(items), max_count))]


def _galleries(folder: Path) -> Iterator[tuple[str, int, list[tuple[Path, str]]]]:
    """Yield each gallery's title, its number of files, and the embedded ones with their URIs."""
    for title, pattern in GALLERIES.items():
        if found := sorted(folder.glob(pattern)):
            paths = _evenly_spaced(found, MAX_IMAGES)
            yield title, len(found), list(file_uris(paths, MAX_IMAGE_BYTES))


def _parameter_charts(folder: Path) -> Iterator[dict[str, Any]]:
    """Yield a chart for each parameter in parameters.csv, and a second for its Euler angles."""
    charts: dict[tuple[str, bool], dict[str, list[tuple[float, float]]]] = {}
    for step, name, quantity, value in read_rows(folder / "parameters.csv")[1:]:
        chart = charts.setdefault((name, "about" in quantity), {})
        chart.setdefault(quantity, []).append((float(step), float(value)))
    for (name, is_angles), chart in islice(charts.items(), MAX_CHARTS):
        lines = []
        for quantity, points in islice(chart.items(), curves.MAX_COMPONENTS):
            steps, values = np.array(points).T
            values = np.unwrap(values, period=360) if is_angles else values
            lines.append(chart_series(quantity, steps, values, MAX_CHART_POINTS))
        yield {"title": truncate(name) + (", degrees" if is_angles else ""), "lines": lines}


def _final_values(path: Path) -> Iterator[tuple[str, tuple[int, ...], str]]:
    """Yield the name, shape and value of each array. One larger than a pose gives statistics."""
    if not path.exists():
        return
    with np.load(path, allow_pickle=False) as arrays:
        for name, value in islice(arrays.items(), MAX_ROWS):
            if value.size <= 16 and value.ndim <= 2:
                text = _format(value.tolist())
            else:
                numbers = curves.summarize(name, value) | {"min": value.min(), "max": value.max()}
                text = ",  ".join(f"{label} {number:.4g}" for label, number in numbers.items())
            yield truncate(name), value.shape, text


def _flatten(value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Flatten any JSON into rows of a dotted name and a text. The root's `name` is empty."""
    if isinstance(value, Mapping) or (isinstance(value, list) and not _is_small_array(value)):
        items = list(value.items() if isinstance(value, Mapping) else enumerate(value))
        if name:
            kept = items[:MAX_CHILDREN]
        else:  # Long entries go last, so that they cannot crowd out the short ones.
            kept = sorted(items, key=lambda item: len(str(item[1])) > 2000)
        for key, item in kept:
            yield from _flatten(item, f"{name}.{key}" if name else str(key))
        if len(items) > len(kept):
            yield truncate(name), f"and {len(items) - len(kept)} more, in result.json"
    elif value not in ("", []):
        yield truncate(name), truncate(_format(value), 600)


def _is_small_array(items: list[Any]) -> bool:
    """Return whether a list is a vector, or a matrix of up to four rows, and so fills one cell."""
    rows = items if all(isinstance(item, list) for item in items) else [items]
    return len(rows) <= 4 and not any(isinstance(x, list | Mapping) for row in rows for x in row)


def _format(value: Any) -> str:
    """Format a scalar, a vector, or a matrix with its columns aligned."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if not isinstance(value, list):
        return "none" if value is None else str(value)
    if value and isinstance(value[0], list):
        cells = [[_format(x) for x in row] for row in value]
        widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
        return "\n".join("  ".join(map(str.rjust, row, widths)) for row in cells)
    return ", ".join(map(_format, value))
