"""Checks Fractile against MindSpore, which it installs into an environment of its own. It fails if they differ."""

import argparse
import sys
from collections.abc import Callable
from fnmatch import fnmatch

from bench.mindspore.cases import CASES, networks
from bench.mindspore.formats import check_formats
from bench.mindspore.results import check_cases, check_primitives
from bench.mindspore.speed import check_speed
from bench.mindspore.tools import check_dumps, check_page


def main() -> None:
    # They read `arguments` and `cases` when they are called.
    checks: dict[str, Callable[[], list[str]]] = {
        "cases": lambda: check_cases(cases) + (check_primitives(cases) if cases is CASES else []),
        "dumps": check_dumps,
        "page": check_page,
        "formats": check_formats,
        "speed": lambda: check_speed(arguments.threads, arguments.rounds),
    }
    parser = argparse.ArgumentParser(prog="./dev mindspore", description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"some of: {', '.join(checks)}; by default all")
    parser.add_argument("--only", nargs="+", default=[], metavar="PATTERN", help="check only these groups of cases")
    parser.add_argument("--mindcv", nargs="+", default=[], metavar="NAME", help="check only these networks of MindCV")
    parser.add_argument("--mindocr", nargs="+", default=[], metavar="NAME", help="or these of MindOCR")
    parser.add_argument("--size", type=int, nargs=2, default=[224, 224], metavar=("H", "W"), help="of their images")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="for the speed")
    parser.add_argument("--rounds", type=int, default=15, help="the turns that each runtime takes")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.checks if name not in checks]:
        parser.error(f"there is no check {unknown[0]}; there are {', '.join(checks)}")

    cases = [networks.mindcv(name, *arguments.size) for name in arguments.mindcv]
    cases += [networks.mindocr(name, *arguments.size) for name in arguments.mindocr]
    for pattern in arguments.only:
        if not (matching := [case for case in CASES if fnmatch(case.group, pattern)]):
            parser.error(f"{pattern} matches none of: {', '.join(dict.fromkeys(case.group for case in CASES))}")
        cases += matching
    names = arguments.checks or (["cases"] if cases else list(checks))
    cases = cases or CASES

    failures = []
    for name in names:
        print(f"\n## {name.capitalize()}\n", flush=True)
        failures += checks[name]()
    if failures:
        sys.exit("\n".join(["", *failures, f"\n{len(failures)} failed"]))


if __name__ == "__main__":
    main()
