"""The preconditioner that a leaf brings to an optimiser of the user's."""

import pytest
import torch

from rendopt import load_scene, render

from ..helpers import PER_VERTEX, flipped_share


@pytest.mark.slow
def test_a_hand_written_adam_loop_does_not_shred_the_teapot():
    def flipped(**options):
        scene = load_scene(PER_VERTEX, "render.device=cpu", views={"width": 96, "height": 96})
        target = render(scene).color
        shift = scene.leaf("teapot.vertex_translation", init=10.0, **options)
        optimizer = torch.optim.Adam([shift], lr=0.5)
        for _ in range(80):
            optimizer.zero_grad()
            (render(scene).color - target).square().mean().backward()
            optimizer.step()
        return flipped_share(scene.objects["teapot"].mesh, shift), shift.norm(dim=1).mean()

    share, error = flipped()
    assert share < 0.001
    assert error < 1.0
    assert flipped(smoothing=0)[0] > 0.05
