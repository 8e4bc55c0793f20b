"""The same kernels on CPU threads and CUDA, and their disk cache."""

import importlib.util
import inspect
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

import rendopt
from rendopt.compute import backend, cpu, portable
from rendopt.compute.cpu import on_host
from rendopt.geometry import face_sums
from rendopt.rendering.raster import visibility
from rendopt.rendering.raster.kernels.rasterization import band_start

from ..device_case import images_and_gradients
from ..helpers import PER_VERTEX, ROOT, TEAPOT_SCENE, scene_of

needs_numba_cuda = pytest.mark.skipif(
    importlib.util.find_spec("numba_cuda") is None, reason="numba-cuda is not installed"
)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def assert_alike(found, expected):
    for name, value in expected.items():
        assert value.any(), name
        assert (found[name] - value).norm() < 1e-4 * value.norm(), name


def python(*arguments, **environment):
    options = {"cwd": ROOT, "env": os.environ | environment, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, *map(str, arguments)], check=False, **options)
    assert done.returncode == 0, done.stderr
    return done


def with_numpy_arrays(record):
    return backend.with_arrays(record, lambda tensor: tensor.detach().flatten().numpy())


@pytest.fixture(scope="module")
def launches():
    """The records with which each kernel is launched."""
    seen = {}
    launch = cpu.CpuBackend.launch

    def spy(self, kernel, items, *records, **options):
        seen[kernel] = tuple(with_numpy_arrays(record) for record in records)
        launch(self, kernel, items, *records, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu.CpuBackend, "launch", spy)
        patch.setattr(visibility, "_bands", lambda *_: 0)
        images_and_gradients()
    return seen


@pytest.fixture
def compile_ptx(monkeypatch):
    from numba import cuda
    from numba.cuda.typing.typeof import typeof

    from rendopt.compute.cuda import launcher

    # Numba asks the driver which GPU to compile inner functions for, and here there may be none.
    ampere = SimpleNamespace(compute_capability=(8, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: ampere)

    def compile_kernel(kernel, records):
        signature = typeof(1), typeof(records)
        return cuda.compile_ptx(launcher(kernel).py_func, signature, cc=(8, 0))[0]

    return compile_kernel


@needs_numba_cuda
def test_a_small_kernel_compiles_to_ptx(compile_ptx):
    values, faces = torch.zeros(3, 3), torch.tensor([[0, 1, 2]])
    records = face_sums.Faces(values, faces, faces, 3), face_sums.Totals(values, values)
    code = compile_ptx(face_sums.sum_neighbours, tuple(map(with_numpy_arrays, records)))
    assert ".entry" in code
    assert re.search(r"(atom|red)[\w.]*\.add\.f32", code)


@pytest.mark.slow
@needs_numba_cuda
def test_every_kernel_compiles_to_ptx(launches, compile_ptx):
    assert {kernel.__name__ for kernel in launches} == {
        function.__name__
        for function in portable.FUNCTIONS
        if list(inspect.signature(function).parameters)[:2] == ["item", "block"]
        and not function.__name__.startswith("_")
    }
    code = {}
    for kernel, records in launches.items():
        code[kernel.__name__] = compile_ptx(kernel, records)
        assert ".entry" in code[kernel.__name__]
    assert ".max.s64" in code["draw"]
    assert ".add.f64" in code["edge_gradient"]
    assert "shfl.sync.down" in code["rigid_gradient"]
    doubles = set(re.findall(r"^\s*([a-z][\w.]*f64[\w.]*)", code["shade"], re.MULTILINE))
    of_the_loss = {"cvt.f64.f32", "atom.global.add.f64"}
    assert doubles == of_the_loss, "a double has crept into single-precision code"


@pytest.mark.slow
@needs_numba_cuda
def test_the_cuda_simulator_agrees_with_the_cpu(tmp_path):
    python("-m", "tests.device_case", tmp_path / "out.pt", NUMBA_ENABLE_CUDASIM="1")
    assert_alike(torch.load(tmp_path / "out.pt"), images_and_gradients())


@needs_gpu
@pytest.mark.parametrize("size", [(12, 9), (400, 300)])
def test_a_gpu_agrees_with_the_cpu(size):
    found, expected = images_and_gradients("cuda", *size), images_and_gradients("cpu", *size)
    # The devices round world positions differently, which moves a few samples across edges.
    for name, value in expected.items():
        assert (found[name] - value).norm() < 0.01 * value.norm(), name


@needs_gpu
@pytest.mark.parametrize(("file", "limit"), [(TEAPOT_SCENE, 0.02), (PER_VERTEX, 1.0)])
def test_fits_converge_on_a_gpu(file, limit):
    (value,) = rendopt.fit(file, "render.device=cuda").parameters.values()
    assert value.is_cuda
    assert value.norm(dim=-1).mean() < limit


def test_the_number_of_threads_changes_only_rounding():
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        alone = images_and_gradients()
    finally:
        torch.set_num_threads(threads)
    assert_alike(images_and_gradients(), alone)


@pytest.mark.slow
def test_a_second_process_compiles_nothing(tmp_path):
    script = """if True:
        import torch, numba.core.event as event
        from tests.helpers import icosphere, scene_of
        from rendopt import render
        torch.set_num_threads(1)
        with event.install_recorder("numba:compile") as compiled:
            render(scene_of(icosphere()))
        print(len(compiled.buffer), torch.get_num_threads())
    """
    first, second = (python("-c", script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert first.stderr.count("Compiling") == 1
    assert int(first.stdout.split()[0]) > 0
    assert second.stdout == "0 1\n"
    assert second.stderr == ""


@pytest.mark.parametrize("first", range(3))
def test_two_threads_share_a_triangle_that_fills_the_frame_evenly(first):
    corners = torch.tensor([[-90.0, -50, 0], [90, -50, 0], [0, 90, 0]]).roll(first, 0)
    scene = scene_of(rendopt.Mesh(corners, torch.tensor([[0, 1, 2]])))
    frame = with_numpy_arrays(rendopt.rasterize(scene)._frame)
    assert middle_border(frame) == pytest.approx(frame.height / 2, abs=1)


@on_host
def middle_border(frame):
    return band_start(frame, 0, 1, 2)
