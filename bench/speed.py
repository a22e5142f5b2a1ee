"""Measures Fractile beside its peers: latency, load time and peak memory."""

import argparse
import json
import os
import platform
import sys
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median

from bench import cache, flops, measure, report
from bench.catalog import MODELS
from bench.error import MAX_ERROR
from bench.fetch import fetch, is_cached
from bench.isolate import ChildError, isolated
from bench.runtimes import FRACTILE, ONNXRUNTIME, OPENVINO, fractile_isa
from bench.workloads import QUANTISED_ROWS, STANDARD_MODELS, Row, find_rows

LOAD_PROCESSES = 3
SETS = {"float32": STANDARD_MODELS, "quantised": QUANTISED_ROWS}


@dataclass
class Results:
    machine: dict[str, str]
    speed: list[report.Speed] = field(default_factory=list)
    quantised: list[report.Speed] = field(default_factory=list)
    loading: list[report.Loading] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def describe_machine(peers: list[str]) -> dict[str, str]:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "processor": next(names, platform.machine()),
        "cores": str(len(os.sched_getaffinity(0))),
        "instruction set": fractile_isa(),
        **{peer: version(peer) for peer in peers},
    }


def median_footprint(row: Row, runtime: str, threads: int) -> measure.Footprint:
    trials = [isolated(partial(measure.footprint, row, runtime, threads)) for _ in range(LOAD_PROCESSES)]
    return measure.Footprint(median(one.load_ms for one in trials), median(one.peak_mib for one in trials))


def measure_row(row: Row, options: argparse.Namespace, results: Results) -> None:
    runtimes = [FRACTILE, *options.peers]
    model = MODELS[row.model]
    gflop = isolated(partial(flops.gflop, row))
    table = results.quantised if model.quantised else results.speed
    for threads in options.threads:
        timings = isolated(partial(measure.race, row, runtimes, threads, options.seconds))
        table.append(report.Speed(row.name, threads, gflop, flops.peak_gflops(threads), timings))
        if timings[FRACTILE].error > MAX_ERROR and not model.quantised:
            results.failures.append(f"{row.name}, threads {threads}: error {timings[FRACTILE].error:.1e}")
    if options.load:
        threads = max(options.threads)
        footprints = {runtime: median_footprint(row, runtime, threads) for runtime in runtimes}
        results.loading.append(report.Loading(row.name, threads, footprints))


def print_results(results: Results) -> None:
    print("; ".join(f"{name}: {value}" for name, value in results.machine.items()))
    for threads in sorted({one.threads for one in results.speed}):
        table = report.speed_table([one for one in results.speed if one.threads == threads])
        print(f"\n### Latency, threads: {threads}\n\n{table}")
    for threads in sorted({one.threads for one in results.quantised}):
        table = report.quantised_table([one for one in results.quantised if one.threads == threads])
        print(f"\n### Quantised models, with errors against float32, threads: {threads}\n\n{table}")
    if results.loading:
        table = report.loading_table(results.loading)
        print(f"\n### Load time and peak memory, threads: {results.loading[0].threads}\n\n{table}")
    if results.failures:
        print("\n### Failures\n", *(f"- {failure}" for failure in results.failures), sep="\n")


def thread_counts(text: str) -> list[int]:
    counts = sorted({int(count) for count in text.split(",")})
    if counts[0] < 1:
        raise argparse.ArgumentTypeError(f"expected positive numbers, got {text}")
    return counts


def peer_names(text: str) -> list[str]:
    if text not in (ONNXRUNTIME, f"{ONNXRUNTIME},{OPENVINO}"):
        raise argparse.ArgumentTypeError(f"expected {ONNXRUNTIME} or {ONNXRUNTIME},{OPENVINO}, got {text}")
    return text.split(",")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="./dev bench generation measures language models.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    names = 'a zoo model, a row like minilm:1x128, or one of the sets "float32" and "quantised"'
    add("models", nargs="*", metavar="MODEL", default=list(SETS), help=names)
    add("--threads", type=thread_counts, default="1,2", help="thread counts")
    add("--peers", type=peer_names, default=f"{ONNXRUNTIME},{OPENVINO}", help=f"or {ONNXRUNTIME} alone")
    add("--seconds", type=float, default=2.0, help="time measured per row and thread count, over all runtimes")
    add("--load", action=argparse.BooleanOptionalAction, default=True, help="measure load time and peak memory")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    options = parser.parse_args()
    options.models = [member for name in options.models for member in SETS.get(name, (name,))]
    if unknown := [name for name in options.models if not find_rows(name)]:
        parser.error(f"unknown model or row {', '.join(unknown)}; the models are {', '.join(MODELS)}")
    if not flops.PEAK_PROGRAM.exists():
        parser.error(f"{flops.PEAK_PROGRAM} is missing; ./dev build makes it")
    return options


def main() -> int:
    options = parse_arguments()
    rows = [row for name in options.models for row in find_rows(name)]
    results = Results(describe_machine(options.peers))
    fetch([row.model for row in rows])
    for row in rows:
        print(f"measuring {row.name}", file=sys.stderr)
        if not is_cached(row.model):
            results.failures.append(f"{row.name}: could not be fetched")
            continue
        try:
            measure_row(row, options, results)
        except ChildError as error:
            results.failures.append(f"{row.name}: {error}")
    print_results(results)
    if options.json:
        with cache.staged(options.json) as path:
            path.write_text(json.dumps(asdict(results), indent=2) + "\n")
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
