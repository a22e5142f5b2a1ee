"""Runs one model everywhere and says where the results differ."""

import contextlib

import fractile
import numpy as np
from models import run_onnxruntime

# Of the largest difference, relative to the largest element, or to 1 if that is less: graphs compute on numbers near 1.
TOLERANCE = 1e-4


def difference(actual, expected):
    """What is wrong with an array, or None."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    # A masked score must not set the scale for the others.
    is_measured = np.abs(expected) < 1e30 if expected.dtype.kind == "f" else np.zeros(expected.shape, bool)
    exact = actual[~is_measured].astype(float), expected[~is_measured].astype(float)
    if not np.allclose(*exact, rtol=TOLERANCE * (expected.dtype.kind == "f"), atol=0, equal_nan=True):
        return "differs in its integers or its infinities"
    if not is_measured.any():
        return None
    error = np.abs(actual[is_measured] - expected[is_measured]).max() / max(np.abs(expected[is_measured]).max(), 1)
    return None if error <= TOLERANCE else f"has an error of {error:.2g}"


def disagreements(model, runs, shrunk, threads):
    """ONNX Runtime is unreliable on empty tensors, so generic alone judges the shrunk inputs, if it accepts them."""
    serialised = model.SerializeToString()
    results = {"ONNX Runtime": [run_onnxruntime(serialised, inputs) for inputs in runs] * 2}
    try:
        generic = fractile.Session(serialised, target="generic", fuse=False)
        cpu = fractile.Session(serialised, target="cpu", threads=threads)
        results["generic"] = [generic.run(inputs) for inputs in runs * 2]
        with contextlib.suppress(fractile.Error):
            results["generic"].append(generic.run(shrunk))
        # The second time, each run finds its shapes bound and the arena dirty from the other.
        results["cpu"] = [cpu.run(inputs) for inputs in [*runs, *runs, shrunk][: len(results["generic"])]]
    except fractile.Error as error:
        return [f"{'cpu' if 'generic' in results else 'loading or generic'} raises: {error}"]
    return [
        f"run {run}: {tensor} on {name} {problem} against {oracle}"
        for name, oracle in [("generic", "ONNX Runtime"), ("cpu", "generic"), ("cpu", "ONNX Runtime")]
        for run, (outputs, wanted) in enumerate(zip(results[name], results[oracle], strict=False))
        for tensor, expected in wanted.items()
        if (problem := difference(outputs[tensor], expected))
    ]
