"""Times this build against another build of Fractile, such as that of the commit before a change."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, median

from bench import cache
from bench.fetch import fetch
from bench.measure import Contender, wait_until_idle
from bench.runtimes import FRACTILE
from bench.workloads import STANDARD_MODELS, find_rows


def serve(name: str, threads: int) -> None:
    """Takes a turn for each line of input, and answers with its median seconds."""
    (row,) = find_rows(name)
    contender = Contender(FRACTILE, row, row.prepare(), threads)
    for _ in sys.stdin:
        contender.seconds.clear()
        contender.take_turn()
        wait_until_idle()
        print(median(contender.seconds), flush=True)


def start(build: Path, name: str, threads: int) -> subprocess.Popen[str]:
    """Two builds cannot share a process."""
    paths = {"PYTHONPATH": str(build / "python"), "LD_LIBRARY_PATH": str(build / "lib")}
    command = [sys.executable, "-c", f"from bench.versus import serve; serve({name!r}, {threads})"]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=cache.REPOSITORY, env=os.environ | paths)


def turn(server: subprocess.Popen[str]) -> float:
    assert server.stdin and server.stdout
    print(file=server.stdin, flush=True)
    return float(server.stdout.readline())


def speedup(other: Path, name: str, threads: int, rounds: int) -> float:
    """The median over rounds, in which each build goes first in turn."""
    with start(other, name, threads) as theirs, start(cache.REPOSITORY / "build", name, threads) as ours:
        orders = [(theirs, ours), (ours, theirs)]
        times = [{server: turn(server) for server in orders[i % 2]} for i in range(rounds)]
        return median(seconds[theirs] / seconds[ours] for seconds in times)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.versus", description=__doc__)
    parser.add_argument("build", type=Path, help="the other checkout's build folder")
    parser.add_argument("models", nargs="*", default=STANDARD_MODELS, help="zoo models or rows")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    if not (options.build / "python" / "fractile").is_dir():
        parser.error(f"{options.build} holds no build of the Python package")
    rows = [row for name in options.models for row in find_rows(name)]
    fetch([row.model for row in rows])
    ratios = []
    for row in rows:
        ratios.append(speedup(options.build.resolve(), row.name, options.threads, options.rounds))
        print(f"{row.name:24}{ratios[-1]:.3f}x", flush=True)
    print(f"{'geometric mean':24}{geometric_mean(ratios):.3f}x the other build's speed")


if __name__ == "__main__":
    main()
