"""Operators at sizes that cross the blocks in which they work, on one thread and on several."""

import fractile
import numpy as np
import pytest
from models import check, model, node, normal, run_onnxruntime


def single(op, inputs, outputs=1, constants=(), opset=21, **attributes):
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    fixed = {f"c{i}": np.asarray(c) for i, c in enumerate(constants)}
    names = " ".join(f"y{i}" for i in range(outputs))
    return model([node(op, " ".join([*feeds, *fixed]), names, **attributes)], feeds, names, fixed, opset), feeds


def agree(*arguments, expected=None, **options):
    serialised, feeds = single(*arguments, **options)
    wanted = run_onnxruntime(serialised, feeds) if expected is None else {f"y{i}": y for i, y in enumerate(expected)}
    for threads in (1, 3):
        check(serialised, feeds, wanted, threads=threads)


def integers(*shape, low=0, high, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.uint8, np.int32, np.int64])
@pytest.mark.parametrize(("shape", "axis"), [((9, 1500), 1), ((2, 1500, 19), 1)])
def test_top_k_is_a_stable_sort(dtype, shape, axis):
    ties = integers(*shape, low=-300, high=300).astype(dtype)
    for x in (ties, np.sort(ties, axis)):
        for k, largest in [(1, 1), (7, 0), (40, 1), (200, 0), (600, 1), (1500, 0)]:
            order = np.argsort(x.astype(float) * (-1 if largest else 1), axis, kind="stable").take(range(k), axis)
            expected = [np.take_along_axis(x, order, axis), order]
            agree("TopK", [x], 2, [[k]], axis=axis, largest=largest, expected=expected)


@pytest.mark.parametrize("k", [3, 50])
def test_top_k_takes_nan_as_the_largest(k):
    x = normal(2, 500)
    x[0, ::7] = x[1, :480] = np.nan
    for largest, keys in [(0, np.nan_to_num(x, nan=9)), (1, -np.nan_to_num(x, nan=9))]:
        order = np.argsort(keys, kind="stable")[:, :k]
        agree("TopK", [x], 2, [[k]], largest=largest, expected=[np.take_along_axis(x, order, 1), order])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_running_sums(dtype, axis):
    x = (9 * normal(5, 40, 300)).astype(dtype)
    for exclusive, reverse in [(0, 0), (1, 1)]:
        agree("CumSum", [x], constants=[axis], exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize("shape", [(3, 21, 700), (700, 5, 3), (2, 3000, 20), (90, 300, 1)])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax", "LpNormalization"])
def test_lines_along_an_axis(op, shape):
    agree(op, [normal(*shape)], axis=1)
    if op != "Hardmax":
        agree(op, [normal(*shape, dtype=np.float64)], axis=1)


@pytest.mark.parametrize("beta", [0.5, 0.75, 0.6])
def test_local_response(beta):
    agree("LRN", [normal(2, 20, 30, 31)], size=5, alpha=0.5, beta=beta)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_gathers_and_scatters(dtype):
    x = integers(30, 50, 40, high=250, dtype=dtype)
    for axis, extent in enumerate(x.shape):
        agree("Gather", [x, integers(1100, low=-extent, high=extent, dtype=np.int32)], axis=axis)
        places = integers(29, 47, 33, low=-extent, high=extent)
        agree("GatherElements", [x, places], axis=axis)
        for reduction in ("none", "add", "max"):
            agree("ScatterElements", [x, places, x[:29, :47, :33].copy()], axis=axis, reduction=reduction)
    agree("GatherND", [x, integers(30, 700, 2, low=-40, high=40)], batch_dims=1)
    agree("GatherND", [x, integers(1500, 2, low=-30, high=30)])


def test_the_first_bad_index_is_reported_whichever_thread_meets_it():
    places = integers(200, 500, high=500)
    places[20, 3], places[150, 7] = 501, 777
    serialised, feeds = single("GatherElements", [normal(200, 500), places], axis=1)
    with pytest.raises(fractile.Error, match="index 501 is out of range"):
        fractile.Session(serialised, threads=3).run(feeds)


@pytest.mark.parametrize("share", [0.002, 0.5, 1])
def test_searches(share):
    mask = np.random.default_rng(0).random((7, 130, 5)) < share
    for dtype in (bool, np.float32, np.int64):
        agree("NonZero", [mask.astype(dtype)])
    agree("Compress", [normal(4550), mask.ravel()])
    agree("Compress", [normal(3, 4550, 2), mask.ravel()], axis=1)


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(is_sorted):
    agree("Unique", [integers(5000, low=-2000, high=2000)], 4, sorted=is_sorted)
    agree("Unique", [integers(2, 3000, 2, low=-3, high=4, dtype=np.float32)], 4, axis=1, sorted=is_sorted)


@pytest.mark.parametrize(("most", "overlap", "least"), [(5, 0.5, 0.1), (30, 0.01, -9), (2000, 0.4, 1.5)])
def test_suppression(most, overlap, least):
    boxes = np.abs(normal(2, 1500, 4)) * np.float32([9, 9, 3, 3])
    settings = [[most], np.float32([overlap]), np.float32([least])]
    for centred in (0, 1):
        agree("NonMaxSuppression", [boxes, normal(2, 3, 1500)], constants=settings, center_point_box=centred)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_max_pool_with_indices(dtype):
    x = integers(2, 5, 9, 30, 31, high=9, dtype=dtype)
    agree("MaxPool", [x], 2, kernel_shape=[2, 3, 3], strides=[1, 2, 2], pads=[1] * 6, dilations=[2, 1, 1])
