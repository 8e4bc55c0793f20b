"""The rasteriser's gradients, against the reference and against central differences."""

from dataclasses import replace

import pytest
import torch
import trimesh

from benchmarks import gradients
from benchmarks.gradients import Case
from rendopt import Scene, SceneObject, load_mesh, render
from rendopt.scene import rotations

from .. import reference
from ..helpers import (
    SQUARE,
    TEAPOT_MESH,
    floats,
    icosphere,
    mesh,
    mixed_scene,
    noise,
    quad,
    scene_of,
)


@pytest.fixture(scope="module")
def teapot():
    return load_mesh(TEAPOT_MESH)


@pytest.fixture(scope="module")
def lumpy():
    """81,920 faces: most are smaller than a pixel."""
    ball = icosphere(6)
    x, y, z = ball.vertices.T
    bumps = 1 + 0.2 * torch.sin(5 * x + 1) * torch.sin(4 * y) + 0.05 * torch.sin(23 * z + 17 * x)
    return replace(ball, vertices=ball.vertices * bumps[:, None])


@pytest.mark.parametrize("samples", [4, 16])
@pytest.mark.parametrize("side", [128, 512])
@pytest.mark.parametrize("shape", ["teapot", "lumpy"])
def test_translation(request, shape, side, samples):
    assert gradients.rigid(request.getfixturevalue(shape), side).error(samples) < 0.03


@pytest.mark.parametrize("samples", [1, 4, 16])
class TestHardCases:
    def test_sliding_texture(self, teapot, samples):
        assert gradients.rigid(teapot, 256, "albedo").error(samples) < 0.03

    @pytest.mark.parametrize("shading", ["albedo", "normals"])
    def test_non_rigid_motion(self, teapot, shading, samples):
        assert gradients.non_rigid(teapot, 256, shading).error(samples) < 0.1

    def test_floor_under_the_camera(self, samples):
        assert gradients.floor(128).error(samples) < 0.1

    @pytest.mark.parametrize("slope", [0.1, 0.6, 3])
    def test_crossing_planes(self, slope, samples):
        case = replace(gradients.crossing(128, slope), start=(0.1, 0.1, -0.05))
        assert case.error(samples) < 0.1

    def test_fine_spheres_that_intersect(self, samples):
        ball = icosphere(5, color=(1, 0.1, 0.1))
        other = icosphere(5, color=(0.1, 0.1, 1))
        other = replace(other, vertices=other.vertices * 0.6 + floats([0.3, 0.2, -0.55]))
        objects = {"fixed": SceneObject(ball), "moved": SceneObject(other)}
        scene = Scene(objects, gradients.front_camera(128))
        assert Case(scene, gradients.translate).error(samples) < 0.1

    def test_a_connected_mesh_that_intersects_itself(self, samples):
        """A face that no camera sees joins the two planes into one connected component."""
        scene = gradients.crossing(128).scene
        first, second = (instance.mesh for instance in scene.objects.values())
        vertices = torch.cat([first.vertices, second.vertices])
        faces = torch.cat([first.faces, second.faces + 4, torch.tensor([[0, 4, 4]])])
        joined = mesh(vertices, faces, colors=floats([[1, 0, 0]] * 4 + [[0, 0, 1]] * 4))

        def move(scene, numbers):
            scene["a.vertex_translation"] = numbers * (torch.arange(8) < 4)[:, None]

        case = Case(scene_of(joined, cameras=scene.cameras), move, start=(0.05, 0.05, -0.05))
        assert case.error(samples) < 0.1

    def test_a_card_lying_on_a_sloping_floor(self, samples):
        """At its near edge the floor's samples are the nearer ones, yet the card is on top."""
        slope = floats(trimesh.transformations.euler_matrix(1.0, 0, 0)[:3, :3])
        spin = floats(trimesh.transformations.euler_matrix(0, 0, 0.3)[:3, :3])
        card = SceneObject(
            quad(color=(1, 0, 0)), slope @ floats([0, 0, -0.001]), slope @ spin, floats(0.5)
        )
        floor = SceneObject(quad(color=(0, 0, 1)), rotation=slope, scale=floats(3))

        def move(scene, numbers):
            scene["card.translation"] = card.translation + slope[:, :2] @ numbers

        scene = Scene({"floor": floor, "card": card}, gradients.front_camera(128))
        assert Case(scene, move, start=(0.1, 0.1)).error(samples) < 0.1

    def test_an_occluded_object_moves_only_its_own_edges(self, samples):
        behind = SceneObject(icosphere(3, color=(1, 0, 0)), floats([0.3, 0, 1]), scale=floats(0.8))
        front = SceneObject(
            icosphere(3, color=(0, 1, 0)), floats([-0.3, 0.1, -0.5]), scale=floats(0.5)
        )

        def move(scene, numbers):
            scene["behind.translation"] = behind.translation + numbers

        scene = Scene({"behind": behind, "front": front}, gradients.front_camera(192))
        assert Case(scene, move, start=(0.1, 0.1, 0.1)).error(samples) < 0.05

    @pytest.mark.parametrize("output", ["depth", "normal", "mask"])
    def test_other_outputs(self, teapot, output, samples):
        case = replace(gradients.rigid(teapot, 256), image=lambda r: getattr(r, output))
        assert case.error(samples) < 0.1


def test_depth_of_a_plane_that_fills_the_frame_follows_it_exactly():
    scene = scene_of(quad((floats(SQUARE) * 9).tolist()))
    shift = scene.leaf("a.translation")
    render(scene).depth.mean().backward()
    torch.testing.assert_close(shift.grad, floats([0, 0, -1]), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "count", "unit"),
    [("pose", 6, 1), ("focal", 1, 300), ("principal_point", 2, 100)],
)
def test_cameras(teapot, name, count, unit):
    scene = gradients.rigid(teapot, 256, "albedo").scene
    start = scene[f"cameras.{name}"]

    def move(scene, numbers):
        change = numbers.double() * unit
        if name == "pose":
            turn = rotations.from_vector(change[:3] / 3)
            scene["cameras.pose"] = rotations.affine(turn, change[3:]) @ start
        else:
            scene[f"cameras.{name}"] = start + change

    assert Case(scene, move, start=(0.05, -0.08, 0.05, 0.03, 0.02, 0.1)[:count]).error(4) < 0.05


@pytest.mark.parametrize("samples", [1, 4])
def test_colours_and_texels_match_the_reference(samples):
    scene = mixed_scene(samples=samples)
    leaves = [scene.leaf(name) for name in ("a.vertex_colors", "b.texture", "c.color")]
    weights = noise(2, 20, 24, 3) - 0.5
    ours = torch.autograd.grad((render(scene).color * weights).sum(), leaves)
    expected = torch.autograd.grad((reference.render(scene)["color"] * weights).sum(), leaves)
    for found, wanted in zip(ours, expected, strict=True):
        assert (found - wanted).norm() < 0.005 * wanted.norm()


def test_vertex_colours_under_a_texture_match_the_reference():
    colors, texture = noise(4, 3).requires_grad_(), noise(8, 8, 3).requires_grad_()
    scene = scene_of(quad(texture=texture, colors=colors), cameras=None)
    weights = noise(32, 32, 3)
    scene["a.rotation"] = [10, 20, 30]
    ours = torch.autograd.grad((render(scene).color * weights).sum(), (colors, texture))
    expected = torch.autograd.grad(
        (reference.render(scene)["color"] * weights).sum(), (colors, texture)
    )
    torch.testing.assert_close(ours, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("shading", ["albedo", "normals"])
def test_normals_match_the_reference(shading, monkeypatch):
    scene = mixed_scene(shading=shading)
    normals = {
        name: (scene.normals(name) + noise(3) / 4).requires_grad_() for name in scene.objects
    }
    monkeypatch.setattr(Scene, "normals", lambda _, name: normals[name])
    output = "color" if shading == "normals" else "normal"
    weights = noise(2, 20, 24, 3) - 0.5
    leaves = list(normals.values())
    ours = torch.autograd.grad((getattr(render(scene), output) * weights).sum(), leaves)
    expected = torch.autograd.grad((reference.render(scene)[output] * weights).sum(), leaves)
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("angle", [0, 1e-8, 1, torch.pi - 1e-6])
def test_rotation_vectors_are_smooth_everywhere(angle):
    turn = (torch.tensor([0.6, 0, 0.8]).double() * angle).requires_grad_()
    assert torch.autograd.gradcheck(rotations.from_vector, turn)


def test_a_stored_loss_does_not_keep_the_images_alive():
    scene = scene_of(icosphere())
    scene.leaf("a.translation")
    color = render(scene).color
    color.sum().backward()
    fields = [field for record in color.grad_fn.records for field in record]
    assert not any(isinstance(field, torch.Tensor) for field in fields)
    with pytest.raises(RuntimeError, match="freed"):
        _ = color.grad_fn.saved_tensors
