"""What ONNX Runtime tells of itself, its devices and its allocators. Fractile has one of each."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from fractile import _core
from fractile.onnxruntime._errors import BadUse, BadValue

# The release of ONNX Runtime whose interface this follows. Packages compare it with the oldest that they accept.
VERSION = "1.32.0"
CPU_PROVIDER = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]


def library_path() -> str:
    """The drop-in libonnxruntime.so. It also works as a copy, and from a symbolic link."""
    return os.path.join(os.path.dirname(__file__), "capi", "libonnxruntime.so")


def check_providers(providers: Providers | None, options: ProviderOptions | None) -> None:
    if providers and options and len(providers) != len(options):
        raise BadValue(f"there are {len(providers)} providers but {len(options)} provider_options")
    for provider in [providers] if isinstance(providers, str) else providers or ():
        name = provider[0] if isinstance(provider, tuple) and len(provider) == 2 else provider
        if not isinstance(name, str):
            raise BadValue(f"a provider is a name or a (name, options) pair, not {provider!r}")
        if name != CPU_PROVIDER:
            warnings.warn(f"{name} is not available: Fractile runs the model on the CPU", stacklevel=3)


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise BadUse(f'the device must be "cpu", not "{device_type}"', "unsupported")


class OrtDevice:
    """The CPU. Any other device is refused."""

    def __init__(self, device_type: int = 0, memory_type: int = 0, *ids: int) -> None:
        if device_type != self.cpu():
            raise BadUse(f"the device must be the CPU, not one of type {device_type}", "unsupported")

    @classmethod
    def make(cls, ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        require_cpu(ort_device_name)
        return cls()

    @staticmethod
    def cpu() -> int:
        return 0

    @staticmethod
    def default_memory() -> int:
        return 0

    def device_type(self) -> int:
        return self.cpu()

    def device_id(self) -> int:
        return 0

    def _get_c_device(self) -> "OrtDevice":
        return self


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType

    def __post_init__(self) -> None:
        require_cpu(self.name)


CPU_MEMORY = OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)


class OrtArenaCfg:
    """Has no effect: each of Fractile's arenas has the size that its run needs."""

    def __init__(self, *settings: Any) -> None: ...


def create_and_register_allocator(memory_info: OrtMemoryInfo, arena: OrtArenaCfg | None) -> None:
    """Has no effect: each session has its own arenas."""


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return get_available_providers()


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return VERSION


def get_build_info() -> str:
    return f"Fractile {_core.version()}, with the interface of ONNX Runtime {VERSION}"


def has_collective_ops() -> bool:
    return False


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
