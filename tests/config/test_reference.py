"""The schema as JSON Schema and as the manual's tables, and every file that ships."""

import json
import runpy
from pathlib import Path

import jsonschema
import pytest
import yaml

import rendopt
from rendopt.config.reference import ExperimentFile

from ..helpers import ROOT, command, needs_redner

SHIPPED = sorted(
    p for name in ("scenes", "configs", "examples") for p in ROOT.glob(f"{name}/*.yaml")
)


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(command("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("file", SHIPPED, ids=lambda path: path.name)
def test_editors_accept_every_shipped_file(validator, file):
    assert list(validator.iter_errors(yaml.safe_load(file.read_bytes()))) == []


@pytest.mark.parametrize(
    "text",
    [
        "step: 5",
        "steps: -1",
        "objects: {a: {shape: ball}}",
        "views: [{camera: {focal: 3}}]",
        "sweep: {seeds: many}",
    ],
)
def test_editors_mark_mistakes(validator, text):
    assert not validator.is_valid(yaml.safe_load(text))


def test_the_manual_has_the_schemas_tables():
    with_tables = runpy.run_path(str(ROOT / "scripts" / "write_reference.py"))["with_tables"]
    pages = [page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md")]
    assert [with_tables(page) for page in pages] == pages, "run scripts/write_reference.py"
    markers = " ".join(line for page in pages for line in page.splitlines() if "<!-- keys" in line)
    sections = ExperimentFile.model_json_schema()["$defs"]
    assert [name for name in sections if name not in markers] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "file",
    [
        pytest.param(p, marks=[needs_redner] * ("renderer: redner" in p.read_text()), id=p.name)
        for p in SHIPPED
    ],
)
def test_every_shipped_file_runs_for_a_few_steps(file):
    result = rendopt.fit(file, bake=None, steps=6, out="run", progress=False)
    assert result.status in ("finished", "stuck")  # So few steps seldom reach the target.
    assert 0 < result.steps <= 6
    assert result.final_loss != result.first_loss
    assert Path("run/report.html").stat().st_size > 10_000
