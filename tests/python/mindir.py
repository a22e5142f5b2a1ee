"""Writes MindIR files as MindSpore 2.10 does, without MindSpore."""

import struct
from collections import Counter
from dataclasses import dataclass, field

import fractile
import numpy as np
from models import TARGETS, assert_close
from onnx import helper

TENSORS, TUPLE, LIST, MEMORY_MONAD, NONE, SCALAR = 19, 20, 21, 23, 25, 39
BOOL, INT32, INT64, FLOAT16, FLOAT32 = 30, 34, 35, 42, 43  # As options name them.
NCHW, NHWC = 0, 1


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields):
    """From pairs of a field's number and its value. A list is a repeated field."""
    parts = []
    for number, values in fields:
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, float):
                parts.append(varint(number << 3 | 5) + struct.pack("<f", value))
            elif isinstance(value, int):
                parts.append(varint(number << 3) + varint(value))
            else:
                data = value.encode() if isinstance(value, str) else value
                parts.append(varint(number << 3 | 2) + varint(len(data)) + data)
    return b"".join(parts)


class Name(str):
    """A value of a graph, as opposed to a constant string."""


class Monad:
    pass


U = Monad()


@dataclass
class Open:
    """The type of a tensor with extents of -1, or with the shape [-2] of an open rank."""

    shape: list
    dtype: np.dtype = np.float32


@dataclass
class Many:
    """The type of a tuple of any length."""

    item: object


def header(like):
    return (1, [*map(int, like.shape)]), (2, helper.np_dtype_to_tensor_dtype(np.dtype(like.dtype)))


def type_fields(like):
    if like is None or like is U:
        return [(16, NONE if like is None else MEMORY_MONAD)]
    if isinstance(like, Many):
        item = message(*type_fields(like.item))
        return [(16, TUPLE), (17, item), (18, message((1, 1), (2, item)))]
    if isinstance(like, tuple | list):
        items = [message(*type_fields(item)) for item in like]
        return [(16, TUPLE if isinstance(like, tuple) else LIST), (17, items), (18, message((1, 0)))]
    if type(like) in (bool, int, float):
        return [(12, message((1, 0), (2, {bool: 9, int: 7, float: 1}[type(like)]))), (16, SCALAR)]
    return [(12, message(*header(like))), (16, TENSORS)]


def value_info(name, like):
    is_tensor = isinstance(like, np.ndarray | np.generic | Open)
    return message((1, name), (2, message(*header(like))) if is_tensor else (5, message(*type_fields(like))))


def value_fields(value, is_item=False):
    """Inside a tuple, a number or a string is in the repeated field of its type."""
    if value is None or value is U:
        return type_fields(value)
    if isinstance(value, tuple | list):
        items = [message(*value_fields(item, True)) for item in value]
        return [(16, TUPLE if isinstance(value, tuple) else LIST), (17, items)]
    if isinstance(value, np.ndarray | np.generic):
        return [(12, message(*header(value), (7, "value0"), (9, value.tobytes()))), (16, TENSORS)]
    single, repeated, code = {bool: (3, 10, 9), int: (3, 10, 7), float: (2, 8, 1), str: (5, 11, 8)}[type(value)]
    return [(repeated if is_item else single, value), (16, code)]


class Graph:
    """The main graph, or a function."""

    def __init__(self, model, name):
        self.model, self.name = model, Name(name)
        self.nodes, self.inputs, self.output = [], [], b""

    def input(self, name, like=None):
        self.inputs.append(value_info(f"{self.name}:{name}", like))
        return Name(f"{self.name}:{name}")

    def value(self, given):
        """Equal constants are one node, in the first graph that reads them."""
        if isinstance(given, Graph | Name):
            return given.name if isinstance(given, Graph) else given
        attribute = message((1, "value"), *value_fields(given))
        if attribute not in self.model.constants:
            name = self.model.constants[attribute] = f"ValueNode_{len(self.model.constants)}"
            self.nodes.append(message((2, name), (3, name), (4, "Constant"), (5, attribute)))
        return self.model.constants[attribute]

    def node(self, callee, inputs, name, like):
        inputs = [self.value(given) for given in inputs]
        output = Name(f"{self.name}:CNode:{len(self.nodes)}")
        shape = [] if like is None else [message((1, "shape"), *type_fields(like))]
        self.model.names[name] += 1
        scoped = f"Default/{name}-op{self.model.names[name] - 1}"
        self.nodes.append(
            message((1, inputs), (2, output), (3, output), (4, f"REF::{callee}"), (5, shape), (7, scoped))
        )
        return output

    def __call__(self, primitive, *inputs, scope="", like=None, **attributes):
        name = f"{primitive}:{len(self.model.primitives)}"
        fields = [message((1, key), *value_fields(value)) for key, value in attributes.items()]
        self.model.primitives.append(message((1, name), (2, primitive), (3, fields), (5, 1 if attributes else 2)))
        return self.node(name, inputs, f"{scope}/{primitive}" if scope else primitive, like)

    def call(self, callee, *arguments):
        return self.node(self.value(callee), arguments, self.value(callee), None)

    def branch(self, condition, then, otherwise):
        """Each of the two is a function and its arguments."""
        return self.call(self("Switch", condition, self("Partial", *then), self("Partial", *otherwise)))

    def weight(self, name, array, scope=""):
        return self("Load", self.model.parameter(name, array), U, scope=scope)

    def returns(self, result, like=None):
        self.output = value_info(self.value(result), like)
        return self.model

    def fields(self):
        return [(1, self.nodes), (2, self.name), (5, self.inputs), (6, self.output)]


class Model:
    def __init__(self):
        self.graph = Graph(self, "1_Net_construct_2")
        self.functions, self.primitives, self.parameters = [], [], {}
        self.constants, self.names = {}, Counter()

    def function(self, name, parameters=""):
        """Gives it and its parameters, whose names are separated by spaces."""
        self.functions.append(Graph(self, name))
        return self.functions[-1], *(self.functions[-1].input(word) for word in parameters.split())

    def parameter(self, name, array):
        self.parameters[name] = array
        return Name(f"{self.graph.name}:{name}")

    def serialize(self, store=lambda array: (9, array.tobytes())):
        parameters = [
            message(*header(array), (7, f"{self.graph.name}:{name}"), store(array), (13, name), (16, 0))
            for name, array in self.parameters.items()
        ]
        graph = message(*self.graph.fields(), (3, parameters))
        functions = [message(*function.fields()) for function in self.functions]
        head = (1, "1.1"), (2, "MindSpore"), (5, "2.10.0")
        return message(*head, (7, graph), (8, functions), (10, 1), (12, self.primitives), (13, 3))

    def save_split(self, folder, location="net_variables/data_0"):
        """Gives the path of the graph's file."""
        data = bytearray(b"\1" + bytes(63))

        def store(array):
            entry = message((1, location), (2, len(data)), (3, array.nbytes))
            data.extend(array.tobytes() + bytes(-array.nbytes % 64))
            return 12, entry

        (folder / "net_graph.mindir").write_bytes(self.serialize(store))
        (folder / "net_variables").mkdir()
        (folder / "net_variables/data_0").write_bytes(data)
        return folder / "net_graph.mindir"


def flattened(value):
    """A model's inputs or outputs, from nested tuples of arrays and numbers."""
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in flattened(item)]
    return [] if value is None else [np.asarray(value, np.float32 if type(value) is float else None)]


def run(session, arguments):
    feeds = dict(zip((info.name for info in session.inputs), flattened(arguments), strict=True))
    return list(session.run(feeds).values())


@dataclass
class Case:
    """`build` takes the main graph and its inputs and gives the result, and `expected` computes that from arrays."""

    name: str
    build: object
    expected: object
    runs: list  # The arguments of each.
    types: list = field(default=None)  # Of the inputs, if not those of the first run.
    max_error: float = 1e-5

    def __str__(self):
        return self.name

    def model(self):
        graph = Model().graph
        inputs = [graph.input(f"x{i}", like) for i, like in enumerate(self.types or self.runs[0])]
        return graph.returns(self.build(graph, *inputs), self.expected(*self.runs[0])).serialize()

    def check(self):
        for target in TARGETS:
            session = fractile.Session(self.model(), target=target, threads=1)
            for arguments in self.runs:
                assert_close(run(session, arguments), flattened(self.expected(*arguments)), self.max_error, target)
