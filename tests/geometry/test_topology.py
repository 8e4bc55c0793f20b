"""Welding, connected components and Morton order."""

import numpy as np

from rendopt.geometry.topology import face_parts, group_equal_rows, morton_codes, vertex_parts


def test_equal_rows_are_grouped_as_numpy_groups_them():
    rows = np.random.default_rng(0).integers(0, 3, (50, 3))
    _, first, groups = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    found_groups, found_first = group_equal_rows(rows)
    assert np.array_equal(found_groups, groups.ravel())
    assert np.array_equal(found_first, first)


def test_faces_connect_by_position_and_vertices_by_index():
    vertices = np.vstack([np.eye(3), np.diag([1, 2, 2]), 5 * np.eye(3)])
    faces = np.arange(9).reshape(3, 3)
    assert vertex_parts(9, faces).tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    first, touching, apart = face_parts(vertices, faces)
    assert first == touching
    assert first != apart


def test_morton_order_keeps_near_points_near():
    points = np.random.default_rng(0).random((2000, 3))
    path = points[np.argsort(morton_codes(points))]
    assert np.linalg.norm(np.diff(path, axis=0), axis=1).mean() < 0.15
    assert not morton_codes(np.ones((2, 3))).any()
