"""Kinds of valid models that runtimes are known to get wrong. Expected values come from NumPy or the specification."""

import itertools

import numpy as np
import pytest
from node_cases import float_source, ints
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, numpy_helper
from small_graphs import body, check, check_runs, model, node

floats = float_source(11)


def f32(values):
    return np.array(values, np.float32)


def convolve(x, w, pads=((0, 0), (0, 0)), dilations=(1, 1), group=1):
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(w.shape[2:], dilations, strict=True)]
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), *pads]), spans, (2, 3))
    parts = zip(np.split(windows[..., :: dilations[0], :: dilations[1]], group, 1), np.split(w, group), strict=True)
    return np.concatenate([np.einsum("nchwij,mcij->nmhw", part, filters) for part, filters in parts], 1)


def spread(x, w, strides, dilations):
    """A transposed convolution, before any padding is taken off."""
    reach = [(x.shape[2 + i] - 1) * strides[i] + 1 for i in range(2)]
    y = np.zeros([len(x), w.shape[1], *(reach[i] + (w.shape[2 + i] - 1) * dilations[i] for i in range(2))], np.float32)
    for i, j in itertools.product(*map(range, w.shape[2:])):
        target = y[:, :, i * dilations[0] :, j * dilations[1] :][:, :, : reach[0] : strides[0], : reach[1] : strides[1]]
        target += np.einsum("nchw,cm->nmhw", x, w[:, :, i, j])
    return y


def normalisation_nodes():
    return [
        node("ReduceMean", "x", "mean", axes=[-1]),
        node("Sub", "x mean", "centred"),
        node("Pow", "centred two", "squares"),
        node("ReduceMean", "squares", "variance", axes=[-1]),
        node("Add", "variance epsilon", "safe"),
        node("Sqrt", "safe", "deviation"),
        node("Div", "centred deviation", "normal"),
        node("Mul", "normal scale", "y"),
    ]


def normalisation_values(x, scale):
    centred = x - x.mean(-1, keepdims=True)
    variance = x.var(-1, keepdims=True)
    normal = centred / np.sqrt(variance + f32(1e-5))
    return {"y": normal * scale, "centred": centred, "variance": variance, "normal": normal}


NORMALISATION_CONSTANTS = {"two": f32(2), "epsilon": f32(1e-5)}


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_transpose_that_moves_nothing_is_not_a_transposed_operand(is_constant):
    a, b, c = floats(6, 6), floats(6, 6), floats(6)
    nodes = [node("Transpose", "a", "s", perm=[0, 1]), node("Transpose", "b", "t", perm=[0, 1])]
    nodes += [node("MatMul", "s t", "p"), node("Add", "p c", "y")]
    weights = {"b": b, "c": c}
    check(nodes, {"a": a, **({} if is_constant else weights)}, {"y": a @ b + c}, weights if is_constant else {})


def test_gemm_does_not_absorb_a_transpose_of_its_addend():
    a, b, c = floats(5, 3), floats(3, 5), floats(5, 5)
    nodes = [node("Transpose", "c", "t"), node("Gemm", "a b t", "y", beta=0.5)]
    check(nodes, {"a": a, "c": c}, {"y": a @ b + c.T / 2}, {"b": b})


@pytest.mark.parametrize(
    ("rows", "columns", "addend"), [(1, 5, (4, 5)), (4, 1, (7,)), (4, 5, (3, 1, 5)), (4, 5, (1, 1, 5)), (5, 5, (5, 1))]
)
def test_an_addend_that_is_no_bias_keeps_its_shape(rows, columns, addend):
    a, b, c = floats(rows, 3), floats(3, columns), floats(*addend)
    nodes = [node("MatMul", "a b", "p"), node("Add", "p c", "y")]
    check(nodes, {"a": a}, {"y": a @ b + c}, {"b": b, "c": c})
    check(nodes, {"a": a, "c": c}, {"y": a @ b + c}, {"b": b})


@pytest.mark.parametrize(("channels", "group"), [(6, 2), (32, 2), (20, 20)])
def test_a_grouped_convolution_keeps_its_residual(channels, group):
    x, w, r = floats(2, channels, 6, 7), floats(channels, channels // group, 3, 3) / 9, floats(2, channels, 4, 5)
    nodes = [node("Conv", "x w", "c", group=group), node("Add", "r c", "y")]
    expected = {"y": convolve(x, w, group=group) + r}
    check(nodes, {"x": x, "r": r}, expected, {"w": w})
    check(nodes, {"x": x}, expected, {"w": w, "r": r})


@pytest.mark.parametrize(("mode", "pads"), [("SAME_UPPER", ((1, 2), (2, 2))), ("SAME_LOWER", ((2, 1), (2, 2)))])
def test_same_padding_follows_the_dilated_kernel(mode, pads):
    x, w = floats(1, 3, 7, 8), floats(4, 3, 2, 3)
    nodes = [node("Conv", "x w", "y", auto_pad=mode, dilations=[3, 2])]
    check(nodes, {"x": x}, {"y": convolve(x, w, pads, (3, 2))}, {"w": w})


def test_a_transposed_convolution_with_stride_and_dilation():
    x, w = floats(1, 3, 4, 5), floats(3, 2, 3, 2)
    nodes = [node("ConvTranspose", "x w", "y", strides=[3, 2], dilations=[2, 4], pads=[1, 0, 2, 1])]
    check(nodes, {"x": x}, {"y": spread(x, w, (3, 2), (2, 4))[:, :, 1:-2, :-1]}, {"w": w})


def test_output_padding_does_not_lengthen_a_same_output():
    # The padding is output_padding + kernel - stride = 2 and 3, of which the first half, rounded down, leads.
    x, w = floats(1, 2, 4, 3), floats(2, 3, 3, 4)
    nodes = [node("ConvTranspose", "x w", "y", strides=[2, 2], output_padding=[1, 1], auto_pad="SAME_UPPER")]
    check(nodes, {"x": x}, {"y": spread(x, w, (2, 2), (1, 1))[:, :, 1:9, 1:7]}, {"w": w})


def test_padded_zeros_take_part_in_a_maximum():
    x, pads = -1 - np.abs(floats(1, 18, 5, 5)), ints(0, 0, 1, 1, 0, 0, 1, 1)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    nodes = [node("Pad", "x pads", "p"), node("MaxPool", "p", "y", kernel_shape=[3, 3])]
    check(nodes, {"x": x}, {"y": sliding_window_view(padded, (3, 3), (2, 3)).max((4, 5))}, {"pads": pads})


@pytest.mark.parametrize("opset", [11, 17, 19, 22])
def test_cells_past_the_padding_are_not_averaged(opset):
    pool = node("AveragePool", "x", "y", kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=1)
    check([pool], {"x": f32([[[3, 6, 9, 12]]])}, {"y": f32([[[3, 9, 6]]])}, opset=opset)


@pytest.mark.parametrize(("op", "last"), [("AveragePool", 3), ("MaxPool", 4)])
def test_a_window_that_starts_in_the_padding_is_dropped(op, last):
    pool = node(op, "x", "y", kernel_shape=[1, 2], strides=[1, 2], pads=[0, 1, 0, 1], ceil_mode=1)
    check([pool], {"x": f32([[[[1, 2, 4]]]])}, {"y": f32([[[[1, last]]]])}, opset=22)


@pytest.mark.parametrize(("low", "high"), [(-2, 0.5), (0.25, 1), (-3, -1)])
def test_relu_then_clip_with_bounds_in_constant_nodes(low, high):
    x = floats(3, 20)
    nodes = [node("Constant", "", name, value=numpy_helper.from_array(f32(v))) for name, v in [("a", low), ("b", high)]]
    nodes += [node("Relu", "x", "r"), node("Clip", "r a b", "y")]
    check(nodes, {"x": x}, {"y": np.clip(np.maximum(x, 0), low, high)}, opset=11)


@pytest.mark.parametrize(
    ("through", "values", "expected"),
    [
        (TensorProto.FLOAT16, [2049, 1e-9, -7e4, 0.5], [2048, 0, -np.inf, 0.5]),
        (TensorProto.BFLOAT16, [257, 259], [256, 260]),
        (TensorProto.INT32, [1.75, -2.5], [1, -2]),
        (TensorProto.BOOL, [-3, 0], [1, 0]),
    ],
)
def test_a_trip_through_a_narrow_type_is_kept(through, values, expected):
    nodes = [node("Cast", "x", "n", to=through), node("Cast", "n", "y", to=TensorProto.FLOAT)]
    check(nodes, {"x": f32(values)}, {"y": f32(expected)})


def test_neighbouring_no_ops_leave_no_dangling_value():
    x = floats(2, 3)
    nodes = [node("Identity", "x", "i"), node("Div", "c c", "one"), node("Mul", "one i", "m")]
    nodes += [node("Sub", "c c", "zero"), node("Add", "m zero", "same"), node("Add", "same i", "y")]
    check(nodes, {"x": x}, {"y": 2 * x, "same": x, "one": f32([1])}, {"c": f32([7])})


@pytest.mark.parametrize(("shape", "scale"), [((1, 8), (3, 8)), ((4, 8), (2, 1, 8)), ((4, 1), (8,)), ((8, 8), (8, 1))])
def test_a_scale_that_is_not_per_feature_stays_outside_a_normalisation(shape, scale):
    x, scale = floats(*shape), floats(*scale)
    expected = {"y": normalisation_values(x, scale)["y"]}
    check(normalisation_nodes(), {"x": x}, expected, {**NORMALISATION_CONSTANTS, "scale": scale}, opset=17)


@pytest.mark.parametrize("kept", ["centred", "variance", "normal"])
def test_an_output_inside_a_normalisation_survives(kept):
    x, scale = floats(2, 3, 16), floats(16)
    expected = {name: normalisation_values(x, scale)[name] for name in ("y", kept)}
    check(normalisation_nodes(), {"x": x}, expected, {**NORMALISATION_CONSTANTS, "scale": scale}, opset=17)


def test_an_output_before_an_activation_survives():
    x, w = floats(1, 16, 4, 4), floats(16, 16, 1, 1)
    c = convolve(x, w)
    check([node("Conv", "x w", "c"), node("Relu", "c", "y")], {"x": x}, {"y": np.maximum(c, 0), "c": c}, {"w": w})


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_fed_value_wins_over_its_initializer(dtype):
    x, default, fed = (np.round(3 * floats(*shape)).astype(dtype) for shape in [(2, 24), (24, 24), (24, 24)])
    proto = model([node("MatMul", "x w", "y")], {"x": x, "w": default}, "y", {"w": default})
    check_runs(proto, ({"x": x}, {"y": x @ default}), ({"x": x, "w": fed}, {"y": x @ fed}))


@pytest.mark.parametrize("shape", [(1, 32, 1, 5), (1, 1, 4, 1), (4, 5), (1, 32, 4, 1)])
def test_broadcasting_over_inner_axes_between_convolutions(shape):
    x, w, factor = floats(1, 32, 4, 5), floats(32, 32, 1, 1) / 6, floats(*shape)
    nodes = [node("Conv", "x w", "c"), node("Mul", "c factor", "m"), node("Conv", "m w", "y")]
    expected = {"y": convolve(convolve(x, w) * factor, w)}
    check(nodes, {"x": x, "factor": factor}, expected, {"w": w})
    check(nodes, {"x": x}, expected, {"w": w, "factor": factor})


def test_merged_reshapes_keep_the_meaning_of_zero():
    nodes = [node("Reshape", "x first", "r", allowzero=1), node("Reshape", "r second", "y", allowzero=1)]
    check(nodes, {"x": floats(3, 0, 2)}, {"y": floats(0, 5)}, {"first": ints(6, 0), "second": ints(0, 5)})
    x = floats(2, 3, 4)
    nodes = [node("Reshape", "x first", "r"), node("Reshape", "r second", "y")]
    check(nodes, {"x": x}, {"y": x.reshape(6, 2, 2)}, {"first": ints(6, 4), "second": ints(0, 2, -1)})


@pytest.mark.parametrize(("left", "right"), [((0, 4), (4,)), ((3, 0), (0,)), ((4,), (4, 0)), ((3, 0), (0, 5))])
def test_products_without_elements(left, right):
    a, b = floats(*left), floats(*right)
    check([node("MatMul", "a b", "y")], {"a": a, "b": b}, {"y": a @ b})
    check([node("MatMul", "a b", "y")], {"a": a}, {"y": a @ b}, {"b": b})


def test_a_dense_layer_on_an_empty_sequence():
    w, b = floats(8, 20), floats(20)
    runs = [({"x": x}, {"y": x @ w + b}) for x in (floats(2, 0, 8), floats(2, 3, 8))]
    nodes = [node("MatMul", "x w", "p"), node("Add", "p b", "y")]
    check_runs(model(nodes, runs[0][0], "y", {"w": w, "b": b}, symbolic=True), *runs)


def test_the_sum_of_nothing_is_zero():
    check([node("ReduceSum", "x", "y", keepdims=0)], {"x": floats(0, 3)}, {"y": f32(0)})
    check([node("ReduceSum", "x axes", "y")], {"x": floats(2, 0)}, {"y": f32([[0], [0]])}, {"axes": ints(1)})


@pytest.mark.parametrize("inputs", ["x", "x axes"])
def test_a_sum_over_no_axes_passes_its_data_on(inputs):
    x = floats(2, 3)
    check([node("ReduceSum", inputs, "y", noop_with_empty_axes=1)], {"x": x}, {"y": x}, {"axes": ints()})


@pytest.mark.parametrize("indices", [np.array(-1), ints(-4), ints(-1, 0, -4, 3).reshape(2, 2)])
def test_negative_indices_count_from_the_end(indices):
    x, nodes = floats(2, 4, 3), [node("Gather", "x i", "y", axis=-2)]
    check(nodes, {"x": x}, {"y": x[:, indices]}, {"i": indices})
    check(nodes, {"x": x, "i": indices}, {"y": x[:, indices]})


@pytest.mark.parametrize("axes", [(1,), (-1, 2)])
def test_a_reduction_between_transposes_with_axes_as_an_input(axes):
    x = floats(2, 3, 4, 5)
    nodes = [node("Transpose", "x", "t", perm=[0, 3, 1, 2]), node("ReduceMean", "t axes", "m")]
    nodes += [node("Transpose", "m", "y", perm=[0, 2, 3, 1])]
    expected = x.transpose(0, 3, 1, 2).mean(axes, keepdims=True).transpose(0, 2, 3, 1)
    check(nodes, {"x": x}, {"y": expected}, {"axes": ints(*axes)}, opset=18)


@pytest.mark.parametrize(
    ("rule", "row"),
    [("half_pixel", [0, 1, 3, 4]), ("pytorch_half_pixel", [0, 1, 3, 4]), ("asymmetric", [0, 2, 4, 4])],
)
def test_linear_upsampling_follows_its_coordinate_rule(rule, row):
    nodes = [node("Resize", "x - scales", "y", mode="linear", coordinate_transformation_mode=rule)]
    expected = f32(row) + 10 * f32(row)[:, None]
    check(nodes, {"x": f32([[[[0, 4], [40, 44]]]])}, {"y": expected[None, None]}, {"scales": f32([1, 1, 2, 2])})


@pytest.mark.parametrize(("goes_on", "trips"), [(True, 3), (False, 1)])
def test_constant_outputs_of_a_loop_body_are_kept(goes_on, trips):
    steps = [node("Not", "stop", "more"), node("Add", "k k", "twice"), node("Add", "sum k", "next")]
    step = body(steps, "i go sum", "more next twice", {"stop": not goes_on, "k": f32([1, 2])})
    expected = {"y": f32([1, 2]) * trips, "all": f32([[2, 4]] * trips)}
    check([node("Loop", "n yes x", "y all", body=step)], {"x": f32([0, 0])}, expected, {"n": 3, "yes": True})


def test_squares_past_the_range_of_float16_are_right_in_float32():
    x = 1000 * floats(3, 16)
    nodes = [node("Mul", "x x", "squares"), node("ReduceMean", "squares", "mean", axes=[-1])]
    nodes += [node("Sqrt", "mean", "root"), node("Div", "x root", "y")]
    check(nodes, {"x": x}, {"y": x / np.sqrt((x * x).mean(-1, keepdims=True))}, opset=17)
