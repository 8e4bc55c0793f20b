"""Vertex clustering."""

from rendopt.solvers.pose.object_model import cluster_means, cluster_vertices

from ...helpers import floats


def test_vertices_in_one_cell_are_merged_at_their_mean():
    vertices = floats([[0, 0, 0], [0, 0, 5], [0.5, 0.5, 0], [5, 0, 0]])
    groups = cluster_vertices(vertices, cell=1.0)
    assert groups.tolist() == [0, 1, 0, 2]
    assert cluster_means(vertices, groups).tolist() == [[0.25, 0.25, 0], [0, 0, 5], [5, 0, 0]]
