"""The built-in primitives."""

import numpy as np
import pytest
import trimesh

from rendopt.geometry.shapes import shape


@pytest.mark.parametrize("name", ["box", "sphere"])
def test_a_solid_is_closed_and_spans_minus_one_to_one(name):
    solid = trimesh.Trimesh(*shape(name))
    assert solid.is_volume
    assert np.allclose(solid.bounds, [[-1] * 3, [1] * 3])


def test_the_plane_faces_up():
    plane = trimesh.Trimesh(*shape("plane"))
    assert plane.area == 4
    assert np.allclose(plane.face_normals, [0, 1, 0])
