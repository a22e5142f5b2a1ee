"""Random graphs agree on cpu, generic and ONNX Runtime. `python -m differential` runs any number of them."""

import contextlib

import fractile
import models
import numpy as np
import pytest
from differential.awkward import KINDS, awkward_disagreements, awkward_model
from differential.compare import difference, disagreements
from differential.generate import random_model


@pytest.mark.parametrize("seed", range(400))
def test_random_graph(seed):
    assert disagreements(*random_model(seed), threads=1 + seed % 3) == []


AWKWARD_SEEDS = range(30 * len(KINDS))


@pytest.mark.parametrize("seed", AWKWARD_SEEDS)
def test_random_graph_on_awkward_values(seed):
    assert awkward_disagreements(*awkward_model(seed), threads=1 + seed % 3) == []


def test_awkward_values_meet_the_fast_kernels():
    kernels = {kind: set() for kind in KINDS}
    for kind, model, *_ in map(awkward_model, AWKWARD_SEEDS):
        steps = fractile.Session(model.SerializeToString()).explain("json")["nodes"]
        kernels[kind] |= {step["kernel"].rpartition("/")[2] for step in steps}
    for kind in set(KINDS) - {"denormals"}:
        assert kernels[kind] >= {"conv.winograd4", "conv.winograd_line", "gemm.packed"}, kind
    assert "attention" in kernels["nan"] & kernels["inf"] & kernels["outlier"]


@pytest.mark.parametrize("op", ["Mul", "MatMul"])
def test_guessed_extents_may_multiply_past_every_limit(op):
    # At the default 224 x 224, each pixel against each other is a terabyte.
    nodes = [
        models.node("Reshape", "x column_shape", "column"),
        models.node("Transpose", "column", "row", perm=[0, 1, 3, 2]),
        models.node(op, "column row", "pairs"),
        models.node("Softmax", "pairs", "weights"),
        models.node("Mul", "weights pairs", "y"),
    ]
    constants = {"column_shape": np.array([0, 0, -1, 1])}
    model = models.model(nodes, {"x": (np.float32, [1, 128, "height", "width"])}, "y", constants)
    models.check(model, {"x": models.normal(1, 128, 2, 3)})


@pytest.mark.parametrize("op", ["ArgMax", "Softmax"])
def test_an_input_of_open_rank_is_priced_whatever_the_axis(op):
    model = models.model([models.node(op, "x", "y", axis=2)], {"x": (np.float32, None)}, "y")
    models.check(model, {"x": models.normal(2, 3, 4)})
    (step,) = fractile.Session(model).explain("json")["nodes"]
    assert step["predicted_us"] > 0


@pytest.mark.parametrize("op", ["MatMul", "LSTM"])
def test_guessed_extents_past_every_limit_have_a_cost(op):
    feeds = {"x": models.normal(2, 2, 1)}
    if op == "MatMul":
        feeds["w"] = models.normal(2, 1, 2)
        constants, node = {}, models.node(op, "x w", "y")
    else:
        constants = {"w": models.normal(1, 256, 1), "r": models.normal(1, 256, 64)}
        node = models.node(op, "x w r", "y", hidden_size=64)
    inputs = {
        name: (np.float32, [1 if n == 1 else f"{name}{i}" for i, n in enumerate(x.shape)]) for name, x in feeds.items()
    }
    model = models.model([node], inputs, "y", constants)
    session = fractile.Session(
        model, shapes={name: [1 if n == 1 else 1 << 16 for n in x.shape] for name, x in feeds.items()}
    )
    (step,) = session.explain("json")["nodes"]
    assert step["provider"] == "simd"
    assert step["predicted_us"] > 1e5  # No core writes billions of results in a tenth of a second.
    models.assert_close(session.run(feeds), models.run_onnxruntime(model, feeds))


def test_most_inputs_that_may_be_refused_are_compared():
    """The tests above pass over shrunk and empty inputs that the generic target refuses."""
    shrunk = [(model, inputs) for model, _, inputs in map(random_model, range(40))]
    empty = [(model, inputs) for kind, model, _, inputs in map(awkward_model, AWKWARD_SEEDS) if kind == "empty"]
    for cases in (shrunk, empty):
        accepted = 0
        for model, inputs in cases:
            with contextlib.suppress(fractile.Error):
                fractile.Session(model.SerializeToString(), target="generic", fuse=False).run(inputs)
                accepted += 1
        assert accepted > len(cases) / 2


def test_a_seed_gives_one_model():
    assert random_model(7)[0] == random_model(7)[0] != random_model(8)[0]


@pytest.mark.parametrize("wrong", [1.001, np.nan, np.inf])
def test_one_wrong_element_is_noticed(wrong):
    expected = np.ones(10_000, np.float32)
    expected[0] = np.finfo(np.float32).min
    actual = expected.copy()
    assert difference(actual, expected) is None
    actual[123] = wrong
    assert difference(actual, expected) is not None
