"""The ONNX backend suite, judged by its own comparison, on the tuned kernels and on the reference evaluations."""

import copy

import fractile
import fractile.backend
import numpy as np
import onnx_suite
import operators_page
import pytest
from models import run_onnxruntime
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

CASES = {case.name: case for case in [*onnx_suite.node_cases(), *onnx_suite.stored_cases()]}
LISTED = onnx_suite.exceptions()

on_each_target = pytest.mark.parametrize("target", ["cpu", "generic"])


def names_listed_as(*outcomes):
    return [name for name, listed in LISTED.items() if listed.outcome in outcomes]


def results(name, target):
    """Pairs of expected and actual outputs."""
    model = onnx_suite.model_of(CASES[name])
    prepared = fractile.backend.prepare(model, target=target, seed=0)
    pairs = [(expected, prepared.run(inputs)) for inputs, expected in onnx_suite.data_sets(CASES[name], model)]
    assert pairs
    return pairs


def check(name, expected, actual):
    # The runner's own walk through a sequence fails on a scalar, and passes over missing elements.
    for wanted, got in zip(expected, actual, strict=True):
        if isinstance(wanted, list):
            assert isinstance(got, list)
            check(name, wanted, got)
        else:
            Runner.assert_similar_outputs([wanted], [got], CASES[name].rtol, CASES[name].atol)


class Softmax(OpRun):
    """Rounded once, where the reference evaluator rounds each step."""

    def _run(self, x, axis):
        weights = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
        return ((weights / weights.sum(axis, keepdims=True)).astype(x.dtype),)


def by_definition(model, feeds):
    """What a case that contradicts the specification should expect."""
    if model.graph.node[0].op_type == "AveragePool":
        return list(run_onnxruntime(model.SerializeToString(), feeds).values())
    if model.graph.node[0].op_type == "DFT":
        feeds = feeds | {"x": feeds["x"].astype(np.float64)}
        return [y.astype(np.float32) for y in ReferenceEvaluator(model).run(None, feeds)]
    return ReferenceEvaluator(model, new_ops=[Softmax]).run(None, feeds)


@on_each_target
@pytest.mark.parametrize("name", [name for name in CASES if name not in LISTED])
def test_passes(name, target):
    for expected, actual in results(name, target):
        check(name, expected, actual)


@pytest.mark.parametrize("name", [name for name in CASES if name not in LISTED])
def test_passes_when_only_a_run_gives_the_ranks(name):
    model = copy.deepcopy(onnx_suite.model_of(CASES[name]))
    for value in model.graph.input:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    prepared = fractile.backend.prepare(model, seed=0)
    for inputs, expected in onnx_suite.data_sets(CASES[name], model):
        check(name, expected, prepared.run(inputs))


@on_each_target
@pytest.mark.parametrize("name", names_listed_as("refused"))
def test_is_refused(name, target):
    with pytest.raises(fractile.Error, match=r"unsupported operator|not supported"):
        fractile.backend.prepare(onnx_suite.model_of(CASES[name]), target=target)


@on_each_target
@pytest.mark.parametrize("name", names_listed_as("random"))
def test_draws_other_numbers(name, target):
    [(expected, actual)] = results(name, target)
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    with pytest.raises(AssertionError):
        check(name, expected, actual)


@on_each_target
@pytest.mark.parametrize("name", names_listed_as("contradicts"))
def test_follows_the_definition_where_the_case_does_not(name, target):
    model = CASES[name].model
    [(inputs, expected)] = onnx_suite.data_sets(CASES[name], model)
    defined = by_definition(model, {value.name: x for value, x in zip(model.graph.input, inputs, strict=True)})
    [(_, actual)] = results(name, target)
    check(name, defined, actual)
    for outputs in (defined, actual):
        with pytest.raises(AssertionError):
            check(name, expected, outputs)


def test_list_is_sound():
    assert set(names_listed_as("refused", "random", "contradicts")) == set(LISTED) <= set(CASES)
    assert sum(case.name not in LISTED for case in onnx_suite.node_cases()) >= 0.93 * len(onnx_suite.node_cases())


def test_operators_page_is_current():
    assert operators_page.PAGE.read_text() == operators_page.render(), "run tests/python/operators_page.py"
