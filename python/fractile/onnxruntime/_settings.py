"""What a program sets for all the sessions that it opens afterwards."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from fractile._session import Path


@dataclass
class Settings:
    precision: Path | Mapping[str, Any] | None = None
    fallback: ModuleType | None = None  # The real ONNX Runtime.
    seed: int | None = None
    global_threads: int = 0


SETTINGS = Settings()


def set_seed(seed: int) -> None:
    """Of the random operators in later sessions. They draw other numbers than ONNX Runtime's."""
    SETTINGS.seed = seed % 2**64


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """The thread count of later sessions whose options turn `use_per_session_threads` off."""
    SETTINGS.global_threads = intra_op_num_threads
