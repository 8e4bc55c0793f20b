"""Lens distortion models."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rendopt import Lens


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.floats(-0.15, 0.15), min_size=4, max_size=4), st.booleans())
def test_undistorting_inverts_distorting(numbers, fisheye):
    lens = Lens(tuple(numbers), fisheye)
    points = torch.linspace(-0.4, 0.45, 12).view(6, 2).double()
    assert torch.allclose(lens.undistort(lens.distort(points)), points, atol=1e-7)
