"""Normalisations and rewrites on numbers at which a shortcut would show."""

import fractile
import numpy as np
import pytest
from models import check, model, node, normal
from node_cases import Case

F32 = np.float32
# A mean and a deviation.
ROWS = [(1234.567, 0), (0.1, 0), (-7.7e19, 0), (1e4, 0.01), (-3e6, 1)]


def far_from_zero(mean, deviation, *shape):
    return (mean + deviation * normal(*shape, dtype=np.float64)).astype(F32)


def standardised(x, axes, epsilon=1e-5):
    centred = x - x.mean(axes, np.float64, keepdims=True)
    return (centred / np.sqrt((centred**2).mean(axes, keepdims=True) + epsilon)).astype(F32)


@pytest.mark.parametrize(("mean", "deviation"), ROWS)
@pytest.mark.parametrize("width", [7, 771])
def test_normalisations(mean, deviation, width):
    x = far_from_zero(mean, deviation, 2, 6, width)
    ones, zeros = np.ones(width, F32), np.zeros(width, F32)
    per_channel = [np.ones(6, F32), np.zeros(6, F32)]
    rows = standardised(x, -1)
    Case("LayerNormalization", [x, ones]).check([rows])
    Case("com.microsoft.SkipLayerNormalization", [x, x * 0, ones, zeros], epsilon=1e-5).check([rows])
    Case("InstanceNormalization", [x, *per_channel]).check([rows])
    groups = standardised(x.reshape(2, 2, -1), -1).reshape(x.shape)
    Case("GroupNormalization", [x, *per_channel], num_groups=2).check([groups])
    Case("MeanVarianceNormalization", [x], axes=[0, 2]).check([standardised(x, (0, 2), 1e-18)])


@pytest.mark.parametrize(("mean", "deviation"), ROWS)
def test_instance_normalisation_between_convolutions(mean, deviation):
    x = far_from_zero(mean, deviation, 2, 40, 9, 9)
    nodes = [node("Conv", "x w", "c"), node("InstanceNormalization", "c g b", "n"), node("Conv", "n w", "y")]
    constants = {"w": np.eye(40, dtype=F32)[..., None, None], "g": np.ones(40, F32), "b": np.zeros(40, F32)}
    check(model(nodes, {"x": x}, "y", constants), {"x": x}, {"y": standardised(x, (2, 3))})


@pytest.mark.parametrize(("mean", "deviation"), ROWS)
@pytest.mark.parametrize("width", [771, "open"])
def test_layer_normalisation_in_pieces(mean, deviation, width):
    x = far_from_zero(mean, deviation, 3, 771)
    nodes = [
        node("ReduceMean", "x axes", "mean"),
        node("Sub", "x mean", "centred"),
        node("Mul", "centred centred", "squares"),
        node("ReduceMean", "squares axes", "variance"),
        node("Add", "variance epsilon", "spread"),
        node("Sqrt", "spread", "deviation"),
        node("Div", "centred deviation", "y"),
    ]
    serialised = model(nodes, {"x": (F32, [3, width])}, "y", {"axes": [-1], "epsilon": F32(1e-5)})
    check(serialised, {"x": x}, {"y": standardised(x, -1)})


def test_squares_that_overflow():
    x = normal(3, 40) * F32(1e25)
    Case("LayerNormalization", [x, np.ones(40, F32)]).check([standardised(x, -1)])


def test_batch_normalisation_far_from_zero():
    x = far_from_zero(1e4, 0.01, 2, 3, 5, 5)
    constants = {"g": normal(3), "b": normal(3, seed=1), "mean": np.full(3, 1e4, F32), "var": np.full(3, 1e-4, F32)}
    y = (x - F32(1e4)) / np.sqrt(F32(1.1e-4)) * constants["g"][:, None, None] + constants["b"][:, None, None]
    check(model([node("BatchNormalization", "x g b mean var", "y")], {"x": x}, "y", constants), {"x": x}, {"y": y})


@pytest.mark.parametrize("size", [1e25, 1e-25])
@pytest.mark.parametrize(
    "nodes",
    [
        [node("Conv", "x w", "c"), node("Mul", "c s", "y")],
        [node("MatMul", "x m", "c"), node("Mul", "c row", "y")],
        [node("Conv", "x plain", "c"), node("Relu", "c", "r"), node("Mul", "r s", "t"), node("Conv", "t w", "y")],
    ],
    ids=["Conv", "MatMul", "prologue"],
)
def test_a_scale_that_would_take_weights_out_of_range(nodes, size):
    feeds = {"x": normal(1, 4, 4, 4) / F32(size)}
    large = {"w": normal(4, 4, 1, 1), "m": normal(4, 4), "s": normal(4, 1, 1), "row": normal(4)}
    constants = {name: value * F32(size) for name, value in large.items()} | {"plain": normal(4, 4, 1, 1)}
    check(model(nodes, feeds, "y", constants), feeds)


def test_adding_zero_clears_the_sign_of_zero():
    feeds = {"x": F32([-0.0, 0, 2])}
    nodes = [node("Add", "x zero", "a"), node("Neg", "a", "n"), node("Reciprocal", "n", "y")]
    check(model(nodes, feeds, "y", {"zero": F32(0)}), feeds, {"y": F32([-np.inf, -np.inf, -0.5])})


@pytest.mark.parametrize(("window", "strides"), [((3, 3, 3), (2, 2, 2)), ((4, 5, 2), (3, 2, 2)), ((3, 3), (2, 2))])
def test_conv_transpose_keeps_nan_in_its_window(window, strides):
    feeds = {"x": normal(1, 4, *[4] * len(window))}
    feeds["x"].flat[5] = np.nan
    constants = {"w": normal(4, 3, *window), "b": normal(6)}
    check(model([node("ConvTranspose", "x w b", "y", strides=strides, group=2)], feeds, "y", constants), feeds)


GATES = {
    "gelu": "Div x root2 a; Erf a e; Add e one g; Mul x half h; Mul h g y",
    "silu": "Sigmoid x g; Mul x g y",
    "hard_swish": "Add x three a; Clip a zero six c; Div c six g; Mul x g y",
    "mish": "Softplus x a; Tanh a g; Mul x g y",
    "relu": "Relu x y",
    "clip": "Clip x zero six y",
}
EXTREMES = F32([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e20, -1e20, 200, -200, 0])


@pytest.mark.parametrize("name", GATES)
def test_fused_activations_at_extremes(name):
    steps = [step.split() for step in GATES[name].split(";")]
    nodes = [node("MatMul", "column unit", "x"), *(node(op, " ".join(rest), y) for op, *rest, y in steps)]
    numbers = {"root2": 2**0.5, "one": 1, "half": 0.5, "three": 3, "six": 6, "zero": 0, "unit": [[1]]}
    feeds = {"column": EXTREMES[:, None]}
    serialised = model(nodes, feeds, "y", {key: F32(value) for key, value in numbers.items()})
    with np.errstate(invalid="ignore"):
        gated = EXTREMES * (EXTREMES > 0)
    expected = {"relu": np.maximum(EXTREMES, 0), "clip": np.clip(EXTREMES, 0, 6)}.get(name, gated)
    np.testing.assert_allclose(fractile.Session(serialised).run(feeds)["y"][:, 0], expected, 1e-6, 1e-30)
