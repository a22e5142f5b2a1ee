"""Measures text generation beside onnxruntime-genai and llama.cpp: speed, peak memory and quality."""

import argparse
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from bench import cache
from bench.generation import llama_build, quality, speed
from bench.generation.models import MODELS, Model, convert, find_models
from bench.generation.report import ALLOWED, Results, sections
from bench.generation.runtimes import FRACTILE, GENAI, LLAMA, LLAMA_FLASH
from bench.isolate import ChildError, isolated
from bench.speed import describe_machine

PARTS = ("speed", "memory", "quality")
MAX_ROUNDS = 10  # The text has only so many different first tokens for prompts.


@contextmanager
def step(title: str, results: Results) -> Iterator[None]:
    print(f"measuring {title}", file=sys.stderr)
    try:
        yield
    except ChildError as error:
        results.failures.append(f"{title}: {error}")


def measure_memory(model: Model, threads: int, results: Results) -> None:
    runtimes = {FRACTILE: FRACTILE, GENAI: GENAI, LLAMA: LLAMA_FLASH}
    peaks = {title: isolated(partial(speed.peak_mib, model, name, threads)) for title, name in runtimes.items()}
    results.peak_mib[model.name] = {**peaks, ALLOWED: speed.allowed_mib(model)}


def measure_quality(models: list[Model], threads: int, results: Results) -> None:
    for original in dict.fromkeys(model.original for model in models):
        if original in models:
            with step(f"the greedy tokens of {original.name}", results):
                results.greedy[original.name] = isolated(partial(quality.greedy_agreement, original, threads))
        if quantised := [model for model in models if model.quantised and model.original == original]:
            with step(f"the divergence of {original.size}", results):
                results.divergence |= isolated(partial(quality.divergences, quantised, threads))
    for name, agreement in results.greedy.items():
        if agreement.different:
            results.failures.append(f"{name}: greedy tokens differ from ONNX Runtime's")
    for name, row in results.divergence.items():
        if not row[FRACTILE] <= quality.MAX_DIVERGENCE_RATIO * row[quality.ONNXRUNTIME]:
            results.failures.append(f"{name}: the divergence is more than 5% above ONNX Runtime's")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench generation", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="a row like 135M-int4, a size or a precision (default: all)")
    add("--only", choices=PARTS, action="append", help="measure this part alone; may be repeated")
    add("--threads", type=int, default=2, help="the thread count (default: 2)")
    add("--rounds", type=int, default=3, help="the turns that each runtime takes at each test (default: 3)")
    add("--fetch-only", action="store_true", help="fill the cache and measure nothing")
    add("--json", type=Path, metavar="FILE", help="also write every figure to this file")
    options = parser.parse_args()
    if unknown := [name for name in options.models if not find_models(name)]:
        parser.error(f"unknown model {', '.join(unknown)}; the models are {', '.join(one.name for one in MODELS)}")
    if options.threads < 1 or not 1 <= options.rounds <= MAX_ROUNDS:
        parser.error(f"--threads must be at least 1, and --rounds from 1 to {MAX_ROUNDS}")
    return options


def main() -> int:
    options = parse_arguments()
    models = list(dict.fromkeys(model for name in options.models for model in find_models(name))) or MODELS
    parts = options.only or PARTS
    llama_build.build()
    for model in models:
        convert(model)
        convert(model.original)
        llama_build.convert(model)
    if options.fetch_only:
        return 0

    llama = f"that of llama-cpp-python {llama_build.VERSION}, {llama_build.system_info()}"
    machine = describe_machine(["onnxruntime", "onnxruntime-genai"])
    results = Results({**machine, LLAMA: llama, "threads": str(options.threads)})
    for model in models:
        if "speed" in parts:
            with step(f"the speed of {model.name}", results):
                results.speeds[model.name] = isolated(partial(speed.race, model, options.threads, options.rounds))
        if "memory" in parts:
            with step(f"the memory of {model.name}", results):
                measure_memory(model, options.threads, results)
    if "quality" in parts:
        measure_quality(models, options.threads, results)

    print("; ".join(f"{name}: {value}" for name, value in results.machine.items()))
    for title, body in sections(results):
        print(f"\n### {title}\n\n{body}")
    if options.json:
        with cache.staged(options.json) as path:
            path.write_text(json.dumps(asdict(results), indent=2) + "\n")
    return 1 if results.failures else 0


if __name__ == "__main__":
    sys.exit(main())
