"""The options of the attention operators that have a cache, against ONNX Runtime."""

import models
import numpy as np
import pytest
from node_cases import Case, fixed, float_source
from test_microsoft_ops import TOKENS, attention, grouped, int32, microsoft, multi_head

floats = float_source(seed=2)


def sinks(bias=None):
    return [None, bias, fixed(floats(4))]


def chunk(*counts):
    return [*[None] * 7, int32(*counts)]


def sliding(tokens, lengths, cache, **settings):
    return grouped(tokens, lengths, cache=cache, local_window_size=4, sliding_window_cache=1, **settings)


def past_keys(tokens, past, *, bias=None, mask=None, **settings):
    qkv = [floats(2, tokens, 16), floats(2, tokens, 16), floats(2, tokens, 16)]
    return microsoft(
        "MultiHeadAttention",
        [*qkv, None, mask, bias, floats(2, 4, past, 4), floats(2, 4, past, 4)],
        outputs=3,
        num_heads=4,
        **settings,
    )


def shared_buffer(tokens, held, beams=None, **settings):
    case = past_keys(tokens, 8, **settings)
    case.inputs += [int32(held), beams]
    return case


def standard(tokens, past, mask=None, **settings):
    qkv = [floats(2, 4, tokens, 8), floats(2, 2, tokens, 8), floats(2, 2, tokens, 12)]
    return Case("Attention", [*qkv, mask, floats(2, 2, past, 8), floats(2, 2, past, 12)], outputs=3, **settings)


def padded(tokens, lengths, mask=None, **settings):
    qkv = [floats(2, 4, tokens, 8), floats(2, 2, 40, 8), floats(2, 2, 40, 8)]
    return Case("Attention", [*qkv, mask, None, None, np.array(lengths)], opset=24, **settings)


FUSED = [
    grouped(3, [5], cache=2, extra=sinks()),
    grouped(1, [300, 5], cache=400, local_window_size=200, extra=sinks()),
    grouped(30, [130], cache=100, softcap=3.0, extra=sinks(floats(1, 4, 30, 130))),
    grouped(4, [4, 4], smooth_softmax=1),
    grouped(3, [9], cache=6, causal=0),
    grouped(2, [702], cache=700),
    grouped(16, [716], cache=800, local_window_size=500),
    past_keys(1, 200),
    past_keys(1, 7, unidirectional=1, bias=floats(1, 4, 1, 8)),
    past_keys(20, 7, unidirectional=1, bias=floats(2, 1, 20, 27)),
    shared_buffer(1, 3),
    shared_buffer(2, 3, np.zeros((2, 1, 8), np.int32), unidirectional=1),
    shared_buffer(1, 5, int32([[0, 1, 1, 0, 1, 0, 0, 0], [1, 1, 0, 0, 0, 1, 0, 0]])),
    standard(1, 50),
    standard(20, 9, is_causal=1, softcap=2.0),
    standard(3, 4, floats(3, 7), scale=0.2),
    padded(1, [40, 7]),
    padded(9, [30, 12], is_causal=1),
    padded(9, [30, 12], floats(2, 1, 9, 40)),
]
OTHERS = [
    past_keys(3, 2, mask=int32([1, 1, 1, 1, 1], [0, 1, 1, 1, 1]), unidirectional=1),
    shared_buffer(1, 3, mask=int32([1, 1, 1, 1], [0, 1, 1, 1])),
    multi_head(keys=7, unidirectional=1),
    standard(3, 4, floats(3, 7) > -1),
]


@pytest.mark.parametrize("case", FUSED + OTHERS, ids=str)
def test_agrees_with_onnxruntime(case):
    case.check()


@pytest.mark.parametrize("case", FUSED, ids=str)
def test_float16(case):
    case.check_in(np.float16)


@pytest.mark.parametrize("case", FUSED, ids=str)
def test_takes_the_kernel(case):
    for each in (case, case.cast(np.float32, np.float16)):
        assert "simd:attention.cached" in each.kernels()


def check_rows(case, output_rows, cache_rows):
    """Compares only the leading rows of each sample: the rest are unspecified."""

    def specified(y, key, value):
        rows = [y[sample, :count] for sample, count in enumerate(output_rows)]
        return rows + [side[sample, :, :count] for side in (key, value) for sample, count in enumerate(cache_rows)]

    for results in case.results():
        models.assert_close(specified(*results), specified(*case.expected()))


@pytest.mark.parametrize("capacity", [4, 7])
@pytest.mark.parametrize(("tokens", "length"), [(1, 3), (1, 8), (1, 12), (1, 13), (3, 3), (3, 9), (3, 14), (12, 17)])
def test_a_sliding_cache(capacity, tokens, length):
    held = length
    while held > capacity:
        held -= capacity - 3
    case = sliding(tokens, [length], capacity, rotated=16, extra=[None, floats(1, 1, tokens, length)])
    check_rows(case, [tokens], [held])


def test_chunks_that_are_padded_on_the_right():
    check_rows(grouped(4, [9, 2, 6], cache=12, rotated=16, extra=chunk(4, 1, 0)), [4, 1, 0], [9, 2, 6])
    check_rows(sliding(4, [19, 2, 6], 4, rotated=16, extra=chunk(2, 1, 0)), [2, 1, 0], [4, 2, 4])


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize(("tokens", "lengths"), [(1, [7, 3]), (3, [7]), (4, [4])])
def test_a_quantised_cache(bits, kind, tokens, lengths):
    random = np.random.default_rng(bits)
    shape = (1,) if kind == "PER_TENSOR" else (1, 2, 1, 16)
    scales = [fixed(random.uniform(3, 5, shape).astype(np.float32) / 2**bits) for _ in range(2)]
    settings = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    case = grouped(tokens, lengths, cache=8, rotated=16, extra=[None, None, None, *scales], **settings)
    codes = random.integers(0, 256, (2, len(lengths), 2, 8, 2 * bits), np.uint8)
    case.inputs[3:5] = codes.view(np.int8) if bits == 8 else codes
    case.check()


@pytest.mark.parametrize("mode", [1, 2])
@pytest.mark.parametrize("head_sinks", [None, floats(4)])
def test_the_scores_of_group_query_attention(mode, head_sinks):
    extra = [None, floats(1, 1, 3, 5), head_sinks]
    case = grouped(3, [5], cache=7, qk_output=mode, softcap=1.0, local_window_size=3, extra=extra)
    case.outputs = range(4)
    case.check()


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_the_scores_of_multi_head_attention(unidirectional):
    feeds = {"q": TOKENS, "k": floats(2, 5, 16), "v": floats(2, 5, 16), "bias": floats(1, 4, 5, 5)}
    layer = models.node(
        "com.microsoft.MultiHeadAttention", "q k v - - bias", "y - - qk", num_heads=4, unidirectional=unidirectional
    )
    models.check(models.model([layer], feeds, {"y": None, "qk": (np.float32, [2, 4, 5, 5])}), feeds)


def test_packed_inputs_of_multi_head_attention():
    # ONNX Runtime takes these only on a GPU.
    case = multi_head(fixed(floats(48)))
    query, key, value = (x.reshape(2, 5, 4, 4) for x in case.inputs[:3])
    for inputs in ([np.stack([query, key, value], 3), None], [TOKENS, np.stack([key, value], 3)]):
        microsoft("MultiHeadAttention", [*inputs, None, case.inputs[3]], num_heads=4).check(case.expected())


@pytest.mark.parametrize("rotated", [0, 2])
def test_attention_with_rotary(rotated):
    # ONNX Runtime takes this only on a GPU, and on a CPU as separate operators.
    past = floats(2, 2, 4, 3, 4)
    case = attention(past=past, unidirectional=1, do_rotary=1, rotary_embedding_dim=rotated)
    qkv = np.split(TOKENS @ np.asarray(case.inputs[1]) + np.asarray(case.inputs[2]), 3, -1)
    width = rotated or 4
    angles = np.outer(np.arange(8), 10000 ** -(np.arange(0, width, 2) / width)).astype(np.float32)
    for i in (0, 1):
        inputs = [qkv[i], np.array([3]), np.cos(angles), np.sin(angles)]
        qkv[i] = microsoft("RotaryEmbedding", inputs, num_heads=4, rotary_embedding_dim=width).expected()[0]
    separate = microsoft(
        "MultiHeadAttention", [*qkv, None, None, None, *past], outputs=3, num_heads=4, unidirectional=1
    )
    case.check(separate.expected()[:1])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (sliding(1, [3], 3), "cannot hold a window"),
        (sliding(1, [3], None), "needs past_key"),
        (grouped(1, [3], cache=4, sliding_window_cache=1), "needs a window"),
        (grouped(2, [2], extra=[None, None, floats(3)]), "shape|expected"),
        (grouped(1, [3], cache=4, k_quant_type="PER_TENSOR", v_quant_type="PER_TENSOR"), "k_scale"),
        (shared_buffer(1, 8), "do not fit"),
    ],
    ids=str,
)
def test_refuses(case, message):
    case.check_refused(message)
