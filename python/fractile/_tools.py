"""What `fractile tune` does, as a function, and the reports of the tools."""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from fractile import _core
from fractile._error import Error
from fractile._samples import read_samples
from fractile._session import Model, Path, as_session

Arrays = Mapping[str, Any]
Metric = Callable[[dict[str, Any], dict[str, Any]], float]


class Report(dict[str, Any]):
    """What the command prints with --json. Its keys are attributes too, and str() gives the command's text."""

    def __init__(self, report: _core.Report) -> None:
        super().__init__(json.loads(report.json))
        self._text = report.text
        self.html = report.html

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __str__(self) -> str:
        return self._text


def _measure(metric: Metric, outputs: dict[str, Any], reference: dict[str, Any]) -> float:
    return float(metric(outputs, reference))


def tune(
    model: Model,
    samples: Iterable[Any] | Path,
    max_error: float = 0.01,
    *,
    metric: Metric | None = None,
    output: Path | None = None,
    export: Path | None = None,
    progress: Callable[[str], object] | None = None,
    **options: Any,
) -> Report:
    """Finds the fastest precision for each node within `max_error`. The result's `recipe` is a Session's precision.

    With `precision="fp16"`, or on ascend-sim, it keeps as few nodes as it can in float32 instead.
    Raises Error if the budget cannot be met.

    Args:
        model: a Session, or what Session takes along with its options.
        samples: a folder with one .npz or .npy file for each, or a list of such files, of dicts or of arrays.
        metric: `metric(outputs, reference)` gives one sample's error, which is 0 at best. It must not write to them.
        output: a file for the recipe.
        export: for fp16, a file for the result as a standard ONNX model.
        progress: is called with a line of text at each stage.
    """
    session = as_session(model, options)
    named = list(read_samples(samples, session))
    names, arrays = [name for name, _ in named], [sample for _, sample in named]
    paths = (os.fsencode(output or ""), os.fsencode(export or ""))
    measure = None if metric is None else partial(_measure, metric)
    report = Report(_core.tune(session._session, arrays, names, max_error, *paths, measure, progress))
    if not report.passed:
        raise Error(report.reason)
    return report
