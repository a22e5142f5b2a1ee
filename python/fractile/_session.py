"""A compiled model."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, overload

import numpy as np
from fractile import _core
from fractile._arrays import Array, numpy_dtype, to_destination, to_map, to_tensor
from fractile._dump import Dump
from fractile._error import Error

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class ValueInfo:
    """An input or output. An open extent is its name or None, and the shape is None if even the rank is open.

    The dtype of strings is `object`. A map or a sequence of maps has a `key_dtype`, and `dtype` is that of its values.
    """

    name: str
    _dtype: int
    shape: tuple[int | str | None, ...] | None
    is_sequence: bool
    is_optional: bool
    _key_dtype: int = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._dtype)

    @property
    def key_dtype(self) -> np.dtype[Any] | None:
        return numpy_dtype(self._key_dtype) if self._key_dtype else None

    def __repr__(self) -> str:
        return f"ValueInfo(name={self.name!r}, dtype={_core.dtype_name(self._dtype)}, shape={self.shape})"


def session_options(**given: Any) -> _core.SessionOptions:
    options = _core.SessionOptions()
    for name, value in given.items():
        try:
            if value is not None:
                setattr(options, name, _plain(value))
        except TypeError:
            raise Error(f"{name} cannot be {value!r}") from None
    return options


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def to_data(info: ValueInfo, value: Any) -> "_core.Data":
    role = f'input "{info.name}"'
    if info._key_dtype and isinstance(value, Mapping):
        return to_map(value, info._key_dtype, info._dtype, role)
    if info.is_sequence and isinstance(value, list | tuple):
        return [to_tensor(item, role) for item in value]
    return None if value is None else to_tensor(value, role)


def _unknown(kind: str, name: str, known: Sequence[ValueInfo]) -> Error:
    names = ", ".join(f'"{info.name}"' for info in known) or "none"
    return Error(f'there is no {kind} "{name}"; the model has {names}')


class Session:
    """A compiled model or plan. Any number of threads may run it at once.

    Args:
        model: the path or the bytes of an .onnx, .mindir or .plan file.
        target: "cpu" (the default), "generic", "ascend-sim" or "cuda".
        threads: by default, all that the process may use.
        precision: "fp32" (the default), "bf16", "int16", "int8", "int7", "int4", "fp16", or a recipe or its path.
        shapes: the input shapes that kernels are chosen for. Others still run.
        plugins: shared libraries that add operators and kernels.
        fuse: without fusion, each of the model's tensors exists in a run.
        external_data: the folder of the model's external data, if not that of its file.
        seed: of random operators.
        map_weights: read weights where they lie in the files, so that processes share them. The files must then not be
            written to while the session lives.
        verify: with map_weights, check the checksums of a plan's weights. Without it they are always checked.
        precision_mode: for "ascend-sim", as are the next three: "force_fp16" (the default), "allow_fp32_to_fp16",
            "allow_mix_precision", "force_fp32" or "must_keep_origin_dtype".
        overflow_mode: "inf" (the default) or "saturate".
        keep_dtype: names of nodes, or "OpType::" and a type, that are never narrowed.
        streams: for independent branches.
    """

    def __init__(
        self,
        model: Path | bytes,
        *,
        target: str | None = None,
        threads: int | None = None,
        precision: Path | Mapping[str, Any] | None = None,
        shapes: Mapping[str, Sequence[int]] | None = None,
        plugins: Sequence[Path] = (),
        fuse: bool = True,
        external_data: Path | None = None,
        seed: int | None = None,
        map_weights: bool = False,
        verify: bool = False,
        precision_mode: str | None = None,
        overflow_mode: str | None = None,
        keep_dtype: Sequence[str] = (),
        streams: int | None = None,
    ) -> None:
        self._unsaved_options: dict[str, Any] = {"threads": threads, "plugins": plugins, "seed": seed}
        options = session_options(
            target=target,
            precision=json.dumps(dict(precision)) if isinstance(precision, Mapping) else precision,
            shapes=shapes,
            fuse=fuse,
            external_data=external_data,
            map_weights=map_weights,
            verify=verify,
            precision_mode=precision_mode,
            overflow_mode=overflow_mode,
            keep_dtype=keep_dtype,
            streams=streams,
            **self._unsaved_options,
        )
        if isinstance(model, bytes | bytearray | memoryview):
            self._session = _core.Session.open_bytes(bytes(model), options)
        elif isinstance(model, str | os.PathLike):
            self._session = _core.Session.open_file(os.fsencode(model), options)
        else:
            raise Error(f"a model is a path or bytes, not {type(model).__name__}")
        self.inputs = [ValueInfo(*fields) for fields in self._session.inputs()]
        self.overridable_inputs = [ValueInfo(*fields) for fields in self._session.overridable_inputs()]
        self.outputs = [ValueInfo(*fields) for fields in self._session.outputs()]
        self._feedable = [*self.inputs, *self.overridable_inputs]
        self._input_names = [info.name for info in self._feedable]
        self._known_inputs = set(self._input_names)
        self._output_names = [info.name for info in self.outputs]
        self._output_positions = {info.name: position for position, info in enumerate(self.outputs)}
        self._all_positions = self._positions(self._output_names)
        for notice in self._session.notices():
            warnings.warn(notice, stacklevel=2)

    def _in_order(self, inputs: Mapping[str, Any]) -> list[Any]:
        # A check for the abstract class alone would take a tenth of a small model's run.
        if not isinstance(inputs, (dict, Mapping)):
            raise Error(f"the inputs must be a dict by name, not {type(inputs).__name__}")
        if not self._known_inputs.issuperset(inputs):
            raise _unknown("input", next(name for name in inputs if name not in self._known_inputs), self.inputs)
        return [*map(inputs.get, self._input_names)]

    def _convert(self, position: int, value: Any) -> "_core.Data":
        return to_data(self._feedable[position], value)

    def _arguments(self, inputs: Mapping[str, Any]) -> "list[_core.Data]":
        return list(map(to_data, self._feedable, self._in_order(inputs)))

    def _positions(self, names: Iterable[str]) -> list[int]:
        try:
            return [*map(self._output_positions.__getitem__, names)]
        except KeyError as error:
            raise _unknown("output", error.args[0], self.outputs) from None

    def run(
        self,
        inputs: Mapping[str, Any],
        outputs: Sequence[str] | None = None,
        out: Mapping[str, Array] | None = None,
        *,
        dump: Dump | Path | None = None,
        check_overflow: bool = False,
        is_cancelled: Callable[[], bool] | None = None,
    ) -> dict[str, Any]:
        """Gives the outputs by name, in the model's order. A sequence is a list, and an absent optional is None.

        Strings come as an array of str, bytes or objects, and go as an array of objects. A map is a dict.

        Args:
            inputs: arrays by name. A contiguous one is not copied, and none is written unless it is also in `out`.
            outputs: the names of those to give, if not all.
            out: arrays to write outputs into, by name. A cache that is also an input is updated in place.
            dump: where to write each node's outputs.
            check_overflow: raise Error at the first node that makes a NaN or Inf, unless that only masks a softmax.
            is_cancelled: is asked every 0.1 s, between kernels. True raises Error.
        """
        names = self._output_names if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs)
        folder = None if dump is None else (dump if isinstance(dump, Dump) else Dump(dump))._dump
        if out is not None and not isinstance(out, Mapping):
            raise Error(f"out must be a dict by name, not {type(out).__name__}")
        tensors = {name: to_destination(array, f'out["{name}"]') for name, array in out.items()} if out else None
        results = self._run(inputs, self._convert, names, tensors, folder, bool(check_overflow), is_cancelled)
        if out:
            results = [*map(out.get, names, results)]
        return dict(zip(names, results))  # noqa: B905  A keyword would slow a small model's run by a tenth.

    def _run(
        self,
        inputs: Mapping[str, Any],
        convert: "Callable[[int, Any], _core.Data]",
        names: Sequence[str],
        out: Mapping[str, _core.Tensor] | None,
        dump: _core.Dump | None,
        check_overflow: bool,
        is_cancelled: Callable[[], bool] | None,
    ) -> list[Any]:
        """`convert` is called with the position of each input that the library cannot take as it is."""
        values = self._in_order(inputs)
        wanted = self._all_positions if names == self._output_names else self._positions(names)
        destinations: list[_core.Tensor | None] = []
        if out:
            destinations = [None] * len(self.outputs)
            for position, tensor in zip(self._positions(out), out.values(), strict=True):
                destinations[position] = tensor
        return self._session.run(values, convert, destinations, wanted, dump, check_overflow, is_cancelled)

    def cancel(self) -> None:
        """Ends the runs in progress on other threads, which raise Error."""
        self._session.cancel()

    @overload
    def explain(self, format: Literal["text", "html"] = "text") -> str: ...
    @overload
    def explain(self, format: Literal["json"]) -> dict[str, Any]: ...
    def explain(self, format: str = "text") -> Any:
        """Each node's kernel, layouts and dtypes, and why they won: as text, as a page, or as parsed JSON."""
        format = format.lower()
        if format not in ("text", "html", "json"):
            raise Error(f'unknown format "{format}"; expected text, html or json')
        report = self._session.explain()
        return json.loads(report.json) if format == "json" else getattr(report, format)

    def save(self, path: Path) -> None:
        """Writes a plan file."""
        self._session.save(os.fsencode(path))

    def trim(self) -> None:
        """Frees the memory that is kept for later runs."""
        self._session.trim()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model and the options, and is compiled for the CPU that loads it."""
        return partial(type(self), **self._unsaved_options), (self._session.serialize(),)


Model = Session | Path | bytes


def as_session(model: Model, options: Mapping[str, Any]) -> Session:
    if not isinstance(model, Session):
        return Session(model, **options)
    if options:
        raise Error(f"{', '.join(options)} cannot be changed in a Session: give the model instead")
    return model
