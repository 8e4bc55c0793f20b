"""One small case that runs every kernel. As a script, it runs in Numba's CUDA simulator."""

import contextlib
import sys
import threading
from types import SimpleNamespace

import torch

from rendopt import rasterize, render
from rendopt.compute.backend import backend_for
from rendopt.geometry.face_sums import summed_neighbours
from rendopt.geometry.texels import pull_push_
from rendopt.objectives.fused import FusedLoss
from rendopt.objectives.targets import Targets
from rendopt.rendering.viewport import Viewport

from .helpers import mixed_scene, noise

NAMES = ("a.vertex_translation", "a.vertex_colors", "b.translation", "b.texture", "cameras.pose")


def images_and_gradients(device="cpu", width=12, height=9):
    """The results of every kernel by name, on the CPU whichever device computed them."""
    scene = mixed_scene(width, height, device)
    leaves = [scene.leaf(name) for name in NAMES]
    rendering = render(scene)
    images = {name: getattr(rendering, name) for name in ("color", "mask", "depth", "normal")}
    fragments = rasterize(scene)
    images["fragments"] = fragments.resolve(fragments.albedo * fragments.position)[0]
    loss = sum((image * noise(*image.shape).to(device)).sum() for image in images.values())
    results = images | dict(zip(NAMES, torch.autograd.grad(loss, leaves), strict=True))
    targets = Targets({kind: noise(*images[kind].shape).to(device) for kind in ("color", "mask")})
    terms = FusedLoss(scene, targets, {"color_robust": 1, "mask": 2})(Viewport.of(scene), None)
    fused = torch.autograd.grad(sum(terms.values()), leaves)
    mesh = scene.objects["a"].mesh
    results["neighbours"] = summed_neighbours(mesh.colors, mesh.faces)
    results["spread"] = pull_push_(noise(5, 3, 3).to(device), noise(5, 3, seed=1).to(device), 0.5)
    for name, value in (terms | dict(zip(NAMES, fused, strict=True))).items():
        results[f"fused {name}"] = value
    return {name: value.detach().cpu() for name, value in results.items()}


WARP = threading.Barrier(32)
SHUFFLED = {}


def shuffle_down(cuda, _, value, distance):
    """`shfl_down_sync`, which the simulator lacks, for a block that is one warp."""
    lane = cuda.threadIdx.x
    SHUFFLED[lane, distance] = value
    WARP.wait()
    return SHUFFLED.get((lane + distance, distance), value)


def simulate():
    """Run the CUDA backend on CPU tensors. Only what the simulator lacks is replaced."""
    from numba.cuda.simulator.kernelapi import FakeCUDAModule

    from rendopt.compute import cuda as backend
    from rendopt.rendering.raster import visibility
    from rendopt.rendering.raster.kernels import rasterization

    backend.cuda.external_stream = lambda _: 0
    backend.cuda.as_cuda_array = lambda tensor, sync: tensor.numpy()
    FakeCUDAModule.shfl_down_sync = shuffle_down
    sys.setswitchinterval(1e-4)  # The simulator spins while its threads wait for each other.
    torch.cuda.device = lambda _: contextlib.nullcontext()
    torch.cuda.current_stream = lambda: SimpleNamespace(cuda_stream=0)

    class Small(backend.CudaBackend):
        block_size = 32

        def block_count(self):
            return 3

        def empty(self, *shape, dtype=torch.float32):
            return torch.empty(shape, dtype=dtype)

    # These limits send this case's triangles down every path.
    rasterization.SMALL_AREA = 6
    visibility.LARGE_AREA = 12
    rasterization.HUGE_AREA = 200
    visibility.SHARES = 2
    replaced = backend.PRIMITIVES | {backend_for: lambda _: Small(torch.device("cuda", 0))}
    for module in [module for name, module in sys.modules.items() if name.startswith("rendopt.")]:
        for old, new in replaced.items():
            if vars(module).get(old.__name__) is old:
                setattr(module, old.__name__, new)
    return images_and_gradients()


if __name__ == "__main__":
    torch.save(simulate(), sys.argv[1])
