"""Convolution, pooling, products, normalisation, recurrence, resampling and attention, beyond the ONNX suite."""

import itertools

import numpy as np
import pytest
from node_cases import Case, fixed, float_source, ints

floats = float_source(seed=1)

NOTHING = np.zeros(0, np.float32)


def image(*spatial):
    return floats(2, 4, *(spatial or (7, 6)))


def scales(*values):
    return fixed(np.array(values, np.float32))


def recurrent(op, directions=1, steps=5, batch=3, lengths=None, peepholes=False, **attributes):
    rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * 6
    weights = [floats(directions, rows, 4), floats(directions, rows, 6), floats(directions, 2 * rows)]
    inputs = [floats(steps, batch, 4), *(fixed(w / 3) for w in weights), lengths, floats(directions, batch, 6)]
    if op == "LSTM":
        inputs += [floats(directions, batch, 6), fixed(floats(directions, 18)) if peepholes else None]
    return Case(op, inputs, outputs=3 if op == "LSTM" else 2, hidden_size=6, **attributes)


def regions(*rows):
    return np.array(rows, np.float32)


BOXES = regions([0.5, 1, 4.2, 5], [-3, -2, 2, 9], [2, 2, 2.1, 2.3], [20, 20, 30, 30])
CHANNEL = [fixed(floats(4)), fixed(floats(4) + 3)]
STATISTICS = [*CHANNEL, fixed(floats(4)), fixed(np.abs(floats(4)) + 0.5)]
HEADS = [floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6)]

# One of each operator, which is run in several dtypes and on an empty batch too.
LAYERS = [
    Case("Conv", [image(), fixed(floats(6, 2, 3, 2)), fixed(floats(6))], group=2, pads=[1, 0, 2, 1], strides=[2, 1]),
    Case("ConvTranspose", [image(), fixed(floats(4, 3, 2, 3))], group=2, strides=[2, 3], output_padding=[1, 0]),
    Case("MaxPool", [image()], outputs=2, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    Case("AveragePool", [image()], kernel_shape=[3, 3], pads=[1, 2, 0, 1], count_include_pad=1),
    Case(
        "AveragePool",
        [image(8, 8)],
        kernel_shape=[3, 3],
        dilations=[2, 2],
        strides=[2, 2],
        ceil_mode=1,
        count_include_pad=1,
    ),
    Case("LpPool", [image()], kernel_shape=[2, 2], p=3),
    Case("GlobalAveragePool", [image()]),
    Case("GlobalMaxPool", [image(9)]),
    Case("GlobalLpPool", [image()], p=1, opset=18),
    Case("MatMul", [floats(2, 1, 3, 5), fixed(floats(4, 5, 2))]),
    Case("Gemm", [floats(2, 5), fixed(floats(4, 5)), fixed(floats(4))], transB=1, alpha=0.5, beta=-2.0),
    Case("BatchNormalization", [image(), *STATISTICS]),
    Case("InstanceNormalization", [image(), *CHANNEL]),
    Case("GroupNormalization", [image(), *CHANNEL], num_groups=2),
    Case("LayerNormalization", [floats(2, 3, 4), *CHANNEL]),
    Case("RMSNormalization", [floats(2, 3, 4), CHANNEL[0]]),
    Case("LpNormalization", [image()], axis=1, p=1),
    Case("MeanVarianceNormalization", [image()], axes=[2, 3]),
    Case("LRN", [image()], size=3, alpha=0.1),
    Case("Resize", [image(), None, None, fixed(ints(9, 4))], axes=[2, 3], mode="linear"),
    Case("GridSample", [image(), floats(2, 3, 5, 2)]),
    Case("Attention", HEADS, is_causal=1),
    Case("RotaryEmbedding", [HEADS[0], floats(2, 3, 4), floats(2, 3, 4)]),
]

OLD_OPSETS = [
    Case("Conv", [image(9), fixed(floats(3, 4, 2))], auto_pad="SAME_LOWER", strides=[2], opset=7),
    Case("ConvTranspose", [image(), fixed(floats(4, 2, 3, 3))], strides=[2, 2], output_shape=[14, 12], opset=7),
    Case("ConvTranspose", [image(), fixed(floats(4, 2, 3, 3))], strides=[2, 2], auto_pad="SAME_UPPER", opset=10),
    Case("MaxPool", [image()], kernel_shape=[2, 3], auto_pad="SAME_UPPER", opset=7),
    Case("MaxPool", [image()], outputs=2, kernel_shape=[2, 3], storage_order=1, opset=8),
    Case("AveragePool", [image(5, 4, 3)], kernel_shape=[2, 2, 2], auto_pad="SAME_LOWER", opset=7),
    Case("LpPool", [image()], kernel_shape=[3, 2], pads=[1, 1, 1, 0], opset=7),
    Case("BatchNormalization", [image(), *STATISTICS], spatial=1, opset=7),
    Case("BatchNormalization", [image(), *[np.abs(floats(4, 7, 6))] * 4], spatial=0, opset=7),
    Case("BatchNormalization", [floats(3, 4), *STATISTICS], opset=9),
    Case("Gemm", [floats(5, 2), floats(5, 4), floats(2, 1)], transA=1, opset=7),
    Case("MeanVarianceNormalization", [image()], opset=9),
    Case("GridSample", [image(), floats(2, 3, 5, 2)], mode="bicubic", opset=16),
    Case("RoiAlign", [image(), BOXES, ints(1, 0, 1, 0)], output_height=2, output_width=3, opset=10),
    *(
        Case(op, [image()], opset=11, **axis)
        for op in ("Softmax", "LogSoftmax", "Hardmax")
        for axis in ({}, {"axis": 2})
    ),
    *(recurrent(op, opset=7) for op in ("RNN", "GRU", "LSTM")),
    *(
        case
        for mode in ("nearest", "linear")
        for case in (
            Case("Upsample", [image()], scales=[1.0, 1.0, 2.0, 1.5], mode=mode, opset=7),
            Case("Upsample", [image(), scales(1, 1, 1.7, 3)], mode=mode, opset=9),
            Case("Resize", [image(), scales(1, 1, 0.6, 2.5)], mode=mode, opset=10),
            Case("Resize", [image(), fixed(NOTHING), fixed(NOTHING), ints(2, 4, 3, 11)], mode=mode, opset=11),
        )
    ),
]

RULES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
RESAMPLING = [
    *(
        Case("Resize", [image(), None, *size], mode=mode, coordinate_transformation_mode=rule)
        for mode in ("nearest", "linear", "cubic")
        for rule in RULES
        for size in ([scales(1, 1, 2, 0.5)], [scales(1, 1, 0.8, 1.7)], [None, ints(2, 4, 12, 5)])
    ),
    *(
        Case("Resize", [image(), None, scales(1, 1, 3, 2)], nearest_mode=rounding, coordinate_transformation_mode=rule)
        for rounding in ("floor", "ceil", "round_prefer_ceil")
        for rule in ("half_pixel", "asymmetric")
    ),
    Case("Resize", [image(4, 3, 5), None, np.array([1, 1, 2, 1.5, 0.5], np.float32)], mode="linear"),
    Case("Resize", [image(16, 12), None, scales(1, 1, 0.25, 0.5)], mode="linear", antialias=1),
    Case("Resize", [image(), None, scales(1, 1, 2, 2)], mode="cubic", exclude_outside=1, cubic_coeff_a=-0.5),
    Case("Resize", [np.arange(24, dtype=np.int32).reshape(1, 2, 3, 4), None, scales(1, 1, 2, 0.5)]),
    *(
        Case("GridSample", [image(), floats(2, 4, 5, 2)], mode=mode, padding_mode=padding, align_corners=align)
        for mode, padding, align in itertools.product(
            ("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)
        )
    ),
    Case("GridSample", [image(3, 4, 5), floats(2, 2, 3, 4, 3)]),
    Case("AffineGrid", [floats(2, 2, 3), ints(2, 3, 4, 5)], align_corners=1),
    Case("AffineGrid", [floats(2, 3, 4), ints(2, 3, 4, 5, 2)]),
    Case(
        "DeformConv",
        [image(), fixed(floats(4, 2, 2, 2)), floats(2, 16, 6, 5), CHANNEL[0], floats(2, 8, 6, 5)],
        group=2,
        offset_group=2,
    ),
]

DETECTION = [
    *(
        Case(
            "RoiAlign",
            [image(), BOXES, ints(1, 0, 1, 0)],
            output_height=3,
            output_width=2,
            mode=mode,
            sampling_ratio=ratio,
            spatial_scale=0.8,
            opset=16,
        )
        for mode in ("avg", "max")
        for ratio in (0, 2)
    ),
    Case("RoiAlign", [image(), BOXES[:0], ints()], opset=16),
    Case("MaxRoiPool", [image(), np.c_[regions(1, 0, 1, 0), BOXES]], pooled_shape=[2, 3], opset=18),
    *(
        Case(
            "NonMaxSuppression",
            [np.abs(floats(2, count, 4)), floats(2, 3, count), ints(most), regions(0.3), regions(-0.5)],
            center_point_box=centered,
        )
        for count, most, centered in [(40, 100, 0), (40, 4, 1), (40, 0, 0), (0, 3, 0)]
    ),
]

RECURRENT = [
    *(
        recurrent(op, 1 + (direction == "bidirectional"), lengths=lengths, direction=direction)
        for op in ("RNN", "GRU", "LSTM")
        for direction in ("forward", "reverse", "bidirectional")
        for lengths in (None, np.array([5, 2, 1], np.int32))
    ),
    recurrent("RNN", activations=["Relu"], clip=0.7),
    recurrent("GRU", linear_before_reset=1),
    recurrent("GRU", activations=["HardSigmoid", "LeakyRelu"], activation_alpha=[0.3, 0.1], activation_beta=[0.4]),
    recurrent("LSTM", peepholes=True),
    recurrent("LSTM", input_forget=1),
    recurrent("LSTM", lengths=np.array([0, 5, 3], np.int32)),
]

PACKED = [floats(2, 3, 32), floats(2, 5, 16), floats(2, 5, 12)]
ATTENTION = [
    Case("Attention", [*HEADS, floats(3, 5)], scale=0.2),
    Case("Attention", [*HEADS, floats(2, 1, 3, 5) > -1]),
    Case("Attention", HEADS, softcap=1.5),
    Case("Attention", PACKED, q_num_heads=4, kv_num_heads=2),
    Case("Attention", [*HEADS, floats(3, 9), floats(2, 2, 4, 8), floats(2, 2, 4, 6)], outputs=4),
    Case("Attention", [floats(1, 6, 70, 32), floats(1, 2, 70, 32), floats(1, 2, 70, 32)], is_causal=1),
    Case(
        "RotaryEmbedding",
        [PACKED[0], fixed(floats(9, 2)), fixed(floats(9, 2)), ints([0, 1, 2], [8, 3, 3])],
        num_heads=4,
        rotary_embedding_dim=4,
        interleaved=1,
    ),
]


@pytest.mark.parametrize("case", LAYERS + OLD_OPSETS + RESAMPLING + DETECTION + RECURRENT + ATTENTION, ids=str)
def test_agrees_with_onnxruntime(case):
    case.check()


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
@pytest.mark.parametrize("case", [*LAYERS, recurrent("LSTM"), recurrent("GRU")], ids=str)
def test_other_floats(case, dtype):
    case.check_in(dtype)


@pytest.mark.parametrize("case", LAYERS, ids=str)
def test_empty_batch(case):
    case.check_empty_batch()


@pytest.mark.parametrize("case", [case for case in LAYERS + ATTENTION if case.op == "Attention"][:3], ids=str)
def test_attention_runs_as_one_kernel(case):
    assert "FusedAttention" in case.explain()


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (Case("MatMul", [floats(3, 0), floats(0, 2)]), np.zeros((3, 2))),
        # The one window has a tap on each side of the one element.
        (Case("MaxPool", [floats(1, 1, 1)], kernel_shape=[2], dilations=[2], pads=[1, 1]), [[[-np.inf]]]),
        (Case("AveragePool", [floats(1, 1, 1)], kernel_shape=[2], dilations=[2], pads=[1, 1]), [[[np.nan]]]),
        (Case("GlobalMaxPool", [floats(1, 2, 0)]), np.full((1, 2, 1), -np.inf)),
        (Case("Gemm", [floats(3, 0), fixed(floats(0, 2)), scales(1, 2)]), np.tile([1, 2], (3, 1))),
        (Case("Conv", [floats(1, 0, 3), fixed(floats(2, 0, 1)), scales(1, 2)]), [[[1, 1, 1], [2, 2, 2]]]),
        (Case("Conv", [floats(1, 1, 0), fixed(floats(1, 1, 1)), scales(5)], pads=[1, 1]), [[[5, 5]]]),
        (Case("Attention", [HEADS[0], floats(2, 2, 0, 8), floats(2, 2, 0, 6)]), np.zeros((2, 4, 3, 6))),
        (Case("Attention", [floats(2, 4, 0, 8), *HEADS[1:]]), np.zeros((2, 4, 0, 6))),
        (Case("Attention", [*HEADS, np.zeros((3, 5), bool)]), np.zeros((2, 4, 3, 6))),
        (recurrent("GRU", steps=0), np.zeros((0, 1, 3, 6))),
        (recurrent("LSTM", batch=0), np.zeros((5, 1, 0, 6))),
    ],
    ids=lambda value: str(value) if isinstance(value, Case) else "",
)
def test_sums_of_nothing(case, expected):
    for outputs in case.results():
        np.testing.assert_array_equal(outputs[0], np.asarray(expected, np.float32), strict=True)


FILTER = fixed(floats(6, 4, 3, 3))
BAD = [
    (Case("Conv", [image(), fixed(floats(6, 3, 3, 3))]), "take 3 channels"),
    (Case("Conv", [image(), FILTER, floats(5)]), "the bias's length"),
    (Case("Conv", [image(), FILTER], group=0), "group"),
    (Case("Conv", [image(), FILTER], strides=[0, 1]), "strides"),
    (Case("Conv", [image(), FILTER], pads=[1, 1]), "pads"),
    (Case("Conv", [image(), FILTER], pads=[2**62] * 4), "limit"),
    (Case("Conv", [image(), FILTER], dilations=[5, 5]), "does not fit"),
    (Case("Conv", [image(), FILTER], kernel_shape=[2, 2]), "kernel_shape"),
    (Case("Conv", [image(), FILTER], auto_pad="SAME"), "auto_pad"),
    (Case("Conv", [floats(7, 6), FILTER]), "axes"),
    (Case("ConvTranspose", [image(), FILTER]), "channels"),
    (Case("ConvTranspose", [image(), fixed(floats(4, 1, 1, 1))], pads=[9] * 4), "negative"),
    (Case("DeformConv", [image(), FILTER, floats(2, 18, 4, 4)]), "must have shape"),
    (Case("MaxPool", [image()]), "kernel_shape"),
    (Case("MaxPool", [image()], kernel_shape=[-1, 2]), "kernel_shape"),
    (Case("AveragePool", [image()], kernel_shape=[2]), "axes"),
    (Case("MaxUnpool", [floats(1, 1, 2), ints([[0, 4]])], kernel_shape=[2], strides=[2]), "out of range"),
    (Case("MatMul", [floats(2, 3), fixed(floats(4, 2))]), "inner dimensions"),
    (Case("MatMul", [floats(2, 2, 3), floats(3, 3, 2)]), "broadcast"),
    (Case("Gemm", [floats(2, 3), fixed(floats(3, 4)), floats(3)]), "broadcast"),
    (Case("BatchNormalization", [floats(2, 5, 3), *STATISTICS]), "channels|broadcast"),
    (Case("LayerNormalization", [image(), *CHANNEL]), "broadcast"),
    (Case("LayerNormalization", [image(4), *CHANNEL], axis=3), "axis 3"),
    (Case("GroupNormalization", [image(), *CHANNEL], num_groups=3), "3 groups|cannot take the shape"),
    (Case("LRN", [image()], size=0), "size"),
    (Case("Resize", [image()]), "scales and sizes"),
    (Case("Resize", [image(), None, regions(1, 1, -2, 2)]), "positive"),
    (Case("Resize", [image(), None, regions(1, 1, np.nan, 2)]), "positive"),
    (Case("Resize", [image(), None, regions(1, 1, 1e30, 2)]), "too large"),
    (Case("Resize", [image(), None, regions(2, 2)]), "4 elements"),
    (Case("Resize", [image(), None, None, ints(2, 4, -1, 3)]), "negative"),
    (Case("Resize", [image(), None, scales(1, 1, 2, 2)], mode="area"), "mode"),
    (Case("Resize", [image(0, 3), None, None, ints(2, 4, 3, 3)]), "empty"),
    (Case("GridSample", [image(), floats(2, 3, 3, 3)]), "coordinates"),
    (Case("AffineGrid", [floats(2, 2, 3), ints(3, 1, 4, 4)]), "theta"),
    (Case("RoiAlign", [image(), BOXES, ints(0, 1, 2, 0)]), "batch index 2"),
    (Case("RoiAlign", [image(), BOXES * np.inf, ints(0, 1, 1, 0)]), "edge"),
    (Case("MaxRoiPool", [image(), BOXES], pooled_shape=[2, 2]), "5 columns"),
    (Case("NonMaxSuppression", [floats(1, 5, 4), floats(1, 2, 6), ints(3)]), "boxes must be"),
    (recurrent("LSTM", lengths=np.array([5, 6, 1], np.int32)), "length 6"),
    (recurrent("GRU", lengths=np.array([5, 1], np.int32)), "must have shape"),
    (recurrent("GRU", direction="bidirectional"), "must have shape"),
    (recurrent("RNN", activations=["Cosine"]), "Cosine"),
    (Case("Attention", [HEADS[0], floats(2, 3, 5, 8), floats(2, 3, 5, 8)]), "cannot share|cannot take the shape"),
    (Case("Attention", [HEADS[0], HEADS[1], floats(2, 2, 4, 8)]), "differ"),
    (Case("Attention", [*HEADS, floats(4, 5)]), "broadcast"),
    (Case("Attention", [*(x[:1] for x in HEADS), floats(2, 1, 3, 5)]), "broadcast|cannot take the shape"),
    (Case("Attention", PACKED), "number of heads"),
    (Case("Attention", HEADS, outputs=4, qk_matmul_output_mode=4), "qk_matmul_output_mode"),
    (
        Case("RotaryEmbedding", [HEADS[0], fixed(floats(9, 4)), fixed(floats(9, 4)), ints([0, 1, 9], [0, 1, 2])]),
        "out of range",
    ),
    (Case("RotaryEmbedding", [HEADS[0], fixed(floats(2, 3, 5)), fixed(floats(2, 3, 5))]), "rotated width|broadcast"),
]


@pytest.mark.parametrize(("case", "message"), BAD, ids=str)
def test_refuses(case, message):
    case.check_refused(message)


def volume_upsamplings():
    generator = np.random.default_rng(4)
    for _ in range(24):
        strides = generator.integers(1, 4, 3)
        kernel = strides + generator.integers(0, 3, 3)
        group = int(generator.choice([1, 2]))
        inputs = [image(3, 4, 5), fixed(floats(4, 3, *kernel)), fixed(floats(3 * group))]
        pads, more = generator.integers(0, 2, 6).tolist(), generator.integers(0, strides).tolist()
        yield Case("ConvTranspose", inputs, strides=strides.tolist(), group=group, pads=pads, output_padding=more)


VOLUME_UPSAMPLINGS = list(volume_upsamplings())


@pytest.mark.parametrize("case", VOLUME_UPSAMPLINGS, ids=str)
def test_a_transposed_convolution_of_volumes_has_a_fast_form(case):
    case.check()
    assert any(kernel.startswith("simd:conv") for kernel in case.kernels())


@pytest.mark.parametrize("multiplier", [2, 3])
def test_a_channel_multiplier_runs_as_a_depthwise_convolution(multiplier):
    inputs = [floats(2, 32, 14, 15), fixed(floats(32 * multiplier, 1, 7, 7)), fixed(floats(32 * multiplier))]
    case = Case("Conv", inputs, group=32, strides=[1, 2], pads=[3, 3, 3, 3])
    case.check()
    assert "simd:conv.depthwise" in case.kernels()


def test_a_float16_lstm_has_the_fast_kernel():
    assert "generic:reference" not in recurrent("LSTM").cast(np.float32, np.float16).kernels()
