"""Checks Fractile against ONNX Runtime on real models and real inputs."""

import argparse
import sys
import textwrap
from dataclasses import dataclass
from functools import partial

from bench import cache
from bench.catalog import MODELS
from bench.error import MAX_ERROR, worst_error
from bench.fetch import fetch, is_cached
from bench.isolate import ChildError, isolated
from bench.runtimes import FRACTILE, ONNXRUNTIME, open_fractile, open_onnxruntime
from bench.tasks import Subject

MAX_ERROR_OF_SENSITIVE_MODEL = 1e-3
ANSWER_WIDTH = 80


@dataclass(frozen=True)
class Verdict:
    passed: bool
    detail: str


def judge_outputs(ours: Subject, reference: Subject, max_error: float) -> Verdict:
    error = worst_error(ours.outputs, reference.outputs)
    if MODELS[ours.model].quantised:
        return Verdict(True, f"error {error:.1e} (quantised: judged by its answer)")
    if error <= max_error:
        return Verdict(True, f"error {error:.1e}")
    unoptimised = Subject(ours.model, ONNXRUNTIME, open_onnxruntime(optimise=False))
    spread = worst_error(reference.outputs, unoptimised.outputs)
    passed = spread > MAX_ERROR and error <= MAX_ERROR_OF_SENSITIVE_MODEL
    return Verdict(passed, f"error {error:.1e} (ONNX Runtime optimised against unoptimised: {spread:.1e})")


def judge_task(ours: Subject, reference: Subject) -> list[Verdict]:
    model = MODELS[ours.model]
    if model.task is None:
        return []
    answer, wanted = model.task(ours), model.task(reference)
    if answer != wanted:
        return [Verdict(False, f"answered {answer}, but ONNX Runtime {wanted}")]
    if model.expected not in answer.lower():
        return [Verdict(False, f"both runtimes answered {answer}, without the expected {model.expected}")]
    return [Verdict(True, textwrap.shorten(answer, ANSWER_WIDTH))]


def compare(name: str, options: argparse.Namespace) -> Verdict:
    ours = Subject(name, FRACTILE, open_fractile(target=options.target, precision=options.precision))
    reference = Subject(name, ONNXRUNTIME, open_onnxruntime())
    verdicts = [judge_outputs(ours, reference, options.max_error), *judge_task(ours, reference)]
    return Verdict(all(verdict.passed for verdict in verdicts), "; ".join(verdict.detail for verdict in verdicts))


def check(name: str, options: argparse.Namespace) -> Verdict:
    if not is_cached(name):
        return Verdict(False, "could not be fetched")
    if options.fetch_only:
        return Verdict(True, str(cache.model_path(name)))
    try:
        return isolated(partial(compare, name, options))
    except ChildError as error:
        return Verdict(False, str(error))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev zoo", description=__doc__, epilog=f"models: {', '.join(MODELS)}")
    parser.add_argument("models", nargs="*", metavar="MODEL", default=list(MODELS), help="default: all")
    parser.add_argument("--fetch-only", action="store_true", help="fill the cache and check nothing")
    parser.add_argument("--target", help="Fractile's target")
    parser.add_argument("--precision", help="Fractile's precision")
    parser.add_argument("--max-error", type=float, default=MAX_ERROR, help="default: %(default)s")
    options = parser.parse_args()
    if unknown := [name for name in options.models if name not in MODELS]:
        parser.error(f"unknown model {', '.join(unknown)}; expected one of {', '.join(MODELS)}")
    return options


def main() -> int:
    options = parse_arguments()
    fetch(options.models)
    width = max(map(len, options.models))
    failures = 0
    for name in options.models:
        verdict = check(name, options)
        failures += not verdict.passed
        print(f"{'ok  ' if verdict.passed else 'FAIL'}  {name:{width}}  {verdict.detail}", flush=True)
    print(f"{len(options.models) - failures} passed, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
