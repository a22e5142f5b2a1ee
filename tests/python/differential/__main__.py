import argparse
import sys
from pathlib import Path

import numpy as np
import onnx

from . import __doc__ as description
from .awkward import awkward_disagreements, awkward_model
from .compare import disagreements
from .generate import random_model


def main():
    parser = argparse.ArgumentParser("python -m differential", description=description.splitlines()[0])
    parser.add_argument("count", type=int)
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument("--awkward", action="store_true", help="draw NaN, Inf, denormals, outliers and the like")
    parser.add_argument("--save", type=Path, metavar="DIR", help="write each failing model and its inputs here")
    parser.add_argument("--verbose", action="store_true", help="print each seed before it runs, to find a crash")
    arguments = parser.parse_args()
    failed = 0
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        if arguments.verbose:
            print(f"seed {seed}", flush=True)
        if arguments.awkward:
            kind, model, *runs = awkward_model(seed)
            problems = awkward_disagreements(kind, model, *runs, threads=1 + seed % 3)
        else:
            model, runs, shrunk = random_model(seed)
            problems = disagreements(model, runs, shrunk, threads=1 + seed % 3)
            runs = [*runs, shrunk]
        if not problems:
            continue
        failed += 1
        print(f"seed {seed}: {problems[0]}", flush=True)
        if arguments.save:
            arguments.save.mkdir(parents=True, exist_ok=True)
            onnx.save(model, arguments.save / f"{seed}.onnx")
            for run, inputs in enumerate(runs):
                np.savez(arguments.save / f"{seed}.{run}.npz", **inputs)
    print(f"{arguments.count - failed} of {arguments.count} graphs agree")
    return 1 if failed else 0


sys.exit(main())
