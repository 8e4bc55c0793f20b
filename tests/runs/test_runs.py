"""The commands, and the run folders that they write."""

import csv
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import torch
import yaml

import rendopt
from rendopt import InputError, load_mesh, load_scene
from rendopt.objectives.objective import ViewSampler, pyramid
from rendopt.runs import folder
from rendopt.runs.job import prepare

from ..helpers import PER_VERTEX, TEAPOT_MESH, TEAPOT_SCENE, command, noise, result_json, write

TINY = ("views.width=64", "views.height=48", "render.device=cpu")


def tiny_fit(source=TEAPOT_SCENE, *overrides, **options):
    return rendopt.fit(source, *TINY, *overrides, progress=False, **{"steps": 8} | options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    return out, command("fit", TEAPOT_SCENE, "objects.teapot.translation=[1, 2, 3]", "--out", out)


def test_the_main_job_reports_its_result(run):
    out, done = run
    assert done.exit_code == 0
    assert "teapot.translation = " in done.stdout
    assert "loss" in done.stderr
    assert "left" in done.stderr
    record = result_json(out)
    assert record["format"] == 2
    assert record["status"] == "converged"
    assert 0 < record["steps"] < 200
    assert record["seconds"] > 0
    assert record["loss"]["final"] < 1e-4 * record["loss"]["first"]
    fitted = np.load(out / "parameters.npz")["teapot.translation"]
    assert fitted == pytest.approx([1, 2, 3], abs=0.02)
    assert np.array(record["objects"]["teapot"]["pose"])[:3, 3] == pytest.approx(fitted)


def test_meshes_are_in_the_world_with_their_material(run):
    original, obj = load_mesh(TEAPOT_MESH), load_mesh(run[0] / "meshes" / "teapot.obj")
    torch.testing.assert_close(
        obj.vertices, original.vertices + torch.arange(1, 4), atol=0.02, rtol=0
    )
    assert torch.equal(obj.faces, original.faces)
    glb = load_mesh(run[0] / "meshes" / "teapot.glb")
    torch.testing.assert_close(glb.bounds, obj.bounds)
    for exported in (obj, glb):
        assert torch.equal(exported.materials[0].texture, original.materials[0].texture)


def test_pictures_show_the_difference_fading(run):
    frames = [iio.imread(path) for path in sorted((run[0] / "progress").glob("*.png"))]
    difference = [frame[40:-40, -288:-10].mean() for frame in frames]
    assert difference[0] > 15
    assert difference[-1] < 0.5
    assert np.array_equal(frames[0][:-40, :294], frames[-1][:-40, :294])
    assert iio.imread(run[0] / "progress.gif").shape[:3] == (len(frames), *frames[0].shape[:2])
    assert iio.imread(run[0] / "loss.png").std() > 10


def test_metrics_have_a_row_for_every_step(run):
    with (run[0] / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    record = result_json(run[0])
    assert [int(row["step"]) for row in rows] == list(range(record["steps"] + 1))
    assert float(rows[0]["loss"]) == record["loss"]["first"]
    assert float(rows[5]["loss"]) == pytest.approx(float(rows[5]["color"]) + float(rows[5]["mask"]))


def assert_repeats(result):
    moved = result.out.rename("moved")
    again = rendopt.fit(moved / "config.yaml", out="again", progress=False)
    assert again.parameters.keys() == result.parameters.keys()
    assert all(torch.equal(again.parameters[name], v) for name, v in result.parameters.items())
    first, second = (
        yaml.safe_load((out / "config.yaml").read_text()) for out in (moved, again.out)
    )
    assert first == second


def test_the_saved_config_runs_again_to_the_same_result():
    source = {
        "extends": TEAPOT_SCENE,
        "objects": {
            "1e3": {"shape": "sphere", "scale": 30},
            "no": {"shape": "sphere", "scale": 20, "color": [0, 1, 0]},
        },
        "target": {"objects": {"1e3": None, "no": {"color": None}, "teapot": {"color": [1, 0, 0]}}},
        "parameters": {"teapot.translation": {"bounds": [None, [50, 50, 50]], "lr": 1e-5}},
    }
    assert_repeats(tiny_fit(source))


def test_a_staged_fit_of_a_light_runs_again_to_the_same_result():
    lights = {"sun": {"type": "directional", "direction": [0, -1, 1], "intensity": 3}}
    stages = [{"parameters": ["sun.intensity"], "batch": 1}, {"resolution": 0.5}, {"steps": 9}]
    settings = {"lights": lights, "stages": stages, "parameters": {"sun.intensity": {"init": 0.1}}}
    assert_repeats(
        tiny_fit(TEAPOT_SCENE, "render.shading=lit", "views.orbit=2", steps=40, **settings)
    )


def test_a_scene_is_fitted_through_its_own_leaves():
    scene = load_scene(TEAPOT_SCENE, *TINY)
    scene["teapot.texture"] = noise(16, 16, 3)
    shift = scene.leaf("teapot.vertex_translation", 5.0)
    rotation = scene.leaf("teapot.rotation", [0, 5, 0])
    result = rendopt.fit(scene, steps=8, progress=False)
    assert list(result.parameters) == ["teapot.vertex_translation", "teapot.rotation"]
    assert result.final_loss < result.first_loss / 2
    assert torch.equal(shift, result.parameters["teapot.vertex_translation"])
    assert rotation.any()
    assert torch.equal(scene.vertices("teapot"), result.scene.vertices("teapot"))
    assert_repeats(result)


def test_a_scene_without_leaves_fits_its_files_parameters_and_is_left_alone():
    scene = load_scene(TEAPOT_SCENE, *TINY)
    expected = tiny_fit(out=False).parameters["teapot.translation"]
    assert torch.equal(tiny_fit(scene, out=False).parameters["teapot.translation"], expected)
    assert not scene.bound
    assert not any(Path().iterdir())


def test_an_earlier_run_is_never_overwritten():
    before = write("run/notes.txt", "mine")
    for verb in ("fit", "render"):
        done = command(verb, TEAPOT_SCENE, "--out", "run")
        assert done.exit_code == 2
        assert "never overwrites" in done.stderr
    assert list(Path("run").iterdir()) == [before]
    with pytest.raises(InputError, match="cannot make the folder"):
        tiny_fit(out=before / "inside")


def test_runs_that_start_together_get_their_own_folders():
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(lambda _: folder.claim(None, "teapot"), range(16)))
    assert len(folders) == 16
    assert {path.parent for path in folders} == {Path("results")}


@pytest.mark.filterwarnings("default::rendopt.errors.RendoptWarning")
def test_a_start_out_of_view_fails_loudly():
    done = command(
        "fit", TEAPOT_SCENE, *TINY, "parameters.teapot.translation.init=[900, 0, 0]", "--out", "run"
    )
    assert done.exit_code == 1
    assert result_json("run")["status"] == "stuck"
    assert "warning: the gradient of teapot.translation is all zero" in done.stderr
    assert "no view shows it" in done.stderr


def test_render_shows_the_start_without_fitting():
    assert command("render", PER_VERTEX, *TINY, "views.orbit=2", "--out", "look").exit_code == 0
    scene = load_scene(PER_VERTEX, *TINY, "views.orbit=2")
    scene["teapot.vertex_translation"] = 10.0
    alpha = iio.imread("look/render_001.png")[..., 3] / 255
    assert alpha == pytest.approx(rendopt.render(scene).mask[1].numpy(), abs=0.003)
    assert iio.imread("look/compare_001.png").shape[1] > 4 * 64
    assert not Path("look/result.json").exists()


@pytest.mark.slow
def test_init_gives_files_that_run():
    assert command("init", "mine").exit_code == 0
    files = sorted(Path("mine").glob("*/*.yaml"))
    assert len(files) >= 2
    for file in files:
        assert load_scene(file).objects


def test_init_overwrites_nothing():
    assert command("init", "mine").exit_code == 0
    assert load_scene("mine/scenes/teapot.yaml").objects
    edited = write("mine/scenes/teapot.yaml", "my own")
    assert command("init", "mine").exit_code == 2
    assert edited.read_text() == "my own"


def test_pictures_are_written_off_the_loops_thread_and_their_errors_surface(monkeypatch):
    threads = set()

    def sheet(*_):
        threads.add(threading.current_thread())
        raise OSError("No space left on device")

    monkeypatch.setattr("rendopt.reporting.views.sheet", sheet)
    done = command("fit", TEAPOT_SCENE, *TINY, "steps=3")
    assert done.exit_code == 1
    assert "No space left" in done.stderr
    assert threads
    assert threading.current_thread() not in threads


def tensor_bytes():
    gc.collect()
    return sum(o.untyped_storage().nbytes() for o in gc.get_objects() if type(o) is torch.Tensor)


@pytest.mark.slow
def test_memory_is_flat_from_step_to_step():
    class Meter(dict):
        def observe(self, step):
            if step.index in (20, 200):
                self[step.index] = tensor_bytes()

    job = prepare(PER_VERTEX, [*TINY, "views.orbit=2"])
    meter = Meter()
    levels = pyramid(job.scene, job.objectives[0], ViewSampler(2, None), coarse_to_fine=False)
    rendopt.minimize(
        levels[-1].loss, job.parameters, steps=201, early_stop=False, observers=[meter]
    )
    assert meter[20] == meter[200]


@pytest.mark.parametrize("count", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_repeated_fits_leave_nothing_behind(count):
    source = {
        "objects": {"a": {"shape": "sphere"}},
        "parameters": {"a.vertex_translation": {"init": 0.1}},
    }
    tiny_fit(source, steps=2)
    before, threads = tensor_bytes(), threading.active_count()
    scenes = [weakref.ref(tiny_fit(source, steps=2).scene) for _ in range(count)]
    assert tensor_bytes() == before
    assert not any(scene() for scene in scenes)
    assert threading.active_count() == threads
    assert "matplotlib.pyplot" not in sys.modules
