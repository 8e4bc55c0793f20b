"""Masks from photos with a plain background."""

import imageio.v3 as iio
import numpy as np
import pytest

from rendopt.runs.job import prepare

from ..camera_case import MARKER


def test_a_plain_background_gives_masks():
    picture = np.full((40, 60, 3), [20, 160, 40], np.uint8)
    picture[10:30, 15:45] = 200
    picture[15:25, 20:25] = picture[10:20, 35] = picture[0, 0]  # A hole, and a crease.
    picture[3, 3] = 255
    iio.imwrite("a.png", picture)
    source = {"objects": MARKER, "views": [{"camera": {"position": [0, 0, 3]}, "image": "a.png"}]}
    job = prepare(source | {"background": {"closing": 1}})
    assert job.frames[0].picture(0).mask.sum() == pytest.approx(600 - 50, abs=5)
