"""What kernels ask of a device, and what the two devices share."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from .vectors import SLOT_PADDING

Kernel = Callable[..., None]
HUGE_PAGES_FROM = 1 << 24


class Backend(Protocol):
    lanes: int
    """Threads in a team."""

    def teams(self) -> int:
        """Enough teams to fill the device."""

    def rooms(self, items: int) -> int:
        """How many pieces of scratch memory a launch needs, for each `Team.room` to have one."""

    def slots(self, size: int) -> int:
        """How many copies to keep of a gradient buffer of `size` bytes."""

    def empty(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor: ...

    def launch(
        self, kernel: Kernel, items: int, *records: Any, slots: int | None = None, run: int = 1
    ) -> None:
        """Run a kernel over its items.

        Args:
            slots: For a kernel that accumulates, its buffers' number of slots.
            run: How many items in a row are best left to one CPU thread.
        """


@cache
def backend_for(device: torch.device) -> Backend:
    if device.type == "cuda":
        from .cuda import CudaBackend

        return CudaBackend(device)
    from .cpu import CpuBackend

    return CpuBackend()


def empty_like(tensor: Tensor) -> Tensor:
    """As `torch.empty_like`, but a large one on the CPU is quicker to fill."""
    if tensor.is_cpu and tensor.dtype == torch.float32 and tensor.nbytes >= HUGE_PAGES_FROM:
        return backend_for(tensor.device).empty(*tensor.shape)
    return torch.empty_like(tensor)


class Sums:
    """Zeroed gradient buffers with one copy for each slot. A source of None gets an empty one."""

    def __init__(
        self,
        device: torch.device,
        sources: tuple[Tensor | None, ...],
        types: tuple[torch.dtype, ...],
    ) -> None:
        self.sources, backend = sources, backend_for(device)
        sizes = [0 if own is None else own.numel() + 3 * SLOT_PADDING for own in sources]
        layout = list(zip(sizes, types, strict=True))
        self.slots = backend.slots(sum(size * dtype.itemsize for size, dtype in layout))
        self.buffers = [backend.empty(self.slots, n, dtype=dtype).zero_() for n, dtype in layout]

    def total(self) -> Tensor:
        """Of the first source."""
        found = self.totals()[0]
        assert found is not None
        return found

    def totals(self) -> list[Tensor | None]:
        return [
            None
            if source is None
            else _summed(buffer)[: source.numel()].view(source.shape).to(source.dtype)
            for buffer, source in zip(self.buffers, self.sources, strict=True)
        ]


def _summed(buffer: Tensor) -> Tensor:
    """A few long rows are added fastest in place."""
    if len(buffer) > 4:
        return buffer.sum(0)
    total, *others = buffer.unbind()
    for row in others:
        total.add_(row)
    return total


def with_arrays(record: Any, view: Callable[[Tensor], Any]) -> Any:
    """A record with each tensor replaced by the backend's view of its flat memory."""
    return record._make([view(field) if isinstance(field, Tensor) else field for field in record])


def name_for_cache(launcher: Callable[..., None], kernel: Kernel) -> Callable[..., None]:
    """Name a launcher after its kernel and all the source that it may call.

    Numba's disk cache watches only the launcher's own file, and would serve stale code after a
    change to a function that it calls.
    """
    digest = _source_digest(Path(inspect.getfile(kernel)).parent)
    launcher.__name__ = launcher.__qualname__ = f"{kernel.__name__}_{digest}"
    return launcher


@cache
def _source_digest(folder: Path) -> str:
    sources = sorted([*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]
