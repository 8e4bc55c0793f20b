"""Runs that are cut off go on to the very same result, and folders open again."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import rendopt
from rendopt import FitError, InputError, load_result, resume
from rendopt.runs import checkpoints

from .. import lump, photos
from ..helpers import PER_VERTEX, ROOT, TEAPOT_SCENE, command, result_json, write, write_png

SMALL = {"orbit": 4, "width": 40, "height": 40}
BALL = {"a": {"shape": "sphere"}}
LIT = {
    "lights": {"sun": {"type": "directional", "direction": [1, -1, 1]}},
    "render": {"shading": "lit"},
}


def jitter(rendering, scene):
    return (rendering.color * torch.rand_like(rendering.color)).mean() * 1e-3


def sequence():
    for k in range(3):
        photos.photograph({"pot": photos.placed(photos.pose((-150, 35 + 20 * k, 8)))}, f"f{k}")
    return photos.source([{"camera": photos.CAMERA, "mask": "f*-pot.png"}]) | {"steps": 14}


def photo():
    lump.shoot("clutter", hidden_from=78)
    parameters = {"it.translation": {"init": 0.1}, "it.vertex_translation": {}}
    return lump.lump_fit(["image", "depth"], parameters) | {"align": True, "steps": 40}


CASES = {
    "translation": lambda: {"extends": TEAPOT_SCENE, "views": SMALL, "steps": 40},
    "batches": lambda: {"extends": PER_VERTEX, "views": SMALL, "batch": 3, "steps": 30},
    "stages": lambda: (
        LIT
        | {
            "objects": BALL,
            "views": SMALL,
            "parameters": {
                "a.pose": {},
                "a.texture": {"init": np.full((9, 9, 3), 0.2)},
                "sun.intensity": {"init": 2},
            },
            "stages": [
                {"parameters": ["a.pose", "sun.intensity"], "steps": 14},
                {
                    "losses": {
                        "color": 1,
                        "distance": 0.1,
                        "jitter": "tests.runs.test_resume:jitter",
                    },
                    "steps": 16,
                },
            ],
        }
    ),
    "objects": lambda: {
        "objects": {f"o{k}": {"shape": "box", "translation": [2 * k, 0, 0]} for k in range(4)},
        "views": SMALL,
        "parameters": {f"o{k}.translation": {"init": [2 * k, 0.3, 0]} for k in range(4)},
        "steps": 30,
    },
    "photo": photo,
    "sequence": sequence,
    "remeshing": lambda: {
        "extends": ROOT / "configs" / "photographs.yaml",
        "views": SMALL | {"orbit": 6},
        "parameters": {"it.vertex_translation": {"max_vertices": 300}},
        "bake": {"size": 32},
        "steps": 30,
    },
    "polishing": lambda: {
        "extends": ROOT / "scenes" / "shape.yaml",
        "views": SMALL,
        "steps": 60,
        "stages": [{"steps": 25}, {"polish": True}],
    },
}
QUICK_CASES = ("translation", "objects")
"""The other kinds of run are resumed in the quick set too, from stored folders."""


class Cut:
    def __init__(self, step, error=KeyboardInterrupt):
        self.step, self.error = step, error

    def observe(self, step):
        time.sleep(0.01 * (step.index == self.step - 2))  # So that a checkpoint is due again.
        if step.index == self.step:
            raise self.error


@pytest.fixture
def frequent_checkpoints(monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "COST_RATIO", 0)


def reproducible_contents(out):
    """Everything in a run folder that does not depend on the wall clock."""
    result = load_result(out)
    files = {p.relative_to(out).as_posix(): p for p in Path(out).rglob("[!.]*") if p.is_file()}
    timed = ("result.json", "report.html", "metrics.csv", "checkpoint.pt", "bop.csv")
    return (
        {name: path.read_bytes() for name, path in files.items() if name not in timed},
        {name: column.tobytes() for name, column in result.metrics.items() if name != "seconds"},
        (result.status, result.steps, result.first_loss, result.final_loss, sorted(files)),
        result.record["objects"],
    )


@pytest.mark.parametrize(
    "case",
    [case if case in QUICK_CASES else pytest.param(case, marks=pytest.mark.slow) for case in CASES],
)
def test_an_interrupted_run_ends_bit_for_bit_as_an_unbroken_one(case, frequent_checkpoints):
    source = CASES[case]()
    steps = rendopt.fit(source, out="whole", progress=False).steps
    cuts = [steps // 5, steps // 2, steps - 3]
    result = rendopt.fit(source, out="cut", progress=False, observers=[Cut(cuts[0])])
    for cut in cuts[1:]:
        assert result.status == result_json("cut")["status"] == "interrupted"
        result = resume("cut", progress=False, observers=[Cut(cut)])
    seen = []
    resume("cut", progress=False, observers=[type("Log", (), {"observe": seen.append})])
    assert seen[0].index > steps // 5, "it went on from a checkpoint"
    assert reproducible_contents("cut") == reproducible_contents("whole")


def start(*arguments):
    line = [sys.executable, "-m", "rendopt", *map(str, arguments)]
    return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="it sends signals")
def test_a_run_survives_signals_at_random_moments():
    settings = (
        "views={orbit: 3, width: 96, height: 96}",
        "steps=500",
        "early_stop=false",
        "render.device=cpu",
    )
    rendopt.fit(PER_VERTEX, *settings, out="whole", progress=False)
    process = start("fit", PER_VERTEX, *settings, "--out", "cut")
    moments = random.Random(0)
    table = Path("cut/metrics.csv")
    for how in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        began = time.time_ns()
        wait_for(lambda t=began: table.exists() and table.stat().st_mtime_ns > t, process)
        with pytest.raises(InputError, match="another rendopt is still working"):
            resume("cut")
        time.sleep(moments.uniform(0.1, 1.2))
        process.send_signal(how)
        errors = process.communicate()[1]
        if how == signal.SIGTERM:
            assert process.returncode == 130
            assert "rendopt resume cut" in errors
            assert result_json("cut")["status"] == "interrupted"
        process = start("resume", "cut")
    assert process.communicate()[0].split()[0] == "Finished"
    assert process.returncode == 0
    assert reproducible_contents("cut") == reproducible_contents("whole")


def test_a_full_disk_leaves_the_last_checkpoint_whole(frequent_checkpoints, monkeypatch):
    source = CASES["translation"]()
    sync = os.fsync
    calls = []

    def filling(file):
        if len(calls) >= 6:
            raise OSError(errno.ENOSPC, "No space left on device")
        calls.append(sync(file))

    rendopt.fit(source, out="whole", progress=False)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling)
        with pytest.raises(FitError, match=r"No space left.*rendopt resume cut"):
            rendopt.fit(source, out="cut", progress=False)
    assert not list(Path("cut").glob(".*partial"))
    assert command("resume", "cut").exit_code == 0
    assert reproducible_contents("cut") == reproducible_contents("whole")


@pytest.mark.slow
def test_a_run_without_a_checkpoint_starts_again():
    source = CASES["translation"]()
    rendopt.fit(source, out="whole", progress=False)
    Path("cut").mkdir()
    for name in ("config.yaml", "inputs.json"):
        shutil.copy(f"whole/{name}", "cut")
    with pytest.raises(InputError, match="no result yet"):
        load_result("cut")
    resume("cut", progress=False)
    assert reproducible_contents("cut") == reproducible_contents("whole")


@pytest.mark.parametrize("changed", ["a.obj", "a.mtl", "a.png"])
def test_a_changed_input_is_noticed(changed):
    write("a.obj", "mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nvt 0 0\nf 1/1 2/1 3/1\n")
    write("a.mtl", "newmtl m\nmap_Kd a.png\n")
    write_png("a.png", (9, 99, 199))
    source = {
        "objects": {"a": {"mesh": "a.obj"}},
        "views": SMALL,
        "parameters": {"a.scale": {"init": 1.1}},
    }
    rendopt.fit(source, out="run", progress=False, observers=[Cut(2)])
    before = Path(changed).read_bytes()
    Path(changed).write_bytes(before + b"\n")
    done = command("resume", "run")
    assert done.exit_code == 2
    assert f"{changed} has changed" in done.stderr
    assert result_json("run")["status"] == "interrupted"
    Path(changed).write_bytes(before)
    assert command("resume", "run").exit_code == 0


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


def test_nothing_in_a_folder_is_unpickled():
    rendopt.fit(CASES["translation"](), out="run", progress=False, observers=[Cut(2)])
    torch.save({"format": 2, "solver": Payload()}, "run/checkpoint.pt")
    with pytest.raises(InputError, match="more than tensors and plain data"):
        resume("run")
    np.savez("run/parameters.npz", a=np.array([Payload()]))
    with pytest.raises(InputError, match=r"parameters\.npz"):
        load_result("run")
    write("run/config.yaml", "objects: !!python/object/apply:pathlib.Path.touch [ran]")
    write("run/result.json", json.dumps({"format": 3}))
    with pytest.raises(InputError, match="needs a later version"):
        load_result("run")
    Path("run/result.json").unlink()
    with pytest.raises(InputError, match="not valid YAML"):
        resume("run")
    assert not Path("ran").exists()


def test_a_whole_run_is_left_alone():
    first = rendopt.fit(CASES["translation"](), out="run", progress=False)
    stamp = Path("run/result.json").stat().st_mtime_ns
    assert resume("run").final_loss == first.final_loss
    assert Path("run/result.json").stat().st_mtime_ns == stamp
    assert "not the folder of a fit" in command("resume", ".").stderr


def test_a_lack_of_memory_says_what_to_lower():
    error = torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
    result = rendopt.fit(
        CASES["translation"](), out="run", progress=False, observers=[Cut(5, error)]
    )
    assert result.status == "failed"
    assert result.final_loss < result.first_loss
    assert "fewer views at a time with `batch`" in result_json("run")["message"]
