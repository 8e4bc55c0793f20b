"""A render by real redner as a differentiable function of this process's tensors."""

import itertools
import os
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
    """Pairs are for the forward pass and the backward one."""

    channels: list[str]
    samples: tuple[int, int]
    samplers: tuple[str, str]
    seeds: tuple[int, int]
    centred: tuple[bool, bool] = (False, False)
    bounces: int = 0
    edges: tuple[bool, bool] = (True, True)
    """Whether to sample primary and secondary edges."""


class Bridge:
    """One worker for the whole process, started when first needed and again after a failure."""

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._sent: dict[str, Any] = {}
        self._tickets = itertools.count()
        self._lock = threading.RLock()

    def worker(self) -> Worker:
        with self._lock:
            worker, python = self._worker, interpreter()
            if (
                worker is None
                or not worker.stop.alive
                or (worker.owner, worker.python) != (os.getpid(), python)
            ):
                if worker is not None:
                    worker.stop()
                self._worker, self._sent = (worker := Worker(python)), {}
            return worker

    def forward(self, request: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[int, Tensor]:
        arrays = {
            name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()
        }
        with self._lock:
            worker, ticket = self.worker(), next(self._tickets)
            new = {
                n: a.copy()
                for n, a in arrays.items()
                if not np.array_equal(a, self._sent.get(n, ()))
            }
            if bad := next((name for name, a in new.items() if not np.isfinite(a).all()), None):
                raise FitError(f"redner cannot render NaN or infinity, as in {bad}")
            self._sent = {name: new[name] if name in new else self._sent[name] for name in arrays}
            header = request | {"pass": "forward", "ticket": ticket, "names": list(arrays)}
            return ticket, torch.from_numpy(worker.ask(header, new)[1]["image"])

    def backward(self, ticket: int, adjoint: Tensor) -> dict[str, Any]:
        with self._lock:
            request = {"pass": "backward", "ticket": ticket}
            return self.worker().ask(request, {"adjoint": adjoint.cpu().contiguous().numpy()})[1]


BRIDGE = Bridge()


def render(scene: dict[str, Any], options: Options, device: torch.device) -> Tensor:
    """One (H, W, channels) image.

    Args:
        scene: `camera`, `shapes`, `materials`, `area_lights` and `envmap`, as dicts of pyredner's
            keyword arguments. A texture is a dict of its own.
    """
    tensors: dict[str, Tensor] = {}

    def described(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            tensors[name] = value.float() if value.is_floating_point() else value.int()
            return {"array": name}
        if isinstance(value, dict):
            return {k: described(v, f"{name}.{k}".lstrip(".")) for k, v in value.items()}
        if isinstance(value, list):
            return [described(item, f"{name}.{index}") for index, item in enumerate(value)]
        return value

    request = {"scene": described(scene, ""), "options": asdict(options)}
    request["wanted"] = [
        n for n, t in tensors.items() if t.requires_grad and torch.is_grad_enabled()
    ]
    image: Tensor = _Render.apply(request, list(tensors), *tensors.values())  # type: ignore[no-untyped-call]
    return image.to(device)


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, request: dict[str, Any], names: list[str], *tensors: Tensor) -> Tensor:
        ctx.request, ctx.names = request, names
        ctx.ticket, image = BRIDGE.forward(request, dict(zip(names, tensors, strict=True)))
        ctx.save_for_backward(*tensors)
        return image

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, adjoint: Tensor) -> tuple[Tensor | None, ...]:
        tensors = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        if not adjoint.isfinite().all():
            raise FitError("the gradient that reached redner's image is NaN or infinite")
        if not (found := BRIDGE.backward(ctx.ticket, adjoint)):
            found = BRIDGE.backward(BRIDGE.forward(ctx.request, tensors)[0], adjoint)
        gradients = (
            torch.from_numpy(found[n]).to(t.device) if n in found else None
            for n, t in tensors.items()
        )
        return None, None, *gradients
