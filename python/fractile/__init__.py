"""Compiles and runs ONNX and MindIR models."""

import importlib
from types import ModuleType

from fractile import _core
from fractile._compare import compare
from fractile._debugger import Debugger
from fractile._dump import Dump
from fractile._error import Error
from fractile._formats import from_format, to_format
from fractile._generator import Generation, Generator
from fractile._gpu import GpuArray, run_on_gpu
from fractile._session import Session, ValueInfo
from fractile._tune import tune

__all__ = [
    "Debugger",
    "Dump",
    "Error",
    "Generation",
    "Generator",
    "GpuArray",
    "Session",
    "ValueInfo",
    "compare",
    "from_format",
    "isa",
    "run_on_gpu",
    "to_format",
    "tune",
]
__version__ = _core.version()


def isa() -> str:
    """The instruction set that CPU kernels use: "avx512", "avx2", "neon" or "baseline". FRACTILE_ISA caps it."""
    return _core.isa()


def __getattr__(name: str) -> ModuleType:
    # These load on first use, since `backend` needs the onnx package.
    if name in ("backend", "onnxruntime"):
        return importlib.import_module(f"fractile.{name}")
    raise AttributeError(f"module 'fractile' has no attribute {name!r}")
