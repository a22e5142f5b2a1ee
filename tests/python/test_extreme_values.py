"""NaN, outliers, exact sums and denormals on the fast kernels. NumPy gives the expected values."""

import fractile
import numpy as np
import pytest
from models import model, node, normal
from numpy.lib.stride_tricks import sliding_window_view

# The image, the filter, the pads and the kernel that is chosen for them.
IMAGE = (1, 64, 40, 40), (3, 3), [1, 1, 1, 1], "winograd"
CAUSAL = (1, 64, 1, 900), (1, 7), [0, 6, 0, 0], "winograd_line"
WIDE_PADS = (1, 64, 30, 30), (3, 3), [4, 4, 4, 4], "winograd"


def convolve(x, w, pads):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (pads[0], pads[2]), (pads[1], pads[3])])
    with np.errstate(invalid="ignore"):
        return np.einsum("nchwij,mcij->nmhw", sliding_window_view(padded, w.shape[2:], (2, 3)), w, optimize=True)


def run_conv(case, x, w, threads=2):
    nodes = [node("Conv", "x w", "y", pads=case[2])]
    session = fractile.Session(model(nodes, {"x": x}, "y", {"w": w}), threads=threads)
    assert f"conv.{case[3]}" in "".join(step["kernel"] for step in session.explain("json")["nodes"])
    return session.run({"x": x})["y"]


def assert_as_good_as_direct(case, x, w):
    """Each output's error is small beside the terms of its own sum."""
    got, expected = run_conv(case, x, w), convolve(x, w, case[2])
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    assert (np.abs(got[finite] - expected[finite]) <= 1e-5 * convolve(np.abs(x), np.abs(w), case[2])[finite]).all()


@pytest.mark.parametrize("case", [IMAGE, CAUSAL, WIDE_PADS])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e4, 1e6, -1e20, 1e36, 0])
@pytest.mark.parametrize("where", [np.s_[0, 5, -1, 17], np.s_[0, :, 0, 13], np.s_[..., 9:26]])
def test_an_output_depends_on_its_window_alone(case, value, where):
    x = normal(*case[0])
    x[where] = value
    assert_as_good_as_direct(case, x, normal(64, 64, *case[1]) / 24)


def test_an_outlier_shows_beside_a_channel_of_larger_units():
    x, w = normal(*IMAGE[0]), normal(64, 64, 3, 3)
    x[:, 0] = 1e6
    w[:, 0] *= 1e-6
    x[0, 1, 20, 20] = 1e6
    assert_as_good_as_direct(IMAGE, x, w)


@pytest.mark.parametrize("case", [IMAGE, CAUSAL])
@pytest.mark.parametrize("unit", [1, 1 / 16])
@pytest.mark.parametrize("bounds", [(1, 2), (-1, 2), (-127, 128)])
@pytest.mark.parametrize("outputs", [1, 64])
def test_sums_of_small_integers_are_exact(case, unit, bounds, outputs):
    numbers = np.random.default_rng(0)
    x = numbers.integers(1, 9, case[0]).astype(np.float32)
    w = normal(64, 64, *case[1])
    w[:outputs] = numbers.integers(*bounds, w[:outputs].shape) * unit
    np.testing.assert_array_equal(run_conv(case, x, w)[:, :outputs], convolve(x, w, case[2])[:, :outputs])


def test_a_residual_is_added_once_to_a_tile_that_is_done_again():
    x, w = normal(*IMAGE[0]), normal(64, 64, 3, 3) / 24
    x[0, :, 10:20, 10:20] = 0
    nodes = [
        node("Conv", "x w", "a", pads=[1] * 4),
        node("Conv", "x minus_half", "b", pads=[1] * 4),
        node("Add", "a b", "sum"),
        node("Relu", "sum", "y"),
    ]
    got = fractile.Session(model(nodes, {"x": x}, "y", {"w": w, "minus_half": w / -2})).run({"x": x})["y"]
    np.testing.assert_allclose(got, np.maximum(convolve(x, w / 2, [1] * 4), 0), atol=2e-5)


LOGITS = np.tile(np.linspace(-99, 0, 64, dtype=np.float32), (40, 1))
IDENTITY = np.eye(64, dtype=np.float32)
TINY = {"tiny": np.float32(1e-40), "floor": np.float32(1e-38), "w": IDENTITY, "row": np.full(64, 1e-40, np.float32)}


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize("options", [{}, {"threads": 1, "fuse": False}, {"target": "generic"}])
@pytest.mark.parametrize("after_product", [False, True])
@pytest.mark.parametrize(
    ("steps", "formula"),
    [
        (["Softmax x"], softmax),
        (["Exp x"], np.exp),
        (["Sigmoid x"], lambda x: 1 / (1 + np.exp(-x))),
        (["Relu x", "Add y tiny"], lambda x: 0 * x + 1e-40),
        (["Clip x floor"], lambda x: 0 * x + 1e-38),
        (["Max x floor"], lambda x: 0 * x + 1e-38),
        (["Relu x", "MatMul y w", "Add y row"], lambda x: 0 * x + 1e-40),
        (["Relu x", "MatMul y w", "Exp x", "Add y1 y"], np.exp),
    ],
)
def test_tiny_values_keep_their_logarithm(steps, formula, after_product, options):
    nodes = [node("MatMul", "in w", "x") if after_product else node("Identity", "in", "x")]
    for i, step in enumerate([*steps, "Log y"]):
        op, *operands = step.split()
        nodes.append(node(op, " ".join(f"y{i - 1}" if name == "y" else name for name in operands), f"y{i}"))
    (got,) = fractile.Session(model(nodes, {"in": LOGITS}, f"y{i}", TINY), **options).run({"in": LOGITS}).values()
    # The smallest of these have six bits left.
    np.testing.assert_allclose(got, np.log(formula(LOGITS.astype(float))), atol=0.05)


def test_the_reference_of_compare_takes_no_shortcut():
    x, w = normal(*IMAGE[0]), normal(64, 64, 3, 3)
    conv = model([node("Conv", "x w", "y", pads=[1] * 4)], {"x": x}, "y", {"w": w})
    assert 0 < fractile.compare(conv, {"x": x}).error < 1e-5
    product = model([node("MatMul", "x w", "y")], {"x": LOGITS}, "y", {"w": IDENTITY})
    assert fractile.compare(product, {"x": np.full_like(LOGITS, 1e-39)}).error == 1
    exponential = model([node("Exp", "x", "y")], {"x": x}, "y")
    assert 0 < fractile.compare(exponential, {"x": x}).error < 1e-5
