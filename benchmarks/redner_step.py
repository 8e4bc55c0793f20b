"""Times one redner script: `python redner_step.py MODULE OBJ POSITION LOOK_AT RENDER STEPS`.

`benchmarks.step` runs it under real pyredner, on Python 3.8, and under rendopt.pyredner.
"""

import importlib
import json
import statistics
import sys
import time

import torch


def main(module: str, path: str, position: str, look_at: str, render: str, steps: str) -> None:
    pyredner = importlib.import_module(module)
    pyredner.set_print_timing(False)
    objects = pyredner.load_obj(path, return_objects=True)
    camera = pyredner.Camera(
        position=torch.tensor(json.loads(position)),
        look_at=torch.tensor(json.loads(look_at)),
        up=torch.tensor([0.0, 1, 0]),
        fov=torch.tensor([45.0]),
        resolution=(512, 512),
    )
    originals = [placed.vertices for placed in objects]

    def image(shift: torch.Tensor) -> torch.Tensor:
        for placed, vertices in zip(objects, originals):
            placed.vertices = vertices + shift
        scene = pyredner.Scene(camera=camera, objects=objects)
        if render == "deferred":
            lamp = pyredner.PointLight(camera.position, torch.full((3,), 1e5))
            return pyredner.render_deferred(scene, [lamp], alpha=True)
        if render == "g_buffer":
            names = "position", "shading_normal", "diffuse_reflectance"
            return pyredner.render_g_buffer(scene, [getattr(pyredner.channels, n) for n in names])
        return pyredner.render_albedo(scene, alpha=True)

    device = pyredner.get_device()
    target = image(torch.zeros(3, device=device))
    shift = torch.tensor([10.0, -10.0, 10.0], device=device, requires_grad=True)
    optimizer, seconds, losses = torch.optim.Adam([shift], lr=0.5), [], []
    for _ in range(int(steps)):
        start = time.perf_counter()
        optimizer.zero_grad()
        error = (image(shift) - target).pow(2)
        # Colour plus mask, as in a fit.
        loss = (
            error.mean() if render == "g_buffer" else error[..., :3].mean() + error[..., 3].mean()
        )
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"seconds": statistics.median(seconds), "first_loss": losses[0]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
