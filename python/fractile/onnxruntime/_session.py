"""ONNX Runtime's InferenceSession."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from fractile._error import Error
from fractile._session import Path
from fractile.onnxruntime._binding import IOBinding, SessionIOBinding
from fractile.onnxruntime._environment import (
    CPU_MEMORY,
    CPU_PROVIDER,
    OrtMemoryInfo,
    ProviderOptions,
    Providers,
    check_providers,
)
from fractile.onnxruntime._errors import BadType, BadValue, Fail
from fractile.onnxruntime._options import RunOptions, SessionOptions
from fractile.onnxruntime._runners import Destinations, FallbackRunner, FractileRunner, ModelMetadata
from fractile.onnxruntime._settings import SETTINGS
from fractile.onnxruntime._values import NodeArg, OrtValue


@cache
def _workers(process_id: int) -> ThreadPoolExecutor:
    """One pool for each process, since a fork has none of its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="fractile-run-async")


class InferenceSession:
    """A compiled model. Any number of threads may run it at once.

    Packages read the private attributes of ONNX Runtime's class, such as `_model_path`, so those have its names.
    """

    def __init__(
        self,
        path_or_bytes: Path | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **ignored: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise BadType(f"a model is a path or bytes, not {type(path_or_bytes).__name__}")
        check_providers(providers, provider_options)
        model = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        self._model_path = model if isinstance(model, str) else None
        self._model_bytes = model if isinstance(model, bytes) else None
        self._sess_options = sess_options or SessionOptions()
        self._providers = [CPU_PROVIDER]
        self._provider_options: dict[str, dict[str, str]] = {CPU_PROVIDER: {}}
        self._runner: FractileRunner | FallbackRunner
        try:
            self._runner = FractileRunner(model, self._sess_options)
            self._sess_options._warn_of_files()
        except Error as error:
            if not SETTINGS.fallback or error.kind not in ("unsupported", "invalid_model"):
                raise
            self._fall_back(error)
        self._inputs_meta, self._outputs_meta = self._runner.inputs, self._runner.outputs
        self._overridable_initializers, self._model_meta = self._runner.initializers, self._runner.metadata
        self._input_names = {argument.name for argument in (*self._inputs_meta, *self._overridable_initializers)}
        self._required = {argument.name for argument in self._inputs_meta if not argument.type.startswith("optional")}
        self._output_names = [argument.name for argument in self._outputs_meta]
        self._output_types = {argument.name: argument.type for argument in self._outputs_meta}

    def _fall_back(self, refusal: Error) -> None:
        assert SETTINGS.fallback
        self._runner = FallbackRunner(
            SETTINGS.fallback, self._model_path or self._model_bytes or b"", self._sess_options
        )
        warnings.warn(f"ONNX Runtime runs this model, because Fractile refused it: {refusal}", stacklevel=3)

    @property
    def _sess(self) -> "InferenceSession":
        """ONNX Runtime's class wraps a native one, which programs reach for. Here one class is both."""
        return self

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Gives the outputs that are named, or all of them. A Python list takes the type of its input."""
        return self._run(output_names, input_feed, run_options, None)

    def _require_inputs(self, feed: Mapping[str, Any]) -> None:
        if not feed.keys() >= self._required:
            raise BadValue(f"the inputs {sorted(self._required.difference(feed))} are missing; {list(feed)} were given")

    def _run(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, Any],
        options: RunOptions | None,
        out: Destinations,
    ) -> list[Any]:
        self._require_inputs(feed)
        if isinstance(names, str):
            raise BadType(f'the outputs are a list of names, not the string "{names}"')
        if options and options.terminate:
            raise Fail("the run was ended by RunOptions.terminate", "cancelled")
        runner = self._runner
        try:
            return runner.run(names or (() if out else self._output_names), feed, options, out)
        except Error as error:
            # Some refusals wait for a shape. By then a run with bound buffers may have overwritten its inputs.
            if not SETTINGS.fallback or error.kind != "unsupported" or out or isinstance(runner, FallbackRunner):
                raise
            self._fall_back(error)
        return self._run(names, feed, options, out)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread calls `callback(outputs, user_data, error)`; `error` is empty on success."""
        self._require_inputs(input_feed)
        names, feed = list(output_names or ()), dict(input_feed)

        def work() -> None:
            try:
                outputs, message = self._run(names, feed, run_options, None), ""
            except Exception as error:
                outputs, message = [], str(error)
            try:
                callback(outputs, user_data, message)
            except Exception as error:
                sys.excepthook(type(error), error, error.__traceback__)  # The pool would keep it in an unread future.

        _workers(os.getpid()).submit(work)

    def _to_value(self, name: str, output: Any) -> OrtValue:
        return OrtValue(output, declared_type=self._output_types.get(name, ""))

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        outputs = self._run(output_names, input_dict_ort_values, run_options, None)
        return list(map(self._to_value, output_names or self._output_names, outputs))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding | SessionIOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise BadValue("the binding belongs to another session")
        iobinding._run(run_options)

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type)

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable_initializers)

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [CPU_MEMORY] * len(self._inputs_meta)

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [CPU_MEMORY] * len(self._outputs_meta)

    def get_modelmeta(self) -> ModelMetadata:
        return self._model_meta

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        check_providers(providers, provider_options)

    def enable_fallback(self) -> None:
        """Has no effect: there is one provider."""

    def disable_fallback(self) -> None:
        """Has no effect: there is one provider."""

    def end_profiling(self) -> str:
        """The name of the profile, which is empty unless the real ONNX Runtime wrote one."""
        return str(self._runner._session.end_profiling()) if isinstance(self._runner, FallbackRunner) else ""
