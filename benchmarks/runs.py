"""What surrounds a fit: starting up, reporting, a long run, and being killed. Linux only.

python -m benchmarks.runs [start] [reporting] [long] [kills] [loading]
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import torch
import trimesh

import rendopt

ROOT = Path(__file__).parents[1]
TEAPOT, PER_VERTEX = ROOT / "scenes" / "teapot.yaml", ROOT / "configs" / "teapot_per_vertex.yaml"
RENDOPT = sys.executable, "-m", "rendopt"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def seconds(work, *arguments, **options):
    begun = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - begun


def start(folder):
    def timed(*line, **options):
        return seconds(subprocess.run, line, check=False, **QUIET, **options)

    def fit(**options):
        return timed(*RENDOPT, "fit", TEAPOT, "--out", tempfile.mkdtemp(dir=folder), **options)

    own_cache = {"env": os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}}
    cold = fit(**own_cache)
    pairs = [(timed(sys.executable, "-c", "import torch"), fit(**own_cache)) for _ in range(5)]
    plain, warm = np.median(pairs, axis=0)
    print(f"import torch {plain:.2f} s; --help {timed(*RENDOPT, '--help'):.2f} s;", end=" ")
    print(f"a config error {timed(*RENDOPT, 'fit', TEAPOT, 'step=1'):.2f} s")
    for name, taken in (("a warm fit", warm), ("the first fit", cold)):
        print(f"{name}: {taken:.2f} s, {taken / plain:.1f} times the import")


def reporting(folder):
    for file, repeats in ((TEAPOT, 7), (PER_VERTEX, 3)):
        rows = []
        for out in [False, True] * (repeats + 1):
            begun = time.perf_counter()
            result = rendopt.fit(file, out=out and tempfile.mkdtemp(dir=folder), progress=False)
            rows.append((result.seconds, time.perf_counter() - begun))
        bare, full = np.median(np.reshape(rows, (-1, 2, 2))[1:], axis=0)
        print(
            f"{file.name}: reporting and checkpoints add {full[0] / bare[0] - 1:.0%} to a loop of "
            f"{bare[0]:.1f} s; with results, {full[1] / bare[1] - 1:.0%} to {bare[1]:.1f} s"
        )


def long(folder):
    sizes = {}

    def observe(step):
        if step.index % 100 == 0:
            sizes[step.index] = psutil.Process().memory_info().rss / 1e6

    watch = type("Watch", (), {"observe": observe})
    rendopt.fit(
        TEAPOT,
        steps=10_000,
        early_stop=False,
        out=folder / "long",
        progress=False,
        observers=[watch],
    )
    print("MB at step", ", ".join(f"{k}: {sizes[k]:.0f}" for k in (100, 1000, 5000, 6000, 10_000)))
    print(f"report.html: {(folder / 'long' / 'report.html').stat().st_size / 1e6:.1f} MB")


def written_since(out, moment):
    files = [out / name for name in ("config.yaml", "metrics.csv")]
    return any(
        path.exists() and path.stat().st_size and path.stat().st_mtime_ns > moment for path in files
    )


def kills(folder, count=50):
    """Each process is killed at a random moment after it begins to write, and the next resumes."""
    moments, killed, same, runs = random.Random(0), 0, 0, 0
    line = [
        *RENDOPT,
        "fit",
        PER_VERTEX,
        "views={orbit: 4, width: 128, height: 128}",
        "batch=3",
        "steps=700",
    ]
    subprocess.run([*line, "--out", folder / "whole"], check=True, **QUIET)
    whole = rendopt.load_result(folder / "whole")
    while killed < count:
        out, runs = folder / str(runs), runs + 1
        process = subprocess.Popen([*line, "--out", out], **QUIET)
        while True:
            begun = time.time_ns()
            while process.poll() is None and not written_since(out, begun):
                time.sleep(0.01)
            try:
                process.wait(moments.uniform(0, 2.5) if killed < count else None)
                break
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            killed, process = killed + 1, subprocess.Popen([*RENDOPT, "resume", out], **QUIET)
        result = rendopt.load_result(out)
        same += all(map(torch.equal, result.parameters.values(), whole.parameters.values())) and (
            np.array_equal(result.metrics["loss"], whole.metrics["loss"])
        )
    print(f"{killed} kills over {runs} runs: {same} ended bit for bit as the unbroken one")


def loading(folder):
    trimesh.creation.uv_sphere(count=(500, 500)).export(path := folder / "large.obj")
    faces = len(rendopt.load_mesh(path).faces)
    ours, theirs = (
        min(seconds(load, path) for _ in range(3)) for load in (rendopt.load_mesh, trimesh.load)
    )
    print(f"an OBJ of {faces:,} triangles: rendopt {ours:.2f} s, trimesh {theirs:.2f} s")


if __name__ == "__main__":
    for part in (start, reporting, long, kills, loading):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
