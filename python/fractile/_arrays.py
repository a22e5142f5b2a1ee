"""Passes arrays to and from the library, without a copy where their memory allows."""

import importlib
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from fractile import _core
from fractile._error import Error
from numpy.typing import NDArray

Array = NDArray[Any]

STRING = 8  # ONNX's number for the dtype.


@cache
def numpy_dtype(number: int) -> np.dtype[Any]:
    if number == STRING:
        return np.dtype(object)
    name = _core.dtype_name(number)
    if name == "bool" or hasattr(np, name):
        return np.dtype(name)
    try:
        scalar: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), name)
    except ImportError:
        raise Error(f"{name} arrays need the ml_dtypes package", "unsupported") from None
    return np.dtype(scalar)


@cache
def dtype_number(dtype: np.dtype[Any]) -> int:
    return STRING if dtype.kind in "OSTU" else _core.parse_dtype(dtype.name)


def as_array(value: Any) -> Array:
    """Takes what offers DLPack, the buffer protocol or `__array__`."""
    if isinstance(value, np.ndarray):
        return value
    return np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(value)


def to_tensor(value: Any, role: str) -> _core.Tensor:
    """`role`, such as 'input "x"', starts the message of an error."""
    try:
        array = as_array(value)
        number = dtype_number(array.dtype)
        if number == STRING:
            return _core.Tensor.of_strings(array.shape, array.ravel().tolist())
        if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        return _core.Tensor(array, number)
    except (Error, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{role}: {error}") from None


def to_map(entries: Mapping[Any, Any], key_dtype: int, dtype: int, role: str) -> tuple[_core.Tensor, _core.Tensor]:
    try:
        return _core.to_map(dict(entries), key_dtype, dtype)
    except (Error, OverflowError, TypeError, ValueError) as error:
        raise Error(f"{role}: {error}") from None


def is_destination(array: Any) -> bool:
    return (
        isinstance(array, np.ndarray) and array.flags.carray and array.dtype.isnative and array.dtype.kind not in "OSTU"
    )


def to_destination(array: Any, role: str) -> _core.Tensor:
    if not is_destination(array):
        raise Error(f"{role} must be a writable, C-contiguous NumPy array of numbers")
    return to_tensor(array, role)


def from_tensor(tensor: _core.Tensor) -> Array:
    return tensor.to_array()
