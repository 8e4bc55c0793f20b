"""The layout and the manual."""

import ast
import re
import shutil

import pytest

from .helpers import ROOT

LAYERS = [
    "inputs",
    "errors",
    "limits",
    "displayable",
    "names",
    "compute",
    "geometry",
    "optim",
    "scene",
    "formats",
    "rendering",
    "objectives",
    "solvers",
    "reporting",
    "config",
    "runs",
    "sweeps",
    "pyredner",
    "cli",
]


def test_imports_point_only_down():
    for path in (ROOT / "rendopt").rglob("*.py"):
        parts = path.relative_to(ROOT / "rendopt").with_suffix("").parts
        if parts[0].startswith("__"):
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                used = (node.module or node.names[0].name).split(".")[0]
                assert used == "__version__" or LAYERS.index(used) <= LAYERS.index(parts[0]), path


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readmes_python_runs_and_converges():
    shutil.copytree(ROOT / "scenes", "scenes")
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    exec(code, names := {})
    assert names["result"].parameters["teapot.translation"].norm() < 0.02
    assert names["shift"].norm(dim=1).mean() < 1
