"""A kernel's cache key covers all that it can reach, and nothing else."""

import importlib
import sys
from pathlib import Path

import pytest

from rendopt.compute.cache_key import name_for_cache

from .test_backends import python

HEADER = """
from typing import NamedTuple
import numba
import numpy as np
from rendopt.compute.portable import portable, reassociated
"""
FILES = {
    "kernels/main.py": """
from ..maths import tools
from ..maths.shapes import Pair, area, scaled
from ..settings import GAIN, TABLE

def kernel(x):
    return area(Pair(x, 2.0)) * GAIN + tools.shifted(x) + TABLE[0] + scaled(x) + _defined_later(x)

@portable
def _defined_later(x):
    return x / 16
""",
    "maths/shapes.py": """
from ..settings import ORIGIN

class Pair(NamedTuple):
    first: float
    second: float = 2.0

@portable
def area(pair, sign=1.0):
    return pair.first * pair.second * sign + ORIGIN[1]

def _scaling(factor):
    return portable(lambda x: x * factor)

scaled = _scaling(3.0)
""",
    "maths/tools.py": """
from .. import settings

@numba.njit
def shifted(x):
    return x + settings.SHIFT

def unused():
    return 7
""",
    "settings.py": """
GAIN = np.float32(4)
SHIFT = 5.0
ORIGIN = (0.0, 6.0)
TABLE = np.array([8.0, 9.0])
TITLE = "before"
""",
    "unrelated.py": "GAIN = 10",
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes the package to a new folder, with one edit, and imports its kernel afresh."""

    def forget():
        for name in [name for name in sys.modules if name.split(".")[0] == "toy"]:
            del sys.modules[name]

    def load_kernel(old="", new="", first="toy"):
        root = tmp_path / f"copy{len(list(tmp_path.iterdir()))}"
        assert any(old in text for text in FILES.values())
        for name, text in ({"__init__.py": ""} | FILES).items():
            path = Path(root, "toy", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(HEADER + text.replace(old, new))
        forget()
        monkeypatch.syspath_prepend(root)
        importlib.import_module(first)
        return importlib.import_module("toy.kernels.main").kernel

    yield load_kernel
    forget()


def key(kernel):
    return name_for_cache(lambda: None, kernel).__name__


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("x / 16", "x / 17", id="a function defined later"),
        pytest.param("pair.first * pair", "pair.first + pair", id="a function in another folder"),
        pytest.param("x + settings", "x - settings", id="a jitted function of a module"),
        pytest.param("sign=1.0", "sign=-1.0", id="a default argument"),
        pytest.param("_scaling(3.0)", "_scaling(2.0)", id="a closure"),
        pytest.param("@portable\ndef area", "@reassociated\ndef area", id="compiler options"),
        pytest.param("float32(4)", "float32(5)", id="an imported constant"),
        pytest.param("float32(4)", "float64(4)", id="a constant's type"),
        pytest.param("SHIFT = 5.0", "SHIFT = 5.5", id="a constant of a module"),
        pytest.param("6.0)", "6.5)", id="a tuple"),
        pytest.param("[8.0", "[8.5", id="an array"),
        pytest.param("= 2.0", "= 2.5", id="a record's default"),
        pytest.param("first: float\n    second", "second: float\n    first", id="a record's order"),
    ],
)
def test_the_key_changes_with_what_a_kernel_reaches(load, old, new):
    assert key(load(old, new)) != key(load())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("", "", id="only the folder"),
        pytest.param("GAIN = 10", "GAIN = 11", id="another module"),
        pytest.param("return 7", "return 8", id="a function that is not called"),
        pytest.param("before", "after", id="a constant that is not read"),
        pytest.param("def kernel", "# A comment.\ndef kernel", id="line numbers"),
    ],
)
def test_the_key_ignores_everything_else(load, old, new):
    assert key(load(old, new)) == key(load())


@pytest.mark.parametrize("first", ["toy.unrelated", "toy.maths.tools", "toy.maths.shapes"])
def test_the_key_does_not_depend_on_the_order_of_imports(load, first):
    assert key(load(first=first)) == key(load())


def test_a_host_function_is_compiled_anew_when_a_callee_changes(load):
    """Numba's own check sees nothing here: the file of the compiled function stays as it is."""
    hosted = "from rendopt.compute.cpu import on_host\n@on_host\ndef kernel"
    assert load("def kernel", hosted)(16.0) == 230
    sys.modules["toy.settings"].SHIFT = 6.0
    importlib.reload(sys.modules["toy.maths.tools"])
    assert importlib.reload(sys.modules["toy.kernels.main"]).kernel(16.0) == 231


@pytest.mark.slow
def test_the_real_kernels_have_the_same_keys_in_every_process():
    script = """if True:
        import sys, importlib
        importlib.import_module(sys.argv[1])
        import rendopt.rendering.raster, rendopt.runs.run, rendopt.geometry.distance
        from rendopt.compute.cache_key import name_for_cache
        from rendopt.compute.portable import FUNCTIONS
        print(sorted(name_for_cache(lambda: None, f).__name__ for f in FUNCTIONS))
    """
    first = python("-c", script, "rendopt.config.schema", PYTHONHASHSEED="1")
    second = python("-c", script, "rendopt.geometry.distance", PYTHONHASHSEED="2")
    assert "edge_gradient_" in first.stdout
    assert first.stdout == second.stdout
