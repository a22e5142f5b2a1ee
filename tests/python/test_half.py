import fractile
import numpy as np
import pytest
from models import TARGETS, assert_close, model, node, normal
from networks import masked_softmax, normalising_stack, residual_network, save_feeds


def rounded(array):
    with np.errstate(over="ignore"):
        return np.asarray(array).astype(np.float16).astype(np.float32)


@pytest.mark.parametrize("target", TARGETS)
def test_each_node_rounds_as_float16_does(target):
    x, w = normal(5, 33) * 150, normal(33)
    nodes = [node("Mul", "x w", "a"), node("Mul", "a a", "b"), node("Sqrt", "b", "c"), node("Sub", "c x", "y")]
    got = fractile.Session(model(nodes, {"x": x}, "y", {"w": w}), precision="fp16", target=target).run({"x": x})["y"]
    a = rounded(rounded(x) * rounded(w))
    expected = rounded(rounded(np.sqrt(rounded(a * a))) - rounded(x))
    assert 0 < np.isinf(expected).sum() < expected.size
    np.testing.assert_array_equal(got, expected)


def test_finite_constants_saturate_and_shapes_stay_exact():
    nodes = [
        node("Add", "x huge", "y"),
        node("Shape", "x", "shape"),
        node("Cast", "shape", "real", to=1),
        node("Mul", "real factor", "scaled"),
        node("Cast", "scaled", "longer", to=7),
        node("ConstantOfShape", "longer", "z"),
    ]
    constants = {"huge": np.float32(-1e30), "factor": np.float32(1.5)}
    session = fractile.Session(model(nodes, {"x": (np.float32, ["n"])}, "y z", constants), precision="fp16")
    outputs = session.run({"x": np.zeros(4102, np.float32)})
    assert set(outputs["y"]) == {-65504}
    assert outputs["z"].shape == (6153,)


def test_a_network_in_blocked_layouts_gives_values_that_float16_holds():
    feeds = {"x": normal(2, 3, 16, 16)}
    got = fractile.Session(residual_network(), precision="fp16").run(feeds)["y"]
    np.testing.assert_array_equal(got, rounded(got))
    assert_close(got, fractile.Session(residual_network()).run(feeds)["y"], 5e-3)


def test_checking_overflow_names_the_first_node_and_its_inputs(command, tmp_path):
    (tmp_path / "m.onnx").write_bytes(normalising_stack())
    arguments = ["run", tmp_path / "m.onnx", *save_feeds(tmp_path, {"x": normal(4, 48)}), "--check-overflow"]
    command(*arguments)
    printed = command(*arguments, "--precision", "fp16", status=1).stdout
    assert 'node "layer1/square" (Mul) made 0 NaN and' in printed
    assert 'its inputs: "t1.dense" in [-' in printed


def test_a_negative_infinity_that_only_masks_a_softmax_is_no_fault():
    session = fractile.Session(masked_softmax(), precision="fp16")
    x = normal(3, 8) - 100
    assert np.isfinite(session.run({"x": x, "length": np.array(5)}, check_overflow=True)["y"]).all()
    with pytest.raises(fractile.Error, match=r'"softmax" \(Softmax\) made 24 NaN') as raised:
        session.run({"x": x, "length": np.array(0)}, check_overflow=True)
    assert raised.value.kind == "overflow"


def test_a_negative_infinity_elsewhere_is_a_fault():
    x = np.zeros(3, np.float32)
    with pytest.raises(fractile.Error, match="made 0 NaN and 3 Inf"):
        fractile.Session(model([node("Log", "x", "y")], {"x": x}, "y")).run({"x": x}, check_overflow=True)
