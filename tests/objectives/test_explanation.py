"""The labels of a photo's pixels, and the noise and light that a render lets one estimate."""

import numpy as np
import pytest
import torch

from rendopt.objectives.explanation import Explanation, PhotoOptions
from rendopt.objectives.filters import MAX_BANDED, box_sum, variance_inflation
from rendopt.objectives.likelihood import PhotoLoss
from rendopt.objectives.observation import Observation
from rendopt.objectives.photo_views import PhotoViews
from rendopt.objectives.targets import Picture
from rendopt.runs.job import prepare

from ..helpers import noise
from ..lump import lump_fit, shoot


def gaussian(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def explained(cues):
    job = prepare(lump_fit(cues, {"it.translation": {}}))
    views = PhotoViews(job.scene, job.objectives[0].photos, ["it"], None)
    render = next(views.renders([0]))
    return Explanation(views.photos[0], render, views.geometries[0], PhotoOptions())


@pytest.mark.parametrize("side", [9, MAX_BANDED + 1])
def test_a_box_sum_is_a_convolution_with_ones(side):
    images = noise(2, side, 7)
    expected = torch.conv2d(images[:, None], torch.ones(1, 1, 5, 5), padding=2)[:, 0]
    torch.testing.assert_close(box_sum(images, 2), expected)


def test_correlated_residuals_count_as_fewer():
    assert variance_inflation(gaussian(1, 64, 64), 4) == pytest.approx(1, abs=0.2)
    assert variance_inflation(torch.ones(1, 64, 64), 4) == 16


def test_depth_sorts_what_lies_outside_a_mask():
    mask, depth = torch.zeros(8, 32), torch.zeros(8, 32)
    mask[:, :8] = 1
    depth[:, :8], depth[:, 8:16], depth[:, 16:24] = 5, 2, 9  # The rest is a hole.
    seen = Observation.of(Picture(mask=mask, depth=depth))
    assert seen.hidden[0, 4::8].tolist() == [0, 1, 0, 0]
    assert seen.background[0, 4::8].tolist() == [0, 0, 1, 0]


def test_only_a_plain_border_is_known_to_be_background():
    color = torch.full((20, 20, 3), 0.7)
    color[8:12, 8:12] = 0
    assert Observation.of(Picture(color=color)).background.sum() == 400 - 16
    assert not Observation.of(Picture(color=noise(20, 20, 3))).background.any()


def test_the_noise_of_depth_is_estimated():
    shoot()
    depth = np.load("depth.npy")
    np.save("depth.npy", (depth > 0) * (depth + 0.03 * gaussian(*depth.shape).numpy()))
    # It is measured along the normals, which lean away from the camera.
    assert 0.015 < explained(["depth", "mask"]).depth_noise < 0.03


def test_exposure_and_tint_are_no_noise():
    shoot(exposure=torch.tensor([0.3, 0.5, 0.8]))
    assert explained(["image", "mask"]).color_noise < 0.01


@pytest.mark.parametrize("cues", [["image"], ["depth"], ["mask"], ["image", "mask", "depth"]])
@pytest.mark.parametrize("escape", [[9, 0, 0], [0, 0, -30], [0.9, 0, 0]])
def test_neither_leaving_nor_shrinking_nor_hiding_lowers_the_loss(cues, escape):
    shoot(1.0, hidden_from=78, exposure=0.5)
    job = prepare(lump_fit(cues, {"it.translation": {}}))
    loss = PhotoLoss(job.scene, job.objectives[0], None, PhotoOptions())
    with torch.no_grad():
        right = sum(loss.of_views(None).values())
        job.scene.leaves["it.translation"].copy_(torch.tensor(escape))
        assert sum(loss.of_views(None).values()) > right + 0.1
