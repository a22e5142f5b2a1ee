"""Models that ONNX Runtime has optimised and saved, with their channels in blocks or last."""

import fractile
import models
import numpy as np
import onnx
import onnxruntime
import pytest
from differential.generate import random_model
from models import model, node, normal
from onnx import numpy_helper
from onnxruntime import quantization

NCHWC = "com.microsoft.nchwc."


def optimised(serialised, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    onnxruntime.InferenceSession(serialised, options, providers=["CPUExecutionProvider"])
    return (folder / "optimised.onnx").read_bytes()


def operators(serialised):
    return {f"{each.domain}.{each.op_type}" for each in onnx.load_from_string(serialised).graph.node}


def kernels(serialised):
    return sorted(each["kernel"] for each in fractile.Session(serialised).explain("json")["nodes"])


def steps(serialised):
    return [each["op"] for each in fractile.Session(serialised).explain("json")["nodes"] if each["op"] != "TransData"]


def network(width, shape=("batch", 3, "height", "width")):
    """Each kind of node that ONNX Runtime lets read blocks."""
    nodes = [
        node("Conv", "x stem bias", "a", pads=[1] * 4),
        node("HardSwish", "a", "b"),
        node("MaxPool", "b", "c", kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        node("Conv", "c depthwise", "d", group=width, pads=[1] * 4),
        node("GlobalAveragePool", "d", "mean"),
        node("Conv", "mean point", "excited"),
        node("Sigmoid", "excited", "gate"),
        node("Mul", "d gate", "e"),
        node("Conv", "e full bias", "f", pads=[1] * 4),
        node("Add", "f c", "g"),
        node("Relu", "g", "h"),
        node("BatchNormalization", "h bias bias bias variance", "i", epsilon=0.01),
        node("Gelu", "i", "j"),
        node("Concat", "j c", "k", axis=1),
        node("AveragePool", "k", "l", kernel_shape=[2, 2]),
        node("Conv", "l grouped", "m", group=2),
        node("Resize", "m - twice", "n", mode="linear"),
        node("Conv", "n head", "o"),
        node("Resize", "o - twice", "p", coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
        node("Transpose", "p", "y", perm=[0, 2, 3, 1]),
    ]
    shapes = {
        "stem": (width, 3, 3, 3),
        "bias": (width,),
        "depthwise": (width, 1, 3, 3),
        "point": (width, width, 1, 1),
        "full": (width, width, 3, 3),
        "grouped": (2 * width, width, 1, 2),
        "head": (10, 2 * width, 1, 1),
    }
    constants = {name: normal(*shape) / 4 for name, shape in shapes.items()}
    constants |= {"variance": np.full(width, 2, np.float32), "twice": np.float32([1, 1, 2, 2])}
    return model(nodes, {"x": (np.float32, list(shape))}, "y", constants)


@pytest.mark.parametrize("width", [12, 20, 24, 32])
@pytest.mark.parametrize("shape", [("batch", 3, "height", "width"), (2, 3, 9, 12)])
def test_blocked_network(width, shape, tmp_path):
    original, feeds = network(width, shape), {"x": normal(2, 3, 9, 12)}
    saved = optimised(original, tmp_path)
    assert f"{NCHWC}Conv" in operators(saved)
    models.check(saved, feeds, models.run_onnxruntime(original, feeds))


@pytest.mark.filterwarnings("ignore:.*blocks of 8 or 16")
def test_blocked_network_keeps_its_kernels(tmp_path):
    nodes = [
        node("Conv", "x w0", "a", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("Conv", "b w1", "c", pads=[1] * 4),
        node("Add", "c b", "d"),
        node("Relu", "d", "e"),
        node("GlobalAveragePool", "e", "y"),
    ]
    original = model(nodes, {"x": normal(1, 3, 20, 20)}, "y", {"w0": normal(64, 3, 3, 3), "w1": normal(64, 64, 3, 3)})
    assert kernels(optimised(original, tmp_path)) == kernels(original)


def in_blocks(w, block):
    """A filter, padded and reordered as ONNX Runtime does it."""
    inner = block if w.shape[1] >= block else 1
    w = np.pad(w, [(0, -len(w) % block), (0, -w.shape[1] % inner), (0, 0), (0, 0)])
    return w.reshape(-1, block, w.shape[1] // inner, inner, w[0, 0].size).transpose(0, 2, 4, 3, 1).reshape(w.shape)


def chain(widths, block, uneven=False, smooth=False):
    """Convolutions as a CPU with this block saves them, and as they were."""
    filters = {}
    for i in range(len(widths) - 1):
        gains = np.exp(normal(widths[i + 1], 1, 1, 1, seed=i)) if uneven else 1
        filters[f"w{i}"] = normal(widths[i + 1], widths[i], 3, 3, seed=i) * gains
        if smooth:
            filters[f"w{i}"] += normal(widths[i + 1], widths[i], 1, 1, seed=i)
    last = len(filters)
    inputs = {"t0": normal(1, widths[0], 8, 8)}
    plain = [node("Conv", f"t{i} w{i}", f"t{i + 1}") for i in range(last)]
    blocked = [node(NCHWC + "Conv", f"b{i} w{i}", f"b{i + 1}") for i in range(last)]
    first = node(NCHWC + "ReorderInput" if widths[0] >= block else "Identity", "t0", "b0")
    blocked = [first, *blocked, node(NCHWC + "ReorderOutput", f"b{last}", f"t{last}", channels=widths[-1])]
    reordered = {name: in_blocks(w, block) for name, w in filters.items()}
    return model(blocked, inputs, f"t{last}", reordered), model(plain, inputs, f"t{last}", filters), inputs


def test_filters_are_reordered_as_onnxruntime_does_it(tmp_path):
    def filters(serialised):
        return sorted(
            numpy_helper.to_array(each).tobytes() for each in onnx.load_from_string(serialised).graph.initializer
        )

    saved = filters(optimised(chain([3, 20, 32], 8)[1], tmp_path))
    assert saved in [filters(chain([3, 20, 32], block)[0]) for block in (8, 16)]


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize(
    ("widths", "uneven"),
    [
        ([8, 32], False),
        ([24, 32], False),
        ([16, 20], False),
        ([3, 24, 32], False),
        ([3, 32, 64], True),
        ([16, 16], True),
    ],
    ids=["few inputs", "padded input", "padded output", "padded inside", "only the weights tell", "one filter tells"],
)
def test_blocks_of_another_cpu(widths, uneven, block, tmp_path):
    saved, original, feeds = chain(widths, block, uneven)
    expected = models.run_onnxruntime(original, feeds)
    models.check(saved, feeds, expected)
    # A plan that narrows its weights cannot look at the filters again.
    fractile.Session(saved, precision="bf16").save(tmp_path / "model.plan")
    models.assert_close(fractile.Session(tmp_path / "model.plan").run(feeds), expected, 0.02)


def test_blocks_that_nothing_tells_are_those_of_this_cpu(tmp_path):
    _, original, feeds = chain([16, 32, 16], 8)
    with pytest.warns(UserWarning, match="blocks of 8 or 16 channels"):
        models.check(optimised(original, tmp_path), feeds, models.run_onnxruntime(original, feeds))


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.filterwarnings("error")
def test_blocks_that_the_weights_only_hint_at_are_right_or_refused(block):
    saved, original, feeds = chain([16, 32, 16], block, smooth=True)
    expected = models.run_onnxruntime(original, feeds)
    if np.allclose(models.run_onnxruntime(saved, feeds)["t2"], expected["t2"], atol=0.01):
        models.check(saved, feeds, expected)
    else:
        with pytest.raises(fractile.Error, match="its weights suggest another CPU"):
            fractile.Session(saved)


@pytest.mark.filterwarnings("ignore:.*blocks of 8 or 16")
def test_random_graphs(tmp_path):
    seen = set()
    for seed in range(150):
        original, feeds = random_model(seed)[:2]
        saved = optimised(original.SerializeToString(), tmp_path)
        seen |= operators(saved)
        models.assert_close(
            fractile.Session(saved).run(feeds[0]), models.run_onnxruntime(saved, feeds[0]), 1e-3, f"{seed}:"
        )
    assert {f"{NCHWC}Conv", "com.microsoft.FusedMatMul", "com.microsoft.FusedConv"} <= seen


REORDER = node(NCHWC + "ReorderInput", "x", "b")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node(NCHWC + "ReorderInput", "x", "y")], '"y" is in blocks of channels'),
        ([REORDER, node("Softmax", "b", "y")], '"b" is in blocks of channels'),
        ([REORDER, node("Add", "b x", "y")], '"x" is not in blocks of channels'),
        ([node(NCHWC + "GlobalMaxPool", "x", "y")], '"x" is not in blocks of channels'),
        ([REORDER, node("Reshape", "b flat", "y")], "Reshape of a tensor in blocks"),
        ([REORDER, node(NCHWC + "Conv", "b w", "y")], "neither blocks of 8 channels nor blocks of 16"),
        ([REORDER, node(NCHWC + "Conv", "b w", "y", group=0)], "does not make 0 groups"),
        ([REORDER, node(NCHWC + "Conv", "b", "y")], "input 1 is required"),
        ([REORDER, node(NCHWC + "ReorderOutput", "b", "y", channels=17)], "takes 17 channels of 16"),
        ([REORDER, node(NCHWC + "ReorderOutput", "b", "y")], '"channels" is 0'),
        ([REORDER, node(NCHWC + "Upsample", "b", "y", scales=[1, 2, 2, 2])], '"scales" must be two ones'),
    ],
)
def test_refused(nodes, message):
    with pytest.raises(fractile.Error, match=message):
        fractile.Session(
            model(nodes, {"x": normal(1, 16, 4, 4)}, "y", {"w": normal(20, 16, 1, 1), "flat": np.array([-1])})
        )


class Samples(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.samples = iter([feeds])

    def get_next(self):
        return next(self.samples, None)


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator], ids=str)
def test_quantised_network_with_channels_last(form, tmp_path):
    nodes = [
        node("Conv", "x w0", "a", pads=[1] * 4),
        node("MaxPool", "a", "b", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "b w1", "c", pads=[1] * 4),
        node("Add", "c b", "d"),
        node("Sigmoid", "d", "e"),
        node("Concat", "e b", "f", axis=1),
        node("Conv", "f w2", "g"),
        node("GlobalAveragePool", "g", "y"),
    ]
    feeds = {"x": normal(1, 3, 12, 12)}
    constants = {"w0": normal(16, 3, 3, 3) / 5, "w1": normal(16, 16, 3, 3) / 12, "w2": normal(8, 32, 1, 1)}
    (tmp_path / "float.onnx").write_bytes(model(nodes, feeds, {"y": (np.float32, [1, 8, 1, 1])}, constants))
    settings = {"quant_format": form, "activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "codes.onnx", Samples(feeds), **settings)
    saved = optimised((tmp_path / "codes.onnx").read_bytes(), tmp_path)
    assert {"com.microsoft.QLinearConv", "com.microsoft.NhwcMaxPool"} <= operators(saved)
    models.check(saved, feeds, max_error=0.01)
    assert "Transpose" not in steps(saved)


def test_transposes_cancel_across_operators_of_any_order():
    nodes = [
        node("Transpose", "x", "a", perm=[0, 2, 3, 1]),
        node("Mul", "a gains", "b"),
        node("Split", "b", "c d", axis=-1, num_outputs=2),
        node("Concat", "d c", "e", axis=3),
        node("Pad", "e pads", "f"),
        node("Slice", "f one five one", "g"),
        node("Resize", "g - scales", "h", mode="linear"),
        node("ReduceMax", "h one", "i"),
        node("Transpose", "i", "y", perm=[0, 3, 1, 2]),
    ]
    constants = {"gains": normal(4), "pads": np.array([0, 1, 0, 0, 0, 0, 2, 1]), "scales": np.float32([1, 2, 3, 1])}
    constants |= {"one": np.array([1]), "five": np.array([5])}
    serialised = model(nodes, {"x": (np.float32, ["n", 4, "h", "w"])}, "y", constants)
    models.check(serialised, {"x": normal(2, 4, 5, 3)})
    assert steps(serialised) == ["Mul", "Split", "Concat", "Pad", "Slice", "Resize", "ReduceMax"]


def test_transposes_stay_around_a_resize_that_needs_them():
    nodes = [
        node("Transpose", "x", "a", perm=[0, 3, 1, 2]),
        node("Resize", "a - scales", "b"),
        node("Transpose", "b", "y", perm=[0, 2, 3, 1]),
    ]
    assert "reference" not in kernels(
        model(nodes, {"x": normal(1, 9, 9, 3)}, "y", {"scales": np.float32([1, 1, 2, 2])})
    )
