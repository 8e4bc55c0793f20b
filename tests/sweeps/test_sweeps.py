"""Sweeps on this machine."""

import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import rendopt
from rendopt import InputError
from rendopt.sweeps import SweepResult, TrialResult, local, sweep
from rendopt.sweeps.folder import claim_and_lock
from rendopt.sweeps.local import cpu_count
from rendopt.sweeps.summary import terminal_table, write_csv, write_html

from ..browser import fits_its_window, needs_chromium, opened
from ..helpers import command, result_json, write, write_png
from ..sweep_case import HOLD, TRIANGLE, case, inject, is_gone, seen, started, summary, until

KERNEL = """
import pathlib, time, numba
from numba.extending import overload

def slow(): ...

@overload(slow)
def _slow():
    with open("compiled", "a") as file:
        file.write("x")
    time.sleep(1)
    return lambda: 1

@numba.njit(cache=True)
def kernel():
    return slow()

def together():
    while not (pathlib.Path("signs/seen0").exists() and pathlib.Path("signs/seen1").exists()):
        time.sleep(0.01)
    kernel()
"""


def statuses(result):
    return [trial.status for trial in result.trials]


def test_a_sweep_writes_its_summaries_and_runs_nothing_twice():
    line = ("sweep", case(), "sweep.seeds=2", "render.device=cpu", "--out", "o", "--workers", 1)
    done = command(*line)
    assert done.exit_code == 0
    assert "2 finished" in done.stdout
    assert [row["seed"] for row in summary("o")] == ["0", "1"]
    assert Path("o/summary.html").read_text("utf-8").count("data:image/jpeg") == 2
    assert "0 of 2 trials to run" in command(*line).stderr


@pytest.mark.slow
def test_failures_stay_alone_and_a_second_run_does_what_is_missing(monkeypatch):
    monkeypatch.syspath_prepend(write("lib/cold.py", KERNEL).parent.absolute())
    monkeypatch.setattr(local, "_gpus", lambda: ["30", "50"])
    file = case()
    write(file, file.read_text().replace("shape: box", "mesh: t.obj"))
    write("t.obj", TRIANGLE)
    for name in "abcde":
        write_png(f"{name}.png", (200, 50, 50))
    settings = [{"seed": k, "objects.a.texture": f"{name}.png"} for k, name in enumerate("abcde")]
    for seed in (0, 1):
        inject(seed, "import cold; cold.together()")
    faults = [inject(3, "1 / 0"), inject(4, "os.kill(os.getpid(), 9)")]
    first = sweep(file, sweep={"settings": settings}, progress=False)
    assert statuses(first) == ["finished"] * 3 + ["error"] * 2
    assert not first.ok
    assert "ZeroDivisionError" in first.trials[3].message
    assert "killed by signal 9" in summary(first.out)[4]["message"]
    workers = [seen(seed) for seed in range(5)]
    assert len({worker["pid"] for worker in workers}) == 2
    assert {worker["env"]["CUDA_VISIBLE_DEVICES"] for worker in workers} == {"30", "50"}
    assert {worker["threads"] for worker in workers} == {max(1, cpu_count() // 2)}
    assert all(is_gone(worker["pid"]) for worker in workers)
    assert Path("compiled").read_text() == "x"

    faults[0].write_text("os._exit(7)")
    faults[1].unlink()
    write_png("c.png", (0, 0, 255))
    second = sweep(file, sweep={"settings": settings}, workers=1, progress=False)
    assert second.out == first.out
    assert second.ran == 3
    assert statuses(second) == ["finished"] * 3 + ["error", "finished"]
    assert second.trials[3].message == "its worker exited with status 7"
    assert second.trials[:2] == first.trials[:2]
    (old,) = (first.out / "superseded").glob(f"{first.trials[2].out.name}*")
    assert result_json(old) == first.trials[2].record
    assert second.trials[2].record["loss"] != first.trials[2].record["loss"]
    row = summary(second.out)[2]
    assert row["seed"] == "2"
    assert float(row["result.loss.final"]) == second.trials[2].final_loss

    alone = rendopt.fit(file, "objects.a.texture=c.png", seed=2, out=False, progress=False)
    swept = np.load(second.trials[2].out / "parameters.npz")["a.translation"]
    assert swept == pytest.approx(alone.parameters["a.translation"].numpy(), abs=1e-5)
    fewer = sweep(file, sweep={"settings": settings[1:3]}, progress=False)
    assert fewer.ran == 0
    assert len(summary(fewer.out)) == 2
    assert first.trials[0].out.is_dir()


@pytest.mark.slow
def test_a_sweep_goes_on_after_ctrl_c_and_after_a_kill():
    line = ("sweep", case(), "sweep.seeds=3", "render.device=cpu", "--out", "o", "--workers", 1)
    hold = inject(1, HOLD)
    with started("rendopt", *line) as driver:
        worker = seen(1)["pid"]
        rival = command(*line)
        assert rival.exit_code == 2
        assert "another sweep is running" in rival.stderr
        driver.send_signal(signal.SIGINT)
        driver.wait(90)
    assert driver.returncode == 130
    assert is_gone(worker)
    assert "Run the same command again" in Path("log.txt").read_text()
    assert [row["status"] for row in summary("o")] == ["finished", "interrupted", "unfinished"]

    hold.rename("signs/do2")
    with started("rendopt", *line) as driver:
        worker = seen(2)["pid"]
        assert "torch" not in Path(f"/proc/{driver.pid}/maps").read_text()
        driver.kill()
        until(lambda: is_gone(worker), 10)

    Path("signs/do2").unlink()
    done = command(*line)
    assert done.exit_code == 0
    assert "1 of 3 trials to run" in done.stderr
    assert [row["status"] for row in summary("o")] == ["finished"] * 3
    assert done.stdout.count("finished") == 4


def test_a_folder_of_other_things_is_left_alone():
    notes = write("o/summary.csv", "mine")
    with pytest.raises(InputError, match="something other than a sweep"):
        sweep(case(), "sweep.seeds=1", out="o")
    assert list(Path("o").iterdir()) == [notes]
    assert notes.read_text() == "mine"


def test_a_sweeps_folder_takes_one_sweep_at_a_time():
    with claim_and_lock(Path("o")), pytest.raises(InputError, match="another sweep is running"):
        sweep(case(), "sweep.seeds=1", out="o")
    with claim_and_lock(Path("o")):
        pass


V1_QUOTA, V1_PERIOD = "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 6),
        ({"cpu.max": "max 100000"}, 6),
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "10000 100000"}, 1),
        ({"cpu.max": "6400000 100000"}, 6),
        ({"cpu.max": "100000 0"}, 6),
        ({V1_QUOTA: "-1", V1_PERIOD: "100000"}, 6),
        ({V1_QUOTA: "150000", V1_PERIOD: "50000"}, 3),
        ({V1_QUOTA: "150000"}, 6),
        ({"cpu.max": "", V1_QUOTA: "400000", V1_PERIOD: "100000"}, 4),
    ],
)
def test_the_core_count_obeys_the_affinity_and_a_cgroups_quota(files, cores, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(
        psutil.Process, "cpu_affinity", lambda _: [0, 1, 2, 8, 9, 10], raising=False
    )
    for name, text in files.items():
        write(f"cgroup/{name}", f"{text}\n")
    assert cpu_count(Path("cgroup")) == cores


@pytest.mark.parametrize(("reported", "cores"), [(32, 32), (None, 1)])
def test_without_an_affinity_as_on_macos_all_cores_count(reported, cores, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: reported)
    monkeypatch.delattr(psutil.Process, "cpu_affinity", raising=False)
    assert cpu_count(Path("cgroup")) == cores


def test_ray_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    done = command("sweep", case(), "sweep.seeds=1", "--ray", "auto")
    assert done.exit_code == 2
    assert "rendopt[ray]" in done.stderr


@pytest.mark.slow
@needs_chromium
def test_the_summary_of_500_trials():
    run = rendopt.fit(case(), out="o/trials/a #1", progress=False).out
    record = result_json(run)
    markup = "=</script><img id=x>[bold]"
    trials = [
        TrialResult(
            {"file": f"p{k}", "seed": k % 2},
            run,
            "finished",
            "",
            record | {"loss": {"final": 9 - k}},
        )
        for k in range(499)
    ]
    trials.append(TrialResult({"file": markup}, Path("o/trials/b"), "error", markup, {}))
    result = SweepResult(Path("o"), trials, 500, False)
    write_html(result)
    write_csv(result)
    assert summary("o")[-1]["file"] == summary("o")[-1]["message"] == f"'{markup}"
    assert terminal_table(result).row_count == 41
    assert Path("o/summary.html").stat().st_size < 20e6
    with opened(Path(shutil.copy("o/summary.html", "alone.html")), width=400) as page:
        first = page.locator("#trials td").first
        assert page.locator("#loss path").count() == page.locator("#cards img").count() == 499
        assert first.inner_text() == "p498"
        assert page.locator("#cards a").first.get_attribute("href").startswith("trials/a%20%231/")
        page.get_by_text("final loss").click()
        assert first.inner_text() == "p0"
        page.fill("#filter", "seed=1 p49")
        assert page.locator("#loss path").count() == page.locator("#cards img").count() == 5
        first.hover()
        assert page.locator("#loss path.picked").count() == 1
        page.fill("#filter", "error")
        assert first.inner_text() == markup
        assert page.locator("#x").count() == 0
        assert fits_its_window(page)
