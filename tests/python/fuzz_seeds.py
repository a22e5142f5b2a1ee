"""Writes the inputs that the fuzz targets start from:  python tests/python/fuzz_seeds.py DIR"""

import contextlib
import itertools
import sys
from pathlib import Path

import fractile
import mindir_graphs
import mindir_models
import mindir_primitives
import numpy as np
import onnx
import onnx_suite
import test_contrib_ops
import test_damaged_nodes
import test_microsoft_quantized_ops
import test_ml_ops
import test_optimised_models
import test_string_ops
from differential.generate import random_model
from models import model as make_model
from models import node, normal
from onnx import numpy_helper

MOST_BYTES = 6000
RANDOM_GRAPHS = 600
PLAN_OPTIONS = [{}, {"precision": "int8"}, {"precision": "bf16"}, {"target": "ascend-sim"}, {"fuse": False}]


def with_fixed_integers(case):
    """The targets feed zeros to integer inputs, which as shapes and axes would get no further than a refusal."""
    model = onnx.ModelProto.FromString(onnx_suite.model_of(case).SerializeToString())
    (values, _), *_ = onnx_suite.data_sets(case, model)
    for declared, value in zip(list(model.graph.input), values, strict=False):
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "i":
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
            model.graph.input.remove(declared)
    return model.SerializeToString()


def small_models():
    models = itertools.chain(
        map(with_fixed_integers, onnx_suite.node_cases()),
        (case.model() for case in test_damaged_nodes.CASES + test_microsoft_quantized_ops.GIVING_CODES),
        (case.model() for case in test_contrib_ops.CASES),
        (test_optimised_models.chain([3, 8], block)[0] for block in (8, 16)),
        (case.model() for case in test_string_ops.CASES + test_ml_ops.CASES),
        (serialised for serialised, _ in test_ml_ops.MAPS),
        (random_model(seed)[0].SerializeToString() for seed in range(RANDOM_GRAPHS)),
    )
    return [model for model in models if len(model) <= MOST_BYTES]


def write_arrays(folder):
    dtypes = ["<f4", ">f8", "<f2", ">i8", "|u1", "|b1", "<U3", ">U1", "|S2"]
    kinds = itertools.product(dtypes, [(), (0,), (5,), (2, 3, 2)], "CF", [1, 2, 3])
    for index, (dtype, shape, order, version) in enumerate(kinds):
        with open(folder / f"{index}.npy", "wb") as file:
            np.lib.format.write_array(file, np.ones(shape, dtype, order), (version, 0))


def write_plans_with_sections(folder):
    """The other models are too small for a plan to detach or narrow a weight."""
    serialised = make_model([node("MatMul", "x w", "y")], {"x": normal(2, 32)}, "y", {"w": normal(32, 32)})
    for precision in ("fp32", "bf16", "int8"):
        fractile.Session(serialised, threads=1, precision=precision).save(folder / f"{precision}.plan")


def main(root):
    for target in ("mindir", "npy", "onnx", "plan", "run"):
        (root / target).mkdir(parents=True, exist_ok=True)
    write_arrays(root / "npy")
    write_plans_with_sections(root / "plan")
    for index, case in enumerate(mindir_primitives.CASES + mindir_models.CASES + mindir_graphs.CASES):
        (root / "mindir" / f"{index}.mindir").write_bytes(case.model())
    models = small_models()
    for target, (index, model) in itertools.product(["onnx", "run"], enumerate(models)):
        (root / target / f"{index}.onnx").write_bytes(model)
    for index, (model, options) in enumerate(zip(models[::20], itertools.cycle(PLAN_OPTIONS))):
        with contextlib.suppress(fractile.Error):  # The suite has cases that are refused.
            fractile.Session(model, threads=1, **options).save(root / "plan" / f"{index}.plan")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
