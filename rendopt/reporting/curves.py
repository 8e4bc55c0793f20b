"""The numbers of a run over its steps: as tables, and as a plot. Nothing here needs torch."""

import csv
import math
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

METRICS = ("step", "stage", "seconds", "loss")
TRACES = ("step", "parameter", "quantity", "value")
MOST_SINGLE = 8
"""A parameter of more numbers is summarised."""
TOTAL_COLOR, TERM_COLORS = "#1c3e8c", ("#e2a034", "#70a0d6", "#3f9d6b", "#c0506e", "#8d6bc4")


def append_rows(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("a", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        if not file.tell():
            table.writerow(map(_cell, header))
        table.writerows(map(_cell, row) for row in rows)


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    if not isinstance(value, str):
        return value
    text = value.encode(errors="replace").decode()
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def drop_rows(path: Path, first: int) -> None:
    """Cut a table off before step `first`, and before a line that was only partly written."""
    with path.open("a+b") as file:
        file.seek(kept := 0)
        for line in file:
            if not line.endswith(b"\n") or (kept and int(line.partition(b",")[0]) >= first):
                break
            kept += len(line)
        file.truncate(kept)


def read_rows(path: Path) -> list[list[str]]:
    """The whole lines of a table, with its header. None, if it is not there yet."""
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(line for line in file if line.endswith("\n")))


def read_metrics(folder: Path) -> dict[str, Any]:
    """Each column of metrics.csv as an array, with NaN where a stage lacks a term."""
    header, *rows = read_rows(folder / "metrics.csv") or [list(METRICS)]
    return {name: np.array([float(r[k] or "nan") for r in rows]) for k, name in enumerate(header)}


def thinned(steps: Any, values: Any, most: int) -> tuple[Any, Any]:
    """At most `most` points of a curve, among them its ends and the extremes of each stretch."""
    if len(steps) <= most:
        return steps, values
    kept = {0, len(steps) - 1}
    for stretch in np.array_split(np.arange(len(steps)), most // 2 - 1):
        real = stretch[np.isfinite(values[stretch])]
        own = values[real]
        kept |= {real[own.argmin()], real[own.argmax()]} if len(real) else {stretch[0]}
    return steps[sorted(kept)], values[sorted(kept)]


def summary(name: str, value: Any) -> dict[str, float]:
    """A few numbers that stand for a parameter's array, whatever its size."""
    value, kind = np.asarray(value, float), name.rpartition(".")[2]
    if kind in ("pose", "rotation") and value.shape[-2:] in ((3, 3), (4, 4)):
        m = value.reshape(-1, *value.shape[-2:])
        own = {axis: m[:, k, 3] for k, axis in enumerate("xyz")} if m.shape[-1] == 4 else {}
        lengths = np.linalg.norm(m[:, :3, :3], axis=1, keepdims=True)
        r = m[:, :3, :3] / np.maximum(lengths, 1e-30)
        angles = (
            np.arctan2(r[:, 2, 1], r[:, 2, 2]),
            np.arcsin(np.clip(-r[:, 2, 0], -1, 1)),
            np.arctan2(r[:, 1, 0], r[:, 0, 0]),
        )
        own |= {f"about {axis}": np.degrees(a) for axis, a in zip("xyz", angles, strict=True)}
        prefix = "mean " if len(m) > 1 else ""
        return {prefix + label: float(numbers.mean()) for label, numbers in own.items()}
    axes = "rgb" if kind in ("color", "vertex_colors", "texture", "intensity") else "xyz"
    if value.ndim < 2 and value.size <= MOST_SINGLE:
        labels = {1: ["value"], 3: list(axes)}.get(value.size) or map(str, range(value.size))
        return dict(zip(labels, value.ravel().tolist(), strict=True))
    columns = value.reshape(-1, 3).T if value.shape[-1] == 3 else [value]
    labels = [f"mean {axis}" for axis in axes] if len(columns) == 3 else ["mean"]
    means = {label: float(own.mean()) for label, own in zip(labels, columns, strict=True)}
    return means | {"rms": math.sqrt(np.square(value).mean())}


def stage_starts(metrics: dict[str, Any]) -> list[float]:
    """The steps that begin a stage. Step 0 belongs to none."""
    starts: list[float] = metrics["step"][2:][np.diff(metrics["stage"][1:]) != 0].tolist()
    return starts


def plot(folder: Path) -> None:
    """Draw loss.png from metrics.csv."""
    metrics, size, (left, top, right, bottom) = read_metrics(folder), (840, 480), (84, 44, 816, 420)
    steps, terms = metrics["step"], list(metrics)[len(METRICS) :]
    lines = [*zip(terms if len(terms) > 1 else [], cycle(TERM_COLORS)), ("loss", TOTAL_COLOR)]
    every = np.concatenate([metrics[name] for name, _ in lines])
    log = metrics["loss"].min() >= 0 and metrics["loss"].max() > 0

    def heights(values: Any) -> Any:
        return np.log10(np.where(values > 0, values, np.nan)) if log else values

    low, high = np.nanmin(heights(every)), np.nanmax(heights(every))
    low, high = (
        (math.floor(low), math.floor(high) + 1)
        if log
        else (low, high + (high == low) * max(1, abs(high)))
    )
    last = max(steps[-1], 1)

    def x(step: Any) -> Any:
        return left + (right - left) * step / last

    def y(height: Any) -> Any:
        return bottom - (bottom - top) * (height - low) / (high - low)

    page, font = Image.new("RGB", size, "white"), ImageFont.load_default(size=15)
    draw = ImageDraw.Draw(page)
    for tick in _ticks(low, high, whole=log):
        draw.line((left, y(tick), right, y(tick)), "#e4e4e4")
        label = f"1e{tick:.0f}" if log else f"{tick:.4g}"
        draw.text((left - 8, y(tick)), label, "#444", font, anchor="rm")
    for tick in _ticks(0, last, whole=True):
        draw.text((x(tick), bottom + 8), f"{tick:.0f}", "#444", font, anchor="mt")
    for start in stage_starts(metrics):
        for dash in range(top, bottom - 4, 9):
            draw.line((x(start - 0.5), dash, x(start - 0.5), dash + 4), "#aaa")
    draw.line((left, top, left, bottom, right, bottom), "#444")
    draw.text(((left + right) / 2, bottom + 32), "step", "#444", font, anchor="mt")
    for name, color in lines:
        own, values = thinned(steps, heights(metrics[name]), 2 * (right - left))
        _draw_curve(draw, np.stack([x(own), y(values)], axis=1), color, 3 if name == "loss" else 1)
    place = float(left)
    for name, color in lines[-1:] + lines[:-1]:
        draw.line((place, top / 2, place + 18, top / 2), color, 3)
        draw.text((place + 24, top / 2), name, "#222", font, anchor="lm")
        place += 44 + draw.textlength(name, font)
    page.save(folder / "loss.png", compress_level=1)


def _draw_curve(draw: ImageDraw.ImageDraw, points: Any, color: str, width: int) -> None:
    """It breaks at each NaN, and a point on its own is a dot."""
    for run in np.ma.clump_unmasked(np.ma.masked_invalid(points[:, 1])):
        if len(piece := points[run]) > 1:
            draw.line(piece.ravel().tolist(), color, width)
        else:
            draw.ellipse([*(piece[0] - width), *(piece[0] + width)], color)


def _ticks(low: float, high: float, whole: bool) -> list[float]:
    unit = 10.0 ** math.floor(math.log10((high - low) / 8))
    gap = next(k * unit for k in (1, 2, 5, 10) if (high - low) / (k * unit) <= 8)
    gap = max(gap, 1) if whole else gap
    return [k * gap for k in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
