"""The operators that ONNX Runtime's quantisers write, against ONNX Runtime."""

import fractile
import ml_dtypes
import numpy as np
import pytest
from models import assert_close, normal, run_onnxruntime
from networks import residual_network
from node_cases import Case, fixed, float_source, ints, quantised_sources
from onnxruntime import quantization

floats = float_source(seed=3)
generator = np.random.default_rng(3)
u8, i8 = np.uint8, np.int8
codes, weights, scales = quantised_sources(generator)


def zeros(*shape):
    return fixed(np.zeros(shape, i8))


def mapping(dtype, scale=0.0317):
    return [fixed(np.array(scale, np.float32)), fixed(np.array(120 if dtype is u8 else -7, dtype))]


def operand(dtype, *shape):
    return [codes(dtype, *shape), *mapping(dtype, generator.uniform(0.01, 0.03))]


def case(op, inputs, **attributes):
    return Case(f"com.microsoft.{op}", inputs, **attributes)


def softmax(dtype, version):
    made = case("QLinearSoftmax", [*operand(dtype, 2, 3, 4), *mapping(dtype, 1 / 256)], axis=1)
    made.attributes["opset"] = version
    return made


def giving_codes(dtype):
    image = operand(dtype, 2, 3, 7, 6)
    for op in ("QLinearAdd", "QLinearMul"):
        yield case(op, [*image, *operand(dtype, 3, 1, 6), *mapping(dtype)])
    yield case("QLinearSigmoid", [*image, *mapping(dtype, 0.008)])
    yield case("QLinearLeakyRelu", [*image, *mapping(dtype)], alpha=0.3)
    yield from (softmax(dtype, version) for version in (11, 13))
    for channels_last in (0, 1):
        pooled = [*image, *mapping(dtype, 0.0113)]
        yield case("QLinearGlobalAveragePool", pooled, channels_last=channels_last)
        yield case("QLinearAveragePool", pooled, kernel_shape=[3, 2], pads=[1, 0, 1, 1], channels_last=channels_last)
    yield case("QLinearConcat", [*mapping(dtype), *image, *operand(dtype, 2, 5, 7, 6)], axis=1)
    yield case("QLinearWhere", [floats(7, 6) > 0, *image, *operand(dtype, 6), *mapping(dtype)])
    bias = fixed(codes(np.int16, 5).astype(np.int32))
    product = [*operand(dtype, 3, 8), weights(i8, 5, 8), scales(5), zeros(5), bias]
    yield case("QGemm", [*product, *mapping(dtype, 0.2)], transB=1, alpha=0.5)


GIVING_CODES = [*giving_codes(u8), *giving_codes(i8)]


@pytest.mark.parametrize("each", GIVING_CODES, ids=str)
def test_codes_agree_but_for_a_rare_rounding(each):
    (expected,) = each.expected()
    assert len(np.unique(expected)) > 2
    for (got,) in each.results():
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        distances = abs(got.astype(int) - expected)
        assert distances.max() <= 1
        assert distances.mean() <= 0.05


def test_an_absent_zero_point_is_zero():
    x, scale = codes(i8, 9), mapping(i8)[0]
    spelt_out = case("QLinearAdd", [x, scale, zeros(), x, scale, zeros(), scale, zeros()])
    case("QLinearAdd", [x, scale, None, x, scale, None, scale]).check(spelt_out.expected())


def giving_floats():
    yield case("QGemm", [*operand(u8, 8, 3), weights(i8, 8, 5), scales(), zeros()], transA=1)
    yield case("DynamicQuantizeMatMul", [floats(2, 3, 8), weights(i8, 8, 5), scales(5), zeros(5), fixed(floats(5))])
    x, scale, zero_point = operand(u8, 2, 3, 8)
    yield case("MatMulIntegerToFloat", [x, weights(i8, 8, 5), scale, scales(5), zero_point, zeros(5), fixed(floats(5))])
    layer = [
        x,
        weights(i8, 8, 24),
        fixed(floats(24)),
        scale,
        scales(24),
        ints(3, 2).astype(np.int32),
        zero_point,
        zeros(24),
    ]
    yield case("QAttention", layer, num_heads=2)
    picked = ints(4, 0, -1, 2).reshape(2, 2)
    for bits in (2, 4, 8):
        table = [fixed(codes(u8, 5, 48 * bits // 8)), picked, scales(5, 3)]
        for zero_points in (None, fixed(codes(u8, 5, -(-3 * bits // 8)))):
            yield case("GatherBlockQuantized", [*table, zero_points], bits=bits, block_size=16)
    for dtype in (ml_dtypes.int4, ml_dtypes.uint4):
        table = [fixed(codes(dtype, 6, 40)), picked, scales(6, 3), fixed(codes(dtype, 6, 3))]
        for axis in (0, 1):
            yield case("GatherBlockQuantized", table, block_size=16, gather_axis=axis)
        table = [fixed(codes(dtype, 40, 6)), picked, scales(3, 6)]
        yield case("GatherBlockQuantized", table, block_size=16, gather_axis=1, quantize_axis=0)


GIVING_FLOATS = list(giving_floats())


@pytest.mark.parametrize("each", GIVING_FLOATS, ids=str)
def test_floats_agree(each):
    each.check()


@pytest.mark.parametrize("per_unit", [False, True])
def test_a_quantised_lstm_is_the_lstm_of_its_weights(per_unit):
    shape = (2, 24) if per_unit else (2,)
    w, r, w_scale, r_scale = weights(i8, 2, 4, 24), weights(i8, 2, 6, 24), scales(*shape) / 2, scales(*shape) / 2
    x, bias = floats(5, 3, 4), fixed(floats(2, 48))
    attributes = {"outputs": 3, "hidden_size": 6, "direction": "bidirectional"}
    rest = [None] * 4 + [w_scale, zeros(*shape), r_scale, zeros(*shape)]
    quantised = case("DynamicQuantizeLSTM", [x, w, r, bias, *rest], **attributes)
    plain = [a.swapaxes(1, 2) * scale.reshape(2, -1, 1) for a, scale in ((w, w_scale), (r, r_scale))]
    quantised.check(Case("LSTM", [x, *plain, bias], **attributes).expected())
    quantised.check(max_error=0.02)  # ONNX Runtime also rounds the states to 8 bits.


def test_runs_what_the_static_quantiser_writes(tmp_path):
    feeds = {"x": normal(1, 3, 12, 12)}
    batches = iter([feeds])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    plain, quantised = tmp_path / "plain.onnx", tmp_path / "quantised.onnx"
    plain.write_bytes(residual_network())
    kinds = {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(plain, quantised, Reader(), reduce_range=True, **kinds)
    assert b"QLinearAdd" in quantised.read_bytes()
    assert_close(fractile.Session(quantised).run(feeds), run_onnxruntime(quantised, feeds), 0.01)


@pytest.mark.parametrize(
    ("each", "message"),
    [
        (case("QLinearAdd", operand(u8, 2)), "input 3 is missing"),
        (case("QLinearConcat", [*mapping(u8), *operand(u8, 2), codes(u8, 2)], axis=0), "input 6 is missing"),
        (case("DynamicQuantizeLSTM", [floats(1, 1, 2), weights(i8, 1, 2, 4), weights(i8, 1, 1, 4)]), "is missing"),
        (case("GatherBlockQuantized", [fixed(codes(u8, 2, 8)), ints(0), scales(2, 1)], bits=3), "expected 2, 4 or 8"),
        (case("GatherBlockQuantized", [fixed(codes(u8, 2, 8)), ints(2), scales(2, 1)]), "out of range"),
    ],
    ids=str,
)
def test_refuses(each, message):
    each.check_refused(message)
