"""Making leaves, and explaining tensors that are not."""

import numpy as np
import pytest
import torch

import rendopt
from rendopt import InputError, leaf, minimize, render

from ..helpers import icosphere, scene_of


@pytest.mark.parametrize(
    "value",
    [
        [1, 2],
        (1.0, 2),
        np.array([1, 2], np.uint8),
        torch.tensor([1, 2]),
        torch.tensor([0.5, 1], requires_grad=True) * 2,
    ],
)
def test_anything_becomes_a_leaf_of_its_own(value):
    made = leaf(value)
    assert (made.is_leaf, made.requires_grad, made.dtype, made.tolist()) == (
        True,
        True,
        torch.float32,
        [1, 2],
    )
    made.detach().zero_()
    assert value[1] == 2


def test_like_gives_shape_device_and_type():
    made = leaf(10.0, like=torch.empty(4, 3, dtype=torch.float64, device="meta"))
    assert (made.shape, made.dtype, made.device.type, made.is_leaf) == (
        (4, 3),
        torch.float64,
        "meta",
        True,
    )
    assert leaf(0.1, dtype=torch.float64).item() == 0.1
    with pytest.raises(InputError, match="cannot make a leaf"):
        leaf([1, 2], like=torch.empty(3))


def assigned(x):
    made = torch.zeros(4)
    made[:3] = x
    return made


@pytest.mark.parametrize(
    ("spoil", "cause", "mend"),
    [
        (
            lambda x: x.double(),
            "a copy to another device or type",
            "z = rendopt.leaf(value, device=device",
        ),
        (
            lambda x: x.to("meta"),
            "a copy to another device or type",
            "z = rendopt.leaf(value, device=device",
        ),
        (assigned, "an assignment to a slice", "z = rendopt.leaf(z), after the assignment"),
        (lambda x: x.clamp(0, 1), "a clamp", "bounds={'z': (low, high)}"),
        (lambda x: x * 2, "the operation Mul", "z = rendopt.leaf(z)"),
        (lambda x: x.detach(), "does not require a gradient", "z = rendopt.leaf(z)"),
    ],
)
def test_a_non_leaf_is_explained(spoil, cause, mend):
    with pytest.raises(InputError) as caught:
        minimize(lambda: torch.zeros(()), {"z": spoil(leaf([0, 1, 2]))})
    assert str(caught.value).startswith("'z' ")
    assert cause in str(caught.value) and mend in str(caught.value)


@pytest.mark.parametrize("how", [torch.float64, "cuda" if torch.cuda.is_available() else "cpu"])
def test_a_moved_scene_keeps_its_leaves(how):
    scene = scene_of(icosphere())
    target = render(scene).color
    leaves = {name: scene.leaf(name) for name in ("a.pose", "a.vertex_translation", "cameras.pose")}
    leaves["a.scale"] = scene.leaf("a.scale", 0.8)
    assert scene.to(how) is scene
    assert all(scene.leaves[name] is made and made.is_leaf for name, made in leaves.items())
    assert leaves["a.scale"].to(how) is leaves["a.scale"]
    outcome = rendopt.minimize(
        lambda: (render(scene).color - target.to(scene.device)).square().mean(), leaves
    )
    assert outcome.final_loss < 0.01 * outcome.first_loss
