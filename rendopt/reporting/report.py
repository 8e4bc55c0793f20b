"""report.html: one page that shows a run, made from its folder alone. Nothing here needs torch."""

import json
from collections.abc import Iterator, Mapping
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from . import curves
from .templates import clipped, embedded, series, write_page

# Every part of the page has a limit, and together they stay under 20 MB.
FRAME_BYTES, MOST_FRAMES = 7_000_000, 60
PICTURE_BYTES, MOST_PICTURES = 800_000, 8
"""For each of the four kinds."""
MOST_TERMS, MOST_PARAMETERS, MOST_FACTS, MOST_ITEMS = 12, 48, 400, 24
CONFIG_LETTERS = 100_000

PICTURES = {
    "Overlay": "overlay/*.png",
    "Turntable": "turntable.gif",
    "Wireframe": "wireframe.png",
    "Texture coverage": "coverage/*.png",
}


def write_report(folder: str | Path, record: Mapping[str, Any] | None = None) -> Path:
    """Write the page for a run folder, whole or not, and return its path.

    Args:
        record: What result.json will hold, if that is yet to be written.
    """
    folder = Path(folder)
    if record is None:
        record = json.loads(_text(folder / "result.json") or "{}")
    metrics, frames, final = curves.read_metrics(folder), frames_of(folder), _final(folder)
    frames = _spread(frames, MOST_FRAMES)
    terms = list(metrics)[len(curves.METRICS) :][:MOST_TERMS]
    losses = dict(zip(metrics["step"].tolist(), metrics["loss"].tolist(), strict=True))
    data = {
        "panels": panels_of(frames[0]) if frames else None,
        "frames": [
            {"step": step, "loss": losses.get(step), "source": source}
            for frame, source in zip(frames, embedded(frames, FRAME_BYTES), strict=True)
            for step in [int(frame.stem) if frame.stem.isdigit() else None]
        ],
        "last": max(losses, default=0),
        "stages": _spread(curves.stage_starts(metrics), 100),
        "loss": [
            series(name, metrics["step"], metrics[name], 1200)
            for name in ["loss", *(terms if len(terms) > 1 else [])]
        ],
        "parameters": list(_traces(folder)),
    }
    return write_page(
        folder / "report.html",
        "report.html",
        name=folder.resolve().name,
        record=record,
        data=data,
        pictures=dict(_pictures(folder)),
        final=final,
        facts=list(islice(_facts(record, ""), MOST_FACTS + 1)),
        most_facts=MOST_FACTS,
        config=clipped(_text(folder / "config.yaml"), CONFIG_LETTERS),
    )


def frames_of(folder: Path) -> list[Path]:
    """The progress pictures in order, with the final one last."""
    numbered = (path for path in folder.glob("progress/*.png") if path.stem.isdecimal())
    return [*sorted(numbered, key=lambda path: int(path.stem)), *folder.glob("progress/final.png")]


def panels_of(frame: Path) -> dict[str, int]:
    """The layout that the reporter noted in a frame."""
    with Image.open(frame) as image:
        return dict(json.loads(image.info["panels"]))


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8") if path.exists() else ""


def _spread(items: list[Any], most: int) -> list[Any]:
    count = min(len(items), most)
    return [items[round(k)] for k in np.linspace(0, len(items) - 1, count)]


def _pictures(folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for title, pattern in PICTURES.items():
        if found := sorted(folder.glob(pattern)):
            paths = _spread(found, MOST_PICTURES)
            shown = zip((path.name for path in paths), embedded(paths, PICTURE_BYTES), strict=True)
            yield title, {"shown": list(shown), "count": len(found)}


def _traces(folder: Path) -> Iterator[dict[str, Any]]:
    """A chart for each parameter, and another for its angles."""
    charts: dict[tuple[str, bool], dict[str, list[tuple[float, float]]]] = {}
    for step, name, quantity, value in curves.read_rows(folder / "parameters.csv")[1:]:
        lines = charts.setdefault((name, "about" in quantity), {})
        lines.setdefault(quantity, []).append((float(step), float(value)))
    for (name, angles), lines in islice(charts.items(), MOST_PARAMETERS):
        tables = {quantity: np.array(points).T for quantity, points in lines.items()}
        yield {
            "title": clipped(name) + (", degrees" if angles else ""),
            "lines": [
                series(quantity, steps, np.unwrap(values, period=360) if angles else values, 200)
                for quantity, (steps, values) in islice(tables.items(), curves.MOST_SINGLE)
            ],
        }


def _final(folder: Path) -> list[tuple[str, str, str]]:
    """The name, shape and value of each parameter."""
    if not (path := folder / "parameters.npz").exists():
        return []
    rows = []
    with np.load(path, allow_pickle=False) as arrays:
        for name in arrays.files[:MOST_FACTS]:
            if (value := arrays[name]).size <= 16 and value.ndim <= 2:
                text = _shown(value.tolist())
            else:
                own = curves.summary(name, value) | {"min": value.min(), "max": value.max()}
                text = ",  ".join(f"{label} {number:.4g}" for label, number in own.items())
            rows.append(
                (clipped(name), " \N{MULTIPLICATION SIGN} ".join(map(str, value.shape)), text)
            )
    return rows


def _facts(value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Any JSON as rows of a dotted name and a text."""
    if isinstance(value, Mapping) or (isinstance(value, list) and not _is_matrix(value)):
        items = list(value.items() if isinstance(value, Mapping) else enumerate(value))
        most = MOST_ITEMS if name else len(items)
        # Short entries come first, so that a long one cannot crowd them out.
        for key, item in items[:most] if name else sorted(items, key=_is_long):
            yield from _facts(item, f"{name}.{key}" if name else str(key))
        if len(items) > most:
            yield clipped(name), f"and {len(items) - most} more, in result.json"
    elif value not in ("", []):
        yield clipped(name), clipped(_shown(value), 600)


def _is_long(item: tuple[Any, Any]) -> bool:
    return len(str(item[1])) > 2000


def _is_matrix(items: list[Any]) -> bool:
    rows = items if all(isinstance(item, list) for item in items) else [items]
    return len(rows) <= 4 and not any(isinstance(x, list | Mapping) for row in rows for x in row)


def _shown(value: Any) -> str:
    if not isinstance(value, list):
        return (
            f"{value:.6g}" if isinstance(value, float) else "none" if value is None else str(value)
        )
    if value and isinstance(value[0], list):
        cells = [[_shown(x) for x in row] for row in value]
        widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
        return "\n".join("  ".join(map(str.rjust, row, widths)) for row in cells)
    return ", ".join(map(_shown, value))
