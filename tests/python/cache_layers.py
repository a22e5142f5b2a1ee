"""One layer of a language model, in the two forms in which exporters give its cache."""

import numpy as np
from models import model, node, normal

F32, I64 = np.float32, np.int64
HEADS, SIZE = 2, 8
WIDTH = HEADS * SIZE
NUMBERS = {f"n{value}": np.array([value]) for value in range(-2, 5)} | {"end": np.array([2**63 - 1])}
CACHE = (F32, ["batch", HEADS, "past", SIZE])


def concat_decoder():
    """As Optimum exports one: a cache that Concat extends, a causal table that is sliced, and a padding mask."""
    nodes = [
        node("Shape", "past_k", "past", start=2, end=3),
        node("Shape", "mask", "total", start=1, end=2),
        node("Concat", "past n0", "starts", axis=0),
        node("Concat", "total total", "ends", axis=0),
        node("Slice", "triangle starts ends last_two", "causal"),
        node("Cast", "mask", "kept", to=1),
        node("Unsqueeze", "kept middle", "kept4"),
        node("Sub", "one kept4", "hidden"),
        node("Mul", "hidden low", "padding"),
        node("Where", "causal padding low", "bias"),
        node("Slice", "positions past total n0", "placed"),
        node("Add", "x placed", "h"),
    ]
    for name in "qkv":
        nodes += [
            node("MatMul", f"h w{name}", f"{name}3"),
            node("Reshape", f"{name}3 heads", f"{name}4"),
            node("Transpose", f"{name}4", name, perm=[0, 2, 1, 3]),
        ]
    nodes += [
        node("Concat", "past_k k", "present_k", axis=2),
        node("Concat", "past_v v", "present_v", axis=2),
        node("Transpose", "present_k", "kt", perm=[0, 1, 3, 2]),
        node("MatMul", "q kt", "scores"),
        node("Add", "scores bias", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights present_v", "y"),
    ]
    constants = NUMBERS | {f"w{name}": normal(WIDTH, WIDTH, seed=i) / 4 for i, name in enumerate("qkv")}
    constants |= {"triangle": np.tri(200, dtype=bool)[None, None], "positions": normal(200, WIDTH)}
    constants |= {"last_two": [2, 3], "middle": [1, 2], "heads": [0, 0, HEADS, SIZE], "one": F32(1), "low": F32(-1e4)}
    inputs = {"x": (F32, ["batch", "new", WIDTH]), "mask": (I64, ["batch", "total"]), "past_k": CACHE, "past_v": CACHE}
    return model(nodes, inputs, "y present_k present_v", constants)


def grouped_decoder():
    """As the genai builder makes one: GroupQueryAttention, whose lengths come from the mask."""
    nodes = [
        node("ReduceSum", "mask n1", "count", keepdims=0),
        node("Sub", "count n1", "last64"),
        node("Cast", "last64", "last", to=6),
        node("Shape", "mask", "shape"),
        node("Gather", "shape second", "total64"),
        node("Cast", "total64", "total", to=6),
        *(node("MatMul", f"x w{name}", name) for name in "qkv"),
        node(
            "com.microsoft.GroupQueryAttention",
            "q k v past_k past_v last total",
            "y present_k present_v",
            num_heads=2 * HEADS,
            kv_num_heads=HEADS,
        ),
    ]
    constants = {"wq": normal(WIDTH, 2 * WIDTH) / 4, "wk": normal(WIDTH, WIDTH), "wv": normal(WIDTH, WIDTH, seed=1)}
    inputs = {"x": (F32, ["batch", "new", WIDTH]), "mask": (I64, ["batch", "total"]), "past_k": CACHE, "past_v": CACHE}
    return model(nodes, inputs, "y present_k present_v", constants | {"n1": [1], "second": 1})


def decoder_feeds(past, new=1, batch=1, capacity=None):
    caches = {name: normal(batch, HEADS, capacity or past, SIZE, seed=i) for i, name in enumerate(["past_k", "past_v"])}
    for cache in caches.values():
        cache[:, :, past:] = 0
    return {"x": normal(batch, new, WIDTH, seed=past), "mask": np.ones((batch, past + new), I64), **caches}
