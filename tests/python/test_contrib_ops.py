"""The operators that only ONNX Runtime defines, and that converters and model builders write."""

import itertools

import ml_dtypes
import models
import numpy as np
import onnx
import onnxruntime
import pytest
from node_cases import Case, fixed, float_source, ints, quantised_sources
from test_microsoft_ops import attention, int32, microsoft

floats = float_source(seed=7)
codes, code_weights, scales = quantised_sources(np.random.default_rng(7))

IMAGE = floats(2, 3, 6, 7)
BOXES = np.float32([[0, 0, 1, 1], [0.1, 0.2, 0.7, 0.9], [0.9, 0.8, 0.1, 0.3], [-0.4, 0.5, 0.6, 1.3], [np.nan, 0, 1, 1]])


def crop_and_resize(size=(4, 5), images=(0, 1, 1, 0, 1), boxes=BOXES, **settings):
    return microsoft("CropAndResize", [IMAGE, boxes, int32(*images), fixed(int32(*size))], **settings)


EXPERIMENTAL = [
    Case("Affine", [IMAGE], opset=8, alpha=2.0, beta=-0.5),
    Case("Affine", [IMAGE], opset=8),
    Case("Scale", [IMAGE], opset=8, scale=3.0),
    Case("ScaledTanh", [IMAGE], opset=8, alpha=1.7, beta=0.6),
    Case("ParametricSoftplus", [IMAGE * 50], opset=8, alpha=0.2, beta=5.0),
    Case("ImageScaler", [IMAGE], opset=8, scale=0.5, bias=[1.0, 2.0, 3.0]),
    Case("Crop", [IMAGE], opset=8, border=[1, 2, 3, 0]),
    Case("Crop", [IMAGE], opset=8, border=[2, 1, 0, 0], scale=[4, 3]),
    Case("DynamicSlice", [IMAGE, ints(1, -5), ints(9, -1), ints(2, 3)], opset=9),
    Case("DynamicSlice", [IMAGE, int32(1), int32(2)], opset=9),
    *(
        Case("MeanVarianceNormalization", [IMAGE], opset=8, across_channels=across, normalize_variance=variance)
        for across, variance in itertools.product((0, 1), (0, 1))
    ),
]
TENSORS = [
    crop_and_resize(extrapolation_value=-2.0),
    crop_and_resize(mode="nearest"),
    crop_and_resize((1, 1)),
    crop_and_resize((11, 13), mode="nearest"),
    microsoft("CropAndResize", [IMAGE, BOXES[:2], int32(1, 0), int32(3, 2)]),
    *(
        microsoft("CDist", [floats(9, 5).astype(dtype), fixed(floats(20, 5).astype(dtype))], metric=metric)
        for metric, dtype in itertools.product(("euclidean", "sqeuclidean"), (np.float32, np.float64))
    ),
    microsoft("Inverse", [floats(2, 3, 5, 5).astype(np.float64)]),
    microsoft("Inverse", [np.float32([[0, 0, 2], [3, 0, 0], [1, 4, 0]])]),
    microsoft("ExpandDims", [IMAGE, np.array(-2, np.int32)]),
    microsoft("GatherND", [IMAGE, int32([1, 2], [0, 1])]),
    microsoft("Pad", [IMAGE, ints([0, 0, 1, 2, 0, 1, -1, 0]), np.float32([5])]),
    microsoft("Pad", [IMAGE, ints(0, 0, 1, 2, 0, 0, 2, 0)], mode="reflect"),
    microsoft("Range", [np.array(2, np.int32), np.array(7, np.int32)]),
    microsoft("Range", [np.float32([2]), np.float32([-1]), np.float32([-0.5])]),
    microsoft("Trilu", [IMAGE, np.array(1)], upper=0),
    microsoft("Unique", [np.float32([2, 1, 1, 3, 4, 3])], outputs=3),
    microsoft("MatMulInteger16", [codes(np.int16, 2, 3, 4) // 2, codes(np.int16, 4, 5) // 2]),
    microsoft("UnfoldTensor", [IMAGE], dim=2, size=3, step=2),
    microsoft("UnfoldTensor", [IMAGE], size=7),
    microsoft("DynamicTimeWarping", [floats(1, 6, 15)]),
    microsoft("DynamicTimeWarping", [np.round(floats(9, 7))]),
    microsoft("NGramRepeatBlock", [ints([1, 2, 3, 1, 2], [4, 4, 0, 4, 4]), floats(2, 6)], ngram_size=3),
    microsoft(
        "ConvTransposeWithDynamicPads", [IMAGE, fixed(floats(3, 4, 3, 3)), ints(1, 0, 2, 1), floats(4)], strides=[2, 2]
    ),
    *(
        microsoft("FusedGemm", [floats(3, 4), floats(4, 5), floats(5)], activation=name, activation_alpha=1.5, **more)
        for name, more in [
            ("Selu", {"activation_gamma": 0.7}),
            ("ScaledTanh", {"activation_beta": 0.7}),
            ("ParametricSoftplus", {"activation_beta": 0.7}),
        ]
    ),
]


def embedding_of_codes(dtype, segments):
    tables = [fixed(codes(dtype, *shape)) for shape in [(30, 16), (8, 16), (2, 16), (16,), (16,)]]
    groups = [tables, [scales() for _ in tables], [fixed(codes(dtype)) for _ in tables]]
    if not segments:
        groups = [[*group[:2], None, *group[3:]] for group in groups]
    ids, mask = int32([3, 29, 0, 7], [1, 2, 2, 9]), int32([1, 1, 1, 1], [1, 1, 0, 0])
    inputs = [ids, ids % 2 if segments else None, *groups[0], mask, *groups[1], *groups[2]]
    return microsoft("QEmbedLayerNormalization", inputs, outputs=2, epsilon=1e-5)


def conv_of_codes(*image, **settings):
    zero, unit = fixed(np.array(120, np.uint8)), fixed(np.array(0.5, np.float32))
    weights = code_weights(np.int8, 6, 4 // settings.get("group", 1), *[3] * (len(image) - 2))
    inputs = [codes(np.uint8, *image), scales(), zero, weights, scales(6), fixed(np.zeros(6, np.int8)), unit, zero]
    return microsoft("QLinearConv", [*inputs, fixed(int32(*range(6)) * 50)], **settings)


QUANTISED = [
    embedding_of_codes(np.uint8, segments=True),
    embedding_of_codes(np.int8, segments=False),
    conv_of_codes(2, 5, 6, 4, channels_last=1, pads=[1, 0, 1, 2]),
    conv_of_codes(2, 9, 4, channels_last=1, group=2, strides=[2]),
    conv_of_codes(1, 4, 5, 5),
    microsoft("NhwcMaxPool", [codes(np.uint8, 2, 7, 6, 5)], kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1),
    microsoft("NhwcMaxPool", [codes(np.int8, 2, 7, 5)], kernel_shape=[3], pads=[1, 1]),
    *(
        microsoft(
            "GatherBlockQuantized",
            [fixed(floats(6, 32).astype(ml_dtypes.float8_e4m3fn)), ints([5, 0], [-1, 2]), scales(*shape)],
            block_size=block,
        )
        for shape, block in [((6, 2), 16), ((6, 1), 0), ((1, 1), 0)]
    ),
]


def linear_attention(queries, keys, values, **settings):
    inputs = [floats(2, 3, queries * 4), floats(2, 3, keys * 4) / 3, floats(2, 3, values * 5), floats(2, values, 4, 5)]
    gates = [-abs(floats(2, 3, values)), abs(floats(2, 3, values)) / 2]
    return microsoft("LinearAttention", inputs + gates, outputs=2, q_num_heads=queries, kv_num_heads=values, **settings)


def delta_net(tokens=(2, 3), packed=False, decay=(4,), bias=None, **settings):
    qkv = [floats(*tokens, 2, 6), floats(*tokens, 2, 6), floats(*tokens, 4, 5)]
    if packed:
        qkv = [np.concatenate([x.reshape(*tokens, -1) for x in qkv], -1), None, None]
    gates = [-abs(floats(*tokens, *decay)), abs(floats(*tokens, 4)) / 2, floats(2, 4, 5, 6)]
    rates = [fixed(floats(4)), fixed(floats(*bias))] if bias else []
    return microsoft("GatedDeltaNet", [*qkv, None, *gates, *rates], outputs=2, **{"qk_l2_norm": 1} | settings)


def multimodal_rotary(*shape, pairs=6, **settings):
    positions = np.random.default_rng(0).integers(0, 9, (3, 2, 5))
    return microsoft(
        "MRotaryEmbedding", [floats(*shape), positions, *[fixed(floats(9, pairs)) for _ in "cs"]], **settings
    )


def decoder_step(mask=None, beams=None, **settings):
    inputs = [*(floats(4, 1, 16) for _ in "qkv"), mask, None, floats(4, 2, 6, 8), floats(4, 2, 6, 8), int32(3)]
    inputs += [None, None] if beams is None else [int32(2), beams]
    settings |= {"num_heads": 2, "past_present_share_buffer": 1, "outputs": 3}
    return microsoft("DecoderMaskedMultiHeadAttention", [*inputs, fixed(floats(48))], **settings)


LANGUAGE = [
    microsoft("GatedAdd", [floats(2, 3, 8), floats(2, 3, 8), floats(2, 3, 1)]),
    microsoft("GatedRMSNorm", [floats(2, 3, 12), fixed(floats(4)), floats(2, 3, 12)]),
    microsoft("GatedRMSNorm", [floats(3, 4), fixed(floats(4)), floats(3, 4)], activation="sigmoid", epsilon=0.1),
    microsoft("LinearAttentionGate", [floats(2, 3, 4), floats(4), floats(4), floats(2, 3, 4)], outputs=2),
    linear_attention(2, 2, 2),
    linear_attention(4, 2, 2, scale=0.3),
    linear_attention(2, 2, 4),
    linear_attention(4, 1, 2),
    delta_net(),
    delta_net(qk_l2_norm=0, scale=0.5, beta_activation="sigmoid"),
    delta_net(tokens=(6,), bias=(4,), gate_activation="qwen"),
    delta_net(packed=True, decay=(4, 6), bias=(24,), gate_activation="kda", gate_lower_bound=-2.0),
    delta_net(tokens=(6,), packed=True, decay=(4, 6), bias=(4,), gate_activation="softplus"),
    microsoft(
        "CausalConvWithState",
        [floats(2, 6, 5), fixed(floats(6, 1, 4)), floats(6), floats(2, 6, 3)],
        outputs=2,
        activation="silu",
    ),
    microsoft(
        "CausalConvWithState",
        [floats(2, 5, 2, 3), fixed(floats(6, 1, 3)), None, floats(2, 4, 2, 3)],
        outputs=2,
        channels_last=1,
        dilation=2,
    ),
    multimodal_rotary(2, 5, 24, mrope_section=[1, 2, 3], scale=0.5, num_heads=2),
    multimodal_rotary(2, 3, 5, 12, mrope_section=[3, 2, 1], mrope_layout=1, interleaved=1),
    multimodal_rotary(2, 5, 32, mrope_section=[4, 1, 1], mrope_layout=1, num_heads=2, rotary_embedding_dim=12),
    microsoft(
        "RotaryEmbedding", [floats(1, 5, 8), ints([0, 1, 2, 0, 1]), floats(3, 2), floats(3, 2)], is_packed_batching=1
    ),
    microsoft("RotaryEmbedding", [floats(1, 5, 8), ints(1), floats(6, 2), floats(6, 2)], scale=2.0),
    attention(mask=int32(5, 3, 0, 5, 8, 0, 5, 8)),
    decoder_step(),
    decoder_step(mask=int32(*[[0, 1, 1, 1]] * 4)),
    decoder_step(beams=int32(*[[[1, 0, 1, 0, 0, 0], [1, 1, 0, 0, 0, 0]]] * 2)),
    microsoft(
        "DecoderMaskedMultiHeadAttention", [floats(2, 1, 16), floats(2, 2, 7, 8), floats(2, 2, 7, 8)], num_heads=2
    ),
]
CASES = [*EXPERIMENTAL, *TENSORS, *QUANTISED, *LANGUAGE]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case):
    case.check()


@pytest.mark.parametrize("case", [LANGUAGE[1], LANGUAGE[3].with_inputs(np.asarray), TENSORS[10]], ids=str)
def test_float16(case):
    halves = case.with_inputs(lambda x: x.astype(np.float16) if x.ndim > 1 or "Norm" in case.op else x)
    halves.check(max_error=2e-3)


def test_scores_of_cross_attention():
    inputs = [floats(2, 1, 16), floats(2, 2, 7, 8), floats(2, 2, 7, 8)]
    step = microsoft("DecoderMaskedMultiHeadAttention", inputs, outputs=[0, 3], num_heads=2, output_qk=1)
    # ONNX Runtime cannot infer the type of the scores.
    typed = onnx.load_from_string(step.model())
    typed.graph.output[1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    models.check(typed.SerializeToString(), step.feeds())


def run_on_shared_caches(case):
    """ONNX Runtime runs SparseAttention only on caches that it can update in place."""
    session = onnxruntime.InferenceSession(case.model(), providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(x.copy()) for name, x in case.feeds().items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", values["x3"])
    binding.bind_ortvalue_output("y2", values["x4"])
    session.run_with_iobinding(binding)
    return [y.copy() for y in binding.copy_outputs_to_cpu()]


@pytest.mark.parametrize(("tokens", "lengths"), [(40, int32(40, 40)), (1, int32(50, 35))])
def test_sparse_attention(tokens, lengths):
    starts = fixed(int32([0, 1, 3, 5, 8], [0, 1, 2, 5, 7]))
    columns = fixed(int32([0, 0, 1, 1, 2, 1, 2, 3], [0, 1, 0, 1, 2, 0, 3, -1]))
    is_held = np.arange(64)[:, None] < lengths.reshape(2, 1, 1, 1) - tokens
    tensors = [floats(2, tokens, width) for width in (64, 32, 32)] + [floats(2, 2, 64, 16) * is_held for _ in "kv"]
    angles = [floats(64, 8), floats(64, 8)]

    def case(rows):
        inputs = [*(x[rows] for x in tensors), starts, columns, int32(max(lengths[rows])), lengths[rows], *angles]
        return microsoft(
            "SparseAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, sparse_block_size=16, do_rotary=1
        )

    # In a batch, ONNX Runtime gives a shorter sample another result than it gives alone.
    alone = zip(*(run_on_shared_caches(case([row])) for row in (0, 1)), strict=True)
    case([0, 1]).check([np.concatenate(parts) for parts in alone])


def test_no_boxes():
    crop_and_resize(images=(), boxes=BOXES[:0]).check([np.zeros((0, 3, 4, 5), np.float32)])


def test_a_row_is_at_no_distance_from_itself():
    rows = floats(50, 7) * 100
    for (distances,) in microsoft("CDist", [rows, rows], metric="euclidean").results():
        assert (np.diag(distances) < 0.5).all()


# ONNX Runtime has no kernel for the rest on an x86 CPU, so the standard operators that they stand for give the results.
def standard(op, *inputs, **attributes):
    return Case(op, list(inputs), opset=21, **attributes).expected()[0]


def last(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


def test_convolutions_with_channels_last():
    w, b, z = floats(4, 3, 3, 2), floats(4), floats(2, 4, 4, 6)
    y = standard("Conv", IMAGE, w, b)
    microsoft("NhwcConv", [last(IMAGE), fixed(last(w)), b]).check([last(y)])
    microsoft("NhwcFusedConv", [last(IMAGE), fixed(w), b, last(z)], activation="Relu").check(
        [last(np.maximum(y + z, 0))]
    )


def test_group_norms():
    x, gamma, beta, bias, skip = floats(2, 6, 3, 4), floats(6), floats(6), floats(6), floats(2, 6)
    y = standard("GroupNormalization", x, gamma, beta, num_groups=2)
    microsoft("GroupNorm", [x, gamma, beta], groups=2, activation=0, channels_last=0).check([y])
    microsoft("GroupNorm", [last(x), gamma, beta], groups=2, activation=1).check([last(y / (1 + np.exp(-y)))])
    total = x + (skip + bias)[..., None, None]
    expected = [last(standard("GroupNormalization", total, gamma, beta, num_groups=3)), last(total)]
    for each in (skip, skip[:, None, None]):
        microsoft("SkipGroupNorm", [last(x), gamma, beta, each, bias], outputs=2, groups=3, activation=0).check(
            expected
        )


def test_biased_layers():
    x, bias, skip, w = floats(2, 3, 8), floats(8), floats(2, 3, 8), floats(8, 8)
    microsoft("BiasAdd", [x, bias, skip]).check([x + bias + skip])
    left, right = np.split(x + bias, 2, -1)
    microsoft("BiasSplitGelu", [x, bias]).check([left * standard("Gelu", right)])
    microsoft("GemmFastGelu", [x, fixed(w), bias]).check([standard("Gelu", x @ w + bias, approximate="tanh")])


@pytest.mark.parametrize("bidirectional", [0, 1])
def test_relative_position_bias(bidirectional):
    table, length = floats(32, 3), 140
    ahead = np.arange(length) - np.arange(length)[:, None]
    distance = abs(ahead) if bidirectional else np.maximum(-ahead, 0)
    near = 8 if bidirectional else 16
    # Integers decide the bucket: distance >= near * (128 / near) ** (step / near).
    edges = [next(d for d in range(999) if d**near * near**step >= near**near * 128**step) for step in range(1, near)]
    buckets = np.where(distance < near, distance, near + np.searchsorted(edges, distance, "right"))
    expected = table[buckets + bidirectional * 16 * (ahead > 0)].transpose(2, 0, 1)[None]
    inputs = [fixed(table.T.reshape(32, 3)), np.array(length), np.array(length)]
    microsoft("RelativePositionBias", inputs, max_distance=128, is_bidirectional=bidirectional).check([expected])


def test_copies_between_devices():
    nodes = [models.node("MemcpyFromHost", "x", "a"), models.node("MemcpyToHost", "a", "y")]
    models.check(models.model(nodes, {"x": IMAGE}, "y"), {"x": IMAGE}, {"y": IMAGE})


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("ImageScaler", [IMAGE], opset=8, bias=[1.0, 2.0]), "bias|broadcast"),
        (Case("ScaledTanh", [IMAGE], opset=8, alpha=1.0), '"beta" is missing'),
        (Case("Crop", [IMAGE], opset=8, border=[1, 2]), "4 values"),
        (Case("Crop", [IMAGE], opset=8, border=[0, 4, 0, 3]), "negative|split"),
        (Case("Crop", [IMAGE], opset=8, border=[5, 0, 0, 0], scale=[2, 3]), "negative|split"),
        (crop_and_resize(images=(0, 1, 2, 0, 0)), "image 2, but there are 2"),
        (crop_and_resize(images=(0, 1)), "boxes and their images"),
        (crop_and_resize((0, 2)), "must be positive"),
        (crop_and_resize(mode="cubic"), "bilinear, nearest"),
        (microsoft("CDist", [floats(2, 3), floats(2, 3)], metric="cosine"), "sqeuclidean, euclidean"),
        (microsoft("CDist", [floats(2, 3), floats(2, 4)]), "differ"),
        (microsoft("Inverse", [floats(2, 3)]), "square"),
        (microsoft("UnfoldTensor", [IMAGE], size=8), "index 7"),
        (microsoft("UnfoldTensor", [IMAGE], size=2, step=0), "positive"),
        (microsoft("DynamicTimeWarping", [floats(2, 3, 4)]), "one matrix"),
        (microsoft("NGramRepeatBlock", [ints([9, 9]), floats(1, 6)], ngram_size=1), "token 9"),
        (multimodal_rotary(2, 5, 24, mrope_section=[1, 2, 2]), "add up to 6"),
        (linear_attention(3, 2, 2), "do not fit"),
        (linear_attention(2, 2, 2, state_window=2), "state_window"),
        (delta_net(gate_activation="softplus"), "a_log and dt_bias"),
        (microsoft("GatedRMSNorm", [floats(3, 10), floats(4), floats(3, 10)]), "cannot take the shape"),
    ],
    ids=str,
)
def test_refused(case, message):
    case.check_refused(message)
