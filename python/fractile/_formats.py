"""Ascend's formats."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from fractile import _core
from fractile._arrays import Array, dtype_number, from_tensor, to_tensor
from fractile._error import Error
from numpy.typing import DTypeLike


def _format(name: str, options: dict[str, Any]) -> _core.Format:
    try:
        return _core.Format(name, **options)
    except TypeError:
        raise Error(
            "expected a format's name, integers for groups, c0, input_size and hidden_size, and a string for "
            f"reshape_type; got {name!r} and {options}"
        ) from None


def _dtype(dtype: DTypeLike | None) -> int:
    if dtype is None:
        return 0
    try:
        return _core.parse_dtype(dtype) if isinstance(dtype, str) else dtype_number(np.dtype(dtype))
    except TypeError:
        raise Error(f"{dtype!r} is not a dtype") from None


def to_format(array: Any, format: str, *, dtype: DTypeLike | None = None, **options: Any) -> Array:
    """A plain array as an Ascend format, such as "NC1HWC0" or "FRACTAL_NZ", stores it, with zeros for padding.

    Args:
        dtype: of the result; by default the array's.
        options: `groups`, `c0`, `reshape_type`, `input_size` and `hidden_size`, for the formats that take them.
    """
    return from_tensor(_core.to_format(to_tensor(array, "the array"), _format(format, options), _dtype(dtype)))


def from_format(
    array: Any, format: str, shape: Sequence[int], *, dtype: DTypeLike | None = None, **options: Any
) -> Array:
    """The inverse of to_format(): the plain array of `shape`. `array` has the format's shape, or is flat."""
    stored = to_tensor(array, "the array")
    try:
        return from_tensor(_core.from_format(stored, _format(format, options), list(shape), _dtype(dtype)))
    except TypeError:
        raise Error(f"shape cannot be {shape!r}") from None
