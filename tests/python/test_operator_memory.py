"""No operator holds a wider copy of a whole tensor."""

import ctypes
from pathlib import Path

import fractile
import numpy as np
import pytest
from models import TARGETS, model, node

SHAPE = (1, 16, 512, 512)
CASES = [
    ("ArgMax", np.uint8, {}, {"axis": 1}),
    ("MaxPool", np.uint8, {}, {"kernel_shape": [2, 2], "strides": [2, 2]}),
    ("GlobalMaxPool", np.uint8, {}, {}),
    ("ReduceMean", np.uint8, {"c": [1]}, {}),
    ("CumSum", np.uint8, {"c": 2}, {}),
    ("TopK", np.uint8, {"c": [3]}, {}),
    ("Resize", np.uint8, {"-": None, "c": np.float32([1, 1, 0.5, 0.5])}, {"mode": "linear"}),
    ("Unique", np.uint8, {}, {}),
    ("LpNormalization", np.float32, {}, {"axis": 1}),
    ("Hardmax", np.float32, {}, {}),
]


def peak_bytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:"))


@pytest.mark.usefixtures("small_pages")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("op", "dtype", "constants", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_a_run_needs_little_more_than_its_result(target, op, dtype, constants, attributes):
    x = np.ones(SHAPE, dtype)
    given = {name: value for name, value in constants.items() if value is not None}
    serialised = model([node(op, " ".join(["x", *constants]), "y", **attributes)], {"x": x}, "y", given)
    session = fractile.Session(serialised, target=target, threads=1)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak to what is resident now.
    before = peak_bytes()
    y = session.run({"x": x})["y"]
    assert peak_bytes() - before < y.nbytes + 1.5 * x.nbytes
