"""A fit's losses and parameters as curves over its steps, and the loss plot. Imports no torch."""

import math
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..scene.parameters import spec_at_start
from .files import read_rows

METRICS_COLUMNS = ("step", "stage", "seconds", "loss")
"""The first columns of metrics.csv. A column for each loss term follows them."""
PARAMETERS_COLUMNS = ("step", "parameter", "quantity", "value")
"""The columns of parameters.csv."""
MAX_COMPONENTS = 8
"""A longer vector is logged by its statistics, because a chart has only this many colours."""

TOTAL_COLOR = "#1c3e8c"
TERM_COLORS = ("#e2a034", "#70a0d6", "#3f9d6b", "#c0506e", "#8d6bc4")
MAX_TICK_INTERVALS = 8
"""An axis has at most this many intervals, so that its labels stay apart."""


def read_metrics(folder: Path) -> dict[str, Any]:
    """Read each column of a run's metrics.csv as an array, with NaN where a stage lacks a term."""
    header, *rows = read_rows(folder / "metrics.csv") or [list(METRICS_COLUMNS)]
    return {name: np.array([float(r[k] or "nan") for r in rows]) for k, name in enumerate(header)}


def plotted_terms(metrics: dict[str, Any]) -> list[str]:
    """Return the loss terms that get a curve. A single term gets none, as it equals the total."""
    terms = list(metrics)[len(METRICS_COLUMNS) :]
    return terms if len(terms) > 1 else []


def stage_starts(metrics: dict[str, Any]) -> Any:
    """Return the steps at which the stage changes. Step 0 belongs to no stage, and is ignored."""
    return metrics["step"][2:][np.diff(metrics["stage"][1:]) != 0].tolist()


def downsample(steps: Any, values: Any, max_points: int) -> tuple[Any, Any]:
    """Reduce a curve by min-max downsampling, which keeps its ends, its spikes and its NaN gaps."""
    if len(steps) <= max_points:
        return steps, values
    kept = {0, len(steps) - 1}
    for bucket in np.array_split(np.arange(len(steps)), max_points // 2 - 1):
        finite = np.ma.masked_invalid(values[bucket])
        kept |= {bucket[finite.argmin()], bucket[finite.argmax()]}
    return steps[sorted(kept)], values[sorted(kept)]


def summarize(name: str, value: Any) -> dict[str, float]:
    """Reduce a parameter's array, of any size, to a few labelled numbers.

    A pose or rotation matrix gives its translation and Euler angles, a short vector its
    components, and anything else its means and its RMS. `name` is the parameter's dotted name.
    """
    value = np.asarray(value, float)
    spec = spec_at_start(name)
    if spec and spec.chart and value.shape[-2:] in ((3, 3), (4, 4)):
        return _summarize_transforms(value.reshape(-1, *value.shape[-2:]))
    axes = spec.components if spec else "xyz"
    if value.ndim < 2 and value.size <= MAX_COMPONENTS:
        labels = {1: ["value"], 3: list(axes)}.get(value.size) or map(str, range(value.size))
        return dict(zip(labels, value.ravel().tolist(), strict=True))
    rms = {"rms": math.sqrt(np.square(value).mean())}
    if value.shape[-1] != 3:
        return {"mean": value.mean()} | rms
    return {f"mean {axis}": value[..., k].ravel().mean() for k, axis in enumerate(axes)} | rms


def _summarize_transforms(matrices: Any) -> dict[str, float]:
    """Average the translations and the Euler angles of (n, 4, 4) or (n, 3, 3) matrices.

    The angles are in degrees, for R = Rz Ry Rx, once the scale is divided out.
    """
    has_translation = matrices.shape[-1] == 4
    numbers = {axis: matrices[:, k, 3] for k, axis in enumerate("xyz") if has_translation}
    scales = np.linalg.norm(matrices[:, :3, :3], axis=1, keepdims=True)
    rotations = matrices[:, :3, :3] / np.maximum(scales, 1e-30)
    numbers["about x"] = np.degrees(np.arctan2(rotations[:, 2, 1], rotations[:, 2, 2]))
    numbers["about y"] = np.degrees(np.arcsin(np.clip(-rotations[:, 2, 0], -1, 1)))
    numbers["about z"] = np.degrees(np.arctan2(rotations[:, 1, 0], rotations[:, 0, 0]))
    prefix = "mean " if len(matrices) > 1 else ""
    return {prefix + label: column.mean() for label, column in numbers.items()}


def plot_loss(metrics: dict[str, Any], size: tuple[int, int] = (840, 480)) -> Image.Image:
    """Plot the loss and its terms against the step, with a dashed line where a stage begins.

    The y axis is logarithmic unless the loss is ever negative, or always zero.

    Args:
        metrics: Columns as `read_metrics` returns them, with at least one row.
        size: The image's width and height, in pixels.
    """
    terms = dict(zip(plotted_terms(metrics), cycle(TERM_COLORS)))
    colors = {"loss": TOTAL_COLOR} | terms
    heights = np.stack([metrics[name] for name in colors])
    low, high = np.nanmin(heights), np.nanmax(heights)
    if log := metrics["loss"].min() >= 0 and metrics["loss"].max() > 0:
        heights = np.log10(np.where(heights > 0, heights, np.nan))
        low, high = math.floor(np.nanmin(heights)), math.floor(np.nanmax(heights)) + 1
    elif low == high:
        high += max(1, abs(high))
    last_step = max(metrics["step"][-1], 1)
    left, top, right, bottom = 84, 44, size[0] - 24, size[1] - 60  # The margins hold the labels.
    x = partial(np.interp, xp=(0, last_step), fp=(left, right))
    y = partial(np.interp, xp=(low, high), fp=(bottom, top))

    image = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(image)
    draw.font = ImageFont.load_default(size=15)
    for tick in _ticks(low, high, integers=log):
        draw.line((left, y(tick), right, y(tick)), "#e4e4e4")
        label = f"1e{tick:.0f}" if log else f"{tick:.4g}"
        draw.text((left - 8, y(tick)), label, "#444", anchor="rm")
    for tick in _ticks(0, last_step, integers=True):
        draw.text((x(tick), bottom + 8), f"{tick:.0f}", "#444", anchor="mt")
    for start in stage_starts(metrics):
        for dash in range(top, bottom - 4, 9):
            draw.line((x(start - 0.5), dash, x(start - 0.5), dash + 4), "#aaa")
    draw.line((left, top, left, bottom, right, bottom), "#444")
    draw.text(((left + right) / 2, bottom + 32), "step", "#444", anchor="mt")
    for name, curve in reversed(list(zip(colors, heights, strict=True))):  # The total goes on top.
        steps, values = downsample(metrics["step"], curve, 2 * (right - left))
        _draw_curve(draw, np.c_[x(steps), y(values)], colors[name], 3 if name == "loss" else 1)
    legend_x = float(left)
    for name, color in colors.items():
        draw.line((legend_x, top / 2, legend_x + 18, top / 2), color, 3)
        draw.text((legend_x + 24, top / 2), name, "#222", anchor="lm")
        legend_x += 44 + draw.textlength(name)
    return image


def _draw_curve(draw: ImageDraw.ImageDraw, points: Any, color: str, width: int) -> None:
    """Draw (n, 2) pixel positions as a line that breaks at each NaN. A lone point is a dot."""
    for span in np.ma.clump_unmasked(np.ma.masked_invalid(points[:, 1])):
        if len(piece := points[span]) > 1:
            draw.line(piece.ravel().tolist(), color, width)
        else:
            draw.ellipse([*(piece[0] - width), *(piece[0] + width)], color)


def _ticks(low: float, high: float, integers: bool) -> list[float]:
    """Return the ticks of an axis, spaced by 1, 2 or 5 times a power of ten."""
    min_spacing = max((high - low) / MAX_TICK_INTERVALS, 1 if integers else 0)
    decade = 10.0 ** math.floor(math.log10(min_spacing))
    spacing = next((k * decade for k in (1, 2, 5) if k * decade >= min_spacing), 10 * decade)
    return [k * spacing for k in range(math.ceil(low / spacing), math.floor(high / spacing) + 1)]
