"""`fractile tune` for a language model."""

import argparse
import json
import pathlib
from collections.abc import Sequence

from fractile import _command
from fractile._error import Error
from fractile._tune import is_for_language, tune

# The options of either command that take no value.
FLAGS = ("--json", "--no-fuse", "--map-weights", "--verify", "--help", "--")


def takes(words: Sequence[str]) -> bool:
    """Whether the words are for this command, and not for the native one."""
    values: dict[str, str] = {}  # By option. The model has none.
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            values.setdefault("", word)
        elif word not in FLAGS:
            option, equals, value = word.partition("=")
            values[option] = value if equals or not (word.startswith("--") or word == "-o") else next(rest, "")
    return is_for_language(values.get(""), values.get("--samples"))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fractile tune",
        description="Mixes int4 and int8 in a language model, for the smallest plan within a budget of KL divergence.",
    )
    add = parser.add_argument
    add("model", metavar="FOLDER", help="As for generate, in float32 or float16")
    add("--samples", required=True, action="append", metavar="TEXT", help="A UTF-8 text file or a folder; repeatable")
    add("--metric", help="kl, the only one")
    add("--max-error", type=float, metavar="E", help="The mean divergence of a token; 0.01 unless --max-size is given")
    add("--max-size", metavar="SIZE", help="Such as 90MB; without a budget, find nearly the least error within it")
    add("--confidence", type=float, default=0.95, metavar="C", help="Of the report's claim (default: 0.95)")
    add("-o", "--output", required=True, metavar="FILE", help="The plan to write, or RECIPE.json and a plan beside it")
    add("--html", metavar="FILE", help="Also write a page")
    add("--json", action="store_true", help="Print one JSON object")
    add("--threads", type=int, metavar="N", help="Default: all that this process may use")
    add("--map-weights", action="store_true", help="Read weights where they lie in the file, without a copy")
    for option in ("--precision", "--target", "--export", "--metric-output"):  # The library says why they do not apply.
        add(option, help=argparse.SUPPRESS)
    return parser


def _tune(arguments: argparse.Namespace) -> int:
    options = dict(vars(arguments))
    is_json = options.pop("json")
    if not arguments.output or not all(arguments.samples):
        raise Error("--output and --samples must not be empty")
    if len(arguments.samples) == 1:
        options["samples"] = arguments.samples[0]
    else:
        options["samples"] = map(pathlib.Path, arguments.samples)
    try:
        report = tune(**options, progress=True)
    except Error as error:
        if error.report is None:
            raise
        report = error.report
    print(json.dumps(report, indent=2) if is_json else str(report).rstrip("\n"))
    return 0 if report.passed else _command.CHECK_FAILED


def main(words: Sequence[str]) -> int:
    return _command.run(_tune, _parser().parse_args(words))
