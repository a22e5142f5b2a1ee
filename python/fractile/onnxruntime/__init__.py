"""ONNX Runtime's Python interface, on Fractile.

Your own code can `import fractile.onnxruntime as ort`. For packages that import `onnxruntime`, call `install()` first.
"""

from fractile.onnxruntime import capi
from fractile.onnxruntime._binding import IOBinding, SessionIOBinding
from fractile.onnxruntime._environment import (
    VERSION,
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtMemoryInfo,
    OrtMemType,
    create_and_register_allocator,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    has_collective_ops,
    library_path,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from fractile.onnxruntime._install import install
from fractile.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from fractile.onnxruntime._runners import ModelMetadata
from fractile.onnxruntime._session import InferenceSession
from fractile.onnxruntime._settings import set_global_thread_pool_sizes, set_seed
from fractile.onnxruntime._values import NodeArg, OrtValue, SparseTensor, copy_tensors

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "SparseTensor",
    "capi",
    "copy_tensors",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "has_collective_ops",
    "install",
    "library_path",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]
__version__ = VERSION
