"""The exception that Fractile raises."""

from typing import Any


class Error(Exception):
    """The base of all that Fractile raises.

    `kind` is "invalid_model", "unsupported", "invalid_argument", "out_of_memory", "io", "runtime", "cancelled" or
    "overflow". `report` is that of a `tune` whose budget cannot be met.
    """

    __module__ = "fractile"
    report: Any = None

    def __init__(self, message: str, kind: str = "invalid_argument") -> None:
        super().__init__(message)
        self.kind = kind
