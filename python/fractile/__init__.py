"""Compiles and runs ONNX models."""

from fractile import _core
from fractile._error import Error
from fractile._session import Session, ValueInfo

__all__ = ["Error", "Session", "ValueInfo", "isa"]
__version__ = _core.version()


def isa() -> str:
    """The instruction set that CPU kernels use: "avx512", "avx2", "neon" or "baseline". FRACTILE_ISA caps it."""
    return _core.isa()
