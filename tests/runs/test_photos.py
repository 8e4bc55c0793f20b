"""Gradient descent on photos: backgrounds, occluders and exposure, for any parameter."""

from itertools import product

import numpy as np
import pytest
import torch

from rendopt import load_scene

from ..helpers import fit, noise, slow_cases
from ..lump import CAMERA, LUMP, distance, lump_fit, shoot

PARAMETER_SETS = [["translation"], *slow_cases(["scale"], ["pose", "vertex_colors"])]
START = {"it.translation": {"init": [0.2, -0.15, 0.25]}}


@pytest.mark.parametrize("names", PARAMETER_SETS)
def test_a_right_start_stays_on_a_white_background(names):
    shoot(background=1.0)
    assert distance(fit(lump_fit(["image"], {f"it.{name}": {} for name in names}))) < 0.02


@pytest.mark.parametrize("names", PARAMETER_SETS)
def test_a_right_start_stays_when_a_part_is_hidden(names):
    shoot(hidden_from=76)
    config = lump_fit(["image", "mask"], {f"it.{name}": {} for name in names})
    assert distance(fit(config)) < 0.04


@pytest.mark.parametrize(
    ("cues", "background"),
    [
        (["image"], 1.0),
        pytest.param(["image"], "clutter", marks=pytest.mark.slow),
        (["mask"], 0.0),
        pytest.param(["image", "mask", "depth"], "clutter", marks=pytest.mark.slow),
    ],
)
def test_a_translation_is_found_under_another_exposure_and_an_occluder(cues, background):
    shoot(background, hidden_from=78, exposure=0.6)
    assert distance(fit(lump_fit(cues, START))) < 0.04


@pytest.mark.slow
@pytest.mark.parametrize("start", list(product([-0.3, 0.3], repeat=3)))
def test_depth_alone_draws_an_object_in_from_every_side(start):
    shoot()
    assert distance(fit(lump_fit(["depth"], {"it.translation": {"init": start}}))) < 0.02


def test_depth_in_front_of_the_surface_is_an_occluder_and_holes_say_nothing():
    shoot(hidden_from=72)
    depth = np.load("depth.npy")
    np.save("depth.npy", depth * (noise(*depth.shape) > 0.2).numpy())
    assert distance(fit(lump_fit(["depth"], START))) < 0.02


def test_a_silhouette_that_misses_its_mask_is_drawn_to_it():
    shoot(scale=0.5)
    config = lump_fit(["image", "mask"], {"it.translation": {"init": [0, 1, 0]}}, scale=0.5)
    assert fit(config).parameters["it.translation"].norm() < 0.05


def test_a_fit_of_colour_does_not_discount_the_exposure():
    shoot(0.8, hidden_from=78, mesh=None, shape="sphere", color=[0.6, 0.2, 0.1])
    config = lump_fit(["image", "mask"], {"it.color": {}}, mesh=None, shape="sphere")
    assert fit(config).parameters["it.color"].tolist() == pytest.approx([0.6, 0.2, 0.1], abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("deforms", [False, True])
def test_a_photo_that_the_mesh_cannot_explain_does_not_spoil_keypoints(deforms):
    shoot("clutter")
    np.save("image.npy", np.load("image.npy") * (0.2 + noise(96, 128, 3).numpy()))
    scene = load_scene({"objects": {"it": LUMP}, "views": [{"camera": CAMERA}]})
    chosen, (camera,) = torch.arange(0, 162, 4), scene.cameras

    def pixels_of(scene):
        points = scene.vertices("it").detach()[chosen] @ camera.R.float().T + camera.t.float()
        return camera.project(points, camera.K.float())

    marked = torch.cat([chosen[:, None], pixels_of(scene) + 2 * noise(len(chosen), 2) - 1], 1)
    errors = []
    for cues in ([], ["image"]):
        config = lump_fit(cues, START | {"it.rotation": {"init": [5, -10, 5]}}) | {"align": None}
        config["views"][0]["keypoints"] = {"it": marked}
        if deforms:
            model = torch.nn.Linear(3, 162 * 3, bias=False)
            model.weight.data = 0.2 * scene.vertices("it").diag_embed().flatten(0, 1)
            stretch = {"load": model, "code": [[1.0, -1, 0]], "drives": "it.vertex_translation"}
            config["models"], config["parameters"]["m.code"] = {"m": stretch}, {}
        errors.append((pixels_of(fit(config).scene) - pixels_of(scene)).norm(dim=1).mean())
    assert errors[1] < errors[0] + 0.1 < 0.5
