"""The layers that ONNX Runtime's optimisers write. Only ONNX Runtime defines what they compute."""

import itertools

import numpy as np
import pytest
from node_cases import Case, fixed, float_source, ints

floats = float_source(seed=1)


def microsoft(op, inputs, **settings):
    return Case(f"com.microsoft.{op}", inputs, **settings)


def int32(*values):
    return np.array(values, np.int32)


def weights(*shape):
    return fixed(floats(*shape) / 4)


TOKENS = floats(2, 5, 16)
PADDING = int32([1, 1, 1, 1, 1], [1, 1, 1, 0, 0])
GAMMA, BETA, BIAS = (fixed(floats(16) + offset) for offset in (1, 2, 3))


def attention(mask=None, past=None, bias=None, width=48, **settings):
    return microsoft(
        "Attention", [TOKENS, weights(16, width), weights(width), mask, past, bias], **{"num_heads": 4} | settings
    )


def multi_head(*optional, keys=5, **settings):
    inputs = [TOKENS, floats(2, keys, 16), floats(2, keys, 16), *optional]
    return microsoft("MultiHeadAttention", inputs, **{"num_heads": 4} | settings)


def grouped(tokens, lengths, cache=None, total=None, packed=False, rotated=0, extra=(), **settings):
    """`lengths` count each sample's keys with the new ones, and `cache` is the room for the past ones."""
    batch = len(lengths)
    qkv = [floats(batch, tokens, 64), floats(batch, tokens, 32), floats(batch, tokens, 32)]
    past = [None, None] if cache is None else [floats(batch, 2, cache, 16), floats(batch, 2, cache, 16)]
    angles = floats(20, rotated // 2)
    inputs = [
        *([np.concatenate(qkv, -1), None, None] if packed else qkv),
        *past,
        int32(*lengths) - 1,
        np.array(total or max(lengths), np.int32),
        *([fixed(np.cos(angles)), fixed(np.sin(angles))] if rotated else [None, None]),
        *extra,
    ]
    settings = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": int(rotated > 0)} | settings
    return microsoft("GroupQueryAttention", inputs, outputs=3, **settings)


def rotary(x, positions, pairs=4, **settings):
    return microsoft("RotaryEmbedding", [x, positions, weights(12, pairs), fixed(floats(12, pairs))], **settings)


def embedding(ids=None, segments=True, mask=None, positions=None, **settings):
    ids = int32([1, 8, 3, 0, 2], [4, 4, 7, 0, 0]) if ids is None else ids
    segment_ids, table = (1 - PADDING, weights(2, 16)) if segments else (None, None)
    inputs = [ids, segment_ids, weights(9, 16), weights(7, 16), table, GAMMA, BETA, mask, positions]
    return microsoft("EmbedLayerNormalization", inputs, **settings)


ATTENTION = [
    attention(),
    attention(scale=0.1, unidirectional=1),
    attention(PADDING),
    attention(PADDING, mask_filter_value=-2.0),
    attention(int32(5, 2)),
    attention(int32(5, 4, 0, 2)),
    attention((floats(2, 5, 5) > -0.5).astype(np.int32)),
    attention(bias=floats(2, 4, 5, 5)),
    attention(PADDING, bias=floats(1, 1, 5, 5)),
    attention(past=floats(2, 2, 4, 3, 4), unidirectional=1, outputs=2),
    attention(width=40, qkv_hidden_sizes=[8, 8, 24]),
    multi_head(),
    multi_head(unidirectional=1, scale=0.7),
    multi_head(weights(48), keys=7),
    multi_head(None, PADDING),
    multi_head(None, int32(5, 3)),
    multi_head(None, None, floats(1, 4, 5, 9), keys=9),
    multi_head(weights(48), None, None, floats(2, 4, 3, 4), floats(2, 4, 3, 4), outputs=3),
    multi_head(None, None, None, floats(2, 4, 3, 4), floats(2, 4, 3, 4), outputs=3, unidirectional=1),
    microsoft("MultiHeadAttention", [TOKENS, floats(2, 4, 6, 4), floats(2, 4, 6, 4)], num_heads=4),
    grouped(5, [5, 5]),
    grouped(5, [5], packed=True, scale=0.1),
    grouped(5, [5], cache=0, rotated=16),
    grouped(1, [7, 7], cache=6),
    grouped(1, [7, 4], cache=6, rotated=16, rotary_interleaved=1),
    grouped(1, [4, 6], cache=10, packed=True, rotated=16),
    grouped(3, [9], cache=6, rotated=16),
    grouped(6, [6], local_window_size=2),
    grouped(1, [9], cache=8, local_window_size=3),
    grouped(4, [4], softcap=1.5),
    grouped(1, [7, 7], cache=6, rotated=16, extra=[ints([3], [11])]),
    grouped(3, [7], cache=4, extra=[None, floats(1, 4, 3, 7)]),
]

LAYERS = [
    rotary(TOKENS, ints([0, 1, 2, 3, 4], [3, 3, 11, 0, 7]), num_heads=2, rotary_embedding_dim=8),
    rotary(TOKENS, ints(3), interleaved=1),
    rotary(floats(2, 3, 5, 8), ints(0)),
    rotary(TOKENS, ints(2), pairs=2, num_heads=2, rotary_embedding_dim=4),
    microsoft("SkipLayerNormalization", [TOKENS, floats(2, 5, 16), GAMMA]),
    microsoft("SkipLayerNormalization", [TOKENS, floats(5, 16), GAMMA, BETA, BIAS], epsilon=0.1),
    microsoft("SkipLayerNormalization", [TOKENS, floats(1, 5, 16), GAMMA, BETA, BIAS], outputs=[0, 3]),
    microsoft("SkipSimplifiedLayerNormalization", [TOKENS, TOKENS * 2, GAMMA], epsilon=1e-6),
    microsoft("SkipSimplifiedLayerNormalization", [TOKENS, TOKENS * 2, GAMMA, BIAS], outputs=[0, 3]),
    Case("SimplifiedLayerNormalization", [TOKENS, GAMMA], epsilon=0.01, opset=17),
    Case("SimplifiedLayerNormalization", [TOKENS, weights(5, 16)], axis=1, opset=14),
    embedding(outputs=2),
    embedding(segments=False, mask=PADDING, outputs=3),
    embedding(positions=int32([6, 5, 4, 3, 2], [0, 0, 1, 1, 2]), outputs=2),
    *(
        microsoft("FusedMatMul", [floats(2, 4, 4), floats(2, 4, 4)], alpha=0.5, transA=a, transB=b)
        for a, b in itertools.product((0, 1), repeat=2)
    ),
    microsoft("FusedMatMul", [floats(3, 2, 4), floats(5, 2, 4)], transBatchA=1, transBatchB=1, transB=1),
    microsoft("TransposeMatMul", [TOKENS, weights(3, 16)], transB=1),
    microsoft("FusedGemm", [TOKENS[0], weights(3, 16), weights(3)], transB=1, alpha=2.0, activation="Relu"),
    microsoft("FusedGemm", [TOKENS[0], weights(16, 3)], activation="LeakyRelu", activation_alpha=0.2),
    microsoft(
        "FusedConv",
        [floats(2, 4, 6, 5), weights(4, 2, 3, 3), weights(4), floats(2, 4, 6, 5)],
        group=2,
        pads=[1] * 4,
        activation="Relu",
    ),
    microsoft("FusedConv", [floats(2, 4, 6), weights(3, 4, 2)], activation="Clip", activation_params=[-0.2, 0.3]),
    microsoft("FusedConv", [floats(2, 4, 6), weights(3, 4, 2)], activation="HardSigmoid", activation_params=[0.3, 0.4]),
    microsoft("GridSample", [floats(1, 2, 4, 5), floats(1, 3, 3, 2)], mode="bilinear", padding_mode="border"),
]


@pytest.mark.parametrize("case", ATTENTION + LAYERS, ids=str)
def test_agrees_with_onnxruntime(case):
    case.check()


@pytest.mark.parametrize("case", ATTENTION + LAYERS, ids=str)
def test_float16(case):
    case.check_in(np.float16)


@pytest.mark.parametrize(
    "case", [attention(PADDING), multi_head(), grouped(1, [7, 7], cache=6), LAYERS[0], LAYERS[4]], ids=str
)
def test_empty_batch(case):
    case.check_empty_batch()


@pytest.mark.parametrize("case", [attention(PADDING), multi_head()], ids=str)
def test_attention_runs_as_one_kernel(case):
    assert "FusedAttention" in case.explain()


BAD = [
    (attention(num_heads=0), "number of heads"),
    (attention(num_heads=3), "3 heads"),
    (attention(qkv_hidden_sizes=[16, 16]), "qkv_hidden_sizes"),
    (attention(qkv_hidden_sizes=[16, 16, 99]), "99|131"),
    (attention(do_rotary=1, rotary_embedding_dim=6), "cannot be rotated"),
    (attention(int32([1, 1, 1], [1, 1, 1])), "broadcast"),
    (attention(past=floats(2, 2, 3, 3, 4)), "cannot be joined"),
    (multi_head(None, None, floats(2, 3, 5, 5)), "broadcast"),
    (microsoft("MultiHeadAttention", [floats(2, 5, 4, 2, 4)], num_heads=4), "packed"),
    (microsoft("MultiHeadAttention", [TOKENS] * 3), "num_heads"),
    (grouped(1, [9], cache=6), "cannot follow"),
    (grouped(1, [9], cache=8, total=3), "cannot follow"),
    (grouped(1, [30], cache=29, rotated=16), "out of range"),
    (grouped(2, [2], kv_num_heads=0), "number of heads"),
    (grouped(2, [2], do_rotary=1), "cos_cache"),
    (grouped(2, [2], rotated=32), "cannot be rotated|broadcast"),
    (grouped(2, [2], extra=[*[None] * 5, floats(16)]), "q_norm_weight"),
    (rotary(TOKENS, ints(10), num_heads=2), "out of range"),
    (embedding(int32([1, 9, 3, 0, 2], [0] * 5)), "out of range"),
    (microsoft("SkipLayerNormalization", [TOKENS, TOKENS, weights(15)]), "broadcast"),
    (microsoft("FusedConv", [floats(2, 4, 6), weights(3, 4, 2)], activation="Clip"), "lacks a parameter"),
    (microsoft("FusedGemm", [TOKENS[0], weights(16, 3)], activation="Cosine"), "Cosine"),
]


@pytest.mark.parametrize(("case", "message"), BAD, ids=str)
def test_refuses(case, message):
    case.check_refused(message)
