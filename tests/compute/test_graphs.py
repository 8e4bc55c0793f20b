"""Steps that are recorded once and replayed give what plain ones do."""

import contextlib
import weakref
from types import SimpleNamespace

import pytest
import torch

import rendopt
from rendopt.compute.graphs import Replay

from .. import tape
from ..helpers import TEAPOT_SCENE, attempt, slow_cases

VIEWS = {"orbit": 2, "width": 140, "height": 128}
SHIFTED = {"teapot.translation": {"init": 5}}
BENT = {"teapot.vertex_translation": {"init": 5}}
STEADY = {
    "translation": {"parameters": SHIFTED},
    "pose and scale": {
        "parameters": {"teapot.rotation": {"init": [3, 4, 5]}, "teapot.scale": {"init": 1.1}}
    },
    "vertices": {
        "parameters": BENT | {"teapot.vertex_colors": {"init": 0.5}},
        "losses": {"color_l1": 1, "mask": 1, "smoothness": 0.1, "distance": 0.01},
    },
    "normals": {"parameters": BENT, "render": {"shading": "normals"}},
    "texture": {
        "parameters": {"teapot.texture": {"init": 0.5}},
        "losses": {"color": 1, "smoothness": 0.1},
    },
    "cameras": {"parameters": {"cameras.pose": {}, "cameras.focal": {"init": 150}}},
    "orthographic": {"parameters": SHIFTED, "views": VIEWS | {"orthographic": True}},
    "two objects": {"parameters": SHIFTED, "objects": {"ball": {"shape": "sphere", "scale": 30}}},
}
UNSTEADY = {
    "batches": {"parameters": SHIFTED, "batch": 1},
    "depth": {"parameters": SHIFTED, "losses": {"depth": 1}},
    "remeshing": {
        "objects": {"teapot": {"mesh": None, "shape": "sphere", "scale": 50}},
        "target": {"objects": {"teapot": {"scale": 60}}},
        "parameters": {"teapot.vertex_translation": {"remesh": True}},
    },
}


def first_is_quick(cases):
    first, *others = cases
    return [first, *slow_cases(*others)]


def fitted(changes, **options):
    source = {"extends": TEAPOT_SCENE, "views": VIEWS, "steps": 16} | changes
    source["parameters"] = {"teapot.translation": None} | changes["parameters"]
    return attempt(source, **options)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", first_is_quick(STEADY))
def test_a_replayed_fit_ends_where_a_plain_one_does(case, monkeypatch):
    plain = fitted(STEADY[case])
    tapes = tape.install(monkeypatch)
    replayed = fitted(STEADY[case])
    assert len(tapes) == 3, "one for each stage"
    assert sum(recording.replays for recording in tapes) >= 12
    assert replayed.final_loss == plain.final_loss
    assert plain.final_loss < plain.first_loss
    for name, value in plain.parameters.items():
        assert torch.equal(replayed.parameters[name], value)


@pytest.mark.parametrize("case", first_is_quick(UNSTEADY))
def test_steps_that_differ_are_not_replayed(case, monkeypatch):
    tapes = tape.install(monkeypatch)
    assert fitted(UNSTEADY[case]).steps == 16
    assert not tapes


def test_work_that_cannot_be_recorded_goes_on_plainly(monkeypatch):
    tape.install(monkeypatch)
    value = torch.ones(())
    replay = Replay(lambda: value.add_(1).item(), value.device)
    assert replay() == 2
    with pytest.warns(rendopt.RendoptWarning, match="CUDA graph"):
        replay()
    assert replay() == value.item()
    assert value.item() > 3


def test_a_graph_keeps_what_it_reads_and_nothing_that_it_made_on_the_way(monkeypatch):
    tape.install(monkeypatch)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(replay=lambda: None))
    monkeypatch.setattr(torch.cuda, "graph", lambda *_, **__: contextlib.nullcontext())
    cache = [torch.ones(2)]
    seen = []

    def work():
        joined = torch.cat([cache[0], cache[0]])
        seen[:] = weakref.ref(cache[0]), weakref.ref(joined)
        return joined.sum()

    replay = Replay(work, cache[0].device)
    assert replay() == replay() == 4
    cache.clear()
    read, intermediate = seen
    assert read() is not None
    assert intermediate() is None
