"""Face normals, and which corners share a shading normal."""

import torch

from rendopt.geometry.normals import ShadingNormals, face_normals
from rendopt.geometry.shapes import shape

from ..helpers import floats

VERTICES, FACES = floats(shape("box")[0]), torch.from_numpy(shape("box")[1])
FLAT = face_normals(VERTICES, FACES)[:, None].expand(-1, 3, -1) / 4


def test_a_face_normal_is_twice_as_long_as_the_area():
    triangle = floats([[0, 0, 0], [2, 0, 0], [0, 3, 0]])
    assert face_normals(triangle, torch.tensor([[0, 1, 2]])).tolist() == [[0, 0, 6]]


def test_creases_split_normals_unless_the_mesh_is_smooth():
    creased = ShadingNormals(VERTICES, FACES, None)
    assert len(creased.at(None)) == 24
    assert torch.allclose(creased.at(None)[creased.faces], FLAT)
    assert len(ShadingNormals(VERTICES, FACES, None, smooth=True).at(None)) == 8


def test_given_normals_are_kept_and_missing_ones_are_computed():
    given = VERTICES[FACES] / 3**0.5
    given[0] = 0
    normals = ShadingNormals(VERTICES, FACES, given)
    for positions in (None, 2 * VERTICES):
        corners = normals.at(positions)[normals.faces]
        assert torch.allclose(corners[1:], given[1:], atol=1e-6)
        assert torch.allclose(corners[0], FLAT[0])
