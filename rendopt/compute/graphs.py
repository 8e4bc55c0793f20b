"""Launches work that is the same at every call as one CUDA graph, and so without Python's cost."""

import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..errors import warn

Value = TypeVar("Value")


def repeated(work: Callable[[], Value], device: torch.device) -> Callable[[], Value]:
    """`work`, as it is quickest to call again and again.

    Between calls only the contents of the tensors that it reads may change, and it may copy nothing
    to or from the host. Each call may overwrite the tensors that the last one made.
    """
    return Replay(work, device) if device.type == "cuda" else work


class Replay(Generic[Value]):
    """The first call is plain, and compiles kernels and fills caches. The second records."""

    def __init__(self, work: Callable[[], Value], device: torch.device) -> None:
        self._work, self._device, self._calls = work, device, 0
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
        graph, stream, reads = torch.cuda.CUDAGraph(), torch.cuda.Stream(), _Reads()
        try:
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"), reads:
                value = self._work()
        except Exception as error:  # A graph needs more memory, and a driver that allows it.
            warn(f"steps are slower, since they cannot be recorded as a CUDA graph: {error}")
        else:
            # A graph holds bare addresses, and a cache may drop a tensor that it reads.
            self._recording = graph, value, list(reads.tensors.values())


class _Reads(TorchFunctionMode):
    """Notes the arguments of torch's functions, without keeping any of them alive."""

    def __init__(self) -> None:
        self.tensors = weakref.WeakValueDictionary[int, Tensor]()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for argument in (*args, *(kwargs or {}).values()):
            for own in argument if isinstance(argument, list | tuple) else (argument,):
                if isinstance(own, Tensor):
                    self.tensors[id(own)] = own
        return func(*args, **kwargs or {})
