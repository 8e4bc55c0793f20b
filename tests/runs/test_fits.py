"""Whole fits with default settings, scored against a truth that they never see."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

import rendopt
from benchmarks.fits import bend
from rendopt import RendoptWarning, load_mesh, load_scene, render
from rendopt.formats.export import write_glb, write_obj
from rendopt.formats.images import save_image
from rendopt.scene import rotations

from ..helpers import (
    PER_VERTEX,
    TEAPOT_MESH,
    TEAPOT_SCENE,
    attempt,
    fit,
    flipped_share,
    floats,
    mesh,
    noise,
    slow_cases,
)

SMALL = {"width": 192, "height": 192}
BALL = {"a": {"shape": "sphere"}}
FRONT = {"position": [0, 0, 4], "width": 96, "height": 96}


def fit_vertices(path, init, views, **settings):
    source = {
        "objects": {"a": {"mesh": path}},
        "parameters": {"a.vertex_translation": {"init": init}},
    }
    return fit(source, views=views, **settings).parameters["a.vertex_translation"]


@pytest.mark.parametrize("scale", [1, 1e-3, pytest.param(1e3, marks=pytest.mark.slow)])
def test_the_teapots_translation_is_recovered_in_any_unit(scale):
    start = f"parameters.teapot.translation.init={[10 * scale, -10 * scale, 10 * scale]}"
    result = fit(TEAPOT_SCENE, f"objects.teapot.scale={scale}", start)
    assert result.parameters["teapot.translation"].norm() < 0.02 * scale
    assert result.status == "converged"


def test_fifty_steps_are_enough_for_the_teapot():
    assert fit(TEAPOT_SCENE, steps=50).parameters["teapot.translation"].norm() < 0.02


@pytest.mark.slow
def test_the_shipped_per_vertex_fit():
    shift = fit(PER_VERTEX).parameters["teapot.vertex_translation"]
    assert shift.norm(dim=1).mean() < 1.0
    assert flipped_share(load_mesh(TEAPOT_MESH), shift) < 0.001


@pytest.mark.slow
def test_a_bend_that_no_rigid_motion_explains():
    teapot = load_mesh(TEAPOT_MESH)
    bent = teapot.vertices + bend(teapot.vertices)
    aligned = trimesh.registration.procrustes(teapot.vertices.numpy(), bent.numpy(), scale=False)[1]
    assert np.linalg.norm(aligned - bent.numpy(), axis=1).mean() > 5
    write_obj(Path("bent.obj"), replace(teapot, vertices=bent))
    result = fit(PER_VERTEX, "target.objects.teapot.mesh=bent.obj", views=SMALL)
    assert (result.scene.vertices("teapot") - bent).norm(dim=1).mean() < 1.0
    assert flipped_share(teapot, result.parameters["teapot.vertex_translation"]) < 0.001


@pytest.mark.slow
def test_a_mesh_of_more_than_43_380_vertices():
    ring = trimesh.creation.torus(70, 30, major_sections=300, minor_sections=150)
    colors = 0.5 + 0.5 * np.sin(ring.vertices / 8)
    write_obj(Path("ring.obj"), mesh(ring.vertices, ring.faces, colors=floats(colors)))
    shift = fit_vertices("ring.obj", 10.0, {"orbit": 4, "width": 128, "height": 128}, steps=60)
    assert len(shift) == 45_000
    assert shift.norm(dim=1).mean() < 1.0


def test_a_sphere_becomes_an_ellipsoid_without_flipping_a_face():
    axes = [1.4, 0.7, 1.0]
    source = {"objects": BALL, "target": {"objects": {"a": {"scale": axes}}}}
    result = fit(source, views={"orbit": 8} | SMALL, parameters={"a.vertex_translation": {}})
    assert ((result.scene.vertices("a") / floats(axes)).norm(dim=1) - 1).abs().mean() < 0.005
    assert (
        flipped_share(result.scene.objects["a"].mesh, result.parameters["a.vertex_translation"])
        == 0
    )


def test_loose_parts_move_apart_and_a_hidden_one_follows_its_shell():
    ball = trimesh.creation.icosphere(3)
    parts = [(1, -1.3), (1, 1.3), (0.3, 1.3)]
    shape = trimesh.util.concatenate(
        [ball.copy().apply_scale(k).apply_translation([x, 0, 0]) for k, x in parts]
    )
    shape.export("parts.obj")
    init = np.where(shape.vertices[:, :1] > 0, 0.25, -0.2) * np.ones(3)
    shift = fit_vertices("parts.obj", init, {"orbit": 8, "width": 128, "height": 128})
    assert shift.norm(dim=1).view(3, -1).mean(dim=1).max() < 0.04


@pytest.mark.parametrize("suffix", ["obj", "glb", "stl"])
@pytest.mark.parametrize("smoothing", [0, None])
def test_seams_never_open(suffix, smoothing):
    box = trimesh.creation.box()
    corners = torch.arange(36).view(12, 3)
    materials = (rendopt.Material(texture=noise(8, 8, 3)),)
    cube = mesh(box.vertices, box.faces, uvs=noise(36, 2), uv_faces=corners, materials=materials)
    {"obj": write_obj, "glb": write_glb, "stl": lambda path, _: box.export(path)}[suffix](
        Path(f"a.{suffix}"), cube
    )
    source = {
        "objects": {"a": {"mesh": f"a.{suffix}"}},
        "target": {"objects": {"a": {"scale": [1.2, 0.8, 1], "rotation": [5, 0, 9]}}},
        "views": {"orbit": 5, "width": 64, "height": 64},
        "parameters": {"a.vertex_translation": {"smoothing": smoothing}},
    }
    result = rendopt.fit(source, out="run", progress=False, steps=60)
    assert result.final_loss < 0.1 * result.first_loss
    assert len(result.scene.vertices("a")) == (8 if suffix == "obj" else 36)
    for exported in (load_mesh("run/meshes/a.obj"), load_mesh("run/meshes/a.glb")):
        assert len(exported.vertices.unique(dim=0)) == 8
        assert trimesh.Trimesh(exported.vertices, exported.faces).is_watertight


def perturbed_pose(pose):
    motion = rotations.affine(rotations.as_matrix(floats([8, -6, 5])), floats([6, -5, 8]))
    return pose @ motion.to(pose)


def angle_error(found, truth):
    """Degrees between rotations or poses, plus 180 if the translations are over 0.25 apart."""
    turn = (found - truth)[..., :3, :3].flatten(-2).norm(dim=-1).max() / 2**0.5
    return torch.rad2deg(turn) + 180 * ((found - truth)[..., :3, 3:].norm() > 0.25)


def relative_error(found, truth):
    return (found - truth).norm() / truth.norm()


def direction_error(found, truth):
    return relative_error(found / found.norm(), truth / truth.norm())


LIGHTS = {
    "fill": {"type": "ambient", "intensity": [0.1, 0.15, 0.2]},
    "sun": {"type": "directional", "direction": [1, -1, 0.5], "intensity": [1.5, 1, 0.5]},
    "bulb": {"type": "point", "position": [-120, 150, -150], "intensity": 6e4},
    "beam": {
        "type": "spot",
        "position": [0, 100, 250],
        "direction": [0.1, -0.2, -1],
        "exponent": 20,
        "intensity": 9e4,
    },
    "sky": {"type": "harmonic", "coefficients": (0.5 * noise(9, 3)).tolist()},
}


PERTURBATIONS = [
    ("teapot.translation", lambda shift: shift + 15, relative_error, 0.002),
    ("teapot.rotation", lambda _: [10, -15, 8], angle_error, 0.1),
    ("teapot.pose", perturbed_pose, angle_error, 0.1),
    ("teapot.scale", lambda scale: scale * 1.25, relative_error, 0.001),
    ("teapot.color", lambda color: 1 - color, relative_error, 0.02),
    ("teapot.roughness", lambda _: 0.9, relative_error, 0.02),
    ("teapot.metalness", lambda _: 0.9, relative_error, 0.02),
    ("cameras.pose", perturbed_pose, angle_error, 0.1),
    ("cameras.focal", lambda focal: focal * 0.8, relative_error, 0.005),
    ("cameras.principal_point", lambda point: point + 9, relative_error, 0.001),
    ("fill.intensity", lambda _: 0.6, relative_error, 0.02),
    ("sun.intensity", lambda _: 0.3, relative_error, 0.02),
    ("sun.direction", lambda _: [-0.5, -1, -0.5], direction_error, 0.02),
    ("bulb.intensity", lambda intensity: intensity * 3, relative_error, 0.02),
    ("bulb.position", lambda _: [40, 100, -260], relative_error, 0.02),
    ("beam.intensity", lambda intensity: intensity / 3, relative_error, 0.02),
    ("beam.position", lambda position: position + 40, relative_error, 0.02),
    ("beam.direction", lambda _: [-0.2, 0, -1], direction_error, 0.02),
    ("sky.coefficients", lambda _: 0.0, relative_error, 0.02),
]
"""A parameter, what gives its start from the truth, a measure of error, and the limit on that."""


def lit_teapot(name, side):
    """A glossy teapot in four views, with the lights that the parameter `name` needs."""
    teapot = {"mesh": TEAPOT_MESH, "roughness": 0.4, "metalness": 0.3, "translation": [5, 0, 9]}
    if name == "teapot.color":
        teapot["color"] = [0.8, 0.3, 0.1]
    lights = {
        key: light for key, light in LIGHTS.items() if key in ("sun", "fill", name.split(".")[0])
    }
    views = {"orbit": 4, "width": side, "height": side, "elevation": [30, -30, -30, 30]}
    return {
        "objects": {"teapot": teapot},
        "lights": lights,
        "views": views,
        "render": {"shading": "lit"},
    }


@pytest.mark.slow
@pytest.mark.parametrize(("name", "perturb", "error", "limit"), PERTURBATIONS)
def test_each_parameter_is_recovered_alone(name, perturb, error, limit):
    """Per-vertex parameters and textures have tests of their own."""
    source = lit_teapot(name, 128)
    truth = load_scene(source)[name].cpu()
    result = fit(source, parameters={name: {"init": perturb(truth)}})
    assert error(result.parameters[name], truth) < limit


@pytest.mark.parametrize(
    ("name", "perturb"), [row[:2] for row in PERTURBATIONS if row[0] != "teapot.pose"]
)
def test_a_short_fit_of_each_parameter_lowers_the_loss(name, perturb):
    """An object's pose goes to the pose solver, which has quick tests of its own."""
    source = lit_teapot(name, 32)
    start = perturb(load_scene(source)[name].cpu())
    result = attempt(source, parameters={name: {"init": start}}, steps=20)
    assert result.final_loss < 0.85 * result.first_loss


@pytest.mark.slow
def test_parameters_are_recovered_together():
    settings = {
        "views": {"orbit": 4} | SMALL,
        "lights": {k: LIGHTS[k] for k in ("fill", "sun")},
        "render": {"shading": "lit"},
    }
    starts = {
        "teapot.rotation": [8, -8, 5],
        "teapot.scale": 0.9,
        "sun.intensity": 0.5,
        "sun.direction": [0, -1, 0],
    }
    result = fit(
        TEAPOT_SCENE, parameters={name: {"init": init} for name, init in starts.items()}, **settings
    )
    offsets = result.scene.vertices("teapot") - load_mesh(TEAPOT_MESH).vertices
    assert offsets.norm(dim=1).mean() < 0.1
    assert relative_error(result.parameters["sun.intensity"], floats([1.5, 1, 0.5])) < 0.02


def test_vertex_colours_are_recovered():
    ball = trimesh.creation.icosphere(1)
    write_obj(Path("a.obj"), mesh(ball.vertices, ball.faces, colors=noise(42, 3)))
    source = {"objects": {"a": {"mesh": "a.obj"}}, "parameters": {"a.vertex_colors": {"init": 0.5}}}
    result = fit(source, views={"orbit": 6, "width": 64, "height": 64})
    assert (result.parameters["a.vertex_colors"] - noise(42, 3)).abs().max() < 0.02


def test_a_texture_is_recovered():
    save_image(Path("skin.png"), noise(8, 8, 3))
    Path("a.obj").write_text(
        "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\nf 1/1 2/2 3/3 4/4"
    )
    source = {
        "objects": {"a": {"mesh": "a.obj", "texture": "skin.png"}},
        "views": [{"camera": FRONT}],
    }
    result = fit(source, parameters={"a.texture": {"init": 0.5}})
    assert (result.parameters["a.texture"] - noise(8, 8, 3)).abs().max() < 0.02


@pytest.mark.parametrize("files", [("image",), ("image", "mask"), ("rgba",)])
def test_a_saved_render_gives_back_its_albedo(files):
    source = {
        "objects": {"a": {"shape": "sphere", "color": [0.5, 0.2, 0.05]}},
        "views": [{"camera": FRONT}],
    }
    truth = render(load_scene(source))
    save_image(Path("image.png"), truth.color[0])
    save_image(Path("rgba.png"), truth.color[0], truth.mask[0])
    np.save("mask.npy", truth.mask[0].cpu())
    keys = {
        "image": {"image": "image.png"},
        "rgba": {"image": "rgba.png"},
        "mask": {"mask": "mask.npy"},
    }
    view = {"camera": {"position": [0, 0, 4]}} | {
        k: v for name in files for k, v in keys[name].items()
    }
    result = fit({"objects": BALL, "views": [view], "parameters": {"a.color": {"init": 0.9}}})
    assert result.parameters["a.color"].tolist() == pytest.approx([0.5, 0.2, 0.05], abs=0.004)


@pytest.mark.parametrize(
    "kinds", [("mask", "mask"), *slow_cases(("depth", "depth"), ("image", "depth"))]
)
def test_views_with_any_kind_of_file_place_an_object(kinds):
    cameras = [FRONT, FRONT | {"position": [4, 1, 0]}]
    truth = {"a": {"shape": "sphere", "translation": [0.2, -0.1, 0.15]}}
    rendering = render(load_scene({"objects": truth, "views": [{"camera": c} for c in cameras]}))
    views = []
    for index, kind in enumerate(kinds):
        image = {"image": rendering.color, "mask": rendering.mask, "depth": rendering.depth * 1000}[
            kind
        ]
        np.save(f"{index}.npy", image[index].cpu())
        views.append({"camera": cameras[index], kind: f"{index}.npy", "depth_scale": 1e-3})
    result = fit({"objects": BALL, "views": views, "parameters": {"a.translation": {}}})
    assert result.parameters["a.translation"].tolist() == pytest.approx(
        [0.2, -0.1, 0.15], abs=0.003
    )


def test_colour_edges_alone_move_a_flat_shape():
    objects = BALL | {"wall": {"shape": "sphere", "scale": 9, "color": [0, 0, 1]}}
    source = {"objects": objects, "views": [{"camera": FRONT}], "losses": {"color": 1}}
    result = fit(source, parameters={"a.translation": {"init": 0.3}})
    assert result.parameters["a.translation"].norm() < 0.01


def test_a_hidden_object_is_named():
    objects = BALL | {"core": {"shape": "sphere", "scale": 0.2}}
    parameters = {"a.translation": {"init": 0.1}, "core.translation": {"init": 0.1}}
    with pytest.warns(RendoptWarning, match=r"gradient of core\.translation is all zero"):
        attempt(
            {"objects": objects, "views": [{"camera": FRONT}], "parameters": parameters}, steps=2
        )


def test_two_runs_agree_bit_for_bit():
    settings = {"views": {"orbit": 3, "width": 96, "height": 96}, "render": {"shading": "normals"}}
    first, second = (fit(PER_VERTEX, steps=12, **settings).parameters for _ in range(2))
    assert torch.equal(first["teapot.vertex_translation"], second["teapot.vertex_translation"])
