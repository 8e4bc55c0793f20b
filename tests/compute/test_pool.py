"""The CPU backend reuses its buffers, but never one that can still be reached."""

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from rendopt import render
from rendopt.compute.backend import POOLED_FROM
from rendopt.compute.cpu import CpuBackend
from rendopt.compute.pool import BufferPool

from ..helpers import mixed_scene, noise

FLOATS = POOLED_FROM // 4
SIDE = 160
"""Two views of this size are large enough for all their images to come from the pool."""


def test_a_freed_buffer_is_reused_even_at_a_slightly_different_size():
    backend = CpuBackend()
    address = backend.empty(4, FLOATS).data_ptr()
    assert address % 64 == 0
    assert backend.empty(4 * FLOATS - 100, dtype=torch.int32).data_ptr() == address
    assert backend.pool.nbytes == 4 * POOLED_FROM


@pytest.mark.parametrize(
    "hold",
    [
        pytest.param(lambda tensor: tensor, id="itself"),
        pytest.param(lambda tensor: tensor[5:9], id="a slice"),
        pytest.param(lambda tensor: tensor.detach().view(torch.int32), id="another type"),
        pytest.param(lambda tensor: tensor.numpy()[3:], id="an array"),
        pytest.param(lambda tensor: tensor.untyped_storage(), id="its storage"),
        pytest.param(lambda tensor: tensor.__dlpack__(), id="a capsule"),
        pytest.param(lambda tensor: tensor * torch.ones((), requires_grad=True), id="autograd"),
    ],
)
def test_a_buffer_is_not_reused_until_its_last_holder_lets_go(hold):
    backend = CpuBackend()
    tensor = backend.empty(FLOATS)
    address = tensor.data_ptr()
    holder = hold(tensor)
    del tensor
    assert backend.empty(FLOATS).data_ptr() != address
    del holder
    assert backend.empty(FLOATS).data_ptr() == address


def test_the_pool_stays_within_its_capacity_and_lent_buffers_outlive_it():
    pool = BufferPool(10_000)
    loans = []
    for number in range(50):
        loans.append(pool.lend(1000 + 50 * number))
        loans[-1][:] = number
        assert pool.nbytes <= 10_000
    for number, loan in enumerate(loans):
        assert (loan == number).all()


def test_threads_never_share_a_buffer():
    backend = CpuBackend()

    def overwritten(number):
        count = 0
        for _ in range(200):
            tensor = backend.empty(FLOATS).fill_(number)
            count += int((tensor != number).any())
        return count

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(overwritten, range(4))) == [0, 0, 0, 0]
    finally:
        sys.setswitchinterval(interval)


def test_repeated_steps_take_almost_no_page_faults():
    resource = pytest.importorskip("resource")
    scene = mixed_scene(512, 512, samples=1)
    scene.leaf("a.vertex_translation")
    adjoints = noise(2, 512, 512, 3), noise(2, 512, 512)

    def faults_in_a_step():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        rendering = render(scene)
        torch.autograd.backward((rendering.color, rendering.mask), adjoints)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    # The buffers of one step span about 7,000 pages.
    assert statistics.median(faults_in_a_step() for _ in range(9)) < 100


def test_later_renders_change_neither_an_image_nor_its_pending_gradient():
    scene = mixed_scene(SIDE, SIDE)
    shift = scene.leaf("a.vertex_translation")
    weights = noise(2, SIDE, SIDE, 3)
    (expected,) = torch.autograd.grad((render(scene).color * weights).sum(), shift)
    color = render(scene).color
    before = color.detach().clone()
    other = mixed_scene(SIDE, SIDE)
    for offset in (0.3, 0.6):
        other.leaf("a.translation", [offset, 0, 0])
        render(other).color.sum().backward()
    assert torch.equal(color, before)
    assert torch.equal(torch.autograd.grad((color * weights).sum(), shift)[0], expected)


def test_a_pooled_image_can_be_changed_in_place_under_autograd():
    scene = mixed_scene(SIDE, SIDE)
    shift = scene.leaf("a.translation")
    render(scene).color.mul_(2).sum().backward()
    assert shift.grad.any()


def test_a_buffer_from_inference_mode_serves_autograd_afterwards():
    scene = mixed_scene(SIDE, SIDE)
    with torch.inference_mode():
        render(scene)
    shift = scene.leaf("a.translation")
    render(scene).color.sum().backward()
    assert shift.grad.any()
