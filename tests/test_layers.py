"""The packages form layers: imports point down, and so do the calls of a step."""

import ast
import graphlib
import inspect
import itertools
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import rendopt
from rendopt.compute.cpu import CpuBackend

from .helpers import ROOT, TEAPOT_SCENE, attempt

LAYERS = [
    *("deferred", "inputs", "errors", "limits", "compute", "geometry", "optim", "scene", "formats"),
    *("rendering", "objectives", "solvers", "reporting", "config", "runs", "sweeps", "pyredner"),
    "api",
    "cli",
]
"""From the bottom up."""
PACKAGE = ROOT / "rendopt"
MODULES = {".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in PACKAGE.rglob("*.py")}


def imported(source, package):
    """Every module of rendopt's that some code imports, in any form and at any depth."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{base}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Constant) and str(node.value).startswith("rendopt."):
            names = [node.value.partition(":")[0]] if ":" in node.value else []
        for name in names:
            if name.startswith("rendopt.") and name != "rendopt.__version__":
                while name not in MODULES and f"{name}.__init__" not in MODULES:
                    name = name.rpartition(".")[0]
                yield name if name in MODULES else f"{name}.__init__"


IMPORTS = {
    name: set(imported(path.read_text(encoding="utf-8"), name.rpartition(".")[0]))
    for name, path in MODULES.items()
    if not name.startswith("rendopt.__")
}


@pytest.mark.parametrize(
    "line",
    [
        "from .. import errors, runs",
        "import rendopt.runs.job",
        "from rendopt.runs.job import Job",
        "def late():\n    from ..runs import job",
        "load('rendopt.runs.job:Job')",
    ],
)
def test_every_form_of_import_is_seen(line):
    assert "runs" in {name.split(".")[1] for name in imported(line, "rendopt.scene")}


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_only_down(layer):
    below = LAYERS[: LAYERS.index(layer) + 1]
    modules = [name for name in IMPORTS if name.split(".")[1] == layer]
    assert modules
    upwards = [(a, b) for a in modules for b in IMPORTS[a] if b.split(".")[1] not in below]
    assert upwards == []


def test_every_package_is_a_layer():
    assert {name.split(".")[1] for name in IMPORTS} == set(LAYERS)


def test_subpackages_of_one_layer_form_no_circle():
    uses = {}
    for module, others in IMPORTS.items():
        package = module.rpartition(".")[0]
        for other in (name.rpartition(".")[0] for name in others):
            # A package and those inside it are one whole.
            if not f"{package}.".startswith(f"{other}.") and not other.startswith(f"{package}."):
                uses.setdefault(package, set()).add(other)
    order = list(graphlib.TopologicalSorter(uses).static_order())
    assert order.index("rendopt.rendering.raster") < order.index("rendopt.objectives")


def test_a_config_is_checked_without_torch():
    code = f"""
import sys
from rendopt.config.experiment import load_experiment
load_experiment({str(ROOT / "configs" / "photographs.yaml")!r}, ["parameters.it.scale.lr=1"])
print(sorted({{"torch", "numba", "scipy"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_the_calls_from_fit_to_a_kernel_never_return_to_a_package(monkeypatch):
    launch, paths = CpuBackend.launch, set()

    def traced(*arguments, **options):
        files = [Path(frame.filename) for frame in reversed(inspect.stack(0))]
        inside = [file for file in files if file.is_relative_to(Path(rendopt.__file__).parent)]
        packages = (file.relative_to(Path(rendopt.__file__).parent).parts[0] for file in inside)
        if any(file.name == "runner.py" for file in inside):
            paths.add(tuple(package for package, _ in itertools.groupby(packages)))
        launch(*arguments, **options)

    monkeypatch.setattr(CpuBackend, "launch", traced)
    attempt(TEAPOT_SCENE, views={"width": 32, "height": 32}, steps=3)
    assert ("runs", "optim", "objectives", "rendering") in paths
    assert [path for path in paths if len(set(path)) < len(path)] == []
