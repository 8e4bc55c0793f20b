"""Each Jacobian in the normal equations predicts how its residuals change with the pose.

The finite differences move the points of one render rigidly, so that each residual keeps its point,
and run the real terms on them again. The photos are exact pictures of an ellipsoid, seen off the
camera's axis so that perspective matters.
"""

from dataclasses import replace

import pytest
import torch
from torch.autograd.functional import jacobian
from torch.nn.functional import normalize

from rendopt import Camera, load_scene
from rendopt.objectives.targets import Picture
from rendopt.scene.rotations import from_vector
from rendopt.solvers.pose import colors, robust
from rendopt.solvers.pose.hypotheses import Hypotheses
from rendopt.solvers.pose.normal_equations import damped_step, in_world_axes, system_of
from rendopt.solvers.pose.object_model import ObjectModel
from rendopt.solvers.pose.objective import evaluate
from rendopt.solvers.pose.options import PoseOptions
from rendopt.solvers.pose.photo import Photo
from rendopt.solvers.pose.residuals import Comparison, Residuals

from ...helpers import noise

K = torch.tensor([[800.0, 0, 259.5], [0, 800, 279.5], [0, 0, 1]])
CAMERA = Camera(K, torch.eye(3), torch.zeros(3), 600, 480)
RADIUS = 2.0
"""Not 1, so that a length in the wrong unit shows."""
SEMI_AXES = torch.tensor([1.0, 0.45, 0.65])
ROTATION = from_vector(torch.tensor([0.5, 0.7, 0.4]))
CENTRE = torch.tensor([0.3, -0.2, 4.0])
AXES = ["turn x", "turn y", "turn z", "shift x", "shift y", "shift z"]
OUTLINE_STEPS = [0.1, 0.1, 0.06, 0.04, 0.04, 0.1]
"""For each axis, a step that moves the outline by a few samples, and so beyond its rounding."""
each_axis = pytest.mark.parametrize("axis", range(6), ids=AXES)


@pytest.fixture(scope="module")
def model():
    ellipsoid = {"shape": "sphere", "scale": (RADIUS * SEMI_AXES).tolist()}
    scene = load_scene({"objects": {"egg": ellipsoid}}, render={"device": "cpu"})
    return ObjectModel.of_object(scene, "egg")


@pytest.fixture(scope="module")
def images():
    """The ellipsoid by ray casting: its mask, its depth before a wall, and two colour images."""
    x, y = torch.meshgrid(torch.arange(600.0), torch.arange(480.0), indexing="xy")
    rays = CAMERA.rays(torch.stack([x, y], dim=-1))
    direction, origin = rays @ ROTATION / SEMI_AXES, -CENTRE @ ROTATION / SEMI_AXES
    a, b = direction.square().sum(-1), direction @ origin
    discriminant = b.square() - a * (origin.square().sum() - 1)
    hit = discriminant > 0
    depth = torch.where(hit, (-b - discriminant.sqrt()) / a, 9.0)
    waves = torch.stack([x / 25, y / 20, (x - y) / 35], dim=-1).sin()
    return {
        "mask": hit.float(),
        "depth": RADIUS * depth,
        "plain": torch.where(hit, 0.8, 0.1)[..., None].repeat(1, 1, 3),
        "wavy": 0.5 + 0.3 * waves,
    }


def photo_of(**images):
    return Photo(CAMERA, Picture(**images), "egg", alone=True)


def render_of(model, size, centre=CENTRE):
    return model.render(ROTATION[None], centre[None], size, 512)


def moved(render, update):
    """The render with its points moved by a (6,) pose update, and nothing sampled anew."""
    turn = from_vector(update[:3])

    def move(points):
        return (points - render.centre) @ turn.T + render.centre + update[3:]

    return replace(render, position=move(render.position), outline=move(render.outline))


def residuals_of(term, render, photo):
    view = Comparison(render, photo, torch.tensor([[RADIUS]]))
    evaluate(view, PoseOptions())
    return view.residuals[term]


def jacobian_of(residuals, centre):
    """The (n, 6) Jacobian as the normal equations hold it, read from one system for each row."""
    point, gradient = residuals.point.transpose(0, 1), residuals.gradient.transpose(0, 1)
    ones = torch.ones_like(point[..., 0])
    return system_of(Residuals(ones, point, gradient, ones), centre)[:, :6, 6]


def assert_predicts(residuals, term, render, photo, axis, step, gain, scatter):
    """Compare a column of the residuals' Jacobian with central differences of the term's values.

    Over the weighted residuals, the best factor between them must be within `gain` of 1, and their
    RMS difference within `scatter` of the column's size.
    """
    update = step * torch.eye(6)[axis]
    after = residuals_of(term, moved(render, update), photo).value
    before = residuals_of(term, moved(render, -update), photo).value
    root = residuals.weight[0].sqrt()
    assert (root > 0).sum() >= 10, "enough residuals take part"
    measured = root * (after - before)[0] / (2 * step)
    predicted = root * jacobian_of(residuals, render.centre)[:, axis]
    factor = float(measured @ predicted / predicted.square().sum())
    difference = float((measured - predicted).norm() / predicted.norm())
    assert factor == pytest.approx(1, abs=gain)
    assert difference < scatter


def at_own_depth(residuals, render):
    """Undo a known approximation: a gradient that takes the image's scale at the centre's depth."""
    depth = residuals.point @ normalize(render.centre, dim=-1).mT
    return residuals._replace(gradient=residuals.gradient * render.centre.norm() / depth)


@each_axis
def test_the_outline_residuals_against_a_mask(model, images, axis):
    photo, render = photo_of(mask=images["mask"]), render_of(model, 144)
    residuals = residuals_of("outline", render, photo)
    step = OUTLINE_STEPS[axis]
    assert_predicts(residuals, "outline", render, photo, axis, step, gain=0.08, scatter=0.25)


def test_the_outline_gradient_is_that_of_the_projection(model, images):
    render = render_of(model, 48)
    view = Comparison(render, photo_of(mask=images["mask"]), torch.tensor([[RADIUS]]))
    points = render.outline.clone().requires_grad_()
    homogeneous = points @ render.sample_from_ray.mT
    samples = homogeneous[..., :2] / homogeneous[..., 2:]
    normals = normalize(render.outward @ render.axes.mT, dim=-1)
    (expected,) = torch.autograd.grad((samples * normals).sum(), points)
    unused = torch.zeros(points.shape[:2])
    gradient = view.outline_residuals(unused, unused).gradient
    torch.testing.assert_close(gradient, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("axis", range(2, 5), ids=AXES[2:5])
def test_the_pull_of_uncovered_mask_pixels(model, images, axis):
    """Its Jacobian has no part along the line of sight, so only motion across it is checked."""
    photo = photo_of(mask=images["mask"])
    render = render_of(model, 48, torch.tensor([0, 0, 4.0]))
    residuals = at_own_depth(residuals_of("mask", render, photo), render)
    assert_predicts(residuals, "mask", render, photo, axis, 2e-3, gain=0.05, scatter=0.1)


@each_axis
def test_the_depth_residuals(model, images, axis):
    photo, render = photo_of(depth=images["depth"], mask=images["mask"]), render_of(model, 144)
    residuals = residuals_of("depth", render, photo)
    assert_predicts(residuals, "depth", render, photo, axis, 2e-3, gain=0.02, scatter=0.05)


@each_axis
def test_the_colour_residuals(model, images, axis, monkeypatch):
    photo, render = photo_of(color=images["wavy"], mask=images["mask"]), render_of(model, 144)
    # The Jacobian holds the lit albedo and the mean brightness constant, so the differences do too.
    monkeypatch.setattr(colors, "_lit_albedo", lambda albedo, *_: albedo)
    monkeypatch.setattr(robust, "padded_mean", lambda *_: torch.tensor([0.5]))
    residuals = at_own_depth(residuals_of("color", render, photo), render)
    assert_predicts(residuals, "color", render, photo, axis, 5e-3, gain=0.04, scatter=0.05)


@each_axis
@pytest.mark.parametrize(("term", "scatter"), [("edges", 0.3), ("depth_edges", 0.4)])
def test_the_edge_residuals(model, images, term, scatter, axis):
    """The differences scatter, because a depth edge is placed only to the nearest sample."""
    photo, render = photo_of(color=images["plain"], depth=images["depth"]), render_of(model, 144)
    residuals = residuals_of(term, render, photo)
    step = OUTLINE_STEPS[axis]
    assert_predicts(residuals, term, render, photo, axis, step, gain=0.08, scatter=scatter)


def test_the_system_in_world_axes_is_that_of_a_world_update():
    """For residuals that are linear in their points, autograd through `moved` gives it exactly."""
    camera = Camera.looking((3, 2, -5), (0.5, 0, 0))
    centre = torch.tensor([[0.2, -0.4, 0.3]]).double()
    start = Hypotheses(ROTATION[None].double(), centre, centre.new_ones(1))
    in_object, gradient = noise(1, 20, 3) - 0.5, noise(1, 20, 3, seed=1) - 0.5
    weight = noise(1, 20, seed=2)

    def points_at(update):
        pose = start.moved(update[None, :3], update[None, 3:])
        rotation, centre = pose.in_camera(camera, RADIUS)
        return in_object @ rotation.mT + centre

    def values_at(update):
        return (points_at(update) * gradient).sum(-1)

    zero = torch.zeros(6, dtype=torch.float64)
    rows = torch.cat([jacobian(values_at, zero)[0], values_at(zero).T], dim=1).double()
    expected = rows.T @ (rows * weight.T) / 20
    residuals = Residuals(values_at(zero), points_at(zero), gradient, weight)
    system = system_of(residuals, start.in_camera(camera, RADIUS)[1][:, None])
    torch.testing.assert_close(in_world_axes(system, camera.R)[0], expected, rtol=1e-4, atol=1e-6)


def system_with_minimum_at(update):
    slopes = noise(40, 6).double() - 0.5
    rows = torch.cat([slopes, -slopes @ update[:, None]], dim=1)
    return (rows.T @ rows)[None]


def test_an_undamped_step_reaches_the_least_squares_minimum():
    update = torch.tensor([0.1, -0.05, 0.2, 0.1, 0.2, -0.3]).double()
    step = damped_step(system_with_minimum_at(update), CENTRE[None].double(), 0, PoseOptions())
    torch.testing.assert_close(step[0], update)


@pytest.mark.parametrize(
    ("axis", "length"), [(0, 0.1), (3, 0.2), (5, 0.8)], ids=["turn", "across", "along"]
)
def test_a_long_step_is_cut_to_the_limits_in_the_options(axis, length):
    """Along the line of sight, the limit grows with the distance, here 4 radii."""
    options = PoseOptions(max_turn=0.1, max_shift=0.2)
    direction = torch.eye(6).double()[axis]
    sight_line = torch.tensor([[0, 0, 4.0]]).double()
    step = damped_step(system_with_minimum_at(5 * direction), sight_line, 0, options)
    torch.testing.assert_close(step[0], length * direction)
