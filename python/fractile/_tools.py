"""What a tool found."""

import json
from typing import Any

from fractile import _core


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
