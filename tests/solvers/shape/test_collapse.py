"""A mesh that collapses is noticed and rolled back to a sound one. One that recovers is not."""

import numpy as np
import pytest
import torch
import trimesh

import rendopt
from rendopt.objectives.objective import SceneLoss
from rendopt.runs import checkpoints
from rendopt.runs.job import prepare
from rendopt.solvers.shape.remesher import CollapseWatch

from ...helpers import ROOT, attempt, fit

SHAPE = ROOT / "scenes" / "shape.yaml"
VIEWS = {"width": 48, "height": 48}
BALL = trimesh.creation.icosphere(2)
TETRAHEDRON = trimesh.convex.convex_hull(np.eye(4)[:, :3])


def fit_from(start, *overrides, unit=1, **settings):
    """Fit the urchin, which stays at the origin, from a start that may lie beside it."""
    target = f"target.objects.it={{translation: [0, 0, 0], scale: {unit}}}"
    line = SHAPE, f"objects.it={{{start}}}", target, *overrides
    return rendopt.fit(*line, views=VIEWS, progress=False, **{"out": False} | settings)


def assert_collapsed_and_kept_a_sound_mesh(result):
    assert result.status == "failed"
    assert "'it' has collapsed" in result.message
    vertices = result.scene.local_vertices("it").detach().numpy()
    faces = result.scene.objects["it"].mesh.faces.numpy()
    kept = trimesh.Trimesh(vertices / np.ptp(vertices), faces, process=False)
    assert kept.is_volume
    assert len(kept.vertices) > 4
    assert kept.volume > 0.5 * kept.convex_hull.volume
    assert kept.area_faces.min() > 0


@pytest.fixture(params=[1, 2])
def any_number_of_threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("steps", [20, 30, 100])
@pytest.mark.usefixtures("any_number_of_threads")
def test_a_collapse_is_noticed_even_if_the_fit_ends_before_the_mesh_vanishes(steps):
    result = fit_from("translation: [2, 2, 0], scale: 0.3", steps=steps)
    assert_collapsed_and_kept_a_sound_mesh(result)


@pytest.mark.parametrize(
    ("start", "unit", "steps"),
    [
        ("translation: [2, 2, 0], scale: 0.1", 1, 60),
        ("translation: [2, 2, 0], scale: 0.6", 1, 40),
        ("translation: [0, 3, 0], scale: 0.5", 1, 60),
        ("translation: [2, 1, 1], scale: 0.3, shape: box", 1, 200),
        ("translation: [30, 30, 0], scale: 0.3", 1, 12),
        ("translation: [30, 30, 0], scale: 0.3", 1, 60),
        ("translation: [2000, 2000, 0], scale: 300", 1000, 50),
        ("translation: [0.002, 0.002, 0], scale: 0.0003", 0.001, 50),
    ],
)
def test_a_collapse_from_any_start_keeps_a_sound_mesh(start, unit, steps):
    assert_collapsed_and_kept_a_sound_mesh(fit_from(start, unit=unit, steps=steps))


def test_fitted_colours_are_rolled_back_with_the_mesh():
    colors = "parameters.it.vertex_colors={init: 0.4}", "render.shading=albedo"
    result = fit_from("translation: [2, 2, 0], scale: 0.3", *colors, steps=40, out="run")
    assert_collapsed_and_kept_a_sound_mesh(result)
    assert result.parameters["it.vertex_colors"].shape == result.scene.local_vertices("it").shape
    assert trimesh.load("run/meshes/it.obj").is_volume


class InterruptAtStep25:
    def observe(self, step):
        if step.index == 25:
            raise KeyboardInterrupt


@pytest.mark.slow
def test_a_resumed_fit_rolls_back_to_a_mesh_from_before_its_checkpoint(monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "COST_RATIO", 0)
    start = "translation: [2, 2, 0], scale: 0.3"
    whole = fit_from(start, steps=30)
    cut = fit_from(start, steps=30, out="run", observers=[InterruptAtStep25()])
    assert cut.status == "interrupted"
    resumed = rendopt.resume("run", progress=False)
    assert_collapsed_and_kept_a_sound_mesh(resumed)
    assert torch.equal(resumed.scene.local_vertices("it"), whole.scene.local_vertices("it"))


def test_the_final_loss_is_that_of_the_mesh_that_is_kept():
    result = fit_from("translation: [2, 2, 0], scale: 0.3", steps=40, out="run")
    assert_collapsed_and_kept_a_sound_mesh(result)
    terms = SceneLoss(result.scene, prepare("run/config.yaml").objectives[0]).of_views(None)
    assert result.final_loss == pytest.approx(sum(terms.values()).item(), rel=1e-6)


@pytest.mark.parametrize("steps", [6, 40])
def test_a_tiny_start_that_crumples_as_it_grows_has_not_collapsed(steps):
    assert attempt(SHAPE, "objects.it.scale=0.03", views=VIEWS, steps=steps).steps == steps


def test_a_fit_to_a_thin_sheet_has_not_collapsed():
    trimesh.creation.box([2, 2, 0.004]).export("sheet.ply")
    assert fit(SHAPE, "target.objects.it.mesh=sheet.ply", views=VIEWS, steps=60).steps == 60


@pytest.mark.parametrize(
    ("shape", "scale", "is_sound"),
    [
        (BALL, [1, 1, 1], True),
        (BALL, [1, 1, -1], False),
        (BALL, [1, 1, 1e-3], False),
        (TETRAHEDRON, [1, 1, 1], False),
    ],
    ids=["ball", "inside out", "flat", "tetrahedron"],
)
def test_only_a_sound_mesh_is_remembered(shape, scale, is_sound):
    watch = CollapseWatch(extent=10.0, last_sound="start")
    vertices = torch.tensor(shape.vertices * scale).float()
    assert not watch.has_collapsed(vertices, torch.tensor(shape.faces), False, lambda: "now")
    assert watch.last_sound == ("now" if is_sound else "start")
