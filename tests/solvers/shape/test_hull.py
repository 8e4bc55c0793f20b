"""Silhouette cones and their intersection, on a ball of radius 1 whose masks are known."""

import pytest
import torch
import trimesh

from rendopt import render
from rendopt.solvers.shape.hull import HullOptions, SilhouetteCone, visual_hull

from ...helpers import camera, icosphere, scene_of


@pytest.fixture
def cones():
    places = (6, 0, 0), (0, 0, 6), (4, 4, 2), (-4, 4, 2), (0, 4, -4), (-4, 0, 4)
    cameras = [camera(place, width=64, height=64, fov=30) for place in places]
    masks = render(scene_of(icosphere(3), cameras=cameras)).mask
    return [SilhouetteCone(*view) for view in zip(cameras, masks, strict=True)]


def test_the_signed_distance_to_a_cone_is_in_world_units(cones):
    points = torch.tensor([[0, 0.5, 0], [0, 1.4, 0], [0, 9, 0]], dtype=torch.float64)
    distances, in_frame = cones[0].signed_distance(points)
    assert distances[:2].tolist() == pytest.approx([-0.5, 0.4], abs=0.06)
    assert distances[2] > 0
    assert in_frame.tolist() == [True, True, False]


def test_options_set_the_resolution_of_a_hull_that_hugs_the_object(cones):
    coarse, fine = (
        trimesh.Trimesh(*visual_hull(cones, HullOptions(grids=(16, cells))), process=False)
        for cells in (12, 24)
    )
    assert fine.is_volume
    assert fine.volume == pytest.approx(4.19, rel=0.15)
    assert len(fine.vertices) > 3 * len(coarse.vertices)
