"""Checks what `tune` promises, on sentences that it never sees.

FILE.tsv has a sentence and its label, 0 or 1, on each line, as the development set of SST-2 does.
"""

import argparse
import csv
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fractile
import numpy as np

from bench import cache, text
from bench.cache import Array, Tensors
from bench.fetch import fetch
from bench.report import Column, markdown
from bench.runtimes import Runner, open_fractile, open_onnxruntime

CLASSIFIER, ENCODER = "distilbert_sst2", "minilm"
BUDGET = 0.01
LEAST_SPEED_UP = 1.8
MOST_SECONDS = 300


def read_sentences(path: Path) -> list[tuple[Tensors, int]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE) if row and row[-1].isdigit()]
    tokenizer = text.tokenizer(text.MINILM)
    ids = [np.array([tokenizer.encode(row[0], padding=None).ids], np.int64) for row in rows]
    inputs = [{"input_ids": one, "attention_mask": np.ones_like(one)} for one in ids]
    return [(one, int(row[-1])) for one, row in zip(inputs, rows, strict=True)]


def first_outputs(run: Runner, samples: Sequence[Tensors]) -> list[Array]:
    return [next(iter(run(sample).values())) for sample in samples]


def changed(got: Array, expected: Array) -> float:
    return float(got.argmax() != expected.argmax())


def relative_error(got: Array, expected: Array) -> float:
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def mean_seconds(runners: Sequence[Runner], samples: Sequence[Tensors], rounds: int = 3) -> list[float]:
    """The runners take turns on a few samples at a time. Each sample counts with its median."""
    seconds = np.zeros((len(runners), len(samples), rounds))
    for turn in range(rounds):
        for first in range(0, len(samples), 16):
            for which, run in enumerate(runners):
                time.sleep(0.05)  # The threads of the other runtime stop spinning.
                for index in range(first, min(first + 16, len(samples))):
                    start = time.perf_counter()
                    run(samples[index])
                    seconds[which, index, turn] = time.perf_counter() - start
    return [float(mean) for mean in np.median(seconds, axis=2).mean(axis=1)]


def check_labels(sentences: list[tuple[Tensors, int]], options: argparse.Namespace) -> bool:
    """Tunes the classifier for top1, and measures the recipe against ONNX Runtime on the other sentences."""
    path = cache.model_path(CLASSIFIER)
    shuffled = [sentences[index] for index in np.random.default_rng(options.seed).permutation(len(sentences))]
    samples = [{**inputs, "label": label} for inputs, label in shuffled[: options.samples]]
    unseen = [inputs for inputs, _ in shuffled[options.samples :]]
    start = time.perf_counter()
    report = fractile.tune(path, samples, BUDGET, metric="top1", threads=options.threads, progress=True)
    tuning_seconds = time.perf_counter() - start
    runners = [
        open_onnxruntime(options.threads)(path),
        open_fractile(threads=options.threads, precision=report.recipe)(path),
    ]
    expected, got = (first_outputs(run, unseen) for run in runners)
    share = statistics.mean(map(changed, got, expected))
    theirs, ours = mean_seconds(runners, unseen)
    columns = [
        Column("tuning s", [tuning_seconds], "{:.0f}"),
        Column("claim", [report.claim["bound"]], "{:.2%}"),
        Column(f"changed of {len(unseen)}", [share * len(unseen)], "{:.0f}"),
        Column("ORT fp32 ms", [theirs * 1e3], "{:.1f}"),
        Column("tuned ms", [ours * 1e3], "{:.1f}"),
        Column("vs ORT", [theirs / ours], "{:.2f}x"),
    ]
    print(report, markdown([CLASSIFIER], columns, ""), sep="\n")
    return share <= BUDGET and theirs / ours >= LEAST_SPEED_UP and tuning_seconds < MOST_SECONDS


@dataclass(frozen=True)
class Task:
    model: str
    metric: str
    budget: float
    miss: Callable[[Array, Array], float]  # Whether an output is of the kind whose share the claim bounds.


def splits(task: Task, samples: list[Tensors], options: argparse.Namespace) -> Iterator[tuple[float, float]]:
    """Gives the bound that each tuning states, and the share of misses among the sentences that it did not get."""
    path = cache.model_path(task.model)
    session = fractile.Session(path, threads=options.threads)
    expected = first_outputs(session.run, samples)
    known: dict[str, Array] = {}
    for seed in range(options.seed, options.seed + options.splits):
        order = np.random.default_rng(seed).permutation(len(samples))
        given: Any = [samples[index] for index in order[: options.samples]]
        report = fractile.tune(session, given, task.budget, metric=task.metric, confidence=options.confidence)
        recipe = json.dumps(report.recipe)
        if recipe not in known:
            got = first_outputs(open_fractile(threads=options.threads, precision=report.recipe)(path), samples)
            known[recipe] = np.array(list(map(task.miss, got, expected)))
        bound, share = report.claim["bound"], float(known[recipe][order[options.samples :]].mean())
        print(f"{task.model} {seed}: bound {bound:.2%}, unseen {share:.2%}, {report.counts}", file=sys.stderr)
        yield bound, share


def check_coverage(sentences: list[tuple[Tensors, int]], options: argparse.Namespace) -> bool:
    """Tunes both models on random splits, and counts how often the other sentences break the stated bound."""
    tasks = [
        Task(CLASSIFIER, "top1", BUDGET, changed),
        Task(ENCODER, "l2", 2 * BUDGET, lambda got, expected: relative_error(got, expected) > 2 * BUDGET),
    ]
    plain = [inputs for inputs, _ in sentences]
    typed = [{**inputs, "token_type_ids": np.zeros_like(inputs["input_ids"])} for inputs in plain]
    results = [np.array(list(splits(task, typed if task.model == ENCODER else plain, options))) for task in tasks]
    broken = [int((one[:, 1] > one[:, 0]).sum()) for one in results]
    columns = [
        Column("median bound", [float(np.median(one[:, 0])) for one in results], "{:.1%}"),
        Column("mean unseen", [one[:, 1].mean() for one in results], "{:.2%}"),
        Column("worst unseen", [one[:, 1].max() for one in results], "{:.2%}"),
        Column(f"broken of {options.splits}", broken, "{}"),
    ]
    print(markdown([f"{task.model}, {task.metric} {task.budget}" for task in tasks], columns, ""))
    allowed: int = round((1 - options.confidence) * options.splits)
    return max(broken) <= allowed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.promise", description=__doc__)
    checks = parser.add_subparsers(required=True)
    for name, check, samples, threads in (("labels", check_labels, 600, 2), ("coverage", check_coverage, 100, 1)):
        command = checks.add_parser(name, help=check.__doc__)
        command.set_defaults(check=check)
        command.add_argument("sentences", type=Path, metavar="FILE.tsv")
        command.add_argument("--samples", type=int, default=samples, help="how many `tune` gets")
        command.add_argument("--threads", type=int, default=threads)
        command.add_argument("--seed", type=int, default=0)
    command.add_argument("--splits", type=int, default=20)
    command.add_argument("--confidence", type=float, default=0.95)
    options = parser.parse_args()
    fetch([CLASSIFIER, ENCODER])
    return int(not options.check(read_sentences(options.sentences), options))


if __name__ == "__main__":
    sys.exit(main())
