"""Passes arrays to and from the library, without a copy where their memory allows."""

import importlib
from functools import cache
from typing import Any

import numpy as np
from fractile import _core
from fractile._error import Error
from numpy.typing import NDArray

Array = NDArray[Any]


@cache
def numpy_dtype(number: int) -> np.dtype[Any]:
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
    return _core.parse_dtype(dtype.name)


def as_array(value: Any) -> Array:
    """Takes what offers DLPack, the buffer protocol or `__array__`."""
    if isinstance(value, np.ndarray):
        return value
    return np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(value)


def to_tensor(value: Any, role: str) -> _core.Tensor:
    """`role`, such as 'input "x"', starts the message of an error."""
    try:
        array = as_array(value)
        if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        return _core.Tensor(array, dtype_number(array.dtype))
    except (Error, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{role}: {error}") from None


def is_destination(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.flags.carray and array.dtype.isnative


def to_destination(array: Any, role: str) -> _core.Tensor:
    if not is_destination(array):
        raise Error(f"{role} must be a writable, C-contiguous NumPy array")
    return to_tensor(array, role)


def from_tensor(tensor: _core.Tensor) -> Array:
    return np.ndarray(tensor.shape, numpy_dtype(tensor.dtype), memoryview(tensor))


def from_data(data: "_core.Data") -> Any:
    if isinstance(data, list):
        return [from_tensor(tensor) for tensor in data]
    return None if data is None else from_tensor(data)
