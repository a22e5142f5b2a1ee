"""What `fractile compare` does, as a function."""

import os
from collections.abc import Mapping
from typing import Any

from fractile import _core
from fractile._error import Error
from fractile._peer import OnnxRuntime, is_onnxruntime
from fractile._session import Model, Session, ValueInfo, as_session, to_data
from fractile._tools import Report


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _sort_arguments(given: list[Any]) -> tuple[Mapping[str, Any] | None, Any]:
    """The inputs and the reference, which may come in either order."""
    inputs = [each for each in given if isinstance(each, Mapping)]
    references = [each for each in given if each is not None and not isinstance(each, Mapping)]
    if len(inputs) > 1 or len(references) > 1:
        raise Error("compare takes a model, one dict of inputs by name, and at most one reference")
    return next(iter(inputs), None), next(iter(references), None)


def _arrays(inputs: Mapping[str, Any], sessions: list[Session]) -> "dict[str, _core.Data]":
    infos: dict[str, ValueInfo] = {info.name: info for session in sessions for info in session._feedable}
    for name in inputs:
        if name not in infos:
            raise Error(f'neither model has an input "{name}"; they take {", ".join(map(repr, infos)) or "none"}')
    return {name: to_data(infos[name], value) for name, value in inputs.items()}


def compare(
    model: Model,
    *arguments: Any,
    inputs: Mapping[str, Any] | None = None,
    against: Any = None,
    max_error: float = 0.01,
    passes: bool = False,
    metrics: bool = False,
    **options: Any,
) -> Report:
    """Measures each tensor's error, and names the node to blame if that of the outputs is past `max_error`.

        compare(model, inputs, precision="fp16")        # against its own float32 run
        compare(quantised, original, inputs)            # against another model
        compare(model, inputs, against="onnxruntime")
        compare(dump, reference_dump)                   # two dumps, Fractile's or MindSpore's

    Args:
        model: a Session, or what Session takes along with its options, such as `precision="fp16"`.
        inputs: arrays by name. Of two models, either's names will do.
        against: the reference: another model or Session, a dump's folder, "onnxruntime" or an InferenceSession.
        passes: also look for the rewrite that changes the outputs.
        metrics: add those of Ascend's accuracy comparison.
    """
    inputs, reference = _sort_arguments([*arguments, inputs, against])
    if inputs is None:
        if not isinstance(model, str | os.PathLike) or not _is_path(reference) or os.path.isfile(model):
            raise Error("a model is compared on a dict of inputs by name, and none was given")
        how = _core.CompareOptions(max_error, b"", passes, metrics)
        return Report(_core.compare_dumps(os.fsencode(model), os.fsencode(reference), how))
    peer = OnnxRuntime(reference) if is_onnxruntime(reference) else None
    session = as_session(model, options)
    if reference is None or (not peer and _is_path(reference) and os.path.isdir(reference)):
        how = _core.CompareOptions(max_error, os.fsencode(reference or ""), passes, metrics)
        return Report(_core.compare(session._session, session._arguments(inputs), how))

    # The options that change results are the first model's alone.
    shared = session._unsaved_options
    if peer:
        other = Session(peer.model, external_data=peer.external_data, **shared) if peer.model else session
    else:
        other = reference if isinstance(reference, Session) else Session(reference, **shared)
    how = _core.CompareOptions(max_error, b"", passes, metrics)
    runtime = (peer.name, peer.run) if peer else ("", None)
    arrays = _arrays(inputs, [other, session])
    return Report(_core.compare_sessions(session._session, other._session, arrays, how, *runtime))
