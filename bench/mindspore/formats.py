"""Checks the conversions to and from Ascend's formats against MindSpore's own converter and msprobe's."""

import math
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fractile
import numpy as np

from bench.mindspore.environment import ask

TRIALS = 24
DTYPES = ("float32", "float16", "int8")
RANKS = {"NHWC": 4, "HWCN": 4, "NC1HWC0": 4, "FRACTAL_Z": 4, "NDC1HWC0": 5, "FRACTAL_Z_3D": 5}

Trial = dict[str, Any]


def shapes(random: np.random.Generator) -> Iterator[tuple[str, str, list[int], dict[str, Any]]]:
    """One draw of each conversion: its label, format, shape and options. Extents lie around the edges of blocks."""

    def wide() -> int:
        return int(random.choice([1, 3, 15, 16, 17, 32, 33, 50]))

    def narrow(count: int) -> list[int]:
        return [int(extent) for extent in random.integers(1, 4, count)]

    for format, rank in RANKS.items():
        yield format, format, [wide(), wide(), *narrow(rank - 2)], {}
    yield "FRACTAL_NZ", "FRACTAL_NZ", [*narrow(int(random.integers(3))), wide(), wide()], {}
    groups, outputs, inputs = (int(random.choice(options)) for options in ([2, 3, 8, 20], [1, 4, 16], [1, 4, 8, 16]))
    yield "FRACTAL_Z with groups", "FRACTAL_Z", [groups * outputs, inputs, *narrow(2)], {"groups": groups}
    input_size, hidden_size = wide(), wide()
    yield "ND_RNN_BIAS", "ND_RNN_BIAS", [4 * hidden_size], {"hidden_size": hidden_size}
    rows = int(random.choice([input_size, hidden_size, input_size + hidden_size]))
    yield (
        "FRACTAL_ZN_RNN",
        "FRACTAL_ZN_RNN",
        [rows, 4 * hidden_size],
        {"input_size": input_size, "hidden_size": hidden_size},
    )


def trials() -> Iterator[Trial]:
    random = np.random.default_rng(0)
    for dtype in DTYPES * TRIALS:
        for label, format, shape, options in shapes(random):
            if (format, dtype) != ("FRACTAL_ZN_RNN", "int8"):  # Fractile refuses it, as its order is not published.
                plain = random.integers(1, 128, shape).astype(dtype)
                packed = fractile.to_format(plain, format, **options)
                yield {"label": label, "format": format, "options": options, "plain": plain, "packed": packed}


def is_known_to_differ(trial: Trial, question: str) -> bool:
    """The two places, which docs/ascend.md describes, where an oracle contradicts itself or the other one."""
    groups, plain = trial["options"].get("groups", 1), trial["plain"]
    if question == "MindSpore's shape":
        return bool(groups > 1 and plain.itemsize == 1)
    groups_in_a_pack = math.lcm(
        *(16 // math.gcd(extent, 16) for extent in (plain.shape[0] // groups, plain.shape[-3 % plain.ndim]))
    )
    return question == "msprobe packs" and groups > groups_in_a_pack


def agrees(trial: Trial, question: str, answer: Any) -> bool:
    if question.endswith("shape"):
        return list(trial["packed"].shape) == list(answer)
    if question.endswith("unpacks"):
        return np.array_equal(answer, trial["plain"])
    if not np.array_equal(answer, trial["packed"]):
        return False
    return np.array_equal(
        fractile.from_format(answer, trial["format"], trial["plain"].shape, **trial["options"]), trial["plain"]
    )


def check_formats() -> list[str]:
    """Prints how many trials agree with each answer of an oracle, and returns the differences that are not known."""
    asked = list(trials())
    with tempfile.TemporaryDirectory() as folder:
        ask("formats", folder, question=asked)
        answers: list[dict[str, Any]] = pickle.loads((Path(folder) / "answers.pickle").read_bytes())
    tried: Counter[tuple[str, str]] = Counter()
    equal: Counter[tuple[str, str]] = Counter()
    failures = []
    for trial, answered in zip(asked, answers, strict=True):
        for question, answer in answered.items():
            tried[trial["label"], question] += 1
            if agrees(trial, question, answer):
                equal[trial["label"], question] += 1
            elif not is_known_to_differ(trial, question):
                tensor = f"{trial['plain'].dtype}{list(trial['plain'].shape)} {trial['options']}"
                failures.append(f"{trial['format']} of {tensor} differs in: {question}")
    labels, questions = (list(dict.fromkeys(keys)) for keys in zip(*tried, strict=True))
    print(f"| Format | {' | '.join(questions)} |\n|---|{'---:|' * len(questions)}")
    for label in labels:
        keys = [(label, question) for question in questions]
        print(f"| {label} | {' | '.join(f'{equal[key]} of {tried[key]}' if tried[key] else '' for key in keys)} |")
    return failures
