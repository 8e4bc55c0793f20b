"""The reporter, report.html and the TensorBoard log."""

import base64
import csv
import errno
import io
import json
import re
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor
from scipy import ndimage

import rendopt
from rendopt import InputError, Outcome, Step
from rendopt.reporting import curves
from rendopt.reporting.files import append_rows, atomically, read_rows, truncate_rows
from rendopt.reporting.monitor import LiveCell
from rendopt.reporting.pictures import Comparison, sheet
from rendopt.reporting.report import write_report
from rendopt.reporting.reporter import Reporter
from rendopt.reporting.tensorboard import TensorBoard
from rendopt.scene.rotations import as_matrix

from ..browser import fits_its_window, needs_chromium, opened
from ..helpers import TEAPOT_SCENE, noise, write

MARKUP = "</script><img id=x src=x><!--"


class Fade:
    """A fit whose render goes from blue to green, under a red target."""

    def __init__(self, views=2):
        self.views = views
        self.index = 0

    def compare(self):
        colors = [1.0, 0, 0, 1], [0, float(self.index > 0), float(self.index == 0), 1]
        return Comparison(*(torch.tensor(c).expand(self.views, 40, 60, 4) for c in colors))

    def draw(self, comparison, caption):
        return sheet(comparison.panels(), caption)

    def values(self):
        pose = torch.eye(4)
        pose[:3, :3] = as_matrix(torch.tensor([10.0, 20, 170 + self.index]))
        pose[0, 3] = self.index
        return {"a.pose": pose, "a.vertex_translation": torch.ones(2 + self.index, 3)}

    def run(self, folder, steps, resume_at=None, finish=True, terms=("color", "mask")):
        Path(folder).mkdir(exist_ok=True)
        with Reporter(Path(folder), self, list(terms), self.values, resume_at) as reporter:
            for self.index in range(resume_at or 0, steps + 1):
                reporter.observe(step(self.index))
            if finish:
                reporter.finish(Outcome("finished", steps, 1, 2, 0.1))
        return Path(folder)


def step(index):
    terms = {"color": 1 / (1 + index)} | ({"mask": 0.0 if index % 2 else 0.5} if index < 9 else {})
    return Step(index, int(index > 8), 0, index / 10, sum(terms.values()), terms)


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def page_data(path):
    return json.loads(re.search(r"const data = (.*);", path.read_text("utf-8"))[1])


@pytest.mark.parametrize("resume_at", [0, 1, 11, 14, 30])
@pytest.mark.parametrize("finished", [False, True])
def test_a_resumed_folder_ends_as_an_unbroken_one(resume_at, finished):
    folder = Fade().run("broken", 45, finish=finished)
    write_report(folder)
    write(folder / "progress" / "000046.png", "torn")
    for name in ("metrics.csv", "parameters.csv"):  # The torn line could be taken for step 1.
        if not finished:
            truncate_rows(folder / name, resume_at)
        with (folder / name).open("a") as file:
            file.write("1")
    assert files(Fade().run(folder, 30, resume_at)) == files(Fade().run("whole", 30))


def test_a_folder_with_half_a_header_resumes():
    write("broken/metrics.csv", "step,sta")
    assert files(Fade().run("broken", 3, resume_at=0)) == files(Fade().run("whole", 3))


@pytest.mark.parametrize("resume_at", [0, 5])
@pytest.mark.parametrize("terms", [["mask", "color"], ["color"], ["depth", "color", "mask"], []])
def test_a_resumed_folder_keeps_the_columns_of_its_header(terms, resume_at):
    Fade().run("cut", 7, finish=False)
    resumed = Fade().run("cut", 12, resume_at, terms=terms)
    assert files(resumed) == files(Fade().run("whole", 12))


def test_a_header_without_terms_gains_none():
    Fade().run("cut", 2, finish=False, terms=[])
    rows = read_rows(Fade().run("cut", 4, resume_at=2) / "metrics.csv")
    assert [len(row) for row in rows] == [4] * 6


def test_a_term_that_is_escaped_in_the_header_keeps_its_column():
    for index, resume_at in enumerate([None, 1]):
        with Reporter(Path(), Fade(), ["-log"], resume_at=resume_at) as reporter:
            reporter.observe(Step(index, 0, 0, 0, 2.0, {"-log": 2.0}))
    assert [row[-1] for row in read_rows(Path("metrics.csv"))] == ["'-log", "2.0", "2.0"]


def test_an_atomic_write_that_fails_leaves_the_old_file_alone():
    path = write("page.html", "old")
    with pytest.raises(OSError, match="full"), atomically(path) as file:
        file.write(b"new")
        raise OSError("full")
    assert files(Path()) == {Path("page.html"): b"old"}


def test_later_work_sees_all_rows_and_frames_so_far():
    seen = []

    def look():
        rows = curves.read_metrics(Path())["step"].tolist()
        seen.append((rows, len(list(Path("progress").iterdir())), threading.current_thread()))

    with Reporter(Path(), Fade(), ["color"]) as reporter:
        for index in range(5):
            reporter.observe(step(index))
        reporter.submit(look)
    ((steps, frames, thread),) = seen
    assert steps == [0, 1, 2, 3, 4]
    assert frames == 4
    assert thread is not threading.current_thread()


@pytest.mark.parametrize("steps", [0, 500])
def test_a_full_disk_is_raised_once_and_nothing_is_written_after_it(steps):
    full = OSError(errno.ENOSPC, "No space left")
    queued = threading.Event()
    done = []

    def fail():
        queued.wait()
        raise full

    with pytest.raises(OSError) as raised, Reporter(Path(), Fade(), []) as reporter:
        reporter.submit(fail)
        reporter.submit(lambda: done.append("checkpoint"))
        queued.set()
        for index in range(steps):
            reporter.observe(step(index))
    assert raised.value is full
    assert raised.value.__context__ is None
    assert done == []
    reporter._collect()


def test_parameters_are_traced_by_a_few_numbers_each():
    charts = page_data(write_report(Fade().run("run", 30)))["parameters"]
    lines = {(c["title"], line["name"]): line for c in charts for line in c["lines"]}
    steps = np.array(lines["a.pose", "x"]["x"])
    assert steps[0] == 0
    assert steps[-1] == 30
    assert lines["a.pose", "x"]["y"] == steps.tolist()
    for axis, angle in {"x": 10 + 0 * steps, "y": 20 + 0 * steps, "z": 170 + steps}.items():
        assert lines["a.pose, degrees", f"about {axis}"]["y"] == pytest.approx(angle, abs=0.01)
    assert set(lines["a.vertex_translation", "rms"]["y"]) == {1}


def test_a_large_texture_is_traced_by_a_sample():
    texture = noise(1024, 1024, 3) * torch.tensor([1, 0.5, 0])
    with Reporter(Path(), Fade(), [], lambda: {"a.texture": texture}) as reporter:
        reporter.observe(step(0))
        texture.zero_()
    traced = {row[2]: float(row[3]) for row in read_rows(Path("parameters.csv"))[1:]}
    expected = {"mean r": 0.5, "mean g": 0.25, "mean b": 0, "rms": (1.25 / 9) ** 0.5}
    assert traced == pytest.approx(expected, abs=0.02)


def test_text_in_cells_is_no_formula():
    path = Path("t.csv")
    append_rows(path, ["=a"], [["+b", " @c", "-d", -1.5, "e"]])
    with path.open(newline="") as file:
        assert list(csv.reader(file)) == [["'=a"], ["'+b", "' @c", "'-d", "-1.5", "e"]]


@pytest.mark.parametrize("losses", [[1.0], [0.0, 0.0], [1, 0, 1e-30], [-2, -3, 5], [-1e20] * 2])
def test_any_losses_can_be_plotted(losses):
    rows = [[index, 0, 0, loss] for index, loss in enumerate(losses)]
    append_rows(Path("metrics.csv"), curves.METRICS_COLUMNS, rows)
    assert np.array(curves.plot_loss(curves.read_metrics(Path()))).std() > 10


def test_the_live_cell_replaces_one_output_that_holds_the_loss_plot(monkeypatch):
    outputs = []

    def display(bundle, **_):
        outputs.append([bundle])
        return SimpleNamespace(update=lambda bundle, **_: outputs[-1].append(bundle))

    shell = SimpleNamespace(display=SimpleNamespace(display=display))
    monkeypatch.setitem(sys.modules, "IPython", shell)
    with LiveCell("<b>", lambda: torch.ones(2, 8, 6, 3)) as cell:
        for index in range(2500):
            cell.observe(step(index))
    (versions,) = outputs
    html = versions[-1]["text/html"]
    assert "&lt;b&gt;: step 2499," in html
    encoded = re.findall(r"image/png;base64,([^\"]+)", html)
    picture, plot = (Image.open(io.BytesIO(base64.b64decode(text))) for text in encoded)
    assert picture.size == (12, 8)
    below_legend = np.array(plot)[40:]
    assert (below_legend == ImageColor.getrgb(curves.TOTAL_COLOR)).all(-1).sum() > plot.width


def test_a_curve_breaks_where_it_has_no_value():
    losses = [1, 2, 0, 0, 3, 0, 4, 5]
    terms = [None, 0.1, None, None, None, None, 0.2, 0.3]
    rows = [[k, 0, 0, *pair, None] for k, pair in enumerate(zip(losses, terms, strict=True))]
    append_rows(Path("metrics.csv"), [*curves.METRICS_COLUMNS, "some", "never"], rows)
    below_legend = np.array(curves.plot_loss(curves.read_metrics(Path())))[40:]
    for color, pieces in ((curves.TOTAL_COLOR, 3), (curves.TERM_COLORS[0], 2)):
        painted = (below_legend == ImageColor.getrgb(color)).all(-1)
        assert ndimage.label(painted, np.ones((3, 3)))[1] == pieces


def test_downsampling_keeps_a_spike():
    values = np.where(np.arange(10_000) == 4321, 7.0, 1.0)
    steps, kept = curves.downsample(np.arange(10_000), values, 100)
    assert len(steps) <= 100
    assert {0, 4321, 9999} <= set(steps)
    assert kept.max() == 7


def test_downsampling_keeps_a_gap():
    values = np.where(abs(np.arange(10_000) - 5000) < 500, np.nan, 1.0)
    steps, kept = curves.downsample(np.arange(10_000), values, 100)
    assert np.isnan(kept).any()
    assert np.isfinite(kept[abs(steps - 5000) >= 500]).all()


@pytest.mark.slow
def test_the_report_of_an_enormous_run_is_under_20_mb():
    folder = Fade().run("run", 3)
    random = np.random.default_rng(0)
    rows = [[k, k // 20, 0, *random.random(3)] for k in range(4, 20_000)]
    append_rows(folder / "metrics.csv", [], rows)
    traces = ([k, f"o{n}.color", c, k / 7] for k in range(210) for n in range(60) for c in "rgb")
    append_rows(folder / "parameters.csv", [], traces)
    static = [Image.fromarray(random.integers(0, 256, (600, 600, 3), np.uint8)) for _ in range(2)]
    static[0].save(folder / "wireframe.png")
    static[0].save(folder / "turntable.gif", save_all=True, append_images=static[::-1] * 2)
    for name in [f"{kind}/{k:06}.png" for kind in ("overlay", "coverage") for k in range(12)] + [
        f"progress/{k:06}.png" for k in range(4, 80)
    ]:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).hardlink_to(folder / "wireframe.png")
    write(folder / "config.yaml", "<" * 5_000_000)
    frames = [{"objects": {"a": {"pose": np.eye(4).tolist()}}}] * 5000
    text = write_report(folder, record(frames=frames, held_out=0.123)).read_text("utf-8")
    assert 5e6 < len(text.encode()) < 20e6
    assert "0.123" in text
    assert "and 4976 more" in text
    assert "8 of 12" in text
    gif = base64.b64decode(re.search(r"image/gif;base64,([^\"]+)", text)[1])
    assert Image.open(io.BytesIO(gif)).n_frames == 5


def record(**more):
    loss = {"first": 2.0, "final": None}
    return {"status": "failed", "steps": 30, "seconds": 1.0, "loss": loss, **more}


def colors(page):
    """The strongest channel a quarter and three quarters across each view."""
    script = """() => [...document.querySelectorAll("canvas")].flatMap((c) => [0.25, 0.75].map(
        (x) => [...c.getContext("2d").getImageData(x * c.width, 20, 1, 1).data].slice(0, 3)))"""
    return "".join("rgb"[np.argmax(pixel)] for pixel in page.evaluate(script))


@needs_chromium
@pytest.mark.slow
def test_the_slider_and_the_wipe_change_the_picture_and_names_stay_text():
    folder = Fade().run("<b id=x>", 30)
    write(folder / "config.yaml", f"mesh: {MARKUP}")
    append_rows(folder / "parameters.csv", [], [[0, MARKUP, MARKUP, 1]])
    np.savez(folder / "parameters.npz", **{"<i id=x>": np.array([1.5, 2])})
    objects = {MARKUP: {"iou": 0.987, "residuals": {"depth": 0.5}}}
    with opened(write_report(folder, record(message=MARKUP, objects=objects)), width=360) as page:
        assert colors(page) == "rgrg"
        assert page.inner_text("#at") == "the result"
        page.locator("#step").press("Home")
        assert colors(page) == "rbrb"
        assert page.inner_text("#at") == "step 0, loss 1.5"
        assert "mask 0.5" in page.inner_text("#loss .legend")
        page.locator("#wipe").press("Home")
        assert colors(page) == "bbbb"
        box = page.locator("canvas").first.bounding_box()
        page.mouse.move(box["x"] + 5, box["y"] + 5)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 5)
        page.mouse.up()
        assert colors(page) == "rrrr"
        page.click("#play")
        page.locator("#at", has_text="the result").wait_for()
        assert page.locator("#x").count() == 0
        assert page.inner_text("#config") == f"mesh: {MARKUP}"
        assert f"objects.{MARKUP}.iou\t0.987" in page.inner_text("#facts")
        assert "<i id=x>\t2\t1.5, 2" in page.inner_text("#final")
        assert fits_its_window(page)


@pytest.mark.slow
@needs_chromium
def test_a_real_fit_and_an_empty_folder_have_reports():
    tiny = ("views.width=64", "views.height=48", "steps=8")
    result = rendopt.fit(TEAPOT_SCENE, *tiny, out="run", progress=False)
    Path("empty").mkdir()
    with opened(write_report(result.out).rename("alone.html"), color_scheme="dark") as page:
        assert page.inner_text("#status") == result.status
        assert page.locator("#loss path").count() == 3
        assert f"{result.parameters['teapot.translation'][0]:.6g}" in page.inner_text("#final")
    with opened(write_report("empty")) as page:
        assert page.inner_text("#status") == "unfinished"


def test_tensorboard_reads_each_step_once_after_a_resume():
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    for resume_at, end in ((None, 9), (5, 8), (7, 12)):
        with TensorBoard(Path(), resume_at) as board:
            for index in range(resume_at or 0, end):
                board.observe(step(index))
        if end == 8:
            (log,) = Path("tensorboard").iterdir()
            log.write_bytes(log.read_bytes()[:-7])
    scalars = events.EventAccumulator("tensorboard").Reload().Scalars
    assert [event.step for event in scalars("loss")] == list(range(12))
    assert [e.value for e in scalars("terms/color")] == pytest.approx(1 / np.arange(1, 13))


def test_tensorboard_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(InputError, match=r"rendopt\[tensorboard\]"):
        TensorBoard(Path())
    assert not any(Path().iterdir())
