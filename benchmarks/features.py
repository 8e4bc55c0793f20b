"""A step with each feature, through a config and through a hand-written Python loop.

    python -m benchmarks.features

The shipped teapot in one 512x512 view, at default quality and full size throughout.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import rendopt
from rendopt.config.experiment import load_experiment

ROOT = Path(__file__).parents[1]
TEAPOT = ROOT / "scenes" / "teapot.yaml"
STEPS = 30

SUN = {"sun": {"type": "directional", "direction": [0, -1, 1], "intensity": 3}}
BULB = {"bulb": {"type": "point", "position": [0, 200, -200], "intensity": 1e5}}
SKY = {"sky": {"type": "harmonic", "coefficients": [[1, 1, 1]] * 9}}
GLOSSY = {"objects": {"teapot": {"roughness": 0.4}}}
PAINTER = {
    "load": f"{ROOT}/examples/latent_inversion.py:painter",
    "code": [[1] * 8],
    "drives": "teapot.texture",
}


def lit(lights: dict[str, Any]) -> dict[str, Any]:
    return {"lights": lights, "render": {"shading": "lit"}}


def only(name: str, init: Any) -> dict[str, Any]:
    return {"parameters": {"teapot.translation": None, name: {"init": init}}}


CASES: dict[str, dict[str, Any]] = {
    "translation": {},
    "rotation": only("teapot.rotation", [5, 5, 5]),
    "focal length": only("cameras.focal", 580),
    "vertex translation": only("teapot.vertex_translation", 10),
    "vertex colours": only("teapot.vertex_colors", 0.5),
    "texture, 1024 px": only("teapot.texture", 0.5),
    "texture from a model": only("painter.code", 0) | {"models": {"painter": PAINTER}},
    "orthographic": {"views": {"orthographic": True}},
    "lit, directional": lit(SUN),
    "lit, point": lit(BULB),
    "lit, harmonic": lit(SKY),
    "lit, glossy": lit(SUN) | GLOSSY,
    "lit, glossy, roughness": lit(SUN) | GLOSSY | only("teapot.roughness", 0.8),
    "L1 loss": {"losses": {"color_l1": 1}},
    "robust loss": {"losses": {"color_robust": 1}},
    "SSIM loss": {"losses": {"ssim": 1}},
    "depth loss": {"losses": {"depth": 1}},
    "normal loss": {"losses": {"normal": 1}},
}

mse = torch.nn.functional.mse_loss
LOSSES: dict[str, tuple[str, Callable[..., torch.Tensor]]] = {
    "color_l1": ("color", torch.nn.functional.l1_loss),
    "color_robust": ("color", rendopt.robust),
    "ssim": ("color", lambda image, target: 1 - rendopt.ssim(image, target)),
    "depth": ("depth", mse),
    "normal": ("normal", mse),
}


def through_config(settings: dict[str, Any]) -> float:
    options = {"steps": STEPS, "coarse_to_fine": False, "early_stop": False}
    return rendopt.fit(TEAPOT, out=False, progress=False, **settings | options).seconds / STEPS


def through_python(settings: dict[str, Any]) -> float:
    scene = rendopt.load_scene(TEAPOT, **settings)
    output, measure = LOSSES.get(next(iter(settings.get("losses", "-"))), ("color", mse))
    target = getattr(rendopt.render(scene), output)
    parameters = load_experiment(TEAPOT, settings=settings).config.parameters
    optimizer = torch.optim.Adam(
        [scene.leaf(name, options.init) for name, options in parameters.items()]
    )
    seconds = []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimizer.zero_grad()
        measure(getattr(rendopt.render(scene), output), target).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - start)
    return sorted(seconds)[STEPS // 2]


if __name__ == "__main__":
    print(f"{'ms a step':<26}{'config':>8}{'Python':>8}")
    for name, settings in CASES.items():
        print(
            f"{name:<26}{through_config(settings) * 1e3:8.1f}{through_python(settings) * 1e3:8.1f}",
            flush=True,
        )
