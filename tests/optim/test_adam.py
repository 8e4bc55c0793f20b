"""The project's Adam against torch's, its state, and its options."""

import pytest
import torch

from rendopt import Parameter
from rendopt.optim import hooks
from rendopt.optim.adam import EPSILON, Adam
from rendopt.optim.options import DescentOptions
from rendopt.optim.schedule import Schedule

from ..helpers import icosphere, noise, quad, scene_of


def take_steps(adam, schedule, gradients):
    for step in gradients:
        for parameter, gradient in zip(adam.parameters.values(), step, strict=True):
            parameter.leaf.grad = gradient.clone()
        adam.step(schedule, widening=None)
        schedule.advance(None)


def take_torchs_steps(leaf, lr, betas, gradients):
    """With the learning rates that the schedule gives."""
    optimizer = torch.optim.Adam([leaf], betas=betas, eps=EPSILON)
    schedule = Schedule(len(gradients), early_stop=False)
    for (gradient,) in gradients:
        optimizer.param_groups[0]["lr"] = lr * schedule.lr_factor(Parameter.decay)
        leaf.grad = gradient.clone()
        optimizer.step()
        schedule.advance(None)


@pytest.mark.parametrize("noisy", [False, True])
def test_steps_equal_torchs(noisy):
    options = DescentOptions(betas=(0.5, 0.7), noisy_betas=(0.95, 0.999))
    ours, theirs = (torch.zeros(5, 7, requires_grad=True) for _ in range(2))
    gradients = noise(80, 1, 5, 7) - 0.4
    adam = Adam({"x": Parameter(ours, 0.3, max_growth=0)}, noisy, options)
    take_steps(adam, Schedule(80, early_stop=False), gradients)
    take_torchs_steps(theirs, 0.3, options.noisy_betas if noisy else options.betas, gradients)
    assert theirs.abs().mean() > 1
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["a.vertex_translation", "b.texture"])
def test_a_preconditioner_acts_alike_here_and_through_torchs_hooks(name):
    """Over 110 steps, so that the smoothing narrows twice."""
    scenes = [scene_of(icosphere(), quad(texture=noise(8, 8, 3))) for _ in range(2)]
    ours, theirs = (scene.leaf(name, 0.0) for scene in scenes)
    gradients = noise(110, 1, *ours.shape) - 0.45
    parameter = Parameter(ours, 0.1, max_growth=0, preconditioner=scenes[0].preconditioners[name])
    del hooks.ATTACHED[ours]  # The loop reads no table.
    take_steps(Adam({name: parameter}, False), Schedule(110, early_stop=False), gradients)
    take_torchs_steps(theirs, 0.1, DescentOptions.betas, gradients)
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


def short_leaves(options):
    leaves = [torch.tensor([0.0, 1, 2], requires_grad=True) for _ in range(5)]
    named = {str(k): Parameter(leaf, 0.1 * 2**k, max_growth=9) for k, leaf in enumerate(leaves)}
    return Adam(named, False, options)


def test_stacked_leaves_step_as_each_does_alone_and_save_the_same_state():
    gradients = noise(24, 5, 3) + torch.linspace(-2, 2, 5)[:, None]
    stacked, alone = (short_leaves(DescentOptions(min_group=count)) for count in (4, 99))
    assert (list(stacked.groups), alone.groups) == (["0"], {})
    for adam in (stacked, alone):
        take_steps(adam, Schedule(24, early_stop=False), gradients)
    torch.testing.assert_close(stacked.iterate(), alone.iterate(), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(stacked.state(), alone.state())


@pytest.mark.parametrize("taken", [1, 9])
def test_a_loaded_state_goes_on_bit_for_bit(taken):
    gradients = noise(20, 5, 3) + 0.5
    whole, resumed = short_leaves(DescentOptions()), short_leaves(DescentOptions())
    schedule, later = Schedule(20, early_stop=False), Schedule(1, early_stop=False)
    take_steps(whole, schedule, gradients[:taken])
    resumed.restore(whole.iterate())
    resumed.load(whole.state())
    later.load(schedule.state())
    take_steps(whole, schedule, gradients[taken:])
    take_steps(resumed, later, gradients[taken:])
    torch.testing.assert_close(resumed.iterate(), whole.iterate(), rtol=0, atol=0)


@pytest.mark.parametrize(("patience", "steps"), [(1, 3), (4, 9)])
def test_a_stalled_loss_skips_ahead_as_the_options_say(patience, steps):
    schedule = Schedule(1000, True, DescentOptions(patience=patience, skip=0.5))
    while schedule.progress < 1:
        schedule.advance(1.0)
    assert 1000 - schedule.steps_left == steps
