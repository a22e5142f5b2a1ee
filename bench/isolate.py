"""Runs a function in a fresh process, so that a crash or a hang ends only that piece of work."""

import multiprocessing
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

Result = TypeVar("Result")

TIMEOUT_SECONDS = 1800


class ChildError(Exception):
    """The function raised, crashed or did not finish."""


def _serve(function: Callable[[], object], pipe: Connection) -> None:
    try:
        pipe.send(function())
    except Exception as error:
        pipe.send(ChildError(f"{type(error).__name__}: {error}"))


def isolated(function: Callable[[], Result]) -> Result:
    """Calls a function that can be pickled, such as a `functools.partial` of a module's function."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(function, sender))
    child.start()
    sender.close()
    try:
        if not receiver.poll(TIMEOUT_SECONDS):
            raise ChildError(f"no result after {TIMEOUT_SECONDS} s")
        result: Result = receiver.recv()
    except EOFError:
        child.join()
        status = child.exitcode or 0
        raise ChildError(f"crashed: {signal.strsignal(-status) if status < 0 else f'exit status {status}'}") from None
    finally:
        child.kill()
        child.join()
    if isinstance(result, ChildError):
        raise result
    return result
