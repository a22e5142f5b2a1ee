"""From a seed to a model."""

from . import operators as ops
from . import patterns
from .draft import Draft

# How often each step is tried.
STEPS = {
    ops.activation: 3,
    ops.unary: 2,
    ops.of_positive: 1,
    ops.binary: 7,
    ops.where: 1,
    ops.cast_and_back: 0.5,
    ops.conv: 6,
    ops.conv_transpose: 1,
    ops.pool: 5,
    ops.global_pool: 1,
    ops.resize: 2,
    ops.matmul: 2,
    ops.gemm: 0.5,
    ops.transpose: 4,
    ops.reshape: 3,
    ops.squeeze_or_unsqueeze: 1,
    ops.slice_: 4,
    ops.split: 2,
    ops.concat: 4,
    ops.gather: 1,
    ops.expand: 1,
    ops.pad: 1,
    ops.reduce: 2,
    ops.softmax: 1.5,
    ops.batch_norm: 1,
    ops.normalize: 2,
    patterns.conv_layer: 10,
    patterns.padded_pool: 1,
    patterns.residual_block: 3,
    patterns.channels_last: 2,
    patterns.dense_layer: 4,
    patterns.affine_between_convs: 2,
    patterns.flattened_linear: 1,
    patterns.chain: 2,
    patterns.twice: 2,
    ops.recurrent: 2,
    patterns.gelu: 1,
    patterns.gated: 1,
    patterns.spelled_norm: 3,
    patterns.spelled_softmax: 0.5,
    patterns.attention: 12,
}


def first_shape(g):
    batch = g.free_extent(1, g.choice([1, 2, 3]))
    stretch = 3 if g.is_large else 1
    kind = g.choices(["image", "volume", "signal", "tokens", "matrix"], [10, 1, 2, 5, 1])[0]
    if kind == "tokens":
        return [batch, g.free_extent(1, g.choice([8, 70]) * stretch), g.channels()]
    if kind == "matrix":
        return [g.free_extent(1, 100), g.randint(1, 200)]
    longest = {"image": [g.choice([6, 14, 30])] * 2, "volume": [6] * 3, "signal": [100]}[kind]
    return [batch, g.channels(), *(g.free_extent(1, high * stretch) for high in longest)]


def grow(g, steps, remaining, shape_of_input=first_shape):
    """Adds an input to the draft, and then that many of the steps."""
    x = None
    for _ in range(500):
        if x is None or (not g.results and g.chance(0.1)):
            g.inputs.clear()
            x = g.attempt(lambda g: g.input(shape_of_input(g)))
            g.operands[:] = [x]
            continue
        operand = g.choice(g.operands) if g.chance(0.25) else x
        if y := g.attempt(g.choices(list(steps), list(steps.values()))[0], operand):
            x = y
            remaining -= 1
        if remaining == 0:
            break


def random_model(seed):
    """What Draft.finish() gives. The shapes of the runs differ if the model has symbolic dimensions."""
    g = Draft(seed)
    grow(g, STEPS, g.randint(2, 8))
    return g.finish()
