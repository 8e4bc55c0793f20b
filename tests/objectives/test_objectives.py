"""Losses, stages, batches of views, and fitted textures."""

import csv
from pathlib import Path

import imageio.v3 as iio
import pytest
import torch
import trimesh
from scipy.ndimage import gaussian_filter

import rendopt
from rendopt import load_mesh, load_scene, render, save_image
from rendopt.formats.export import write_obj
from rendopt.objectives.fused import FusedLoss
from rendopt.rendering.viewport import Viewport

from ..helpers import (
    PER_VERTEX,
    TEAPOT_MESH,
    TEAPOT_SCENE,
    attempt,
    fit,
    icosphere,
    noise,
    scene_of,
    write,
)

SMALL = {"width": 96, "height": 96}
CAMERA = {"position": [0, 150, -300], "look_at": [0, 45, 0], "width": 128, "height": 96}


def test_ssim_follows_its_definition():
    x, y = (
        noise(1, 40, 30, 1).double(),
        (noise(1, 40, 30, 1) + noise(1, 40, 30, 1, seed=1)).double() / 2,
    )

    def mean(image):
        return gaussian_filter(image[0, ..., 0].numpy(), 1.5, radius=5)[5:-5, 5:-5]

    mx, my = mean(x), mean(y)
    top = (2 * mx * my + 1e-4) * (2 * (mean(x * y) - mx * my) + 9e-4)
    bottom = (mx**2 + my**2 + 1e-4) * (mean(x * x) - mx**2 + mean(y * y) - my**2 + 9e-4)
    assert rendopt.ssim(x, y).item() == pytest.approx((top / bottom).mean())


@pytest.mark.parametrize(
    "loss", ["color", "color_l1", "color_robust", "ssim", "mask", "depth", "normal", "normal_l1"]
)
def test_each_image_loss_places_the_teapot_alone(loss):
    result = fit(TEAPOT_SCENE, views={"orbit": 2, "width": 192, "height": 192}, losses={loss: 1})
    assert result.parameters["teapot.translation"].norm() < 0.1


def test_robust_losses_ignore_outliers():
    view = {"camera": {"position": [0, 0, 1.5], "width": 48, "height": 48}, "image": "spots.png"}
    save_image("spots.png", torch.where(noise(48, 48, 1) < 0.2, 1, 0.2).expand(-1, -1, 3))
    source = {"objects": {"a": {"shape": "sphere"}}, "views": [view], "parameters": {"a.color": {}}}
    found = {
        name: attempt(source, losses={name: 1}).parameters["a.color"][0]
        for name in ("color", "color_l1", "color_robust")
    }
    assert found["color"] > 0.33
    assert [found["color_l1"], found["color_robust"]] == pytest.approx([0.2, 0.2], abs=0.01)


def test_keypoints_alone_recover_a_pose_from_far_away():
    scene = load_scene(TEAPOT_SCENE, "render.device=cpu", views=[{"camera": CAMERA}])
    chosen = torch.arange(0, 8258, 900)
    seen = (
        torch.cat([scene.vertices("teapot")[chosen], torch.ones(len(chosen), 1)], 1)
        @ Viewport.of(scene).projections[0].float().T
    )
    view = {
        "camera": CAMERA,
        "keypoints": {"teapot": torch.cat([chosen[:, None], seen[:, :2] / seen[:, 2:]], 1)},
    }
    parameters = {
        "teapot.translation": {"init": [150, 40, 60]},
        "teapot.rotation": {"init": [20, 60, -30]},
    }
    result = rendopt.fit(
        TEAPOT_SCENE, views=[view], parameters=parameters, steps=400, out="run", progress=False
    )
    offsets = result.scene.vertices("teapot").cpu() - scene.vertices("teapot")
    assert offsets.norm(dim=1).mean() < 0.5


def test_a_normal_map_file_is_a_target():
    truth = render(load_scene(TEAPOT_SCENE, views=[{"camera": CAMERA}], render={"samples": 1}))
    iio.imwrite(
        "n.png", ((truth.normal[0] + truth.mask[0, ..., None]) * 127.5).round().byte().cpu().numpy()
    )
    result = fit(TEAPOT_SCENE, views=[{"camera": CAMERA, "normal": "n.png"}], losses={"normal": 1})
    assert result.parameters["teapot.translation"].norm() < 1


def test_the_distance_prior_pulls_towards_the_start():
    """The colour loss is c², and the prior is 4 ((c - 1) / 2)². They meet at 0.5."""
    view = {"camera": {"position": [0, 0, 1.5], "width": 16, "height": 16}}
    source = {"objects": {"a": {"shape": "sphere", "color": [0, 0, 0]}}, "views": [view]}
    result = fit(source, parameters={"a.color": {"init": 1}}, losses={"color": 1, "distance": 4})
    assert result.parameters["a.color"].tolist() == pytest.approx([0.5] * 3, abs=0.01)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [("vertex_translation", (8258, 3)), ("vertex_colors", (8258, 3)), ("texture", (16, 16, 3))],
)
def test_the_smoothness_prior_removes_noise(kind, shape):
    options = {"init": noise(*shape)} | ({} if kind == "vertex_colors" else {"smoothing": 0})
    result = fit(
        TEAPOT_SCENE,
        parameters={"teapot.translation": None, f"teapot.{kind}": options},
        views=SMALL,
        losses={"smoothness": 1},
        steps=100,
    )
    assert result.final_loss < 0.2 * result.first_loss


def test_any_function_can_be_a_loss():
    source = "def near(rendering, scene):\n    return (rendering.mask.mean() - 0.3) ** 2\n"
    write("lab/mine.py", source)
    text = (
        "objects: {a: {shape: sphere}}\nparameters: {a.scale: {}}\nlosses: {area: 'mine.py:near'}"
    )
    assert render(
        fit(write("lab/a.yaml", text), views=SMALL).scene
    ).mask.mean().item() == pytest.approx(0.3, abs=0.002)
    losses = {
        "area": None,
        "size": {"function": lambda _, scene: (scene["a.scale"] - 2) ** 2, "weight": 3},
    }
    result = rendopt.fit("lab/a.yaml", views=SMALL, losses=losses, out="run", progress=False)
    assert result.first_loss == pytest.approx(3, abs=0.01)
    assert result.parameters["a.scale"].item() == pytest.approx(2, abs=0.01)
    assert "<lambda>" in Path("run/config.yaml").read_text()


def test_stages_have_their_own_parameters_resolution_losses_and_steps():
    seen = []

    def spy(rendering, scene):
        seen.append(
            (
                rendering.mask.shape[-1],
                scene["teapot.color"].tolist(),
                scene["teapot.translation"].tolist(),
            )
        )
        return rendering.mask.sum() * 0

    stages = [
        {
            "parameters": ["teapot.translation"],
            "resolution": 0.5,
            "losses": {"mask": 1, "spy": spy},
            "steps": 60,
        },
        {
            "parameters": ["teapot.color"],
            "resolution": 24,
            "losses": {"color": 1, "spy": spy},
            "steps": 50,
        },
    ]
    settings = {
        "views": {"orbit": 2} | SMALL,
        "parameters": {"teapot.color": {"init": 0.25}},
        "early_stop": False,
    }
    result = rendopt.fit(
        TEAPOT_SCENE,
        "objects.teapot.color=[0.8, 0.1, 0.4]",
        stages=stages,
        out="run",
        progress=False,
        **settings,
    )
    assert result.parameters["teapot.translation"].norm() < 0.5
    assert result.parameters["teapot.color"].tolist() == pytest.approx([0.8, 0.1, 0.4], abs=0.02)
    assert {tuple(color) for width, color, _ in seen if width == 48} == {(0.25,) * 3}
    assert len({tuple(shift) for width, _, shift in seen[1:] if width == 24}) == 1
    with Path("run/metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["step"]) for row in rows] == list(range(111))
    assert rows[60]["color"] == ""
    assert rows[61]["mask"] == ""
    assert result.steps == 110


@pytest.mark.slow
def test_a_random_batch_of_views_each_step(monkeypatch):
    batches = []
    plain = FusedLoss.__call__

    def spy(fusion, viewport, views):
        batches.append(tuple(views))
        return plain(fusion, viewport, views)

    monkeypatch.setattr(FusedLoss, "__call__", spy)
    first, second = (
        fit(PER_VERTEX, views={"orbit": 24} | SMALL, batch=3, steps=100) for _ in range(2)
    )
    assert {len(batch) for batch in batches} == {3}
    assert len(set(batches)) > 90
    assert first.parameters["teapot.vertex_translation"].norm(dim=1).mean() < 1
    assert first.final_loss == second.final_loss
    assert first.final_loss < 1e-3 * first.first_loss


def psnr(scene, texture):
    truth = render(scene)
    scene["a.texture"] = texture
    return -10 * (render(scene).color - truth.color)[truth.mask > 0].square().mean().log10()


@pytest.mark.slow
def test_a_large_texture_from_small_views_has_no_speckle_up_close():
    x, y = torch.meshgrid(*[torch.linspace(0, 6.28, 256)] * 2, indexing="ij")
    save_image(
        "skin.png",
        0.5 + 0.4 * torch.stack([(2 * x).sin() * y.cos(), (3 * y).sin(), (x + y).cos()], -1),
    )
    source = {
        "objects": {"a": {"mesh": TEAPOT_MESH, "texture": "skin.png"}},
        "render": {"device": "cpu"},
    }
    close = [
        {"camera": {"position": [90, 60, -130], "look_at": [0, 45, 0], "width": 256, "height": 256}}
    ]
    views = {"orbit": 8, "width": 64, "height": 64}
    smooth, plain = (
        fit(
            source, views=views, parameters={"a.texture": {"init": 0.5, "smoothing": amount}}
        ).parameters["a.texture"]
        for amount in (None, 0)
    )
    assert psnr(load_scene(source, views=close), smooth) > max(
        40, psnr(load_scene(source, views=close), plain) + 6
    )


def test_a_mesh_without_uvs_is_unwrapped_filled_and_exported():
    ball = icosphere(3)
    write_obj(Path("a.obj"), icosphere(3, colors=0.7 + 0.2 * ball.vertices))
    source = {
        "objects": {"a": {"mesh": "a.obj"}},
        "views": SMALL,
        "parameters": {"a.texture": {"init": 0.0}},
    }
    result = rendopt.fit(source, "render.device=cpu", out="run", progress=False, steps=80)
    assert result.final_loss < 1e-4 * result.first_loss
    unseen = iio.imread("run/coverage/a.png") == 0
    assert 0.3 < unseen.mean() < 0.9
    assert result.parameters["a.texture"][torch.from_numpy(unseen)].min() > 0.4
    for suffix in ("obj", "glb"):
        exported = load_mesh(f"run/meshes/a.{suffix}")
        again = render(scene_of(exported, cameras=result.scene.cameras))
        assert (again.color - render(result.scene).color).abs().max() < 0.01
        assert trimesh.Trimesh(exported.vertices, exported.faces).is_watertight


@pytest.mark.parametrize("steps", [5, 20])
def test_a_short_bake_reaches_black(steps):
    source = {
        "objects": {"a": {"shape": "box"}},
        "target": {"objects": {"a": {"color": [0, 0, 0]}}},
        "views": {"orbit": 4, "width": 32, "height": 32},
        "parameters": {"a.vertex_translation": {}},
        "stages": [{"steps": 1}],
    }
    assert fit(source, bake={"size": 16, "steps": steps}).parameters["a.texture"].median() < 0.01


@pytest.mark.parametrize(
    ("roughness", "metalness", "start"), [(0.12, 0, 0.5), (0.12, 1, 0.9), (0.7, 0.5, 0.3)]
)
def test_roughness_is_found_under_a_sharp_highlight(roughness, metalness, start):
    ball = {"shape": "sphere", "color": [0.5, 0.3, 0.2]}
    source = {
        "objects": {"a": ball | {"roughness": roughness, "metalness": metalness}},
        "views": {"orbit": 2, "width": 48, "height": 48},
        "lights": {"lamp": {"type": "point", "position": [2, 3, -4], "intensity": 60}},
        "render": {"shading": "lit"},
        "parameters": {"a.roughness": {"init": start}},
    }
    assert fit(source).parameters["a.roughness"].item() == pytest.approx(roughness, abs=0.005)
