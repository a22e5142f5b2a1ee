"""The exceptions, and all the names of the package."""

from typing import Any

import fractile
from fractile.onnxruntime._errors import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name.startswith("_") or name not in fractile.onnxruntime.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(fractile.onnxruntime, name)
