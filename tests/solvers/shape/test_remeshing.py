"""Edits that keep a mesh a manifold, and the geometry round them."""

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from rendopt import InputError
from rendopt.geometry.distance import distances, surface_distance
from rendopt.geometry.isosurface import isosurface
from rendopt.solvers.shape import edits
from rendopt.solvers.shape.manifold import Manifold, closed_surface

STARTS = {
    "tetrahedron": trimesh.Trimesh(np.eye(4)[:, :3], [[0, 1, 2], [0, 3, 1], [1, 3, 2], [2, 3, 0]]),
    "ball": trimesh.creation.icosahedron(),
    "torus": trimesh.creation.torus(1, 0.4, 4, 3),
    "two": trimesh.creation.box() + trimesh.creation.torus(3, 0.4, 5, 4),
}


def editable(shape, room=100):
    table = np.hstack([shape.vertices, shape.vertices @ [[1], [2], [3]]]).astype(np.float32)
    return Manifold.of(np.array(shape.faces)).editable(table, room)


def check(manifold, table, like):
    """By trimesh's own account, and by building the twins afresh."""
    shape = trimesh.Trimesh(table[:, :3], manifold.faces, process=False)
    assert shape.is_watertight and shape.is_winding_consistent
    assert (shape.euler_number, shape.body_count) == (like.euler_number, like.body_count)
    assert np.array_equal(Manifold.of(manifold.faces).twins, manifold.twins)
    return shape


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from(list(STARTS)),
    st.lists(st.tuples(st.sampled_from("sccf"), st.integers(0, 10**6)), min_size=20, max_size=80),
)
def test_any_edits_keep_a_mesh_manifold_oriented_and_of_its_genus(start, steps):
    mesh = editable(STARTS[start])
    for kind, number in steps:
        live = np.flatnonzero(mesh.origins[: mesh.counts[1]] != edits.GONE)
        edge = live[number % len(live)]
        if kind == "s":
            edits.split(mesh, edge)
        elif kind == "c" and edits.can_collapse(mesh, edge):
            edits.collapse(mesh, edge)
        elif kind == "f" and edits.can_flip(mesh, edge):
            edits.flip(mesh, edge)
    manifold, table = Manifold.compacted(mesh)
    check(manifold, table, STARTS[start])
    valences = mesh.valences[: mesh.counts[0]]
    assert np.array_equal(np.bincount(manifold.faces.ravel()), valences[valences > 0])
    assert table[:, 3] == pytest.approx(table[:, :3] @ [1, 2, 3], abs=1e-4), "it is carried along"


@pytest.mark.parametrize(
    ("edit", "vertices"), [(edits.split, 13), (edits.collapse, 11), (edits.flip, 12)]
)
def test_each_edit_does_what_it_says(edit, vertices):
    mesh = editable(ball := STARTS["ball"])
    a, b, left, right = (ball.vertices[k] for k in edits.quad(mesh, 7))
    edit(mesh, 7)
    shape = check(*Manifold.compacted(mesh), ball)
    middles = shape.vertices[shape.edges].mean(1) if edit is edits.flip else shape.vertices
    expected = (left + right) / 2 if edit is edits.flip else (a + b) / 2
    assert (len(shape.vertices), np.abs(middles - expected).max(1).min() < 1e-6) == (vertices, True)


@pytest.mark.parametrize("seed", range(4))
def test_passes_over_a_crumpled_mesh_keep_it_manifold_and_within_budget(seed):
    random, start = np.random.default_rng(seed), trimesh.creation.torus(1, 0.4, 12, 8)
    manifold, table = Manifold.of(np.array(start.faces)), np.zeros((96, 7), np.float32)
    table[:, :3] = start.vertices
    for _ in range(12):
        table[:, :3] += random.normal(0, 0.08, (len(table), 3))
        table[:, 3], table[:, 4:] = (
            random.choice([0.05, 0.3, 3]),
            random.normal(size=(len(table), 3)),
        )
        manifold, table = manifold.remeshed(table, 400)
        manifold, order = manifold.reordered(table[:, :3])
        table = table[order]
        assert len(check(manifold, table, start).vertices) <= 400


def test_passes_bring_edges_to_their_length():
    start = trimesh.creation.icosphere(1)
    manifold, table = (
        Manifold.of(np.array(start.faces)),
        np.hstack([start.vertices, np.ones((42, 4))]),
    )
    for length in (0.1, 0.3):
        for _ in range(8):
            table[:, 3], table[:, 4:] = length, table[:, :3]
            manifold, table = manifold.remeshed(table.astype(np.float32), 10**6)
        shape = check(manifold, table, start)
        assert 0.7 < shape.edges_unique_length.mean() / length < 1.2
        assert np.linalg.norm(shape.vertices, axis=1) == pytest.approx(1, abs=0.02)


BOX = trimesh.creation.box()
PINCHED = BOX + BOX.copy().apply_translation([1, 1, 1])


@pytest.mark.parametrize(
    ("vertices", "faces", "words"),
    [
        (BOX.vertices, BOX.faces[1:], "is open: 3 of its edges"),
        (BOX.vertices, [*BOX.faces, BOX.faces[0]], "3 of its edges have more than two faces"),
        (BOX.vertices, [*BOX.faces[1:], BOX.faces[0][::-1]], "wound both ways"),
        (PINCHED.vertices, PINCHED.faces, "pinches at 1 vertices"),
        (np.eye(3), [[0, 1, 2], [2, 1, 0]], "no thickness"),
    ],
)
def test_what_is_no_closed_manifold_is_refused_with_the_reason(vertices, faces, words):
    with pytest.raises(InputError, match=words):
        closed_surface(np.array(vertices), np.array(faces))


def test_a_soup_of_triangles_that_is_inside_out_is_mended():
    soup = BOX.vertices[BOX.faces[:, ::-1]].reshape(-1, 3)
    manifold, kept = closed_surface(soup, np.arange(36).reshape(-1, 3))
    assert check(manifold, soup[kept], BOX).volume == pytest.approx(1)


def test_an_isosurface_has_the_shape_and_genus_of_its_field():
    x, y, z = np.indices((40, 40, 20)) - np.array([19.3, 20.1, 9.6])[:, None, None, None]
    vertices, faces = isosurface(np.hypot(np.hypot(x, y) - 12, z) - 5)
    shape = check(Manifold.of(faces), vertices, STARTS["torus"])
    assert shape.volume == pytest.approx(2 * np.pi**2 * 12 * 25, rel=0.02)


def test_distances_are_exact():
    random = np.random.default_rng(0)
    points, shape = random.normal(size=(60, 3)), trimesh.creation.torus(1, 0.4, 7, 5)
    expected = trimesh.proximity.closest_point_naive(shape, points)[1]
    assert distances(points, shape.vertices, shape.faces) == pytest.approx(expected)
    found = surface_distance((BOX.vertices, BOX.faces), (3 * BOX.vertices, BOX.faces))
    assert found == pytest.approx({"rms": 2**0.5, "mean": (1 + 3**0.5) / 2, "max": 3**0.5})
