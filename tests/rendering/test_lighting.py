"""`lit` shading against closed forms, orthographic cameras, and custom shading."""

import math
from dataclasses import replace

import pytest
import torch

from benchmarks import gradients
from benchmarks.gradients import Case
from rendopt import (
    Camera,
    Gloss,
    InputError,
    Light,
    RenderSettings,
    Scene,
    SceneObject,
    illuminate,
    load_mesh,
    rasterize,
    render,
)

from ..helpers import TEAPOT_MESH, camera, floats, icosphere, mixed_scene, noise, quad, scene_of

ALBEDO = floats([0.8, 0.5, 0.2])
LIGHTS = {
    "fill": Light("ambient", floats([0.1, 0.1, 0.2])),
    "sun": Light("directional", floats([2, 2, 1]), direction=floats([1, -1, 2])),
    "bulb": Light("point", floats([6, 3, 3]), floats([-1, 1, -2])),
}


def lit(scene, lights=LIGHTS):
    return Scene(
        scene.objects, scene.cameras, replace(scene.settings, shading="lit"), lights=lights
    )


@pytest.mark.parametrize(
    ("light", "factor"),
    [
        (Light("ambient", floats(0.5)), 0.5),
        (Light("directional", direction=floats([3, 0, -4])), 0.8 / math.pi),
        (Light("directional", direction=floats([0, 0, 1])), 0),
        (Light("point", position=floats([3, 0, 4])), 0.8 / 25 / math.pi),
        (Light("spot", floats(1), floats([3, 0, 4]), floats([0, 0, -1]), 3), 0.8**4 / 25 / math.pi),
        (
            Light("spot", floats(1), floats([3, 0, 4]), floats([0, 0, -1]), 3, False),
            0.8**4 / math.pi,
        ),
    ],
)
def test_a_matte_card_under_each_light(light, factor):
    scene = scene_of(quad(color=ALBEDO), cameras=[camera(width=33, height=33)], samples=1)
    torch.testing.assert_close(render(lit(scene, {"one": light})).color[0, 16, 16], ALBEDO * factor)


def sphere_directions(count=200_000):
    index = torch.arange(count).double() + 0.5
    z, around = 1 - 2 * index / count, index * math.pi * (3 - math.sqrt(5))
    return torch.stack(
        [(1 - z * z).sqrt() * around.cos(), (1 - z * z).sqrt() * around.sin(), z], 1
    ).float()


def test_harmonics_give_the_integral_of_their_radiance():
    directions = sphere_directions()
    x, y, z = directions.unbind(1)
    basis = torch.stack([x * 0 + 1, y, z, x, x * y, y * z, 3 * z * z - 1, x * z, x * x - y * y], 1)
    basis /= (basis.square().mean(0) * 4 * math.pi).sqrt()
    coefficients, normals = noise(9, 3), torch.nn.functional.normalize(noise(5, 3) - 0.5)
    expected = 4 * (normals @ directions.T).clamp_min(0) @ (basis @ coefficients) / len(directions)
    found = illuminate(
        [Light("harmonic", coefficients=coefficients)], torch.ones(5, 3), normals, normals
    )
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("metalness", [0, 1])
def test_the_highlight_seen_head_on_has_gltfs_height(metalness):
    card = quad(color=ALBEDO)
    scene = lit(
        scene_of(card, cameras=[camera(width=33, height=33)], samples=1),
        {"sun": Light("directional", direction=floats([0, 0, -1]))},
    )
    scene["a.roughness"], scene["a.metalness"] = 0.5, metalness
    peak = 1 / (4 * math.pi * 0.5**4)
    expected = ALBEDO * peak if metalness else 0.96 * ALBEDO / math.pi + 0.04 * peak
    torch.testing.assert_close(render(scene).color[0, 16, 16], expected)


def test_a_white_metal_reflects_nearly_all_light_and_never_more():
    directions = sphere_directions()
    up = floats([0, 0, 1])
    light = Light("directional", direction=floats([-0.6, 0, -0.8]))
    gloss = Gloss(directions, floats(0.3), floats(1), floats(1))
    radiance = illuminate([light], torch.ones(3), up, up, gloss)[:, 0]
    assert 0.97 < (radiance * directions[:, 2].clamp_min(0)).mean() * 4 * math.pi / 0.8 < 1


def test_a_matte_object_stays_matte_beside_a_glossy_one():
    scene = lit(mixed_scene())
    matte = render(scene).color
    scene["a.roughness"] = 0.3
    changed = (render(scene).color - matte).abs().amax(-1) > 1e-6
    ball = mixed_scene()
    ball["a.color"], ball["b.color"], ball["c.color"] = 1.0, 0.0, 0.0
    assert changed.any()
    assert (render(ball).color[changed] > 0).all()


@pytest.mark.parametrize("samples", [1, 4])
def test_fragments_resolve_to_the_built_in_images(samples):
    scene = mixed_scene(samples=samples)
    rendering, fragments = render(scene), rasterize(scene)
    image, mask = fragments.resolve(
        torch.cat([fragments.albedo, fragments.normal, fragments.view[:, None]], 1)
    )
    expected = [
        rendering.color,
        rendering.normal,
        rendering.mask[..., None] * floats([0, 1]).view(2, 1, 1, 1),
    ]
    torch.testing.assert_close(image, torch.cat(expected, -1))
    assert torch.equal(mask, rendering.mask)


def test_fragments_of_an_empty_view():
    scene = lit(scene_of(icosphere(), cameras=[camera((0, 0, 3), (0, 0, 9))]))
    shift = scene.leaf("a.translation")
    color = render(scene).color
    color.sum().backward()
    assert not color.any()
    assert not shift.grad.any()


def test_attributes_are_checked_and_differentiable():
    fragments = rasterize(scene_of(icosphere(0)))
    with pytest.raises(InputError, match=r"shape \(12, channels\)"):
        fragments.interpolate(torch.zeros(5, 2))
    with pytest.raises(InputError, match="indices below 4"):
        fragments.interpolate(torch.zeros(4, 2), torch.full((20, 3), 4))
    values, change, weights = noise(12, 5).requires_grad_(), noise(12, 5, seed=1), noise(32, 32, 5)

    def loss(values):
        return (fragments.resolve(fragments.interpolate(values))[0] * weights).sum()

    (gradient,) = torch.autograd.grad(loss(values), values)
    assert (gradient * change).sum().item() == pytest.approx(loss(change).item(), rel=1e-4)


@pytest.fixture(scope="module")
def teapot():
    return load_mesh(TEAPOT_MESH)


@pytest.mark.parametrize("make", [gradients.rigid, gradients.non_rigid])
def test_lit_gradients(teapot, make):
    case = make(teapot, 256, "albedo")
    case.scene = lit(case.scene)
    case.scene["moved.roughness"] = 0.4
    assert case.error(4) < 0.03


def test_custom_shading_gets_silhouette_gradients(teapot, monkeypatch):
    def toon(scene):
        fragments = rasterize(scene)
        height = fragments.interpolate(scene.objects["moved"].mesh.vertices[:, 1:2])
        return fragments.resolve(
            (2 + height.mul(9).sin()) * fragments.normal[:, 2:].square().add(0.3)
        )[0]

    monkeypatch.setattr("rendopt.render", toon)
    assert replace(gradients.rigid(teapot, 256), image=lambda image: image).error(4) < 0.03


def orthographic_camera(position=(0, 0, -3), side=128):
    return Camera.looking(position, (0, 0, 0), width=side, height=side, extent=2.5)


def test_an_orthographic_camera_ignores_distance_and_cuts_at_its_plane():
    near, far = (
        render(scene_of(icosphere(3), cameras=[orthographic_camera((0, 0, z))])) for z in (2, 200)
    )
    assert torch.equal(near.mask, far.mask)
    assert near.mask.mean().item() == pytest.approx(math.pi / 2.5**2, rel=0.01)
    assert far.depth[0, 64, 64].item() == pytest.approx(199, abs=0.01)
    inside = render(scene_of(icosphere(3), cameras=[orthographic_camera((0, 0, 0.5))]))
    assert inside.depth[0, 64, 64].item() == pytest.approx(1.5, abs=0.01)


def test_orthographic_gradients(teapot):
    objects = {"moved": SceneObject(gradients.in_unit_sphere(teapot))}
    scene = Scene(
        objects, [orthographic_camera((1, 1, -3), 256)], RenderSettings(shading="normals")
    )
    assert Case(scene, gradients.translate).error(4) < 0.03
    crossing = gradients.crossing(128)
    crossing.scene = Scene(crossing.scene.objects, [orthographic_camera()])
    assert crossing.error(4) < 0.05
