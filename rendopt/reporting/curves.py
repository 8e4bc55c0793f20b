"""The loss of every step, as a table and as a plot."""

import csv
from itertools import cycle
from pathlib import Path

from ..fitting.records import Step

TERM_COLORS = ("#e2a034", "#70a0d6", "#3f9d6b", "#c0506e")


def append_rows(path: Path, steps: list[Step], terms: list[str]) -> None:
    """A term that a stage does not have is left empty."""
    with path.open("a", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        for step in steps:
            if step.index == 0:
                table.writerow(["step", "stage", "seconds", "loss", *terms])
            table.writerow(
                [
                    step.index,
                    step.stage,
                    f"{step.seconds:.4f}",
                    step.loss,
                    *map(step.terms.get, terms),
                ]
            )


def plot(table: Path, path: Path) -> None:
    # A bare Figure belongs to no window and no registry, so it is safe off the main thread.
    from matplotlib.figure import Figure

    with table.open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    columns = {name: [float(row[k] or "nan") for row in rows] for k, name in enumerate(header)}
    steps, stages, terms = columns["step"], columns["stage"], header[4:]
    figure = Figure(figsize=(7, 4), dpi=120)
    axes = figure.add_axes((0.11, 0.13, 0.86, 0.82), xlabel="step", ylabel="loss")
    axes.plot(steps, columns["loss"], color="#1c3e8c", linewidth=2, label="total", zorder=3)
    for name, color in zip(terms if len(terms) > 1 else [], cycle(TERM_COLORS), strict=False):
        axes.plot(steps, columns[name], color=color, linewidth=1, label=name)
    for k in range(2, len(steps)):
        if stages[k] != stages[k - 1]:
            label = None if "next stage" in axes.get_legend_handles_labels()[1] else "next stage"
            axes.axvline(steps[k] - 0.5, color="0.6", linewidth=0.8, linestyle="--", label=label)
    if min(columns["loss"]) >= 0 and max(columns["loss"]) > 0:
        axes.set_yscale("log", nonpositive="mask")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path)
