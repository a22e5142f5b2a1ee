"""Random operators: their distributions, and what a seed fixes."""

from concurrent.futures import ThreadPoolExecutor

import fractile
import numpy as np
import onnx
import pytest
from models import graph, model, node
from node_cases import Case, fixed
from onnx import TensorProto

COUNT = 40_000
MARGIN = 5 / COUNT**0.5  # Five standard errors, at unit variance.
HALVES = fixed(np.full(COUNT, 0.5, np.float32))


def each_operator(**attributes):
    return [
        Case("RandomUniform", [], shape=[COUNT], **attributes),
        Case("RandomNormal", [], shape=[COUNT], **attributes),
        Case("RandomUniformLike", [HALVES], **attributes),
        Case("RandomNormalLike", [HALVES], **attributes),
        Case("Bernoulli", [HALVES], **attributes),
        Case("Multinomial", [HALVES.reshape(-1, 4)], **attributes),
    ]


def draw(case):
    return case.results()[0][0]


def test_uniform():
    x = draw(Case("RandomUniform", [], shape=[COUNT], low=-2.0, high=6.0, seed=1.0))
    assert x.dtype == np.float32
    np.testing.assert_allclose(np.histogram(x, 8, (-2, 6))[0] / COUNT, 1 / 8, atol=MARGIN / 3)


def test_normal():
    like = np.zeros((2, COUNT // 2), np.int8)
    x = draw(Case("RandomNormalLike", [like], mean=3.0, scale=2.0, dtype=TensorProto.DOUBLE, seed=1.0))
    assert (x.dtype, x.shape) == (np.float64, like.shape)
    z = (x.ravel() - 3) / 2
    moments = [z.mean(), z.std(), np.mean(abs(z) < 1), np.mean(z[1:] * z[:-1])]
    np.testing.assert_allclose(moments, [0, 1, 0.6827, 0], atol=MARGIN)


def test_bernoulli():
    chances = np.float32([0, 0.2, 0.9, 1])
    x = draw(Case("Bernoulli", [np.tile(chances, (COUNT, 1))], dtype=TensorProto.BOOL, seed=1.0))
    assert x.dtype == bool and not x[:, 0].any() and x[:, 3].all()
    np.testing.assert_allclose(x.mean(axis=0), chances, atol=MARGIN / 2)


def test_multinomial():
    chances = np.float32([[0.1, 0, 0.9, 0], [0, 0.25, 0.25, 0.5]])
    with np.errstate(divide="ignore"):
        x = draw(Case("Multinomial", [np.log(chances) + 900], sample_size=COUNT, seed=1.0))
    assert x.dtype == np.int32
    shares = np.array([np.bincount(row, minlength=4) for row in x]) / COUNT
    assert not shares[chances == 0].any()
    np.testing.assert_allclose(shares, chances, atol=MARGIN / 2)


@pytest.mark.parametrize(
    ("case", "other"), list(zip(each_operator(seed=1.0), each_operator(seed=1.5), strict=True)), ids=str
)
def test_seed_attribute_fixes_the_numbers(case, other):
    for (y,) in case.results():
        np.testing.assert_array_equal(y, draw(case))
    assert not np.array_equal(draw(case), draw(other))


SEEDED = [*each_operator(seed=1.0), Case("Dropout", [HALVES, None, fixed(np.array(True))], seed=1)]


def series(session, count):
    return [session.run({})["y0"].tobytes() for _ in range(count)]


@pytest.mark.parametrize("case", SEEDED, ids=str)
def test_seeded_runs_differ_and_a_new_session_repeats_them(case):
    draws = series(fractile.Session(case.model()), 8)
    assert len(set(draws)) == 8
    assert series(fractile.Session(case.model(), target="generic"), 8) == draws
    session = fractile.Session(case.model())
    with ThreadPoolExecutor(4) as pool:
        concurrent = pool.map(series, [session] * 4, [2] * 4)
    assert sorted(draw for some in concurrent for draw in some) == sorted(draws)


@pytest.mark.parametrize("case", SEEDED, ids=str)
def test_seeded_iterations_go_through_the_series(case):
    body = onnx.load_from_string(case.model()).graph
    body.input.extend(graph([], {"i": np.int64(0), "go": np.array(True)}, "").input)
    body.output.insert(0, body.input[1])
    session = fractile.Session(model([node("Loop", "n -", "y", body=body)], {}, "y", {"n": np.int64(3)}))
    draws = [row.tobytes() for _ in range(2) for row in session.run({})["y"]]
    assert draws == series(fractile.Session(case.model()), 6)


def test_seeded_series_goes_on_when_an_initializer_is_fed():
    zeros = np.zeros(8, np.float32)
    serialised = model([node("RandomUniformLike", "x", "y0", seed=1.0)], {"x": zeros}, "y0", {"x": zeros})
    session = fractile.Session(serialised)
    draws = [session.run(feeds)["y0"].tobytes() for feeds in ({}, {"x": zeros}, {})]
    assert draws == series(fractile.Session(serialised), 3)


@pytest.mark.parametrize("case", each_operator(), ids=str)
def test_runs_differ_and_follow_the_sessions_seed(case):
    def two_runs(seed):
        session = fractile.Session(case.model(), seed=seed)
        return [session.run({})["y0"] for _ in range(2)]

    first, second = two_runs(7)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(two_runs(7), [first, second])
    assert not np.array_equal(two_runs(8)[0], first)


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalar_and_empty(shape):
    assert draw(Case("RandomUniformLike", [np.zeros(shape, np.float16)])).shape == shape


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("RandomNormal", [], shape=[2, -1]), "negative"),
        (Case("RandomNormal", []), "shape"),
        (Case("RandomUniformLike", [np.zeros(2, np.int32)]), "floats, not int32"),
        (Case("Multinomial", [np.zeros((2, 0), np.float32)]), "no classes"),
        (Case("Multinomial", [np.zeros((2, 3), np.float32)], sample_size=-1), "negative"),
        (Case("Multinomial", [np.float32([[0, np.nan]])]), "NaN"),
    ],
    ids=str,
)
def test_refuses(case, message):
    case.check_refused(message)
