"""The optimisation loop, on objectives that need no renderer."""

import pytest
import torch

from rendopt import InputError, Parameter, RendoptWarning, minimize


class Log(list):
    def observe(self, step):
        self.append(step)


def leaf(*values):
    return torch.tensor(values, requires_grad=True)


def test_it_converges_and_stops_early():
    x, log = leaf(0.0, 0.0), Log()
    outcome = minimize(lambda: ((x - 0.3) ** 2).sum() + 1e-6, {"x": x}, steps=5000, observers=[log])
    assert x.tolist() == pytest.approx([0.3, 0.3], abs=1e-3)
    assert outcome.status == "converged"
    assert [step.index for step in log] == list(range(outcome.steps + 1))
    assert outcome.steps < 600


@pytest.mark.parametrize("steps", [0, 1, 30])
def test_without_early_stop_it_takes_exactly_its_steps(steps):
    x = leaf(1.0)
    outcome = minimize(lambda: x.abs().sum(), {"x": x}, steps=steps, lr=1, early_stop=False)
    assert (outcome.status, outcome.steps, outcome.first_loss) == ("finished", steps, 1)


def test_the_best_iterate_is_kept():
    x, log = leaf(1.0), Log()
    outcome = minimize(lambda: x.abs().sum(), {"x": x}, steps=4, lr=5, observers=[log])
    assert outcome.final_loss == abs(x.item()) == min(step.loss for step in log) < log[-1].loss


def test_bounds_hold_at_every_step():
    x, seen = leaf(5.0), []
    bounded = Parameter(x, lr=1, bounds=(torch.tensor(1.0), torch.tensor(2.0)))
    minimize(lambda: (seen.append(x.item()), x.sum())[1], {"x": bounded}, steps=20)
    assert (min(seen), max(seen), x.item()) == (1, 2, 1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda x: {"mask": x.sum() * torch.nan}, "the mask loss is NaN"),
        (lambda x: 9 + (x * 0).sqrt().sum(), "the gradient of x is NaN"),
    ],
)
def test_a_nan_stops_the_fit_and_keeps_the_last_good_state(spoil, message):
    x = leaf(1.0)
    outcome = minimize(lambda: x.sum() if x > 0.5 else spoil(x), {"x": x}, lr=0.1)
    assert outcome.status == "failed"
    assert message in outcome.message
    assert 0.5 < x.item() == outcome.final_loss < 0.7


def test_an_interrupt_keeps_the_best_so_far():
    x = leaf(1.0)

    def objective():
        if x < 0.5:
            raise KeyboardInterrupt
        return x.sum()

    assert minimize(objective, {"x": x}, lr=0.1).status == "interrupted"
    assert 0.5 <= x.item() < 0.7


def test_parameters_without_a_gradient_are_named():
    x, unused, flat = leaf(1.0), leaf(1.0), leaf(1.0)
    with pytest.warns(RendoptWarning) as caught:
        minimize(lambda: (x + 0 * flat).sum(), {"x": x, "unused": unused, "flat": flat}, steps=3)
    assert [str(w.message).split(":")[0] for w in caught] == [
        "unused has no gradient",
        "the gradient of flat is all zero",
    ]


def test_only_the_leaves_get_gradients():
    x, weight = leaf(1.0), leaf(2.0)
    minimize(lambda: (x * weight).square().sum(), {"x": x}, steps=3)
    assert weight.grad is None


def test_a_computed_tensor_is_refused_by_name():
    with pytest.raises(InputError, match="'x' is not a leaf"):
        minimize(lambda: torch.zeros(()), {"x": leaf(1.0) * 2})


def test_a_stacked_leaf_without_a_gradient_stays_where_it_is():
    leaves = [leaf(0.0, 1, 2) for _ in range(7)]
    named = {str(k): x for k, x in enumerate(leaves)}
    with pytest.warns(RendoptWarning, match="6 has no gradient"):
        minimize(lambda: (torch.stack(leaves[:6]) - 3).square().sum(), named, lr=0.3, steps=60)
    assert leaves[5].tolist() == pytest.approx([3, 3, 3], abs=0.01)
    assert leaves[6].tolist() == [0, 1, 2]
