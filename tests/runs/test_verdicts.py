"""A status is a success only if the pictures bear the result out."""

import numpy as np
import pytest

import rendopt

from ..helpers import TEAPOT_MESH, attempt, fit, noise, result_json
from ..lump import CAMERA, LUMP, distance, lump_fit, shoot, write_lump

ORBIT = {"orbit": 2, "width": 96, "height": 96}


@pytest.mark.parametrize("cues", [["image"], ["mask"], ["depth"], ["image", "mask", "depth"]])
def test_a_fit_that_ran_out_of_steps_is_stuck_and_says_so(cues):
    shoot()
    result = attempt(lump_fit(cues, {"it.translation": {"init": [0.5, 0.4, 0]}}), steps=3)
    assert result.status == "stuck"
    assert "more `steps`" in result.message


@pytest.mark.parametrize("cues", [["image"], ["mask"], ["depth"]])
def test_a_right_start_is_borne_out_after_any_number_of_steps(cues):
    shoot(1.0, hidden_from=78, exposure=0.7)
    assert attempt(lump_fit(cues, {"it.translation": {}}), steps=3).status == "finished"


def test_a_small_object_at_the_wrong_distance_is_stuck():
    shoot(scale=0.3)
    config = lump_fit(["image"], {"it.translation": {"init": [0, 0, 0.5]}}, scale=0.3)
    assert attempt(config, steps=1).status == "stuck"


def test_a_local_minimum_is_stuck():
    write_lump()
    config = {"objects": {"it": LUMP}, "views": ORBIT}
    result = attempt(config, parameters={"it.rotation": {"init": [0, 170, 0]}})
    assert distance(result) > 0.2
    assert result.status == "stuck"


def test_an_object_that_no_view_shows_is_stuck():
    objects = {"it": {"shape": "box", "scale": 0.2}, "wall": {"shape": "box", "scale": [2, 2, 0.1]}}
    objects["wall"] |= {"translation": [0, 0, -1], "color": [0.2, 0.3, 0.9]}
    config = {"objects": objects, "views": [{"camera": CAMERA}]}
    with pytest.warns(rendopt.RendoptWarning):
        result = attempt(config, parameters={"it.translation": {"init": [0, 0, -2]}})
    assert result.status == "stuck"
    assert "no view shows it" in result.message


def test_an_object_that_has_all_but_slipped_behind_another_is_stuck():
    wall = {"shape": "box", "scale": [2, 2, 0.1], "color": [0.2, 0.3, 0.9]}
    objects = {"it": {"shape": "sphere", "scale": 0.5, "translation": [0, 0, 0.6]}, "wall": wall}
    config = {"objects": objects, "views": [{"camera": CAMERA}]}
    result = attempt(config, parameters={"it.translation": {"init": [0, 0, -0.38]}}, steps=0)
    assert "where it does not show" in result.message


def test_each_object_has_a_status_and_a_score_of_its_own():
    ball = {"shape": "sphere", "scale": 0.4}
    objects = {"near": ball | {"translation": [-1, 0, 0]}, "far": ball | {"translation": [1, 0, 0]}}
    parameters = {"near.translation": {}, "far.translation": {"init": [0, 1, 0]}}
    config = {"objects": objects, "views": [{"camera": CAMERA}], "parameters": parameters}
    result = attempt(config, steps=1, out="run")
    near, far = (result_json("run")["objects"][name] for name in objects)
    assert (result.status, near["status"], far["status"]) == ("stuck", "finished", "stuck")
    assert far["score"] < 0.8 < near["score"]
    assert "'near'" not in result.message


def test_one_view_that_disagrees_is_named():
    shoot()
    np.save("moved.npy", np.roll(np.load("mask.npy"), 25, axis=1))
    config = lump_fit(["mask"], {"it.translation": {}})
    config["views"] = [*config["views"] * 3, {"camera": CAMERA, "mask": "moved.npy"}]
    assert "in view 3" in attempt(config, steps=5).message


def test_a_wrong_colour_is_stuck():
    shoot(mesh=None, shape="sphere", color=[0.05, 0.1, 0.9])
    parameters = {"it.color": {"init": [0.9, 0.5, 0.1]}}
    config = lump_fit(["image", "mask"], parameters, mesh=None, shape="sphere")
    assert attempt(config, steps=2).status == "stuck"


def test_a_fit_that_cannot_match_by_design_is_not_stuck():
    write_lump()
    objects = {"it": {"shape": "sphere", "scale": 0.8}}
    target = {"objects": {"it": LUMP | {"shape": None, "scale": 1}}}
    config = {"objects": objects, "target": target, "views": ORBIT, "losses": {"mask": 1}}
    assert fit(config, parameters={"it.scale": {}}).final_loss > 0


@pytest.mark.parametrize(("low", "steps", "status"), [(0.2, 30, "finished"), (-1, 1, "stuck")])
def test_bounds_excuse_only_a_fit_that_has_reached_them(low, steps, status):
    shoot()
    parameters = {"it.translation": {"init": [0.25, 0, 0], "bounds": [[low, -1, -1], 1]}}
    assert attempt(lump_fit(["mask"], parameters), steps=steps, early_stop=False).status == status


def test_keypoints_that_are_not_met_are_stuck():
    write_lump()
    keypoints = {"it": [[0, 10, 10], [5, 40, 10], [9, 20, 30]]}
    config = {"objects": {"it": LUMP}, "views": [{"camera": CAMERA, "keypoints": keypoints}]}
    result = attempt(config, parameters={"it.translation": {}}, steps=2)
    assert "of its keypoints are met" in result.message


def test_a_texture_that_is_coarser_than_its_target_is_not_stuck():
    np.save("fine.npy", np.kron(noise(16, 16, 3), np.ones((4, 4, 1), "f")))
    np.save("coarse.npy", np.full((2, 2, 3), 0.5, "f"))
    config = {"objects": {"it": {"mesh": TEAPOT_MESH, "texture": "coarse.npy"}}, "views": ORBIT}
    config["target"] = {"objects": {"it": {"texture": "fine.npy"}}}
    assert fit(config, parameters={"it.texture": {}}, steps=10).final_loss > 0.001
