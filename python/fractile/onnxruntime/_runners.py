"""What runs the model of an InferenceSession: Fractile, or the real ONNX Runtime if Fractile refuses it."""

import os
import pathlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from types import ModuleType
from typing import Any

import numpy as np
from fractile import _core
from fractile._arrays import to_tensor
from fractile._error import Error
from fractile._session import Session, ValueInfo, to_data
from fractile.onnxruntime._environment import CPU_PROVIDER
from fractile.onnxruntime._errors import BadUse, adopted, translated
from fractile.onnxruntime._options import EXTERNAL_DATA_KEY, SHRINKAGE_KEY, RunOptions, SessionOptions
from fractile.onnxruntime._settings import SETTINGS
from fractile.onnxruntime._values import NodeArg, fill_buffer, tensor_type, unwrapped

# Where a run writes outputs, by name. It gives only those that it is also asked for.
Destinations = Mapping[str, _core.Tensor] | None


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def _describe(info: ValueInfo, extents: Mapping[Any, int]) -> NodeArg:
    kind = tensor_type(info._dtype)
    kind = f"map({_core.dtype_name(info._key_dtype)},{kind})" if info._key_dtype else kind
    kind = f"seq({kind})" if info.is_sequence else kind
    kind = f"optional({kind})" if info.is_optional else kind
    shape = () if info.is_sequence else info.shape or ()
    return NodeArg(info.name, kind, tuple(extents.get(extent, extent) for extent in shape))


def _with_initializers(model: str | bytes, options: SessionOptions) -> bytes:
    try:
        contents = model if isinstance(model, bytes) else pathlib.Path(model).read_bytes()
    except OSError as error:
        raise Error(str(error), "io") from None
    for arrays, must_exist in ((options._external_initializers, True), (options._initializers, False)):
        if arrays:
            tensors = {name: to_tensor(array, f'initializer "{name}"') for name, array in arrays.items()}
            contents = _core.replace_initializers(contents, tensors, must_exist)
    return contents


def _to_input(info: ValueInfo, value: Any) -> Any:
    value = unwrapped(value)
    if info.is_sequence:
        return value
    if info._key_dtype:
        return value[0] if isinstance(value, list) and len(value) == 1 else value
    if isinstance(value, list):
        try:
            value = np.array(value, info.dtype)
        except (OverflowError, TypeError, ValueError) as error:
            raise BadUse(f'input "{info.name}": the list is not an array of {info.dtype}: {error}') from None
    # ONNX Runtime does not check the shape of a scalar, and programs often give it the shape [1].
    return value.reshape(()) if info.shape == () and isinstance(value, np.ndarray) and value.size == 1 else value


class FractileRunner:
    def __init__(self, model: str | bytes, options: SessionOptions) -> None:
        folder = options._entries.get(EXTERNAL_DATA_KEY)
        try:
            if options._initializers or options._external_initializers:
                if isinstance(model, str):
                    folder = folder or os.path.dirname(os.path.abspath(model))
                model = _with_initializers(model, options)
            self._session = session = Session(
                model,
                threads=options._threads(),
                precision=SETTINGS.precision,
                external_data=folder,
                seed=SETTINGS.seed,
            )
        except Error as error:
            raise translated(error) from None
        self.inputs, self.outputs, self.initializers = (
            [_describe(info, options._extents) for info in infos]
            for infos in (session.inputs, session.outputs, session.overridable_inputs)
        )
        self.metadata = ModelMetadata(*session._session.model_info())

    def _convert(self, position: int, value: Any) -> "_core.Data":
        info = self._session._feedable[position]
        return to_data(info, _to_input(info, value))

    def run(
        self, names: Sequence[str], feed: Mapping[str, Any], options: RunOptions | None, out: Destinations
    ) -> list[Any]:
        try:
            outputs = self._session._run(
                feed, self._convert, names, out, None, False, (lambda: options.terminate) if options else None
            )
        except BadUse:
            raise
        except Error as error:
            raise translated(error) from None
        if options and options._entries.get(SHRINKAGE_KEY):
            self._session.trim()
        return outputs


class FallbackRunner:
    def __init__(self, real: ModuleType, model: str | bytes, options: SessionOptions) -> None:
        self._real = real
        try:
            self._session = session = real.InferenceSession(model, self._real_options(options), [CPU_PROVIDER])
        except Exception as error:
            raise adopted(error) from error
        self.inputs, self.outputs, self.initializers = (
            [NodeArg(argument.name, argument.type, tuple(argument.shape)) for argument in arguments]
            for arguments in (session.get_inputs(), session.get_outputs(), session.get_overridable_initializers())
        )
        self.metadata = ModelMetadata(
            *(getattr(session.get_modelmeta(), field.name) for field in fields(ModelMetadata))
        )

    def _real_options(self, options: SessionOptions) -> Any:
        real = self._real.SessionOptions()
        for name in (field.name for field in fields(options)):
            if not name.startswith("_") and hasattr(real, name):
                setattr(real, name, type(getattr(real, name))(getattr(options, name)))
        real.use_per_session_threads, real.intra_op_num_threads = True, options._threads()
        for key, value in options._entries.items():
            real.add_session_config_entry(key, value)
        for name, extent in options._extents.items():
            real.add_free_dimension_override_by_name(name, extent)
        for library in options._libraries:
            real.register_custom_ops_library(library)
        # ONNX Runtime does not keep these alive.
        shared, external = self._weights = [
            {name: self._real.OrtValue.ortvalue_from_numpy(array) for name, array in arrays.items()}
            for arrays in (options._initializers, options._external_initializers)
        ]
        for name, weight in shared.items():
            real.add_initializer(name, weight)
        if external:
            real.add_external_initializers(list(external), list(external.values()))
        return real

    def run(
        self, names: Sequence[str], feed: Mapping[str, Any], options: RunOptions | None, out: Destinations
    ) -> list[Any]:
        buffers = out or {}
        try:
            outputs = self._session.run([*names, *buffers], {name: unwrapped(value) for name, value in feed.items()})
        except Exception as error:
            raise adopted(error) from error
        for (name, buffer), output in zip(buffers.items(), outputs[len(names) :], strict=True):
            fill_buffer(buffer.to_array(), output, name)
        return list(outputs[: len(names)])
