"""Steps that apply one operator with random attributes. Each takes the draft and a tensor, and gives a tensor."""

import math

import numpy as np
from onnx import TensorProto

from .draft import RUNS, extent, in_run, is_fixed, least, product, require


def activation(g, x):
    op = g.choice(
        ["Relu"] * 4
        + ["Clip", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Gelu", "Elu", "PRelu"]
    )
    if op == "Clip":
        return g.add(op, x, g.choice([None, 0, 0, -0.5, 0.25]), g.choice([None, 6, 0.5]))
    if op == "PRelu":
        return g.add(op, x, g.weight(broadcast_shape(g, x)))
    choices = {"alpha": g.choice([0.1, 1 / 6, 1.5]), "approximate": g.choice(["none", "tanh"])}
    name = {"LeakyRelu": "alpha", "HardSigmoid": "alpha", "Elu": "alpha", "Gelu": "approximate"}.get(op)
    return g.add(op, x, **({name: choices[name]} if name and g.chance(0.7) else {}))


def unary(g, x):
    op = g.choice(["Neg", "Abs", "Erf", "Softsign", "Softplus", "Selu", "Identity", "Dropout", "Exp", "Sin", "Cos"])
    if op in ("Exp", "Sin", "Cos"):
        x = g.add("Tanh", x)
    return g.add(op, x)


def positive(g, x):
    return g.commute("Add", g.add("Abs", x), g.constant(0.5))


def of_positive(g, x):
    op = g.choice(["Sqrt", "Log", "Reciprocal", "Pow"])
    return g.add(op, positive(g, x), *([g.choice([-1, -0.5, 0.5, 1, 1.5, 2])] if op == "Pow" else []))


def broadcast_shape(g, x):
    shape = [dim if g.chance(0.5) else 1 for dim in x.shape]
    return shape[g.randint(0, x.rank) if g.chance(0.5) else 0 :]


def second_operand(g, x):
    kind = g.randrange(6)
    if kind < 2:
        return g.other(x)
    if kind == 2:
        return g.constant(np.full([1] * g.randint(0, x.rank + 1), g.choice([0, 1, -1, 0.5, 2])))
    shape = broadcast_shape(g, x)
    if kind == 3:  # Wider than x.
        shape = [3] * g.randint(0, 1) + [g.randint(1, 3) if dim == 1 else g.choice([1, dim]) for dim in x.shape]
    return g.input(shape) if kind == 4 else g.weight(shape)


def binary(g, x):
    op = g.choice(["Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "Min", "Sum", "Mean"])
    y = x if g.chance(0.05) else second_operand(g, x)
    if op == "Div":
        return g.add(op, x, positive(g, y))
    extra = [g.other(x)] if op in ("Max", "Sum", "Mean") and g.chance(0.4) else []
    return g.add(op, *g.sample([x, y], 2), *extra)


def where(g, x):
    # The condition comes from an input, so that no rounding can flip it.
    condition = g.add(g.choice(["Less", "Greater"]), g.input(broadcast_shape(g, x)), 0)
    if g.chance(0.3):
        return g.commute("Mul", x, g.add("Cast", condition, to=TensorProto.FLOAT))
    return g.add("Where", condition, *g.sample([x, second_operand(g, x)], 2))


def cast_and_back(g, x):
    return g.add("Cast", g.add("Cast", x, to=g.choice([TensorProto.DOUBLE, TensorProto.FLOAT])), to=TensorProto.FLOAT)


def per_axis(g, axes, choices):
    return [g.choice(choices)] * axes if g.chance(0.7) else [g.choice(choices) for _ in range(axes)]


def window(g, x, kernels, dilates=True):
    """Attributes for a window that fits in the padded input."""
    require(3 <= x.rank <= 5)
    axes = x.rank - 2
    kernel = per_axis(g, axes, kernels)
    strides = per_axis(g, axes, [1, 1, 1, 1, 2, 2, 3])
    dilations = per_axis(g, axes, [1, 1, 1, 1, 2, 3] if dilates else [1])
    attributes = {"kernel_shape": kernel, "strides": strides} | ({"dilations": dilations} if dilates else {})
    if max(dilations) == 1 and all(s <= k for s, k in zip(strides, kernel, strict=True)) and g.chance(0.15):
        return attributes | {"auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER"])}
    is_valid = g.chance(0.05)
    pads = [k // 2 for k in kernel] * 2 if g.chance(0.5) else [g.randrange(k) for k in kernel * 2]
    pads = [0] * len(pads) if is_valid else pads
    for axis, dim in enumerate(x.shape[2:]):
        require(least(dim) + pads[axis] + pads[axes + axis] > (kernel[axis] - 1) * dilations[axis])
    return attributes | ({"auto_pad": "VALID"} if is_valid else {"pads": pads})


def grouping(g, channels):
    """The number of groups, and of filters in each."""
    kind = g.randrange(6)
    if kind == 0:
        return channels, g.choice([1, 1, 1, 2, 3])
    groups = g.choice([n for n in range(1, channels + 1) if channels % n == 0]) if kind == 1 else 1
    return groups, g.choice([channels // groups, g.channels() if groups < 4 else g.randint(1, 8)])


def conv(g, x):
    attributes = window(g, x, [1, 1, 1, 2, 3, 3, 3, 3, 4, 5, 7] if x.rank < 5 else [1, 2, 3])
    require(is_fixed(x.shape[1]))
    groups, filters = grouping(g, x.shape[1])
    one_filter = [x.shape[1] // groups, *attributes["kernel_shape"]]
    if "pads" in attributes and g.chance(0.05):  # Wider than the kernel.
        attributes["pads"] = [pad + g.randint(0, 3) for pad in attributes["pads"]]
    weights = g.filter([groups * filters, *one_filter], math.prod(one_filter))
    bias = [g.weight([groups * filters])] if g.chance(0.6) else []
    return g.add("Conv", x, weights, *bias, group=groups, **attributes)


def conv_transpose(g, x):
    attributes = window(g, x, [1, 2, 2, 3, 4])
    require(is_fixed(x.shape[1]))
    groups, filters = grouping(g, x.shape[1])
    if "pads" in attributes and g.chance(0.4):
        attributes["output_padding"] = [g.randrange(stride) for stride in attributes["strides"]]
    kernel = attributes["kernel_shape"]
    weights = g.filter([x.shape[1], filters, *kernel], x.shape[1] // groups * math.prod(kernel))
    bias = [g.weight([groups * filters])] if g.chance(0.6) else []
    return g.add("ConvTranspose", x, weights, *bias, group=groups, **attributes)


def pool(g, x):
    op = g.choice(["MaxPool", "AveragePool"])
    attributes = window(g, x, [1, 2, 2, 3, 3, 5], dilates=g.chance(0.3) and (op == "MaxPool" or g.opset >= 19))
    if op == "AveragePool":
        attributes["count_include_pad"] = g.randint(0, 1)
    if "pads" not in attributes:
        return g.add(op, x, **attributes)
    y = g.add(op, x, ceil_mode=int(g.chance(0.3)), **attributes)
    # Runtimes differ on a window that has nothing but padding.
    for run in RUNS:
        for axis, (length, windows) in enumerate(zip(in_run(x.shape, run)[2:], in_run(y.shape, run)[2:], strict=True)):
            require(length >= attributes.get("dilations", [1] * 3)[axis])
            require((windows - 1) * attributes["strides"][axis] - attributes["pads"][axis] < length)
    return y


def global_pool(g, x):
    require(3 <= x.rank <= 5)
    return g.add(g.choice(["GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"]), x)


def resize(g, x):
    require(x.rank == 4)
    mode = g.choice(["nearest", "linear", "linear", "cubic"])
    # These scales are exact, and so leave no doubt about which pixel is nearest.
    scales = g.constant([1, 1, *per_axis(g, 2, [0.5, 1, 2, 2, 4])])
    rule = g.choice(["half_pixel", "asymmetric"] + ["align_corners"] * (mode != "nearest"))
    rounding = g.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    roi = g.constant([]) if g.opset < 13 else None
    return g.add("Resize", x, roi, scales, mode=mode, coordinate_transformation_mode=rule, nearest_mode=rounding)


def matmul(g, x):
    require(x.rank >= 1)
    kind = g.randrange(8)
    batch = [g.choice([1, dim]) for dim in x.shape[:-2]][g.randint(0, 1) :]
    depth = x.shape[-1]
    if kind == 0:
        return g.add("MatMul", x, g.filter([depth], depth))
    if kind == 1 and x.rank >= 2:
        return g.add("MatMul", g.filter([*g.choice([[], batch]), g.channels(), x.shape[-2]], x.shape[-2]), x)
    if kind == 2 and x.rank >= 2:
        scores = g.add("MatMul", x, swap_last_axes(g, g.choice([x, g.other(x)])), moderate=False)
        return g.add("Mul", scores, 1 / least(depth))
    if kind == 3:
        return g.add("MatMul", x, swap_last_axes(g, g.filter([g.channels(), depth], depth)))
    return g.add("MatMul", x, g.filter([*(batch if kind == 4 else []), depth, g.channels()], depth))


def gemm(g, x):
    if x.rank != 2:
        x = g.add("Flatten", x, axis=g.randint(0, x.rank))
    flip_a, flip_b = int(g.chance(0.2)), g.randint(0, 1)
    rows, depth = x.shape[::-1] if flip_a else x.shape
    columns = g.channels()
    weights = g.filter([columns, depth] if flip_b else [depth, columns], depth)
    addend = g.choice([None, [columns], [columns], [1, columns], [rows, 1], [rows, columns], []])
    scales = {name: g.choice([1.0, 1.0, 0.5, -2.0]) for name in ("alpha", "beta")}
    return g.add("Gemm", x, weights, (addend and g.weight(addend)) or None, transA=flip_a, transB=flip_b, **scales)


def swap_last_axes(g, x):
    return g.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def any_axis(g, x):
    require(x.rank >= 1)
    return g.spell_axis(g.choice([g.randrange(x.rank), 1, -1]), x.rank)


def transpose(g, x):
    require(x.rank >= 2)
    usual = [[0, *range(2, x.rank), 1], [0, x.rank - 1, *range(1, x.rank - 1)]]
    return g.add("Transpose", x, perm=g.choice([*usual, g.sample(range(x.rank), x.rank)]))


def reshape(g, x):
    require(x.rank >= 1)
    shape = list(x.shape)
    for _ in range(g.randint(1, 2)):
        axis = g.randrange(len(shape))
        sizes = [in_run(shape, run)[axis] for run in RUNS]
        if g.chance(0.5):
            shape[axis : axis + 2] = [product(shape[axis : axis + 2])]
        else:
            factor = g.choice([n for n in range(1, 33) if math.gcd(*sizes) % n == 0])
            shape[axis : axis + 1] = g.sample([factor, extent(*(size // factor for size in sizes))], 2)
    return g.reshape(x, shape)


def squeeze_or_unsqueeze(g, x):
    ones = [g.spell_axis(axis, x.rank) for axis, dim in enumerate(x.shape) if dim == 1]
    if ones and g.chance(0.6):
        return g.with_axes("Squeeze", x, g.sample(ones, g.randint(1, len(ones))))
    return g.with_axes("Unsqueeze", x, [g.spell_axis(g.randint(0, x.rank), x.rank + 1)])


def slice_(g, x):
    require(x.rank >= 1)
    columns = []
    for axis in g.sample(range(x.rank), g.randint(1, min(x.rank, 2))):
        length = least(x.shape[axis])
        first = g.choice([0, g.randrange(length)])
        step = g.choice([1, 1, 1, 2, 3, -1, -2])
        if step > 0:
            end = g.choice([g.randint(first + 1, length), 2**63 - 1, -1])
        else:
            first, end = -1 - first, g.choice([-(2**63), 0])
        columns.append((first, end, g.spell_axis(axis, x.rank), step))
    return g.add("Slice", x, *(g.ints(row) for row in zip(*columns, strict=True)))


def split(g, x):
    axis = any_axis(g, x)
    length = x.shape[axis]
    require(is_fixed(length) and length > 1)
    cuts = [length // 2] if g.chance(0.4) else sorted(g.sample(range(1, length), min(length - 1, g.randint(1, 2))))
    sizes = np.diff([0, *cuts, length]).tolist()
    if g.opset < 13:
        return g.choice(g.add_multi("Split", [x], len(sizes), axis=axis, split=sizes))
    return g.choice(g.add_multi("Split", [x, g.ints(sizes)], len(sizes), axis=axis))


def concat(g, x):
    axis = any_axis(g, x)
    shape = list(x.shape)

    def fits(y):
        return y.rank == x.rank and all(y.shape[i] == shape[i] for i in range(x.rank) if i != axis % x.rank)

    alike = [y for y in g.operands if fits(y)] or [x]
    shape[axis] = g.choice([1, 3, 16])
    parts = [x] + [g.choice(alike) if g.chance(0.8) else g.weight(shape) for _ in range(g.randint(1, 3))]
    return g.add("Concat", *g.sample(parts, len(parts)), axis=axis)


def gather(g, x):
    axis = any_axis(g, x)
    length = least(x.shape[axis])
    shape = g.choice([[], [1], [5], [2, 3]])

    def fill(size):
        return g.numbers.integers(-length, length, size)

    return g.add("Gather", x, g.input(shape, fill) if g.chance(0.3) else g.ints(fill(shape)), axis=axis)


def expand(g, x):
    require(x.rank >= 1)
    if g.chance(0.3):
        return g.add("Tile", x, g.ints([g.choice([1, 1, 2, 3]) for _ in x.shape]))
    shape = [2] * g.randint(0, 1) + [g.randint(1, 4) if dim == 1 else 1 for dim in x.shape]
    return g.add("Expand", x, g.ints(shape))


def pad(g, x):
    require(x.rank >= 1)
    mode = g.choice(["constant"] * 3 + ["edge", "reflect"])
    first_axis = 2 if x.rank > 2 and g.chance(0.8) else 0
    pads = [g.randint(0, min(2, least(dim) - 1)) * (axis >= first_axis) for axis, dim in enumerate(x.shape)]
    pads += [g.choice([pad, 0]) for pad in pads]
    fill = g.choice([None, 0, 0, 0.5]) if mode == "constant" else None
    if mode == "constant" and least(x.shape[-1]) > 2 and g.chance(0.1):
        pads[-1] = -1
    if g.opset >= 18 and g.chance(0.3):
        axes = g.sample(range(first_axis, x.rank), x.rank - first_axis)
        listed = [pads[axis + offset] for offset in (0, x.rank) for axis in axes]
        return g.add("Pad", x, g.ints(listed), fill, g.ints([g.spell_axis(axis, x.rank) for axis in axes]), mode=mode)
    return g.add("Pad", x, g.ints(pads), fill, mode=mode)


def reduce(g, x):
    require(x.rank >= 1)
    op = g.choice(["Mean", "Mean", "Mean", "Sum", "Sum", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp"])
    axes = g.choice([[x.rank - 1], range(2, x.rank), g.sample(range(x.rank), g.randint(1, x.rank))]) or [0]
    is_sum = op in ("Sum", "L1", "L2", "SumSquare")
    spelled = [g.spell_axis(axis, x.rank) for axis in axes]
    y = g.with_axes("Reduce" + op, x, spelled, keepdims=int(g.chance(0.7)), moderate=not is_sum)
    return g.add("Div", y, least(product([x.shape[axis] for axis in axes]))) if is_sum else y


def softmax(g, x):
    return g.add(g.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=any_axis(g, x))


def batch_norm(g, x):
    require(x.rank >= 2)
    shape = x.shape[1:2]
    return g.add("BatchNormalization", x, *(g.weight(shape) for _ in range(3)), g.weight(shape, 0.3, 2), epsilon=1e-3)


def epsilon(g):
    # A smaller one would magnify rounding errors wherever the elements happen to be alike.
    return g.choice([1e-2, 0.1, 0.5])


def normalize(g, x):
    op = g.choice(["LayerNormalization", "LayerNormalization", "RMSNormalization", "InstanceNormalization"])
    if op == "InstanceNormalization":
        require(x.rank >= 3)
        return g.add(op, x, g.weight(x.shape[1:2]), g.weight(x.shape[1:2]), epsilon=epsilon(g))
    axis = g.choice([-1, any_axis(g, x)])
    parameters = [g.weight(x.shape[axis:]) for _ in range(g.randint(1, 2) if op == "LayerNormalization" else 1)]
    return g.add(op, x, *parameters, axis=axis, epsilon=epsilon(g))


def recurrent(g, x):
    require(x.rank == 3 and is_fixed(x.shape[2]))
    op, gates = g.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction = g.choice(["forward", "reverse", "bidirectional"])
    ways, size = 1 + (direction == "bidirectional"), g.channels()
    inputs = [
        x,
        g.filter([ways, gates * size, x.shape[2]], x.shape[2]),
        g.filter([ways, gates * size, size], 4 * size),  # Small enough that errors die away.
        g.weight([ways, 2 * gates * size]) if g.chance(0.7) else None,
        g.input([x.shape[1]], lambda n: g.numbers.integers(1, least(x.shape[0]) + 1, n, np.int32))
        if g.chance(0.3)
        else None,
        *(g.input([ways, x.shape[1], size]) if g.chance(0.5) else None for _ in range(1 + (op == "LSTM"))),
    ]
    attributes = {"linear_before_reset": g.randint(0, 1)} if op == "GRU" else {}
    return g.choice(g.add_multi(op, inputs, 2 + (op == "LSTM"), hidden_size=size, direction=direction, **attributes))
