"""Pushes an image, and then a texture, within bounds until a frozen classifier changes its mind.

The classifier is trained here, on renders of a striped ball. Pictures go to results/bounded_goal/.
"""

from pathlib import Path

import torch
from torch import nn

import rendopt

OUT = Path("results/bounded_goal")
CLASSES = ("reddish", "greenish", "bluish")
CONFIDENCE, BUDGET = 0.8, 0.15


def stripes(tint: int) -> torch.Tensor:
    waves = torch.sin(torch.arange(32) * (0.3 + torch.rand(())) + 6 * torch.rand(()))
    return (0.4 + 0.15 * waves[:, None, None] + 0.12 * torch.eye(3)[tint]).expand(32, 32, 3)


def trained_classifier(scene: rendopt.Scene) -> nn.Module:
    images, labels = [], []
    for index in range(30):
        scene["ball.texture"] = stripes(index % 3)
        images.append(rendopt.render(scene).color)
        labels += [index % 3] * len(scene.cameras)
    batch, answers = torch.cat(images).permute(0, 3, 1, 2), torch.tensor(labels)
    network = nn.Sequential(
        nn.Conv2d(3, 8, 5, 3), nn.Tanh(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3)
    )
    rendopt.minimize(
        lambda: nn.functional.cross_entropy(network(batch), answers), {"network": network}, lr=0.05
    )
    return network


def push(classifier: nn.Module, value: torch.Tensor, images_of, goal: int) -> dict:
    """Change the leaf `value` by at most BUDGET, until `images_of()` are taken for `goal`."""
    start = value.detach().clone()

    def log_confidence() -> torch.Tensor:
        return classifier(images_of().permute(0, 3, 1, 2)).log_softmax(dim=1)[:, goal]

    before = log_confidence().exp().max().item()
    outcome = rendopt.minimize(
        lambda: -log_confidence().mean(),
        {"value": value},
        bounds={"value": ((start - BUDGET).clamp_min(0), (start + BUDGET).clamp_max(1))},
        stop=lambda _: log_confidence().exp().min() >= CONFIDENCE,
        frozen=[classifier],
    )
    after, change = log_confidence().exp().min().item(), (value - start).abs().max().item()
    return {
        "status": outcome.status,
        "before": before,
        "after": after,
        "change": change,
        "leaf": value.is_leaf,
    }


def main() -> dict[str, dict]:
    torch.manual_seed(0)
    views = {"orbit": 4, "width": 32, "height": 32}
    scene = rendopt.load_scene(
        {"objects": {"ball": {"shape": "sphere"}}}, "render.device=cpu", views=views
    )
    classifier, goal = trained_classifier(scene), CLASSES.index("bluish")

    texture = scene.leaf("ball.texture", init=stripes(CLASSES.index("reddish")))
    image = rendopt.leaf(rendopt.render(scene).color[:1])
    results = {
        "image": push(classifier, image, lambda: image, goal),
        "texture": push(classifier, texture, lambda: rendopt.render(scene).color, goal),
    }
    OUT.mkdir(parents=True, exist_ok=True)
    rendopt.save_image(OUT / "image.png", image[0])
    rendopt.save_image(OUT / "texture.png", texture)
    return results


if __name__ == "__main__":
    print(main())
