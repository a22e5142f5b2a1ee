"""Statically quantised networks stay in 8 bits, and keep each rounding that they state."""

from types import SimpleNamespace

import fractile
import numpy as np
import pytest
from models import assert_close, check, model, node, normal, run_onnxruntime
from onnxruntime import quantization


def kernels(serialised):
    steps = fractile.Session(serialised).explain("json")["nodes"]
    return [step["kernel"].rpartition(":")[2] for step in steps]


def computing(serialised):
    """The kernels that do more than rename or reorder codes."""
    return [name for name in kernels(serialised) if name not in ("codes", "view", "TransData", "Relabel", "at bind")]


class Qdq:
    """Builds a network whose scales are powers of two, or thrice that, so that its float arithmetic is exact."""

    def __init__(self, dtype):
        self.dtype, self.nodes, self.constants, self.feeds = dtype, [], {}, {}
        self.random = np.random.default_rng(0)

    def constant(self, value, dtype=np.float32):
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(value, dtype)
        return name

    def op(self, op, *inputs, **attributes):
        self.nodes.append(node(op, " ".join(inputs), name := f"t{len(self.nodes)}", **attributes))
        return name

    def coding(self, scale, zero):
        return self.constant(scale), self.constant(zero + np.iinfo(self.dtype).min, self.dtype)

    def input(self, *shape, scale=1 / 16):
        self.feeds[name := f"x{len(self.feeds)}"] = self.random.integers(0, 256, shape, np.uint8).view(self.dtype)
        return self.op("DequantizeLinear", name, *self.coding(scale, 101))

    def rounded(self, x, scale=1 / 8, zero=77):
        coding = self.coding(scale, zero)
        return self.op("DequantizeLinear", self.op("QuantizeLinear", x, *coding), *coding)

    def conv(self, x, *shape, **attributes):
        codes = self.constant(self.random.integers(-128, 128, shape), np.int8)
        w = self.op("DequantizeLinear", codes, self.constant(2.0 ** self.random.integers(-11, -8, shape[0])), axis=0)
        bias = self.constant(self.random.integers(-64, 64, shape[0]) / 32)
        return self.op("Conv", x, w, bias, pads=[side // 2 for side in shape[2:]] * 2, **attributes)

    def check(self, y, expected_kernels, scale=1 / 8):
        y = self.op("QuantizeLinear", y, *self.coding(scale, 77))
        batched = {name: (x.dtype, ["batch", *x.shape[1:]]) for name, x in self.feeds.items()}
        for inputs in (self.feeds, batched):
            serialised = model(self.nodes, inputs, y, self.constants)
            check(serialised, self.feeds)
            assert computing(serialised) == expected_kernels


@pytest.fixture(params=[np.uint8, np.int8])
def net(request):
    return Qdq(request.param)


def test_a_chain_of_element_wise_operators_is_one_table(net):
    x = net.input(2, 5, 7, 9)
    silu = net.rounded(net.op("Mul", x, net.rounded(net.op("Sigmoid", x), 1 / 256, 0)))
    net.check(net.op("Sub", net.constant(3), net.op("LeakyRelu", silu, alpha=0.25)), ["codes.lookup"])


def test_a_chain_that_changes_no_code_is_dropped(net):
    net.check(
        net.op("Relu", net.rounded(net.conv(net.input(1, 20, 5, 5), 20, 20, 1, 1), 1 / 8, 77)),
        ["conv.integer", "codes.lookup"],
    )
    net.check(net.rounded(net.conv(net.input(1, 20, 5, 5), 20, 20, 1, 1)), ["conv.integer"])


@pytest.mark.parametrize("rounds_first", [False, True])
@pytest.mark.parametrize(
    ("shape", "groups"), [((24, 24, 3, 3), 1), ((24, 24, 1, 1), 1), ((24, 1, 3, 3), 24), ((24, 4, 3, 3), 6)]
)
def test_a_residual_joins_its_convolution(net, shape, groups, rounds_first):
    """The residual is also the convolution's input, which its output must not overwrite."""
    x = net.rounded(net.conv(net.input(2, 3, 23, 21), 24, 3, 3, 3))
    y = net.conv(x, *shape, group=groups)
    y = net.op("Add", x, net.rounded(y, 3 / 16) if rounds_first else y)
    y = net.rounded(net.op("Clip", y, net.constant(-2), net.constant(6)), 3 / 32)
    net.check(net.conv(y, 8, 24, 1, 1), ["conv.integer"] * 3)


def test_squeeze_and_excite(net):
    x = net.rounded(net.conv(net.input(2, 40, 8, 4), 40, 1, 5, 5, group=40))
    gate = net.rounded(net.conv(net.rounded(net.op("GlobalAveragePool", x), 1 / 32), 40, 40, 1, 1))
    y = net.op("Mul", net.rounded(net.op("HardSigmoid", gate, alpha=0.25), 1 / 256, 0), x)
    net.check(y, ["conv.integer", "codes.average", "conv.integer", "codes.lookup", "codes.arithmetic"])


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul"])
@pytest.mark.parametrize("shape", [(2, 6, 5, 7), (2, 6, 1, 1), (2, 1, 5, 7), (6, 1, 1), (7,), (1, 6, 5, 7)])
def test_arithmetic_on_codes(net, op, shape):
    x = net.input(2, 6, 5, 7)
    other = net.input(*shape, scale=1 / 64) if shape[0] == 2 else net.constant(net.random.integers(-99, 99, shape) / 64)
    net.check(net.op(op, x, other), ["codes.arithmetic"], scale=3 / 32)


def test_joining_and_choosing_need_no_floats(net):
    x = net.rounded(net.conv(net.input(1, 3, 8, 8), 16, 3, 3, 3))
    small = net.rounded(net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    large = net.op("Resize", small, "-", net.constant([1, 1, 2, 2]), mode="nearest")
    both = net.op("Concat", net.rounded(large, 1 / 4), net.conv(x, 8, 16, 1, 1), x, axis=1)
    padded = net.op("Pad", net.rounded(both), net.constant([0, 0, 1, 0, 0, 0, 0, 2], np.int64))
    y = net.op("QuantizeLinear", net.op("Transpose", padded, perm=[0, 2, 3, 1]), *net.coding(1 / 8, 77))
    serialised = model(net.nodes, net.feeds, y, net.constants)
    check(serialised, net.feeds)
    assert not {"quantize", "dequantize"} & set(kernels(serialised))


@pytest.mark.parametrize("count_include_pad", [0, 1])
def test_an_average_pool_of_codes(net, count_include_pad):
    x = net.rounded(net.conv(net.input(1, 3, 14, 14), 70, 3, 3, 3))
    y = net.op("AveragePool", x, kernel_shape=[2, 2], pads=[1, 0, 0, 1], count_include_pad=count_include_pad)
    net.check(net.conv(net.rounded(y), 8, 70, 1, 1), ["conv.integer", "codes.average", "conv.integer"])


def test_products_of_two_activations(net):
    query, key, value = (net.input(2, 3, 70, 48, scale=1 / 64) for _ in range(3))
    scores = net.rounded(net.op("MatMul", query, net.op("Transpose", key, perm=[0, 1, 3, 2])), 1 / 2)
    net.check(net.op("MatMul", scores, value), ["gemm.integer"] * 2, scale=8)


def mobile_network():
    nodes = [
        node("Conv", "x w0 b0", "stem", pads=[1] * 4, strides=[2, 2]),
        node("Clip", "stem low high", "a"),
        node("Conv", "a w1", "wide"),
        node("Sigmoid", "wide", "sigmoid"),
        node("Mul", "wide sigmoid", "silu"),
        node("Conv", "silu w2", "deep", pads=[1] * 4, group=48),
        node("GlobalAveragePool", "deep", "mean"),
        node("Conv", "mean w3", "excited"),
        node("Sigmoid", "excited", "gate"),
        node("Mul", "deep gate", "gated"),
        node("Conv", "gated w4", "narrow"),
        node("Add", "narrow a", "sum"),
        node("Concat", "sum silu", "y", axis=1),
    ]
    shapes = {"w0": (16, 3, 3, 3), "b0": (16,), "w1": (48, 16, 1, 1), "w2": (48, 1, 3, 3), "w3": (48, 48, 1, 1)}
    constants = {name: normal(*shape) / 4 for name, shape in (shapes | {"w4": (16, 48, 1, 1)}).items()}
    bounds = {"low": np.float32(0), "high": np.float32(6)}
    return model(nodes, {"x": (np.float32, ["batch", 3, 32, 32])}, {"y": (np.float32, None)}, constants | bounds)


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_what_the_static_quantiser_writes_stays_in_8_bits(tmp_path, form, activations):
    feeds = {"x": normal(2, 3, 32, 32)}
    batches = iter([feeds])
    plain, quantised = tmp_path / "plain.onnx", tmp_path / "quantised.onnx"
    plain.write_bytes(mobile_network())
    kinds = {"quant_format": quantization.QuantFormat[form], "activation_type": quantization.QuantType[activations]}
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    quantization.quantize_static(plain, quantised, reader, per_channel=True, reduce_range=True, **kinds)
    assert_close(fractile.Session(quantised).run(feeds), run_onnxruntime(quantised, feeds), 0.01)
    steps = kernels(quantised)
    assert (steps.count("quantize"), steps.count("conv.integer"), steps.count("dequantize")) == (1, 5, 1)
