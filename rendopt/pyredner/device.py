"""redner's global device. Only this layer has one."""

import torch

from ..rendering.devices import choose_device

_chosen: list[torch.device] = []


def get_device() -> torch.device:
    if not _chosen:
        set_device("auto")
    return _chosen[0]


def set_device(d: torch.device | str) -> None:
    _chosen[:] = [choose_device(str(d))]


def set_use_gpu(v: bool) -> None:
    set_device("cuda" if v else "cpu")


def get_use_gpu() -> bool:
    return get_device().type == "cuda"


def set_print_timing(v: bool) -> None:
    """Accepted either way: rendopt prints no timings."""
