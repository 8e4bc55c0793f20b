"""Half-edge edits and passes that keep a mesh a manifold, and the remesher that drives them."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from rendopt import FitError, InputError
from rendopt.solvers.shape import edits
from rendopt.solvers.shape.edits import NORMAL, TARGET_LENGTH
from rendopt.solvers.shape.manifold import Manifold, closed_surface
from rendopt.solvers.shape.remesh_options import DEFAULT_OPTIONS, RemeshOptions
from rendopt.solvers.shape.remesher import Remesher, RemeshLimits

XYZ = slice(edits.POSITION, TARGET_LENGTH)
STARTS = {
    "tetrahedron": trimesh.Trimesh(np.eye(4)[:, :3], [[0, 1, 2], [0, 3, 1], [1, 3, 2], [2, 3, 0]]),
    "ball": trimesh.creation.icosahedron(),
    "torus": trimesh.creation.torus(1, 0.4, 4, 3),
    "two": trimesh.creation.box() + trimesh.creation.torus(3, 0.4, 5, 4),
}


def editable(shape, splits=100):
    """Each vertex carries a linear function of its position, in its last column."""
    attributes = np.hstack([shape.vertices, shape.vertices @ [[1], [2], [3]]]).astype(np.float32)
    return Manifold.from_faces(np.array(shape.faces)).editable(attributes, splits)


def check(manifold, attributes, like):
    """Check for a manifold of the topology of `like`: by trimesh, and by pairing twins afresh."""
    shape = trimesh.Trimesh(attributes[:, XYZ], manifold.faces, process=False)
    assert shape.is_watertight
    assert shape.is_winding_consistent
    assert shape.euler_number == like.euler_number
    assert shape.body_count == like.body_count
    assert np.array_equal(Manifold.from_faces(manifold.faces).twins, manifold.twins)
    return shape


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from(list(STARTS)),
    st.lists(st.tuples(st.sampled_from("sccf"), st.integers(0, 10**6)), min_size=20, max_size=80),
)
def test_any_edits_keep_a_mesh_manifold_oriented_and_of_its_genus(start, steps):
    mesh = editable(STARTS[start])
    for kind, number in steps:
        live = np.flatnonzero(mesh.origins[: mesh.counts[edits.HALF_EDGE_ROWS]] != edits.DELETED)
        edge = live[number % len(live)]
        if kind == "s":
            edits.split(mesh, edge)
        elif kind == "c" and edits.can_collapse(mesh, edge):
            edits.collapse(mesh, edge)
        elif kind == "f" and edits.can_flip(mesh, edge):
            edits.flip(mesh, edge)
    manifold, attributes = Manifold.compacted(mesh)
    check(manifold, attributes, STARTS[start])
    valences = mesh.valences[: mesh.counts[edits.VERTEX_ROWS]]
    assert np.array_equal(np.bincount(manifold.faces.ravel()), valences[valences > 0])
    assert attributes[:, -1] == pytest.approx(attributes[:, XYZ] @ [1, 2, 3], abs=1e-4)


@pytest.mark.parametrize(
    ("edit", "vertices"), [(edits.split, 13), (edits.collapse, 11), (edits.flip, 12)]
)
def test_each_edit_does_what_it_says(edit, vertices):
    ball = STARTS["ball"]
    mesh = editable(ball)
    a, b, left, right = (ball.vertices[k] for k in edits.quad(mesh, 7))
    edit(mesh, 7)
    shape = check(*Manifold.compacted(mesh), ball)
    middles = shape.vertices[shape.edges].mean(1) if edit is edits.flip else shape.vertices
    expected = (left + right) / 2 if edit is edits.flip else (a + b) / 2
    assert len(shape.vertices) == vertices
    assert np.abs(middles - expected).max(1).min() < 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_passes_over_a_crumpled_mesh_keep_it_manifold_and_within_budget(seed):
    random = np.random.default_rng(seed)
    start = trimesh.creation.torus(1, 0.4, 12, 8)
    manifold = Manifold.from_faces(np.array(start.faces))
    attributes = np.zeros((96, 7), np.float32)
    attributes[:, XYZ] = start.vertices
    for _ in range(12):
        attributes[:, XYZ] += random.normal(0, 0.08, (len(attributes), 3))
        attributes[:, TARGET_LENGTH] = random.choice([0.05, 0.3, 3])
        attributes[:, NORMAL:] = random.normal(size=(len(attributes), 3))
        manifold, attributes = manifold.remeshed(attributes, 400)
        manifold, order = manifold.reordered(attributes[:, XYZ])
        attributes = attributes[order]
        assert len(check(manifold, attributes, start).vertices) <= 400


def test_passes_bring_edges_to_their_target_length():
    start = trimesh.creation.icosphere(1)
    manifold = Manifold.from_faces(np.array(start.faces))
    attributes = np.hstack([start.vertices, np.ones((42, 4))])
    for length in (0.1, 0.3):
        for _ in range(8):
            attributes[:, TARGET_LENGTH] = length
            attributes[:, NORMAL:] = attributes[:, XYZ]
            manifold, attributes = manifold.remeshed(attributes.astype(np.float32), 10**6)
        shape = check(manifold, attributes, start)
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


def remeshed_at_rest(shape, limits, options=DEFAULT_OPTIONS, progress=0.6, steps=12):
    """Remesh with no gradient, late enough in a fit that edges go to their finest length."""
    vertices = torch.tensor(shape.vertices).float()
    remesher = Remesher(Manifold.from_faces(np.array(shape.faces)), vertices, limits, options)
    for _ in range(steps):
        vertices = vertices + remesher.step(vertices, torch.zeros_like(vertices), progress)
        if remesher.is_due(progress):
            vertices, _ = remesher.remeshed(vertices, [], progress)
    return check(remesher.manifold, vertices.numpy(), shape)


def test_options_tune_the_remesher():
    ball = trimesh.creation.icosphere(2)
    limits = RemeshLimits(pixel_width=0.05, extent=2.0, lr=0.0)
    usual = remeshed_at_rest(ball, limits)
    finer = remeshed_at_rest(ball, limits, RemeshOptions(finest_pixels=1.0))
    unsplit = remeshed_at_rest(ball, limits, RemeshOptions(split_above=100.0))
    assert len(finer.vertices) > 2 * len(usual.vertices)
    assert len(usual.vertices) > 2 * len(ball.vertices)
    assert len(unsplit.vertices) == len(ball.vertices)
    with pytest.raises(FrozenInstanceError):
        RemeshOptions().step = 1.0


def test_a_budget_that_the_topology_cannot_meet_is_an_error():
    with pytest.raises(FitError, match="need more than 6 vertices"):
        remeshed_at_rest(
            STARTS["torus"], RemeshLimits(pixel_width=0.05, extent=2.0, max_vertices=6), steps=1
        )
