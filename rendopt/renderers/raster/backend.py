"""What the rasteriser asks of a device, and what the two devices share."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import torch

Kernel = Callable[..., None]


class Backend(Protocol):
    small_area: int
    """The most samples in the bounds of a triangle that one thread draws alone."""

    def teams(self) -> int:
        """Enough teams to fill the device."""

    def shares(self) -> int:
        """How many teams share a triangle that may fill the screen."""

    def slots(self, size: int) -> int:
        """How many copies to keep of a gradient buffer of `size` bytes."""

    def launch(self, kernel: Kernel, items: int, *records: Any, slots: int | None = None) -> None:
        """Run a kernel over its items. One that accumulates gives its buffers' number of slots."""


@cache
def backend_for(device: torch.device) -> Backend:
    if device.type == "cuda":
        from .cuda import CudaBackend

        return CudaBackend(device)
    from .cpu import CpuBackend

    return CpuBackend()


def with_arrays(record: Any, view: Callable[[torch.Tensor], Any]) -> Any:
    """A record with each tensor replaced by the backend's view of its flat memory."""
    return record._make(
        view(field.detach().view(-1)) if isinstance(field, torch.Tensor) else field
        for field in record
    )


def name_for_cache(launcher: Callable[..., None], kernel: Kernel) -> Callable[..., None]:
    """Name a launcher after its kernel and all the rasteriser's source.

    Numba's disk cache watches only the launcher's own file, and would serve stale code after a
    change to a function that it calls.
    """
    launcher.__name__ = launcher.__qualname__ = f"{kernel.__name__}_{_source_digest()}"
    return launcher


@cache
def _source_digest() -> str:
    sources = sorted((Path(__file__).parent / "kernels").glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
