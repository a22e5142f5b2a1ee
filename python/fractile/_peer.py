"""The real ONNX Runtime, as the reference of a comparison."""

import importlib
import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
from fractile import _core
from fractile._arrays import to_tensor
from fractile._error import Error

NAME = "onnxruntime"
EXTERNAL_DATA_KEY = "session.model_external_initializers_file_folder_path"


def is_onnxruntime(reference: Any) -> bool:
    """Whether it is ONNX Runtime's name, its module or one of its sessions, or this package's stand-in for those."""
    if isinstance(reference, ModuleType):
        return reference.__name__.endswith(NAME)
    if isinstance(reference, str):
        return reference.lower().replace(" ", "") in (NAME, "ort") and not os.path.exists(reference)
    return hasattr(reference, "_model_path") and hasattr(reference, "get_providers")


def _import_real() -> ModuleType:
    try:
        if getattr(sys.modules.get(NAME), "__name__", NAME) == NAME:
            return importlib.import_module(NAME)
        real: ModuleType = importlib.import_module(f"fractile.{NAME}._install")._import_real()
    except (ImportError, Error) as error:
        raise Error("ONNX Runtime cannot be imported: run `pip install onnxruntime`", "unsupported") from error
    return real


def _to_data(name: str, value: Any) -> "_core.Data":
    role = f'ONNX Runtime\'s "{name}"'
    rows = [value] if isinstance(value, Mapping) else value
    if not isinstance(rows, list):
        return None if value is None else to_tensor(value, role)
    if not rows or not isinstance(rows[0], Mapping):
        return [to_tensor(item, role) for item in rows]
    values = np.array([[*row.values()] for row in rows])
    return to_tensor([*rows[0]], role), to_tensor(values if rows is value else values[0], role)


class OnnxRuntime:
    """`model` is that of the InferenceSession, if the reference is one."""

    def __init__(self, reference: Any) -> None:
        self._real = _import_real()
        self.name = f"ONNX Runtime {self._real.__version__}"
        self._session = reference if isinstance(reference, self._real.InferenceSession) else None
        self.model: str | bytes | None = None
        self.external_data: str | None = None
        if not isinstance(reference, str | ModuleType):
            self.model = reference._model_path or reference._model_bytes
            try:
                self.external_data = reference.get_session_options().get_session_config_entry(EXTERNAL_DATA_KEY)
            except RuntimeError:  # That is how it says that the entry is not set.
                self.external_data = None

    def _open(self, model: bytes, folder: bytes, locations: list[bytes], as_written: bool) -> Any:
        options = self._real.SessionOptions()
        options.log_severity_level = 4
        options.enable_cpu_mem_arena = False
        if as_written:
            options.graph_optimization_level = self._real.GraphOptimizationLevel.ORT_DISABLE_ALL
        if folder:
            options.add_session_config_entry(EXTERNAL_DATA_KEY, os.fsdecode(folder))
        # Given bytes, it cannot know that the model lies where these links lead, as in a Hugging Face cache.
        paths = {os.fsdecode(location): os.path.join(folder, location) for location in locations}
        linked = {name: np.memmap(path, mode="r") for name, path in paths.items() if os.path.islink(path)}
        if linked:
            sizes = [file.size for file in linked.values()]
            options.add_external_initializers_from_files_in_memory([*linked], [*linked.values()], sizes)
        providers = self._session.get_providers() if self._session else ["CPUExecutionProvider"]
        return self._real.InferenceSession(model, options, providers)

    def run(
        self, model: bytes, folder: bytes, locations: list[bytes], inputs: dict[str, Any], as_written: bool
    ) -> "dict[str, _core.Data]":
        try:
            own = None if as_written else self._session
            session = own or self._open(model, folder, locations, as_written)
            values = session.run(None, {name: value for name, value in inputs.items() if value is not None})
        except Exception as error:
            raise Error(f"{self.name} cannot run the model: {error}", "unsupported") from None
        return {
            info.name: _to_data(info.name, value) for info, value in zip(session.get_outputs(), values, strict=True)
        }
