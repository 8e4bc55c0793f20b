"""Losses taken inside the rasteriser equal those taken in torch, and so do their gradients."""

from dataclasses import replace

import pytest
import torch

from rendopt import InputError, render
from rendopt.objectives.fused import FusedLoss
from rendopt.objectives.loss_names import LOSS_TARGETS
from rendopt.objectives.losses import image_loss
from rendopt.objectives.targets import Targets
from rendopt.rendering.raster import fused, visibility
from rendopt.rendering.viewport import Viewport

from ..helpers import camera, icosphere, mixed_scene, noise, quad, scene_of

NAMES = ("a.vertex_translation", "a.vertex_colors", "b.pose", "b.texture", "cameras.focal")


def with_pixel_weights(targets, pixel_weights):
    return replace(targets, pixel_weights=pixel_weights)


@pytest.mark.parametrize(
    ("views", "weighted"), [(None, False), ([1], False), (None, True), ([1], True)]
)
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
def test_fused_losses_are_torchs(weights, samples, views, weighted, monkeypatch):
    monkeypatch.setattr(fused, "SAMPLES_PER_THREAD", 1)
    scene = mixed_scene(40, 31, samples=samples)
    scene["c.translation"] = [0, -50, 0]  # Away, so that much of the frame is empty.
    leaves = [scene.leaf(name) for name in NAMES]
    images = {kind: torch.zeros(2, 31, 40, 3) for kind in ("color", "normal")}
    for image in images.values():
        image[:, 2:20, 25:38] = noise(2, 18, 13, 3)
    images["mask"] = images["color"][..., 0] * torch.tensor([0, 1])[:, None, None]
    targets = Targets(images, {"mask": torch.tensor([0.0, 1.0])})
    if weighted:
        targets = with_pixel_weights(targets, 2 * noise(2, 31, 40))
    rendering = render(scene, views=views)
    plain = {
        name: weight * image_loss(name, rendering, targets.of(views), 1)
        for name, weight in weights.items()
    }
    fused_terms = FusedLoss.of(scene, targets, weights)(Viewport.of(scene, views), views)
    assert {n: t.item() for n, t in fused_terms.items()} == pytest.approx(
        {n: t.item() for n, t in plain.items()}, rel=1e-5
    )
    gradients = (
        torch.autograd.grad(sum(terms.values()), leaves, materialize_grads=True)
        for terms in (fused_terms, plain)
    )
    for found, expected in zip(*gradients, strict=True):
        assert (found - expected).norm() <= 1e-4 * expected.norm()


@pytest.mark.parametrize(
    ("name", "penalty"),
    [
        ("color", lambda residual: residual.square()),
        ("color_l1", lambda residual: residual.abs()),
        ("color_robust", lambda residual: 0.01 * (residual.square().mean(-1) / 0.01).log1p()),
        ("normal", lambda residual: residual.square()),
    ],
)
def test_a_pixel_weight_multiplies_the_residual_and_leaves_the_mask_alone(name, penalty):
    scene = mixed_scene()
    leaves = [scene.leaf(parameter) for parameter in NAMES]
    kind = LOSS_TARGETS[name]
    images = {kind: noise(2, 20, 24, 3), "mask": noise(2, 20, 24, seed=1)}
    # From 0 to 3 with many zeros, and neither contiguous nor float32.
    pixel_weights = (4 * noise(2, 24, 20, seed=2) - 1).clamp_min(0).double().mT
    rendering = render(scene)
    residual = (getattr(rendering, kind) - images[kind]) * pixel_weights[..., None]
    on_values = penalty(residual).mean()
    on_mask = (rendering.mask - images["mask"]).square().mean()

    targets = with_pixel_weights(Targets(images), pixel_weights)
    terms = FusedLoss.of(scene, targets, {name: 1, "mask": 1})(Viewport.of(scene), None)

    assert terms[name].item() == pytest.approx(on_values.item(), rel=1e-5)
    assert terms["mask"].item() == pytest.approx(on_mask.item(), rel=1e-5)
    gradients = (
        torch.autograd.grad(loss, leaves, materialize_grads=True)
        for loss in (sum(terms.values()), on_values + on_mask)
    )
    for found, expected in zip(*gradients, strict=True):
        assert (found - expected).norm() <= 1e-4 * expected.norm()


def test_pixel_weights_of_the_wrong_shape_are_refused():
    targets = with_pixel_weights(Targets({"color": noise(2, 20, 24, 3)}), noise(20, 24))
    with pytest.raises(InputError, match=r"shape \(2, 20, 24\), not \(20, 24\)"):
        FusedLoss.of(mixed_scene(), targets, {"color": 1})


def test_a_single_pixel_is_left_to_torch():
    scene = scene_of(icosphere(), cameras=[camera(width=1, height=1)])
    assert FusedLoss.of(scene, Targets({"color": noise(1, 1, 1, 3)}), {"color": 1}) is None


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
        monkeypatch.setattr(visibility, "_bands", lambda *_, bands=bands: bands)
        images.append(render(mixed_scene(150, 120)).color)
    assert torch.equal(images[0], images[1])
    assert torch.equal(images[0], images[2])
