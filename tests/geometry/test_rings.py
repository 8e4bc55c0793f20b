"""Operators on one-rings."""

import math

import pytest
import torch

from rendopt.geometry.rings import OneRings, dot, tangential

from ..helpers import icosphere, noise

BALL = icosphere(3)
RINGS = OneRings(BALL.faces, unit=2.0)


def test_the_mean_is_over_a_vertexs_neighbours():
    values = noise(len(BALL.vertices), 3)
    neighbours = BALL.faces[(BALL.faces == 0).any(1)].unique()[1:]
    assert torch.allclose(RINGS.mean(values)[0], values[neighbours].mean(0))


def test_a_sphere_has_radial_normals_and_its_area_in_the_unit():
    normals, areas = RINGS.normals(BALL.vertices)
    assert torch.allclose(normals, BALL.vertices, atol=0.02)
    assert float(areas.sum()) == pytest.approx(math.pi, rel=0.02)
    assert dot(RINGS.face_normals(BALL.vertices), BALL.vertices[BALL.faces[:, 0]]).min() > 0.99


def test_one_unflagged_face_rules_out_just_its_corners():
    flags = torch.arange(len(BALL.faces))[:, None] != 5
    ruled_out = (~RINGS.all_faces(flags)).nonzero()[:, 0]
    assert ruled_out.tolist() == sorted(BALL.faces[5].tolist())


def test_a_ripple_is_noise_and_not_a_smooth_field():
    zigzag = noise(len(BALL.vertices), 3) - 0.5
    assert RINGS.ripple(zigzag).std() > zigzag.std()
    assert RINGS.ripple(BALL.vertices).std() < 0.05 * BALL.vertices.std()


def test_the_tangential_part_has_nothing_along_the_normal():
    found = tangential(torch.tensor([[1.0, 2, 3]]), torch.tensor([[0.0, 1, 0]]))
    assert found.tolist() == [[1, 0, 3]]
