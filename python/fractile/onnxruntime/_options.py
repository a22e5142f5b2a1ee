"""ONNX Runtime's options for a session and for a run."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from fractile._arrays import Array
from fractile.onnxruntime._environment import check_providers
from fractile.onnxruntime._errors import BadUse
from fractile.onnxruntime._settings import SETTINGS
from fractile.onnxruntime._values import OrtValue

EXTERNAL_DATA_KEY = "session.model_external_initializers_file_folder_path"
SHRINKAGE_KEY = "memory.enable_memory_arena_shrinkage"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise BadUse(f'there is no config entry "{key}"')
    return entries[key]


def _add(initializers: dict[str, Array], name: str, value: OrtValue) -> None:
    if name in initializers:
        raise BadUse(f'initializer "{name}" has already been added')
    initializers[name] = value.numpy()


@dataclass(slots=True, eq=False)
class SessionOptions:
    """Of the fields and config entries, only the thread count and the folder of external data have an effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, Array] = field(default_factory=dict, init=False, repr=False)
    _external_initializers: dict[str, Array] = field(default_factory=dict, init=False, repr=False)
    _extents: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _libraries: list[str] = field(default_factory=list, init=False, repr=False)
    _has_providers: bool = field(default=False, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        """The session shows this extent in its inputs and outputs. Others still run."""
        self._extents[name] = extent

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int) -> None:
        """Has no effect: the dimension stays open."""

    def add_initializer(self, name: str, ortvalue: OrtValue) -> None:
        """Replaces the weight of that name, in each model that has one."""
        _add(self._initializers, name, ortvalue)

    def add_external_initializers(self, names: Sequence[str], ortvalues: Sequence[OrtValue]) -> None:
        """Gives weights whose files of external data need not exist. The model must have each."""
        if len(names) != len(ortvalues):
            raise BadUse(f"there are {len(names)} names but {len(ortvalues)} values")
        for name, value in zip(names, ortvalues, strict=True):
            _add(self._external_initializers, name, value)

    def register_custom_ops_library(self, path: str) -> None:
        """Only the real ONNX Runtime can load it, if a model falls back to that."""
        self._libraries.append(path)

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        check_providers([name], None)
        self._has_providers = True

    def has_providers(self) -> bool:
        return self._has_providers

    def _threads(self) -> int:
        return max(0, self.intra_op_num_threads if self.use_per_session_threads else SETTINGS.global_threads)

    def _warn_of_files(self) -> None:
        for name in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self, name):
                warnings.warn(f"Fractile ignores SessionOptions.{name}, and writes no file", stacklevel=3)


@dataclass(slots=True, eq=False)
class RunOptions:
    """Setting `terminate` ends the runs that were given these options, and refuses more until it is cleared."""

    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    terminate: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)
