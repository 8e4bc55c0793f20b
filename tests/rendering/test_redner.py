"""Real redner as a renderer. Without it, all but the first tests skip."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import rendopt
from rendopt import Camera, FitError, Light, RenderSettings, Scene, SceneObject, load_scene, render
from rendopt.formats.images import save_image
from rendopt.rendering.redner import process
from rendopt.rendering.redner.bridge import BRIDGE

from ..helpers import (
    PER_VERTEX,
    ROOT,
    TEAPOT_MESH,
    TEAPOT_SCENE,
    command,
    floats,
    icosphere,
    needs_redner,
    quad,
    result_json,
    scene_of,
    write,
)

REDNER = "render.renderer=redner"
TINY = ("views.width=48", "views.height=48")


def test_a_missing_worker_says_what_to_do(monkeypatch, tmp_path):
    monkeypatch.setattr("rendopt.rendering.redner.environment.user_cache_path", lambda _: tmp_path)
    monkeypatch.delenv("RENDOPT_REDNER_PYTHON", raising=False)
    for python, message in (
        (None, "not set up"),
        ("nowhere", "no program"),
        (sys.executable, "No module named 'pyredner'"),
    ):
        if python:
            monkeypatch.setenv("RENDOPT_REDNER_PYTHON", python)
        done = command("fit", TEAPOT_SCENE, REDNER)
        assert done.exit_code == 2
        assert message in done.stderr
        assert "RENDOPT_REDNER_PYTHON" in done.stderr
    assert not Path("results").exists()


def test_setup_refuses_another_python():
    done = command("setup", "redner", "--python", sys.executable)
    assert done.exit_code == 2
    assert "is not a Python 3.8" in done.stderr


LIGHTS = {
    "fill": Light("ambient", floats([0.1, 0.1, 0.2])),
    "bulb": Light("point", floats([2e5, 2e5, 1e5]), floats([-100, 200, -200])),
}


def teapot(width, height, scale=1.0, orthographic=False, **settings):
    """Turned, off centre, and seen with unequal focal lengths."""
    look = Camera.looking((120 * scale, 160 * scale, -330 * scale), (0, 45 * scale, 0))
    focal = 0.7 / scale if orthographic else 260
    K = floats([[focal, 0, width * 0.45], [0, focal * 1.1, height * 0.56], [0, 0, 1]])
    camera = Camera(K, look.R, look.t, width, height, orthographic)
    objects = {"a": SceneObject(rendopt.load_mesh(TEAPOT_MESH), scale=floats(scale))}
    return Scene(objects, [camera], RenderSettings(**settings), lights=LIGHTS)


def on_redner(scene, samples=16):
    twin = scene.copy()
    twin.settings = replace(scene.settings, renderer="redner", samples=samples)
    return twin


def disagreement(scene, start):
    target = render(scene).color
    shift = scene.leaf("a.translation", start)
    torch.manual_seed(0)
    ours, theirs = (
        torch.autograd.grad((render(variant).color - target).square().sum(), shift)[0]
        for variant in (scene, on_redner(scene))
    )
    return (ours - theirs).norm() / ours.norm()


def centroid(mask):
    rows, columns = (torch.arange(n).float() for n in mask.shape[1:])
    return torch.stack([mask[0].sum(0) @ columns, mask[0].sum(1) @ rows]) / mask.sum()


@needs_redner
class TestAgreement:
    @pytest.mark.parametrize(
        ("size", "options"),
        [
            ((256, 192), {}),
            ((192, 256), {}),
            ((256, 192), {"scale": 1e-6}),
            ((256, 192), {"shading": "normals"}),
            ((256, 192), {"shading": "lit"}),
            ((256, 192), {"orthographic": True}),
        ],
    )
    def test_images(self, size, options):
        scene = teapot(*size, **options)
        scale = options.get("scale", 1)
        scene["a.roughness"] = 0.4
        ours = render(scene)
        theirs = render(on_redner(scene))
        assert (ours.color - theirs.color).abs().mean() < 0.005
        assert (ours.normal - theirs.normal).abs().mean() < 0.005
        assert (ours.premultiplied_depth - theirs.premultiplied_depth).abs().mean() < 0.5 * scale
        assert (centroid(ours.mask) - centroid(theirs.mask)).abs().max() < 0.1

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("size", "scale"), [((256, 192), 1), ((192, 256), 1), ((256, 192), 1e-6)]
    )
    def test_translation_gradients(self, size, scale):
        assert disagreement(teapot(*size, scale), floats([10, -10, 10]) * scale) < 0.1

    @pytest.mark.slow
    def test_a_textured_gradient_does_not_depend_on_what_was_rendered_before(self):
        def gradient(before):
            disagreement(teapot(*before, shading="lit"), floats([30, 0, 0]))
            scene = teapot(96, 96)
            scene["a.texture"] = torch.linspace(0, 1, 48).view(4, 4, 3)
            return disagreement(scene, floats([10, -10, 10])).item()

        first, *others = (gradient(size) for size in [(128, 96), (96, 200), (160, 160)])
        assert others == pytest.approx([first] * 2, abs=1e-4)

    @pytest.mark.slow
    @pytest.mark.parametrize("shading", ["normals", "lit"])
    def test_shaded_gradients_where_no_surfaces_cross(self, shading):
        """redner samples no edge where two surfaces cut each other, as the teapot's parts do."""
        scene = teapot(256, 192, shading=shading)
        egg = SceneObject(icosphere(4), floats([0, 45, 0]), scale=floats([80, 50, 60]))
        scene = Scene({"a": egg}, scene.cameras, scene.settings, lights=LIGHTS)
        assert disagreement(scene, floats([10, 35, 10])) < 0.1

    def test_orthographic_motion_is_refused_since_redner_gets_it_wrong(self):
        scene = on_redner(teapot(32, 24, orthographic=True))
        scene.leaf("a.translation")
        with pytest.raises(rendopt.InputError, match="no edge gradients"):
            render(scene)

    @pytest.mark.slow
    def test_gradients_are_unbiased_at_the_default_sample_count(self):
        """redner's own default is off by a fifth on this case."""
        triangle = rendopt.Mesh(
            floats([[-1, -0.8, 0], [0.9, -0.5, 0], [0.1, 1, 0]]), torch.tensor([[0, 1, 2]])
        )
        scene = scene_of(triangle, samples=16)
        ramp = (torch.arange(32) + 2 * torch.arange(32)[:, None]) / 32
        shift = scene.leaf("a.translation")
        torch.manual_seed(0)

        def gradient(variant):
            return torch.autograd.grad((render(variant).mask * ramp).sum(), shift)[0]

        mean = torch.stack([gradient(on_redner(scene, 4)) for _ in range(100)]).mean(0)
        assert (mean - gradient(scene)).norm() < 0.04 * mean.norm()

    @pytest.mark.parametrize(("maker", "fitter"), [("raster", "redner"), ("redner", "raster")])
    @pytest.mark.slow
    def test_a_target_made_by_one_is_fitted_by_the_other(self, maker, fitter):
        views = [
            {
                "camera": {
                    "position": [0, 150, -300],
                    "look_at": [0, 45, 0],
                    "width": 128,
                    "height": 96,
                }
            }
        ]
        made = render(
            load_scene(TEAPOT_SCENE, views=views, render={"renderer": maker, "samples": 16})
        )
        save_image(Path("target.png"), made.color[0], made.mask[0])
        views[0]["image"] = "target.png"
        result = rendopt.fit(
            TEAPOT_SCENE, views=views, render={"renderer": fitter}, steps=70, out=False
        )
        assert result.parameters["teapot.translation"].norm() < 0.5


@needs_redner
class TestFits:
    @pytest.mark.slow
    def test_the_main_job(self):
        size = "views.width=128", "views.height=128"
        assert command("fit", TEAPOT_SCENE, REDNER, *size, "--out", "run").exit_code == 0
        assert np.linalg.norm(np.load("run/parameters.npz")["teapot.translation"]) < 0.5

    @pytest.mark.slow
    def test_per_vertex(self):
        result = rendopt.fit(PER_VERTEX, REDNER, *TINY, steps=12, out=False)
        assert result.parameters["teapot.vertex_translation"].norm(dim=1).mean() < 3

    @pytest.mark.slow
    def test_a_block_out_of_view_is_placed_by_its_shadow(self):
        file = ROOT / "scenes" / "shadow.yaml"
        alone = load_scene(file, "objects.floor=null", "render.shading=albedo")
        assert not render(alone).mask.any()
        result = rendopt.fit(file, "render.samples=4", steps=50, out=False)
        assert (result.parameters["block.translation"].cpu() - floats([0, 3, 0])).norm() < 0.02


@needs_redner
class TestPathTracing:
    def traced(self, scene, lights, **settings):
        settings = RenderSettings("redner", "pathtraced", 256, **settings)
        return Scene(scene.objects, scene.cameras, settings, lights=lights)

    @pytest.mark.parametrize(
        "light",
        [
            Light("ambient", floats([2, 2, 2])),
            Light("environment", image=torch.full((16, 32, 3), 2.0)),
        ],
    )
    def test_even_light_gives_albedo_times_radiance(self, light):
        rendering = render(self.traced(scene_of(icosphere(color=(0.4, 0.2, 0.1))), {"sky": light}))
        found = rendering.color.sum((0, 1, 2)) / rendering.mask.sum()
        assert found.tolist() == pytest.approx([0.8, 0.4, 0.2], rel=0.03)

    @pytest.mark.parametrize(("roughness", "tolerance"), [(None, 0.02), (0.4, 0.15)])
    def test_a_small_area_light_is_a_point_light(self, roughness, tolerance):
        scene = scene_of(quad(color=(0.5, 0.5, 0.5)), shading="lit")
        place = floats([0.5, 0, 8])
        traced = self.traced(
            scene, {"a lamp": Light("area", floats([1e4] * 3), place, -place, size=0.1)}
        )
        local = Scene(
            scene.objects,
            scene.cameras,
            scene.settings,
            lights={"bulb": Light("point", floats(100), place)},
        )
        for variant in (traced, local) if roughness else ():
            variant["a.roughness"] = roughness
            variant["a.metalness"] = 1.0
        found, expected = (
            render(variant).color[0, 14:18, 14:18].mean() for variant in (traced, local)
        )
        assert found.item() == pytest.approx(expected.item(), rel=tolerance)

    def test_a_second_bounce_carries_colour(self):
        wall = quad([[1, -1, 0], [1, -1, 2], [1, 1, 2], [1, 1, 0]], (0.9, 0, 0))
        lights = {"lamp": Light("area", floats([9, 9, 9]), floats([-4, 0, 3]), floats([4, 0, -2]))}
        direct, bounced = (
            render(self.traced(scene_of(quad(), wall), lights, bounces=n)).color[0, 16, 24]
            for n in (1, 2)
        )
        assert direct[0] == direct[1] > 0
        assert bounced[0] > 1.15 * bounced[1]


@needs_redner
class TestWorker:
    def test_one_worker_serves_all_and_gets_only_what_changed(self):
        scene = on_redner(teapot(32, 24), 1)
        shift = scene.leaf("a.translation")
        render(scene)
        worker = BRIDGE.worker()
        before = worker.wire.bytes_sent
        shift.detach().add_(1)
        render(scene)
        assert 0 < worker.wire.bytes_sent - before - scene.vertices("a").nbytes < 3000
        render(on_redner(scene_of(quad())))
        assert BRIDGE.worker() is worker

    def test_a_render_that_the_worker_has_lost_is_made_again_for_its_gradient(self):
        scene = on_redner(scene_of(icosphere()), 4)
        color = scene.leaf("a.color")
        rendering = render(scene)
        first = torch.autograd.grad(rendering.color.sum(), color, retain_graph=True)
        BRIDGE.worker().stop()
        torch.testing.assert_close(torch.autograd.grad(rendering.color.sum(), color), first)
        assert first[0].tolist() == pytest.approx([rendering.mask.sum().item()] * 3, rel=0.02)

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("signal_number", "message"),
        [
            (signal.SIGKILL, "crashed (SIGKILL"),
            (signal.SIGSTOP, "hung"),
        ],
    )
    def test_a_crash_or_hang_keeps_the_last_good_state(self, signal_number, message, monkeypatch):
        signalled = []

        def observe(_, step):
            if step.index == 8:
                signalled.append(BRIDGE.worker().process)
                signalled[0].send_signal(signal_number)

        monkeypatch.setattr(process, "IDLE_SECONDS", 2)
        monkeypatch.setattr("rendopt.reporting.monitor.ProgressBar.observe", observe)
        done = command("fit", TEAPOT_SCENE, REDNER, *TINY, "--out", "run")
        record = result_json("run")
        assert done.exit_code == 1
        assert record["status"] == "failed"
        assert message in done.stderr
        assert record["loss"]["final"] < record["loss"]["first"]
        assert Path("run/meshes/teapot.obj").exists()
        assert Path("run/progress.gif").exists()
        assert signalled[0].poll() is not None

    @pytest.mark.slow
    def test_a_render_that_takes_too_long_is_stopped(self, monkeypatch):
        scene = on_redner(teapot(512, 512), 4096)
        render(on_redner(scene_of(quad())))
        monkeypatch.setenv("RENDOPT_REDNER_TIMEOUT", "2")
        with pytest.raises(FitError, match="raise RENDOPT_REDNER_TIMEOUT"):
            render(scene)

    @pytest.mark.slow
    def test_no_worker_outlives_a_parent_killed_in_mid_render(self):
        script = f"""if True:
            import rendopt
            scene = rendopt.load_scene({str(TEAPOT_SCENE)!r}, "{REDNER}", "render.samples=4096")
            rendopt.render(scene, width=2)
            print(flush=True)
            rendopt.render(scene)
        """
        with subprocess.Popen(
            [sys.executable, write("a.py", script)], stdout=subprocess.PIPE
        ) as parent:
            parent.stdout.readline()
            time.sleep(0.5)
            family = psutil.Process(parent.pid).children(recursive=True)
            os.kill(parent.pid, signal.SIGKILL)
        assert len(family) == 2
        alive = psutil.wait_procs(family, timeout=3)[1]
        assert all(member.status() == psutil.STATUS_ZOMBIE for member in alive)
