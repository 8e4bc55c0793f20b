"""Makes leaf tensors, and explains why a tensor is not one."""

from typing import Any

import torch
from torch import Tensor

from ..errors import InputError

_CAUSES: dict[str | tuple[str, ...], tuple[str, str]] = {
    "ToCopy": (
        "a copy to another device or type (.to, .cuda, .float)",
        "{name} = rendopt.leaf(value, device=device, dtype=dtype)",
    ),
    "Clamp": (
        "a clamp",
        "{name} = rendopt.leaf(value), with minimize(..., bounds={{{name!r}: (low, high)}})",
    ),
    ("CopySlices", "IndexPut", "MaskedFill"): (
        "an assignment to a slice",
        "{name} = rendopt.leaf({name}), after the assignment",
    ),
}
"""By the start of an autograd node's name: what made the tensor, and the line that mends it."""


def leaf(
    value: Any,
    like: Tensor | None = None,
    device: torch.device | str | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """A new tensor that an optimiser can step, from a number, a list, an array or any tensor.

    Args:
        like: A tensor whose shape `value` fills, and whose device and type it takes.
        dtype: By default that of `like` or of a floating-point tensor, and else torch's default.
    """
    try:
        start = value if isinstance(value, Tensor) else torch.as_tensor(value, dtype=torch.float64)
        start = start if like is None else start.expand_as(like)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot make a leaf of this value: {error}") from error
    if like is None:
        like = value if isinstance(value, Tensor) else torch.empty(0)
    dtype = dtype or (like.dtype if like.is_floating_point() else torch.get_default_dtype())
    template = torch.empty(start.shape, device=device or like.device, dtype=dtype)
    made = torch.full_like(template, 0.0, requires_grad=True)
    made.detach().copy_(start.detach())
    return made


def check_leaf(name: str, tensor: Any) -> None:
    """Refuse what an optimiser cannot step, with the cause and the line that mends it."""
    variable = name if name.isidentifier() else "x"
    fix = f"{variable} = rendopt.leaf({variable})"
    if not isinstance(tensor, Tensor) or not tensor.requires_grad:
        what = "does not require a gradient" if isinstance(tensor, Tensor) else "is not a tensor"
        raise InputError(f"'{name}' {what}. Use: {fix}")
    if tensor.grad_fn is None:
        return
    operation = tensor.grad_fn.name().split("::")[-1].partition("Backward")[0]
    cause = f"the operation {operation}"
    for kinds, (words, line) in _CAUSES.items():
        if operation.startswith(kinds):
            cause, fix = words, line.format(name=variable)
    raise InputError(f"'{name}' is not a leaf: it is the result of {cause}. Use: {fix}")
