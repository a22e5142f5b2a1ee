"""Steps that write what the fusions look for, as exporters do. Now and then one detail is off: a near miss."""

import math

import numpy as np
from onnx import TensorProto

from . import operators as ops
from .draft import is_fixed, product, require


def usually(g, right, *wrong):
    return g.choice(wrong) if g.chance(0.08) else right


def same_or_other(g, x):
    return g.other(x) if g.chance(0.08) else x


def scale(g, x, factor, **attributes):
    if g.chance(0.4):
        return g.add("Div", x, 1 / factor, **attributes)
    return g.commute("Mul", x, g.constant(np.full(usually(g, [], [1], [1] * (x.rank + 1)), factor)), **attributes)


def per_channel(g, x, axis):
    """A weight along one axis, or what could be taken for one."""
    shape = [x.shape[axis]] + [1] * (x.rank - 1 - axis % x.rank)
    shape = g.choice([shape, [1] * (x.rank - len(shape)) + shape])
    widening = [2] + [1] * (x.rank - len(shape)) + shape
    return g.weight(g.choice([ops.broadcast_shape(g, x), widening]) if g.chance(0.15) else shape, 0.5, 1.5)


def gelu(g, x):
    if g.chance(0.6):
        gate = g.add("Erf", scale(g, x, usually(g, math.sqrt(0.5), 0.7, 1)))
    else:
        cube = g.add("Pow", x, usually(g, 3, 2), moderate=False) if g.chance(0.6) else None
        cube = cube or g.commute("Mul", x, g.add("Mul", x, x), moderate=False)
        inner = g.commute("Add", same_or_other(g, x), scale(g, cube, usually(g, 0.044715, 0.05)))
        gate = g.add("Tanh", scale(g, inner, usually(g, math.sqrt(2 / math.pi), 0.79)))
    factors = [same_or_other(g, x), g.commute("Add", gate, g.constant(usually(g, 1, 1.01)))]
    first, second, third = g.sample([*factors, g.constant(usually(g, 0.5, 0.51))], 3)
    return g.commute("Mul", g.add("Mul", first, second), third)


def gated(g, x):
    """SiLU, HardSwish and Mish."""
    kind = g.randrange(5)
    if kind == 0:
        gate = g.add("HardSigmoid", x, alpha=usually(g, 1 / 6, 0.2), beta=usually(g, 0.5, 0.4))
    elif kind == 1:
        gate = g.add("Clip", g.add("Add", x, usually(g, 3, 2)), usually(g, 0, -1), usually(g, 6, 5))
        if g.chance(0.5):
            return scale(g, g.commute("Mul", same_or_other(g, x), gate), 1 / usually(g, 6, 5))
        gate = scale(g, gate, 1 / usually(g, 6, 5))
        if g.chance(0.3):
            return gate
    elif kind == 2:
        gate = g.add("Tanh", g.add("Softplus", x))
    else:
        gate = g.add("Sigmoid", scale(g, x, 1.702) if g.chance(0.3) else x)
    return g.commute("Mul", same_or_other(g, x), gate)


def any_activation(g, x):
    return g.attempt(g.choice([ops.activation, ops.activation, gelu, gated]), x) or x


def epilogue(g, y, channel_axis):
    """What a product's kernel can do as it stores: mostly in the order in which it can, sometimes not."""
    require(y.rank >= 1)
    channel_axis = channel_axis if y.rank > 1 else 0
    steps = [
        (0.1, lambda y: g.attempt(ops.transpose, y) or y),
        (0.3 if channel_axis == 1 else 0.05, lambda y: ops.batch_norm(g, y)),
        (0.15, lambda y: scale(g, y, g.choice([0.5, -2]))),
        (0.2, lambda y: g.add(g.choice(["Mul", "Div"]), y, per_channel(g, y, channel_axis))),
        (0.5, lambda y: g.commute(usually(g, "Add", "Sub"), y, per_channel(g, y, channel_axis))),
        (0.4, lambda y: g.commute(usually(g, "Add", "Sub", "Mul"), y, g.other(y))),
        (0.7, lambda y: any_activation(g, y)),
        (0.1, lambda y: any_activation(g, y)),
    ]
    for share, step in g.sample(steps, len(steps)) if g.chance(0.25) else steps:
        y = step(y) if g.chance(share) else y
    return y


def conv_layer(g, x):
    if g.chance(0.2):
        x = g.choice([ops.pad, ops.pad, ops.batch_norm])(g, x)
    return epilogue(g, (ops.conv if g.chance(0.85) else ops.conv_transpose)(g, x), 1)


def affine_between_convs(g, x):
    y = any_activation(g, ops.conv(g, x))
    for _ in range(g.randint(1, 3)):
        y = g.commute(g.choice(["Mul", "Add", "Sub"]), y, per_channel(g, y, 1))
    return ops.conv(g, y)


def flattened_linear(g, x):
    require(x.rank >= 3)
    y = linear(g, g.reshape(x, [product(x.shape[:-1]), x.shape[-1]]))
    leading = usually(g, x.shape[:-1], x.shape[-2::-1])
    return epilogue(g, g.reshape(y, usually(g, [*leading, y.shape[1]], [y.shape[1], *leading])), -1)


def chain(g, x):
    """Of element-wise operators, sometimes more than one kernel takes."""
    for _ in range(g.randint(2, 12)):
        x = g.attempt(g.choice([ops.binary, ops.binary, ops.unary, ops.activation, ops.where]), x) or x
    return g.add("Softsign", x)


def twice(g, x):
    """One step on the same tensor, with the same attributes or others."""
    step = g.choice([ops.activation, ops.pool, ops.reduce, ops.slice_, ops.softmax, ops.transpose, gelu])
    state = g.getstate()
    first = step(g, x)
    if g.chance(0.6):
        g.setstate(state)
    second = step(g, x)
    return g.add("Add", first, second) if first.shape == second.shape else second


def padded_pool(g, x):
    return ops.pool(g, ops.pad(g, x))


def dense_layer(g, x):
    if g.chance(0.15):
        x = scale(g, x, 0.5)
    return epilogue(g, g.choice([ops.matmul, ops.matmul, ops.gemm])(g, x), -1)


def plain_conv(g, x, channels, size=1, group=1):
    require(x.rank >= 3 and is_fixed(x.shape[1]) and x.shape[1] % group == 0)
    one_filter = [x.shape[1] // group] + [size] * (x.rank - 2)
    weights = g.filter([channels, *one_filter], math.prod(one_filter))
    return g.add("Conv", x, weights, g.weight([channels]), group=group, pads=[size // 2] * (2 * x.rank - 4))


def residual_block(g, x):
    require(x.rank in (3, 4) and is_fixed(x.shape[1]))
    width = g.channels()
    y = any_activation(g, plain_conv(g, x, width, g.choice([1, 3])))
    if g.chance(0.6):
        y = any_activation(g, plain_conv(g, y, width, g.choice([3, 5]), group=width))
    if g.chance(0.3):  # Squeeze and excite.
        summary = g.add("GlobalAveragePool", y) if g.chance(0.5) else g.with_axes("ReduceMean", y, [*range(2, y.rank)])
        y = g.commute("Mul", y, g.add("Sigmoid", plain_conv(g, summary, width)))
    shortcut = x if g.chance(0.7) else plain_conv(g, x, x.shape[1])
    return any_activation(g, g.commute("Add", plain_conv(g, y, x.shape[1], g.choice([1, 3])), shortcut))


def channels_last(g, x):
    require(x.rank == 4)
    y = g.add("Transpose", x, perm=[0, 2, 3, 1])
    for _ in range(g.randint(1, 2)):
        y = g.choice([spelled_norm, ops.normalize, linear, ops.binary, ops.activation, ops.reduce])(g, y)
    return g.add("Transpose", y, perm=usually(g, [0, 3, 1, 2], [0, 3, 2, 1])) if y.rank == 4 else y


def spelled_norm(g, x):
    """Layer or RMS normalisation."""
    require(x.rank >= 1)
    axes = usually(g, [g.spell_axis(-1, x.rank)], [0], [ops.any_axis(g, x)], [*range(x.rank)][-2:])
    if g.chance(0.3):
        x = g.commute("Add", x, g.other(x))

    def mean(y):
        return g.with_axes(usually(g, "ReduceMean", "ReduceMax"), y, usually(g, axes, [ops.any_axis(g, y)]))

    def center():
        return g.add("Sub", *usually(g, [x, average], [average, x]))

    average = mean(same_or_other(g, x)) if g.chance(0.65) else None
    y = center() if average else x
    square = g.add("Mul", y, y) if g.chance(0.4) else g.add("Pow", y, usually(g, 2, 4), moderate=False)
    if g.chance(0.08):
        deviation = g.add("Add", g.add("Sqrt", g.add("Add", mean(square), 0.1)), ops.epsilon(g))
    else:
        spread = g.commute("Add", mean(square), g.constant(ops.epsilon(g)))
        deviation = g.add("Sqrt", spread) if g.chance(0.8) else g.add("Pow", spread, usually(g, 0.5, 0.4, -0.5))
    y = center() if average and g.chance(0.2) else same_or_other(g, y)
    if g.chance(0.6):
        y = g.add("Div", y, deviation)
    else:
        inverse = g.add("Reciprocal", deviation) if g.chance(0.5) else g.add("Div", usually(g, 1, 2), deviation)
        y = g.commute("Mul", y, inverse)
    for op in usually(g, ["Mul", "Add"], ["Add", "Mul"]):
        y = g.commute(op, y, per_channel(g, y, -1)) if g.chance(0.8) else y
    return y


def spelled_softmax(g, x):
    axis = ops.any_axis(g, x)
    x = g.add("Tanh", x)
    powers = g.add("Exp", g.add("Sub", x, g.with_axes(usually(g, "ReduceMax", "ReduceMin"), x, [axis])))
    return g.add("Div", powers, g.with_axes("ReduceSum", powers, [usually(g, axis, 0)], moderate=False))


def linear(g, x, width=None):
    width = width or g.channels()
    y = g.add("MatMul", x, g.filter([x.shape[-1], width], x.shape[-1]))
    return g.commute("Add", y, g.weight([width])) if g.chance(0.7) else y


def project_heads(g, x, counts, sizes):
    """Q, K and V as [batch, tokens, heads, size], from one product or three."""
    widths = [count * size for count, size in zip(counts, sizes, strict=True)]
    if g.opset >= 13 and g.chance(0.3):
        parts = g.add_multi("Split", [linear(g, x, sum(widths)), g.ints(widths)], 3, axis=-1)
    else:
        memory = g.input([usually(g, x.shape[0], 1), g.free_extent(1, 40), x.shape[2]]) if g.chance(0.25) else x
        if memory is not x:
            g.operands.append(memory)
        parts = [linear(g, source, width) for source, width in zip([x, memory, memory], widths, strict=True)]
    return [g.reshape(y, [*y.shape[:2], count, size]) for y, count, size in zip(parts, counts, sizes, strict=True)]


def repeat_heads(g, x, heads):
    batch, own, tokens, size = x.shape
    if own == heads or (own == 1 and g.chance(0.5)):
        return x
    axis = usually(g, 2, 1)
    repeats = [heads // own if i == axis else 1 for i in range(5)]
    y = g.add("Expand", g.with_axes("Unsqueeze", x, [axis]), g.ints(repeats))
    return g.reshape(y, [batch, heads, tokens, size])


def mask_scores(g, scores):
    """The first key stays visible: a row with none has no meaning."""

    def visible(size):
        flags = g.numbers.random(size) < 0.7
        flags[..., 0] = True
        return flags

    shape = [g.choice([1, dim]) for dim in scores.shape[:-1]] + [scores.shape[-1]]
    shape = shape[-g.choice([1, 2, 4, 4]) :]
    if g.chance(0.1):  # Wider than the scores.
        shape = [g.free_extent(1, 2) if dim == 1 else dim for dim in shape]
    fill = g.choice([-3, -1e4, -1e9, float(np.finfo(np.float32).min), -math.inf])
    kind = g.randrange(4)
    if kind == 0:
        return g.commute("Add", scores, g.weight(shape))
    is_constant = is_fixed(*shape) and g.chance(0.3)
    flags = g.constant(visible(shape), bool) if is_constant else g.input(shape, visible)
    if kind == 1:
        operands = [flags, scores, fill] if g.chance(0.5) else [g.add("Not", flags), fill, scores]
        return g.add("Where", *operands, moderate=False)
    if kind == 2:
        bias = g.add("Where", flags, 0, fill, moderate=False)
    else:
        bias = g.add("Mul", g.add("Sub", 1, g.add("Cast", flags, to=TensorProto.FLOAT)), -1e4, moderate=False)
    return g.commute("Add", scores, bias, moderate=False)


def attend(g, query, key, value, batch_and_heads=None):
    factor = query.shape[-1] ** -0.5
    place = g.choice(["scores", "scores", "query", "both"])
    if place != "scores":
        query = scale(g, query, factor if place == "query" else math.sqrt(factor))
    keys = ops.swap_last_axes(g, key)
    scores = g.add("MatMul", query, scale(g, keys, math.sqrt(factor)) if place == "both" else keys)
    masks = g.choice([0, 1, 1, 1, 2])
    is_scaled_late = place == "scores" and g.chance(0.15)
    scores = scale(g, scores, factor) if place == "scores" and not is_scaled_late else scores
    scores = g.add("Tanh", scores) if g.chance(0.08) else scores
    merged = scores.shape
    scores = g.reshape(scores, [*batch_and_heads, *merged[1:]]) if batch_and_heads else scores
    for _ in range(masks):
        scores = mask_scores(g, scores)
    if batch_and_heads:
        scores = g.reshape(scores, [product(scores.shape[:-2]), *scores.shape[-2:]], moderate=False)
    scores = scale(g, scores, factor, moderate=False) if is_scaled_late else scores
    weights = g.add("Softmax", scores, axis=g.spell_axis(-1 if masks else usually(g, -1, -2), scores.rank))
    if g.chance(0.2):
        weights = g.add("Where", g.add("IsNaN", weights), 0, weights)
    return g.add("MatMul", g.add("Dropout", weights) if g.chance(0.1) else weights, value)


def attention(g, x):
    require(x.rank == 3)
    own_heads, size = g.randint(1, 3), g.choice([1, 4, 7, 8, 16, 20, 32, 64])
    heads = own_heads * g.choice([1, 1, 1, 2, 3])
    sizes = [size, size, size if g.chance(0.8) else g.randint(1, 40)]
    projected = project_heads(g, x, [heads, own_heads, own_heads], sizes)
    query, key, value = (g.add("Transpose", y, perm=[0, 2, 1, 3]) for y in projected)
    if g.chance(0.25):  # A cache.
        length = g.free_extent(1, 30)
        key, value = (g.add("Concat", g.input([*y.shape[:2], length, y.shape[3]]), y, axis=2) for y in (key, value))
    if g.opset >= 23 and key.shape[0] == query.shape[0] and g.chance(0.5):
        mask = g.weight([query.shape[2], key.shape[2]]) if g.chance(0.5) else None
        y = g.add("Attention", query, key, value, mask, is_causal=g.randint(0, 1), shape=[*query.shape[:3], sizes[2]])
    elif own_heads == heads and g.chance(0.2):  # With the heads among the batch.
        flat = [g.reshape(y, [product(y.shape[:2]), *y.shape[2:]]) for y in (query, key, value)]
        y = g.reshape(attend(g, *flat, query.shape[:2] if g.chance(0.5) else None), [*query.shape[:3], sizes[2]])
    else:
        y = attend(g, query, repeat_heads(g, key, heads), repeat_heads(g, value, heads))
    require(y.rank == 4)
    y = g.add("Transpose", y, perm=usually(g, [0, 2, 1, 3], [0, 1, 2, 3], [0, 2, 3, 1]))
    return g.reshape(y, [*y.shape[:2], product(y.shape[2:])]) if g.chance(0.9) else y
