"""Sweeps on this machine."""

import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from loky import cpu_count

import rendopt
from rendopt import InputError
from rendopt.sweeps import SweepResult, TrialResult, local, sweep
from rendopt.sweeps.page import write_summary_page
from rendopt.sweeps.summary import table, write_csv

from ..browser import fits_its_window, needs_chromium, opened
from ..helpers import command, result_json, write, write_png
from ..sweep_case import HOLD, TRIANGLE, case, is_gone, order, seen, started, summary, until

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
        order(seed, "import cold; cold.together()")
    faults = [order(3, "1 / 0"), order(4, "os.kill(os.getpid(), 9)")]
    first = sweep(file, sweep={"settings": settings}, progress=False)
    assert statuses(first) == ["finished"] * 3 + ["error"] * 2 and not first.ok
    assert "ZeroDivisionError" in first.trials[3].message
    assert "killed by signal 9" in summary(first.out)[4]["message"]
    workers = [seen(seed) for seed in range(5)]
    assert len({own["pid"] for own in workers}) == 2
    assert {own["env"]["CUDA_VISIBLE_DEVICES"] for own in workers} == {"30", "50"}
    assert {own["threads"] for own in workers} == {max(1, cpu_count() // 2)}
    assert all(is_gone(own["pid"]) for own in workers)
    assert Path("compiled").read_text() == "x"

    faults[0].write_text("os._exit(7)")
    faults[1].unlink()
    write_png("c.png", (0, 0, 255))
    second = sweep(file, sweep={"settings": settings}, workers=1, progress=False)
    assert (second.out, second.ran) == (first.out, 3)
    assert statuses(second) == ["finished"] * 3 + ["error", "finished"]
    assert second.trials[3].message == "its worker exited with status 7"
    assert second.trials[:2] == first.trials[:2]
    (old,) = (first.out / "superseded").glob(f"{first.trials[2].out.name}*")
    assert result_json(old) == first.trials[2].record
    assert second.trials[2].final_loss != first.trials[2].final_loss
    row = summary(second.out)[2]
    assert (row["seed"], float(row["result.loss.final"])) == ("2", second.trials[2].final_loss)

    alone = rendopt.fit(file, "objects.a.texture=c.png", seed=2, out=False, progress=False)
    swept = np.load(second.trials[2].out / "parameters.npz")["a.translation"]
    assert swept == pytest.approx(alone.parameters["a.translation"].numpy(), abs=1e-5)
    fewer = sweep(file, sweep={"settings": settings[1:3]}, progress=False)
    assert (fewer.ran, len(summary(fewer.out)), first.trials[0].out.is_dir()) == (0, 2, True)


def test_a_sweep_goes_on_after_ctrl_c_and_after_a_kill():
    line = ("sweep", case(), "sweep.seeds=3", "render.device=cpu", "--out", "o", "--workers", 1)
    hold = order(1, HOLD)
    with started("rendopt", *line) as driver:
        worker = seen(1)["pid"]
        rival = command(*line)
        assert (rival.exit_code, "another sweep is running" in rival.stderr) == (2, True)
        driver.send_signal(signal.SIGINT)
        driver.wait(90)
    assert driver.returncode == 130 and is_gone(worker)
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
    assert (done.exit_code, "1 of 3 trials to run" in done.stderr) == (0, True)
    assert [row["status"] for row in summary("o")] == ["finished"] * 3
    assert done.stdout.count("finished") == 4


def test_a_folder_of_other_things_is_left_alone():
    notes = write("o/summary.csv", "mine")
    with pytest.raises(InputError, match="something other than a sweep"):
        sweep(case(), "sweep.seeds=1", out="o")
    assert (list(Path("o").iterdir()), notes.read_text()) == ([notes], "mine")


def test_ray_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    done = command("sweep", case(), "sweep.seeds=1", "--ray", "auto")
    assert (done.exit_code, "rendopt[ray]" in done.stderr) == (2, True)


@needs_chromium
def test_the_summary_of_500_trials():
    run = rendopt.fit(case(), out="o/trials/a #1", progress=False).out
    record, markup = result_json(run), "=</script><img id=x>[bold]"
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
    write_summary_page(result := SweepResult(Path("o"), trials, 500, False))
    write_csv(result)
    assert summary("o")[-1]["file"] == summary("o")[-1]["message"] == f"'{markup}"
    assert table(result).row_count == 41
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
        assert (first.inner_text(), page.locator("#x").count()) == (markup, 0)
        assert fits_its_window(page)
