"""What masks and lengths hide, and what a query without keys gives."""

import fractile
import numpy as np
import pytest
from models import assert_close, check, graph, model, node, normal, run_onnxruntime
from node_cases import Case, fixed
from test_microsoft_ops import floats, grouped, int32, microsoft

GARBAGE = [np.nan, np.inf, -3e38]
# Queries and keys for the kernel of single rows, for that of tiles, and for bfloat16.
SIZES = [(1, 9), (2, 40), (7, 9), (70, 130)]


def spoiled(x, index, garbage):
    x = x.copy()
    x[index] = garbage
    return x


def check_with_bfloat16(serialised, feeds, expected):
    check(serialised, feeds, expected)
    assert_close(fractile.Session(serialised, precision="bf16").run(feeds), expected, 2e-2)


def spelled_out(steps, feeds, fill=0, guard=False):
    nodes = [node("MatMul", "q k", "s"), *steps, node("Softmax", "t", "p")]
    if guard:
        nodes += [node("IsNaN", "p", "bad"), node("Where", "bad zero p", "w")]
    nodes.append(node("MatMul", "w v" if guard else "p v", "y"))
    serialised = model(nodes, feeds, "y", {"fill": np.float32(fill), "zero": np.float32(0), "half": np.float32(0.5)})
    assert "FusedAttention" in fractile.Session(serialised).explain()
    return serialised


def operands(queries, keys):
    return {"q": normal(1, 2, queries, 8), "k": normal(1, 2, 8, keys), "v": normal(1, 2, keys, 8)}


STEPS = {
    "alone": [node("Where", "m s fill", "t")],
    "after a bias": [node("Add", "s b", "a"), node("Where", "m a fill", "t")],
    "before a bias": [node("Where", "m s fill", "a"), node("Mul", "a half", "h"), node("Add", "h b", "t")],
}


@pytest.mark.parametrize(("queries", "keys"), SIZES)
@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min, -1e9, -3])
@pytest.mark.parametrize("steps", STEPS)
def test_where_replaces_scores(queries, keys, fill, steps):
    feeds = operands(queries, keys) | {"m": normal(queries, keys) > -1, "b": normal(keys)}
    feeds["m"][:, [2, *range(keys // 2, keys)]] = False
    feeds["m"][1:2] = False
    feeds["k"][..., 2] = np.nan
    feeds["k"][..., keys // 2 :] = np.resize(GARBAGE, keys - keys // 2)
    if steps == "after a bias":
        feeds["b"][2] = np.nan
    serialised = spelled_out(STEPS[steps], feeds, fill)
    check_with_bfloat16(serialised, feeds, run_onnxruntime(serialised, feeds))


@pytest.mark.parametrize(("queries", "keys"), SIZES)
@pytest.mark.parametrize("guard", [False, True])
def test_an_added_mask_hides_nothing(queries, keys, guard):
    feeds = operands(queries, keys) | {"b": spoiled(normal(keys), -1, -np.inf)}
    feeds["k"][0, 0, 0, -1] = feeds["v"][0, 0, -1, 3] = np.nan
    serialised = spelled_out([node("Add", "s b", "t")], feeds, guard=guard)
    expected = run_onnxruntime(serialised, feeds)
    assert np.isnan(expected["y"][0, 0]).sum() == queries * (1 if guard else 8)
    check_with_bfloat16(serialised, feeds, expected)


def check_hidden(case, places, outputs=None):
    """Garbage at `places`, which gives an index for each input, must change nothing."""
    expected = case.expected()
    for garbage in GARBAGE:
        for position, index in places.items():
            case.inputs[position] = spoiled(case.inputs[position], index, garbage)
        for results in case.results():
            assert_close(results[:outputs], expected[:outputs])
        for precision in ("bf16", "fp16"):
            narrow = fractile.Session(case.model(), precision=precision).run(case.feeds())
            assert_close(narrow["y0"], expected[0], 2e-2)


@pytest.mark.parametrize(("queries", "keys"), SIZES)
@pytest.mark.parametrize("settings", [{}, {"softcap": 2.0}], ids=str)
def test_attention_hides_the_tail_of_a_cache(queries, keys, settings):
    tail = np.s_[1, :, keys - 2 :]
    qkv = [floats(2, 4, queries, 8), floats(2, 2, keys, 8), floats(2, 2, keys, 8)]
    lengths = np.array([keys, keys - 2])
    check_hidden(Case("Attention", [*qkv, None, None, None, lengths], opset=24, **settings), {1: tail, 2: tail})
    mask = np.tile(np.arange(keys) < lengths.reshape(2, 1, 1, 1), (queries, 1))
    check_hidden(Case("Attention", [*qkv, mask], **settings), {1: tail, 2: tail})


@pytest.mark.parametrize(("queries", "keys"), SIZES)
@pytest.mark.parametrize("filter_value", [-10000.0, -np.inf])
def test_multi_head_attention_hides_padding(queries, keys, filter_value):
    qkv = [floats(2, queries, 16), floats(2, keys, 16), floats(2, keys, 16)]
    for mask, padding in [
        (int32(keys, 5), np.s_[1, 5:]),
        (spoiled(np.ones((2, keys), np.int32), np.s_[1, :3], 0), np.s_[1, :3]),
    ]:
        case = microsoft("MultiHeadAttention", [*qkv, None, mask], num_heads=2, mask_filter_value=filter_value)
        check_hidden(case, {1: padding, 2: padding})


@pytest.mark.parametrize("settings", [{}, {"softcap": 2.0}], ids=str)
def test_group_query_attention_hides_what_lies_past_a_length(settings):
    tail = np.s_[0, :, 3:]
    case = grouped(1, [4, 9], cache=12, extra=[None, floats(2, 1, 1, 9)], **settings)
    check_hidden(case, {3: tail, 4: tail, 10: np.s_[0, ..., 4:]}, outputs=1)
    for tokens in (5, 60):
        check_hidden(grouped(tokens, [tokens, 3], **settings), {1: np.s_[1, 3:], 2: np.s_[1, 3:]}, outputs=1)


@pytest.mark.parametrize("tokens", [2, 7, 70])
def test_a_query_without_keys_gives_zeros(tokens):
    open_bias = np.zeros((1, 1, tokens, tokens), np.float32)
    bias = spoiled(open_bias, np.s_[:, :, 0], -np.inf)
    x, weights = floats(1, tokens, 16), [fixed(floats(16, 48) / 4), fixed(floats(48))]
    for case in [
        microsoft("Attention", [x, *weights, None, None, open_bias], num_heads=2),
        microsoft("MultiHeadAttention", [x, x, x, None, None, open_bias], num_heads=2),
        Case("Attention", [x, x, x, open_bias], q_num_heads=2, kv_num_heads=2),
        grouped(tokens, [tokens], extra=[None, open_bias]),
        grouped(tokens, [tokens], extra=[None, open_bias], softcap=2.0),
    ]:
        expected = case.expected()
        expected[0][:, 0] = 0
        case.inputs[-1] = bias
        check_with_bfloat16(case.model(), case.feeds(), {f"y{i}": y for i, y in enumerate(expected)})


def test_padding_on_the_left_leaves_the_first_queries_no_key():
    inputs = [floats(1, 5, 16), floats(1, 5, 16), floats(1, 5, 16), None, int32([0, 0, 1, 1, 1])]
    finite = microsoft("MultiHeadAttention", inputs, num_heads=2, unidirectional=1)
    # At -10000, scores keep three decimals.
    finite.check(max_error=1e-3)
    case = microsoft("MultiHeadAttention", inputs, num_heads=2, unidirectional=1, mask_filter_value=-np.inf)
    case.check([spoiled(finite.expected()[0], np.s_[:, :2], 0)])


def test_flex_attention_gives_zeros_without_keys():
    feeds = {"q": normal(1, 2, 3, 8), "k": normal(1, 2, 5, 8), "v": normal(1, 2, 5, 8, seed=1)}
    bias = spoiled(np.zeros((3, 5), np.float32), 1, -np.inf)
    scores = (np.float32, [1, 2, 3, 5])
    edit = graph([node("Add", "s bias", "t")], {"s": scores}, {"t": scores}, {"bias": bias})
    expected = Case("Attention", list(feeds.values())).expected()[0]
    serialised = model([node("ai.onnx.preview.FlexAttention", "q k v", "y", score_mod=edit)], feeds, "y")
    check(serialised, feeds, {"y": spoiled(expected, np.s_[:, :, 1], 0)})


@pytest.mark.parametrize(("tokens", "lengths"), [(1, [8, 8]), (1, [3, 6]), (3, [7]), (4, [4, 4])])
@pytest.mark.parametrize("settings", [{}, {"rotated": 16}, {"local_window_size": 2}], ids=str)
def test_a_borrowed_cache_is_seen_whole(tokens, lengths, settings):
    case = grouped(tokens, lengths, cache=8, **settings)
    case.inputs[1:3] = [x[:, :0] for x in case.inputs[1:3]]
    case.check()


@pytest.mark.parametrize(
    ("lengths", "positions"),
    [([3], [[5, 6, 7]]), ([3], [[5, 2, 9]]), ([3, 3], [[4, 5, 6, 7], [1, 1, 0, 1]]), ([7], [[5, 2, 9, 1]])],
)
def test_position_ids(lengths, positions):
    grouped(3, lengths, cache=lengths[0] - 3, rotated=16, extra=[np.array(positions)]).check()
