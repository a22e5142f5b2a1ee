"""Checks and times classical models beside ONNX Runtime, from Python. It fails if their results differ."""

import argparse
import json
import pickle
import statistics
import sys
import time
import zlib
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from typing import Any

import fractile.onnxruntime
import numpy as np

from bench import cache
from bench.measure import wait_until_idle
from bench.ml.models import RECIPES, ROWS, Converted, convert
from bench.runtimes import onnxruntime_options, onnxruntime_session

MAX_ERROR = 1e-4
ROUNDS = 3


def converted(name: str) -> Converted:
    """It is trained again only when the recipes or the converters change."""
    sources = [cache.REPOSITORY / "bench/ml/models.py", cache.REPOSITORY / "requirements/ml.txt"]
    path = cache.ROOT / "ml" / f"{name}-{zlib.crc32(b''.join(each.read_bytes() for each in sources)):08x}.pickle"
    if not path.exists():
        with cache.staged(path) as temporary:
            temporary.write_bytes(pickle.dumps(convert(name)))
    kept: Converted = pickle.loads(path.read_bytes())
    return kept


def error_of(got: Any, expected: Any) -> float:
    """The relative L2 error. It is infinite for another type, shape, label or order of keys."""
    if isinstance(expected, list):
        if [list(row) for row in got] != [list(row) for row in expected]:
            return np.inf
        got, expected = (np.array([list(row.values()) for row in rows]) for rows in (got, expected))
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return np.inf
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(got, expected) else np.inf
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def race(runs: list[Callable[[Any], object]], feeds: list[Any], seconds: float, threads: int) -> list[float]:
    """The median seconds of each. They take turns, and vary the feed so that no walk through a tree is learnt."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, taken in zip(runs, times, strict=True):
            if threads > 1:
                wait_until_idle()
            run(feeds[0])
            end = time.perf_counter() + seconds / ROUNDS / len(runs)
            while (start := time.perf_counter()) < end:
                run(feeds[len(taken) % len(feeds)])
                taken.append(time.perf_counter() - start)
    return [statistics.median(taken) for taken in times]


def measure(name: str, threads: int, seconds: float) -> dict[str, Any]:
    case = converted(name)
    options = fractile.onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    ours = fractile.onnxruntime.InferenceSession(case.model, options)
    theirs = onnxruntime_session(case.model, onnxruntime_options(threads))
    runs: list[Callable[[Any], Any]] = [partial(session.run, None) for session in (ours, theirs)]
    rows = [{key: array[row : row + 1] for key, array in case.inputs.items()} for row in range(ROWS)]
    errors = [error for feed in (case.inputs, rows[0]) for error in map(error_of, *(run(feed) for run in runs))]
    result: dict[str, Any] = {"model": name, "threads": threads, "error": float(np.max(errors))}
    for count, feeds in ((1, rows), (ROWS, [case.inputs])):
        fractile_us, onnxruntime_us = (1e6 * each for each in race(runs, feeds, seconds, threads))
        result[f"rows_{count}"] = {"fractile_us": fractile_us, "onnxruntime_us": onnxruntime_us}
    return result


def cells(times: dict[str, float]) -> str:
    ours, theirs = times["fractile_us"], times["onnxruntime_us"]
    return f"{ours:.1f} | {theirs:.1f} | {theirs / ours:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench ml", description=__doc__)
    parser.add_argument("models", nargs="*", default=["*"], help=f"patterns among: {', '.join(RECIPES)}")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.12, help="for each pair of times")
    parser.add_argument("--json", metavar="FILE", help="also write the results there")
    arguments = parser.parse_args()
    names = [name for name in RECIPES if any(fnmatch(name, pattern) for pattern in arguments.models)]
    if not names:
        parser.error(f"no model matches; there are {', '.join(RECIPES)}")
    print("| Model | Threads | 1 row, us | ORT | Speed-up | 1,000 rows, us | ORT | Speed-up | Error |")
    print("|---|" + "---:|" * 8)
    results = []
    for name in names:
        for threads in arguments.threads:
            results.append(result := measure(name, threads, arguments.seconds))
            times = f"{cells(result['rows_1'])} | {cells(result[f'rows_{ROWS}'])}"
            print(f"| {name} | {threads} | {times} | {result['error']:.0e} |", flush=True)
    if arguments.json:
        with open(arguments.json, "w") as file:
            json.dump(results, file, indent=1)
    if wrong := sorted({result["model"] for result in results if not result["error"] <= MAX_ERROR}):
        sys.exit(f"the results of {', '.join(wrong)} differ from ONNX Runtime's")


if __name__ == "__main__":
    main()
