"""Trains a small network to propose updates to a value that is carried from step to step."""

import torch
from torch import nn
from torch.distributions import Normal

import rendopt


def main() -> dict[str, float]:
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 32), nn.Tanh(), nn.Linear(32, 6))
    goals, values = torch.randn(64, 3), torch.zeros(64, 3)

    def updated(values: torch.Tensor, goals: torch.Tensor) -> torch.Tensor:
        mu, log_sigma = network(goals - values).chunk(2, dim=1)
        return values + Normal(mu, log_sigma.exp()).rsample()

    def objective() -> torch.Tensor:
        nonlocal values, goals
        # Some goals move at every step, so there is always something to chase.
        goals = torch.where(torch.rand(64, 1) < 0.2, torch.randn(64, 3), goals)
        proposed = updated(values, goals)
        # Carry the number and not its history. The next step then builds a graph of its own.
        values = proposed.detach()
        return (proposed - goals).square().mean()

    outcome = rendopt.minimize(objective, {"network": network}, steps=600, lr=0.02, noisy=True)
    with torch.no_grad():
        fresh, chasing = torch.randn(256, 3), torch.zeros(256, 3)
        for _ in range(3):
            chasing = updated(chasing, fresh)
    return {
        "first loss": outcome.first_loss,
        "error on new goals": (chasing - fresh).square().mean().item(),
    }


if __name__ == "__main__":
    print(main())
