"""The pose solver fits any part of a placement, a scale and cameras, whatever else is fitted."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import rendopt
from rendopt.runs.job import prepare
from rendopt.runs.stages import pose_solver
from rendopt.solvers.pose.bodies import object_bodies
from rendopt.solvers.pose.object_model import ObjectModel
from rendopt.solvers.pose.solver import PoseSolver

from ...helpers import noise
from ...photos import (
    CAMERA,
    OFF,
    TEAPOT,
    TRUTH,
    K,
    error,
    only,
    photograph,
    placed,
    pose,
)

slow = pytest.mark.slow
BALL = {"shape": "sphere", "scale": 28, "translation": [-30, 30, 420], "color": [0.6, 0.5, 0.1]}
HIDDEN = {"pot": placed(TRUTH), "ball": BALL}
SIDE = {"position": [520, -100, 400], "look_at": [0, 0, 560], "width": 200, "height": 160}
SEARCH = {"init": "search"}


def config(views, parameters, thing=None, **top):
    """A fit of these parameters of the teapot, which by default is written at its true pose."""
    named = {name if "." in name else f"pot.{name}": each for name, each in parameters.items()}
    return {"objects": {"pot": thing or placed(TRUTH)}, "views": views, "parameters": named} | top


def solved(source):
    """The scene after the stages of alignment alone, so that Adam can neither help nor harm."""
    job = prepare(source)
    assert job.diagnoses() == []
    assert job.alignment.stages
    for stage in job.alignment.stages:
        list(pose_solver(job, stage, job.frames[0], job.objectives, job.searched).run())
    return job.scene


def found(*arguments):
    """The teapot's matrix, with its scale, after alignment for `config(*arguments)`."""
    return solved(config(*arguments)).world_from_object("pot").detach().numpy()


@pytest.mark.parametrize(
    ("parameters", "top", "stages", "descends"),
    [
        ({"pose": {}}, {}, ["objects"], False),
        ({"pose": {"lr": 0.01}}, {}, ["objects"], True),
        ({"translation": {}}, {}, ["objects"], True),
        ({"translation": {}}, {"align": False}, [], True),
        ({"translation": {}}, {"losses": {"mask": 1}}, [], True),
        ({"color": {}}, {}, [], True),
        ({"pose": {}, "cameras.pose": {}}, {}, ["objects", "cameras"], True),
        ({"pose": {}, "cameras.pose": SEARCH}, {}, ["cameras", "objects"], True),
        ({"vertex_translation": {}, "cameras.pose": {}}, {}, [], True),
    ],
)
def test_what_is_aligned_on_a_photo(parameters, top, stages, descends):
    job = prepare(config([only(photograph(HIDDEN), "mask")], parameters, **top))
    assert job.alignment.stages == stages
    assert bool(job.objectives) == descends


@pytest.mark.parametrize("name", ["translation", "rotation", "scale", "cameras.pose"])
def test_rendered_targets_and_rooms_are_left_to_adam(name):
    assert prepare(config([{"camera": CAMERA}], {name: {}})).alignment.stages == []
    room = {"shape": "box", "scale": 900}
    photo = only(photograph(HIDDEN), "image")
    assert prepare(config([photo], {name: {}}, room)).alignment.stages == []


def test_a_rotation_and_a_translation_are_aligned_as_a_pose_is():
    views = [only(photograph(HIDDEN), "image", "mask")]
    assert error(found(views, {"rotation": {}, "translation": {}}, placed(OFF))) < 1


@pytest.mark.parametrize(
    "kinds",
    [("mask",), pytest.param(("image",), marks=slow), pytest.param(("depth",), marks=slow)],
    ids="+".join,
)
def test_a_translation_is_found_without_overlap(kinds):
    truth, start = pose(centre=(130, 0, 700)), pose(centre=(-150, 20, 760))
    ball = BALL | {"translation": [60, 30, 550]}
    view = only(photograph({"pot": placed(truth), "ball": ball}), *kinds)
    matrix = found([view], {"translation": {}}, placed(start))
    assert matrix[:3, :3] == pytest.approx(truth[:3, :3], abs=1e-6)
    assert error(matrix, truth) < 3


def test_a_translation_takes_fewer_renders_than_a_pose(monkeypatch):
    views, render, samples = [only(photograph(HIDDEN), "mask")], ObjectModel.render, []

    def counting(model, rotation, centre, size, points):
        samples[-1] += len(centre) * size**2
        return render(model, rotation, centre, size, points)

    monkeypatch.setattr(ObjectModel, "render", counting)
    for name in ("translation", "pose"):
        samples.append(0)
        found(views, {name: {}})
    assert samples[0] < 0.8 * samples[1]


def test_a_translation_keeps_to_its_bounds():
    x, y, z = TRUTH[:3, 3].tolist()
    options = {"init": [x + 60, y, z + 30], "bounds": [[x + 3, -999, z + 30], [999, 999, z + 30]]}
    matrix = found([only(photograph(HIDDEN), "mask")], {"translation": options})
    assert matrix[0, 3] >= x + 2.999
    assert matrix[2, 3] == pytest.approx(z + 30)
    assert error(matrix) < 16


@pytest.mark.parametrize("options", [{"init": OFF[:3, :3]}, pytest.param(SEARCH, marks=slow)])
def test_a_rotation_turns_about_the_origin(options):
    thing = TEAPOT | {"translation": TRUTH[:3, 3]}
    matrix = found([only(photograph(HIDDEN), "image", "mask")], {"rotation": options}, thing)
    assert matrix[:3, 3] == pytest.approx(TRUTH[:3, 3])
    assert error(matrix) < 1


@pytest.mark.parametrize("kind", ["mask", pytest.param("image", marks=slow)])
def test_one_view_gives_the_scale_of_an_object_that_stays_in_place(kind):
    assert error(found([only(photograph(HIDDEN), kind)], {"scale": {"init": 1.3}})) < 1


@pytest.mark.parametrize(
    ("scale", "cue"),
    [
        (1000, "depth"),
        pytest.param(1e-3, "views", marks=slow),
        pytest.param(0.4, "depth", marks=slow),
        pytest.param(3, "views", marks=slow),
        pytest.param(1e-3, "plain", marks=slow),
    ],
)
def test_a_search_finds_the_scale(scale, cue):
    views = [only(photograph(HIDDEN), "image", "mask", "depth")]
    if cue == "views":
        views = [only(view, "mask") for view in (*views, photograph(HIDDEN, "b", SIDE))]
    if cue == "plain":
        views = [only(photograph({"pot": placed(TRUTH)}, clutter=False), "image", "depth")]
    assert error(found(views, {"pose": SEARCH, "scale": {}}, TEAPOT | {"scale": scale})) < 1.5


@pytest.mark.parametrize(
    ("scale", "kinds"),
    [
        (1.3, ("mask", "depth")),
        pytest.param(0.75, ("image", "depth"), marks=slow),
        pytest.param(1.25, ("depth",), marks=slow),
    ],
)
def test_a_start_is_refined_together_with_its_scale(scale, kinds):
    parameters = {"pose": {"init": OFF}, "scale": {"init": scale}}
    assert error(found([only(photograph(HIDDEN), *kinds)], parameters)) < 1.5


def test_one_view_without_depth_leaves_the_scale_at_its_start():
    source = config([only(photograph(HIDDEN), "mask")], {"translation": {}, "scale": {"init": 2}})
    assert solved(source)["pot.translation"].tolist() == pytest.approx(2 * TRUTH[:3, 3], abs=8)
    assert rendopt.fit(source, out=False, progress=False, steps=10).parameters["pot.scale"] == 2


@slow
def test_adam_follows_a_search_in_the_units_that_it_found():
    view = only(photograph({"pot": placed(TRUTH)}), "mask")
    side = only(photograph({"pot": placed(TRUTH)}, "b", SIDE), "mask")
    source = config([view, side], {"pose": SEARCH, "scale": {}}, TEAPOT | {"scale": 1000})
    scene = rendopt.load_scene(source)
    scene.leaf("pot.pose")
    scene.leaf("pot.scale")
    result = rendopt.fit(scene, out="run", progress=False)
    assert error(result.poses["pot"]) < 1.5
    assert error(scene.world_from_object("pot").detach()) < 1.5
    assert yaml.safe_load(Path("run/config.yaml").read_text())["align"] is True


@pytest.mark.parametrize(
    "kinds", [("image", "mask"), pytest.param(("image",), marks=slow)], ids="+".join
)
def test_a_grey_start_of_the_colours_does_not_mislead(kinds):
    start = pose((-140, 25, 15), (20, -5, 570))
    parameters = {"pose": {"init": start}, "vertex_colors": {"init": 0.5}}
    assert error(found([only(photograph(HIDDEN), *kinds)], parameters)) < 2


def test_keypoints_choose_among_poses_with_one_outline():
    ball = {"shape": "sphere", "scale": 60}
    truth = ball | {"rotation": [0, 0, 80], "translation": [0, 0, 560]}
    scene = rendopt.load_scene({"objects": {"pot": truth}})
    rows = np.arange(0, 120, 20)
    points = scene.vertices("pot").numpy()[rows] @ np.array(K).T
    marked = [[int(k), *(p[:2] / p[2]).tolist()] for k, p in zip(rows, points, strict=True)]
    view = only(photograph({"pot": truth}), "mask") | {"keypoints": {"pot": marked}}
    matrix = found([view], {"pose": {}}, ball | {"translation": [30, 0, 600]})
    assert matrix[:3, :3] == pytest.approx(scene.world_from_object("pot")[:3, :3].numpy(), abs=1)


@slow
@pytest.mark.parametrize("search", [False, True])
def test_each_camera_is_aligned_to_the_whole_scene(search):
    objects = {
        "pot": placed(TRUTH),
        "box": {"shape": "box", "scale": 25, "translation": [90, 60, 520]},
    }
    views = [photograph(objects | {"ball": BALL}, *each) for each in (("a", CAMERA), ("b", SIDE))]
    views = [
        only(view, "image") | {"masks": {name: view["masks"][name] for name in objects}}
        for view in views
    ]
    source = {"objects": objects, "views": views}
    truths = rendopt.load_scene(source).camera_from_world().numpy()
    starts = truths @ pose((-140, 20, 20), (30, -10, 590)) @ np.linalg.inv(TRUTH)
    if search:
        views[1]["camera"] = SIDE | {"position": [0, 0, 0], "look_at": [0, 0, -1]}
    scene = solved(
        source | {"parameters": {"cameras.pose": SEARCH if search else {"init": starts}}}
    )
    for matrix, truth in zip(scene["cameras.pose"].detach().numpy(), truths, strict=True):
        assert error(matrix @ TRUTH, truth @ TRUTH) < 1.5


@slow
@pytest.mark.parametrize("kinds", [("image", "mask", "depth"), ("image", "depth")], ids="+".join)
def test_ignored_pixels_say_nothing(kinds):
    source = config([only(photograph({"pot": placed(TRUTH)}), *kinds)], {"pose": {"init": OFF}})
    ignore = torch.zeros(180, 240)
    ignore[:, 135:] = 1
    ends = []
    for seed in (1, 2):
        job = prepare(source)
        picture, junk = job.frames[0].picture(0), noise(180, 240, seed=seed)
        picture = replace(
            picture,
            color=torch.where(ignore[..., None] > 0, junk[..., None], picture.color),
            mask=torch.where(ignore > 0, junk, picture.mask) if "mask" in kinds else None,
            depth=torch.where(ignore > 0, 900 * junk, picture.depth),
            ignore=ignore,
        )
        solver = PoseSolver(object_bodies(job.scene, job.alignment.objects, [picture], {}, ()), 99)
        list(solver.run())
        ends.append(job.scene["pot.pose"].detach())
        assert solver.result().findings["pot"].score > 0.85
    assert torch.equal(*ends)
    assert error(ends[0]) < 1


def test_a_failure_is_a_clause_that_stands_alone():
    wrong = {"pot": {"shape": "box", "scale": [170, 60, 12], "translation": [0, 0, 560]}}
    job = prepare(config([only(photograph(wrong), "mask")], {"rotation": {}}, steps=20))
    solver = pose_solver(job, "objects", job.frames[0], job.objectives, ())
    list(solver.run())
    assert solver.result().findings["pot"].failure.startswith("it covers only ")
