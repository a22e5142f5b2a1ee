import fractile
import fractile.backend
import numpy as np
import pytest
from node_cases import Case, fixed
from onnx import ModelProto, helper

X = np.float32([1, -2])


def model_of(case):
    return ModelProto.FromString(case.model())


def test_inputs_by_position_by_name_or_alone():
    model = model_of(Case("Add", [fixed(X * 2), X]))
    model.graph.input.insert(0, helper.make_tensor_value_info("x0", 1, [2]))  # An initializer that is an input too.
    prepared = fractile.backend.prepare(model, threads=1)
    for inputs in ([X], {"x1": X}, X):
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(outputs[0], X * 3)
        assert outputs["y0"] is outputs[0]
    with pytest.raises(fractile.Error, match="takes 1 inputs, but 2"):
        prepared.run([X, X])


def test_run_model_and_run_node():
    np.testing.assert_array_equal(fractile.backend.run_model(model_of(Case("Neg", [X])), [X])[0], -X)
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    np.testing.assert_array_equal(fractile.backend.run_node(clip, [X, np.float32(0)])[0], [0, -2])
    old_clip = helper.make_node("Clip", ["x"], ["y"], min=0.0)
    np.testing.assert_array_equal(fractile.backend.run_node(old_clip, [X], opset_version=10)[0], [1, 0])


def test_says_what_it_supports():
    assert fractile.backend.supports_device("CPU")
    assert not fractile.backend.supports_device("TPU")
    assert fractile.backend.is_compatible(model_of(Case("Neg", [X])))
    assert not fractile.backend.is_compatible(model_of(Case("Unheard", [X])))
    with pytest.raises(fractile.Error, match="nowhere"):
        fractile.backend.prepare(model_of(Case("Neg", [X])), target="nowhere")
