"""A row of the benchmark: one node, and how to make its inputs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.cache import Array, Tensors

F32, U8, I64, BOOL, F64 = DTYPES = ("float32", "uint8", "int64", "bool", "float64")
FLOATS = (F32, F64)
OPSET = 21
POOL_SIZE = 65521  # Random numbers repeat after this many, which is prime, and too long for a branch predictor.


@dataclass(frozen=True)
class Random:
    """An input of uniform numbers. It has the row's type unless it names another."""

    shape: tuple[int, ...]
    low: float | None = None
    high: float | None = None
    dtype: str | None = None
    is_constant: bool = False

    def make(self, row_dtype: str, seed: int) -> Array:
        dtype = np.dtype(self.dtype or row_dtype)
        usual_low, usual_high = {"f": (-3, 3), "u": (0, 256), "i": (-1000, 1000), "b": (0, 2)}[dtype.kind]
        low = usual_low if self.low is None else self.low
        high = usual_high if self.high is None else self.high
        pool = np.random.default_rng(seed).uniform(low, high, min(POOL_SIZE, int(np.prod(self.shape))))
        return np.resize((pool if dtype.kind == "f" else np.floor(pool)).astype(dtype), self.shape)


@dataclass(frozen=True)
class Like:
    """A constant of the row's type."""

    value: Any


# An array is a constant, as is a list, which holds int64. A function makes an input from the row's type.
Input = Random | Like | Array | list[int] | Callable[[str], Array] | None


def tensor(*shape: int, low: float | None = None, high: float | None = None, dtype: str | None = None) -> Random:
    return Random(shape, low, high, dtype)


def weights(*shape: int, low: float | None = None, high: float | None = None, dtype: str | None = None) -> Random:
    return Random(shape, low, high, dtype, is_constant=True)


def indices(*shape: int, below: int) -> Random:
    return Random(shape, 0, below, I64)


def f32(value: Any) -> Array:
    return np.array(value, np.float32)


@dataclass(frozen=True)
class Case:
    operator: str  # Led by its domain, unless that is ai.onnx.
    variant: str
    dtype: str
    inputs: Sequence[Input]
    attributes: dict[str, Any]
    outputs: int = 1
    opset: int = OPSET
    # How far an integer may lie from ONNX Runtime's, where the two round differently. None if the results are random.
    slack: int | None = 0

    @property
    def name(self) -> str:
        return ":".join(filter(None, (self.operator, self.variant, self.dtype)))

    def is_named(self, pattern: str) -> bool:
        """Each part of the pattern must be a part of the name, in any letter case."""
        parts = {*self.name.lower().split(":"), self.operator.rpartition(".")[2].lower()}
        return set(pattern.lower().split(":")) <= parts

    def build(self) -> tuple[bytes, Tensors]:
        """The model, and what it is fed."""
        feeds: Tensors = {}
        constants: Tensors = {}
        names = [f"x{i}" if given is not None else "" for i, given in enumerate(self.inputs)]
        for seed, (name, given) in enumerate(zip(names, self.inputs, strict=True)):
            if isinstance(given, Random):
                (constants if given.is_constant else feeds)[name] = given.make(self.dtype, seed)
            elif isinstance(given, Like):
                constants[name] = np.array(given.value).astype(self.dtype)
            elif callable(given):
                feeds[name] = given(self.dtype)
            elif given is not None:
                constants[name] = np.array(given, np.int64) if isinstance(given, list) else given
        domain, _, operator = self.operator.rpartition(".")
        outputs = [f"y{i}" for i in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(operator, names, outputs, domain=domain, **self.attributes)],
            self.name,
            [helper.make_tensor_value_info(name, onnx_type(x.dtype.name), x.shape) for name, x in feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model: onnx.ModelProto = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return model.SerializeToString(), feeds


def onnx_type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def rows(
    names: str,
    *inputs: Input,
    dtypes: Sequence[str] = DTYPES,
    outputs: int = 1,
    opset: int = OPSET,
    slack: int | None = 0,
    **attributes: Any,
) -> Iterator[Case]:
    """One row for each type, and for each `Operator` or `Operator:variant` that `names` lists."""
    for name in names.split():
        operator, _, variant = name.partition(":")
        for dtype in dtypes:
            yield Case(operator, variant, dtype, inputs, attributes, outputs, opset, slack)
