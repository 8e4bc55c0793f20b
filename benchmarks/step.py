"""One whole step of a translation fit at 512x512, beside redner's.

    python -m benchmarks.step [TEXTURED_OBJ ...]

Both renderers get the same file, camera, start and loss, and each runs at its default quality.
Every step is at full size.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

import rendopt
from rendopt.rendering.redner import environment
from rendopt.rendering.redner.bridge import BRIDGE

ROOT = Path(__file__).parents[1]
FULL_STEPS = {"coarse_to_fine": False, "early_stop": False, "progress": False}


def compare(path: Path) -> None:
    low, high = rendopt.load_mesh(path).bounds
    centre = ((low + high) / 2).tolist()
    # The mesh spans the whole frame, as with redner's automatic placement.
    distance = float((high - low)[:2].max()) / (2 * np.tan(np.radians(22.5)))
    position = [*centre[:2], float(low[2]) - distance]
    source = {
        "objects": {"a": {"mesh": path}},
        "views": [{"camera": {"position": position, "look_at": centre}}],
        "parameters": {"a.translation": {"init": [10, -10, 10]}},
        "render": {"device": "cpu"},
    }

    def fit_step() -> tuple[float, float]:
        fits = [rendopt.fit(source, out=False, steps=100, **FULL_STEPS) for _ in range(5)]
        return float(np.median([fit.seconds / fit.steps for fit in fits])), fits[0].first_loss

    def script_step(
        python: str | Path, module: str, render: str, steps: int
    ) -> tuple[float, float]:
        script, camera = (
            Path(__file__).with_name("redner_step.py"),
            map(json.dumps, (position, centre)),
        )
        line = [python, script, module, path.resolve(), *camera, render, str(steps)]
        answer = json.loads(subprocess.check_output(line, text=True).splitlines()[-1])
        return answer["seconds"], answer["first_loss"]

    def row(name: str, ours: tuple[float, float], render: str) -> None:
        text = f"  {name:<34}{ours[0] * 1e3:9.1f}"
        if real is not None:
            theirs = script_step(real, "pyredner", render, 7)
            text += f"{theirs[0] * 1e3:9.1f}{theirs[0] / ours[0]:9.2f}{ours[1] / theirs[1]:12.4f}"
        print(text, flush=True)

    try:
        real = environment.interpreter()
    except rendopt.InputError as error:
        real = None
        print(f"redner is absent: {error}")
    print(f"{path}\n  {'ms a step':<34}{'rendopt':>9}{'redner':>9}{'ratio':>9}{'loss ratio':>12}")
    row("rendopt.fit", fit_step(), "albedo")
    for render in ("albedo", "deferred", "g_buffer"):
        row(
            f"pyredner.render_{render}",
            script_step(sys.executable, "rendopt.pyredner", render, 100),
            render,
        )
    if real is not None:
        bridge(rendopt.load_scene(source, "render.renderer=redner"))


def bridge(scene: rendopt.Scene) -> None:
    """What a whole step on the redner renderer takes beyond the time inside redner itself."""
    target, shift = rendopt.render(scene).color, scene.leaf("a.translation", [10, -10, 10])
    optimizer, worker = torch.optim.Adam([shift]), BRIDGE.worker()
    start, before = time.perf_counter(), worker.seconds
    for _ in range(5):
        optimizer.zero_grad()
        (rendopt.render(scene).color - target).square().mean().backward()
        optimizer.step()
    whole, inside = time.perf_counter() - start, worker.seconds - before
    print(f"  the bridge adds {whole / inside - 1:.1%} to redner's {inside / 5 * 1e3:.0f} ms")


if __name__ == "__main__":
    for name in sys.argv[1:] or [ROOT / "scenes" / "teapot" / "teapot.obj"]:
        compare(Path(name))
