"""A sweep of 32 small trials on all cores, against the ideal. The target is at most 1.15.

The ideal is the trials' time, one after another in a warm process on one core, over the number
of cores. The sweep's time is that of the whole command, from its start to its summary.

python -m benchmarks.sweep [key.path=value ...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rendopt.sweeps.local import cpu_count
from rendopt.sweeps.process import THREAD_LIMITS

TRIALS = 32
SCENE = Path(__file__).parents[1] / "scenes" / "teapot.yaml"
SMALL = ("views.width=256", "views.height=256", "render.device=cpu", "early_stop=false")


def one_by_one(folder: Path, overrides: list[str]) -> float:
    import rendopt

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])  # Or the reporter's thread would have a core to itself.
    rendopt.fit(SCENE, *overrides, out=folder / "warm", progress=False)
    start = time.perf_counter()
    for seed in range(TRIALS):
        rendopt.fit(SCENE, *overrides, out=folder / str(seed), progress=False, seed=seed)
    os.sched_setaffinity(0, cores)
    return time.perf_counter() - start


def main(*changes: str) -> None:
    overrides, cores, plain = [*SMALL, *changes], cpu_count(), dict(os.environ)
    os.environ.update({f"{name}_NUM_THREADS": "1" for name in THREAD_LIMITS})
    with tempfile.TemporaryDirectory() as scratch:
        serial = one_by_one(Path(scratch), overrides)
        command = ["sweep", SCENE, *overrides, f"sweep.seeds={TRIALS}", "--out", f"{scratch}/sweep"]
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "rendopt", *command], env=plain, check=True, capture_output=True
        )
        taken = time.perf_counter() - start
    ideal = serial / min(cores, TRIALS)
    print(f"{TRIALS} trials of {serial / TRIALS:.2f} s on {cores} cores")
    print(f"ideal {ideal:.1f} s, sweep {taken:.1f} s: {taken / ideal:.2f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
