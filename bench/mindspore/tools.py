"""Checks Fractile's tools on what MindSpore really writes: its dumps, and the export of docs/mindspore.md."""

import tempfile
from pathlib import Path

import fractile
import numpy as np

from bench.error import MAX_ERROR
from bench.mindspore import page
from bench.mindspore.environment import ask, start

# The weights that are changed, one at a time, and the node that must be blamed.
PLANTED = {
    "blocks.1.conv2.weight": "Default/blocks-SequentialCell/1-Block/conv2-Conv2d/Conv2D-op0",
    "key.weight": "Default/key-Dense/MatMul-op0",
}
# Nodes that MindSpore's dumps have under another name, or that only their values tell apart.
HARD_TO_FIND = {
    "Default/blocks-SequentialCell/2-Block/InplaceAddExt-op0",
    "Default/blocks-SequentialCell/2-Block/relu-ReLU/ReLU-op1",
    "Default/MatMulExt-op1",
    "Default/Tanh-op1",
}


def check_dump(folder: Path, dump: str) -> list[str]:
    model, inputs = (folder / "model.mindir").read_bytes(), {"x": np.load(folder / "x.npy")}
    failures = []
    for fuse in (True, False):
        own = folder / f"{dump}-{fuse}"
        fractile.Session(model, fuse=fuse).run(inputs, dump=own)
        report = fractile.compare(model, inputs, against=folder / dump, fuse=fuse)
        errors = [row["error"] for row in (*report.tensors, *fractile.compare(own, folder / dump).tensors)]
        if max(errors) > MAX_ERROR:
            failures.append(f"a tensor differs from {dump} by {max(errors):.1e}")
        if not fuse and (missed := HARD_TO_FIND - {row["node"] for row in report.tensors}):
            failures.append(f"{', '.join(sorted(missed))} are not found in {dump}")
        named = 0
        for parameter, node in PLANTED.items():
            weights = np.load(folder / f"{parameter}.npy")
            for factor in (1.1, -3):
                changed = model.replace(weights.tobytes(), (weights * np.float32(factor)).tobytes())
                culprit = fractile.compare(
                    changed, inputs, against=folder / dump, fuse=fuse, max_error=MAX_ERROR
                ).culprit
                named += culprit == node
                if culprit != node:
                    failures.append(f"with {parameter} times {factor}, {dump} blames {culprit}")
        cells = f"{len(report.tensors)} | {max(errors):.1e} | {named} of {2 * len(PLANTED)}"
        print(f"| {dump} | {'on' if fuse else 'off'} | {cells} |", flush=True)
    return failures


def check_dumps() -> list[str]:
    print("| Dump | Fusion | Tensors matched | Worst error | Planted differences named |\n|---|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        ask("dump", folder)
        return [failure for dump in ("of_cell", "of_file") for failure in check_dump(Path(folder), dump)]


def check_page() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "export.py").write_text(dict(page.blocks())["python"])
        if start("export.py", cwd=folder).wait():
            return ["the page's script fails"]
        failures = page.follow_commands(Path(folder))
    print(f"The steps of {page.PAGE.name} {'do not ' if failures else ''}go as it says.")
    return failures
