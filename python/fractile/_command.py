"""What the commands that read text share. They are here and not in the native program because the tokenizer is."""

import argparse
import io
import signal
import sys
import warnings
from collections.abc import Callable

from fractile._error import Error

CHECK_FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 128 + signal.SIGINT


def report(kind: str, message: object) -> None:
    print(f"fractile: {kind}: {message}", file=sys.stderr)


def run(command: Callable[[argparse.Namespace], int], arguments: argparse.Namespace) -> int:
    """Gives the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A model may write what the terminal's encoding lacks.
    warnings.showwarning = lambda message, *_: report("note", message)
    try:
        return command(arguments)
    except KeyboardInterrupt:
        print("fractile: interrupted", file=sys.stderr)
        return INTERRUPTED
    except (Error, OSError, UnicodeError) as error:
        report("error", error)
        return BAD_INPUT
