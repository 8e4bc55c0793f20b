"""One whole step of a translation fit at 512x512, beside redner's, and memory over a long fit.

    RENDOPT_REDNER_PYTHON=... python -m benchmarks.step [TEXTURED_OBJ ...]

Both renderers get the same file, camera, start and loss, and each runs at its default quality.
Every step is at full size.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import rendopt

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
    results = [rendopt.fit(source, out=False, steps=100, **FULL_STEPS) for _ in range(5)]
    ours = float(np.median([result.seconds / result.steps for result in results]))
    print(f"{path}\n  rendopt {ours * 1e3:8.1f} ms   first loss {results[0].first_loss:.4f}")
    if (python := os.environ.get("RENDOPT_REDNER_PYTHON")) is None:
        print("  redner  absent: RENDOPT_REDNER_PYTHON is not set")
        return
    script = Path(__file__).with_name("redner_step.py")
    line = [python, script, path.resolve(), json.dumps(position), json.dumps(centre), "5"]
    theirs = json.loads(subprocess.check_output(line, text=True).splitlines()[-1])
    print(f"  redner  {theirs['seconds'] * 1e3:8.1f} ms   first loss {theirs['first_loss']:.4f}")
    print(f"  ratio   {theirs['seconds'] / ours:8.0f}")


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def memory() -> None:
    """Resident memory of a 2,000-step fit that writes its run folder. Linux only."""
    with tempfile.TemporaryDirectory() as out:
        settings = FULL_STEPS | {"out": out, "steps": 2000}
        fit = threading.Thread(
            target=rendopt.fit, args=[ROOT / "scenes" / "teapot.yaml"], kwargs=settings
        )
        table, samples = Path(out, "metrics.csv"), []
        fit.start()
        while fit.is_alive() and not Path(out, "progress", "final.png").exists():
            if table.exists():
                samples.append((table.read_bytes().count(b"\n") - 2, resident_megabytes()))
            time.sleep(0.02)
        fit.join()
    for first, last in ((20, 100), (900, 1100), (1800, 2000)):
        sizes = [size for step, size in samples if first <= step <= last]
        print(f"memory at steps {first} to {last}: median {np.median(sizes):.0f} MB")


if __name__ == "__main__":
    for name in sys.argv[1:] or [ROOT / "scenes" / "teapot" / "teapot.obj"]:
        compare(Path(name))
    memory()
