"""Random graphs on the values that fast kernels get wrong, at sizes where those kernels are chosen.

ONNX leaves open what many operators make of a NaN, so the oracle is the reference evaluation of the unfused graph,
which the ordinary graphs check against ONNX Runtime.
"""

import fractile
import numpy as np

from . import operators as ops
from . import patterns
from .compare import TOLERANCE, difference
from .draft import Draft, require
from .generate import STEPS, grow

SPOTS = {"nan": [np.nan], "inf": [np.inf, -np.inf], "outlier": [1e6, -1e6, 1e12]}
KINDS = [*SPOTS, "zeros", "integers", "denormals", "empty"]


def wide_conv(g, x):
    """One that Winograd's algorithms take."""
    require(x.rank in (3, 4))
    return patterns.plain_conv(g, x, g.choice([32, 48, 64]), 3 if x.rank == 4 else g.choice([3, 5, 7]))


def relu(g, x):
    return g.add("Relu", x)


def add(g, x):
    return g.add("Add", x, g.other(x))


MOVES = [ops.transpose, ops.reshape, ops.slice_, ops.concat, ops.gather, ops.expand]
EXACT_STEPS = {wide_conv: 8, ops.conv: 2, ops.conv_transpose: 1, patterns.linear: 2, relu: 2, add: 2}
# Products may flush denormals, and so are left out.
TINY_STEPS = [ops.activation, ops.binary, ops.where, ops.cast_and_back, ops.pool, ops.global_pool, ops.resize, ops.pad]
KIND_STEPS = {
    "integers": EXACT_STEPS | dict.fromkeys(MOVES, 0.5),
    "denormals": dict.fromkeys(TINY_STEPS, 3) | dict.fromkeys(MOVES, 1),
}


class AwkwardDraft(Draft):
    def __init__(self, seed, kind):
        super().__init__(seed)
        self.kind = kind
        self.is_large, self.most_elements = True, 100_000
        self.fed_weight_share = 0
        self.symbolic_share = 0.8 if kind == "empty" else 0

    def weight(self, shape, low=-1.0, high=1.0):
        if self.kind != "integers":
            return super().weight(shape, low, high)
        return self.constant(self.numbers.integers(-1, 2, shape))

    def first_shape(self):
        batch, channels = self.free_extent(1, 2), self.choice([32, 48, 64])
        image = [batch, channels, self.free_extent(12, 24), self.free_extent(12, 24)]
        signal = [batch, channels, self.free_extent(100, 300)]
        return self.choice([image, image, signal, [batch, self.free_extent(30, 80), channels]])

    def spoil(self, array):
        """The array with this draft's kind of values in it."""
        if array.dtype != np.float32 or array.size < 100:
            return np.round(array) if self.kind == "integers" else array
        array = array.copy()
        if self.kind in SPOTS:
            array.flat[self.numbers.integers(array.size)] = self.choice(SPOTS[self.kind])
        if self.kind == "zeros":
            array[..., : self.randint(1, array.shape[-1])] = 0
        if self.kind == "denormals":
            array *= np.float32(2e-39)
        return np.round(array) if self.kind == "integers" else array


def awkward_model(seed):
    """The kind, the model, ordinary inputs, and inputs of that kind."""
    g = AwkwardDraft(seed, KINDS[seed % len(KINDS)])
    grow(
        g,
        KIND_STEPS.get(g.kind, STEPS | {wide_conv: 40, patterns.linear: 10, patterns.attention: 50}),
        g.randint(1, 3),
        AwkwardDraft.first_shape,
    )
    model, (ordinary, _), shrunk = g.finish(empty_share=1)
    awkward = shrunk if g.kind == "empty" else {name: g.spoil(array) for name, array in ordinary.items()}
    return g.kind, model, ordinary, awkward


def awkward_difference(kind, actual, expected, ordinary):
    """What is wrong with an array, or None. `ordinary` is what the oracle gave for the ordinary inputs."""
    if kind in ("zeros", "empty") or expected.dtype.kind != "f" or actual.shape != expected.shape:
        return difference(actual, expected)
    if kind == "integers":
        return None if np.array_equal(actual, expected) else "is not exact"
    if kind == "denormals":
        limit = TOLERANCE * np.abs(expected).max() + 1e-43
        return None if np.abs(actual - expected).max() <= limit else "loses denormals"
    if not np.array_equal(np.isfinite(actual), np.isfinite(expected)):
        return "is finite in other places"
    # What a spot reaches may be ill-conditioned. All that it does not reach must be as good as ever.
    is_unreached = expected == ordinary
    return difference(actual[is_unreached], expected[is_unreached])


def awkward_disagreements(kind, model, ordinary, awkward, threads):
    serialised = model.SerializeToString()
    generic = fractile.Session(serialised, target="generic", fuse=False)
    try:
        expected = generic.run(awkward)
    except fractile.Error:
        if kind == "empty":  # The graph may not allow it.
            return []
        raise
    usual = generic.run(ordinary) if kind in SPOTS else expected
    actual = fractile.Session(serialised, threads=threads).run(awkward)
    return [
        f"{kind}: {name} {problem}"
        for name in expected
        if (problem := awkward_difference(kind, actual[name], expected[name], usual[name]))
    ]
