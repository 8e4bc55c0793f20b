"""Reading, merging and checking experiment files."""

from pathlib import Path

import numpy as np
import pytest
import torch

from rendopt import InputError, load_scene
from rendopt.config.experiment import load_experiment

from ..helpers import PER_VERTEX, TEAPOT_SCENE, command, write, write_png

BALL = "objects:\n  ball: {shape: sphere}\n"
FIT = BALL + "parameters:\n  ball.translation: {init: 0.1}\n"
TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"


def config(text, *overrides):
    return load_experiment(write("a.yaml", text), overrides).config


@pytest.mark.parametrize("spelling", ["1e-3", "1E-3", "1.0e-3", ".001", "+1e-03", "0.1e-2"])
def test_numbers_are_numbers(spelling):
    text = BALL + f"parameters: {{ball.scale: {{lr: {spelling}}}}}"
    assert config(text) == config(text.replace(spelling, "0.001"))
    assert (
        config(FIT, f"parameters.ball.translation.lr={spelling}").parameters["ball.translation"].lr
        == 0.001
    )


def test_yaml_1_1_surprises_do_not_apply():
    loaded = config("objects:\n  no: {shape: sphere}\n  7: {shape: sphere}\nsteps: 010\nseed: 1e3")
    assert list(loaded.objects) == ["no", "7"]
    assert loaded.steps == 10
    assert loaded.seed == 1000


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_from_windows_editors(encoding):
    Path("b.yaml").write_bytes(FIT.replace("\n", "\r\n").encode(encoding))
    assert load_experiment("b.yaml").config == config(FIT)


def test_anchors_and_merge_keys():
    loaded = config(
        "objects:\n  a: &ball {shape: sphere, scale: 2}\n  b: {<<: *ball, scale: 3}\n  c: *ball"
    )
    assert [instance.scale for instance in loaded.objects.values()] == [2, 3, 2]


def test_extends_merges_mappings_and_keeps_each_files_paths(tmp_path):
    write("base/a.obj", TRIANGLE)
    write_png("mine/skin.png", (1, 2, 3))
    write(
        "base/a.yaml",
        "objects:\n  a: {mesh: a.obj, scale: 2, color: [1, 0, 0]}\n  b: {mesh: a.obj}\nsteps: 5",
    )
    write(
        "mine/a.yaml",
        "extends: ../base/a.yaml\nobjects:\n  a: {texture: skin.png}\n  b: {shape: sphere}",
    )
    loaded = load_experiment("mine/a.yaml").config
    a, b = loaded.objects.values()
    assert a.mesh == str(tmp_path / "base/a.obj")
    assert a.texture == str(tmp_path / "mine/skin.png")
    assert a.scale == 2
    assert a.color is None
    assert b.mesh is None
    assert b.shape == "sphere"
    assert loaded.steps == 5


def test_a_linked_mesh_is_read_under_the_links_name():
    Path("a.obj").symlink_to(write("store/3f9c", TRIANGLE))
    assert len(load_scene(write("a.yaml", "objects: {a: {mesh: a.obj}}")).vertices("a")) == 3


def test_null_drops_an_inherited_key():
    loaded = load_experiment(PER_VERTEX).config
    assert list(loaded.parameters) == ["teapot.vertex_translation"]
    assert loaded.views.orbit == 8
    assert loaded.views.width == 512


def test_overrides_reach_lists_dotted_names_and_new_sections():
    loaded = config(
        FIT + "views:\n  - camera: {position: [0, 0, 3]}",
        "views.0.camera.fov=30",
        "views.0.camera.position.2=5",
        "parameters.ball.translation.init=[1, 2, 3]",
        "parameters.ball.scale={lr: 0.5}",
        "render.samples=16",
    )
    camera = loaded.views[0].camera
    assert camera.fov == 30
    assert camera.position == [0, 0, 5]
    assert loaded.render.samples == 16
    assert loaded.parameters["ball.translation"].init.tolist() == [1, 2, 3]
    assert loaded.parameters["ball.scale"].lr == 0.5


def test_a_dict_may_hold_paths_tuples_and_arrays_and_is_left_unchanged():
    source = {
        "objects": {
            "a": {
                "mesh": write("a.obj", TRIANGLE),
                "translation": np.ones(3),
                "scale": np.float32(2),
            }
        },
        "views": [
            {"camera": {"K": torch.eye(3), "t": (0, 0, 1), "width": np.int64(8), "height": 4}}
        ],
    }
    scene = load_scene(source, render={"samples": 1})
    assert scene.vertices("a").tolist() == [[1, 1, 1], [3, 1, 1], [1, 3, 1]]
    assert scene.width == 8
    assert scene.height == 4
    assert scene.settings.samples == 1
    assert list(source) == ["objects", "views"]
    assert source["objects"]["a"]["mesh"] == Path("a.obj")


VIEW = FIT + "views:\n  - camera: "


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FIT + "stepz: 3", "a.yaml:5: stepz: unknown key; did you mean 'steps'?"),
        (FIT + "render:\n  sample: 4", "a.yaml:6: render.sample: unknown key; did you mean 'samples'?"),
        (FIT + "  ball.scale:\n    intit: 1", "a.yaml:6: parameters.ball.scale.intit: unknown key; did you mean 'init'?"),
        (FIT + "  ball.scal: {}", "a.yaml:5: parameters.ball.scal: unknown parameter 'ball.scal'; did you mean 'ball.scale'?"),
        (FIT + "  bal.scale: {}", "did you mean 'ball.scale'?"),
        (FIT + "  ball.pose: {}", "ball.pose sets the same thing"),
        (FIT + "steps: 1\nsteps: 2", "a.yaml:6: duplicate key 'steps', first at a.yaml:5"),
        (FIT + "steps: many", "a.yaml:5: steps: must be a valid integer, not 'many'"),
        (FIT + "steps: -1", "steps: must be greater than or equal to 0"),
        (FIT + "render: {samples: 2}", "render.samples: must be 1, 4 or 16, not 2"),
        (FIT + "render: {device: 'cuda:99'}", "a.yaml:5: render.device: there is no device 'cuda:99'"),
        (FIT + "render: {device: gpu}", "unknown device 'gpu'"),
        (FIT + "render: [1]", "render: must hold keys and values"),
        (FIT + "losses: {color: 0}", "at least one weight"),
        (FIT + "steps: [1,\n", "a.yaml:6: not valid YAML"),
        (FIT + "seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        (FIT + "seed: &a [*a]", "a.yaml: not valid YAML"),
        (FIT + "extends: a.yaml", "a.yaml:5: extends: these files extend each other in a cycle"),
        (FIT + "extends: loop.yaml", "cycle: a.yaml -> loop.yaml -> a.yaml"),
        (FIT + "extends: gone.yaml", "gone.yaml: no such file"),
        (FIT + "extends: typo.yaml", "typo.yaml:2: stepz: unknown key"),
        (FIT.replace("0.1", "[1, 2]"), "a.yaml:4: parameters.ball.translation: ball.translation must have shape (3,), not (2,)"),
        (FIT.replace("0.1", "[1, [2], 3]"), "expected a number, or lists"),
        (FIT.replace("0.1", ".nan"), "init: holds NaN or infinity"),
        (FIT.replace("init: 0.1", "lr: .inf"), "lr: must be a finite number"),
        (FIT.replace("init: 0.1", "bounds: [2, 1]"), "lower bound of ball.translation is above"),
        (FIT.replace("init: 0.1", "bounds: [[0, 0], 1]"), "each bound of ball.translation"),
        (FIT.replace("sphere", "sphere, texture: red.png"), "no UV coordinates"),
        (FIT + "  ball.scale: {}\nstages: [{parameters: [ball.scale]}]", "a.yaml:4: parameters.ball.translation: no stage fits"),
        (FIT + "losses: {colour: 1}", "a.yaml:5: losses.colour: unknown loss; did you mean 'color'?"),
        (FIT + "losses: {mine: 'gone.py:f'}", "losses.mine: cannot import"),
        (FIT + "losses: {mine: 'math:nope'}", "math has no function 'nope'"),
        (FIT + "stages: [{parameters: [ball.scale]}]", "stages.0.parameters: 'ball.scale' is not among `parameters`"),
        (FIT + "models: {m: {load: 'torch.nn:Identity', code: [1, 2], drives: ball.color}}", "models.m: ball.color must have shape (3,), not (2,)"),
        (FIT + "models: {m: {load: gone.pt2, code: 0, drives: ball.color}}", "gone.pt2: no such file"),
        (FIT + "models: {ball: {load: a.pt2, code: 0, drives: ball.color}}", "'ball' names more than one"),
        (FIT + "render: {shading: lit}", "`shading: lit` needs at least one light"),
        (FIT + "render: {shading: pathtraced}", "needs `renderer: redner`"),
        (FIT + "lights: {sun: {type: point}}", "lights.sun.position: type point needs this key"),
        (FIT + "lights: {sun: {type: ambient, size: 2}}", "type ambient takes only intensity"),
        (VIEW + "{position: [0, 0, 3]}\n    keypoints: {ball: [[9999, 1, 2]]}", "has only 2562 vertices"),
        (FIT.replace("sphere", "sphere, translation: [1, 2]"), "a.yaml:2: objects.ball.translation: expected 3 numbers"),
        (FIT.replace("sphere", "sphere, scale: 0"), "scale: must be above 0"),
        (FIT.replace("sphere", "sphere, color: [255, 0, 0]"), "color: expected linear values from 0 to 1"),
        (FIT.replace("sphere", "sphere, rotation: [2, 0, 0, 0, 1, 0, 0, 0, 1]"), "is not a rotation"),
        (FIT.replace("shape: sphere", "mesh: gone.obj"), "gone.obj: no such file"),
        (FIT.replace("shape: sphere", "mesh: nan.obj"), "nan.obj:2: the vertex holds NaN"),
        (FIT.replace("shape: sphere", ""), "give either `mesh` or `shape`"),
        (FIT.replace("ball", "../up"), "a name is up to 60 letters"),
        (FIT + "target: {objects: {bal: {scale: 2}}}", "target.objects.bal: give either"),
        (VIEW + "{position: [0, 0, 0]}", "views.0.camera: look_at must differ from position"),
        (VIEW + "{positon: [0, 0, 3]}", "a.yaml:6: views.0.camera.positon: unknown key; did you mean 'position'?"),
        (VIEW + "{K: [1, 0, 0, 0, 1, 0, 5, 5, 1], width: 8, height: 8}", "K must be [[fx"),
        (VIEW + "{K: [1, 0, 0, 0, 1, 0, 0, 0, 1]}", "needs `width` and `height`"),
        (VIEW + "{position: [0, 0, 3], width: 8, height: 8}\n    image: red.png", "is 4x4, but its camera is 8x8"),
        (VIEW + "{position: [0, 0, 3]}\n    image: nan.obj", "nan.obj: not a readable image"),
        (VIEW + "{position: [0, 0, 3]}\n    image: red.png\nlosses: {depth: 1}", "no view has a depth target"),
        (BALL, "nothing to fit"),
        ("steps: 3", "a.yaml: objects: this key is required"),
        ("", "a.yaml: expected keys and values"),
        ("\x00\x01", "a.yaml: not valid YAML"),
    ],
)  # fmt: skip
def test_bad_input_gets_one_line_and_status_2_and_writes_nothing(text, message):
    write("loop.yaml", "extends: a.yaml")
    write("typo.yaml", "seed: 1\nstepz: 3")
    write("nan.obj", TRIANGLE.replace("v 1", "v nan"))
    write_png("red.png", (255, 0, 0))
    done = command("fit", write("a.yaml", text))
    assert message in done.stderr
    assert done.exit_code == 2
    assert done.stderr.count("\n") == 1
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("steps", "'steps' is not an override"),
        ("stepz=3", "override 'stepz=3': stepz: unknown key; did you mean 'steps'?"),
        ("render.sampels=4", "override 'render.sampels=4': render.sampels: unknown key"),
        ("parameters.teapot.translation.init.7=1", "must be a position below 3"),
        ("steps=[", "not valid YAML"),
        ("steps=\x01", "not valid YAML"),
        ("steps=&a [*a]", "not valid YAML"),
    ],
)
def test_bad_overrides(argument, message):
    done = command("fit", TEAPOT_SCENE, argument)
    assert message in done.stderr
    assert done.exit_code == 2


def test_a_file_past_the_limit_is_refused():
    with Path("big.yaml").open("wb") as file:
        file.truncate(17_000_000)
    with pytest.raises(InputError, match="more than the limit"):
        load_scene("big.yaml")


@pytest.mark.parametrize(
    ("given", "steps", "expected"),
    [
        ([300, 100], None, [300, 100]),
        ([300, 100], 40, [30, 10]),
        ([50, None, None], 150, [50, 50, 50]),
        ([50, None], None, [50, 200]),
    ],
)
def test_steps_are_shared_among_stages(given, steps, expected):
    settings = {"stages": [{"steps": count} for count in given], "steps": steps}
    assert load_experiment(TEAPOT_SCENE, settings=settings).config.stage_steps() == expected
