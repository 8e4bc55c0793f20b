"""redner's global device setting. The rest of rendopt has none."""

import torch

from ..rendering.devices import choose_device

_chosen: list[torch.device] = []


def get_device() -> torch.device:
    """Return the device for new tensors and renders. Until one is set, it is a GPU if usable."""
    if not _chosen:
        set_device("auto")
    return _chosen[0]


def set_device(d: torch.device | str) -> None:
    """Set the device for new tensors and renders."""
    _chosen[:] = [choose_device(str(d))]


def set_use_gpu(v: bool) -> None:
    """Set the device to CUDA, or to the CPU."""
    set_device("cuda" if v else "cpu")


def get_use_gpu() -> bool:
    """Tell whether the device is a CUDA one."""
    return get_device().type == "cuda"


def set_print_timing(v: bool) -> None:
    """Do nothing, since rendopt prints no timings."""
