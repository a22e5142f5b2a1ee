"""The cases of the ONNX backend suite that ship inside the onnx package, and the list of those that do not pass."""

import dataclasses
import functools
import warnings
from pathlib import Path

import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import DATA_DIR, load_model_tests

EXCEPTIONS_FILE = Path(__file__).with_name("onnx_suite_exceptions.txt")
STORED_KINDS = ("simple", "pytorch-converted", "pytorch-operator")


@dataclasses.dataclass(frozen=True)
class Listed:
    outcome: str  # "refused", "random" or "contradicts"
    reason: str


def exceptions():
    """By case name."""
    listed = {}
    for line in EXCEPTIONS_FILE.read_text().splitlines():
        if line.startswith("["):
            outcome, reason = line.removeprefix("[").split("] ", 1)
        elif line and not line.startswith("#"):
            listed[line] = Listed(outcome, reason)
    return listed


@functools.cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The cases compute their expected values, overflows and all.
        return load_model_tests(kind="node")


def stored_cases():
    kinds = [kind for kind in STORED_KINDS if Path(DATA_DIR, kind).is_dir()]
    return [case for kind in kinds for case in load_model_tests(kind=kind)]


def model_of(case):
    return case.model or onnx.load(Path(case.model_dir, "model.onnx"))


def data_sets(case, model):
    """Pairs of inputs and expected outputs."""
    if case.data_sets is not None:
        return [[[_to_numpy(value) for value in values] for values in pair] for pair in case.data_sets]
    return [
        (_read_values(folder, "input", model.graph.input), _read_values(folder, "output", model.graph.output))
        for folder in Path(case.model_dir).glob("test_data_set*")
    ]


def _to_numpy(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def _read_values(folder, role, declared):
    values = []
    for index in range(len(list(folder.glob(f"{role}_*.pb")))):
        data = (folder / f"{role}_{index}.pb").read_bytes()
        if declared[index].type.HasField("sequence_type"):
            values.append(numpy_helper.to_list(onnx.SequenceProto.FromString(data)))
        else:
            values.append(numpy_helper.to_array(onnx.TensorProto.FromString(data)))
    return values
