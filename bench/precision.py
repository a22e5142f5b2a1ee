"""Tunes real models, and measures the recipes on unseen inputs beside the peers' lower precisions."""

# mypy: disable-error-code="import-untyped"

import argparse
import logging
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import fractile

from bench import cache, measure
from bench.error import worst_error
from bench.fetch import fetch
from bench.isolate import isolated
from bench.report import Column, markdown
from bench.runtimes import Runner, open_fractile, open_onnxruntime, open_openvino
from bench.samples import SAMPLES

BASELINE = "ORT fp32"
ROUNDS = 5


@dataclass(frozen=True)
class Outcome:
    tuning_seconds: float
    counts: dict[str, int]
    milliseconds: dict[str, float]
    errors: dict[str, float]


def dynamic_int8(path: Path, threads: int) -> Runner:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(path, Path(folder) / "int8.onnx", per_channel=True, weight_type=QuantType.QInt8)
        return open_onnxruntime(threads)(Path(folder) / "int8.onnx")


def measure_model(model: str, threads: int, max_error: float) -> Outcome:
    path = cache.model_path(model)
    tuning, unseen = SAMPLES[model]()
    start = time.perf_counter()
    report = fractile.tune(path, tuning, max_error, threads=threads)
    tuning_seconds = time.perf_counter() - start
    runners = {
        BASELINE: open_onnxruntime(threads)(path),
        "Fractile fp32": open_fractile(threads=threads)(path),
        "Fractile tuned": open_fractile(threads=threads, precision=report.recipe)(path),
        "ORT int8": dynamic_int8(path, threads),
        "OpenVINO bf16": open_openvino(threads, "bf16")(path),
    }
    expected = [runners[BASELINE](one) for one in unseen]
    errors = {name: max(map(worst_error, map(run, unseen), expected)) for name, run in runners.items()}
    seconds: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(ROUNDS):
        for name, run in runners.items():
            seconds[name] += measure.time_turn(partial(run, unseen[1]))
    milliseconds = {name: 1e3 * statistics.median(times) for name, times in seconds.items()}
    return Outcome(tuning_seconds, report.counts, milliseconds, errors)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.precision", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=list(SAMPLES), help=", ".join(SAMPLES))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--max-error", type=float, default=0.02)
    options = parser.parse_args()
    fetch(options.models)
    outcomes = [isolated(partial(measure_model, name, options.threads, options.max_error)) for name in options.models]
    columns = [Column(f"{BASELINE} ms", [one.milliseconds[BASELINE] for one in outcomes], "{:.1f}")]
    for name in list(outcomes[0].errors)[1:]:
        speeds = [one.milliseconds[BASELINE] / one.milliseconds[name] for one in outcomes]
        columns.append(Column(name, speeds, "{:.2f}x", has_mean=True))
        columns.append(Column("error", [one.errors[name] for one in outcomes], "{:.1e}"))
    columns.append(Column("tuning s", [one.tuning_seconds for one in outcomes], "{:.0f}"))
    print(markdown(options.models, columns), end="\n\n")
    for model, outcome in zip(options.models, outcomes, strict=True):
        print(f"{model}: {outcome.counts}")
    return int(any(one.errors["Fractile tuned"] > options.max_error for one in outcomes))


if __name__ == "__main__":
    sys.exit(main())
