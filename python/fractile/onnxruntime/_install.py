"""Puts this package in ONNX Runtime's place, for imports and for importlib.metadata."""

import importlib
import importlib.metadata
import os
import pathlib
import sys
from collections.abc import Mapping
from functools import cache
from types import ModuleType
from typing import Any

from fractile._error import Error
from fractile._session import Path
from fractile.onnxruntime._environment import VERSION
from fractile.onnxruntime._settings import SETTINGS

NAME = "onnxruntime"
PACKAGE = f"fractile.{NAME}"


class Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\nSummary: {PACKAGE}\n"
        return {"METADATA": metadata, "top_level.txt": NAME}.get(filename)

    def locate_file(self, path: str | os.PathLike[str]) -> Any:
        return pathlib.Path(__file__).parent.parent / path


class DistributionFinder:
    """Stands in `sys.meta_path`, where importlib.metadata looks. It finds no modules."""

    @staticmethod
    def find_spec(*query: Any) -> None:
        return None

    @staticmethod
    def find_distributions(context: Any = None) -> list[Distribution]:
        name = getattr(context, "name", None) or NAME
        return [Distribution()] if name.lower() == NAME else []


def _modules_of(package: str) -> dict[str, ModuleType]:
    return {name: module for name, module in sys.modules.copy().items() if f"{name}.".startswith(f"{package}.")}


@cache
def _import_real() -> ModuleType:
    """Its modules import each other by name, so they have those names until they are all loaded."""
    ours = {name: sys.modules.pop(name) for name in _modules_of(NAME)}
    try:
        return importlib.import_module(NAME)
    except ImportError as error:
        raise Error(f"fallback=True needs ONNX Runtime, which cannot be imported: {error}", "unsupported") from None
    finally:
        for name in _modules_of(NAME):
            del sys.modules[name]
        sys.modules.update(ours)


def install(precision: Path | Mapping[str, Any] | None = None, fallback: bool = False) -> None:
    """Makes `import onnxruntime` give this package, in this process. Raises Error if it is too late for that.

    Args:
        precision: of the sessions that are opened afterwards, as for `fractile.Session`.
        fallback: the real ONNX Runtime runs each model that Fractile refuses, with a warning, and lends its tools.
    """
    package = sys.modules[PACKAGE]
    if sys.modules.get(NAME) not in (None, package):
        raise Error("ONNX Runtime is already imported: call install() before importing the packages that use it")
    real = _import_real() if fallback else None
    SETTINGS.precision, SETTINGS.fallback = precision, real
    # `quantization` and the other tools are plain Python, so they load from its folder and then call Fractile.
    package.__path__ = [*(real.__path__ if real else ()), os.path.dirname(__file__)]
    sys.modules[NAME] = package
    sys.modules.update(
        {name.removeprefix("fractile."): module for name, module in _modules_of(f"{PACKAGE}.capi").items()}
    )
    if DistributionFinder not in sys.meta_path:
        sys.meta_path.insert(0, DistributionFinder)
