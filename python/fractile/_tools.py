"""What `fractile compare` does, as a function."""

import json
import os
from collections.abc import Mapping
from typing import Any

from fractile import _core
from fractile._error import Error
from fractile._session import Model, Path, as_session

Arrays = Mapping[str, Any]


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


def compare(
    model: Model,
    inputs: Arrays | Path,
    *,
    against: Path | None = None,
    max_error: float = 0.01,
    passes: bool = False,
    metrics: bool = False,
    **options: Any,
) -> Report:
    """Measures each tensor's error, and names the node to blame if that of the outputs is past `max_error`.

    `compare(dump, reference_dump)` compares two dumps instead, Fractile's or MindSpore's.

    Args:
        model: a Session, or what Session takes along with its options, such as `precision="fp16"`.
        against: a dump, in place of the unfused float32 run.
        passes: also look for the rewrite that changes the outputs.
        metrics: add those of Ascend's accuracy comparison.
    """
    how = _core.CompareOptions(max_error, os.fsencode(against or ""), passes, metrics)
    if isinstance(inputs, str | os.PathLike):
        if not isinstance(model, str | os.PathLike):
            raise Error("a model is compared on a dict of inputs; to compare it with a dump, pass `against`")
        return Report(_core.compare_dumps(os.fsencode(model), os.fsencode(inputs), how))
    session = as_session(model, options)
    return Report(_core.compare(session._session, session._arguments(inputs), how))
