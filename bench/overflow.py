"""Plants a node that overflows float16 in MiniLM, and checks that compare names it and tune repairs it."""

import argparse
import csv
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import fractile
import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from bench import cache, samples
from bench.cache import Tensors
from bench.error import worst_error
from bench.fetch import fetch
from bench.runtimes import open_onnxruntime

MODEL = "minilm"
GAIN = 32768  # Takes a magnitude of 2 or more past float16's range, and rounds nothing.
MAX_ERROR = 0.01


def victims(inputs: Tensors, folder: Path) -> list[str]:
    """The tensors that the gain overflows. A mask is past the range already."""
    fractile.Session(cache.model_path(MODEL), fuse=False).run(inputs, dump=fractile.Dump(folder, statistics_only=True))
    with (folder / "statistics.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["dtype"] == "float32"]
    return [row["name"] for row in rows if 2.5 < float(row["max"]) < 1e4 and float(row["min"]) > -1e4]


def planted_after(tensor: str) -> bytes:
    model = onnx.load(cache.model_path(MODEL))
    position, producer = next((index, node) for index, node in enumerate(model.graph.node) if tensor in node.output)
    producer.output[list(producer.output).index(tensor)] = "before"
    model.graph.node.insert(position + 1, onnx.helper.make_node("Mul", ["before", "gain"], ["large"], "planted"))
    model.graph.node.insert(position + 2, onnx.helper.make_node("Div", ["large", "gain"], [tensor], "restored"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(GAIN, np.float32), "gain"))
    return bytes(model.SerializeToString())


def trial(tensor: str, tuning: list[Tensors], unseen: Tensors, export: Path) -> bool:
    model = planted_after(tensor)
    culprit = fractile.compare(model, tuning[0], precision="fp16").culprit
    kept = list(fractile.tune(model, tuning, MAX_ERROR, precision="fp16", export=export).recipe["nodes"])
    onnx.checker.check_model(export, full_check=True)
    expected = open_onnxruntime()(cache.model_path(MODEL))(unseen)
    results: Any = ReferenceEvaluator(str(export)).run(None, unseen)
    in_half = dict(zip(expected, results, strict=True))
    errors = [worst_error(outputs, expected) for outputs in (in_half, open_onnxruntime()(export)(unseen))]
    passed = culprit == "planted" and max(errors) <= MAX_ERROR
    print(
        f"{'ok  ' if passed else 'FAIL'}  {tensor}: culprit {culprit}, kept {kept}, error {errors[0]:.1e}", flush=True
    )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.overflow", description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    fetch([MODEL])
    tuning, unseen = samples.passages(10, with_token_types=True)
    with tempfile.TemporaryDirectory() as folder:
        tensors = random.Random(options.seed).sample(victims(tuning[0], Path(folder)), options.trials)
        passed = sum(trial(tensor, tuning[:6], unseen[1], Path(folder) / "mixed.onnx") for tensor in tensors)
    print(f"{passed} of {options.trials} passed")
    return int(passed < options.trials)


if __name__ == "__main__":
    sys.exit(main())
