"""ONNX Runtime's OrtValue and NodeArg, and its names for types."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from fractile import _core
from fractile._arrays import Array, dtype_number, numpy_dtype
from fractile._error import Error
from fractile.onnxruntime._environment import OrtMemoryInfo, require_cpu
from fractile.onnxruntime._errors import BadBinding, BadType, BadUse

_ONNX_NAMES = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}
_DLPACK_CPU = (1, 0)


def element_name(number: int) -> str:
    name = _core.dtype_name(number)
    return _ONNX_NAMES.get(name, name.replace("_", ""))


def tensor_type(number: int) -> str:
    return f"tensor({element_name(number)})"


@dataclass(frozen=True, repr=False)
class NodeArg:
    """An input or output."""

    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        """An open extent is its name or None. The list is the caller's to change."""
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def _dtype(element_type: Any) -> np.dtype[Any]:
    """Takes a NumPy type or ONNX's number for one."""
    return numpy_dtype(element_type) if isinstance(element_type, int) else np.dtype(element_type)


@cache
def _dtype_number(element_type: Any) -> int:
    return dtype_number(_dtype(element_type))


def tensor_at(address: int, shape: Sequence[int], element_type: Any, owner: Array | None = None) -> _core.Tensor:
    """The tensor keeps `owner` alive."""
    try:
        return _core.Tensor.at(address, shape, _dtype_number(element_type), owner)
    except (Error, TypeError, ValueError):
        raise BadUse(f"there can be no tensor of {_dtype(element_type)}{list(shape)} at address {address}") from None


def unwrapped(value: Any) -> Any:
    """What an OrtValue holds, or the array of memory that is bound by its address."""
    if isinstance(value, _core.Tensor):
        return value.to_array()
    return value._value if isinstance(value, OrtValue) else value


@dataclass
class _Capsule:
    """NumPy takes a DLPack capsule only from an object that offers one."""

    capsule: object

    def __dlpack__(self, **requests: Any) -> object:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU


def copy_into(destination: Array, source: Array, role: str) -> None:
    if (source.dtype, source.size) != (destination.dtype, destination.size):
        held, given = (f"{array.dtype}{list(array.shape)}" for array in (destination, source))
        raise BadBinding(f"{role} holds {held}, and cannot take {given}")
    np.copyto(destination, source.reshape(destination.shape))


def fill_buffer(buffer: Array, output: Array, name: str) -> None:
    """The shapes [] and [1] stand for each other."""
    if output.size != 1 and output.shape != buffer.shape:
        raise BadBinding(f'output "{name}" has the shape {output.shape}, and its buffer {buffer.shape}')
    copy_into(buffer, output, f'the buffer of output "{name}"')


class OrtValue:
    """An array, a sequence, a map or an absent optional. It shares the memory of the array that it was made from."""

    def __init__(self, ortvalue: Any, numpy_obj: Array | None = None, *, declared_type: str = "") -> None:
        self._value: Any = unwrapped(ortvalue)
        self._declared_type = declared_type

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: Any = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        if isinstance(device_type, str):
            require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, onnx_element_type: int) -> "OrtValue":
        """Takes the bits of `data` as elements of another type of the same size."""
        dtype = numpy_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize or dtype.hasobject:
            raise BadUse(f"the bits of {data.dtype} cannot be taken as {element_name(onnx_element_type)}")
        return cls(np.asarray(data, order="C").view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: Any = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, is_bool_tensor: bool = False) -> "OrtValue":
        """Shares the memory of a DLPack capsule, or of a tensor that offers one."""
        offer: Any = data if hasattr(data, "__dlpack__") else _Capsule(data)
        try:
            array = np.from_dlpack(offer)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise BadUse(f"it is not a DLPack tensor that NumPy can read: {error}") from None
        if not array.flags.c_contiguous:
            raise BadUse("a DLPack tensor must be contiguous")
        # NumPy takes an unversioned capsule as read-only, but it may be bound as an output.
        return cls(tensor_at(array.ctypes.data, array.shape, np.bool_ if is_bool_tensor else array.dtype, array))

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise BadUse("this OrtValue is not a tensor")
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.numpy(), dtype) if copy is None else np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **requests: Any) -> Any:
        return self.numpy().__dlpack__(**requests)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        if not isinstance(data, np.ndarray | OrtValue):
            raise BadType(f"the data must be an array or an OrtValue, not {type(data).__name__}")
        copy_into(self.numpy(), np.asarray(data), "the OrtValue")

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        return dtype_number(self.numpy().dtype)

    def data_type(self) -> str:
        return tensor_type(self.element_type()) if self.is_tensor() else self._declared_type

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and "map(" not in self._declared_type

    def is_sparse_tensor(self) -> bool:
        return False

    # ONNX Runtime's class wraps a native one, which programs reach for. Here one class is both.
    def _get_c_value(self) -> "OrtValue":
        return self

    _ortvalue = property(_get_c_value)


class SparseTensor:
    """Programs name this class in type checks. No run gives one, and none can be made."""

    def __init__(self, *arguments: Any) -> None:
        raise BadUse("sparse inputs and outputs are not supported", "unsupported")


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    if len(src) != len(dst):
        raise BadUse(f"there are {len(src)} sources but {len(dst)} destinations")
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
