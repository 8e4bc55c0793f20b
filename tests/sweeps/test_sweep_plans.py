"""What trials a `sweep:` section stands for."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rendopt import InputError
from rendopt.sweeps.folder import assign_folders, default_folder
from rendopt.sweeps.plan import plan

from ..helpers import ROOT, command, write

BASE = "objects: {a: {shape: sphere}}\nparameters: {a.translation: {}}\n"
VIEW = "views: [{camera: {position: [0, 0, 3]}}]\n"


def trials(text, *overrides, name="s.yaml"):
    return plan(write(name, BASE + text), overrides, {})


def touch(*names):
    return [str(write(name, "").absolute()) for name in names]


def test_a_list_a_grid_and_seeds_are_crossed():
    planned = trials(
        "sweep:\n  settings: [{steps: 5, objects.a.shape: box}, {}]\n"
        "  grid: {parameters.a.translation.lr: [1e-3, 2, 2.0]}\n  seeds: 2",
        "render.samples=1",
    )
    assert len(planned) == 8
    assert len({trial.key for trial in planned}) == 8
    assert planned[1].document.data == {
        "objects": {"a": {"shape": "box"}},
        "parameters": {"a.translation": {"lr": 0.001}},
        "render": {"samples": 1},
        "steps": 5,
        "seed": 1,
    }
    assert planned[-1].settings == {"parameters.a.translation.lr": 2, "seed": 1}


def test_a_key_inside_a_swept_list_is_kept():
    (trial,) = trials("sweep: {grid: {stages.0.steps: [3], stages: [[{batch: 1}]]}}")
    assert trial.document.data["stages"] == [{"batch": 1, "steps": 3}]


def test_each_photo_has_its_own_mask_and_depth():
    photos = touch(*(f"[x]/p/{name}.png" for name in ("a", "b [1]")))
    masks = touch(*(f"[x]/p/{name}_mask.png" for name in ("a", "b [1]")))
    depths = touch(*(f"[x]/d/{name}/z.npy" for name in ("a", "b [1]")))
    files = "{views.0.image: p/*.png, views.0.mask: p/*_mask.png, views.0.depth: d/*/z.npy}"
    planned = trials(f"{VIEW}sweep: {{files: {files}}}", name="[x]/s.yaml")
    assert [trial.settings for trial in planned] == [{"file": "a"}, {"file": "b [1]"}]
    views = [trial.document.data["views"][0] for trial in planned]
    assert [[v[k] for v in views] for k in ("image", "mask", "depth")] == [photos, masks, depths]


def test_paths_start_beside_the_file_that_names_them():
    mesh, image, texture, mask = touch("base/m.obj", "base/1.png", "top/t.png", "k.png")
    swept = "sweep: {grid: {objects.a.mesh: [m.obj]}, files: {views.0.image: '*.png'}}"
    write("base/s.yaml", BASE + VIEW + swept)
    top = write(
        "top/s.yaml", "extends: ../base/s.yaml\nsweep: {settings: [objects.a.texture: t.png]}"
    )
    (trial,) = plan(top, ["sweep.grid={views.0.mask: [k.png]}"], {})
    view = trial.document.data["views"][0]
    assert trial.document.data["objects"]["a"] == {"mesh": mesh, "texture": texture}
    assert view["image"] == image
    assert view["mask"] == mask
    (here,) = touch("m.obj")
    (trial,) = plan({"extends": top, "sweep": {"grid": {"objects.a.mesh": ["m.obj"]}}}, [], {})
    assert trial.document.data["objects"]["a"]["mesh"] == here


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "s.yaml: sweep: nothing to sweep"),
        ("sweep:\n  gird: {}", "s.yaml:4: sweep.gird: unknown key; did you mean 'grid'?"),
        ("sweep:\n  grid:\n    steps: 3", "s.yaml:5: sweep.grid.steps: must be a valid list"),
        ("sweep:\n  grid:\n    steps: []", "s.yaml:5: sweep.grid.steps: "),
        ("sweep:\n  grid:\n    stpes: [1]", "s.yaml:5: stpes: unknown key; did you mean 'steps'?"),
        ("sweep:\n  settings:\n  - {}\n  - render.samples: 3", "s.yaml:6: render.samples: must"),
        ("sweep:\n  grid: {seed: [1]}\n  seeds: 2", "s.yaml:5: sweep.seeds: seed is also set by"),
        ("sweep:\n  grid: {batch: [1]}", "batch is also set by an override"),
        ("sweep:\n  grid: {extends: [a]}", "s.yaml:4: sweep.grid.extends: expected the dotted"),
        ("sweep:\n  seeds: 0", "s.yaml:4: sweep.seeds: must be greater"),
        ("sweep:\n  seeds: 1e12", "trials are more than 100,000"),
        ("sweep:\n  files: {objects.a.mesh: a.obj}", "expected a path with `*`"),
        ("sweep:\n  files: {objects.a.mesh: '*.obj'}", "s.yaml:4: sweep.files.objects.a.mesh: no"),
        ("sweep:\n  files: {objects.a.mesh: '*.yaml', objects.a.texture: '*.png'}", "s.png: no"),
        ("sweep:\n  grid: {render.device: ['cuda:1']}", "CUDA_VISIBLE_DEVICES"),
        ("sweep:\n  grid: {parameters: [null]}", "nothing to fit"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(text, message):
    done = command("sweep", write("s.yaml", BASE + text), "batch=1")
    assert done.exit_code == 2
    assert message in done.stderr
    assert not Path("results").exists()


def test_a_bad_sweep_is_refused_without_torch():
    write("s.yaml", BASE + "sweep: {grid: {steps: [1, -1]}}")
    write("torch.py", "raise SystemExit(99)")
    done = subprocess.run([sys.executable, "-m", "rendopt", "sweep", "s.yaml"], capture_output=True)
    assert done.returncode == 2
    assert b"s.yaml:3: steps" in done.stderr


def test_python_values_must_reach_a_worker():
    source = {"extends": write("s.yaml", BASE), "values": {"a.vertex_colors": np.ones((20, 3))}}
    (trial,) = plan(source, [], {"sweep": {"grid": {"losses.custom": [os.getcwd]}}})
    assert trial.document.data["losses"] == {"custom": f"{os.name}:getcwd"}
    assert trial.document.data["values"]["a.vertex_colors"] == [[1, 1, 1]] * 20
    with pytest.raises(InputError, match="cannot import <function"):
        plan(source, [], {"sweep": {"seeds": 1}, "losses": {"custom": lambda *_: 0}})


def test_a_trial_keeps_its_folder_while_its_config_is_the_same():
    (before,) = assign_folders(Path(), trials("sweep: {seeds: [1]}"))
    before.out.mkdir()
    after = assign_folders(Path(), trials("sweep: {seeds: 2, grid: {steps: [9, 200]}}"))
    assert [task.out == before.out for task in after] == [False, False, False, True]
    assert default_folder("s.yaml") == default_folder(Path("s.yaml").absolute())
    assert default_folder("s.yaml") != default_folder("other/s.yaml")


def test_a_value_cannot_lead_a_trial_out_of_its_folder():
    touch("m.obj")
    planned = trials("sweep: {grid: {objects.a.mesh: [../m.obj]}}", name="in/s.yaml")
    assert assign_folders(Path(), planned)[0].out.parent == Path("trials").absolute()


def test_the_shipped_sweep_has_six_trials():
    assert len(plan(ROOT / "configs" / "teapot_sweep.yaml", [], {})) == 6
