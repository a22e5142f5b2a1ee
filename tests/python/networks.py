"""Small whole networks, for tests of what surrounds the operators."""

import numpy as np
from models import model, node, normal


def residual_network():
    """x [batch,3,height,width] to ten scores, through branches, a residual and a concatenation."""
    nodes = [
        node("Conv", "x w0 b0", "stem", pads=[1] * 4, name="stem"),
        node("Relu", "stem", "a", name="relu"),
        node("Conv", "a w1", "left", pads=[1] * 4, name="left"),
        node("Add", "left a", "sum", name="residual"),
        node("Conv", "a w2", "right", name="right"),
        node("Sigmoid", "right", "gate", name="gate"),
        node("Concat", "sum gate", "both", axis=1, name="concat"),
        node("MaxPool", "both", "small", kernel_shape=[2, 2], strides=[2, 2], name="pool"),
        node("GlobalAveragePool", "small", "mean", name="mean"),
        node("Flatten", "mean", "flat", name="flatten"),
        node("Gemm", "flat w3", "y", name="head"),
    ]
    shapes = {"w0": (32, 3, 3, 3), "b0": (32,), "w1": (32, 32, 3, 3), "w2": (16, 32, 1, 1), "w3": (48, 10)}
    constants = {name: normal(*shape) / 8 for name, shape in shapes.items()}
    return model(nodes, {"x": (np.float32, ["batch", 3, "height", "width"])}, "y", constants)


def minilm_feeds(batch, length):
    """Random tokens; each sentence after the first is padded."""
    ids = np.random.default_rng([batch, length]).integers(1000, 20000, (batch, length))
    mask = (np.arange(length) < np.linspace(length, 1, batch)[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def save_feeds(folder, feeds):
    """Writes NAME.npy for each, and gives the command line's arguments for them."""
    for name, array in feeds.items():
        np.save(folder / f"{name}.npy", array)
    return [word for name in feeds for word in ("-i", f"{name}={folder / name}.npy")]
