"""The Laplacian preconditioner."""

import copy
import pickle

import pytest
import torch

from rendopt.geometry.smoothing import Smoother

from ..helpers import icosphere, noise

BALL = icosphere(2)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
@pytest.mark.parametrize("used", [False, True])
def test_a_copy_smooths_as_the_original_does(clone, used):
    smoother = Smoother(BALL.vertices, BALL.faces)
    gradient = noise(len(BALL.vertices), 3)
    if used:
        smoother(gradient, 0.1)
    cloned = clone(smoother)
    for reach in (0.1, 0.3, 0):
        assert torch.equal(cloned(gradient, reach), smoother(gradient, reach))


def test_a_longer_reach_spreads_a_gradient_further():
    smoother = Smoother(BALL.vertices, BALL.faces)
    spike = torch.zeros_like(BALL.vertices)
    spike[0] = 1
    near, far = (smoother(spike, reach)[:, 0] for reach in (0.02, 2.0))
    assert near.argmax() == 0
    assert near.median() < 0.01 * near.max()
    assert far.min() > 0.9 * far.max()


def test_vertices_that_share_a_position_move_together():
    soup = BALL.vertices[BALL.faces].reshape(-1, 3)
    smoothed = Smoother(soup, torch.arange(len(soup)).view(-1, 3))(noise(len(soup), 3), 0)
    assert len(smoothed[BALL.faces.ravel() == 0].unique(dim=0)) == 1


def test_a_loose_part_follows_its_neighbour():
    count = len(BALL.vertices)
    vertices = torch.cat([BALL.vertices, BALL.vertices + torch.tensor([2.1, 0, 0])])
    smoother = Smoother(vertices, torch.cat([BALL.faces, BALL.faces + count]))
    smoothed = smoother(torch.cat([torch.ones(count, 3), torch.zeros(count, 3)]), 0.5)
    assert smoothed[count:].min() > 0.1 * smoothed.max()
