"""The exception that Fractile raises."""


class Error(Exception):
    """The base of all that Fractile raises.

    `kind` is "invalid_model", "unsupported", "invalid_argument", "out_of_memory", "io", "runtime", "cancelled" or
    "overflow".
    """

    __module__ = "fractile"

    def __init__(self, message: str, kind: str = "invalid_argument") -> None:
        super().__init__(message)
        self.kind = kind
