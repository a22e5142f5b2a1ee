"""ONNX Runtime's options for a session and for a run."""

import warnings
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from fractile.onnxruntime._errors import BadUse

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


@dataclass(slots=True, eq=False)
class SessionOptions:
    """Only the thread count and the folder of external data have an effect. The rest can be set and read."""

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

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        """Has no effect: the dimension stays open."""

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int) -> None:
        """Has no effect: the dimension stays open."""

    def _for_session(self) -> dict[str, Any]:
        for name in ("enable_profiling", "optimized_model_filepath"):
            if getattr(self, name):
                warnings.warn(f"Fractile ignores SessionOptions.{name}, and writes no file", stacklevel=3)
        threads = self.intra_op_num_threads
        return {"threads": threads if threads > 0 else None, "external_data": self._entries.get(EXTERNAL_DATA_KEY)}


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
