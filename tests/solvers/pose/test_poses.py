"""A mesh, a photo and its camera go in, and a pose comes out."""

import csv
import json
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import yaml
from scipy.ndimage import binary_dilation
from scipy.spatial.transform import Rotation

import rendopt
from rendopt import InputError, RendoptWarning

from ...helpers import ROOT, command, result_json, write
from ...photos import (
    CAMERA,
    CENTRE,
    OFF,
    TEAPOT,
    TRUTH,
    K,
    aligned,
    error,
    only,
    photograph,
    placed,
    pose,
    source,
)

slow = pytest.mark.slow
BALL = {"shape": "sphere", "scale": 36, "translation": [-25, 25, 420], "color": [0.6, 0.5, 0.1]}
ALONE, HIDDEN = {"pot": placed(TRUTH)}, {"pot": placed(TRUTH), "ball": BALL}


@pytest.mark.parametrize(
    "kinds",
    [
        ("image", "mask"),
        ("mask",),
        ("depth",),
        pytest.param(("image",), marks=slow),
        pytest.param(("image", "mask", "depth"), marks=slow),
    ],
    ids="+".join,
)
def test_whichever_files_there_are_give_the_pose(kinds):
    result = aligned([only(photograph(ALONE), *kinds)])
    assert error(OFF) > 20
    assert result.status == "converged"
    assert result.final_loss < result.first_loss
    assert error(result.poses["pot"]) < 1


@slow
@pytest.mark.parametrize("kinds", [("image", "mask"), ("image", "depth")], ids="+".join)
def test_a_third_of_the_object_may_be_hidden(kinds):
    result = aligned([only(photograph(HIDDEN), *kinds)])
    assert result.status == "converged"
    assert error(result.poses["pot"]) < 1
    record = result.record["objects"]["pot"]
    if "mask" in kinds:
        assert 0.6 < record["iou"] < 0.75
    else:
        assert "iou" not in record


@slow
@pytest.mark.parametrize("color", [[0.05, 0.6, 0.1], [0.6, 0.5, 0.1]])
def test_without_a_mask_a_plain_thing_in_front_is_not_taken_for_the_object(color):
    view = photograph(HIDDEN | {"ball": BALL | {"color": color}})
    result = aligned([only(view, "image")], pose((-135, 20, 20), (-15, 25, 560)))
    assert result.status == "converged"
    assert error(result.poses["pot"]) < 2


@slow
def test_a_rough_mask_is_accepted_and_that_of_another_shape_is_not():
    view = photograph(ALONE)
    exact = aligned([only(view, "mask", "depth")])
    assert exact.status == "converged"
    iio.imwrite(view["mask"], binary_dilation(iio.imread(view["mask"])).astype(np.uint8) * 255)
    rough = aligned([only(view, "mask", "depth")])
    assert rough.status == "converged"
    assert error(rough.poses["pot"]) < 2
    other = photograph({"pot": {"shape": "box", "scale": 50, "translation": [0, 0, 560]}})
    wrong = aligned([only(other, "mask")])
    assert wrong.status == "stuck"
    assert wrong.steps > exact.steps, "it gives up only after a wider search"


@pytest.mark.parametrize(
    ("kinds", "clutter"),
    [
        (("mask",), True),
        pytest.param(("image",), False, marks=slow),
        pytest.param(("image", "depth"), True, marks=slow),
    ],
)
def test_the_start_need_not_overlap_the_target(kinds, clutter):
    truth, start = pose(centre=(150, 0, 760)), pose((-140, 25, 15), (-190, 20, 780))
    view = photograph({"pot": placed(truth)}, clutter=clutter)
    # The teapot is 70 pixels across, so without a mask its distance is only roughly known.
    limit = 4 if kinds == ("image",) else 1.5
    assert error(aligned([only(view, *kinds)], start).poses["pot"], truth) < limit


def test_the_shipped_photo_needs_no_start():
    done = command("fit", ROOT / "scenes" / "photo.yaml", "--out", "run")
    teapot = result_json("run")["objects"]["teapot"]
    found = np.array(teapot["pose"])
    turn = (
        Rotation.from_matrix(found[:3, :3]) * Rotation.from_euler("xyz", [-150, 35, 8], True).inv()
    )
    assert done.exit_code == 0
    assert np.degrees(turn.magnitude()) < 0.5
    assert found[:3, 3] == pytest.approx([35, 50, 560], abs=1)
    assert teapot["alternatives"] == []
    assert teapot["residuals"]["outline"] < 0.5
    assert f"mask IoU {teapot['iou']:.3f}" in done.stdout
    overlay = iio.imread("run/overlay/000000.png")
    assert 300 < (overlay == [255, 89, 137]).all(-1).sum() < 4000, "an outline is drawn"
    (row,) = csv.DictReader(Path("run/bop.csv").read_text().splitlines())
    assert np.array(row["R"].split(), float) == pytest.approx(found[:3, :3].ravel(), abs=1e-6)


@slow
def test_a_search_says_when_several_poses_fit():
    box = {"shape": "box", "scale": [80, 50, 25]}
    view = only(
        photograph({"pot": box | {"rotation": [30, 40, 10], "translation": [0, 0, 560]}}),
        "mask",
        "depth",
    )
    write("box.yaml", yaml.safe_dump(source([view], "search", box)))
    done = command("fit", "box.yaml", "--out", "run")
    found = result_json("run")["objects"]["pot"]
    assert "equally well" in done.stdout
    assert len(found["alternatives"]) == 3
    corners = np.array(np.meshgrid(*[[-1, 1]] * 3, [1])).reshape(4, -1)
    for other in found["alternatives"]:
        apart = (found["pose"] @ corners)[:, None] - (other @ corners)[:, :, None]
        assert np.linalg.norm(apart, axis=0).min(1).max() < 3, "it is a symmetry of the box"


def test_of_equal_poses_the_one_nearest_the_start_is_kept():
    ball = {"shape": "sphere", "scale": 60}
    view = only(photograph({"pot": ball | {"translation": [20, 0, 560]}}), "mask")
    found = aligned([view], pose((0, 0, 0), (0, 50, 600)), ball).poses["pot"].numpy()
    assert found[:3, 3] == pytest.approx([20, 0, 560], abs=3)
    assert np.degrees(Rotation.from_matrix(found[:3, :3] / 60).magnitude()) < 25


@slow
@pytest.mark.parametrize("masks", ["separate", "shared", "none"])
def test_two_objects_that_hide_each_other(masks):
    back = pose((-170, -40, 0), (-70, -35, 720))
    view = photograph({"pot": placed(TRUTH), "back": placed(back)})
    iio.imwrite("both.png", np.maximum(*map(iio.imread, view["masks"].values())))
    files = {
        "separate": only(view, "image", "masks"),
        "shared": only(view, "image") | {"mask": "both.png"},
        "none": only(view, "image", "depth"),
    }
    starts = {
        "pot": pose((-140, 25, 15), (20, -5, 570)),
        "back": pose((-160, -50, 8), (-80, -45, 700)),
    }
    parameters = {f"{name}.pose": {"init": start} for name, start in starts.items()}
    both = {
        "objects": dict.fromkeys(starts, TEAPOT),
        "views": [files[masks]],
        "parameters": parameters,
    }
    result = rendopt.fit(both, out=False, progress=False)
    assert error(result.poses["pot"]) < 1
    assert error(result.poses["back"], back) < 2
    record = result.record["objects"]["back"]
    if masks == "none":
        assert "iou" not in record
    else:
        assert record["iou"] > 0.95


def turning(count):
    """The poses of a teapot that turns by 35 degrees from one frame to the next."""
    return [pose((-150, 35 + 35 * k, 8), (10 + 12 * k, 5, 560)) for k in range(count)]


@slow
def test_each_frame_of_a_sequence_starts_from_the_last():
    truths = turning(5)
    for k, truth in enumerate(truths):
        photograph({"pot": placed(truth)}, f"f{8 + k}")
        Path(f"f{8 + k}.png").rename(f"f{8 + k}-image.png")
    iio.imwrite("f10-pot.png", np.zeros((180, 240), np.uint8))  # Hidden in the third frame.
    view = {"camera": CAMERA, "image": "f*-image.png", "mask": "f*-pot.png"}
    result = aligned([view], TRUTH, out="run")
    found = [frame["objects"]["pot"]["pose"] for frame in result_json("run")["frames"]]
    assert len(found) == 5
    for frame in (0, 1, 3, 4):
        assert error(found[frame], truths[frame]) < 1
    assert error(found[2], truths[2]) >= 1
    assert error(found[2], truths[1]) < 1
    assert [frame["objects"]["pot"]["seen"] for frame in result.record["frames"]] == [1, 1, 0, 1, 1]
    assert error(np.load("run/frames/000004.npz")["pot.pose"], truths[4]) < 1
    assert len(list(Path("run/overlay").iterdir())) == 5
    rows = csv.DictReader(Path("run/bop.csv").read_text().splitlines())
    assert [row["im_id"] for row in rows] == ["0", "1", "3", "4"]
    assert result.metrics["step"].tolist() == list(range(result.steps + 1))


@slow
def test_a_bop_scene_gives_bop_results():
    scene = Path("test/000007")
    truths = dict(zip((3, 12), turning(4)[::3], strict=True))
    for key, truth in truths.items():
        photograph({"pot": placed(truth)})
        for old, new in {
            "a": f"rgb/{key:06}",
            "a-depth": f"depth/{key:06}",
            "a-pot": f"mask_visib/{key:06}_000000",
        }.items():
            (scene / new).parent.mkdir(parents=True, exist_ok=True)
            Path(f"{old}.png").rename(scene / f"{new}.png")
    camera = {"cam_K": np.ravel(K).tolist(), "depth_scale": 0.1}
    write(scene / "scene_camera.json", json.dumps(dict.fromkeys(truths, camera)))
    write(scene / "scene_gt.json", json.dumps({key: [{"obj_id": 5}] for key in truths}))
    aligned({"bop": scene}, "search", TEAPOT | {"bop_id": 5}, out="run")
    rows = list(csv.DictReader(Path("run/bop.csv").read_text().splitlines()))
    assert [(r["scene_id"], r["im_id"], r["obj_id"]) for r in rows] == [
        ("7", "3", "5"),
        ("7", "12", "5"),
    ]
    for row, truth in zip(rows, truths.values(), strict=True):
        found = np.eye(4)
        found[:3] = np.column_stack(
            [np.array(row["R"].split(), float).reshape(3, 3), np.array(row["t"].split(), float)]
        )
        assert error(found, truth) < 0.5


@slow
def test_colour_and_depth_from_two_cameras_of_their_own_sizes_and_lenses():
    color = CAMERA | {"distortion": [-0.35, 0.1, 0.004, -0.003]}
    depth = {"K": [180, 0, 80, 0, 180, 100, 0, 0, 1], "t": [-60, 0, 0], "width": 160, "height": 200}
    truth = pose(centre=(110, 60, 600))
    views = [
        only(photograph({"pot": placed(truth)}, stem, camera), *kinds)
        for stem, camera, kinds in (("a", color, ("image", "mask")), ("b", depth, ("depth",)))
    ]
    start = pose((-135, 20, 20), (90, 70, 620))
    assert error(aligned(views, start).poses["pot"], truth) < 0.5
    assert error(aligned(views[:1], start).poses["pot"], truth) < 1
    views[0]["camera"] = CAMERA
    assert error(aligned(views[:1], start).poses["pot"], truth) > 5, "the lens matters here"


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_pose_is_in_the_units_of_the_input(unit):
    view = only(photograph(ALONE), "mask", "depth") | {"depth_scale": 0.1 * unit}
    start = OFF * np.where(np.arange(16).reshape(4, 4) % 4 == 3, unit, 1)
    start[3, 3] = 1
    found = aligned([view], start[:3].ravel(), TEAPOT | {"scale": unit}).poses["pot"].numpy() / unit
    assert error(found) < 0.3


@slow
def test_a_rendered_target_is_found_from_any_rotation():
    written = {"objects": {"pot": TEAPOT}, "views": {"width": 96, "height": 96}}
    result = rendopt.fit(
        written, parameters={"pot.pose": {"init": "search"}}, out=False, progress=False
    )
    assert error(result.poses["pot"], np.eye(4)) < 0.1


@slow
@pytest.mark.parametrize("kinds", [("image", "mask"), ("image",)], ids="+".join)
def test_a_photo_of_something_else_ends_as_stuck(kinds):
    wrong = {
        "pot": {
            "shape": "box",
            "scale": [130, 12, 12],
            "rotation": [0, 0, 30],
            "translation": [0, 0, 560],
        }
    }
    write(
        "a.yaml",
        yaml.safe_dump(
            source([only(photograph(wrong), *kinds)], OFF.tolist(), {"mesh": str(TEAPOT["mesh"])})
        ),
    )
    done = command("fit", "a.yaml", "--out", "run")
    assert done.exit_code == 1
    assert result_json("run")["status"] == "stuck"
    assert "'pot' ended far from its target" in done.stderr


@pytest.mark.parametrize(
    ("start", "changes", "words"),
    [
        (np.linalg.inv(pose((10, 20, 0))), {}, "behind the camera: the pose may be inverted"),
        (pose(centre=(0, 0, 560_000)), {}, "about 1,000 times too small.*different units"),
        (TRUTH * [1, 1, 1, 1e-3] + np.diag([0, 0, 0, 0.999]), {}, "about 1,000 times too large"),
        (TRUTH, {"depth_scale": 1e-4}, "`depth_scale` is probably about 1000 times off"),
        ("search", {"depth_scale": 1e-4}, "about 1,000 times too large for its mask at that depth"),
        (np.eye(4), {}, "surrounds the camera.*init: search"),
    ],
)
def test_a_hopeless_start_is_named_with_its_likely_cause(start, changes, words):
    view = only(photograph(ALONE), "mask", "depth") | changes
    with pytest.raises(InputError, match=words):
        aligned([view], start)
    with pytest.warns(RendoptWarning, match=words):
        rendopt.runs.run.preview(
            rendopt.config.experiment.load_experiment(source([view], start)), Path("look")
        )
    assert Path("look/compare_000.png").exists()


def test_a_start_out_of_frame_is_named_and_recovered():
    with pytest.warns(RendoptWarning, match=r"out of frame, at pixel \(6\d\d, 9\d\) of 240x180"):
        result = aligned([only(photograph(ALONE), "mask")], pose(centre=(900, 5, 560)))
    assert error(result.poses["pot"]) < 1


@pytest.mark.parametrize(
    ("changes", "start", "words"),
    [
        ({"mask": "empty.png"}, OFF, r"views.0.mask: .*empty.png: the mask is empty"),
        (
            {"image": "small.png"},
            OFF,
            r"views.0.image: .*small.png is 180x240, but its camera is 240x180; its EXIF",
        ),
        ({"image": "no-*.png"}, OFF, "no file matches"),
        ({"masks": {"pit": "a.png"}}, OFF, "did you mean 'pot'"),
        ({}, OFF.T, "is the matrix transposed"),
        ({}, OFF * [1, 1, -1, 1], "is not a rotation"),
        ({"camera": CAMERA | {"orthographic": True}}, "search", "a perspective view"),
        ({"camera": CAMERA | {"distortion": [0.1] * 12}}, OFF, "up to 8 numbers"),
    ],
)
def test_bad_input_is_refused_with_its_place(changes, start, words):
    iio.imwrite("empty.png", np.zeros((180, 240), np.uint8))
    iio.imwrite("small.png", np.zeros((240, 180), np.uint8))
    with pytest.raises(InputError, match=words):
        aligned([only(photograph(ALONE), "mask") | changes], start)


@slow
def test_only_the_region_round_the_object_is_rendered(monkeypatch):
    large = {"K": [300, 0, 1023.5, 0, 304, 587.5, 0, 0, 1], "width": 1920, "height": 1080}
    view = only(photograph(ALONE, camera=large), "image", "mask")
    sides = []
    monkeypatch.setattr(
        "rendopt.limits.check_samples", lambda _, *size: sides.append(max(size[:2]))
    )
    assert error(aligned([view], out="run").poses["pot"]) < 1
    assert 0 < max(sides) <= 512


@pytest.mark.parametrize("steps", [0, 12])
def test_steps_limit_the_alignment(steps):
    result = aligned([only(photograph(ALONE), "mask", "depth")], steps=steps)
    assert result.steps <= steps
    assert error(result.poses["pot"]) == pytest.approx(0 if steps else error(OFF), abs=1)


@pytest.mark.parametrize(
    ("kind", "clutter"), [pytest.param("image", False, marks=slow), ("depth", True)]
)
def test_a_search_without_a_mask_needs_a_plain_background_or_a_rough_place(kind, clutter):
    rough_place = TRUTH[:3, :3] @ CENTRE + TRUTH[:3, 3] - CENTRE + 15
    thing = TEAPOT | {"translation": rough_place if clutter else np.zeros(3)}
    result = aligned([only(photograph(ALONE, clutter=clutter), kind)], "search", thing)
    assert result.status == "converged"
    assert error(result.poses["pot"]) < 2
