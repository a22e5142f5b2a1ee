"""The results of the generation benchmark, and their Markdown tables."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from bench.generation import quality, speed
from bench.generation.models import find_models
from bench.generation.runtimes import FRACTILE, GENAI, LLAMA, LLAMA_FLASH
from bench.report import Column, markdown

TESTS = {
    speed.PROMPT: f"A prompt of {speed.PROMPT_TOKENS} tokens",
    speed.SHALLOW: f"Decoding at depth {speed.SHALLOW_TOKENS}",
    speed.DEEP: f"Decoding at depth {speed.DEEP_TOKENS:,}",
}
ALLOWED = "allowed"


@dataclass
class Results:
    """Each dictionary is by the model's name."""

    machine: dict[str, str]
    speeds: dict[str, speed.Speed] = field(default_factory=dict)
    peak_mib: dict[str, dict[str, float]] = field(default_factory=dict)
    greedy: dict[str, quality.Agreement] = field(default_factory=dict)
    divergence: dict[str, dict[str, float]] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


def table(rows: dict[str, dict[str, float]], pattern: str, title: str, ratios: list[float]) -> str:
    """Figures by model and column, then a column of ratios with their mean over the quantised models."""
    columns = [Column(key, [row[key] for row in rows.values()], pattern) for key in next(iter(rows.values()))]
    float32 = [row for row, name in enumerate(rows) if not find_models(name)[0].quantised]
    columns.append(Column(title, ratios, "{:.2f}x", has_mean=True, left_out=float32))
    return markdown(list(rows), columns, "quantised, geometric mean")


def speed_tables(speeds: dict[str, speed.Speed]) -> Iterator[tuple[str, str]]:
    for test, title in TESTS.items():
        rows = {}
        for name, one in speeds.items():
            rates = one.rates[test]
            rows[name] = {FRACTILE: rates[FRACTILE], GENAI: rates[GENAI], LLAMA: max(rates[LLAMA], rates[LLAMA_FLASH])}
        ratios = [row[FRACTILE] / max(row[GENAI], row[LLAMA]) for row in rows.values()]
        yield f"{title}, tokens a second", table(rows, "{:.0f}", "vs the faster", ratios)
    rows = {name: {"one": one.rates[speed.SHALLOW][FRACTILE], "all": one.batch} for name, one in speeds.items()}
    ratios = [row["all"] / row["one"] for row in rows.values()]
    yield f"Fractile decoding {speed.BATCH} prompts at once, tokens a second", table(rows, "{:.0f}", "gain", ratios)


def sections(results: Results) -> Iterator[tuple[str, str]]:
    if results.speeds:
        yield from speed_tables(results.speeds)
    if rows := results.peak_mib:
        ratios = [row[FRACTILE] / row[ALLOWED] for row in rows.values()]
        yield "Peak memory, MiB", table(rows, "{:.0f}", "Fractile's share of it", ratios)
    if rows := results.divergence:
        ratios = [row[FRACTILE] / row[quality.ONNXRUNTIME] for row in rows.values()]
        yield "KL divergence from float32", table(rows, "{:.4f}", "Fractile over ORT", ratios)
    if results.greedy:
        lines = (
            f"- {name}: {n.equal} equal, {n.tied} tied, {n.different} different" for name, n in results.greedy.items()
        )
        yield "Greedy tokens against ONNX Runtime's", "\n".join(lines)
    if results.failures:
        yield "Failures", "\n".join(f"- {failure}" for failure in results.failures)
