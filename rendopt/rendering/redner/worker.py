"""The process that holds real redner. It runs as a script on Python 3.8, without rendopt.

A request describes a scene by the keyword arguments of pyredner's own classes. In it, an array
stands as ``{"array": NAME}``, and is sent along only if it differs from the last of that name.
"""

from __future__ import annotations

import os
import signal
import socket
import sys
import time
import traceback
from typing import Any

MAX_MIP_LEVELS = 8
"""The most levels that redner takes in a mipmap, the texture itself included."""
MAX_PENDING = 32
"""How many renders may await their backward pass. This bounds memory: older ones are dropped."""


def die_with_parent(connection: int) -> None:
    """Fork a watcher that kills this process once the parent closes its end of standard input.

    A thread could not: redner holds the interpreter's lock for as long as it renders.
    """
    worker = os.getpid()
    if os.fork() == 0:
        os.close(connection)
        os.read(sys.stdin.fileno(), 1)
        if os.getppid() == worker:
            os.kill(worker, signal.SIGKILL)
        os._exit(0)


if __name__ == "__main__":
    die_with_parent(int(sys.argv[1]))

import importlib.metadata  # noqa: E402

import pyredner  # noqa: E402
import redner  # noqa: E402
import torch  # noqa: E402
from wire import Wire  # noqa: E402


def make_texture(texels: Any, uv_scale: Any = None, area_mips: bool = False) -> Any:
    """Make a texture. redner's mip levels each slip half a texel, and `area_mips` avoids that."""
    if not area_mips or texels.dim() == 1:
        return pyredner.Texture(texels, uv_scale)
    texture = pyredner.Texture(texels[0, 0], uv_scale)  # A constant, for which no levels are built.
    level = texels.permute(2, 0, 1)
    texture.mipmap = [texels]
    while len(texture.mipmap) < MAX_MIP_LEVELS and max(level.shape[1:]) > 1:
        half: Any = [max(1, n // 2) for n in level.shape[1:]]
        level = torch.nn.functional.adaptive_avg_pool2d(level, half)
        texture.mipmap.append(level.permute(1, 2, 0).contiguous())
    return texture


class Server:
    """Answers forward and backward requests, and keeps between them what can be reused."""

    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self.textures: dict[str, tuple[Any, Any]] = {}
        self.seconds = 0.0
        """The time spent inside redner so far."""
        self.pending: dict[int, tuple[Any, dict[str, Any]]] = {}
        """The image and the leaves of each render that awaits its backward pass, by ticket."""

    def forward(self, request: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
        """Render the (H, W, C) "image", and keep its graph if any gradient is wanted."""
        fresh = {name: torch.from_numpy(array) for name, array in arrays.items()}
        self.arrays = {name: fresh.get(name, self.arrays.get(name)) for name in request["names"]}
        leaves = {name: self.arrays[name].detach().requires_grad_() for name in request["wanted"]}
        scene = self._scene(request["scene"], {**self.arrays, **leaves})
        image = self._render(scene, request["options"])
        if leaves:
            self.pending[request["ticket"]] = image, leaves
            if len(self.pending) > MAX_PENDING:
                del self.pending[next(iter(self.pending))]
        return {"image": image.detach().cpu().numpy()}

    def backward(self, request: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
        """Return the gradients by name, or {} if the render is no longer pending."""
        if request["ticket"] not in self.pending:
            return {}
        image, leaves = self.pending.pop(request["ticket"])
        start = time.perf_counter()
        image.backward(torch.from_numpy(arrays["adjoint"]).to(image.device))
        self.seconds += time.perf_counter() - start
        gradients = {n: leaf * 0 if leaf.grad is None else leaf.grad for n, leaf in leaves.items()}
        return {name: gradient.detach().numpy() for name, gradient in gradients.items()}

    def _scene(self, described: dict[str, Any], tensors: dict[str, Any]) -> Any:
        """Build pyredner's scene. Cameras and area lights must stay on the CPU."""
        render_device = pyredner.get_device()

        def arguments(part: dict[str, Any], device: Any = render_device) -> dict[str, Any]:
            return {key: value_of(value, device) for key, value in part.items()}

        def value_of(value: Any, device: Any) -> Any:
            if not isinstance(value, dict):
                return value
            if "array" in value:
                return tensors[value["array"]].to(device)
            # A texture builds its mipmaps when it is made, so one that has not changed is reused.
            name = value["texels"]["array"]
            sources = [tensors[v["array"]] for v in value.values() if isinstance(v, dict)]
            old = self.textures.get(name)
            if old is None or list(map(id, old[0])) != list(map(id, sources)):
                self.textures[name] = sources, make_texture(**arguments(value))
            return self.textures[name][1]

        camera = arguments(described["camera"], "cpu")
        camera["camera_type"] = getattr(pyredner.camera_type, camera["camera_type"])
        envmap = described["envmap"]
        return pyredner.Scene(
            pyredner.Camera(**camera),
            [pyredner.Shape(**arguments(shape)) for shape in described["shapes"]],
            [pyredner.Material(**arguments(material)) for material in described["materials"]],
            [pyredner.AreaLight(**arguments(light, "cpu")) for light in described["area_lights"]],
            envmap=envmap and pyredner.EnvironmentMap(**arguments(envmap)),
        )

    def _render(self, scene: Any, options: dict[str, Any]) -> Any:
        """Render a scene, given the fields of `bridge.Options`."""
        channels = [getattr(pyredner.channels, name) for name in options["channels"]]
        forward, backward = (getattr(pyredner.sampler_type, name) for name in options["samplers"])
        seeds, samples, centred = (tuple(options[pair]) for pair in ("seeds", "samples", "centred"))
        start = time.perf_counter()
        serialized = pyredner.RenderFunction.serialize_scene(
            scene, samples, options["bounces"], channels, forward, *options["edges"], centred[0]
        )
        image = pyredner.RenderFunction.apply(seeds, *serialized)
        self.seconds += time.perf_counter() - start
        if image.grad_fn is not None:
            # pyredner has one sampler for both passes, and keeps it here for the second.
            image.grad_fn.options = redner.RenderOptions(
                seeds[1], samples[1], options["bounces"], channels, backward, centred[1]
            )
        return image


def serve(wire: Wire) -> None:
    """Announce the device, and then answer requests until the process is killed."""
    pyredner.set_print_timing(False)
    # pyredner goes by whether torch sees a GPU, though only the redner-gpu wheel can use one.
    if all(found.metadata["Name"] != "redner-gpu" for found in importlib.metadata.distributions()):
        pyredner.set_use_gpu(False)
    wire.send({"device": str(pyredner.get_device())}, {})
    server = Server()
    while True:
        request, arrays = wire.receive()
        try:
            answer = getattr(server, request["pass"])(request, arrays)
        except Exception:
            wire.send({"error": traceback.format_exc(limit=-1)}, {})
        else:
            wire.send({"seconds": server.seconds}, answer)


if __name__ == "__main__":
    serve(Wire(socket.socket(fileno=int(sys.argv[1]))))
