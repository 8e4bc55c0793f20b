"""Captures work that is the same at every call as a CUDA graph, which replays without Python."""

import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..errors import warn

Value = TypeVar("Value")


def graphed(work: Callable[[], Value], device: torch.device) -> Callable[[], Value]:
    """Wrap `work` to replay as a CUDA graph. On the CPU, return it as it is.

    Between calls only the contents of the tensors that it reads may change, and it may copy nothing
    to or from the host. Each call may overwrite the tensors that the last one returned.
    """
    return Replay(work, device) if device.type == "cuda" else work


class Replay(Generic[Value]):
    """A function that replays as a CUDA graph.

    The first call runs eagerly, which compiles kernels and fills caches. The second captures the
    graph. If that fails, there is a warning and every call runs eagerly.
    """

    def __init__(self, work: Callable[[], Value], device: torch.device) -> None:
        self._work = work
        self._device = device
        self._calls = 0
        self._recording: tuple[torch.cuda.CUDAGraph, Value, list[Tensor]] | None = None

    def __call__(self) -> Value:
        self._calls += 1
        with torch.cuda.device(self._device):
            if self._calls == 2:
                self._record()
            if self._recording is None:
                return self._work()
            graph, value, _ = self._recording
            graph.replay()
        return value

    def _record(self) -> None:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        reads = _ArgumentLog()
        try:
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"), reads:
                value = self._work()
        except Exception as error:  # A graph needs more memory, and a driver that allows it.
            warn(f"steps are slower, since they cannot be recorded as a CUDA graph: {error}")
        else:
            # A graph holds bare addresses, and a cache may drop a tensor that it reads.
            self._recording = graph, value, list(reads.tensors.values())


class _ArgumentLog(TorchFunctionMode):
    """Notes the tensors that are passed to torch's functions, without keeping them alive."""

    def __init__(self) -> None:
        self.tensors = weakref.WeakValueDictionary[int, Tensor]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for argument in (*args, *(kwargs or {}).values()):
            for element in argument if isinstance(argument, list | tuple) else (argument,):
                if isinstance(element, Tensor):
                    self.tensors[id(element)] = element
        return func(*args, **kwargs or {})
