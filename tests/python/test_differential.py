"""Random graphs agree on cpu, generic and ONNX Runtime. `python -m differential` runs any number of them."""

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
