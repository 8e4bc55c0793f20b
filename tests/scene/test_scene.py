"""Parameters by name: reading, binding and leaves."""

import copy
import pickle

import pytest
import torch
from scipy.spatial.transform import Rotation

import rendopt
from rendopt import InputError, load_scene, render
from rendopt.scene.parameters import parameter_table

from ..helpers import TEAPOT_SCENE, floats, icosphere, noise, scene_of

LIT = {
    "render": {"shading": "lit"},
    "lights": {"sun": {"type": "directional", "direction": [0, -1, 1]}},
}


@pytest.fixture
def scene():
    return load_scene(TEAPOT_SCENE, views={"width": 48, "height": 48}, render={"device": "cpu"})


def test_a_loaded_scene_is_as_written(scene):
    assert scene["teapot.translation"].tolist() == [0, 0, 0]
    assert not scene.leaves
    assert 195 < scene.vertices("teapot")[:, 0].max() - scene.vertices("teapot")[:, 0].min() < 205


def test_one_view_frames_the_scene_by_default():
    mask = render(
        load_scene({"objects": {"a": {"shape": "sphere", "translation": [50, 0, 9]}}})
    ).mask
    assert mask.shape == (1, 512, 512)
    assert mask.mean() > 0.5
    assert mask.sum() == mask[:, 1:-1, 1:-1].sum()


@pytest.mark.parametrize("name", parameter_table(["teapot"], {}))
def test_every_leaf_is_a_true_leaf_that_gets_a_gradient(name):
    scene = load_scene(TEAPOT_SCENE, views={"width": 48, "height": 48}, **LIT)
    before = scene[name]
    leaf = scene.leaf(name)
    assert leaf.is_leaf and leaf.requires_grad and leaf.device == scene.device
    torch.testing.assert_close(scene[name], before, check_dtype=False)
    (render(scene).color * noise(48, 48, 3).to(scene.device)).sum().backward()
    assert leaf.grad.any()


def test_a_scalar_fills_the_leaf_and_an_array_is_copied(scene):
    vertices = scene.objects["teapot"].mesh.vertices
    assert torch.equal(scene.leaf("teapot.vertex_translation", 10.0), torch.full_like(vertices, 10))
    start = floats([10, -10, 10])
    leaf = scene.leaf("teapot.translation", init=start)
    assert scene["teapot.translation"] is leaf
    leaf.detach().add_(1)
    assert start.tolist() == [10, -10, 10]


def test_world_positions_follow_the_documented_formula():
    placed = {
        "shape": "sphere",
        "rotation": [10, 20, 30],
        "scale": [1, 2, 3],
        "translation": [4, 5, 6],
    }
    scene = load_scene({"objects": {"a": placed}}, render={"device": "cpu"})
    scene["a.vertex_translation"] = shift = noise(2562, 3)
    rotation = floats(Rotation.from_euler("xyz", [10, 20, 30], degrees=True).as_matrix())
    local = scene.objects["a"].mesh.vertices + shift
    expected = (local * floats([1, 2, 3])) @ rotation.T + floats([4, 5, 6])
    torch.testing.assert_close(scene.vertices("a"), expected)
    matrix = scene.world_from_object("a")
    torch.testing.assert_close(local @ matrix[:3, :3].T + matrix[:3, 3], expected)


@pytest.mark.parametrize("names", [["pose"], ["rotation", "translation"], ["rotation"]])
def test_a_rotation_turns_about_the_centre_when_translation_is_free(scene, names):
    turn, *_ = (scene.leaf(f"teapot.{name}") for name in names)
    turn.detach()[0] = 0.5
    pose = scene["teapot.pose"].detach()
    still = torch.zeros(3) if names == ["rotation"] else scene.objects["teapot"].mesh.bounds.mean(0)
    torch.testing.assert_close(pose[:3, :3] @ still + pose[:3, 3], still)
    assert pose[1, 1] == pytest.approx(0.8776, abs=1e-4)


def test_a_computed_tensor_of_another_type_can_be_bound(scene):
    code = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    scene["teapot.texture"] = code.sigmoid().expand(8, 8, 3)
    rendering = render(scene)
    rendering.color.sum().backward()
    torch.testing.assert_close(code.grad.float(), rendering.mask.sum().expand(3) / 4)


def test_normals_follow_a_mesh_whose_local_vertices_are_a_leaf():
    ball, squash = icosphere(), floats([1, 0.5, 1])
    vertices = rendopt.leaf(ball.vertices)
    direct, bound = scene_of(rendopt.Mesh(vertices, ball.faces)), scene_of(ball)
    assert render(direct).normal.any()
    vertices.detach().mul_(squash)
    shift = bound.leaf("a.vertex_translation", ball.vertices * (squash - 1))
    for scene in (direct, bound):
        (render(scene).normal * noise(32, 32, 3)).sum().backward()
    torch.testing.assert_close(vertices.grad, shift.grad, atol=1e-3, rtol=1e-3)


def test_amsgrad_steps_are_smooth_too():
    def stepped(**options):
        scene = scene_of(icosphere())
        leaf = scene.leaf("a.vertex_translation", smoothing=0.002)
        optimizer = torch.optim.Adam([leaf], lr=0.1, betas=(0.0, 0.5), **options)
        for gradient in (noise(162, 3) - 0.5, torch.full((162, 3), 1e-3)):
            before, leaf.grad = leaf.detach().clone(), gradient
            optimizer.step()
        step = leaf.detach() - before
        return step / step.mean(0)

    torch.testing.assert_close(stepped(amsgrad=True), stepped(), atol=0.01, rtol=0)


def test_bad_names_and_shapes_are_explained(scene):
    with pytest.raises(InputError, match=r"did you mean 'teapot\.translation'"):
        scene.leaf("teapot.translaton")
    with pytest.raises(InputError, match=r"must have shape \(8258, 3\), not \(5, 3\)"):
        scene["teapot.vertex_translation"] = torch.zeros(5, 3)
    with pytest.raises(InputError, match=r"must have shape \(4, 4\)"):
        scene.leaf("teapot.pose", 1.0)
    assert not scene.bound


def test_other_tensors_and_optimisers_are_left_alone():
    scene = scene_of(icosphere())
    leaf, plain = scene.leaf("a.vertex_translation"), torch.zeros(162, 3, requires_grad=True)
    leaf.grad, plain.grad = noise(162, 3) - 0.5, noise(162, 3) - 0.5
    torch.optim.SGD([leaf], lr=1).step()
    assert torch.equal(leaf, -plain.grad)
    torch.optim.Adam([leaf, plain], lr=1).step()
    torch.testing.assert_close(plain, -plain.grad.sign(), atol=1e-4, rtol=0)
    assert torch.equal(leaf.grad, plain.grad)


def test_a_closure_gives_the_same_smoothed_step():
    def stepped(with_closure):
        scene = scene_of(icosphere())
        leaf = scene.leaf("a.vertex_translation")
        optimizer = torch.optim.Adam([leaf], lr=0.1)

        def closure():
            (loss := (leaf * noise(162, 3)).sum() + 7).backward()
            return loss

        assert (optimizer.step(closure) if with_closure else (closure(), optimizer.step())[0]) == 7
        return leaf

    assert torch.equal(stepped(True), stepped(False))


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda scene: pickle.loads(pickle.dumps(scene))]
)
@pytest.mark.parametrize("loop", ["torch", "minimize"])
def test_a_preconditioner_travels_with_a_copied_scene(duplicate, loop):
    def stepped(scene):
        leaf = scene.leaves["a.vertex_translation"]
        if loop == "minimize":
            rendopt.minimize(lambda: (leaf * (noise(162, 3) - 0.4)).sum(), {"x": leaf}, steps=1)
        else:
            leaf.grad = noise(162, 3) - 0.4
            torch.optim.Adam([leaf], lr=0.1).step()
        return leaf.detach().clone()

    scene = scene_of(icosphere())
    scene.leaf("a.vertex_translation")
    render(scene)
    before, twin = stepped(scene), duplicate(scene)
    step = stepped(twin) - before
    assert torch.equal(stepped(scene) - before, step)
    assert (step.std(0) < 0.1 * step.mean(0).abs()).all(), "a plain step would differ in sign"
    assert torch.equal(render(twin).color, render(scene).color)


def test_a_leaf_is_a_plain_tensor_that_torch_saves_and_loads():
    leaf = scene_of(icosphere()).leaf("a.vertex_translation", 0.5)
    torch.save(leaf, "leaf.pt")
    assert torch.equal(torch.load("leaf.pt", weights_only=True), leaf)


def test_a_normal_offset_turns_with_its_object_and_moves_no_vertex():
    scene = load_scene({"objects": {"a": {"shape": "plane", "rotation": [0, 90, 0]}}})
    vertices = scene.vertices("a")
    scene["a.normal_offset"] = [0.5, 0, 0]
    assert scene.normals("a")[0].tolist() == pytest.approx([0, 1, -0.5], abs=1e-6)
    assert torch.equal(scene.vertices("a"), vertices)


def test_every_public_name_imports():
    assert all(getattr(rendopt, name).__name__ == name for name in rendopt.__all__)
