"""Wraps a render by the redner worker as a differentiable function of this process's tensors."""

import itertools
import threading
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ...errors import FitError
from .environment import interpreter
from .process import Worker


@dataclass(frozen=True)
class Options:
    """How redner renders. But for `edges`, each pair is for the forward and the backward pass."""

    channels: list[str]
    """Names from `pyredner.channels`, which the image holds side by side."""
    samples: tuple[int, int]
    """The number of samples in each pixel."""
    samplers: tuple[str, str]
    """Either "independent" or "sobol"."""
    seeds: tuple[int, int]
    centred: tuple[bool, bool] = (False, False)
    """Whether every sample lies at its pixel's centre."""
    bounces: int = 0
    edges: tuple[bool, bool] = (True, True)
    """Whether the backward pass samples primary edges, and secondary ones."""


class Bridge:
    """Shares one worker within the process. It starts when first needed, and after a failure."""

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._sent: dict[str, Any] = {}
        self._tickets = itertools.count()
        self._lock = threading.RLock()

    def worker(self) -> Worker:
        """Return the running worker, after starting a new one if need be."""
        with self._lock:
            python = interpreter()
            if self._worker is None or not self._worker.serves(python):
                if self._worker is not None:
                    self._worker.stop()
                self._worker = Worker(python)
                self._sent = {}
            return self._worker

    def forward(self, request: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[int, Tensor]:
        """Render an image, sending only the tensors that have changed since the last one.

        Returns:
            A ticket by which `backward` names this render, and the (H, W, C) image on the CPU.
        """
        arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
        with self._lock:
            worker = self.worker()
            ticket = next(self._tickets)
            changed = [n for n, a in arrays.items() if not np.array_equal(a, self._sent.get(n, ()))]
            new = {name: arrays[name].copy() for name in changed}
            if bad := next((name for name, a in new.items() if not np.isfinite(a).all()), None):
                raise FitError(f"redner cannot render NaN or infinity, as in {bad}")
            self._sent = {name: new[name] if name in new else self._sent[name] for name in arrays}
            header = request | {"pass": "forward", "ticket": ticket, "names": list(arrays)}
            return ticket, torch.from_numpy(worker.ask(header, new)[1]["image"])

    def backward(self, ticket: int, adjoint: Tensor) -> dict[str, Any]:
        """Return gradients by name for an image adjoint, or {} if the worker lost the render."""
        with self._lock:
            request = {"pass": "backward", "ticket": ticket}
            return self.worker().ask(request, {"adjoint": adjoint.numpy(force=True)})[1]


BRIDGE = Bridge()


def render(scene: dict[str, Any], options: Options, device: torch.device) -> Tensor:
    """Render one (H, W, C) image, which is differentiable in all the scene's tensors.

    Args:
        scene: `camera`, `shapes`, `materials`, `area_lights` and `envmap`, as dicts of pyredner's
            keyword arguments. A texture is a dict of its own.
    """
    tensors: dict[str, Tensor] = {}

    def extract_tensors(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            tensors[name] = value.float() if value.is_floating_point() else value.int()
            return {"array": name}
        if isinstance(value, dict):
            return {k: extract_tensors(v, f"{name}.{k}".lstrip(".")) for k, v in value.items()}
        if isinstance(value, list):
            return [extract_tensors(item, f"{name}.{index}") for index, item in enumerate(value)]
        return value

    request = {"scene": extract_tensors(scene, ""), "options": asdict(options)}
    differentiable = [name for name, tensor in tensors.items() if tensor.requires_grad]
    request["wanted"] = differentiable if torch.is_grad_enabled() else []
    image: Tensor = _Render.apply(request, list(tensors), *tensors.values())  # type: ignore[no-untyped-call]
    return image.to(device)


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: dict[str, Any], names: list[str], *tensors: Tensor) -> Tensor:
        ctx.request = request
        ctx.names = names
        ctx.ticket, image = BRIDGE.forward(request, dict(zip(names, tensors, strict=True)))
        ctx.save_for_backward(*tensors)
        return image

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, adjoint: Tensor) -> tuple[Tensor | None, ...]:
        tensors = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        if not adjoint.isfinite().all():
            raise FitError("the gradient that reached redner's image is NaN or infinite")
        arrays = BRIDGE.backward(ctx.ticket, adjoint)
        if not arrays:  # The worker has dropped this render, or is a new one, so render it again.
            arrays = BRIDGE.backward(BRIDGE.forward(ctx.request, tensors)[0], adjoint)
        gradients = {n: torch.from_numpy(a).to(tensors[n].device) for n, a in arrays.items()}
        return None, None, *map(gradients.get, tensors)
