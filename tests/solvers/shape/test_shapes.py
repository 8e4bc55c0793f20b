"""Shape from images: remeshing in a fit, the hull, and baking."""

from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest
import torch
import trimesh

import rendopt
from benchmarks.shape import flipped_share, genus
from rendopt import InputError, load_mesh, load_scene, render, save_image
from rendopt.geometry.distance import surface_distance
from rendopt.runs.job import prepare
from rendopt.runs.shaping import remeshing_limits
from rendopt.solvers.shape.manifold import Manifold
from rendopt.solvers.shape.polishing import PolishOptions, polishing_solver
from rendopt.solvers.shape.remesh_options import DEFAULT_OPTIONS
from rendopt.solvers.shape.remesher import Remesher, RemeshLimits

from ...helpers import ROOT, TEAPOT_MESH, attempt, fit, result_json

SHAPE, CONFIGS = ROOT / "scenes" / "shape.yaml", ROOT / "configs"
RING = ROOT / "scenes" / "shapes" / "ring.ply"
SMALL = {"views": {"width": 96, "height": 96}, "steps": 100}
"""A pixel is about 0.025 across."""


def mesh_of(result):
    mesh = result.scene.objects["it"].mesh
    Manifold.from_faces(mesh.faces.numpy())
    return mesh


def rms(result):
    return result.record["objects"]["it"]["surface_distance"]["rms"]


@pytest.mark.parametrize("unit", [1, pytest.param(1e3, marks=pytest.mark.slow)])
def test_a_sphere_grows_arms_in_any_unit(unit):
    scales = f"objects.it.scale={unit / 2}", f"target.objects.it.scale={unit}"
    result = rendopt.fit(SHAPE, *scales, out="run", progress=False, **SMALL)
    assert rms(result) < 0.004 * unit
    assert genus(mesh_of(result)) == 0
    assert flipped_share(result.scene) < 0.001
    saved = np.load("run/parameters.npz")
    world = (saved["it.vertices"] + saved["it.vertex_translation"]) * unit / 2
    assert load_mesh("run/meshes/it.obj").vertices.numpy() == pytest.approx(world, abs=1e-5 * unit)
    assert iio.imread("run/turntable.gif").shape[0] == 18
    assert iio.imread("run/wireframe.png").std() > 20


def test_the_last_steps_still_take_out_ripples_and_leave_the_shape():
    ball = trimesh.creation.icosphere(4)
    noise = 0.005 * torch.randn(len(ball.vertices), 1, generator=torch.Generator().manual_seed(0))
    vertices = torch.tensor(ball.vertices).float() * (1 + noise)
    manifold = Manifold.from_faces(np.array(ball.faces))
    remesher = Remesher(manifold, vertices, RemeshLimits(0.01, 2.0, lr=0.0), DEFAULT_OPTIONS)
    for _ in range(10):
        vertices = vertices + remesher.step(vertices, torch.zeros_like(vertices), 1.0)
    assert vertices.norm(dim=1).std() < 0.6 * noise.std()
    assert vertices.norm(dim=1).mean() == pytest.approx(1, abs=3e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("unit", "settings", "stage"),
    [
        (1, {}, {}),
        (
            1e-3,
            {"render": {"shading": "albedo"}, "losses": {"normal": 1}, "batch": 6},
            {"losses": {"normal_l1": 1}},
        ),
    ],
)
def test_polishing_ends_closer_to_the_surface(unit, settings, stage):
    line = SHAPE, f"objects.it.scale={unit / 2}", f"target.objects.it.scale={unit}"
    settings = SMALL | settings | {"steps": 360}
    polished = fit(*line, stages=[{}, stage | {"polish": True, "steps": 120}], **settings)
    plain = fit(*line, **settings)
    assert polished.steps == 360
    assert rms(polished) < 0.75 * rms(plain)
    assert flipped_share(polished.scene) < 0.001
    assert genus(mesh_of(polished)) == 0
    assert "it.normal_offset" not in polished.scene.bound


TINY = {"views": {"orbit": 4, "width": 32, "height": 32}}


@pytest.mark.parametrize(
    ("losses", "terms"), [(None, ["color_l1"]), ({"normal": 2, "mask": 1}, ["normal", "mask"])]
)
def test_polishing_keeps_the_faces_and_the_users_losses(losses, terms):
    steps = []
    log = type("Log", (), {"observe": steps.append})
    stages = [{"steps": 30}, {"polish": True, "steps": 8}]
    polished = attempt(SHAPE, stages=stages, losses=losses, observers=[log], **TINY)
    plain = attempt(SHAPE, stages=stages[:1], losses=losses, **TINY)
    assert [list(step.terms) for step in steps[31:]] == [terms] * 8
    assert torch.equal(mesh_of(polished).faces, mesh_of(plain).faces)
    assert not torch.equal(polished.scene.vertices("it"), plain.scene.vertices("it"))
    judged = attempt(SHAPE, losses=losses or {"color_l1": 1}, steps=0, **TINY)
    assert polished.first_loss == judged.first_loss


def test_no_fit_is_polished_unless_it_asks(monkeypatch):
    monkeypatch.setattr("rendopt.runs.stages.polishing_solver", None)
    assert fit(SHAPE, steps=210, **TINY).steps == 210


def test_polishing_follows_its_options():
    job = prepare(SHAPE, settings=TINY | {"stages": [{"polish": True}]})
    limits = remeshing_limits(job.experiment, job.scene, job.objectives[0])
    still = PolishOptions(normal_step=0, stiffness=0, relaxation=0)
    moved = []
    for options in (still, PolishOptions()):
        list(polishing_solver(job.scene, job.objectives[0], limits, 3, options).run())
        moved.append(bool(job.scene["it.vertex_translation"].any()))
    assert moved == [False, True]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("parameters.it.vertex_translation.remesh=false", "needs a vertex_translation with"),
        ("render.shading=albedo", "needs a loss on normals"),
        ("losses={mask: 1}", "needs a loss on normals"),
        ("render.renderer=redner", "needs the rasteriser"),
    ],
)
def test_what_cannot_be_polished_is_refused(override, words):
    with pytest.raises(InputError, match=rf"stages\.1\.polish: polishing {words}"):
        rendopt.fit(SHAPE, override, stages=[{}, {"polish": True}], **TINY)


@pytest.mark.slow
def test_a_ring_keeps_its_hole_from_the_hull():
    result = fit(CONFIGS / "hull.yaml", **SMALL)
    assert genus(mesh_of(result)) == 1
    assert rms(result) < 0.005


def test_a_mesh_is_simplified_to_its_budget():
    result = fit(CONFIGS / "simplify.yaml", **SMALL)
    assert 300 < len(mesh_of(result).vertices) <= 400
    assert rms(result) < 0.015
    assert len(mesh_of(fit(CONFIGS / "simplify.yaml", **SMALL | {"steps": 1})).vertices) <= 400


@pytest.mark.slow
@pytest.mark.parametrize(
    ("losses", "limit"),
    [({"mask": 1}, 0.03), ({"depth": 1, "mask": 1}, 0.012), ({"normal": 1}, 0.008)],
)
def test_each_kind_of_target_shapes_a_mesh(losses, limit):
    start = rms(attempt(SHAPE, **SMALL | {"steps": 0}))
    assert rms(fit(SHAPE, "render.shading=albedo", losses=losses, **SMALL)) < limit < start / 3


def photographs(count=14, fov=38):
    """Write photos of the ring on green, so close that it leaves the frame. Return the views."""
    turns, heights = np.arange(count) * 2.4, np.linspace(-0.9, 0.9, count)
    places = 3.3 * np.stack([np.sin(turns), heights, np.cos(turns)], 1)
    cameras = [
        {"position": p, "look_at": [0.15, 0, 0], "fov": fov, "width": 128, "height": 112}
        for p in places
    ]
    lights = {
        "sun": {"type": "directional", "direction": [1, -2, 1], "intensity": 1.5},
        "sky": {"type": "ambient", "intensity": 0.5},
    }
    source = {
        "objects": {"a": {"mesh": RING}},
        "views": [{"camera": c} for c in cameras],
        "lights": lights,
    }
    seen = render(load_scene(source, "render.shading=lit"))
    assert seen.mask[:, :, [0, -1]].any()
    for k, (color, mask) in enumerate(zip(seen.color, seen.mask, strict=True)):
        save_image(f"{k}.png", color + (1 - mask[..., None]) * torch.tensor([0, 0.5, 0]))
    return [{"camera": camera, "image": f"{k}.png"} for k, camera in enumerate(cameras)]


@pytest.mark.slow
def test_photographs_go_in_and_a_textured_model_comes_out():
    settings = {
        "views": photographs(),
        "target": None,
        "background": {"threshold": 0.3},
        "held_out": [4, 9],
    }
    rendopt.fit(
        CONFIGS / "photographs.yaml",
        out="run",
        progress=False,
        steps=130,
        bake={"size": 256},
        **settings,
    )
    scores = result_json("run")["held_out"]
    assert [score["view"] for score in scores] == [4, 9]
    for score in scores:
        assert score["iou"] > 0.96
        assert score["psnr"] > 23
    model, truth = load_mesh("run/meshes/it.glb"), load_mesh(RING)
    assert model.textures[0].shape == (256, 256, 3)
    pair = ((mesh.vertices.numpy(), mesh.faces.numpy()) for mesh in (model, truth))
    assert surface_distance(*pair)["rms"] < 0.02
    red = [
        mesh.vertex_albedo()[torch.cdist(truth.vertices[::9], mesh.vertices).argmin(1), 0]
        for mesh in (model, truth)
    ]
    assert torch.corrcoef(torch.stack(red))[0, 1] > 0.9, "the stripes are where they belong"


def test_a_short_fit_to_photographs_bakes_a_texture():
    settings = {"views": {"orbit": 6, "width": 40, "height": 40}, "bake": {"size": 32}}
    budget = "parameters.it.vertex_translation.max_vertices=300"
    file = CONFIGS / "photographs.yaml"
    rendopt.fit(file, budget, steps=30, out="run", progress=False, **settings)
    (texture,) = load_mesh("run/meshes/it.glb").textures
    assert texture.shape == (32, 32, 3)
    assert texture[..., 0].std() > 0.02


def test_a_textured_start_keeps_its_colours_and_old_leaves_are_let_go():
    box = trimesh.creation.box().subdivide().subdivide()
    box.visual.vertex_colors = np.where(box.vertices[:, :1] > 0, [255, 0, 0, 255], [0, 0, 255, 255])
    box.export("box.ply")
    scene = load_scene(
        {
            "objects": {"it": {"mesh": "box.ply"}},
            "views": {"orbit": 4, "width": 48, "height": 48},
            "parameters": {"it.vertex_translation": {"remesh": True}},
        }
    )
    old = scene.leaf("it.vertex_translation", 0.01)
    result = fit(scene, steps=30)
    mesh = mesh_of(result)
    new = result.scene.leaves["it.vertex_translation"]
    assert new.is_leaf
    assert new.requires_grad
    assert len(new) != len(old)
    assert not (old != 0.01).any()
    assert mesh.colors[mesh.vertices[:, 0] > 0.4, 0].min() > 0.9
    assert mesh.colors[mesh.vertices[:, 0] < -0.2, 0].max() < 0.1


def test_a_mesh_that_collapses_stops_the_run_and_the_last_good_one_is_kept():
    away = (
        "objects.it={translation: [2, 2, 0], scale: 0.3}",
        "target.objects.it.translation=[0, 0, 0]",
    )
    result = rendopt.fit(SHAPE, *away, out="run", progress=False, **SMALL)
    assert result.status == "failed"
    assert "'it' has collapsed" in result.message
    assert trimesh.load("run/meshes/it.obj").is_volume


def test_masks_that_share_no_volume_point_at_the_cameras():
    views = photographs(6, fov=30)
    for k, view in enumerate(views):
        view["camera"] |= {"look_at": [0, 6 * (-1) ** k, 0]}
    source = {"objects": {"it": {"shape": "hull"}}, "views": views, "background": {}}
    with pytest.raises(InputError, match=r"objects\.it\.shape: the masks share no volume.*cameras"):
        load_scene(source)
    with pytest.raises(InputError, match="two or more views"):
        load_scene(source | {"views": views[:1]})
    with pytest.raises(InputError, match="a hull needs masks"):
        load_scene(source | {"background": None})


@pytest.mark.parametrize(
    ("override", "words"),
    [
        (
            f"objects.it.mesh={TEAPOT_MESH}",
            "remesh: remeshing needs a closed surface, but this mesh",
        ),
        ("parameters.it.texture={}", "`it.texture` needs a mesh that stays as it is; `bake`"),
        ("losses.smoothness=1", "`smoothness` needs a mesh that stays as it is"),
        ("parameters.it.vertex_translation.max_vertices=5", "at least 20"),
        ("parameters.it.scale.remesh=true", "only vertex_translation takes `remesh`"),
        ("parameters.it.vertex_translation.bounds=[-1, 1]", "`bounds` cannot hold with `remesh`"),
        ("bake={}", "shows no texture"),
    ],
)
def test_what_cannot_be_remeshed_is_refused_before_the_fit(override, words):
    with pytest.raises(InputError, match=words):
        rendopt.fit(SHAPE, override, out="run")
    assert not Path("run").exists()
