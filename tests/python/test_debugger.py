import fractile
import numpy as np
import pytest
from models import assert_close, graph, model, node, normal, run_onnxruntime
from networks import normalising_stack, residual_network

IMAGE = {"x": normal(1, 3, 12, 12)}


@pytest.mark.parametrize("target", ["cpu", "ascend-sim"])
def test_each_live_tensor_keeps_the_value_that_its_node_gave_it(target):
    debugger = fractile.Debugger(residual_network(), IMAGE, target=target)
    made = {}
    for each in debugger:
        made[each.outputs[0]] = debugger.read(each.name)
        assert set(each.outputs) <= set(debugger.live())
        for name in set(debugger.live()) - {"x"}:
            np.testing.assert_array_equal(debugger.read(name), made[name])
    assert len(made) == 11
    assert_close(made["a"], np.maximum(made["stem"], 0), 0)
    assert_close(debugger.outputs, run_onnxruntime(residual_network(), IMAGE), 1e-5 if target == "cpu" else 5e-3)


def test_breaks_on_a_node_and_on_a_condition():
    debugger = fractile.Debugger(normalising_stack(), {"x": normal(4, 48)}, precision="fp16")
    debugger.break_at("layer0/root")
    debugger.break_when(lambda each: np.isinf(debugger.read(each.name)).any())
    assert debugger.resume().name == "layer0/root"
    assert debugger.live() == ["t0.dense", "t0.mean", "t0.root", "x"]
    assert (debugger.resume().name, debugger.node.op) == ("layer1/square", "Mul")
    assert abs(debugger.read("layer1/dense")).max() > 256
    for name, slot, words in [
        ("layer0/dense", 0, "not live"),
        ("y", 0, "not live"),
        ("layer1/square", 1, "no output 1"),
    ]:
        with pytest.raises(fractile.Error, match=words):
            debugger.read(name, slot)
    with pytest.raises(fractile.Error, match='no node "absent"'):
        debugger.break_at("absent")


def test_steps_into_an_endless_loop_and_can_be_dropped_there():
    declared = (np.float32, [2])
    body = graph(
        [node("Add", "v v", "doubled", name="double"), node("Identity", "go", "again")],
        {"i": (np.int64, []), "go": (np.bool_, []), "v": declared},
        {"again": (np.bool_, []), "doubled": declared},
    )
    session = fractile.Session(model([node("Loop", "- - x", "y", body=body)], {"x": declared}, "y"))
    debugger = fractile.Debugger(session, {"x": np.ones(2, np.float32)})
    assert [(debugger.step().name, debugger.read("double")[0]) for _ in range(3)] == [
        ("double", 2**i) for i in (1, 2, 3)
    ]
    del debugger


@pytest.mark.parametrize("target", ["cpu", "generic", "ascend-sim"])
def test_each_input_that_a_node_lists_can_be_read(target):
    debugger = fractile.Debugger(residual_network(), IMAGE, target=target)
    shapes = [[debugger.read(name).shape for name in each.inputs] for each in debugger]
    assert shapes[0][0] == IMAGE["x"].shape
    assert all(shapes)


def test_a_packed_weight_is_named_as_such():
    weight = normal(64, 64)
    serialised = model([node("MatMul", "x w", "y")], {"x": weight}, "y", {"w": weight})
    packing, plain = (fractile.Debugger(serialised, {"x": weight}, target=target) for target in ("cpu", "generic"))
    assert (packing.step().inputs, plain.step().inputs) == (["x"], ["x", "w"])
    np.testing.assert_array_equal(plain.read("w"), weight)
    with pytest.raises(fractile.Error, match="its kernel has packed"):
        packing.read("w")
