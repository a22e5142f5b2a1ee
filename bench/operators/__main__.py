"""Times single operators beside ONNX Runtime, checks that their results agree, and compares their memory."""

import argparse
import json
import re
import sys
import textwrap
from dataclasses import asdict
from functools import partial
from pathlib import Path

from bench import cache
from bench.isolate import isolated
from bench.operators.case import Case
from bench.operators.cases import all_cases
from bench.operators.race import RUNTIMES, Result, peak_memory, time_row
from bench.report import TITLES, Column, markdown
from bench.runtimes import FRACTILE, ONNXRUNTIME
from bench.speed import describe_machine, thread_counts

LEAST_SPEEDUP = 0.95
MOST_MEMORY_SHARE = 2
LEAST_COUNTED_MIB = 1.0  # Resident memory is not measured more finely than this.


def memory_share(result: Result) -> float:
    ours, theirs = (max(result.peak_mib[runtime], LEAST_COUNTED_MIB) for runtime in (FRACTILE, ONNXRUNTIME))
    return ours / theirs


def documented_operators() -> list[str]:
    page = (cache.REPOSITORY / "docs" / "operators.md").read_text()
    supported = page.split("## Supported")[1].split("\n## ")[0]
    return [
        name if domain == "ai.onnx" else f"{domain}.{name}"
        for domain, names in re.findall(r"\*\*([\w.]+)\*\*: ([^.]+)\.", supported)
        for name in re.findall(r"\w+", names)
    ]


def table(results: list[Result], options: argparse.Namespace) -> str:
    columns = []
    for threads in options.threads:
        for runtime in RUNTIMES:
            times = [1e6 * one.seconds[threads][runtime] for one in results]
            columns.append(Column(f"{TITLES[runtime]} us", times, "{:.0f}"))
        speedups = [one.speedup(threads) for one in results]
        columns.append(Column(f"vs ORT, threads: {threads}", speedups, "{:.2f}x", has_mean=True))
    if options.memory:
        columns += [Column(f"{TITLES[r]} MiB", [one.peak_mib[r] for one in results], "{:.1f}") for r in RUNTIMES]
        columns.append(Column("of ORT's", [memory_share(one) for one in results], "{:.2f}", has_mean=True))
    return markdown([one.row for one in results], columns)


def print_list(title: str, items: list[str]) -> None:
    print(f"\n### {title}\n\n{textwrap.fill(', '.join(items) or 'None.', 120)}")


def print_shortfalls(results: list[Result], options: argparse.Namespace) -> None:
    for threads in options.threads:
        speedups = sorted((one.speedup(threads), one.row) for one in results)
        slow = [f"{row} {speedup:.2f}x" for speedup, row in speedups if speedup < LEAST_SPEEDUP]
        print_list(f"Below {LEAST_SPEEDUP}x, threads: {threads}", slow)
    if options.memory:
        large = [f"{one.row} {memory_share(one):.1f}x" for one in results if memory_share(one) > MOST_MEMORY_SHARE]
        print_list(f"More than {MOST_MEMORY_SHARE} times ONNX Runtime's memory", large)


def parse_arguments(cases: list[Case]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench operators", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="an operator, a type, or parts of a row's name such as Resize:uint8")
    add("--threads", type=thread_counts, default="1,2", help="thread counts")
    add("--seconds", type=float, default=0.06, help="time measured per row and thread count, over both runtimes")
    add("--memory", action=argparse.BooleanOptionalAction, default=True, help="measure peak memory")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    options = parser.parse_args()
    if unknown := [name for name in options.names if not any(case.is_named(name) for case in cases)]:
        parser.error(f"no row is named {', '.join(unknown)}")
    return options


def main() -> int:
    cases = all_cases()
    options = parse_arguments(cases)
    results, failures, measured = [], [], set()
    for case in cases:
        if options.names and not any(map(case.is_named, options.names)):
            continue
        try:
            result = time_row(case, options.threads, options.seconds)
        except Exception as error:
            failures.append(f"{case.name}: {error}")
            continue
        if result is not None:
            results.append(result)
            measured.add(case.operator)
    failures += [f"{one.row}: {one.failure}" for one in results if one.failure]
    if options.memory:
        peaks = isolated(partial(peak_memory, [one.row for one in results], max(options.threads)))
        for one, peak in zip(results, peaks, strict=True):
            one.peak_mib = peak

    machine = describe_machine([ONNXRUNTIME])
    print("; ".join(f"{name}: {value}" for name, value in machine.items()), end="\n\n")
    print(table(results, options) if results else "ONNX Runtime takes none of these rows.")
    print_shortfalls(results, options)
    if not options.names:
        print_list("Operators without a row", [name for name in documented_operators() if name not in measured])
    if failures:
        print("\n### Failures\n", *(f"- {failure}" for failure in failures), sep="\n")
    if options.json:
        with cache.staged(options.json) as path:
            figures = {"machine": machine, "rows": [asdict(one) for one in results], "failures": failures}
            path.write_text(json.dumps(figures, indent=2) + "\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
