"""The manual."""

import re
import shutil

import pytest

from .helpers import ROOT


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.slow
def test_the_readmes_python_runs_and_converges():
    shutil.copytree(ROOT / "scenes", "scenes")
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    names = {}
    exec(code, names)
    assert names["result"].parameters["teapot.translation"].norm() < 0.02
    assert names["shift"].norm(dim=1).mean() < 1
