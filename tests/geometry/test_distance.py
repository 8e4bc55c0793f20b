"""Distances from points to a mesh, and between two meshes."""

import numpy as np
import pytest
import trimesh

from rendopt.geometry.distance import distances, surface_distance

BOX = trimesh.creation.box()
TRIANGLE = trimesh.Trimesh(np.eye(3), [[0, 1, 2]])


@pytest.mark.parametrize("shape", [trimesh.creation.torus(1, 0.4, 7, 5), TRIANGLE])
def test_distances_are_exact(shape):
    points = np.random.default_rng(0).normal(size=(60, 3))
    expected = trimesh.proximity.closest_point_naive(shape, points)[1]
    assert distances(points, shape.vertices, shape.faces) == pytest.approx(expected)


def test_both_directions_count_alike_in_the_surface_distance():
    found = surface_distance((BOX.vertices, BOX.faces), (3 * BOX.vertices, BOX.faces))
    assert found == pytest.approx({"rms": 2**0.5, "mean": (1 + 3**0.5) / 2, "max": 3**0.5})
