"""Scripts written for redner, run through rendopt.pyredner."""

import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import rendopt.pyredner as pyredner
from rendopt.rendering.redner import environment

from ..helpers import ROOT, TEAPOT_MESH, needs_redner, noise, write, write_png
from ..scripts import redner_tour

EXAMPLE = ROOT / "examples" / "redner_translation.py"


@needs_redner
@pytest.mark.slow
def test_the_same_script_gives_the_same_under_real_pyredner(subtests):
    line = [environment.interpreter(), redner_tour.__file__, "pyredner", TEAPOT_MESH, "real.npz"]
    subprocess.run(line, check=True, env=environment.environment())
    ours = redner_tour.tour(pyredner, str(TEAPOT_MESH))
    real = np.load("real.npz")
    assert list(ours) == list(real)
    for name, expected in real.items():
        with subtests.test(name):
            assert ours[name].shape == expected.shape
            assert ours[name].dtype == expected.dtype
            assert expected.any()
            if name.startswith("exact"):
                np.testing.assert_allclose(ours[name], expected, atol=1e-4)
            elif name.startswith("image"):
                assert np.abs(ours[name] - expected).mean() < 0.005
            else:
                assert np.linalg.norm(ours[name] - expected) < 0.1 * np.linalg.norm(expected)


@pytest.fixture
def without_redner(monkeypatch):
    monkeypatch.setenv("RENDOPT_REDNER_PYTHON", "nowhere")


@pytest.mark.usefixtures("without_redner")
@pytest.mark.parametrize("arguments", [[], ["--per-vertex"]])
def test_the_example_runs_with_nothing_else_installed(arguments, monkeypatch):
    monkeypatch.setattr("sys.argv", ["example", *arguments])
    names = runpy.run_path(str(EXAMPLE))
    assert names["losses"][-1] < names["losses"][0] / 5
    assert arguments or names["translation"].norm() < 0.22
    assert pyredner.imread("results/redner_translation/150.png").shape == (256, 512, 3)


def ball(material=None):
    vertices, indices, uvs, normals = pyredner.generate_sphere(12, 24)
    material = material or pyredner.Material(torch.full((3,), 0.5))
    placed = pyredner.Object(vertices, indices, material, uvs=uvs, normals=normals)
    return pyredner.Scene(pyredner.automatic_camera_placement([placed], (24, 32)), objects=[placed])


@pytest.mark.usefixtures("without_redner")
def test_what_needs_the_worker_or_is_not_covered_says_so():
    with pytest.raises(ValueError, match="RENDOPT_REDNER_PYTHON"):
        pyredner.render_pathtracing(ball())
    with pytest.raises(AttributeError, match=r"'load_mitsuba' is not covered by rendopt\.pyredner"):
        _ = pyredner.load_mitsuba


@pytest.mark.usefixtures("without_redner")
def test_lights_textures_and_cameras_get_gradients():
    texels = noise(8, 8, 3).requires_grad_()
    intensity = torch.ones(3, requires_grad=True)
    scene = ball(pyredner.Material(texels))
    scene.camera.fov = fov = torch.tensor([50.0], requires_grad=True)
    light = pyredner.DirectionalLight(torch.tensor([0.0, 0, 1]), intensity)
    for _ in range(2):
        pyredner.render_deferred(scene, [light]).sum().backward()
    assert texels.grad.sum() > 0
    assert (intensity.grad > 0).all()
    assert fov.grad < 0


def test_changes_in_place_are_seen():
    scene = ball(pyredner.Material(noise(8, 8, 3)))
    for change in (
        scene.shapes[0].uvs,
        scene.materials[0].diffuse_reflectance.texels,
        scene.shapes[0].indices[:200],
    ):
        before = pyredner.render_albedo(scene)
        change.copy_(change.flip(0) if change.is_floating_point() else change * 0)
        assert (pyredner.render_albedo(scene) - before).abs().mean() > 0.005


def test_load_obj_splits_at_each_usemtl():
    write("a.mtl", "newmtl lamp\nKe 1 2 3\nnewmtl red\nKs 0.2 0.2 0.2\nNs 6\nmap_Kd red.png")
    write_png("red.png", (128, 0, 0))
    faces = "f 3 2 1\nusemtl lamp\nf 4 1 2\nusemtl red\nf 1 2 3\nusemtl red\nf 2 3 4 1"
    path = write("a.obj", "mtllib a.mtl\nv 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n" + faces)
    plain, lamp, red, more = pyredner.load_obj(path, return_objects=True)
    assert plain.vertices.tolist() == [[1, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert plain.material.diffuse_reflectance.texels.tolist() == [0.5] * 3
    assert lamp.light_intensity.tolist() == [1, 2, 3]
    assert red.light_intensity is None
    assert red.material is more.material
    assert red.material.roughness.texels.tolist() == [0.25]
    assert red.material.diffuse_reflectance.texels[0, 0, 0].item() == pytest.approx(
        (128 / 255) ** 2.2
    )
    (whole,) = pyredner.load_obj(path, obj_group=False, return_objects=True)
    assert len(whole.indices) == 5


def test_files_make_a_round_trip():
    image = noise(6, 8, 3)
    pyredner.imwrite(image * 9, "new/a.exr")
    pyredner.imwrite(image[..., :1], "new/a.png")
    assert torch.equal(pyredner.imread("new/a.exr"), image * 9)
    assert (pyredner.imread("new/a.png") - image[..., :1]).abs().max() < 0.005
    (teapot,) = pyredner.load_obj(TEAPOT_MESH, return_objects=True)
    pyredner.save_obj(teapot, "new/teapot")
    (again,) = pyredner.load_obj(Path("new/teapot.obj"), return_objects=True)
    for name in ("vertices", "indices", "uvs", "normals"):
        torch.testing.assert_close(getattr(again, name), getattr(teapot, name))
    torch.testing.assert_close(*(o.material.diffuse_reflectance.texels for o in (again, teapot)))
