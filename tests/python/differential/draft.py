"""A graph under construction, which knows each tensor's shape in each of the two runs that it will get."""

import math
import random
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

RUNS = (0, 1)
MOST_AXES = 6


class Unfit(Exception):
    """The step does not suit its operand."""


def require(condition):
    if not condition:
        raise Unfit


def extent(first, second):
    """An int, or a pair if the runs differ: the model then has a symbolic dimension."""
    return first if first == second else (first, second)


def in_run(shape, run):
    return [dim if is_fixed(dim) else dim[run] for dim in shape]


def is_fixed(*dims):
    return all(isinstance(dim, int) for dim in dims)


def least(dim):
    return dim if is_fixed(dim) else min(dim)


def product(dims):
    return extent(*(math.prod(in_run(dims, run)) for run in RUNS))


@dataclass(eq=False)
class Tensor:
    name: str
    shape: tuple
    dtype: int = onnx.TensorProto.FLOAT
    constant: onnx.TensorProto | None = None

    @property
    def rank(self):
        return len(self.shape)


class Draft(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)
        self.opset = self.choice([11, 13, 17, 18, 21, 23])
        self.symbolic_share = self.choice([0, 0, 0.4, 0.8])
        self.fed_weight_share = self.choice([0, 0, 0, 0.3])
        self.is_large = self.chance(0.05)  # Enough for threads, and for kernels that work in blocks.
        self.most_elements = 300_000 if self.is_large else 30_000
        self.nodes = []
        self.inputs = []  # Each with its array for each run.
        self.initializers = []
        self.results = []
        self.operands = []  # The floats of moderate size, which later steps may read.
        self.name_count = 0

    def chance(self, probability):
        return self.random() < probability

    def attempt(self, step, *operands):
        """What the step gives, or None, with nothing added, if it does not fit."""
        lists = (self.nodes, self.inputs, self.initializers, self.results, self.operands)
        lengths = [len(items) for items in lists]
        try:
            return step(self, *operands)
        except Unfit:
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]
            return None

    def new_name(self, stem):
        self.name_count += 1
        return f"{stem}{self.name_count}"

    def channels(self):
        if self.is_large and self.chance(0.5):
            return self.choice([64, 80, 96, 100, 128, 130, 192])
        return self.choice([1, 2, 3, 4, 5, 7, 8, 12, 15, 16, 16, 17, 24, 31, 32, 32, 33, 48, 64, 65])

    def free_extent(self, low, high):
        first = self.randint(low, high)
        return extent(first, self.randint(low, high)) if self.chance(self.symbolic_share) else first

    def input(self, shape, fill=None):
        require(max(in_run([product(shape)], run)[0] for run in RUNS) <= 4 * self.most_elements)
        fill = fill or (lambda size: self.numbers.standard_normal(size, np.float32))
        arrays = [np.asarray(fill(in_run(shape, run))) for run in RUNS]
        tensor = Tensor(self.new_name("x"), tuple(shape), helper.np_dtype_to_tensor_dtype(arrays[0].dtype))
        self.inputs.append((tensor, arrays))
        return tensor

    def constant(self, values, dtype=np.float32):
        array = np.asarray(values, dtype)
        proto = numpy_helper.from_array(array, self.new_name("c"))
        if self.chance(0.2):
            self.nodes.append(helper.make_node("Constant", [], [proto.name], value=proto))
        else:
            self.initializers.append(proto)
        return Tensor(proto.name, array.shape, proto.data_type, proto)

    def ints(self, values):
        return self.constant(values, np.int64)

    def weight(self, shape, low=-1.0, high=1.0):
        def fill(size):
            return self.numbers.uniform(low, high, size).astype(np.float32)

        if not is_fixed(*shape) or self.chance(self.fed_weight_share):
            return self.input(shape, fill)
        require(math.prod(shape) <= 4 * self.most_elements)
        return self.constant(fill(shape))

    def filter(self, shape, depth):
        """Weights that keep the size of what they are summed with, over `depth` terms."""
        bound = math.sqrt(3 / max(least(depth), 1))
        return self.weight(shape, -bound, bound)

    def other(self, x):
        """Another tensor of the same shape, which joins two branches if there is one."""
        alike = [tensor for tensor in self.operands if tensor.shape == x.shape and tensor is not x]
        return self.choice(alike) if alike and self.chance(0.8) else self.input(x.shape)

    def infer(self, node, inputs, run):
        types = {x.name: helper.make_tensor_type_proto(x.dtype, in_run(x.shape, run)) for x in inputs}
        data = {x.name: x.constant for x in inputs if x.constant is not None and x.rank < 2}
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        opsets = [helper.make_opsetid("", self.opset)]
        try:
            outputs = shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
        except shape_inference.InferenceError:
            raise Unfit from None
        return [outputs[name].tensor_type for name in node.output]

    def add_multi(self, op, inputs, count, shape=None, moderate=True, **attributes):
        """`shape` is for a result whose shape is computed by the graph."""
        require(onnx.defs.has(op, self.opset))
        names = [self.new_name(op.lower()) for _ in range(count)]
        node = helper.make_node(op, [x.name if x else "" for x in inputs], names, names[0], **attributes)
        types = [self.infer(node, [x for x in inputs if x], run) for run in RUNS]
        outputs = []
        for name, first, second in zip(names, *types, strict=True):
            dims = zip(first.shape.dim, second.shape.dim, strict=True)
            inferred = [extent(a.dim_value, b.dim_value) for a, b in dims] if shape is None else shape
            require(len(inferred) <= MOST_AXES and all(least(dim) > 0 for dim in inferred))
            require(all(math.prod(in_run(inferred, run)) <= self.most_elements for run in RUNS))
            outputs.append(Tensor(name, tuple(inferred), first.elem_type))
        self.nodes.append(node)
        self.results += outputs
        self.operands += [y for y in outputs if moderate and y.dtype == onnx.TensorProto.FLOAT]
        return outputs

    def add(self, op, *inputs, **attributes):
        """A Python number among the inputs becomes a float32 scalar."""
        inputs = [self.constant(x) if isinstance(x, int | float) else x for x in inputs]
        return self.add_multi(op, inputs, 1, **attributes)[0]

    def commute(self, op, a, b, **attributes):
        return self.add(op, *self.sample([a, b], 2), **attributes)

    def with_axes(self, op, x, axes, **attributes):
        """For the operators whose axes went from an attribute to an input."""
        since = 13 if op in ("ReduceSum", "Squeeze", "Unsqueeze") else 18
        if self.opset < since:
            return self.add(op, x, axes=axes, **attributes)
        return self.add(op, x, self.ints(axes), **attributes)

    def spell_axis(self, axis, rank):
        return axis % rank - self.choice([0, rank])

    def reshape(self, x, shape, moderate=True):
        """Spells each extent as a number, as 0 or -1, or as arithmetic on the shape of a tensor that has it."""
        shape = list(shape)
        require(shape and product(shape) == product(x.shape))
        unknown = [i for i, dim in enumerate(shape) if not is_fixed(dim) and not self.holder_of(dim)]
        require(len(unknown) <= 1)
        open_axis = unknown[0] if unknown else self.randrange(2 * len(shape))
        is_computed = self.chance(0.4)
        parts = []
        for axis, dim in enumerate(shape):
            if axis == open_axis:
                parts.append(-1)
            elif axis < x.rank and x.shape[axis] == dim and not is_computed and self.chance(0.7):
                parts.append(0)
            elif self.holder_of(dim) and (not is_fixed(dim) or (is_computed and self.chance(0.5))):
                parts.append(self.read_extent(dim))
            else:
                parts.append(dim)
        return self.add("Reshape", x, self.join_extents(parts), shape=shape, moderate=moderate)

    def holder_of(self, dim):
        return next((tensor for tensor in reversed(self.operands) if dim in tensor.shape), None)

    def read_extent(self, dim):
        holder = self.holder_of(dim)
        axis = holder.shape.index(dim)
        shape = self.add("Shape", holder)
        if self.chance(0.5):
            return self.add("Slice", shape, self.ints([axis]), self.ints([axis + 1]))
        return self.with_axes("Unsqueeze", self.add("Gather", shape, self.ints(axis)), [0])

    def join_extents(self, parts):
        if is_fixed(*parts):
            return self.ints(parts)
        return self.add("Concat", *(self.ints([part]) if is_fixed(part) else part for part in parts), axis=0)

    def declare(self, tensor):
        # Equal pairs share a name, as the dimensions of real models do; some go without.
        dims = [dim if is_fixed(dim) else self.choice(["n{}_{}".format(*dim)] * 4 + [None]) for dim in tensor.shape]
        return helper.make_tensor_value_info(tensor.name, tensor.dtype, dims)

    def shrunk_inputs(self, empty_share):
        """Those of the first run, with symbolic extents cut to 1 and perhaps one to 0. The graph may not allow that."""
        cuts = {dim: self.choice([1, None]) for x, _ in self.inputs for dim in x.shape if not is_fixed(dim)}
        # With two, a Reshape could read a computed 0 as "copy this extent" and succeed; fusions take it for an extent.
        if cuts and self.chance(empty_share):
            cuts[self.choice(list(cuts))] = 0
        return {x.name: arrays[0][(*(slice(cuts.get(dim)) for dim in x.shape), ...)] for x, arrays in self.inputs}

    def finish(self, empty_share=0.5):
        """The model, its inputs for each run, and shrunk ones. It gives what nothing reads, and perhaps more."""
        read = {name for node in self.nodes for name in node.input}
        exposed_share = self.choice([0, 0, 0.05, 0.2])
        outputs = [y for y in self.results if y.name not in read or self.chance(exposed_share)]
        graph = helper.make_graph(
            self.nodes,
            "random",
            [self.declare(tensor) for tensor, _ in self.inputs],
            [helper.make_tensor_value_info(y.name, y.dtype, [None] * y.rank) for y in outputs],
            self.initializers,
        )
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", self.opset)])
        return (
            model,
            [{tensor.name: arrays[run] for tensor, arrays in self.inputs} for run in RUNS],
            self.shrunk_inputs(empty_share),
        )
