"""Renders through a lens, of views of several sizes, and past the size limit."""

import numpy as np
import pytest
import torch

from rendopt import InputError, load_scene, rasterize, render

from ..camera_case import (
    CAMERA,
    DISTORTION,
    MARKER,
    TALL,
    WIDE,
    centroid,
    marker_scene,
    opencv_projection,
)


@pytest.mark.parametrize("fisheye", [False, True])
def test_a_lens_moves_a_marker_as_opencv_says(fisheye):
    scene = marker_scene([{"camera": CAMERA | {"distortion": DISTORTION, "fisheye": fisheye}}])
    expected = opencv_projection(DISTORTION, fisheye)
    assert np.abs(expected - opencv_projection([0] * 4)).max() > 0.4
    assert centroid(render(scene).mask[0]) == pytest.approx(expected, abs=0.1)
    assert centroid(render(scene, width=64).mask[0]) == pytest.approx(expected / 2 - 0.25, abs=0.1)
    fragments = rasterize(scene)
    assert torch.allclose(fragments.resolve(fragments.albedo)[0], render(scene).color, atol=1e-5)


def test_a_barrel_lens_is_filled_to_its_corners():
    wall = {"wall": {"shape": "box", "scale": 9}}
    scene = load_scene(
        {"objects": wall, "views": [{"camera": CAMERA | {"distortion": DISTORTION}}]}
    )
    assert render(scene).mask.min() > 0.999


def test_smaller_views_are_padded_with_zeros():
    scene = load_scene(
        {"objects": {"a": {"shape": "sphere"}}, "views": [{"camera": WIDE}, {"camera": TALL}]}
    )
    both, wide, tall = (render(scene, views=views) for views in (None, [0], [1]))
    assert [r.mask.shape for r in (both, wide, tall)] == [(2, 40, 48), (1, 24, 48), (1, 40, 20)]
    assert torch.equal(both.depth[0, :24], wide.depth[0])
    assert torch.equal(both.color[1, :, :20], tall.color[0])
    assert both.mask.sum() == wide.mask.sum() + tall.mask.sum()


def test_a_render_past_the_limit_is_refused_before_it_allocates():
    views = {"orbit": 300, "width": 4096, "height": 4096}
    with pytest.raises(InputError, match="samples in one render"):
        render(load_scene({"objects": MARKER, "views": views}))
