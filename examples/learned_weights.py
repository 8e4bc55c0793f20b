"""Learns the weight of each loss along with a translation and a small module of its own.

Each term is exp(-s) * loss + s, so s settles at the log of that loss's noise: a noisy target
counts for less (Kendall et al. 2018).
"""

from pathlib import Path

import torch
from torch import nn

import rendopt

TEAPOT = Path(__file__).parents[1] / "scenes" / "teapot.yaml"


def main() -> dict[str, list[float]]:
    torch.manual_seed(0)
    scene = rendopt.load_scene(TEAPOT, "render.device=cpu", views={"width": 128, "height": 128})
    clean = rendopt.render(scene)
    photo = 0.7 * clean.color + 0.2 * torch.randn_like(clean.color)
    mask = clean.mask + 0.05 * torch.randn_like(clean.mask)

    shift = scene.leaf("teapot.translation", init=[10, -10, 10])
    s = rendopt.leaf([0.0, 0.0])
    exposure = nn.Linear(1, 1, bias=False)
    nn.init.ones_(exposure.weight)

    def objective() -> torch.Tensor:
        rendering = rendopt.render(scene)
        color = exposure(rendering.color[..., None])[..., 0]
        losses = torch.stack(
            [(color - photo).square().mean(), (rendering.mask - mask).square().mean()]
        )
        return (torch.exp(-s) * losses + s).sum()

    parameters = {
        "shift": rendopt.Parameter(shift, lr=3),
        "s": rendopt.Parameter(s, lr=0.3),
        "exposure": exposure,
    }
    rendopt.minimize(objective, parameters, lr=0.03)
    return {
        "translation": shift.tolist(),
        "noise": (s / 2).exp().tolist(),
        "exposure": exposure.weight[0].tolist(),
    }


if __name__ == "__main__":
    print(main())
