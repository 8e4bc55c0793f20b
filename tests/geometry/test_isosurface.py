"""Marching tetrahedra."""

import numpy as np
import pytest
import trimesh

from rendopt.geometry.isosurface import isosurface
from rendopt.solvers.shape.manifold import Manifold


def test_an_isosurface_has_the_shape_and_genus_of_its_field():
    x, y, z = np.indices((40, 40, 20)) - np.array([19.3, 20.1, 9.6])[:, None, None, None]
    vertices, faces = isosurface(np.hypot(np.hypot(x, y) - 12, z) - 5)
    Manifold.from_faces(faces)
    torus = trimesh.Trimesh(vertices, faces, process=False)
    assert torus.is_watertight
    assert torus.is_winding_consistent
    assert torus.euler_number == 0
    assert torus.body_count == 1
    assert torus.volume == pytest.approx(2 * np.pi**2 * 12 * 25, rel=0.02)


def test_vertices_stay_apart_where_the_surface_meets_grid_points():
    vertices, _ = isosurface(np.abs(np.indices((7, 7, 7)) - 3).max(0) - 2.0)
    assert len(np.unique(vertices, axis=0)) == len(vertices)
