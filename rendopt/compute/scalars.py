"""Operations on single numbers for kernels."""

from typing import Any

import numpy as np

from .portable import f32, i64, portable


@portable
def fast_min(a: Any, b: Any) -> Any:
    """The smaller number, in one instruction. If either is NaN, the result is `b`."""
    return a if a < b else b


@portable
def fast_max(a: Any, b: Any) -> Any:
    """The larger number, in one instruction. If either is NaN, the result is `b`."""
    return a if a > b else b


@portable
def min3(a: Any, b: Any, c: Any) -> Any:
    """The smallest of three numbers."""
    return fast_min(a, fast_min(b, c))


@portable
def max3(a: Any, b: Any, c: Any) -> Any:
    """The largest of three numbers."""
    return fast_max(a, fast_max(b, c))


@portable
def float_to_bits(value: float) -> int:
    """The bits of a float32 as an integer. Positive floats and their bits sort alike."""
    return i64(np.float32(value).view(np.int32))


@portable
def bits_to_float(bits: int) -> float:
    """The float32 that has these bits."""
    return f32(np.int32(bits).view(np.float32))
