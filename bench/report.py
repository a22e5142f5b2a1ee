"""The benchmark's results, and their Markdown tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from bench.measure import Footprint, Timing
from bench.runtimes import FRACTILE, ONNXRUNTIME, OPENVINO

TITLES = {FRACTILE: "Fractile", ONNXRUNTIME: "ORT", OPENVINO: "OpenVINO"}


@dataclass(frozen=True)
class Speed:
    row: str
    threads: int
    gflop: float
    peak_gflops: float
    runtimes: dict[str, Timing]

    @property
    def gflops(self) -> float:
        return self.gflop / self.runtimes[FRACTILE].median_ms * 1e3

    def speedup(self, peer: str) -> float:
        return self.runtimes[peer].median_ms / self.runtimes[FRACTILE].median_ms


@dataclass(frozen=True)
class Loading:
    row: str
    threads: int
    runtimes: dict[str, Footprint]


@dataclass(frozen=True)
class Column:
    title: str
    values: Sequence[float]
    pattern: str
    has_mean: bool = False
    left_out: Sequence[int] = ()  # The rows that the mean does not count.

    def cells(self) -> list[str]:
        counted = [value for row, value in enumerate(self.values) if row not in self.left_out]
        mean = self.pattern.format(geometric_mean(counted)) if self.has_mean and counted else ""
        return [self.title, *map(self.pattern.format, self.values), mean]


def markdown(rows: Sequence[str], columns: Sequence[Column], mean: str = "geometric mean") -> str:
    names = ["row", *rows, mean]
    padded = [[name.ljust(max(map(len, names))) for name in names]]
    for cells in (column.cells() for column in columns):
        padded.append([cell.rjust(max(map(len, cells))) for cell in cells])
    head, *body = zip(*padded, strict=True)
    rule = ["-" * len(head[0]), *("-" * (len(title) - 1) + ":" for title in head[1:])]
    return "\n".join(f"| {' | '.join(line)} |" for line in (head, rule, *body))


def latency_columns(results: Sequence[Speed]) -> list[Column]:
    runtimes = list(results[0].runtimes)
    peers = [runtime for runtime in runtimes if runtime != FRACTILE]
    return [
        *(Column(f"{TITLES[r]} ms", [one.runtimes[r].median_ms for one in results], "{:.2f}") for r in runtimes),
        *(Column(f"vs {TITLES[p]}", [one.speedup(p) for one in results], "{:.2f}x", has_mean=True) for p in peers),
    ]


def quantised_table(results: Sequence[Speed]) -> str:
    errors = [
        Column(f"{TITLES[runtime]} error", [one.runtimes[runtime].error for one in results], "{:.3f}")
        for runtime in results[0].runtimes
    ]
    return markdown([one.row for one in results], latency_columns(results) + errors)


def speed_table(results: Sequence[Speed]) -> str:
    columns = [
        *latency_columns(results),
        Column("GFLOP/s", [one.gflops for one in results], "{:.0f}"),
        Column("FMA peak", [one.peak_gflops for one in results], "{:.0f}"),
        Column("of peak", [one.gflops / one.peak_gflops for one in results], "{:.0%}"),
        Column("error", [one.runtimes[FRACTILE].error for one in results], "{:.1e}"),
    ]
    return markdown([one.row for one in results], columns)


def footprint_columns(results: Sequence[Loading], unit: str, measure: Callable[[Footprint], float]) -> list[Column]:
    values = {runtime: [measure(one.runtimes[runtime]) for one in results] for runtime in results[0].runtimes}
    ratios = [ours / theirs for ours, theirs in zip(values[FRACTILE], values[ONNXRUNTIME], strict=True)]
    return [
        *(Column(f"{TITLES[runtime]} {unit}", figures, "{:.0f}") for runtime, figures in values.items()),
        Column("of ORT's", ratios, "{:.2f}", has_mean=True),
    ]


def loading_table(results: Sequence[Loading]) -> str:
    times = footprint_columns(results, "ms", lambda footprint: footprint.load_ms)
    memory = footprint_columns(results, "MiB", lambda footprint: footprint.peak_mib)
    return markdown([one.row for one in results], times + memory)
