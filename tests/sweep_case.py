"""A tiny sweep, whose custom loss records where it runs and can be made to misbehave."""

import csv
import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from .helpers import write

SPY = """
import json, os, pathlib, time, torch

signs = pathlib.Path({signs!r})

def loss(rendering, scene):
    seed = scene.settings.seed
    seen = dict(pid=os.getpid(), threads=torch.get_num_threads(), env=dict(
        (name, os.environ.get(name)) for name in ("CUDA_VISIBLE_DEVICES", "TEST_NODE")))
    (signs / f"new{{os.getpid()}}").write_text(json.dumps(seen))
    (signs / f"new{{os.getpid()}}").replace(signs / f"seen{{seed}}")
    print("a line that is no reply")
    if (injected := signs / f"do{{seed}}").exists():
        exec(injected.read_text())
    return rendering.mask.mean() * 0
"""
HOLD = "while injected.exists(): time.sleep(0.02)"
TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 1\nvt 0 0\nf 1/1 2/1 3/1\n"
CASE = """
objects: {a: {shape: box, scale: 0.5}}
views: {width: 24, height: 24}
parameters: {a.translation: {init: [0.03, 0, 0]}}
losses: {color: 1, mask: 1, spy: "spy.py:loss"}
steps: 4
"""


def case(folder="."):
    """Write the experiment and its custom loss into a folder, and return the YAML file."""
    Path("signs").mkdir()
    write(f"{folder}/spy.py", SPY.format(signs=str(Path("signs").absolute())))
    return write(f"{folder}/case.yaml", CASE)


def inject(seed, code):
    """Make the trial with this seed run `code` in its loss, for as long as the file exists."""
    return write(f"signs/do{seed}", code)


def seen(seed):
    """Wait for the trial with this seed to begin, and return its pid, threads and environment."""
    until(Path(f"signs/seen{seed}").exists)
    return json.loads(Path(f"signs/seen{seed}").read_text())


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def summary(folder):
    with Path(folder, "summary.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def kill_tree(pid):
    root = psutil.Process(pid)
    for member in [root, *root.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            member.kill()


@contextmanager
def started(module, *arguments, log="log.txt", **options):
    """Run `python -m module`, and kill it and its descendants if it outlives the context."""
    with Path(log).open("w") as file:
        command = [sys.executable, "-m", module, *map(str, arguments)]
        process = subprocess.Popen(command, stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_tree(process.pid)
        process.wait()
