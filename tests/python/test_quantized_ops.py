"""The quantised operators, in the forms that the ONNX suite leaves out."""

import itertools

import fractile
import ml_dtypes
import models
import numpy as np
import pytest
from node_cases import Case, fixed, float_source, quantised_sources
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

floats = float_source(seed=2)
generator = np.random.default_rng(2)
u8, i8 = np.uint8, np.int8
codes, weights, scales = quantised_sources(generator)


def number(value, dtype=np.float32):
    return fixed(np.array(value, dtype))


def reference(case):
    return ReferenceEvaluator(case.model()).run(None, case.feeds())


def conversions():
    granularities = [
        ((), {}),
        ((1,), {}),
        ((3,), {"axis": 0}),
        ((300,), {}),
        ((5,), {"axis": -1}),
        ((2, 300, 5), {"axis": 0, "block_size": 2}),
        ((3, 10, 5), {"axis": 1, "block_size": 32}),
        ((3, 300, 2), {"axis": 2, "block_size": 4}),
    ]
    for dtype, (shape, attributes) in itertools.product([u8, i8, np.uint16, np.int16], granularities):
        parameters = [scales(*shape), fixed(codes(dtype, *shape))]
        yield Case("QuantizeLinear", [floats(3, 300, 5) * 2, *parameters], **attributes)
        yield Case("DequantizeLinear", [codes(dtype, 3, 300, 5), *parameters], **attributes)
    for shape in [(), (0, 3), (7,)]:
        yield Case("QuantizeLinear", [floats(*shape), scales()], opset=10)
        yield Case("DequantizeLinear", [codes(i8, *shape), scales()], opset=10)
    yield Case("QuantizeLinear", [np.arange(-9, 9, dtype=np.float32) / 4, number(0.5), number(3, i8)])
    yield Case("QuantizeLinear", [np.float32([np.inf, -np.inf, 1e30, -1e30]), scales(), number(3, i8)])
    yield Case("DequantizeLinear", [codes(np.int16, 9).astype(np.int32), scales()], opset=13)
    yield Case("com.microsoft.QuantizeLinear", [floats(4, 3), scales(), number(7, np.uint16)], opset=13)
    yield Case("com.microsoft.DequantizeLinear", [codes(np.int16, 4, 3), scales(3), codes(np.int16, 3)], axis=1)
    for x in [floats(40, 33), abs(floats(9)), -abs(floats(9)), np.zeros(4, np.float32), floats()]:
        yield Case("DynamicQuantizeLinear", [np.asarray(x)], outputs=3)


def products():
    shapes = [((5, 70), (70, 9)), ((2, 3, 5, 7), (7, 4)), ((2, 1, 5, 7), (3, 7, 4)), ((7,), (7, 4)), ((0, 7), (7, 4))]
    for (a_type, b_type), (a_shape, b_shape) in itertools.product([(u8, u8), (u8, i8), (i8, i8)], shapes):
        a, b, a_zero = codes(a_type, *a_shape), weights(b_type, *b_shape), codes(a_type)
        yield Case("MatMulInteger", [a, b])
        for columns in [(), b_shape[-1:]] if len(b_shape) == 2 else [()]:
            b_zero = weights(b_type, *columns) if columns else number(3, b_type)
            yield Case("MatMulInteger", [a, b, a_zero, b_zero])
            y = [number(0.2), number(60, a_type)]
            yield Case("QLinearMatMul", [a, scales(), a_zero, b, scales(*columns), b_zero, *y], opset=10)
    windows = [
        ((2, 4, 9, 8), (6, 4, 3, 3), {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
        ((1, 4, 9, 8), (6, 2, 3, 2), {"group": 2, "dilations": [2, 1]}),
        ((1, 5, 11), (5, 1, 4), {"group": 5, "auto_pad": "SAME_LOWER"}),
        ((1, 2, 4, 4, 4), (3, 2, 2, 2, 2), {}),
    ]
    for x_shape, w_shape, attributes in windows:
        x, x_zero, filters = codes(u8, *x_shape), codes(u8), w_shape[0]
        yield Case("ConvInteger", [x, weights(u8, *w_shape), x_zero, number(9, u8)], **attributes)
        bias = fixed(codes(np.int16, filters).astype(np.int32) // 8)
        w = [weights(i8, *w_shape), scales(filters), fixed(np.zeros(filters, i8))]
        yield Case("QLinearConv", [x, scales(), x_zero, *w, number(0.2), number(99, u8), bias], **attributes)


@pytest.mark.parametrize("case", [*conversions(), *products()], ids=str)
def test_matches_onnxruntime(case):
    case.check(max_error=0)


@pytest.mark.parametrize(
    "dtype",
    ["int4", "uint4", "int2", "uint2", "float4_e2m1fn", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"],
)
def test_narrow_codes_in_blocks(dtype):
    parameters = [scales(4, 3) * 20, fixed(np.zeros((4, 3), getattr(ml_dtypes, dtype)))]
    quantize = Case("QuantizeLinear", [floats(4, 21), *parameters], opset=25, block_size=8)
    quantize.check(reference(quantize), max_error=0)
    dequantize = Case("DequantizeLinear", [fixed(reference(quantize)[0]), *parameters], opset=25, block_size=8)
    dequantize.check(reference(dequantize), max_error=0)


def test_division_in_the_precision_asked_for():
    inputs = [floats(500) * 300, scales(), number(0, np.int16)]
    case = Case("QuantizeLinear", [inputs[0] / 4, *inputs[1:]], precision=TensorProto.FLOAT16)
    case.check(reference(case))


@pytest.mark.parametrize(("a_shape", "zero_shape"), [((4, 4), (4,)), ((2, 3, 4), (2, 3, 1))])
def test_zero_point_for_each_row(a_shape, zero_shape):
    a, b, zero = codes(u8, *a_shape), codes(i8, 4, 4), codes(u8, *zero_shape)
    expected = (a.astype(np.int32) - zero.reshape(*a_shape[:-1], 1)) @ b
    Case("MatMulInteger", [a, b, zero]).check([expected])


def test_zero_points_for_each_matrix():
    a, b, a_zero, b_zero = codes(i8, 2, 1, 3, 5), codes(u8, 3, 5, 4), codes(i8, 2, 1, 3, 1), codes(u8, 3, 1, 4)
    expected = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    Case("MatMulInteger", [a, b, a_zero, b_zero]).check([expected])


def n_bits(bits=4, block_size=16, k=40, n=6, zero_points=None, groups=None, bias=False, rows=(2, 3), **attributes):
    blocks = -(-k // block_size)
    zeros = {None: None, "packed": fixed(codes(u8, n, -(-blocks * bits // 8))), "float": fixed(floats(n, blocks) + 8)}
    inputs = [floats(*rows, k), fixed(codes(u8, n, blocks, block_size * bits // 8)), scales(n, blocks)]
    inputs += [zeros[zero_points], groups, fixed(floats(n)) if bias else None]
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block_size} | attributes
    return Case("com.microsoft.MatMulNBits", inputs, **attributes)


@pytest.mark.parametrize(
    "case",
    [
        *(
            n_bits(bits, block_size, k, zero_points=zero_points)
            for bits in (2, 4, 8)
            for block_size, k in [(16, 48), (32, 70), (128, 128)]
            for zero_points in (None, "packed")
        ),
        n_bits(zero_points="float", k=48),
        n_bits(bias=True, rows=(1,)),
        n_bits(rows=(0,)),
        n_bits(k=512, n=96, block_size=32),
        n_bits(k=48, groups=fixed(generator.permutation(48).astype(np.int32) // 16)),
    ],
    ids=str,
)
def test_matmul_n_bits(case):
    case.check()


def bnb4(quant_type, k, n, block_size):
    inputs = [floats(2, 3, k), fixed(codes(u8, -(-n * k // 2))), scales(-(-n * k // block_size))]
    return Case("com.microsoft.MatMulBnb4", inputs, K=k, N=n, block_size=block_size, quant_type=quant_type)


@pytest.mark.parametrize("quant_type", [0, 1], ids=["FP4", "NF4"])
@pytest.mark.parametrize(("k", "n", "block_size"), [(37, 5, 16), (256, 96, 64)])
def test_matmul_bnb4(quant_type, k, n, block_size):
    bnb4(quant_type, k, n, block_size).check()


def test_matmul_bnb4_without_transposing():
    """ONNX Runtime's results for this form do not follow its own definition, so it only dequantises the weights."""
    case = bnb4(1, 37, 5, 16)
    case.inputs[0] = np.eye(37, dtype=np.float32)
    (transposed,) = case.expected()
    case.inputs[0] = floats(2, 3, 5)
    case.attributes |= {"transB": 0, "training_mode": 1}
    case.check([case.inputs[0] @ transposed.T])


def test_matmul_bnb4_refuses_what_does_not_fit():
    bnb4(2, 32, 4, 16).check_refused("quant_type")
    case = bnb4(1, 32, 4, 16)
    case.attributes["N"] = 5
    case.check_refused("elements")


def test_matmul_n_bits_takes_the_zero_point_of_each_columns_group():
    """ONNX Runtime takes 8 here, whatever the zero points are."""
    groups = np.arange(48, dtype=np.int32) % 3
    inputs = [np.eye(48, dtype=np.float32), np.zeros((1, 3, 8), u8), np.float32([1, 10, 100]), u8([0x21, 0x03]), groups]
    Case("com.microsoft.MatMulNBits", inputs, K=48, N=1, block_size=16).check(
        [np.float32([-1, -20, -300])[groups, None]]
    )


def test_matmul_n_bits_in_float16():
    n_bits(bias=True).check_in(np.float16)


GGUF_BLOCKS = {
    **{"q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22), "q5_1": (32, 24)},
    **{"q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110), "q4_k": (256, 144)},
    **{"q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292), "iq4_nl": (32, 18), "iq4_xs": (256, 136)},
    **{"tq1_0": (256, 54), "tq2_0": (256, 66), "mxfp4": (32, 17), "nvfp4": (64, 36)},
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Random bytes hold scales that are NaN or overflow.
@pytest.mark.parametrize("name", GGUF_BLOCKS)
def test_gguf_blocks(name):
    elements, size = GGUF_BLOCKS[name]
    case = Case("DequantizePacked", [codes(u8, 12 * size)], opset=29, format=f"gguf:{name}", shape=[6, 2 * elements])
    for (actual,) in case.results():
        np.testing.assert_allclose(actual, reference(case)[0], rtol=0, atol=np.finfo(np.float32).tiny * 12)


@pytest.mark.parametrize("word", [TensorProto.UINT8, TensorProto.UINT32])
@pytest.mark.parametrize("attributes", [{"bits": 3}, {"radix": 3, "group_size": 5}, {"radix": 7, "group_size": 22}])
def test_pack_and_unpack(word, attributes):
    x = codes(u8, 2, 47, 3) % attributes.get("radix", 8)
    pack = Case("Pack", [x], opset=29, axis=1, output_type=word, **attributes)
    pack.check(reference(pack))
    Case("Unpack", [*reference(pack), np.array(47)], opset=29, axis=1, **attributes).check([x])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("QuantizeLinear", [floats(2, 3), scales(4)]), "input 1 must have shape"),
        (Case("QuantizeLinear", [floats(2, 3), scales(3)], axis=2), "axis 2 is out of range"),
        (Case("QuantizeLinear", [floats(2, 3), scales(3), codes(u8, 2)]), "input 2 must have 3 elements"),
        (Case("QuantizeLinear", [floats(2, 8), scales(2, 3)], block_size=4), "input 1 must have shape"),
        (Case("QuantizeLinear", [floats(2), scales()], block_size=-1), "block_size"),
        (Case("QuantizeLinear", [floats(2), scales(), codes(u8)], output_dtype=TensorProto.INT8), "must be int8"),
        (Case("DequantizeLinear", [floats(2), scales()]), "float32 is not a quantised type"),
        (Case("MatMulInteger", [codes(u8, 2, 3), codes(u8, 3, 4), codes(u8, 3)]), "does not broadcast"),
        (Case("MatMulInteger", [codes(np.int16, 2, 3), codes(u8, 3, 4)]), "8-bit"),
        (Case("ConvInteger", [codes(u8, 1, 2, 3), codes(u8, 4, 2, 1), None, codes(u8, 3)]), "input 3 must have shape"),
        (n_bits(K=400), "the weights must be 1200 elements"),
        (n_bits(N=-1), "negative"),
        (n_bits(bits=3), "3 bits"),
        (n_bits(block_size=24), "power of two"),
        (n_bits(groups=np.full(40, 3, np.int32)), "block 3 is out of range"),
        (Case("DequantizePacked", [codes(u8, 17)], opset=29, format="gguf:q4_0", shape=[32]), "must have shape"),
        (Case("DequantizePacked", [codes(u8, 66)], opset=29, format="gguf:iq2_xxs", shape=[256]), "not supported"),
        (Case("Pack", [np.array([8], u8)], opset=29, bits=3), "code 8 is not below 8"),
        (Case("Pack", [codes(u8, 2)], opset=29, radix=256, group_size=8), "overflow"),
        (Case("Unpack", [codes(u8, 2), np.array(9)], opset=29, bits=3), "words"),
    ],
    ids=str,
)
def test_refuses(case, message):
    case.check_refused(message)


@pytest.mark.parametrize("dtype", [u8, i8])
def test_a_max_pool_of_codes_has_the_fast_kernel(dtype):
    case = Case("MaxPool", [codes(dtype, 2, 19, 9, 8)], kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    case.check()
    assert "simd:pool" in case.kernels()


@pytest.mark.parametrize("name", GGUF_BLOCKS)
def test_gguf_weights_stay_codes(name):
    elements, size = GGUF_BLOCKS[name]
    packed = codes(u8, 40 * size) & 0xB7  # Clears the top bit of each scale's exponent, so that none overflows.
    attributes = {"format": f"gguf:{name}", "shape": [20, 2 * elements]}
    (weights,) = reference(Case("DequantizePacked", [packed], opset=29, **attributes))
    nodes = [models.node("DequantizePacked", "packed", "w", **attributes), models.node("Gemm", "x w", "y", transB=1)]
    x = floats(3, 2 * elements)
    serialised = models.model(nodes, {"x": x}, "y", {"packed": packed}, opset=29)
    models.check(serialised, {"x": x}, {"y": (x @ weights.T.astype(float)).astype(np.float32)})
    assert "gemm.nbits" in fractile.Session(serialised).explain()
