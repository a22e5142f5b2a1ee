"""Translates between ONNX Runtime's names for types and those of NumPy, PyTorch and ONNX."""

import importlib
from typing import Any

import numpy as np
from fractile.onnxruntime._errors import BadValue
from fractile.onnxruntime._session import InferenceSession

# By ONNX's number: its name for the type, and PyTorch's, which is also NumPy's where that has the type.
_TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    8: ("string", None),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    14: ("complex64", "complex64"),
    15: ("complex128", "complex128"),
    16: ("bfloat16", "bfloat16"),
    17: ("float8e4m3fn", "float8_e4m3fn"),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz"),
    19: ("float8e5m2", "float8_e5m2"),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz"),
    21: ("uint4", "uint4"),
    22: ("int4", "int4"),
    23: ("float4e2m1", None),
}
_ONNX_TYPES = {f"tensor({name})": number for number, (name, _) in _TYPES.items()}
_TORCH_NAMES = {f"tensor({name})": torch_name for name, torch_name in _TYPES.values() if torch_name}
_NUMPY_BY_NAME = {name: bool if name == "bool" else getattr(np, name, None) for name in _TORCH_NAMES.values()}
_NUMPY_TYPES = {kind: _NUMPY_BY_NAME[name] for kind, name in _TORCH_NAMES.items()}


def _look_up(table: dict[str, Any], key: str, role: str) -> Any:
    if table.get(key) is None:
        raise BadValue(f"there is no {role} {key}")
    return table[key]


def _torch_type(name: str) -> Any:
    return getattr(importlib.import_module("torch"), name)


def _io_types(session: InferenceSession, translate: Any) -> dict[str, Any]:
    return {argument.name: translate(argument.type) for argument in (*session.get_inputs(), *session.get_outputs())}


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> Any:
        return _look_up({argument.name: argument.type for argument in ort_session.get_inputs()}, name, "input")

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> Any:
        return _look_up({argument.name: argument.type for argument in ort_session.get_outputs()}, name, "output")

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return _look_up(_NUMPY_TYPES, ort_type, "NumPy type for")

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return _torch_type(_look_up(_TORCH_NAMES, ort_type, "PyTorch type for"))

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> Any:
        return _look_up(_ONNX_TYPES, ort_type, "ONNX type for")

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        name = np.dtype(numpy_type).name
        _look_up(_NUMPY_BY_NAME, name, "PyTorch type for")
        return _torch_type(name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> Any:
        return _look_up(_NUMPY_BY_NAME, str(torch_type).removeprefix("torch."), "NumPy type for")

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _io_types(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _io_types(ort_session, TypeHelper.ort_type_to_torch_type)

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _io_types(ort_session, TypeHelper.ort_type_to_onnx_type)
