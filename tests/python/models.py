"""Builds small ONNX models, and compares Fractile's results with ONNX Runtime's."""

import fractile
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

TARGETS = ["cpu", "generic"]


def node(op, inputs, outputs, **attributes):
    """Names are separated by spaces, and "-" is an absent one. An operator may be led by its domain."""
    domain, _, name = op.rpartition(".")
    inputs, outputs = ([word if word != "-" else "" for word in words.split()] for words in (inputs, outputs))
    return helper.make_node(name, inputs, outputs, domain=domain or None, **attributes)


def value_info(name, example):
    """`example` is an array, a (dtype, shape) pair whose extents may be names, a ValueInfoProto, or None if untyped."""
    if example is None:
        return helper.make_empty_tensor_value_info(name)
    if isinstance(example, onnx.ValueInfoProto):
        return example
    dtype, shape = example if isinstance(example, tuple) else (example.dtype, example.shape)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def graph(nodes, inputs, outputs, constants=None):
    """`inputs` maps names to what value_info() takes. So does `outputs`, or it is names separated by spaces."""
    outputs = dict.fromkeys(outputs.split()) if isinstance(outputs, str) else outputs
    return helper.make_graph(
        nodes,
        "test",
        [value_info(*item) for item in inputs.items()],
        [value_info(*item) for item in outputs.items()],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()],
    )


def model(nodes, inputs, outputs, constants=None, opset=21, functions=(), ml_opset=3):
    """The serialised model. Any domain other than ai.onnx and ai.onnx.ml is imported at version 1."""
    versions = {"": opset, "ai.onnx.ml": ml_opset}
    domains = sorted({"", *(node.domain for node in nodes)})
    opsets = [helper.make_opsetid(domain, versions.get(domain, 1)) for domain in domains]
    body = graph(nodes, inputs, outputs, constants)
    return helper.make_model(body, opset_imports=opsets, ir_version=10, functions=functions).SerializeToString()


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def run_onnxruntime(serialised, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(serialised, options, providers=["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def assert_close(got, expected, max_error=1e-5, what="output"):
    """The same type, NaN and Inf in the same places, equal integers, and a relative L2 error within `max_error`."""
    if isinstance(expected, dict | list):
        keys = list(expected) if isinstance(expected, dict) else range(len(expected))
        assert len(got) == len(expected), what
        for key in keys:
            assert_close(got[key], expected[key], max_error, f"{what} {key}")
        return
    if expected is None:
        assert got is None, what
        return
    if isinstance(expected, float):  # Of a map.
        got = np.asarray(got)
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), what
    if expected.dtype.kind in "biuO":
        np.testing.assert_array_equal(got, expected, what)
        return
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite], what)
    error = np.linalg.norm(got[finite] - expected[finite]) / (np.linalg.norm(expected[finite]) or 1)
    assert error <= max_error, f"{what}: error {error:.3g}"


def check(serialised, feeds, expected=None, max_error=1e-5, **options):
    """Runs each target, and compares with `expected`, by default ONNX Runtime's outputs."""
    expected = run_onnxruntime(serialised, feeds) if expected is None else expected
    for target in TARGETS:
        got = fractile.Session(serialised, target=target, **options).run(feeds)
        assert_close(got, expected, max_error, f"{target}:")
