"""Picks the device to render on."""

import importlib.util

import torch

from ..errors import InputError, warn


def choose_device(name: str) -> torch.device:
    """The device for `auto`, `cpu`, `cuda` or `cuda:N`. One that cannot be used is an error."""
    if name == "cpu":
        return torch.device(name)
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    extra = "rendopt's `cuda` extra is not installed (`cuda12` for a CUDA 12 build of torch)"
    if name == "auto":
        if count and importlib.util.find_spec("numba_cuda") is None:
            warn(f"rendering on the CPU: there is a GPU, but {extra}")
            return torch.device("cpu")
        return torch.device("cuda" if count else "cpu")
    if int(name.partition(":")[2] or 0) >= count:
        raise InputError(f"there is no device '{name}': torch sees {count} GPUs; use cpu or auto")
    if importlib.util.find_spec("numba_cuda") is None:
        raise InputError(extra)
    return torch.device(name)
