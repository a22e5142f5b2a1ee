"""Tunes a language model to the size of llama.cpp's Q4_0, and measures it beside that and the genai builder's int4."""

import argparse
import sys
import tempfile
import time
from collections import deque
from pathlib import Path
from statistics import median

import fractile

from bench import cache
from bench.generation import llama_build, quality, speed
from bench.generation.models import Model, convert
from bench.generation.runtimes import Fractile, Llama

TUNED, BUILDER, Q4_0 = "Fractile, tuned", "Fractile, the builder's int4", "llama.cpp Q4_0"
MAX_DIVERGENCE_RATIO = 0.6
LEAST_SPEED_RATIO = 0.9
ROUNDS = 25


def tune(model: Model, samples: list[Path], plan: Path, threads: int) -> None:
    start = time.perf_counter()
    limit = model.gguf.stat().st_size
    report = fractile.tune(model.original.folder, samples, max_size=limit, output=plan, threads=threads, progress=True)
    print(str(report).partition("\nkept high")[0])
    print(f"Tuning took {time.perf_counter() - start:.0f} s.\n")


def rates(model: Model, runtimes: dict[str, Fractile | Llama]) -> dict[str, list[float]]:
    """Tokens a second in each round. The runtimes take turns in rotating order."""
    prompt = speed.prose(model, speed.SHALLOW_TOKENS)
    found: dict[str, list[float]] = {name: [] for name in runtimes}
    order = deque(runtimes.items())
    for _ in range(1 + ROUNDS):
        for name, runtime in order:
            found[name].append(speed.DECODED_TOKENS / speed.time_generation(runtime, prompt, speed.DECODED_TOKENS)[1])
        order.rotate()
    return {name: each[1:] for name, each in found.items()}


def measure(model: Model, plan: Path, ids: list[int], threads: int) -> bool:
    runtimes: dict[str, Fractile | Llama] = {
        TUNED: Fractile(model, threads, quality.SCORED_TOKENS, plan),
        BUILDER: Fractile(model, threads, quality.SCORED_TOKENS),
        Q4_0: Llama(model, threads, quality.SCORED_TOKENS, flash=True),
    }
    sizes = {TUNED: plan.stat().st_size, BUILDER: model.file_bytes(), Q4_0: model.gguf.stat().st_size}
    divergence = quality.divergence_from(model.original, ids, threads)
    errors = {name: divergence(runtime.logits(ids)) for name, runtime in runtimes.items()}
    by_round = rates(model, runtimes)
    ratios = {
        name: median(rate / other for rate, other in zip(each, by_round[BUILDER], strict=True))
        for name, each in by_round.items()
    }
    print("| Model | MB | KL divergence | Of Q4_0's | Tokens a second | Of the builder's |\n|---|---|---|---|---|---|")
    for name in runtimes:
        quality_cells = f"{errors[name]:.3f} | {errors[name] / errors[Q4_0]:.2f}x"
        speed_cells = f"{median(by_round[name]):.0f} | {ratios[name]:.2f}x"
        print(f"| {name} | {sizes[name] / 1e6:.2f} | {quality_cells} | {speed_cells} |")
    is_close = errors[TUNED] <= MAX_DIVERGENCE_RATIO * errors[Q4_0]
    return sizes[TUNED] <= sizes[Q4_0] and is_close and ratios[TUNED] >= LEAST_SPEED_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.generation.tuned", description=__doc__)
    add = parser.add_argument
    add("size", nargs="?", choices=("135M", "360M"), default="135M")
    add("--threads", type=int, default=2, help="the thread count (default: 2)")
    add("--samples", type=Path, metavar="FILE", help="the text to tune on (default: this project's docs and licence)")
    add("--unseen", type=Path, metavar="FILE", help="the text to measure on (default: a part of Python's manual)")
    add("--plan", type=Path, metavar="FILE", help="keep the plan here; if it is there already, measure it as it is")
    options = parser.parse_args()
    model = Model(options.size, "int4")
    llama_build.build()
    convert(model)
    convert(model.original)
    llama_build.convert(model)
    own_text = [*sorted(cache.REPOSITORY.glob("docs/*.md")), cache.REPOSITORY / "LICENSE"]
    ids = quality.sample_text(model, options.unseen.read_text() if options.unseen else None)
    with tempfile.TemporaryDirectory() as scratch:
        plan = options.plan or Path(scratch) / "model.plan"
        if not plan.exists():
            tune(model, [options.samples] if options.samples else own_text, plan, options.threads)
        return 0 if measure(model, plan, ids, options.threads) else 1


if __name__ == "__main__":
    sys.exit(main())
