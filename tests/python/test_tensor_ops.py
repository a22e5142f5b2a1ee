"""The operators that move elements, against ONNX Runtime, or NumPy where that lacks them."""

import numpy as np
import pytest
from models import run_onnxruntime
from node_cases import Case, fixed, float_source, ints
from onnx import numpy_helper
from small_graphs import check, check_runs, load, model, node

floats = float_source(5)
LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
X = floats(2, 3, 4)
EMPTY = floats(2, 0, 4)
SCALAR = np.array(2.5, np.float32)

CASES = [
    Case("Reshape", [X, ints(0, -1)], opset=7),
    Case("Reshape", [EMPTY, ints(0, 8)], allowzero=1),
    Case("Reshape", [SCALAR, ints(1, -1)]),
    Case("Reshape", [floats(1, 1), ints()]),
    Case("Flatten", [X], axis=0),
    Case("Flatten", [EMPTY], axis=-1),
    Case("Squeeze", [floats(1, 3, 1)]),
    Case("Squeeze", [floats(1, 3, 1)], opset=7, axes=[2]),
    Case("Squeeze", [floats(1, 0, 1), ints(-1)]),
    Case("Unsqueeze", [X], opset=11, axes=[-1, 1]),
    Case("Unsqueeze", [SCALAR, ints(1, 0)]),
    Case("Transpose", [X]),
    Case("Transpose", [EMPTY], perm=[1, 2, 0]),
    Case("Expand", [floats(3, 1), ints(2, 1, 4)], opset=8),
    Case("Expand", [X, ints(1)]),
    Case("Expand", [floats(1, 4), ints(0, 1)]),
    Case("Slice", [X], opset=7, starts=[1, -3], ends=[99, -1], axes=[1, 2]),
    Case("Slice", [X, ints(-1, 2), ints(LEAST, 0), ints(-1, 1), ints(-2, -1)], opset=11),
    Case("Slice", [X, ints(MOST), ints(LEAST), ints(2), ints(LEAST + 1)]),
    Case("Slice", [X, ints(2), ints(1), ints(1)]),
    Case("Slice", [X, np.int32([0, 1]), np.int32([1, 9]), None, np.int32([1, 2])]),
    Case("Slice", [EMPTY, ints(-1), ints(LEAST), ints(1), ints(-1)]),
    Case("Split", [X], 2, opset=7, axis=2, split=[1, 3]),
    Case("Split", [X], 2, opset=13),
    Case("Split", [X, ints(2, 0, 1)], 3, axis=-2),
    Case("Split", [floats(7, 2)], 3, num_outputs=3),
    Case("Concat", [X, EMPTY, X], opset=7, axis=1),
    Case("Concat", [EMPTY, EMPTY], axis=-1),
    Case("Concat", [X > 0], axis=0),
    Case("Gather", [X, np.array(1)], opset=7),
    Case("Gather", [X, np.int32([[3, -4], [0, 0]])], axis=2),
    Case("Gather", [X, ints()], axis=1),
    Case("GatherElements", [X, ints(2, -1, 0, -3).reshape(1, 2, 2)], axis=1),
    Case("GatherND", [X, ints(1, -1, 0, 2).reshape(2, 2)]),
    Case("GatherND", [X, ints(2, 0, -1, 1).reshape(2, 2, 1)], batch_dims=1),
    Case("Pad", [X], opset=7, pads=[0, 1, 2, 1, 0, 0], value=1.5),
    Case("Pad", [X, ints(0, -1, 2, 0, 1, -3), SCALAR], opset=11),
    Case("Pad", [X, ints(3, 1, 2, 2), None, ints(-1, 1)], mode="reflect"),
    Case("Pad", [X, ints(1, 0, 5, 0, 4, 1)], mode="edge"),
    Case("Pad", [X, ints(1, 2, 0, 1, 0, 3)], mode="wrap"),
    Case("Pad", [EMPTY, ints(0, 1, 0, 0, 1, 0), SCALAR]),
    Case("CenterCropPad", [X, ints(6, 1)], axes=[1, 2]),
    Case("Tile", [X, ints(2, 1, 3)], opset=7),
    Case("Tile", [X, ints(1, 0, 2)]),
    Case("DepthToSpace", [floats(1, 8, 2, 3)], opset=7, blocksize=2),
    Case("DepthToSpace", [floats(2, 18, 2, 1)], blocksize=3, mode="CRD"),
    Case("SpaceToDepth", [floats(1, 3, 4, 6)], blocksize=2),
    Case("Trilu", [X, np.array(-1)]),
    Case("Trilu", [X, np.array(1)], upper=0),
    Case("ReverseSequence", [X, ints(3, 1)], batch_axis=0, time_axis=1),
    Case("Scatter", [X, ints(2, 0).reshape(1, 1, 2), floats(1, 1, 2)], opset=9, axis=1),
    Case("ScatterElements", [X, ints(-1, 3, 3).reshape(1, 1, 3), floats(1, 1, 3)], axis=2, reduction="add"),
    Case("ScatterND", [X, ints(1, -1, 0, 0).reshape(2, 2), floats(2, 4)]),
    Case("ScatterND", [X, ints(1, 1).reshape(2, 1), floats(2, 3, 4)], reduction="max"),
    Case("ScatterND", [X, ints().reshape(0, 3), floats(0)]),
    Case("TopK", [X], 2, opset=7, k=2),
    Case("TopK", [np.float32([[1, 3, 3, 0, 1]]), ints(4)], 2),
    Case("TopK", [X, ints(2)], 2, axis=1, largest=0),
    Case("TopK", [X, ints(0)], 2),
    Case("NonZero", [X > 0], opset=9),
    Case("NonZero", [np.zeros((2, 3), np.float32)]),
    Case("Compress", [X, np.array([True, False])], axis=1),
    Case("Compress", [X, floats(9) > 0], opset=9),
    Case("Unique", [np.float32([3, 1, 3, 2, 1])], 4, sorted=0),
    Case("Unique", [np.float32([[1, 0, 1], [2, 5, 2]])], 4, axis=1),
    Case("OneHot", [ints(0, -1, 7, 2), np.array(3), np.float32([-1, 5])], axis=0),
    Case("Range", [np.array(7), np.array(-2), np.array(-3)], opset=11),
    Case("Range", [SCALAR, SCALAR, SCALAR]),
    Case("EyeLike", [floats(3, 4)], k=1),
    Case("ConstantOfShape", [ints(2, 0)], opset=9),
    Case("ConstantOfShape", [ints()], value=numpy_helper.from_array(np.int32([4]))),
    Case("Shape", [X], start=-2, end=9),
    Case("Shape", [SCALAR], opset=7),
    Case("Size", [EMPTY]),
    Case("Dropout", [X], opset=7, ratio=0.5),
]


def with_constant_parameters(case):
    return case.with_inputs(lambda x: x if x is case.inputs[0] else fixed(x))


def name_of(case):
    return f"{case.op}-{case.opset}"


@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_matches_onnxruntime_when_fed_partly_constant_or_folded(case):
    expected = case.expected()
    for variant in (case, with_constant_parameters(case), case.with_inputs(fixed)):
        variant.check(expected, max_error=1e-7)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float64])
@pytest.mark.parametrize("op", ["Concat", "Gather", "GatherND", "Slice", "Tile", "Transpose", "Expand", "Split"])
def test_elements_of_every_width_are_moved(op, dtype):
    for case in (case for case in CASES if case.op == op):
        whole = case.with_inputs(lambda x: np.abs(np.round(9 * x)) if x.dtype == np.float32 else x)
        expected = [y.astype(dtype) if y.dtype == np.float32 else y for y in whole.expected()]
        whole.cast(np.float32, dtype).check(expected, max_error=0)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("Gather", [X, ints(0, 2)]), "index 2 is out of range"),
        (Case("Gather", [X, np.array(-4)], axis=1), "index -4 is out of range"),
        (Case("Gather", [X, ints(LEAST, MOST)]), "out of range"),
        (Case("Gather", [X, ints(0)], axis=3), "axis"),
        (Case("GatherElements", [X, ints(4).reshape(1, 1, 1)], axis=2), "out of range"),
        (Case("GatherElements", [X, np.zeros((3, 1, 1), np.int64)], axis=2), "exceed"),
        (Case("GatherND", [X, ints(0, 3).reshape(1, 2)]), "out of range"),
        (Case("ScatterElements", [X, ints(-3).reshape(1, 1, 1), floats(1, 1, 1)]), "out of range"),
        (Case("ScatterND", [X, ints(2).reshape(1, 1), floats(1, 3, 4)]), "out of range"),
        (Case("Reshape", [X, ints(5, -1)]), "cannot take the shape"),
        (Case("Reshape", [floats(4), ints(5)]), "cannot take the shape"),
        (Case("Reshape", [X, ints(-1, -1)]), "one -1"),
        (Case("Squeeze", [X, ints(1)]), "extent is not 1"),
        (Case("Transpose", [X], perm=[0, 0, 1]), "ax[ie]s"),
        (Case("Slice", [X, ints(0), ints(1), ints(0), ints(0)]), "step"),
        (Case("Split", [X, ints(1, 3)], 2, axis=1), "cannot be split"),
        (Case("Concat", [X, EMPTY], axis=0), "cannot be joined"),
        (Case("Expand", [X, ints(5)]), "broadcast"),
        (Case("Pad", [X, ints(0, -2, 0, 0, -2, 0)]), "negative"),
        (Case("Pad", [EMPTY, ints(0, 1, 0, 0, 0, 0)], mode="edge"), "no elements"),
        (Case("Tile", [X, ints(1 << 30, 1 << 30, 1 << 30)]), "limit|overflow"),
        (Case("TopK", [X, ints(5)], 2), "k must lie"),
        (Case("Compress", [X, np.ones(3, bool)], axis=0), "selects slice"),
        (Case("ReverseSequence", [X, ints(4, 1)], batch_axis=0, time_axis=1), "length of 4"),
        (Case("Range", [np.array(0), np.array(3), np.array(0)]), "zero"),
    ],
    ids=lambda value: value.op if isinstance(value, Case) else "",
)
def test_bad_indices_and_shapes_are_errors(case, message):
    case.check_refused(message)
    with_constant_parameters(case).check_refused(message)


def test_a_chain_of_views_at_changing_shapes():
    nodes = [
        node("Transpose", "x", "t", perm=[2, 0, 1]),
        node("Slice", "t last least zero back", "s"),
        node("Gather", "s one", "g", axis=1),
        node("Reshape", "g last", "y"),
        node("Concat", "t t", "z", axis=2),
    ]
    constants = {"last": ints(-1), "least": ints(LEAST), "zero": ints(0), "back": ints(-2), "one": 1}
    runs = []
    for x in (X, floats(3, 1, 7), EMPTY):
        t = x.transpose(2, 0, 1)
        runs.append(({"x": x}, {"y": t[::-2, 1].reshape(-1), "z": np.concatenate([t, t], 2)}))
    check_runs(model(nodes, {"x": X}, "y z", constants, symbolic=True), *runs)


def test_a_growing_cache_leaves_the_outputs_that_are_still_held():
    tokens = floats(2, 400, 64)
    feeds = {"past": tokens[:, :100], "new": tokens[:, :1]}
    session = load(model([node("Concat", "past new", "y", axis=1)], feeds, "y", symbolic=True))
    past, held = feeds["past"], []
    for position in range(100, 400):
        past = session.run({"past": past, "new": tokens[:, position : position + 1]})["y"]
        if position % 7 == 0:
            held.append(past[1])
    del session
    for rows in held:
        np.testing.assert_array_equal(rows, tokens[1, : len(rows)])


def test_results_that_several_concatenations_hold():
    x = floats(1, 40)
    a, b = np.abs(x), -x
    nodes = [node("Abs", "x", "a"), node("Neg", "x", "b"), node("Concat", "a b a x", "c", axis=1)]
    nodes += [node("Concat", "b c", "d", axis=1), node("Relu", "d", "y"), node("Add", "a b", "z")]
    check(nodes, {"x": x}, {"y": np.maximum(np.hstack([b, a, b, a, x]), 0), "z": a + b})


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("channels", [64, 40])
def test_images_keep_their_layout_between_convolutions(batch, channels):
    nodes = [
        node("Conv", "x w", "c", pads=[1, 1, 1, 1]),
        node("Split", "c", "left right", axis=1, num_outputs=2),
        node("Pad", "right pads", "padded", mode="reflect"),
        node("Conv", "padded v", "branch"),
        node("Concat", "left branch", "joined", axis=1),
        node("Conv", "joined w", "y"),
    ]
    half = channels // 2
    weights = {"w": floats(channels, channels, 3, 3) / 40, "v": floats(half, half, 3, 3) / 20}
    constants = {**weights, "pads": ints(0, 0, 1, 1, 0, 0, 1, 1)}
    feeds = {"x": floats(batch, channels, 20, 20)}
    proto = model(nodes, feeds, "y", constants)
    check_runs(proto, (feeds, run_onnxruntime(proto.SerializeToString(), feeds)))
    assert load(proto).explain().count("TransData of") <= 2
