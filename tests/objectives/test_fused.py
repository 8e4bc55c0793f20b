"""Losses taken inside the rasteriser equal those taken in torch, and so do their gradients."""

import pytest
import torch

from rendopt import render
from rendopt.names import LOSS_TARGETS
from rendopt.objectives.fused import Fusion
from rendopt.objectives.losses import image_loss
from rendopt.objectives.targets import Targets
from rendopt.rendering.raster import fused, visible
from rendopt.rendering.viewport import Viewport

from ..helpers import camera, icosphere, mixed_scene, noise, quad, scene_of

NAMES = ("a.vertex_translation", "a.vertex_colors", "b.pose", "b.texture", "cameras.focal")


@pytest.mark.parametrize(("views", "trust"), [(None, False), ([1], False), ([1], True)])
@pytest.mark.parametrize(
    ("weights", "samples"),
    [
        ({"color": 1.0, "mask": 0.3}, 4),
        ({"mask": 1.0, "color_l1": 2.0, "normal": 0.5}, 1),
        ({"color_robust": 1.0, "color": 1.0}, 16),
        ({"mask": 1.0}, 4),
        ({"normal_l1": 1.0}, 4),
    ],
)
def test_fused_losses_are_torchs(weights, samples, views, trust, monkeypatch):
    monkeypatch.setattr(fused, "SAMPLES_A_THREAD", 1)
    scene = mixed_scene(40, 31, samples=samples)
    scene["c.translation"] = [0, -50, 0]  # Away, so that much of the frame is empty.
    leaves = [scene.leaf(name) for name in NAMES]
    images = {kind: torch.zeros(2, 31, 40, 3) for kind in ("color", "normal")}
    for image in images.values():
        image[:, 2:20, 25:38] = noise(2, 18, 13, 3)
    images["mask"] = images["color"][..., 0] * torch.tensor([0, 1])[:, None, None]
    images |= {"trust": noise(2, 31, 40)} if trust else {}
    targets = Targets(images, {"mask": torch.tensor([0.0, 1.0])})
    rendering, own = render(scene, views=views), targets.of(views)
    plain = {n: w * image_loss(n, LOSS_TARGETS[n], rendering, own, 1) for n, w in weights.items()}
    quick = Fusion.of(scene, targets, weights)(Viewport.of(scene, views), views)
    assert {n: t.item() for n, t in quick.items()} == pytest.approx(
        {n: t.item() for n, t in plain.items()}, rel=1e-5
    )
    gradients = (
        torch.autograd.grad(sum(terms.values()), leaves, materialize_grads=True)
        for terms in (quick, plain)
    )
    for found, expected in zip(*gradients, strict=True):
        assert (found - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize("extent", [None, 3])
def test_a_rigid_gradient_is_the_sum_of_its_vertices(extent):
    ball = icosphere(2, colors=noise(162, 3))
    view = camera().looking((0.4, 0.3, 3), (0, 0, 0), width=50, height=37, extent=extent)
    far = quad([[90, 0, 0], [91, 0, 0], [91, 1, 0], [90, 1, 0]])
    gradients = []
    for meshes in ((ball,), (ball, far)):  # A second object makes the first move by its vertices.
        scene = scene_of(*meshes, cameras=[view])
        leaves = [scene.leaf("a.pose"), scene.leaf("a.scale", [1, 0.8, 0.9])]
        loss = (render(scene).color * torch.linspace(0, 1, 37 * 50 * 3).view(37, 50, 3) ** 2).sum()
        gradients.append(torch.cat(torch.autograd.grad(loss, leaves)))
    assert (gradients[0] - gradients[1]).norm() < 1e-3 * gradients[1].norm()


def test_bands_and_atomics_draw_the_same(monkeypatch):
    images = []
    for bands in (0, 1, 5):
        monkeypatch.setattr(visible, "_bands", lambda *_, own=bands: own)
        images.append(render(mixed_scene(150, 120)).color)
    assert torch.equal(images[0], images[1]) and torch.equal(images[0], images[2])
