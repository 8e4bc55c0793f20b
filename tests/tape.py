"""A stand-in for CUDA graphs on the CPU: it replays torch's operations and kernels on fixed memory.

Like a real capture it refuses to read a tensor on the host, and to take data from there.
"""

import contextlib
import inspect
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rendopt.compute import cpu, graphs
from rendopt.optim import loop

HOST_OPERATIONS = ("_local_scalar_dense", "nonzero", "lift_fresh", "equal", "solve", "unique")
HOST_METHODS = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu, torch.Tensor.new_tensor)


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.entries, self.replays = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if any(word in func.name() for word in HOST_OPERATIONS):
            # That function reads its adjoint only on the CPU.
            callers = [(Path(own.filename).stem, own.function) for own in inspect.stack(0)]
            assert ("fused", "backward") in callers, (func, callers[:9])
        made = func(*args, **kwargs or {})

        def again():
            fresh = func(*args, **kwargs or {})
            for old, new in zip(tree_leaves(made), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)

        self.entries.append(again)
        return made

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for entry in self.entries:
            entry()


class OnDevice(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        assert func not in HOST_METHODS, func
        return func(*args, **kwargs or {})


def install(monkeypatch):
    """Make fits replay their steps. Returns the list that their tapes join."""
    tapes, launch = [], cpu.CpuBackend.launch

    @contextlib.contextmanager
    def record(tape, **_):
        def taped(*arguments, **options):
            tape.entries.append(lambda: launch(*arguments, **options))
            launch(*arguments, **options)

        # A tensor that names no device would be the host's. Here it holds no data.
        with monkeypatch.context() as patch, tape, OnDevice(), torch.device("meta"):
            patch.setattr(cpu.CpuBackend, "launch", taped)
            yield
        tapes.append(tape)

    monkeypatch.setattr(loop, "graphed", graphs.Replay)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Tape)
    monkeypatch.setattr(torch.cuda, "graph", record)
    monkeypatch.setattr(torch.cuda, "Stream", lambda: None)
    monkeypatch.setattr(torch.cuda, "device", lambda _: contextlib.nullcontext())
    return tapes
