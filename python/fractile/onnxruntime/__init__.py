"""ONNX Runtime's Python interface, on Fractile.

Your own code can `import fractile.onnxruntime as ort`. For packages that import `onnxruntime`, call `install()` first.
"""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from fractile._error import Error
from fractile.onnxruntime import _errors
from fractile.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from fractile.onnxruntime._session import CPU_PROVIDER, InferenceSession, ModelMetadata, NodeArg
from fractile.onnxruntime._values import IOBinding, OrtValue

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

# The release of ONNX Runtime whose interface this follows. Packages compare it with the oldest that they accept.
__version__ = "1.32.0"

_CAPI_MODULES = {
    "onnxruntime_pybind11_state": _errors,
    "_pybind_state": _errors,
    "onnxruntime_inference_collection": sys.modules[__name__],
}
capi = module_from_spec(ModuleSpec("onnxruntime.capi", None, is_package=True))
vars(capi).update(_CAPI_MODULES)


def install() -> None:
    """Makes `import onnxruntime` give this module, in this process. Raises Error if it is too late for that."""
    this = sys.modules[__name__]
    if sys.modules.get("onnxruntime") not in (None, this):
        raise Error("ONNX Runtime is already imported: call install() before importing the packages that use it")
    sys.modules.update({"onnxruntime": this, capi.__name__: capi})
    sys.modules.update({f"{capi.__name__}.{name}": module for name, module in _CAPI_MODULES.items()})


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(severity: int) -> None:
    """Has no effect: Fractile keeps no log."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: Fractile keeps no log."""


def enable_telemetry_events() -> None:
    """Has no effect: Fractile has no telemetry."""


def disable_telemetry_events() -> None:
    """Has no effect: Fractile has no telemetry."""


def preload_dlls(*libraries: Any, **named: Any) -> None:
    """Has no effect: the CPU needs no further libraries."""
