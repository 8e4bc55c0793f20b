"""One small case that runs every kernel. As a script, it runs in Numba's CUDA simulator."""

import contextlib
import sys
from types import SimpleNamespace

import torch

from rendopt import rasterize, render

from .helpers import mixed_scene, noise

NAMES = ("a.vertex_translation", "a.vertex_colors", "b.translation", "b.texture", "cameras.pose")


def images_and_gradients(device="cpu", width=12, height=9):
    scene = mixed_scene(width, height, device)
    leaves = [scene.leaf(name) for name in NAMES]
    rendering = render(scene)
    images = {name: getattr(rendering, name) for name in ("color", "mask", "depth", "normal")}
    fragments = rasterize(scene)
    images["own"] = fragments.resolve(fragments.albedo * fragments.position)[0]
    loss = sum((image * noise(*image.shape).to(device)).sum() for image in images.values())
    results = images | dict(zip(NAMES, torch.autograd.grad(loss, leaves), strict=True))
    return {name: value.detach().cpu() for name, value in results.items()}


def simulate():
    """Run the CUDA backend on CPU tensors. Only what the simulator lacks is replaced."""
    from rendopt.renderers.raster import cuda as backend
    from rendopt.renderers.raster import passes, pyramids, visible
    from rendopt.renderers.raster.kernels import listing, vectors, visibility

    backend.cuda.external_stream = lambda _: 0
    backend.cuda.as_cuda_array = lambda tensor, sync: tensor.numpy()
    torch.cuda.device = lambda _: contextlib.nullcontext()
    torch.cuda.current_stream = lambda: SimpleNamespace(cuda_stream=0)
    for function, body in backend.PRIMITIVES.items():
        for module in (listing, vectors, visibility):
            setattr(module, function.__name__, body)

    class Small(backend.CudaBackend):
        """Few threads, and limits that send this case's triangles down all three paths."""

        small_area, lanes = 12, 32

        def teams(self):
            return 3

        def shares(self):
            return 2

    visibility.HUGE_AREA = 200
    for module in (passes, pyramids, visible):
        module.backend_for = lambda _: Small(torch.device("cuda", 0))
    return images_and_gradients()


if __name__ == "__main__":
    torch.save(simulate(), sys.argv[1])
