"""Measures one row in both runtimes."""

# mypy: disable-error-code="import-untyped"

import ctypes
import statistics
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bench.cache import Tensors
from bench.error import MAX_ERROR, tensor_error
from bench.measure import peak_resident_mib
from bench.operators.case import Case
from bench.operators.cases import all_cases
from bench.runtimes import FRACTILE, ONNXRUNTIME, Runner, onnxruntime_options, onnxruntime_runner, onnxruntime_session

RUNTIMES = (FRACTILE, ONNXRUNTIME)
ROUNDS = 4
SILENT = 4  # ONNX Runtime would log each row that it refuses.
SETTLING_SECONDS = 0.0012  # Fractile's threads spin for a millisecond after a run.
M_MMAP_THRESHOLD, M_TRIM_THRESHOLD = -3, -1


@dataclass
class Result:
    row: str
    seconds: dict[int, dict[str, float]] = field(default_factory=dict)  # By thread count, and then by runtime.
    peak_mib: dict[str, float] = field(default_factory=dict)
    failure: str = ""

    def speedup(self, threads: int) -> float:
        return self.seconds[threads][ONNXRUNTIME] / self.seconds[threads][FRACTILE]


def load(runtime: str, model: bytes, threads: int) -> Runner:
    if runtime == FRACTILE:
        import fractile

        run: Runner = fractile.Session(model, threads=threads).run
        return run
    import onnxruntime

    onnxruntime.set_default_logger_severity(SILENT)
    options = onnxruntime_options(threads)
    options.log_severity_level = SILENT
    return onnxruntime_runner(onnxruntime_session(model, options))


def is_taken_by_onnxruntime(model: bytes, feeds: Tensors) -> bool:
    try:
        load(ONNXRUNTIME, model, 1)(feeds)
    except Exception:  # Its errors share no other base.
        return False
    return True


def disagreement(case: Case, ours: Tensors, theirs: Tensors) -> str:
    for name, expected in theirs.items():
        actual = ours[name]
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return f"{name} is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
        if case.slack is None or np.array_equal(actual, expected):
            continue
        if expected.dtype.kind == "f":
            if (error := tensor_error(actual, expected)) > MAX_ERROR:
                return f"{name} has an error of {error:.1e}"
        elif (distance := np.abs(actual.astype(np.int64) - expected.astype(np.int64)).max()) > case.slack:
            return f"{name} is off by {distance}"
    return ""


def take_turn(run: Runner, feeds: Tensors, seconds: float) -> list[float]:
    """The first run wakes the threads and fills the caches, and does not count."""
    run(feeds)
    marks = [time.perf_counter()]
    while len(marks) == 1 or marks[-1] < marks[0] + seconds:
        run(feeds)
        marks.append(time.perf_counter())
    return list(np.diff(marks))


def time_row(case: Case, thread_counts: list[int], seconds: float) -> Result | None:
    """None if ONNX Runtime does not take the row."""
    model, feeds = case.build()
    if not is_taken_by_onnxruntime(model, feeds):
        return None
    result = Result(case.name)
    for threads in thread_counts:
        times: dict[str, list[float]] = {runtime: [] for runtime in RUNTIMES}
        outputs = {}
        sessions: dict[str, Runner] = {}
        for turn in range(2 * ROUNDS):
            runtime = RUNTIMES[(turn + 1) // 2 % 2]  # Each goes first in turn.
            if runtime not in sessions:
                sessions[runtime] = load(runtime, model, threads)
                outputs[runtime] = sessions[runtime](feeds)
            times[runtime] += take_turn(sessions[runtime], feeds, seconds / (2 * ROUNDS))
            if threads > 1 and turn % 2 == 0:
                # ONNX Runtime's threads spin for far longer than a turn, and stop only with their session.
                sessions.pop(ONNXRUNTIME, None)
                time.sleep(SETTLING_SECONDS)
        result.seconds[threads] = {runtime: statistics.median(times[runtime]) for runtime in RUNTIMES}
        result.failure = result.failure or disagreement(case, outputs[FRACTILE], outputs[ONNXRUNTIME])
    return result


def peak_memory(names: list[str], threads: int) -> list[dict[str, float]]:
    """For each row, what loading and two runs add to the resident memory, in MiB. Expects a fresh process."""
    libc = ctypes.CDLL(None)
    for setting in (M_MMAP_THRESHOLD, M_TRIM_THRESHOLD):  # What an earlier row freed must not serve a later one.
        libc.mallopt(setting, 1 << 16)
    peaks: list[dict[str, float]] = []
    cases = {case.name: case for case in all_cases()}
    for name in [*names[:1], *names]:  # The first row also pays for starting the libraries, so it is taken twice.
        model, feeds = cases[name].build()
        peaks.append({})
        for runtime in RUNTIMES:
            libc.malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to what is resident now.
            before = peak_resident_mib() - mapped_files_mib()
            run = load(runtime, model, threads)
            for _ in range(2):
                run(feeds)
            peaks[-1][runtime] = max(peak_resident_mib() - mapped_files_mib() - before, 0)
            del run
    return peaks[1:]


def mapped_files_mib() -> float:
    """The pages of the libraries' code, which come in as each operator is first used."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssFile:")) / 1024
