"""Checks Fractile's results on each case against MindSpore's."""

from collections.abc import Sequence
from dataclasses import dataclass

import fractile
import numpy as np

from bench import cache
from bench.error import MAX_ERROR, tensor_error
from bench.mindspore.case import Case
from bench.mindspore.environment import arrays_of, export, file_of, folder_of
from bench.mindspore.page import supported_primitives

# This is three steps of float16.
MAX_HALF_ERROR = 3 * 2**-10


@dataclass(frozen=True)
class Outcome:
    error: float = 0
    failure: str = ""


def run(session: fractile.Session, inputs: list[cache.Array]) -> list[cache.Array]:
    return list(session.run({info.name: array for info, array in zip(session.inputs, inputs, strict=True)}).values())


def hint(case: Case, session: fractile.Session) -> str:
    """Random parameters make a few networks so sensitive that no two runtimes can agree on them."""
    inputs = arrays_of(case, 0, "input")
    nudged = [np.nextafter(array, 0) if array.dtype.kind == "f" else array for array in inputs]
    change = max(map(tensor_error, run(session, nudged), run(session, inputs)))
    return f" (the last bit of the inputs alone moves it by {change:.1e})" if change > MAX_ERROR / 10 else ""


def compared(case: Case) -> Outcome:
    session = fractile.Session(file_of(case))
    worst, allowed = 0.0, MAX_HALF_ERROR if case.is_half else MAX_ERROR
    for index in range(case.runs):
        ours, theirs = run(session, arrays_of(case, index, "input")), arrays_of(case, index, "output")
        if len(ours) != len(theirs):
            return Outcome(failure=f"it gives {len(ours)} results, not {len(theirs)}")
        for position, (a, b) in enumerate(zip(ours, theirs, strict=True)):
            worst = max(worst, tensor_error(a, b))
            if worst > allowed:
                types = f"{a.dtype}{list(a.shape)} for {b.dtype}{list(b.shape)}"
                return Outcome(
                    worst,
                    f"result {position} of run {index} is {types}, with an error of {worst:.1e}{hint(case, session)}",
                )
    if case.is_network:
        change = max(map(tensor_error, arrays_of(case, 0, "output"), arrays_of(case, 1, "output")))
        if change < 10 * allowed:  # A mistake in its early layers could pass unseen.
            return Outcome(worst, f"MindSpore's result hardly depends on the input: it changes by {change:.1e}")
    return Outcome(worst)


def outcome_of(case: Case) -> Outcome:
    if not folder_of(case).exists():
        return Outcome(failure="MindSpore did not export it")
    try:
        if not case.refusal:
            return compared(case)
        fractile.Session(file_of(case))
        return Outcome(failure="it is not refused")
    except fractile.Error as error:
        message = str(error).replace(str(file_of(case)), "the file")
        return Outcome(failure="" if case.refusal and case.refusal in message else message)


def primitives_of(case: Case) -> list[str]:
    return (folder_of(case) / "primitives.txt").read_text().split()


def check_primitives(cases: Sequence[Case]) -> list[str]:
    """Each must be in the file of a case, as MindSpore often exports another primitive than the one that was called."""
    supported = supported_primitives()
    exported = [case for case in cases if folder_of(case).exists()]
    tested = {name for case in exported if not case.refusal for name in primitives_of(case)}
    print(f"\nThe cases hold {len(supported & tested)} of the {len(supported)} primitives that Fractile supports.")
    return [f"no case has the primitive {name}" for name in sorted(supported - tested)]


def check_cases(cases: Sequence[Case]) -> list[str]:
    """Prints a row for each group of cases, and returns the failures."""
    export(cases)
    print("| Cases | Count | Failed | Worst error |\n|---|---:|---:|---:|")
    failures = []
    for group in dict.fromkeys(case.group for case in cases):
        outcomes = [(case, outcome_of(case)) for case in cases if case.group == group]
        failed = [f"{case.name}, {case.source}: {each.failure}" for case, each in outcomes if each.failure]
        worst = max(each.error for _, each in outcomes)
        print(f"| {group} | {len(outcomes)} | {len(failed)} | {worst:.1e} |", flush=True)
        failures += failed
    return failures
