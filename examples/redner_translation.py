"""A redner script that fits a teapot's translation. Only its import differs from real redner's.

    python examples/redner_translation.py [--per-vertex]

It writes its pictures to results/redner_translation/.
"""

import sys
from pathlib import Path

import torch

import rendopt.pyredner as pyredner

teapot = Path(__file__).parents[1] / "scenes" / "teapot" / "teapot.obj"
objects = pyredner.load_obj(str(teapot), return_objects=True)
camera = pyredner.automatic_camera_placement(objects, resolution=(256, 256))
originals = [obj.vertices.clone() for obj in objects]


def model(translation: torch.Tensor) -> torch.Tensor:
    for obj, v in zip(objects, originals):
        obj.vertices = v + translation
    return pyredner.render_albedo(pyredner.Scene(camera=camera, objects=objects))


target = model(torch.zeros(3, device=pyredner.get_device()))
if "--per-vertex" in sys.argv:
    # Plain Adam lowers this loss but shreds the mesh. rendopt's own `scene.leaf` smooths the steps.
    translation = torch.full_like(originals[0], 10.0, requires_grad=True)
else:
    translation = torch.tensor(
        [10.0, -10.0, 10.0], device=pyredner.get_device(), requires_grad=True
    )
optimizer = torch.optim.Adam([translation], lr=0.5)

losses = []
for step in range(151):
    optimizer.zero_grad()
    image = model(translation)
    loss = (image - target).pow(2).mean()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    if step % 30 == 0:
        print(f"step {step}: loss {losses[-1]:.2e}, error {translation.norm(dim=-1).mean():.2f}")
        pair = torch.cat([target, image], dim=1).cpu()
        pyredner.imwrite(pair, f"results/redner_translation/{step:03}.png")
