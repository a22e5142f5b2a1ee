"""Models that stray from the usual form, and that ONNX Runtime runs all the same."""

import math
from fractions import Fraction

import fractile
import numpy as np
import onnx
import pytest
from models import TARGETS, check, graph, model, node, normal, run_onnxruntime
from node_cases import Case, fixed, ints
from onnx import helper, numpy_helper

F32 = np.float32
TRUE = np.array(True)
IMAGE = normal(1, 2, 5, 5)


def define(body, kind, value):
    tensor = numpy_helper.from_array(F32([value]), "k")
    if kind == "dense":
        body.initializer.append(tensor)
    elif kind == "sparse":
        body.sparse_initializer.append(helper.make_sparse_tensor(tensor, numpy_helper.from_array(ints(0), "i"), [1]))
    else:
        body.node.append(node("Constant", "", "k", value=tensor))


@pytest.mark.parametrize("kinds", ["dense dense", "node node", "node dense", "sparse dense", "sparse node"])
def test_constants_of_one_name(kinds):
    proto = onnx.load_from_string(model([node("Neg", "k", "y")], {}, "y"))
    for value, kind in enumerate(kinds.split(), 1):
        define(proto.graph, kind, value)
    check(proto.SerializeToString(), {})


@pytest.mark.parametrize("kind", ["dense", "node", "sparse"])
def test_later_constant_counts_in_a_branch(kind):
    branch = graph([node("Neg", "k", "y")], {}, "y")
    for value in (1, 2):
        define(branch, kind, value)
    nodes = [node("If", "c", "z", then_branch=branch, else_branch=branch)]
    check(model(nodes, {"c": TRUE}, "z"), {"c": TRUE}, {"z": F32([-2])})


@pytest.mark.parametrize("versions", [(11, 13), (13, 11)])
@pytest.mark.parametrize("domains", [("", ""), ("", "ai.onnx"), ("ai.onnx", "")])
def test_later_opset_import_counts(domains, versions):
    proto = onnx.load_from_string(model([node("Softmax", "x", "y", axis=1)], {"x": IMAGE}, "y"))
    del proto.opset_import[:]
    proto.opset_import.extend(map(helper.make_opsetid, domains, versions))
    check(proto.SerializeToString(), {"x": IMAGE})


@pytest.mark.parametrize(
    "case",
    [
        Case("Conv", [IMAGE, normal(3, 2, 3, 3)], auto_pad="", pads=[1, 0, 1, 0]),
        Case("ConvTranspose", [IMAGE, normal(2, 3, 3, 3)], auto_pad=""),
        *(Case(op, [IMAGE], auto_pad="", kernel_shape=[2, 2]) for op in ("MaxPool", "AveragePool", "LpPool")),
        Case("ConvInteger", [np.ones((1, 1, 3, 3), np.uint8)] * 2, auto_pad=""),
        Case("Resize", [IMAGE, None, fixed(F32([1, 1, 0.7, 1.7]))], nearest_mode=""),
        Case("ScatterElements", [normal(3), ints(1), normal(1)], reduction=""),
        Case("ScatterND", [normal(3), ints([1]), normal(1)], reduction=""),
        Case("RoiAlign", [IMAGE, F32([[1, 1, 3, 3]]), ints(0)], opset=16, coordinate_transformation_mode=""),
        Case("Relu", [IMAGE], __origin="layer 3", __cost=[1.5]),
        Case("Sum", [IMAGE, IMAGE], __origin=1),
        *(Case("LayerNormalization", [IMAGE, normal(5)], stash_type=number) for number in (0, 7, 99)),
    ],
    ids=str,
)
def test_attributes_that_say_nothing(case):
    case.check()


@pytest.mark.parametrize("op", ["If", "Loop", "Scan"])
def test_sub_graph_lists_its_initializers_as_inputs(op):
    x, k = normal(2, 3), normal(3)
    inputs = {"If": {}, "Loop": {"i": np.int64(0), "go": TRUE, "a": x}, "Scan": {"a": x[0]}}[op]
    outputs = {"If": {"b": x}, "Loop": {"go": TRUE, "b": x}, "Scan": {"b": x[0]}}[op]
    body = graph([node("Add", "x k" if op == "If" else "a k", "b")], inputs | {"k": k}, outputs, {"k": k})
    flow = {
        "If": node("If", "c", "y", then_branch=body, else_branch=body),
        "Loop": node("Loop", "n c x", "y", body=body),
        "Scan": node("Scan", "x", "y", body=body, num_scan_inputs=1),
    }[op]
    feeds = {"x": x, "c": TRUE, "n": np.array(1)}
    proto = onnx.load_from_string(model([flow], feeds, "y", opset=9))
    proto.ir_version = 3
    check(proto.SerializeToString(), feeds, {"y": x + k})


@pytest.mark.parametrize("count", [0, 3])
def test_external_data_of_length_zero(tmp_path, count):
    weights = normal(count)
    proto = onnx.load_from_string(model([node("Neg", "w", "y")], {}, "y", {"w": weights}))
    onnx.external_data_helper.set_external_data(proto.graph.initializer[0], "w.bin", offset=0, length=0)
    proto.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "w.bin").write_bytes(weights.tobytes())
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    np.testing.assert_array_equal(fractile.Session(tmp_path / "m.onnx").run({})["y"], -weights)


@pytest.mark.parametrize("declared", [None, ["width"], [3]])
@pytest.mark.parametrize("given", [None, ["width"], [3]])
def test_loop_of_no_iterations(given, declared):
    body = graph(
        [node("Identity", "go", "again"), node("Relu", "x", "row")],
        {"i": np.int64(0), "go": TRUE},
        {"again": TRUE, "row": (F32, declared)},
    )
    nodes = [node("Loop", "n -", "rows", body=body)]
    if given or declared:
        nodes.append(node("Concat", "rows more", "y", axis=0))
    inputs = {"n": np.array(0), "x": (F32, given)}
    outputs = " ".join(each.output[0] for each in nodes)
    check(model(nodes, inputs, outputs, {"more": normal(2, 3)}), {"n": np.array(0), "x": normal(3)})


@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 16, 0, 4), (2, 32, 3, 5)],
        [(2, 16, 3, 4), (0, 0, 0, 0), (2, 16, 1, 4)],
        [(1, 2, 0, 4), (2, 3, 0, 1)],
        [(0, 0, 2, 4), (0, 3, 1, 4)],
    ],
)
def test_empty_operand_of_concat_differs_on_other_axes(shapes):
    feeds = {f"x{i}": normal(*shape) for i, shape in enumerate(shapes)}
    nodes = [node("Concat", " ".join(feeds), "y", axis=2), node("Shape", "y", "shape")]
    nodes += [node("SequenceConstruct", " ".join(feeds), "list"), node("ConcatFromSequence", "list", "z", axis=2)]
    open_inputs = dict.fromkeys(feeds, (F32, [None] * 4))
    expected = run_onnxruntime(model(nodes, open_inputs, "y shape z"), feeds)
    for inputs in (open_inputs, feeds, {name: (F32, [*x.shape[:2], None, x.shape[3]]) for name, x in feeds.items()}):
        check(model(nodes, inputs, "y shape z"), feeds, expected)
    check(model(nodes, {}, "y shape z", feeds), {}, expected)


@pytest.mark.parametrize("target", TARGETS)
def test_one_session_meets_several_ranks(target):
    branches = {
        "then_branch": graph([node("Unsqueeze", "x axes", "a")], {}, "a", {"axes": ints(2)}),
        "else_branch": graph([node("Identity", "x", "b")], {}, "b"),
    }
    nodes = [
        node("If", "c", "r", **branches),
        node("Einsum", "r w", "e", equation="...j,jk->...k"),
        node("com.microsoft.FusedMatMul", "e e", "y", transB=1),
    ]
    weights = normal(16, 32)
    serialised = model(nodes, {"c": TRUE, "x": (F32, ["n", 3, 16])}, "y", {"w": weights})
    session = fractile.Session(serialised, target=target)
    for batch, adds_axis in [(2, True), (2, False), (5, True), (0, False), (1, False)]:
        x = normal(batch, 3, 16)
        e = (x[:, :, None] if adds_axis else x) @ weights
        y = session.run({"c": np.array(adds_axis), "x": x})["y"]
        np.testing.assert_allclose(y, e @ e.swapaxes(-1, -2), rtol=1e-4, atol=1e-3, strict=True)
        if batch == 5:
            session.trim()


HALF = Fraction(1, 2)
COORDINATES = {
    "half_pixel": lambda x, scale, size, new: (x + HALF) / scale - HALF,
    "pytorch_half_pixel": lambda x, scale, size, new: (x + HALF) / scale - HALF if new > 1 else 0,
    "half_pixel_symmetric": lambda x, scale, size, new: (size - new / scale) / 2 + (x + HALF) / scale - HALF,
    "asymmetric": lambda x, scale, size, new: x / scale,
    "tf_half_pixel_for_nn": lambda x, scale, size, new: (x + HALF) / scale,
    "align_corners": lambda x, scale, size, new: Fraction(x * (size - 1), max(new - 1, 1)),
    "tf_crop_and_resize": lambda x, scale, size, new: (
        (size - 1) * (Fraction(1, 10) + Fraction(3, 5) * (Fraction(x, new - 1) if new > 1 else HALF))
    ),
}
ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


@pytest.mark.parametrize("by_scales", [False, True])
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_resize_finds_the_nearest_pixel_exactly(coordinates, rounding, by_scales):
    for size, new in [(20, 6), (14, 2), (14, 4), (30, 9), (7, 19), (26, 64), (38, 12), (11, 21), (13, 1), (300, 90)]:
        scale = Fraction(new, size)
        count = int(F32(size) * F32(float(scale))) if by_scales else new
        exact = (COORDINATES[coordinates](x, scale, size, count) for x in range(count))
        pixels = np.clip([ROUNDINGS[rounding](x) for x in exact], 0, size - 1).astype(int)
        x = normal(1, 16, 2, size)
        constants = {
            "roi": F32([0, 0, 0, 0.1, 1, 1, 1, 0.7]),
            "to": F32([1, 1, 1, float(scale)]) if by_scales else ints(1, 16, 2, new),
        }
        inputs = "x roi to" if by_scales else "x roi - to"
        resize = node("Resize", inputs, "y", coordinate_transformation_mode=coordinates, nearest_mode=rounding)
        check(model([resize], {"x": x}, "y", constants), {"x": x}, {"y": x[..., pixels]}, max_error=0)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_nan_is_quantised_to_the_lowest_code(dtype, channels):
    x = normal(2, 3, 37)
    x[..., ::5] = np.nan
    Case("QuantizeLinear", [x, fixed(np.full(channels, 0.1, F32)), fixed(np.full(channels, 3, dtype))]).check()


@pytest.mark.parametrize("shape", [(0, 0, 8), (2, 3, 8)])
def test_reshape_copies_an_extent_where_two_are_zero(shape):
    nodes = [
        node("Shape", "x", "leading", end=2),
        node("Concat", "leading width", "target", axis=0),
        node("Flatten", "x", "rows", axis=2),
        node("MatMul", "rows w", "product"),
        node("Reshape", "product target", "y"),
        node("Shape", "y", "shape"),
    ]
    constants = {"width": ints(16), "w": normal(8, 16)}
    check(model(nodes, {"x": (F32, ["batch", "tokens", 8])}, "y shape", constants), {"x": normal(*shape)})


@pytest.mark.parametrize("count", [0, 3])
def test_reshape_copies_an_extent_beside_a_minus_one(count):
    nodes = [
        node("Shape", "x", "count", end=1),
        node("Concat", "rest count", "target", axis=0),
        node("Reshape", "x target", "y"),
    ]
    check(model(nodes, {"x": (F32, ["n", 8])}, "y", {"rest": ints(-1)}), {"x": normal(count, 8)})
