"""A network operator with one thing wrong is refused on every target, or gives one result on all. It never crashes."""

import copy
import random

import fractile
import models
import numpy as np
import pytest
import test_contrib_ops as contrib
import test_experts as experts
import test_microsoft_ops as microsoft
import test_microsoft_quantized_ops as quantized
import test_network_ops as network

CASES = [
    *network.LAYERS,
    *network.OLD_OPSETS,
    *network.RESAMPLING[-4:],
    *network.DETECTION,
    *network.RECURRENT,
    *network.ATTENTION,
    *microsoft.ATTENTION,
    *microsoft.LAYERS,
    experts.moe(**experts.GPT_OSS),
    experts.qmoe(zero_points=True)[0],
    experts.qmoe(block=32, zero_points=True)[0],
    *network.VOLUME_UPSAMPLINGS,
    *quantized.GIVING_FLOATS,
]
ODD_INTEGERS = [-(2**63), -3, -1, 0, 1, 2, 3, 17, 2**40, 2**63 - 1]


def damage_input(chance, x):
    shape = list(x.shape)
    kind = chance.randrange(6)
    if kind == 0:
        return chance.choice([None, x.astype(np.int32), x.astype(np.float64), x.astype(bool)])
    if kind == 1 and x.dtype.kind == "i" and x.size:
        x = x.copy()
        x.flat[chance.randrange(x.size)] = chance.choice([-1, 0, 17, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max])
        return x
    if kind == 2 or not shape:
        shape = chance.choice([[], shape[1:], [1, *shape], [*shape, 1]])
    else:
        axis = chance.randrange(len(shape))
        shape[axis] = chance.choice([0, 0, 1, shape[axis] + 1, shape[axis] * 2])
    return np.resize(x, shape).view(type(x))


def damage_attribute(chance, value):
    if isinstance(value, list) and chance.random() < 0.3:
        return chance.choice([value * 2, value[:1]])
    if isinstance(value, list):
        index = chance.randrange(len(value))
        return [damage_attribute(chance, item) if i == index else item for i, item in enumerate(value)]
    return chance.choice({int: ODD_INTEGERS, float: [0.0, -1.0, 3.0], str: ["", "other"]}[type(value)])


def damaged(seed, cases=CASES):
    chance = random.Random(seed)
    case = copy.deepcopy(chance.choice(cases))
    if case.attributes and chance.random() < 0.3:
        name = chance.choice(list(case.attributes))
        case.attributes[name] = damage_attribute(chance, case.attributes[name])
    else:
        index = chance.choice([i for i, x in enumerate(case.inputs) if x is not None])
        case.inputs[index] = damage_input(chance, case.inputs[index])
    return case


def outcome(run):
    """The outputs, or None if the model or its inputs are refused. A failed assertion is not a refusal."""
    try:
        return run()
    except fractile.Error as error:
        if "internal error" in str(error):
            raise
        return None


def is_accepted(case):
    results = [outcome(run) for run in case.runs()]
    # Symbolic shapes may hide from the loader what fixed ones show, so only the targets are compared.
    for on_cpu, on_generic in (results[:2], results[2:]):
        assert (on_cpu is None) == (on_generic is None), f"only one target refuses {case}"
        models.assert_close(on_cpu, on_generic, 1e-4, str(case))
    return results[0] is not None


def test_undamaged_nodes_are_accepted():
    assert [str(case) for case in CASES if not is_accepted(case)] == []


@pytest.mark.parametrize("first_seed", range(0, 1000, 100))
def test_damaged_node(first_seed):
    accepted = sum(is_accepted(damaged(seed)) for seed in range(first_seed, first_seed + 100))
    # If all were refused, no results would have been compared. If all were accepted, no damage would have been done.
    assert 15 <= accepted <= 85


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_damaged_node_of_onnxruntime(first_seed):
    cases = [*contrib.EXPERIMENTAL, *contrib.TENSORS, *contrib.LANGUAGE]
    assert 15 <= sum(is_accepted(damaged(seed, cases)) for seed in range(first_seed, first_seed + 100)) <= 85
