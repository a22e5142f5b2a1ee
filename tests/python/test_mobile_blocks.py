"""The blocks of mobile networks, at sizes where their layers run as one kernel."""

import fractile
import numpy as np
import pytest
from models import assert_close, model, node, normal, run_onnxruntime

SIZE = 80  # With 96 channels, that outgrows the second-level cache of any processor.


def block(*, kernel=3, stride=1, excites=False, outputs="y"):
    """MobileNetV2's inverted residual, or with `excites` EfficientNet's, for any batch."""
    shapes = {"we": (96, 16, 1, 1), "wd": (96, 1, kernel, kernel), "wp": (16, 96, 1, 1), "ws": (96, 96, 1, 1)}
    constants = {name: normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in shapes.items()}
    constants |= {"be": normal(96), "bp": normal(16)}
    nodes = [
        node("Conv", "x we be", "e"),
        node("Relu", "e", "expanded"),
        node("Conv", "expanded wd", "d", group=96, pads=[kernel // 2] * 4, strides=[stride] * 2),
        node("HardSwish", "d", "filtered"),
    ]
    if excites:
        nodes += [
            node("GlobalAveragePool", "filtered", "mean"),
            node("Conv", "mean ws", "s"),
            node("Sigmoid", "s", "gate"),
            node("Mul", "gate filtered", "gated"),
        ]
    nodes.append(node("Conv", f"{'gated' if excites else 'filtered'} wp bp", "p"))
    nodes.append(node("Add", "p x", "y") if stride == 1 else node("Neg", "p", "y"))
    for each in nodes:
        each.name = each.output[0]
    return model(nodes, {"x": (np.float32, ["N", 16, SIZE, SIZE])}, outputs, constants)


def chains(session):
    return [step["kernel"] for step in session.explain("json")["nodes"] if step["op"] == "FusedChain"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["conv.chain"]),
        ({"kernel": 5, "stride": 2}, ["conv.chain"]),
        ({"excites": True}, ["conv.chain", "conv.gated"]),
        ({"outputs": "y expanded"}, ["conv.chain"]),
        ({"outputs": "y filtered"}, ["conv.chain"]),
        ({"outputs": "y expanded filtered"}, []),
        ({"excites": True, "outputs": "y expanded mean gated"}, ["conv.chain"]),
    ],
)
def test_block_matches_onnxruntime(options, expected):
    serialised = block(**options)
    for threads, batch in [(1, 2), (2, 1)]:
        session = fractile.Session(serialised, threads=threads)
        assert chains(session) == expected
        feeds = {"x": normal(batch, 16, SIZE, SIZE)}
        assert_close(session.run(feeds), run_onnxruntime(serialised, feeds))


def test_nan_stays_in_its_window():
    x = normal(1, 16, SIZE, SIZE)
    x[0, 3, 40, 0] = np.nan
    is_nan = np.isnan(fractile.Session(block()).run({"x": x})["y"])
    assert is_nan[0, :, 39:42, :2].all()
    assert is_nan.sum() == 16 * 3 * 2


def test_a_layer_in_a_lower_precision_leaves_the_chain():
    recipe = '{"format": "fractile-recipe", "version": 1, "default": "fp32", "nodes": {"p": "int8"}}'
    session = fractile.Session(block(), precision=recipe)
    assert chains(session) == ["conv.chain"]
    feeds = {"x": normal(1, 16, SIZE, SIZE)}
    assert_close(session.run(feeds), run_onnxruntime(block(), feeds), max_error=0.05)
