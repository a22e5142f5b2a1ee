"""Tokens a second, and peak memory. Each function here expects a fresh process."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.generation.models import Model
from bench.generation.runtimes import FRACTILE, IMPORTERS, OPENERS, Fractile, Runtime
from bench.measure import peak_resident_mib, wait_until_idle
from bench.text import prose_tokens

PROMPT_TOKENS = 512
SHALLOW_TOKENS = 8
DEEP_TOKENS = 2000
DECODED_TOKENS = 32
BATCH = 8
MAX_LENGTH = 2048

PROMPT, SHALLOW, DEEP = "prompt", "shallow", "deep"


@dataclass(frozen=True)
class Speed:
    """Tokens a second."""

    rates: dict[str, dict[str, float]]  # By test, then by runtime.
    batch: float  # Fractile's, summed over the prompts.


def prose(model: Model, length: int) -> list[int]:
    return [int(token) for token in prose_tokens(model.repository, 1, length)[0]]


def openings(text: list[int]) -> Iterator[list[int]]:
    """The text from one place after another. No two start with the same token, so no cache serves a second."""
    starts = {token: place for place, token in enumerate(text[:-PROMPT_TOKENS])}
    return (text[place:] for place in starts.values())


def time_generation(runtime: Runtime, prompt: list[int], decoded: int) -> tuple[float, float]:
    """The seconds until the first token, and for the `decoded` tokens that follow it."""
    wait_until_idle()
    start = time.perf_counter()
    marks = [time.perf_counter() for _ in runtime.generate(prompt, 1 + decoded)]
    if len(marks) != 1 + decoded:
        raise RuntimeError(f"{type(runtime).__name__} gave {len(marks)} tokens, and {1 + decoded} were asked for")
    return marks[0] - start, marks[-1] - marks[0]


def time_batch(runtime: Fractile, texts: Iterator[list[int]], count: int) -> float:
    prompts = [next(texts)[:SHALLOW_TOKENS] for _ in range(BATCH)]
    wait_until_idle()
    start = time.perf_counter()
    answers = runtime.generate_batch(prompts, count)
    seconds = time.perf_counter() - start
    if [len(answer) for answer in answers] != [count] * BATCH:
        raise RuntimeError(f"a batch did not give {count} tokens for each prompt")
    return seconds


def race(model: Model, threads: int, rounds: int) -> Speed:
    """The runtimes take turns in rotating order, so that the machine's drift falls on all alike."""
    text = prose(model, DEEP_TOKENS)
    texts = openings(text)
    fractile = Fractile(model, threads, MAX_LENGTH)
    peers = [(name, start(model, threads, MAX_LENGTH)) for name, start in OPENERS.items() if name != FRACTILE]
    order = deque([(FRACTILE, fractile), *peers])
    rates: dict[str, dict[str, list[float]]] = {test: defaultdict(list) for test in (PROMPT, SHALLOW, DEEP)}

    for _, runtime in order:  # Reaching the depth also warms each runtime up.
        time_generation(runtime, text, 2)
    for _ in range(rounds):
        for name, runtime in order:
            rates[DEEP][name].append(DECODED_TOKENS / time_generation(runtime, text, DECODED_TOKENS)[1])
        order.rotate()

    texts = (opening for opening in texts if opening[0] != text[0])
    time_batch(fractile, texts, 2)
    batches = []
    for _ in range(rounds):
        long, short = next(texts)[:PROMPT_TOKENS], next(texts)[:SHALLOW_TOKENS]
        for name, runtime in order:
            rates[PROMPT][name].append(PROMPT_TOKENS / time_generation(runtime, long, 0)[0])
        for name, runtime in order:
            rates[SHALLOW][name].append(DECODED_TOKENS / time_generation(runtime, short, DECODED_TOKENS)[1])
        decoding = time_batch(fractile, texts, 1 + DECODED_TOKENS) - time_batch(fractile, texts, 1)
        batches.append(BATCH * DECODED_TOKENS / decoding)
        order.rotate()
    medians = {test: {name: median(each) for name, each in by_name.items()} for test, by_name in rates.items()}
    return Speed(medians, median(batches))


def peak_mib(model: Model, name: str, threads: int) -> float:
    """The most that is resident, above the imported library, through loading, a prompt and decoding."""
    prompt = prose(model, PROMPT_TOKENS)
    IMPORTERS[name]()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to what is resident now.
    baseline_mib = peak_resident_mib()
    time_generation(OPENERS[name](model, threads, MAX_LENGTH), prompt, DECODED_TOKENS)
    return peak_resident_mib() - baseline_mib


def allowed_mib(model: Model) -> float:
    return (1.15 * model.file_bytes() + model.cache_bytes(PROMPT_TOKENS + DECODED_TOKENS) + 64e6) / 2**20
