"""A new kind of parameter and a new type of light are each written in one place, and then fit."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import Tensor

import rendopt
from rendopt import InputError, Light, load_scene, render
from rendopt.scene import lights, parameters
from rendopt.scene.specs import ParameterSpec

from ..helpers import write

VIEWS = {"orbit": 3, "width": 64, "height": 64}


@pytest.fixture
def taper():
    """A parameter whose name has three parts, and which narrows an object towards its top."""

    def tapered(vertices, amount):
        x, y, z = vertices.unbind(1)
        return torch.stack([x * (1 - amount * y), y, z * (1 - amount * y)], 1)

    spec = ParameterSpec(
        "taper.amount",
        scale=lambda scene, owner, leaf: 1.0,
        default=lambda scene, owner: torch.zeros(()),
        bounds=lambda leaf: (-0.9, 0.9),
        moves_geometry=True,
        deform=tapered,
    )
    parameters.OBJECT_SPECS.append(spec)
    yield
    parameters.OBJECT_SPECS.remove(spec)


@pytest.fixture
def hemisphere():
    """A light with keys and parameters of its own: one radiance from above, and one from below."""

    @dataclass(frozen=True, eq=False)
    class HemisphereLight(Light):
        type: str = "hemisphere"
        sky: Tensor = lights.INTENSITY.field()
        ground: Tensor = lights.INTENSITY.field()

        def diffuse(self, normal):
            return torch.lerp(self.ground, self.sky, (1 + normal[..., 1:2]) / 2)

    yield
    del lights.LIGHT_TYPES["hemisphere"]


LAMP = """
objects: {a: {shape: box, color: [0.8, 0.8, 0.8]}}
lights: {room: {type: hemisphere, sky: [0.9, 0.7, 0.4], ground: 0.1}}
render: {shading: lit}
parameters:
  room.sky: {init: 0.5}
  a.taper.amount: {init: 0.1}
"""


@pytest.mark.usefixtures("taper", "hemisphere")
def test_a_toy_parameter_and_a_toy_light_are_fitted_from_a_file():
    override = "parameters.a.taper.amount.init=0.35"
    result = rendopt.fit(write("a.yaml", LAMP), override, views=VIEWS, out="run", progress=False)
    assert result.status in ("converged", "finished")
    assert result.parameters["a.taper.amount"].item() == pytest.approx(0, abs=0.005)
    assert result.parameters["room.sky"].tolist() == pytest.approx([0.9, 0.7, 0.4], abs=0.005)
    assert result.config["parameters"]["a.taper.amount"] == {"init": 0.35, "lr": 0.02}
    assert "room.sky,r," in Path("run/parameters.csv").read_text()
    again = rendopt.fit("run/config.yaml", steps=0, out=False, progress=False)
    assert again.first_loss == result.first_loss


@pytest.mark.usefixtures("taper", "hemisphere")
def test_they_are_bound_and_rendered_by_name_too():
    scene = load_scene(write("a.yaml", LAMP), "values.a.taper.amount=0.5", views=VIEWS)
    vertices = scene.vertices("a")
    assert vertices[vertices[:, 1] == 1, 0].max() == 0.5
    scene["room.ground"] = scene["room.sky"] = 0.5
    rendering = render(scene)
    torch.testing.assert_close(rendering.color[..., 0], 0.4 * rendering.mask)
    assert isinstance(scene.lights["room"], type(Light("hemisphere")))


@pytest.mark.usefixtures("taper", "hemisphere")
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("parameters.a.taper.amount.lrr=1", "lrr: unknown key; did you mean 'lr'"),
        ("parameters={a.taper: {}}", "did you mean 'a.taper.amount'"),
        ("lights.room.intensity=1", "type hemisphere takes only sky, ground"),
        ("lights.room.sky=[1, 2]", "lights.room.sky: expected one number or 3 numbers"),
        ("parameters.a.vertex_translation.remesh=true", "`a.taper.amount` needs a mesh that stays"),
    ],
)
def test_mistakes_with_them_are_explained(override, message):
    with pytest.raises(InputError, match=message):
        load_scene(write("a.yaml", LAMP), override)


def test_without_its_entry_a_kind_or_a_light_is_an_error():
    with pytest.raises(InputError, match=r"lights\.room\.type|unknown key"):
        load_scene(write("a.yaml", LAMP))
    with pytest.raises(InputError, match=r"unknown parameter 'a\.taper\.amount'"):
        load_scene("a.yaml", lights=None, render=None, parameters={"room.sky": None})
    with pytest.raises(InputError, match="unknown light 'hemisphere'"):
        Light("hemisphere")
