"""Runs the modules of bench/mindspore/oracle in MindSpore's environment, and keeps what they export."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bench import cache
from bench.fetch import environment_python
from bench.mindspore.case import Case

REQUIREMENTS = cache.REPOSITORY / "requirements" / "mindspore.txt"
ENVIRONMENT = cache.ROOT / "mindspore-env"
EXPORTS = cache.ROOT / "mindir"


def start(*arguments: str | Path, threads: int = 1, **options: Any) -> subprocess.Popen[bytes]:
    """Starts MindSpore's interpreter. The options are those of `Popen`."""
    variables = os.environ | {"PYTHONPATH": str(cache.REPOSITORY), "GLOG_v": "4", "OMP_NUM_THREADS": str(threads)}
    python = environment_python(ENVIRONMENT, REQUIREMENTS, "--no-deps")
    return subprocess.Popen([python, *arguments], env=variables, **options)


def ask(module: str, *arguments: str | Path, question: object = None) -> None:
    """Runs a module to its end, with the pickled `question` as its input."""
    with start("-m", f"bench.mindspore.oracle.{module}", *arguments, stdin=subprocess.PIPE, stdout=sys.stderr) as child:
        child.communicate(pickle.dumps(question))
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, child.args)


def folder_of(case: Case) -> Path:
    """The name says what was exported, so a case that changes is exported again."""
    return EXPORTS / case.name


def export(cases: Sequence[Case]) -> None:
    """One process exports all that are missing, as importing MindSpore is slow. It reports each case that fails."""
    if missing := [case for case in cases if not folder_of(case).exists()]:
        print(f"exporting {len(missing)} of {len(cases)} cases into {EXPORTS}", file=sys.stderr)
        EXPORTS.mkdir(parents=True, exist_ok=True)
        ask("export", EXPORTS, question=missing)


def file_of(case: Case) -> Path:
    return next(folder_of(case).glob("model*.*"))


def arrays_of(case: Case, run: int, kind: str) -> list[cache.Array]:
    """What MindSpore was given in one run, or what it gave: `kind` is "input" or "output"."""
    with np.load(folder_of(case) / "runs.npz") as archive:
        return [archive[key] for key in archive if key.startswith(f"{run}.{kind}.")]
