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

MOST_MIP_LEVELS = 8
MOST_KEPT = 32
"""Renders that can wait for their backward pass. An older one is rendered again when asked for."""


def die_with_parent(lifeline: int, connection: int) -> None:
    """Leave a watcher that kills this process once the other end of `lifeline` is closed.

    A thread could not: redner holds the interpreter's lock for as long as it renders.
    """
    worker = os.getpid()
    if os.fork() == 0:
        os.close(connection)
        os.read(lifeline, 1)
        if os.getppid() == worker:
            os.kill(worker, signal.SIGKILL)
        os._exit(0)


if __name__ == "__main__":
    die_with_parent(int(sys.argv[2]), int(sys.argv[1]))

import importlib.metadata  # noqa: E402

import pyredner  # noqa: E402
import redner  # noqa: E402
import torch  # noqa: E402
from wire import Wire  # noqa: E402


def texture(texels: Any, uv_scale: Any = None, area_mips: bool = False) -> Any:
    """redner's mip levels each slip by half a texel. `area_mips` replaces them by plain means."""
    if not area_mips or texels.dim() == 1:
        return pyredner.Texture(texels, uv_scale)
    made, level = pyredner.Texture(texels[0, 0], uv_scale), texels.permute(2, 0, 1)
    made.mipmap = [texels]
    while len(made.mipmap) < MOST_MIP_LEVELS and max(level.shape[1:]) > 1:
        half: Any = [max(1, n // 2) for n in level.shape[1:]]
        level = torch.nn.functional.adaptive_avg_pool2d(level, half)
        made.mipmap.append(level.permute(1, 2, 0).contiguous())
    return made


class Server:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self.textures: dict[str, tuple[Any, Any]] = {}
        self.seconds = 0.0
        """Spent inside redner so far."""
        self.kept: dict[int, tuple[Any, dict[str, Any]]] = {}

    def forward(self, request: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
        fresh = {name: torch.from_numpy(array) for name, array in arrays.items()}
        self.arrays = {name: fresh.get(name, self.arrays.get(name)) for name in request["names"]}
        leaves = {name: self.arrays[name].detach().requires_grad_() for name in request["wanted"]}
        image = self._render(
            self._scene(request["scene"], {**self.arrays, **leaves}), request["options"]
        )
        if leaves:
            self.kept[request["ticket"]] = image, leaves
            if len(self.kept) > MOST_KEPT:
                del self.kept[next(iter(self.kept))]
        return {"image": image.detach().cpu().numpy()}

    def backward(self, request: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
        """The gradients, or nothing if the render is no longer kept."""
        if request["ticket"] not in self.kept:
            return {}
        image, leaves = self.kept.pop(request["ticket"])
        start = time.perf_counter()
        image.backward(torch.from_numpy(arrays["adjoint"]).to(image.device))
        self.seconds += time.perf_counter() - start
        return {
            name: (leaf * 0 if leaf.grad is None else leaf.grad).detach().numpy()
            for name, leaf in leaves.items()
        }

    def _scene(self, described: dict[str, Any], tensors: dict[str, Any]) -> Any:
        device = pyredner.get_device()

        def arguments(part: dict[str, Any], place: Any = device) -> dict[str, Any]:
            return {key: value_of(value, place) for key, value in part.items()}

        def value_of(value: Any, place: Any) -> Any:
            if not isinstance(value, dict):
                return value
            if "array" in value:
                return tensors[value["array"]].to(place)
            # A texture builds its mipmaps when it is made, so one that has not changed is reused.
            name, sources = (
                value["texels"]["array"],
                [tensors[v["array"]] for v in value.values() if isinstance(v, dict)],
            )
            old = self.textures.get(name)
            if old is None or list(map(id, old[0])) != list(map(id, sources)):
                self.textures[name] = sources, texture(**arguments(value))
            return self.textures[name][1]

        lens = arguments(described["camera"], "cpu")
        lens["camera_type"] = getattr(pyredner.camera_type, lens["camera_type"])
        envmap = described["envmap"]
        return pyredner.Scene(
            pyredner.Camera(**lens),
            [pyredner.Shape(**arguments(shape)) for shape in described["shapes"]],
            [pyredner.Material(**arguments(material)) for material in described["materials"]],
            [pyredner.AreaLight(**arguments(light, "cpu")) for light in described["area_lights"]],
            envmap=envmap and pyredner.EnvironmentMap(**arguments(envmap)),
        )

    def _render(self, scene: Any, options: dict[str, Any]) -> Any:
        channels = [getattr(pyredner.channels, name) for name in options["channels"]]
        forward, backward = (getattr(pyredner.sampler_type, name) for name in options["samplers"])
        seeds, samples, bounces = (
            tuple(options["seeds"]),
            tuple(options["samples"]),
            options["bounces"],
        )
        centred, start = options["centred"], time.perf_counter()
        serialized = pyredner.RenderFunction.serialize_scene(
            scene, samples, bounces, channels, forward, *options["edges"], centred[0]
        )
        image = pyredner.RenderFunction.apply(seeds, *serialized)
        self.seconds += time.perf_counter() - start
        if image.grad_fn is not None:
            # pyredner has one sampler for both passes, and keeps it here for the second.
            image.grad_fn.options = redner.RenderOptions(
                seeds[1], samples[1], bounces, channels, backward, centred[1]
            )
        return image


def serve(wire: Wire) -> None:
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
