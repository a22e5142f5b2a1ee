"""What `fractile tune` does, as a function."""

import inspect
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from fractile import _core
from fractile._error import Error
from fractile._generator import Generator
from fractile._samples import read_samples
from fractile._session import Model, Path, as_session
from fractile._text_samples import TextSamples, is_text
from fractile._tools import Report

Metric = str | Callable[..., float]
Progress = bool | Callable[[str], object] | None

LABEL_NAMES = ("label", "labels", "targets", "y_true")


class Lazy(Sequence[Any]):
    """One part of each sample of a set, read from the disk when it is asked for.

    With a name in place of an index, it gives that array of all the samples, joined along the first axis.
    """

    def __init__(self, size: int, read: Callable[[int], Any]) -> None:
        self._indices = range(size)
        self._read = read

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return np.concatenate([np.atleast_1d(each[key]) for each in self])
        if isinstance(key, slice):
            return [self._read(index) for index in self._indices[key]]
        return self._read(self._indices[key])


def _to_be_given(function: Callable[..., float]) -> list[inspect.Parameter]:
    """Those without a default, and for a function of a whole set also `labels=None`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # It is written in C.
        return []
    stars = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [each for each in parameters if each.default is each.empty and each.kind not in stars]
    optional = [each for each in parameters if each.default is None and each.name.lower() in LABEL_NAMES]
    return required + optional[:1] if len(required) == 3 else required


def _label(samples: _core.SampleSet, index: int) -> Any:
    """None would equal no prediction, so every recipe would seem as accurate as float32."""
    label = samples.label(index)
    if label is None:
        raise Error('the metric reads the labels, but a sample has no array named "label"')
    return label


def _of_whole_set(metric: Callable[..., float], parameters: list[inspect.Parameter], samples: _core.SampleSet) -> float:
    """The third parameter takes the inputs and the fourth the labels, unless their names say otherwise."""
    more: list[Callable[[int], Any]] = [samples.inputs, partial(_label, samples)]
    if parameters[2].name.lower() in LABEL_NAMES:
        more.reverse()
    if parameters[-1].default is None and samples.label(0) is None:
        parameters = parameters[:-1]
    parts = zip(parameters, [samples.outputs, samples.reference, *more], strict=False)
    values = {each.name: Lazy(samples.size, read) for each, read in parts}
    by_name = [each for each in parameters if each.kind == each.KEYWORD_ONLY or each.default is None]
    named = {each.name: values.pop(each.name) for each in by_name}
    return float(metric(*values.values(), **named))


def set_metric(options: _core.TuneOptions, metric: Metric | None) -> None:
    if metric is None or isinstance(metric, str):
        options.metric_name = metric or ""
    elif not callable(metric) or len(parameters := _to_be_given(metric)) > 4:
        raise Error("the metric must be a name, f(outputs, reference) or f(outputs, reference, inputs, labels)")
    elif len(parameters) > 2:
        options.set_whole_metric(partial(_of_whole_set, metric, parameters))
    else:
        options.set_sample_metric(lambda outputs, reference: float(metric(outputs, reference)))


@contextmanager
def showing(options: _core.TuneOptions, progress: Progress) -> Iterator[None]:
    bar = _core.ProgressBar(progress is True and sys.stderr.isatty())

    def write(text: str) -> None:
        if text:
            print(text, end="", file=sys.stderr, flush=True)

    if callable(progress):
        options.set_on_progress(progress)
    elif progress:
        options.set_on_advance(lambda stage, fraction: write(bar.show(stage, fraction)))
    try:
        yield
    finally:
        write(bar.clear())


def _bytes_in(size: int | float | str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmg])(i?))?b?", str(size).strip().lower())
    count = round(float(match[1]) * (1024 if match[3] else 1000) ** " kmg".index(match[2] or " ")) if match else 0
    if not 0 < count < 2**63:
        raise Error(f"the largest size must be a number of bytes, or be like 90MB or 1.5GiB, but is {size!r}")
    return count


def is_for_language(model: Any, samples: Any) -> bool:
    is_folder = isinstance(model, str | os.PathLike) and os.path.isdir(model)
    return is_folder or is_text(samples)


def _tune_language(model: Any, samples: Any, how: _core.TuneOptions, options: dict[str, Any]) -> _core.Report:
    if isinstance(model, Generator) and options:
        raise Error(f"a Generator has its options already, so {', '.join(options)} cannot be given")
    text = TextSamples(samples)
    try:
        generator = model if isinstance(model, Generator) else Generator(model, **options)
    except Error as error:
        if "not a decoder" not in str(error):
            raise
        raise Error(f"{error}; to tune another model, give its file, and samples in .npz or .npy", error.kind) from None
    return _core.tune_generator(generator._generator, text.tokens(generator), [*map(os.fsencode, text.files)], how)


def tune(
    model: Model | Generator,
    samples: Iterable[Any] | Path,
    max_error: float | None = None,
    *,
    max_size: int | float | str | None = None,
    metric: Metric | None = None,
    metric_output: str | None = None,
    confidence: float = 0.95,
    output: Path | None = None,
    export: Path | None = None,
    html: Path | None = None,
    progress: Progress = None,
    **options: Any,
) -> Report:
    """Finds the fastest precision for each node within `max_error`. The result's `recipe` is a Session's precision.

    With `precision="fp16"`, or on ascend-sim, it keeps as few nodes as it can in float32 instead.
    For a language model it mixes int4 and int8, for the smallest plan whose KL divergence is within `max_error`.
    Raises Error if the budget cannot be met.

    Args:
        model: a Session, or what Session takes along with its options; or a Generator, or a language model's folder.
        samples: a folder with one .npz or .npy file for each; any iterable of such files, of dicts, of arrays or of
            pairs of inputs and a label; or one file or dict whose arrays hold the samples along their first axis.
            For a language model: a text file, a folder of them, or an iterable of strings or of lists of token ids.
        max_error: 0.01 unless `max_size` is given.
        max_size: for a language model, the most bytes in the plan, or such as "90MB". Without `max_error`, it finds
            nearly the least error within that size.
        metric: "l2" (the default), "cosine", "top1", "accuracy" or "kl", or a function whose result is 0 at best.
            `metric(outputs, reference)` gives one sample's error. `metric(outputs, reference, inputs, labels)` gives
            that of a whole set, and takes sequences with an item for each sample.
        metric_output: the only output that a named metric reads.
        confidence: of the report's `claim`.
        output: a file for the recipe. For a language model it is a plan, unless it ends in .json.
        export: for fp16, a file for the result as a standard ONNX model.
        html: a file for the report's page. Each layer is then measured, even if the search could do without.
        progress: True shows a bar on standard error. A function is called with a line of text at each step.
    """
    how = _core.TuneOptions()
    how.metric_output, how.confidence = metric_output or "", confidence
    if max_size is not None:
        how.max_bytes, how.max_error = _bytes_in(max_size), math.inf
    if max_error is not None:
        how.max_error = max_error
    how.set_paths(os.fsencode(output or ""), os.fsencode(export or ""))
    how.set_html_path(os.fsencode(html or ""))
    set_metric(how, metric)
    with showing(how, progress):
        if isinstance(model, Generator) or is_for_language(model, samples):
            report = Report(_tune_language(model, samples, how, options))
        else:
            session = as_session(model, options)
            source = read_samples(samples, session)
            report = Report(_core.tune(session._session, lambda: next(source, None), how))
    if not report.passed:
        error = Error(report.reason)
        error.report = report
        raise error
    return report
