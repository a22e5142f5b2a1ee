"""ONNX Runtime's InferenceSession, over a Session."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from fractile._arrays import Array, is_destination
from fractile._error import Error
from fractile._session import Path, Session, ValueInfo
from fractile.onnxruntime._errors import BadType, BadUse, BadValue, Fail, translated
from fractile.onnxruntime._options import SHRINKAGE_KEY, RunOptions, SessionOptions
from fractile.onnxruntime._values import IOBinding, OrtValue, tensor_type

CPU_PROVIDER = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class NodeArg:
    """An input or output. An open extent is its name or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _describe(info: ValueInfo) -> NodeArg:
    kind = tensor_type(info._dtype)
    kind = f"seq({kind})" if info.is_sequence else kind
    kind = f"optional({kind})" if info.is_optional else kind
    return NodeArg(info.name, kind, [] if info.is_sequence else list(info.shape or ()))


def _check_providers(providers: Providers | None, options: ProviderOptions | None) -> None:
    if providers and options and len(providers) != len(options):
        raise BadValue(f"there are {len(providers)} providers but {len(options)} provider_options")
    for provider in providers or ():
        name = provider[0] if isinstance(provider, tuple) and len(provider) == 2 else provider
        if not isinstance(name, str):
            raise BadValue(f"a provider is a name or a (name, options) pair, not {provider!r}")
        if name != CPU_PROVIDER:
            warnings.warn(f"{name} is not available: Fractile runs the model on the CPU", stacklevel=3)


def _to_input(info: ValueInfo | None, value: Any) -> Any:
    if isinstance(value, OrtValue):
        return value._value
    if info is None or info.is_sequence or not isinstance(value, list):
        return value
    try:
        return np.array(value, info.dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise BadUse(f'input "{info.name}": the list is not an array of {info.dtype}: {error}') from None


class InferenceSession:
    """A compiled model. Any number of threads may run it at once."""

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
        _check_providers(providers, provider_options)
        self._options = sess_options or SessionOptions()
        try:
            self._session = Session(path_or_bytes, **self._options._for_session())
        except Error as error:
            raise translated(error) from None
        self._inputs = {info.name: info for info in self._session._feedable}
        self._required = [info.name for info in self._session.inputs if not info.is_optional]
        self._output_names = [info.name for info in self._session.outputs]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Gives the outputs that are named, or all of them. A Python list takes the type of its input."""
        return self._run(output_names, input_feed, run_options, {})

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None,
        out: Mapping[str, Array],
    ) -> list[Any]:
        if missing := [name for name in self._required if name not in input_feed]:
            raise BadValue(f"the inputs {missing} are missing; {list(input_feed)} were given")
        inputs = {name: _to_input(self._inputs.get(name), value) for name, value in input_feed.items()}
        names = output_names or self._output_names
        options = run_options or RunOptions()
        if options.terminate:
            raise Fail("the run was ended by RunOptions.terminate", "cancelled")
        try:
            outputs = self._session.run(inputs, names, out, is_cancelled=lambda: options.terminate)
        except Error as error:
            raise translated(error) from None
        if options._entries.get(SHRINKAGE_KEY):
            self._session.trim()
        return [outputs[name] for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(output) for output in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding._destinations:
            raise BadUse("no output is bound")
        buffers = {name: value.numpy() for name, value in iobinding._destinations.items() if value is not None}
        # The others, such as an unaligned buffer, get a copy.
        out = {name: array for name, array in buffers.items() if is_destination(array)}
        iobinding._receive(self._run(list(iobinding._destinations), iobinding._inputs, run_options, out))

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(info) for info in self._session.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(info) for info in self._session.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_describe(info) for info in self._session.overridable_inputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._session._session.model_info())

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU_PROVIDER: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        _check_providers(providers, provider_options)

    def enable_fallback(self) -> None:
        """Has no effect: there is one provider."""

    def disable_fallback(self) -> None:
        """Has no effect: there is one provider."""

    def end_profiling(self) -> str:
        """The name of the profile, which is empty because none is written."""
        return ""
