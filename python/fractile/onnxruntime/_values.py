"""ONNX Runtime's OrtValue and IOBinding, over arrays in host memory."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from fractile import _core
from fractile._arrays import Array, dtype_number, numpy_dtype
from fractile.onnxruntime._errors import BadUse, InvalidArgument

_ONNX_NAMES = {"float32": "float", "float64": "double", "float4_e2m1fn": "float4e2m1", "float8_e8m0fnu": "float8e8m0"}


def tensor_type(number: int) -> str:
    name = _core.dtype_name(number)
    return f"tensor({_ONNX_NAMES.get(name, name.replace('_', ''))})"


def _dtype(element_type: Any) -> np.dtype[Any]:
    """Takes a NumPy type or ONNX's number for one."""
    return numpy_dtype(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise BadUse(f'the device must be "cpu", not "{device_type}"', "unsupported")


def _array_at(address: int, shape: Sequence[int], element_type: Any) -> Array:
    dtype = _dtype(element_type)
    memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


def _copy(source: Array, destination: Array, role: str) -> None:
    if (source.dtype, source.shape) != (destination.dtype, destination.shape):
        held, given = (f"{array.dtype}{list(array.shape)}" for array in (destination, source))
        raise InvalidArgument(f"{role} holds {held}, and cannot take {given}")
    np.copyto(destination, source)


class OrtValue:
    """An array, a sequence or an absent optional. It shares the memory of the array that it was made from."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        _require_cpu(device_type)
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    def numpy(self) -> Array:
        if not isinstance(self._value, np.ndarray):
            raise BadUse("this OrtValue is not a tensor")
        return self._value

    def update_inplace(self, data: "Array | OrtValue") -> None:
        _copy(data.numpy() if isinstance(data, OrtValue) else data, self.numpy(), "the OrtValue")

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        return dtype_number(self.numpy().dtype)

    def data_type(self) -> str:
        return tensor_type(self.element_type())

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
        return isinstance(self._value, list)

    def is_sparse_tensor(self) -> bool:
        return False


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. Memory that is given by its address must outlive the runs."""

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, OrtValue] = {}
        self._destinations: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self._inputs[name] = OrtValue(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        _require_cpu(device_type)
        self.bind_cpu_input(name, _array_at(buffer_ptr, shape, element_type))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._destinations[name] = self._results[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output."""
        _require_cpu(device_type)
        if buffer_ptr is None:
            self._destinations[name], self._results[name] = None, OrtValue(None)
        elif element_type is None or shape is None:
            raise BadUse(f'output "{name}": buffer_ptr needs element_type and shape')
        else:
            self.bind_ortvalue_output(name, OrtValue(_array_at(buffer_ptr, shape, element_type)))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results.values())

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [value.numpy().copy() for value in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Host memory is always up to date."""

    def synchronize_outputs(self) -> None:
        """Host memory is always up to date."""

    def _receive(self, outputs: list[Any]) -> None:
        for (name, destination), output in zip(self._destinations.items(), outputs, strict=True):
            if destination is None:
                self._results[name] = OrtValue(output)
            elif output is not destination.numpy():
                _copy(output, destination.numpy(), f'the buffer of output "{name}"')
