"""A sweep over a kind of parameter that the package does not have."""

import pytest

from rendopt import InputError
from rendopt.sweeps.plan import plan

from ..helpers import write
from ..scene.test_extending import taper  # noqa: F401 (a fixture)

pytestmark = pytest.mark.usefixtures("taper")
BASE = "objects: {a: {shape: box}}\nparameters: {a.taper.amount: {init: 0.1}}\n"


def test_the_options_of_a_parameter_whose_name_has_three_parts_are_swept():
    file = write("s.yaml", BASE + "sweep: {grid: {parameters.a.taper.amount.lr: [0.01, 0.1]}}")
    trials = plan(file, ["parameters.a.taper.amount.init=0.3"], {})
    assert [trial.document.data["parameters"] for trial in trials] == [
        {"a.taper.amount": {"init": 0.3, "lr": lr}} for lr in (0.01, 0.1)
    ]
    assert trials[1].settings == {"parameters.a.taper.amount.lr": 0.1}


def test_its_value_is_swept():
    file = write("s.yaml", BASE + "sweep: {grid: {values.a.taper.amount: [0.2, 0.4]}}")
    values = [trial.document.data["values"] for trial in plan(file, [], {})]
    assert values == [{"a.taper.amount": 0.2}, {"a.taper.amount": 0.4}]


def test_a_misspelt_option_is_refused():
    file = write("s.yaml", BASE + "sweep: {grid: {parameters.a.taper.amount.lrr: [1]}}")
    with pytest.raises(InputError, match="lrr: unknown key; did you mean 'lr'"):
        plan(file, [], {})
