"""A run keeps its warnings, and they are true."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import rendopt
from rendopt import RendoptWarning
from rendopt.reporting.report import write_report
from rendopt.reporting.terminal import format_result
from rendopt.runs.job import prepare

from ..helpers import result_json, write

CAMERA = {"K": [[60, 0, 23.5], [0, 60, 15.5], [0, 0, 1]]}
WALL = {"shape": "plane", "rotation": [90, 0, 0], "translation": [0, 0, 2]}
BALL = {"shape": "sphere", "translation": [0, 0, 5]}


class CutOff:
    def observe(self, step):
        if step.index == 5:
            raise KeyboardInterrupt


def doubtful():
    """It warns once while it loads, and once at its first step."""
    write("a.obj", "mtllib <gone>.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3")
    parameters = {"a.translation": {"init": 0.1}, "a.roughness": {}}
    views = {"orbit": 1, "width": 32, "height": 32}
    return {"objects": {"a": {"mesh": "a.obj"}}, "views": views, "parameters": parameters}


def test_warnings_are_issued_and_kept():
    with pytest.warns(RendoptWarning) as caught:
        result = rendopt.fit(doubtful(), out="run", steps=8, progress=False)
    assert result.warnings == [str(w.message) for w in caught if w.category is RendoptWarning]
    assert len(result.warnings) == 2
    assert result_json("run")["warnings"] == rendopt.load_result("run").warnings == result.warnings
    assert (
        "&lt;gone&gt;.mtl" in Path("run/report.html").read_text("utf-8").partition("</section")[0]
    )


def test_warnings_survive_a_resume_once_each_even_if_filtered():
    with warnings.catch_warnings(action="ignore"):
        cut = rendopt.fit(doubtful(), out="run", steps=12, progress=False, observers=[CutOff()])
        Path("run/result.json").unlink()  # A run that is killed has none.
        resumed = rendopt.resume("run", progress=False)
    assert len(cut.warnings) == 2
    assert resumed.warnings == cut.warnings


def test_a_folder_of_format_1_has_no_warnings():
    assert rendopt.load_result(Path(__file__).parent / "stored/format1/whole").warnings == []


def test_each_objects_status_and_score_are_shown():
    record = {"status": "stuck", "steps": 1, "seconds": 1, "loss": {"first": 1, "final": 1}}
    record["objects"] = {"cup": {"status": "stuck", "score": 0.25}, "table": {}}
    assert format_result(record, {}).endswith("cup: stuck, score 0.25")
    Path("run").mkdir()
    page = write_report("run", record).read_text("utf-8")
    assert '<td>cup</td><td class="stuck">stuck</td><td>0.25</td>' in page


def diagnoses(objects, fitted, cameras=(CAMERA,), depth=None):
    np.save("image.npy", np.zeros((32, 48, 3)))
    files = {"image": "image.npy"}
    if depth is not None:
        np.save("depth.npy", depth)
        files["depth"] = "depth.npy"
    views = [{"camera": camera} | files for camera in cameras]
    job = prepare({"objects": objects, "views": views, "parameters": {fitted: {}}})
    return [diagnosis.message for diagnosis in job.diagnoses()]


@pytest.mark.parametrize("distortion", [[0, 0, 0.01, 0], [-0.1, 0, 0, 0.02]])
def test_a_wall_that_fills_the_frame_is_in_frame_through_any_lens(distortion):
    lens = [CAMERA | {"distortion": distortion}]
    for scale in (5, 200):
        assert diagnoses({"a": WALL | {"scale": scale}}, "a.color", lens) == []
    (message,) = diagnoses({"a": BALL | {"translation": [9, 0, 5]}}, "a.color", lens)
    assert "out of frame" in message


def test_a_wide_floor_swallows_no_camera():
    floor = {"shape": "plane", "scale": 500, "translation": [0, 1, 0]}
    assert diagnoses({"a": floor}, "a.color") == []


@pytest.mark.parametrize("place", [[0, 0, -9], [30, 0, 5], [0, 0, 900]])
def test_scenery_may_be_out_of_sight(place):
    objects = {"a": BALL, "b": BALL | {"translation": place}}
    assert diagnoses(objects, "a.translation") == []
    assert len(diagnoses(objects, "b.translation")) == 1


def test_an_object_may_show_in_a_later_view_only():
    away = CAMERA | {"t": [30, 0, 0]}
    assert diagnoses({"a": BALL}, "a.translation", [away] * 5 + [CAMERA]) == []
    assert len(diagnoses({"a": BALL}, "a.translation", [away] * 6)) == 1


def test_a_far_background_is_no_mistake_in_units():
    depth = np.full((32, 48), 400.0)
    assert "`depth_scale`" in diagnoses({"a": BALL}, "a.translation", depth=depth)[0]
    depth[8:24, 16:32] = 4
    assert diagnoses({"a": BALL}, "a.translation", depth=depth) == []
