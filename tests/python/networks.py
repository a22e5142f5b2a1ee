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


def normalising_stack(gain=300.0):
    """Three dense layers with RMS normalisation. In float16, "layer1/square" overflows and x / Inf hides it."""
    nodes, constants, x = [], {}, "x"
    for layer in range(3):
        steps = [
            ("MatMul", "dense", f"{x} w{layer}"),
            ("Mul", "square", "@dense @dense"),
            ("ReduceMean", "mean", "@square axes"),
            ("Sqrt", "root", "@mean"),
            ("Div", "scale", "@dense @root"),
            ("Cos", "act", "@scale"),
        ]
        prefix = f"layer{layer}/"
        for op, name, inputs in steps:
            nodes.append(node(op, inputs.replace("@", f"t{layer}."), f"t{layer}.{name}", name=prefix + name))
        constants[f"w{layer}"] = normal(48, 48, seed=layer) / 7 * (gain if layer == 1 else 1)
        x = f"t{layer}.act"
    nodes.append(node("Add", f"{x} x", "y", name="skip"))
    declared = (np.float32, ["batch", 48])
    return model(nodes, {"x": declared}, {"y": declared}, constants | {"axes": np.array([1])})


def masked_softmax():
    """Keys past `length` are masked with the lowest float, which float16 cannot hold."""
    nodes = [
        node("Less", "positions length", "seen", name="seen"),
        node("Where", "seen zero lowest", "mask", name="mask"),
        node("Add", "x mask", "scores", name="add"),
        node("Softmax", "scores", "y", name="softmax"),
    ]
    constants = {"positions": np.arange(8), "zero": np.float32(0), "lowest": np.finfo(np.float32).min}
    return model(nodes, {"x": (np.float32, [3, 8]), "length": (np.int64, [])}, {"y": (np.float32, [3, 8])}, constants)
