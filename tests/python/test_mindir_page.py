"""What docs/mindspore.md promises: its commands, its list of primitives, and the kernels that ONNX models get."""

import re

import fractile
import numpy as np
import pytest
from mindir import NCHW, Model, Open, U, run
from models import assert_close, model, node, normal, run_onnxruntime

from bench.mindspore import page


def dense(g, x, name, outputs, inputs):
    scope = f"{name}-Dense"
    weight = g.weight(f"{name}.weight", normal(outputs, inputs) / 14, scope)
    product = g("MatMul", x, weight, False, True, scope=scope)
    return g("BiasAdd", product, g.weight(f"{name}.bias", normal(outputs) / 14, scope), NCHW, scope=scope)


def exported():
    """What the page's script exports, with the names that MindSpore gives its nodes, and the input."""
    g, x = Model().graph, 400 * normal(8, 64)
    hidden = dense(g, g.input("x", x), "dense", 64, 64)
    mean = g("ReduceMean", g("Square", hidden, scope="norm-Norm"), (-1,), True)
    scale = g("Rsqrt", g("Add", mean, np.float32(1e-6), scope="norm-Norm"), scope="norm-Norm")
    result = dense(g, g("Mul", hidden, scale, scope="norm-Norm"), "head", 10, 64)
    return g.returns(result, normal(8, 10)).serialize(), x


def test_the_commands_lead_from_an_overflow_to_its_repair(tmp_path):
    serialised, x = exported()
    (tmp_path / "model.mindir").write_bytes(serialised)
    np.save(tmp_path / "x.npy", x)
    assert page.follow_commands(tmp_path) == []


def test_a_keep_dtype_list_takes_mindspores_types():
    serialised, x = exported()
    expected = fractile.Session(serialised).run({"x": x})
    kept = ["OpType::Square", "OpType::ReduceMean", "Default/norm-Norm/Add-op0", "optype::rsqrt"]
    session = fractile.Session(serialised, target="ascend-sim", keep_dtype=kept)
    assert_close(session.run({"x": x}, check_overflow=True), expected, 0.01)
    with pytest.raises(fractile.Error, match="matches no node"):
        fractile.Session(serialised, target="ascend-sim", keep_dtype=["OpType::Conv2D"])


def test_the_page_lists_the_primitives():
    section = page.PAGE.read_text().split("## Primitives\n")[1].split("\n## ")[0]
    listed = re.findall(r"^\*\*.*?\*\*: (.*?)\.$", section, re.DOTALL | re.MULTILINE)
    assert set(re.findall(r"\w+", " ".join(listed))) == page.supported_primitives()


def kernels(session):
    """Those that compute or move data."""
    steps = [(step["op"], step["kernel"]) for step in session.explain("json")["nodes"]]
    return [step for step in steps if step[1] != "view"]


def test_a_residual_network_gets_the_kernels_of_its_onnx_form():
    x = normal(1, 3, 32, 32)
    g = Model().graph
    nodes, constants = [], {}

    def layer(source, name, channels, size, stride=1):
        """Adds a convolution and a BatchNorm to both models. A tensor is a pair of its names, and its channels."""
        value, tensor, inputs = source
        weights = normal(channels, inputs, size, size, seed=len(nodes)) / (size * inputs**0.5)
        statistics = [np.abs(normal(channels, seed=len(nodes) + i)) + 0.5 for i in range(4)]
        names = [f"{name}.{part}" for part in ("w", "gamma", "beta", "mean", "variance")]
        constants.update(zip(names, [weights, *statistics], strict=True))
        nodes.append(node("Conv", f"{tensor} {names[0]}", f"{name}.conv", strides=[stride] * 2, pads=[size // 2] * 4))
        nodes.append(node("BatchNormalization", " ".join([f"{name}.conv", *names[1:]]), name))
        w, *rest = (g.weight(each, constants[each]) for each in names)
        padding = {"pad_mode": "same"} if stride == 1 else {"pad_mode": "pad", "pad": (size // 2,) * 4}
        value = g("Conv2D", value, w, kernel_size=(size, size), stride=(1, 1, stride, stride), group=1, **padding)
        return g("TupleGetItem", g("BatchNorm", value, *rest, False, 1e-5, 0.1, NCHW), 0), name, channels

    def relu(source):
        nodes.append(node("Relu", source[1], f"{source[1]}.relu"))
        return g("ReLU", source[0]), f"{source[1]}.relu", source[2]

    value, tensor, _ = relu(layer((g.input("x", x), "x", 3), "stem", 32, 7, 2))
    nodes.append(node("MaxPool", tensor, "pool", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4))
    pooled = g("MaxPool3DWithArgmax", g("ExpandDims", value, 2), ksize=(1, 3, 3), strides=(1, 2, 2), pads=(0, 1, 1))
    block = g("Squeeze", g("TupleGetItem", pooled, 0), (2,)), "pool", 32
    for name in ("first", "second"):
        inner = layer(relu(layer(relu(layer(block, f"{name}1", 16, 1)), f"{name}2", 16, 3)), f"{name}3", 64, 1)
        shortcut = layer(block, "down", 64, 1) if name == "first" else block
        nodes.append(node("Add", f"{inner[1]} {shortcut[1]}", name))
        total = g("InplaceAddExt", inner[0], shortcut[0], 1, U)
        block = relu((g("Load", total, g("UpdateState", U, total)), name, 64))
    nodes += [node("GlobalAveragePool", block[1], "mean"), node("Flatten", "mean", "flat")]
    nodes.append(node("Gemm", "flat w b", "output", transB=1))
    constants |= {"w": normal(10, 64) / 14, "b": normal(10) / 14}
    logits = dense(g, g("ReduceMean", block[0], (2, 3), False), "head", 10, 64)

    onnx = model(nodes, {"x": x}, "output", constants)
    session = fractile.Session(g.returns(logits, normal(1, 10)).serialize())
    assert_close(session.run({"x": x}), run_onnxruntime(onnx, {"x": x}))
    assert kernels(session) == kernels(fractile.Session(onnx))
    assert sum(op == "FusedConv" for op, _ in kernels(session)) == 8


def test_an_encoder_layer_is_fused():
    g = Model().graph
    x = g.input("x", Open([-1, -1, 32]))
    batch, length = (g("TupleGetItem", g("Shape", x), axis) for axis in range(2))

    def project(value, name, *extents):
        rows = dense(g, g("Reshape", value, (-1, 32)), name, 32, 32)
        return g("Reshape", rows, g("MakeTuple", batch, length, *extents))

    q, k, v = (g("Transpose", project(x, name, 2, 16), (0, 2, 1, 3)) for name in "qkv")
    scores = g("Softmax", g("Divs", g("MatMulExt", q, g("Transpose", k, (0, 1, 3, 2))), 4.0), (-1,))
    hidden = project(g("Transpose", g("MatMulExt", scores, v), (0, 2, 1, 3)), "out", 32)
    gate = g("Add", g("Erf", g("Div", hidden, np.float32(2**0.5))), np.float32(1))
    activated = g("Mul", g("Mul", hidden, gate), np.float32(0.5))
    result = g("TupleGetItem", g("LayerNorm", activated, normal(32), normal(32), -1, -1, 1e-5), 0)
    serialised = g.returns(result, Open([-1, -1, 32])).serialize()

    session = fractile.Session(serialised)
    assert {op for op, _ in kernels(session)} == {"ShapeValues", "FusedMatMul", "FusedAttention", "LayerNormalization"}
    plain = fractile.Session(serialised, target="generic", fuse=False)
    assert_close(run(session, [normal(2, 5, 32)]), run(plain, [normal(2, 5, 32)]))
