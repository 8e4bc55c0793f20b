"""Run folders that each released format stored open whole, and the interrupted ones resume.

Beside each interrupted run, unbroken.npz holds where the same version ended without the break.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from rendopt import load_result, resume
from rendopt.runs import checkpoints
from rendopt.runs.folder import FORMAT
from rendopt.runs.job import prepare
from rendopt.runs.migrations import settings_of_format_1

from ..lump import lump_fit, shoot
from .test_resume import Cut

STORED = Path(__file__).parent / "stored"
INTERRUPTED = sorted(path.parent for path in STORED.glob("*/*/unbroken.npz"))


def assert_ends_as_the_unbroken_run(result, stored):
    with np.load(stored / "unbroken.npz") as arrays:
        expected = dict(arrays)
    assert result.status in ("finished", "converged")
    assert result.steps == expected.pop("steps")
    assert result.metrics["step"].tolist() == list(range(result.steps + 1))
    assert result.parameters.keys() == expected.keys()
    for name, value in expected.items():
        # Another processor rounds differently, and Adam's last steps magnify that.
        assert np.abs(result.parameters[name].numpy() - value).mean() < 5e-3, name


def test_every_format_has_stored_runs():
    assert {path.parent.name for path in INTERRUPTED} == {f"format{k + 1}" for k in range(FORMAT)}


def test_a_folder_of_format_1_opens_whole():
    result = load_result(STORED / "format1" / "whole")
    assert (result.record["format"], result.status, result.steps) == (1, "finished", 6)
    assert result.metrics["loss"][0] == result.first_loss > result.final_loss
    assert result.config["objects"]["box"]["shape"] == "box"
    shift = result.parameters["box.translation"]
    assert torch.equal(result.poses["box"][:3, 3], shift)
    assert torch.allclose(result.meshes["box"].vertices.mean(0), shift, atol=1e-6)
    assert "<img" in result._repr_html_()
    again = resume(shutil.copytree(STORED / "format1" / "cut", "cut"), progress=False)
    assert again.steps == 6
    assert again.final_loss == pytest.approx(result.final_loss, rel=0.05)


@pytest.mark.parametrize("stored", INTERRUPTED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_an_interrupted_run_goes_on_from_its_checkpoint(stored, monkeypatch):
    # The versions that stored these runs gave a short bake no larger steps than a long one.
    monkeypatch.setattr("rendopt.runs.stages.BAKING_REACH", 0)
    seen = []
    log = type("Log", (), {"observe": seen.append})
    result = resume(shutil.copytree(stored, "run"), progress=False, observers=[log])
    assert seen[0].index > 10
    assert result.record["format"] == FORMAT
    assert_ends_as_the_unbroken_run(result, stored)


@pytest.mark.slow
def test_a_migrated_run_can_be_interrupted_again(monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "COST_RATIO", 0)
    stored = STORED / "format1" / "before_polishing"
    first = resume(shutil.copytree(stored, "run"), progress=False, observers=[Cut(220)])
    assert [(stage["steps"], stage["polish"]) for stage in first.config["stages"]] == [
        (210, False),
        (30, True),
    ]
    assert torch.load("run/checkpoint.pt")["format"] == FORMAT
    assert_ends_as_the_unbroken_run(resume("run", progress=False), stored)


def test_a_run_of_format_1_on_photos_keeps_the_losses_that_it_began_with():
    shoot()
    job = prepare(lump_fit(["image", "mask"], {"it.translation": {}}) | {"stages": [{}, {}]})
    settings = settings_of_format_1(job, {"place": {"aligning_steps": 0}})
    assert settings == {"losses": {"color": 1, "mask": 1}}


def test_the_manual_names_every_key_of_a_checkpoint():
    manual = (Path(__file__).parents[2] / "docs" / "runs.md").read_text(encoding="utf-8")
    saved = torch.load(STORED / f"format{FORMAT}" / "remeshing" / "checkpoint.pt")
    assert saved.keys() == {"format", *vars(checkpoints.Checkpoint())}
    solver = saved["solver"]
    keys = [*saved, *solver, *solver["schedule"], *solver["optimizer"]["it.vertex_translation"]]
    assert [key for key in keys if f"`{key}`" not in manual] == []
