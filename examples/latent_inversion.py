"""Finds the codes that make a frozen generator match targets: directly, and through a render."""

from pathlib import Path

import torch
from torch import nn

import rendopt

TEAPOT = Path(__file__).parents[1] / "scenes" / "teapot.yaml"


def painter() -> nn.Module:
    """Stands in for a trained network: (n, 8) codes to (n, 3, 32, 32) images."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return nn.Sequential(
            nn.Linear(8, 256),
            nn.Unflatten(1, (16, 4, 4)),
            nn.BatchNorm2d(16),
            nn.Tanh(),
            nn.Upsample(scale_factor=8, mode="bilinear"),
            nn.Conv2d(16, 3, 3, padding=1),
            nn.Sigmoid(),
        )


class BlendShapes(nn.Module):
    """Four weights to vertex translations: wider, taller, leaning and twisted."""

    def __init__(self, vertices: torch.Tensor) -> None:
        super().__init__()
        x, y, z = vertices.unbind(1)
        still = torch.zeros_like(x)
        shapes = [
            (x, still, z),
            (still, y, still),
            (y, still, still),
            (-y * z / 50, still, y * x / 50),
        ]
        self.register_buffer("basis", 0.2 * torch.stack([torch.stack(s, 1) for s in shapes], 2))

    def forward(self, weights: torch.Tensor) -> torch.Tensor:
        return self.basis @ weights


def invert_images(generator: nn.Module, targets: torch.Tensor) -> torch.Tensor:
    z = rendopt.leaf(torch.zeros(len(targets), 8))
    rendopt.minimize(
        lambda: (generator(z) - targets).square().mean(), {"z": z}, lr=0.1, frozen=[generator]
    )
    return z.detach()


def invert_render(scene: rendopt.Scene, name: str, make, truth: torch.Tensor) -> torch.Tensor:
    """`make` turns a code into the scene's parameter `name`. `truth` makes only the target."""
    scene[name] = make(truth).detach()
    target, z = rendopt.render(scene).color, rendopt.leaf(0.0, like=truth)

    def objective() -> torch.Tensor:
        scene[name] = make(z)
        return (rendopt.render(scene).color - target).square().mean()

    rendopt.minimize(objective, {"z": z}, lr=0.1)
    scene.unbind(name)
    return z.detach()


def main() -> dict[str, float]:
    torch.manual_seed(1)
    generator, codes = painter().eval(), torch.randn(6, 8)
    errors = {"images": invert_images(generator, generator(codes).detach()) - codes}
    scene = rendopt.load_scene(
        TEAPOT, "render.device=cpu", views={"orbit": 3, "width": 96, "height": 96}
    )

    def texture(z: torch.Tensor) -> torch.Tensor:
        return generator(z[None])[0].permute(1, 2, 0)

    errors["texture"] = invert_render(scene, "teapot.texture", texture, codes[0]) - codes[0]
    blend, weights = BlendShapes(scene.vertices("teapot")), torch.tensor([-0.5, 0.6, 0.4, -0.3])
    errors["shape"] = invert_render(scene, "teapot.vertex_translation", blend, weights) - weights
    return {name: error.abs().max().item() for name, error in errors.items()}


if __name__ == "__main__":
    print("largest error in the code:", main())
