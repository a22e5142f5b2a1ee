"""Times ResNet-50 from MindIR beside the same network from ONNX, and beside MindSpore's CPU runtime."""

import signal
import statistics
import subprocess
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial

import fractile

from bench.cache import Array, model_path
from bench.fetch import fetch
from bench.measure import wait_until_idle
from bench.mindspore.cases.networks import RESNET50
from bench.mindspore.environment import arrays_of, export, file_of, folder_of, start
from bench.mindspore.results import run

TWIN = "resnet50"  # The zoo's has the same layers. MindSpore cannot export its own to ONNX.
MOST_SLOWDOWN = 1.05
RUNS_IN_A_TURN = 3


def kernels_of(session: fractile.Session) -> Counter[str]:
    return Counter(f"{step['op']} {step['provider']}:{step['kernel']}" for step in session.explain("json")["nodes"])


def fractile_turn(session: fractile.Session, inputs: list[Array]) -> list[float]:
    seconds = []
    for _ in range(RUNS_IN_A_TURN):
        begin = time.perf_counter()
        run(session, inputs)
        seconds.append(time.perf_counter() - begin)
    wait_until_idle()
    return seconds


def mindspore_turn(server: subprocess.Popen[bytes]) -> list[float]:
    """Its process is stopped between its turns, so that its threads cannot spin through those of Fractile."""
    assert server.stdin and server.stdout
    server.send_signal(signal.SIGCONT)
    server.stdin.write(b"\n" * RUNS_IN_A_TURN)
    seconds = [float(server.stdout.readline()) for _ in range(RUNS_IN_A_TURN)]
    server.send_signal(signal.SIGSTOP)
    return seconds


def race(turns: list[Callable[[], list[float]]], rounds: int) -> list[float]:
    """The median milliseconds of each. They take turns in rotating order, and a turn's first run only warms up."""
    times: list[list[float]] = [[] for _ in turns]
    order = deque(zip(turns, times, strict=True))
    for _ in range(rounds):
        for turn, taken in order:
            taken += turn()[1:]
        order.rotate()
    return [1e3 * statistics.median(taken) for taken in times]


def check_speed(thread_counts: list[int], rounds: int) -> list[str]:
    export([RESNET50])
    fetch([TWIN])
    inputs = arrays_of(RESNET50, 0, "input")
    print("| Threads | From MindIR, ms | From ONNX, ms | MindIR / ONNX | MindSpore, ms | Speed-up |\n|" + "---:|" * 6)
    failures = []
    for threads in thread_counts:
        sessions = [fractile.Session(file, threads=threads) for file in (file_of(RESNET50), model_path(TWIN))]
        ours, twins = map(kernels_of, sessions)
        if ours != twins:
            failures.append(f"only MindIR gets {dict(ours - twins)}, and only ONNX gets {dict(twins - ours)}")
        command = ("-m", "bench.mindspore.oracle.serve", folder_of(RESNET50), str(threads))
        with start(*command, threads=threads, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as server:
            try:
                mindspore_turn(server)
                turns = [partial(fractile_turn, session, inputs) for session in sessions]
                mindir, onnx, mindspore = race([*turns, partial(mindspore_turn, server)], rounds)
            finally:
                server.kill()
        cells = f"{mindir:.1f} | {onnx:.1f} | {mindir / onnx:.3f} | {mindspore:.1f} | {mindspore / mindir:.2f}x"
        print(f"| {threads} | {cells} |", flush=True)
        if mindir > MOST_SLOWDOWN * onnx:
            failures.append(f"on {threads} threads, MindIR takes {mindir / onnx:.3f} times as long as ONNX")
    return failures
