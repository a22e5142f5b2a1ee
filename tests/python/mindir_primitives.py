"""Cases for the primitives that MindSpore's networks commonly have. NumPy and ONNX Runtime give the results."""

import itertools
import math

import numpy as np
from mindir import BOOL, FLOAT16, FLOAT32, INT32, INT64, NCHW, NHWC, Case, Open, U
from models import model, node, normal, run_onnxruntime

x, y, row = normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(4)
image, volume = normal(2, 4, 7, 6), normal(1, 2, 4, 5, 6)
positive, mask = np.abs(x) + 0.1, x > 0
whole = np.array([[7, -7, 3], [0, -1, 12]], np.int32)
divisor = np.array([2, 3, -2], np.int32)
CASES = []


def case(primitive, inputs, options, expected, max_error=1e-5, **attributes):
    """`inputs` are fed, and `options` are the constant inputs after them."""

    def build(graph, *values):
        return graph(primitive, *values, *options, like=expected, **attributes)

    CASES.append(Case(primitive, build, lambda *_: expected, [inputs], max_error=max_error))


def first(primitive, inputs, options, expected, **attributes):
    """Of a primitive whose other results only training reads."""

    def build(graph, *values):
        return graph("TupleGetItem", graph(primitive, *values, *options, **attributes), 0, like=expected)

    CASES.append(Case(primitive, build, lambda *_: expected, [inputs]))


def onnx(op, *inputs, outputs="y", **attributes):
    feeds = {f"x{i}": array for i, array in enumerate(inputs) if array is not None}
    names = " ".join(f"x{i}" if array is not None else "-" for i, array in enumerate(inputs))
    results = tuple(run_onnxruntime(model([node(op, names, outputs, **attributes)], feeds, outputs), feeds).values())
    return results if len(results) > 1 else results[0]


def sigmoid(v):
    return 1 / (1 + np.exp(-v))


def nhwc(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1))


def elementwise():
    unary = {
        "Abs": np.abs, "Neg": np.negative, "Cos": np.cos, "Sin": np.sin, "Exp": np.exp, "Tanh": np.tanh,
        "Square": np.square, "Sigmoid": sigmoid, "Identity": np.copy, "TensorMove": np.copy,
        "Erf": lambda v: np.vectorize(math.erf, [np.float32])(v), "ReLU": lambda v: np.maximum(v, 0),
        "ReLU6": lambda v: np.clip(v, 0, 6), "SiLU": lambda v: v * sigmoid(v),
        "HSigmoid": lambda v: np.clip(v / 6 + 0.5, 0, 1), "HSwish": lambda v: v * np.clip(v / 6 + 0.5, 0, 1),
        "GeLU": lambda v: v / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (v + 0.044715 * v**3))),
    }  # fmt: skip
    for name, function in unary.items():
        case(name, [4 * x], [], function(4 * x))
    for name, function in {"Log": np.log, "Sqrt": np.sqrt, "Rsqrt": lambda v: v**-0.5}.items():
        case(name, [positive], [], function(positive))
    binary = {
        "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power,
        "Minimum": np.minimum, "Maximum": np.maximum, "Greater": np.greater, "FloorDiv": np.floor_divide,
    }  # fmt: skip
    for name, function in binary.items():
        case(name, [positive, row], [], function(positive, row))
    case("Sqrt", [np.abs(whole)], [], np.sqrt(np.abs(whole), dtype=np.float32))
    case("Div", [whole, divisor], [], (whole / divisor).astype(np.float32))
    case("RealDiv", [whole, divisor], [], np.trunc(whole / divisor).astype(np.int32))
    case("FloorDiv", [whole, divisor], [], whole // divisor)
    case("Add", [whole, row[:3]], [], whole.astype(np.float32) + row[:3])
    case("Add", [mask, y > 0], [], mask | (y > 0))
    case("Muls", [x], [2], x * 2)
    case("Muls", [whole], [0.5], whole.astype(np.float32) / 2)
    case("Muls", [x.astype(np.float16)], [0.5], x.astype(np.float16) / 2)
    case("Divs", [x], [4], x / 4)
    case("EqScalar", [whole], [3], whole == 3)
    case("LessScalar", [whole], [0.5], whole < 0.5)
    case("NotEqual", [whole, divisor + 5], [], whole != divisor + 5)
    case("BitwiseAnd", [whole, divisor], [], whole & divisor)
    case("BitwiseAnd", [mask, y > 0], [], mask & (y > 0))
    case("LogicalAnd", [mask, y > 0], [], mask & (y > 0))
    case("LogicalNot", [mask], [], ~mask)
    case("IsInf", [np.float32([1, np.inf, -np.inf, np.nan])], [], np.array([False, True, True, False]))
    case("ClampScalar", [x], [-0.5, 1], np.clip(x, -0.5, 1))
    case("ClampScalar", [whole], [None, 3], np.minimum(whole, 3))
    case("Select", [mask, x, y], [], np.where(mask, x, y))
    case("MaskedFill", [x, mask[0]], [np.float32(-1e4)], np.where(mask[0], -1e4, x))
    for number, dtype in {BOOL: bool, INT32: np.int32, INT64: np.int64, FLOAT16: np.float16}.items():
        case("Cast", [3 * x], [number], (3 * x).astype(dtype))
    case("InplaceAddExt", [x, row], [2, U], x + 2 * row)
    places, updated = np.array([[1, 2], [0, 0]]), x.copy()
    updated[[1, 0], [2, 0]] = y[0, :2]
    case("ScatterNdUpdate", [x, places, y[0, :2]], [U], updated)


def reductions():
    case("ReduceMean", [x], [(0, -1), True], x.mean((0, -1), keepdims=True))
    case("ReduceMean", [x], [(), False], x.mean())
    case("ReduceMean", [x], [1], x.mean(1, keepdims=True), keep_dims=True)
    case("ReduceSum", [x], [(1,), False, False], x.sum(1))
    case("ReduceSum", [x], [(), False, True], x)
    case("SumExt", [x], [None, False, None], x.sum())
    case("SumExt", [mask], [(-1,), True, None], mask.sum(-1, keepdims=True))
    case("Max", [x], [], x.max())
    case("Argmax", [x], [1, INT32], x.argmax(1).astype(np.int32))
    case("ArgMaxWithValue", [x], [-1, True], (x.argmax(-1, keepdims=True), x.max(-1, keepdims=True)))
    case("TopK", [x], [2], (-np.sort(-x)[..., :2], np.argsort(-x)[..., :2].astype(np.int32)), sorted=True)
    case("CumSum", [x], [1, False, False], x.cumsum(1))
    case("CumSum", [x], [1, True, True], x[:, ::-1].cumsum(1)[:, ::-1] - x)
    softmax = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    case("Softmax", [x], [(1,)], softmax)
    case("LogSoftmax", [x], [1], np.log(softmax))
    squares = np.square(x).sum(1, keepdims=True)
    case("L2Normalize", [x], [], x / np.sqrt(np.maximum(squares, 2)), axis=[1], epsilon=2.0)
    for p in (1, 2, 3):
        case("LpNorm", [x], [], np.linalg.norm(x, p, 2), axis=[2], p=p, keep_dims=False, epsilon=1e-12)


def shapes():
    case("Reshape", [x], [(4, -1)], x.reshape(4, -1))
    case("Reshape", [x[:0]], [(3, 0)], x[:0].reshape(3, 0))
    case("Flatten", [x], [], x.reshape(2, -1))
    case("Transpose", [x], [(-1, 0, 1)], x.transpose(2, 0, 1))
    case("ExpandDims", [x], [-1], x[..., None])
    case("Squeeze", [x[:1, :, :1]], [()], x[0, :, 0])
    case("Squeeze", [x[:1, :, :1]], [(2,)], x[:1, :, 0])
    case("BroadcastTo", [x[:, :1]], [(5, -1, 3, -1)], np.broadcast_to(x[:, :1], (5, 2, 3, 4)))
    for multiples in [(2, 1, 2), (2,), (2, 1, 1, 3)]:
        case("Tile", [x], [multiples], np.tile(x, multiples))
    case("Split", [x], [2, 2], tuple(np.split(x, 2, 2)))
    case("Split", [x], [], tuple(np.split(x, 3, 1)), axis=1, output_num=3)
    case("Unstack", [x], [], tuple(x.transpose(1, 0, 2)), axis=1, num=3)
    case("Concat", [(x, y)], [-1], np.concatenate([x, y], -1))
    case("Stack", [(x, y)], [], np.stack([x, y], -1), axis=-1, num=2)
    case("make_list", [x, y], [], [x, y])
    case("MakeTuple", [x, y], [], (x, y))
    case("Pad", [x], [], np.pad(x, ((1, 0), (0, 0), (2, 3))), paddings=((1, 0), (0, 0), (2, 3)))
    amounts = ((0, 0), (0, 1), (1, 2))
    case("PadV3", [x], [(1, 2, 0, 1), np.float32(5)], np.pad(x, amounts, constant_values=5), mode="constant")
    for mode, same in {"reflect": "reflect", "edge": "edge", "circular": "wrap"}.items():
        case("PadV3", [x], [(1, 2, 0, 1), None], np.pad(x, amounts, same), mode=mode, paddings_contiguous=True)
    case("PadV3", [x], [(1, 0, 2, 1), None], np.pad(x, amounts), mode="constant", paddings_contiguous=False)
    case("Tril", [x], [], np.tril(x, -1), diagonal=-1)
    case("Triu", [x], [1], np.triu(x, 1))


def indexing():
    def sliced(begin, end, strides, expected, masks=(0, 0, 0, 0, 0)):
        case("StridedSlice", [x], [begin, end, strides, *masks], expected)

    sliced((0, 1), (1, 9), (1, 1), x[:1, 1:])
    sliced((1,), (2,), (1,), x[1], (252, 252, 0, 0, 1))
    sliced((0, -1, 0), (0, 0, 0), (1, 1, -2), x[:, -1, ::-2], (5, 5, 0, 0, 2))
    sliced((0, 0, 0, 1), (0, 0, 0, 3), (1, 1, 1, 1), x[None, ..., None, 1:3], (0, 0, 2, 5, 0))
    case("Slice", [x], [(0, 1, 2), (1, -1, 2)], x[:1, 1:, 2:])
    case("ReverseV2", [x], [(0, -1)], x[::-1, :, ::-1])
    places = np.array([[2, 0], [1, 1]], np.int32)
    case("Gather", [x, places], [1, 0], x.take(places, 1))
    case("Gather", [x, places], [1, 1], np.stack([x[i].take(places[i], 0) for i in range(2)]))
    order = np.argsort(y, 1)
    CASES.append(
        Case("GatherD", lambda g, v, i: g("GatherD", v, 1, i), lambda v, i: np.take_along_axis(v, i, 1), [[x, order]])
    )
    hot = np.float32([[[2, 2], [2, 5], [5, 2]]])
    case("OneHot", [np.int32([[2, 1]])], [3, np.float32(5), np.float32(2), 1], hot)
    case("OneHot", [np.int32([-1, 3])], [3, np.float32(1), np.float32(0), -1], np.zeros((2, 3), np.float32))


def layers():
    w = normal(5, 4)
    case("MatMul", [x[0], w], [False, True], x[0] @ w.T)
    case("MatMul", [x[0], y[0]], [], x[0].T @ y[0], transpose_a=True, transpose_b=False)
    case("BatchMatMul", [x, y], [False, True], x @ y.swapaxes(1, 2))
    case("MatMulExt", [x, row], [], x @ row)
    case("BiasAdd", [image, row], [NCHW], image + row[:, None, None])
    case("BiasAdd", [x, row], [NHWC], x + row)
    statistics = [normal(4, seed=1), normal(4, seed=2), normal(4, seed=3), np.abs(row) + 0.1]
    normalised = onnx("BatchNormalization", image, *statistics, epsilon=0.01)
    first("BatchNorm", [image], [*statistics, False, 0.01, 0.1, NCHW], normalised)
    first("BatchNorm", [nhwc(image)], statistics, nhwc(normalised), is_training=False, epsilon=0.01, format="NHWC")
    mean, variance = x.mean((1, 2), keepdims=True), x.var((1, 2), keepdims=True)
    results = (x - mean) / np.sqrt(variance + 0.01) * row + statistics[0], mean, variance
    case("LayerNorm", [x], [row, statistics[0], 1, -1, 0.01], results)
    grouped = onnx("GroupNormalization", image, *statistics[:2], num_groups=2, epsilon=0.01)
    first("GroupNorm", [image], [2, *statistics[:2], 0.01], grouped)

    of_input, of_state, bias, h, c = normal(20, 4), normal(20, 5), normal(20), normal(1, 3, 5), normal(1, 3, 5, seed=1)
    states, cell = [h[0]], c[0]
    for step in x:
        i, f, g, o = np.split(step @ of_input.T + states[-1] @ of_state.T + bias, 4, 1)
        cell = sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
        states.append(sigmoid(o) * np.tanh(cell))
    flat = np.concatenate([of_input.ravel(), of_state.ravel(), bias]).reshape(-1, 1, 1)

    def lstm(graph, *inputs):
        results = graph("LSTM", *inputs, flat, input_size=4, hidden_size=5, has_bias=True, num_layers=1)
        return graph("MakeTuple", *(graph("TupleGetItem", results, i) for i in range(3)))

    CASES.append(Case("LSTM", lstm, lambda *_: (np.stack(states[1:]), states[-1][None], cell[None]), [[x, h, c]]))


def windows():
    w = normal(6, 2, 3, 2)
    window = {"kernel_size": (3, 2), "stride": (1, 1, 2, 3), "dilation": (1, 1, 1, 1), "group": 2}
    same = onnx("Conv", image, w, strides=[2, 3], group=2, auto_pad="SAME_UPPER")
    case("Conv2D", [image], [w], same, pad_mode="same", format="NCHW", **window)
    CASES.append(Case("Conv2D", CASES[-1].build, lambda _: same, [[image]], [Open([-1, 4, -1, -1])]))
    case("Conv2D", [nhwc(image)], [nhwc(w)], nhwc(same), pad_mode="SAME", format="NHWC", **window)
    case("Conv2D", [image], [w], onnx("Conv", image, w, strides=[2, 3], group=2), pad_mode="valid", **window)
    padded = onnx("Conv", image, w, strides=[2, 3], dilations=[2, 1], group=2, pads=[0, 2, 1, 3])
    case("Conv2D", [image], [w], padded, pad_mode="pad", pad=(0, 1, 2, 3), **window | {"dilation": (1, 1, 2, 1)})
    w = normal(4, 3, 3, 2)
    for mode, options in {
        "PAD": {"pads": [1, 0, 0, 1]},
        "SAME": {"pads": [0, 0, 1, 0], "output_padding": [0, 1]},
        "VALID": {"output_padding": [0, 1]},
    }.items():
        result = onnx("ConvTranspose", image, w, strides=[2, 3], group=2, **options)
        case("Conv2DTranspose", [image], [w, result.shape], result, pad_mode=mode, pad=(1, 0, 0, 1), **window)
    # In NHWC, this primitive alone moves the 1 for the channels to the end of its strides.
    result = nhwc(onnx("ConvTranspose", image, w, strides=[1, 2], group=2))
    options = window | {"stride": (1, 1, 2, 1), "pad_mode": "VALID", "format": "NHWC"}
    case("Conv2DTranspose", [nhwc(image)], [nhwc(w), result.shape], result, **options)

    pool = {"kernel_shape": [3, 2], "strides": [2, 1]}
    largest = onnx("MaxPool", image, auto_pad="SAME_UPPER", **pool)
    case("MaxPool", [image], [], largest, kernel_size=(1, 1, 3, 2), strides=(1, 1, 2, 1), pad_mode="SAME")
    options = {"kernel_size": (1, 1, 3, 2), "strides": (1, 1, 2, 1), "pad_mode": "SAME", "format": "NHWC"}
    case("MaxPool", [nhwc(image)], [], nhwc(largest), **options)
    case("AvgPool", [image], [(3, 2), (2, 1), 1, NCHW], onnx("AveragePool", image, auto_pad="SAME_UPPER", **pool))
    case("AvgPool", [image], [(3, 2), (2, 1), 2, NCHW], onnx("AveragePool", image, **pool))
    for given, depth in [(image[:, :, None], 1), (volume, 2)]:
        pool = {"kernel_shape": [depth, 3, 3], "strides": [1, 2, 2], "pads": [0, 1, 1] * 2}
        largest, places = onnx("MaxPool", given, outputs="y i", **pool)
        options = {"ksize": (depth, 3, 3), "strides": (1, 2, 2), "pads": (0, 1, 1), "argmax_type": "int64"}
        case("MaxPool3DWithArgmax", [given], [], (largest, places % given[0, 0].size), **options)
        options = {"kernel_size": (1, 1, depth, 3, 3), "strides": (1, 1, 1, 2, 2), "pad": (0, 0, 1, 1, 1, 1)}
        for counts in (False, True):
            mean = onnx("AveragePool", given, count_include_pad=counts, **pool)
            case("AvgPool3D", [given], [], mean, pad_mode="PAD", count_include_pad=counts, **options)
        case("AvgPool3D", [given], [], mean * (depth * 9 / 2), pad_mode="PAD", divisor_override=2, **options)

    for name in ("ResizeNearestNeighbor", "ResizeNearestNeighborV2"):
        case(name, [image], [(10, 4), False, False], image[:, :, np.arange(10) * 7 // 10][..., np.arange(4) * 6 // 4])
    for mode, flags in {"asymmetric": [0, 0], "align_corners": [1, 0], "half_pixel": [0, 1]}.items():
        sizes = np.array([2, 4, 10, 4])
        resized = onnx("Resize", image, None, None, sizes, mode="linear", coordinate_transformation_mode=mode)
        case("ResizeBilinearV2", [image], [(10, 4), *map(bool, flags)], resized)
    grid = normal(2, 3, 5, 2)
    case("GridSampler2D", [image, grid], [0, 0, False], onnx("GridSample", image, grid))
    nearest = onnx("GridSample", image, grid, mode="nearest", padding_mode="border", align_corners=1)
    case("GridSampler2D", [image, grid], [1, 1, True], nearest)


def scalars():
    for name, result in {
        "Add": -4,
        "Sub": -10,
        "Mul": -21,
        "Div": -7 / 3,
        "FloorDiv": -3,
        "Mod": 2,
        "Pow": -343,
    }.items():
        case(f"Scalar{name}", [-7, 3], [], result)
    for name, result in {"Eq": False, "Lt": True, "Le": True, "Gt": False, "Ge": False}.items():
        case(f"Scalar{name}", [-7, 2.5], [], result)
    case("ScalarMod", [-7.5, 2], [], 0.5)
    case("ScalarToTensor", [3], [FLOAT32], np.float32(3))
    case("TensorToScalar", [np.float32([2.5])], [], 2.5)
    case("Shape", [x], [], (2, 3, 4))
    case("SequenceSlice", [(1, 2, 3, 4)], [1, -1, 1], (2, 3))
    case("SequenceAdd", [(1, 2), (3,)], [], (1, 2, 3))
    case("InSequence", [2, (1, 2)], [], True)
    case("tuple_equal", [(1, 2), (1, 3)], [], False)


def rarer_arithmetic():
    odd = np.float32([-np.inf, -2.5, 0.5, np.inf, np.nan])
    case("NanToNum", [odd], [7.0, 8.0, None], np.float32([np.finfo(np.float32).min, -2.5, 0.5, 8, 7]))
    case("IsFinite", [odd], [], np.isfinite(odd))
    case("Trunc", [x * 3], [], np.trunc(x * 3))
    case("DivMod", [whole, divisor], [1], np.trunc(whole / divisor).astype(np.int32))
    case("DivMod", [whole, divisor], [2], whole // divisor)
    case("Mod", [whole, divisor], [], np.fmod(whole, divisor))
    case("FloorMod", [x, y], [], np.mod(x, y))
    case("SubExt", [x, y], [0.5], x - y / 2)
    edges = np.float32([-np.inf, -2, -0.0, 0, 0.5, 2, np.inf, np.nan])
    case("Atan2", [edges[:, None], edges], [], np.arctan2(edges[:, None], edges))
    for start in (-2, 3.5, 4.01, 8):
        values = np.linspace(start, start + 1, 5, dtype=np.float32)
        case("Erfc", [values], [], np.vectorize(math.erfc, [np.float32])(values))
    case("Mv", [x[0], row], [], x[0] @ row)
    case("ClampScalar", [odd], [0.0, 1.0], np.clip(odd, 0, 1))
    case("ClampTensor", [x, y], [None], np.maximum(x, y))
    case("PReLU", [x, row[:3]], [], np.where(x > 0, x, x * row[:3, None]))
    case("SoftplusExt", [x], [2.0, 1.0], np.where(2 * x > 1, x, np.log1p(np.exp(2 * x)) / 2))
    case("GLU", [x], [-1], x[..., :2] * sigmoid(x[..., 2:]))
    case("FastGeLU", [x], [], x * sigmoid(1.702 * x))
    case("Var", [x], [(0, 2), 1, False], x.var((0, 2), ddof=1))
    case("ArgMaxExt", [x], [None, False], np.int64(x.argmax()))
    case("MinDim", [x], [1, False], (x.min(1), x.argmin(1)))
    case("SortExt", [x], [1, True, False], (-np.sort(-x, 1), np.argsort(-x, 1)))
    case("ReduceAny", [mask], [(0,), False], mask.any(0))
    case("Addmm", [np.float32([np.nan]), x[0], y[0].T], [0, 2], 2 * x[0] @ y[0].T)
    first("RmsNorm", [x, row], [0.1], x * row / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(0.1)))


def rarer_shapes():
    case("FlattenExt", [image], [1, -2], image.reshape(2, 28, 6))
    case("Roll", [image], [(2, -7), (1, 3)], np.roll(image, (2, -7), (1, 3)))
    case("Roll", [x], [(5,), None], np.roll(x, 5))
    case("RepeatInterleaveInt", [x], [3, 1, None], np.repeat(x, 3, 1))
    case("Chunk", [image], [4, 3], tuple(np.split(image, 3, 3)))
    case("SplitTensor", [image], [3, 2], tuple(np.split(image, [3, 6], 2)))
    case("Narrow", [image], [-1, -4, 3], image[..., 2:5])
    case("MaskedSelect", [x, mask[0]], [], x[:, mask[0]].ravel())
    amounts = np.array([[0, 0], [1, 2], [3, 0]])
    for mode in ("REFLECT", "SYMMETRIC"):
        case("MirrorPad", [x], [amounts], np.pad(x, amounts, mode.lower()), mode=mode)
    case("OnesLikeExt", [x], [INT32], np.ones(x.shape, np.int32))
    case("NewFull", [x], [(2,), 3, None], np.float32([3, 3]))
    case("InplaceZero", [x], [U], np.zeros_like(x))
    case("UnsortedSegmentSum", [x[0], np.int32([2, -1, 2])], [3], np.stack([0 * row, 0 * row, x[0, 0] + x[0, 2]]))
    case("TensorScatterMax", [x, np.int32([[1]]), y[:1]], [], np.stack([x[0], np.maximum(x[1], y[0])]))
    case("Eye", [3], [4, FLOAT32], np.eye(3, 4, dtype=np.float32))
    case("LinSpaceExt", [5], [-1, 4, None], np.linspace(5, -1, 4, dtype=np.float32))


def adaptive(reduce, rows, columns):
    def spans(count, extent):
        return [slice(i * extent // count, -(-(i + 1) * extent // count)) for i in range(count)]

    cells = [reduce(image[..., a, b], (2, 3)) for a, b in itertools.product(spans(rows, 7), spans(columns, 6))]
    return np.stack(cells, -1).reshape(2, 4, rows, columns)


def rarer_windows():
    for size in ((1, 1), (3, 2), (9, 4)):
        case("AdaptiveAvgPool2DExt", [image], [size], adaptive(np.mean, *size))
        first("AdaptiveMaxPool2D", [image], [size], adaptive(np.max, *size))
    pooled = onnx("AveragePool", image, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    case("AvgPool2D", [image[0]], [(3,), (2,), (1,), False, False, None], pooled[0])
    w, b = normal(4, 2, 3, 2), normal(4)
    convolved = onnx("Conv", image, w, b, strides=[2, 2], pads=[1, 2, 1, 2], group=2)
    case("Conv2DExt", [image, w, b], [(2,), (1, 2), (1,), 2], convolved)
    spread = onnx("ConvTranspose", image, w, strides=[2, 2], pads=[1] * 4, output_padding=[1, 1])
    case("ConvTranspose2D", [image, w], [None, (2,), (1,), (1,), 1, (1,)], spread)
    cube = normal(3, 2, 2, 3, 2)
    convolved = onnx("Conv", volume, cube, strides=[1, 2, 2], auto_pad="SAME_UPPER")
    case("Conv3D", [volume, cube], [], convolved, kernel_size=(2, 3, 2), stride=(1, 2, 2), pad_mode="same")
    taps = np.lib.stride_tricks.sliding_window_view(image, (2, 3), (2, 3))[:, :, :, ::2]
    case("Im2ColExt", [image], [(2, 3), (1, 1), (0, 0), (1, 2)], taps.transpose(0, 1, 4, 5, 2, 3).reshape(2, 24, -1))
    columns = normal(2, 3, 6, 8)
    folded = onnx(
        "Col2Im", columns.reshape(2, 18, 8), np.array([3, 5]), np.array([2, 3]), pads=[1, 0] * 2, strides=[1, 2]
    )
    case("Col2Im", [columns], [(3, 5)], folded, kernel_size=(2, 3), padding=(1, 0), stride=(1, 2))
    unpooled = np.float32([[0, 1, 2, 0], [0, 0, 0, 0], [0, 0, 0, 4], [3, 0, 0, 0]])
    largest, positions = np.float32([[[[1, 2], [3, 4]]] * 2]), np.array([[[[1, 2], [12, 11]]] * 2])
    case("MaxUnpool2D", [largest, positions], [], np.stack([unpooled] * 2)[None], ksize=2, strides=2)
    theta = x[:, :2, :3].copy()
    case("AffineGrid", [theta], [(2, 1, 4, 5)], onnx("AffineGrid", theta, np.array([2, 1, 4, 5])), align_corners=False)
    # A file with dynamic extents leaves the size of the result open.
    cube, is_open = normal(2, 3, 3, 3, 3), {"input_size": (1, 3, -1, -1, -1), "kernel_size": 3, "stride": 2}
    spread = onnx("ConvTranspose", volume, cube, strides=[2] * 3)
    case("Conv3DTranspose", [volume, cube], [], spread, pad_mode="valid", **is_open)
    case("Conv3DTranspose", [volume, cube], [], spread[..., :-1, :-1, :-1], pad_mode="same", **is_open)
    case(
        "Conv3DTranspose",
        [volume, cube],
        [],
        spread[..., 1:, 1:, 1:],
        pad_mode="pad",
        pad=1,
        output_padding=1,
        **is_open,
    )
    size = np.array([2, 4, 13, 11])
    cubic = onnx("Resize", image, None, None, size, mode="cubic", coordinate_transformation_mode="align_corners")
    case("ResizeBicubic", [image], [(13, 11), True, False], cubic)
    # In float32, as MindSpore computes it, 23 * (14 / 46) is just under 7.
    line, pixels = normal(1, 1, 14), (np.arange(46, dtype=np.float32) * (np.float32(14) / np.float32(46))).astype(int)
    case("UpsampleNearest1D", [line], [(46,), None], line[..., pixels])
    case("UpsampleNearest2D", [image], [None, (2.0, 3.0)], image.repeat(2, 2).repeat(3, 3))


for family in (elementwise, reductions, shapes, indexing, layers, windows, scalars):
    family()
for family in (rarer_arithmetic, rarer_shapes, rarer_windows):
    family()
