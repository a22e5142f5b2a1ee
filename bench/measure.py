"""Times runtimes against each other on one row. Each function here expects a fresh process."""

import statistics
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

from bench import cache
from bench.cache import Tensors
from bench.catalog import MODELS
from bench.error import worst_error
from bench.runtimes import ONNXRUNTIME, OPENERS, Runner
from bench.workloads import Row, Work

TURN_SECONDS = 0.1
MIN_ROUNDS = 3
IDLE_WINDOW_SECONDS = 0.02  # Other threads' CPU time is brought up to date only at the scheduler's tick.
IDLE_SHARE = 0.1
IDLE_TIMEOUT_SECONDS = 5.0


@dataclass(frozen=True)
class Timing:
    median_ms: float
    runs: int
    error: float  # Against ONNX Runtime's outputs: for a quantised model, those of its float32 original.


@dataclass(frozen=True)
class Footprint:
    load_ms: float
    peak_mib: float


def wait_until_idle() -> None:
    """Thread pools spin after a run, and would take cores from the next runtime."""
    deadline = time.monotonic() + IDLE_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        before = time.process_time()
        time.sleep(IDLE_WINDOW_SECONDS)
        if time.process_time() - before < IDLE_SHARE * IDLE_WINDOW_SECONDS:
            return
    raise TimeoutError(f"a thread pool is still busy {IDLE_TIMEOUT_SECONDS:.0f} s after its last run")


def time_turn(work: Callable[[], object], once: bool = False) -> list[float]:
    """The seconds that each repetition of one short turn takes."""
    wait_until_idle()
    marks = [time.perf_counter()]
    while len(marks) == 1 or not (once or marks[-1] >= marks[0] + TURN_SECONDS):
        work()
        marks.append(time.perf_counter())
    return [end - start for start, end in pairwise(marks)]


class Contender:
    """One runtime's session and its times so far."""

    def __init__(self, runtime: str, row: Row, work: Work, threads: int) -> None:
        self.load = OPENERS[runtime](threads=threads)
        self.row = row
        self.work = work
        self.run: Runner | None = None
        self.outputs: Tensors = {}
        self.seconds: list[float] = []

    def warm_session(self) -> Runner:
        run = self.load(cache.model_path(self.row.model))
        if self.row.meets_new_shapes:
            run(cache.load_inputs(self.row.model))
        else:
            self.work(run)
        return run

    def take_turn(self) -> None:
        if self.run is None or self.row.meets_new_shapes:
            self.run = self.warm_session()
        self.seconds += time_turn(partial(self.work_once, self.run), once=self.row.meets_new_shapes)

    def work_once(self, run: Runner) -> None:
        self.outputs = self.work(run)


def race(row: Row, runtimes: Sequence[str], threads: int, seconds: float) -> dict[str, Timing]:
    """The runtimes take short turns in rotating order, so that the machine's drift falls on all alike."""
    work = row.prepare()
    contenders = {runtime: Contender(runtime, row, work, threads) for runtime in runtimes}
    order = deque(contenders.values())
    rounds = 0
    while rounds < MIN_ROUNDS or sum(sum(contender.seconds) for contender in order) < seconds:
        for contender in order:
            contender.take_turn()
        order.rotate()
        rounds += 1
    reference = contenders[ONNXRUNTIME].outputs
    if original := MODELS[row.model].original:
        reference = work(OPENERS[ONNXRUNTIME](threads=threads)(cache.model_path(original)))
    return {
        runtime: Timing(1e3 * statistics.median(one.seconds), len(one.seconds), worst_error(one.outputs, reference))
        for runtime, one in contenders.items()
    }


def peak_resident_mib() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) / 1024


def footprint(row: Row, runtime: str, threads: int) -> Footprint:
    """The time to make a session, and the peak of memory through loading and two repetitions of the work."""
    work = row.prepare()
    load = OPENERS[runtime](threads=threads)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to what is resident now.
    baseline_mib = peak_resident_mib()
    start = time.perf_counter()
    run = load(cache.model_path(row.model))
    load_ms = 1e3 * (time.perf_counter() - start)
    for _ in range(2):  # ONNX Runtime lays out its arena on the second run of a shape.
        work(run)
    return Footprint(load_ms, peak_resident_mib() - baseline_mib)
