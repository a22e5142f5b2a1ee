"""Mixtures of experts: com.microsoft.MoE and QMoE."""

import fractile
import models
import numpy as np
import pytest
from node_cases import Case, fixed, float_source

floats = float_source(seed=5)
generator = np.random.default_rng(5)
EXPERTS, HIDDEN, INNER = 5, 64, 96
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
GPT_OSS = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


def tokens_and_scores(rows, hidden=HIDDEN):
    return [floats(*rows, hidden), floats(int(np.prod(rows)), EXPERTS)]


def moe(rows=(2, 3), bias=True, inner=INNER, k=2, **attributes):
    width = inner * (2 if attributes.get("activation_type") == "swiglu" else 1)
    inputs = tokens_and_scores(rows)
    for n, depth in ((width, HIDDEN), (HIDDEN, inner)):
        inputs += [fixed(floats(EXPERTS, n, depth) / 8), fixed(floats(EXPERTS, n)) if bias else None]
    return Case("com.microsoft.MoE", inputs, k=k, **attributes)


def pack(codes, bits):
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(*codes.shape[:-1], -1)
    return fixed(np.packbits(stream.astype(np.uint8), axis=-1, bitorder="little"))


def quantised_layer(n, k, bits, block, zero_points):
    """The codes, scales and zero points, and the floats that they stand for."""
    grid = (EXPERTS, n, k // block) if block else (EXPERTS, n)
    codes, scales = generator.integers(0, 2**bits, (EXPERTS, n, k)), floats(*grid) / 2 ** (bits + 2)
    zeros = generator.integers(0, 2**bits, grid) if zero_points else np.full(grid, 2 ** (bits - 1))
    weights = (codes.reshape(*grid, -1) - zeros[..., None]).astype(np.float32) * scales[..., None]
    return pack(codes, bits), fixed(scales), pack(zeros, bits) if zero_points else None, weights.reshape(codes.shape)


def qmoe(bits=4, block=0, zero_points=False, rows=(2, 3), hidden=HIDDEN, inner=INNER, down_bits=None, **attributes):
    """A QMoE, and the MoE that has the same weights."""
    attributes = {"k": 2, "normalize_routing_weights": 1} | (attributes or GPT_OSS)
    width = inner * (2 if attributes["activation_type"] == "swiglu" else 1)
    up = quantised_layer(width, hidden, bits, block, zero_points)
    down = quantised_layer(hidden, inner, down_bits or bits, block, zero_points)
    x, up_bias, down_bias = (
        tokens_and_scores(rows, hidden),
        fixed(floats(EXPERTS, width)),
        fixed(floats(EXPERTS, hidden)),
    )
    form = {"expert_weight_bits": bits, "block_size": block or None, "fc2_expert_weight_bits": down_bits}
    form = {name: value for name, value in form.items() if value}
    inputs = [*x, *up[:2], up_bias, *down[:2], down_bias, None, None, None, up[2], down[2]]
    return (
        Case("com.microsoft.QMoE", inputs, **attributes, **form),
        Case("com.microsoft.MoE", [*x, fixed(up[3]), up_bias, fixed(down[3]), down_bias], **attributes),
    )


def changed(case, inputs=None, **attributes):
    """A copy with other attributes, and other inputs by position."""
    given = dict(enumerate(case.inputs)) | (inputs or {})
    return Case(case.op, [given.get(i) for i in range(max(given) + 1)], **case.attributes | attributes)


@pytest.mark.parametrize(
    "case",
    [
        *(moe(activation_type=name, activation_alpha=2.0) for name in ("relu", "gelu", "silu", "identity")),
        moe(**SWIGLU, bias=False, normalize_routing_weights=1),
        moe(**GPT_OSS, rows=(1,), k=4),
        moe(**GPT_OSS, rows=(333,), inner=37),
        moe(k=1, inner=HIDDEN),
        moe(k=EXPERTS, rows=(140,)),
        moe(use_sparse_mixer=1),
    ],
    ids=str,
)
def test_moe(case):
    case.check()
    assert case.kernels() == ["simd:experts"]


def test_equal_scores_choose_the_later_experts():
    changed(moe(), {1: generator.integers(0, 2, (6, EXPERTS)).astype(np.float32)}).check()


def test_weights_in_the_shapes_of_older_files():
    case = moe(**SWIGLU)
    changed(case, {i: case.inputs[i].reshape(EXPERTS, case.inputs[i].shape[2], -1) for i in (2, 4)}).check()


def test_weights_that_a_run_gives():
    moe(**GPT_OSS).with_inputs(np.asarray).check()


def test_no_tokens():
    moe(rows=(4,)).check_empty_batch()


def test_float16():
    moe(**GPT_OSS).check_in(np.float16)
    qmoe()[0].check_in(np.float16)


def test_an_expert_that_is_not_chosen_has_no_effect():
    case = moe()
    case.inputs[1][:, 3] = -np.inf
    poisoned = case.inputs[2].copy()
    poisoned[3] = np.nan
    changed(case, {2: poisoned}).check(case.expected())


def test_a_nan_score_spoils_its_own_token_alone():
    case = moe(rows=(6,))
    (expected,) = case.expected()
    case.inputs[1][2, 1] = np.nan
    for (y,) in case.results():
        assert np.isnan(y[2]).all()
        models.assert_close([np.delete(y, 2, 0)], [np.delete(expected, 2, 0)], 1e-5)


@pytest.mark.parametrize(
    ("case", "fc3"), [(moe(**GPT_OSS), 6), (qmoe()[0], 8), (qmoe(block=32)[0], 8)], ids=["MoE", "rows", "blocks"]
)
def test_a_gate_that_is_not_interleaved(case, fc3):
    """ONNX Runtime runs only the interleaved form on the CPU, so it gets the same weights in that form."""
    fc1 = range(2, 2 + (fc3 - 2) // 2)
    gates, linears = ({i: fixed(case.inputs[i][:, start::2].copy()) for i in fc1} for start in (0, 1))
    halves = {i: fixed(np.concatenate([gates[i], linears[i]], 1)) for i in fc1}
    changed(case, halves, swiglu_fusion=2).check(case.expected())
    apart = changed(case, gates | {i - 2 + fc3: linears[i] for i in fc1}, swiglu_fusion=0)
    apart.check(case.expected())
    plain = changed(case, activation_alpha=1.0, activation_beta=0.0, swiglu_limit=np.inf)
    changed(apart, activation_type="silu").check(plain.expected())


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("block", [0, 16, 32])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_qmoe(bits, block, zero_points):
    quantised, same_in_floats = qmoe(bits, block, zero_points)
    quantised.check(same_in_floats.expected())
    assert quantised.kernels() == ["simd:experts.nbits"]
    # For these, ONNX Runtime rounds the activations to 8 bits.
    is_rounded = (bits == 8 and block > 0) or (bits, block) == (2, 32)
    models.assert_close(quantised.expected(), same_in_floats.expected(), 3e-2 if is_rounded else 1e-5)


@pytest.mark.parametrize(
    "case",
    [
        *(qmoe(activation_type=name)[0] for name in ("relu", "gelu", "silu", "identity")),
        qmoe(**SWIGLU, normalize_routing_weights=0)[0],
        qmoe(**SWIGLU, use_sparse_mixer=1)[0],
        qmoe(hidden=40, inner=54, zero_points=True)[0],
        qmoe(hidden=256, inner=128, block=128, rows=(1,))[0],
        qmoe(block=32, rows=(333,))[0],
    ],
    ids=str,
)
def test_qmoe_options(case):
    case.check()


@pytest.mark.parametrize("form", [{"bits": 3, "block": 32}, {"bits": 4, "down_bits": 8, "zero_points": True}], ids=str)
def test_widths_that_onnxruntime_lacks(form):
    quantised, same_in_floats = qmoe(**form)
    quantised.check(same_in_floats.expected())


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("zero_points", [False, True])
def test_activations_are_rounded_to_int8_where_that_is_allowed(bits, zero_points):
    quantised, same_in_floats = qmoe(bits, 32, zero_points, rows=(30,))
    assert "rounded to int8" not in quantised.explain()
    by_model = fractile.Session(changed(quantised, accuracy_level=4).model())
    for session in (by_model, fractile.Session(quantised.model(), precision="int8")):
        assert "rounded to int8" in str(session.explain())
        models.assert_close(list(session.run(quantised.feeds()).values()), same_in_floats.expected(), 1e-2)


@pytest.mark.parametrize("normalize", [0, 1])
def test_router_weights(normalize):
    mixing = generator.uniform(-0.1, 1, (40, EXPERTS)).astype(np.float32)
    mixing[0] = 0
    changed(qmoe(rows=(40,))[0], {14: mixing}, k=4, normalize_routing_weights=normalize).check()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (moe(k=EXPERTS + 1), "number of experts"),
        (moe(k=0), "number of experts"),
        (moe(activation_type="swiglu"), "swiglu_fusion"),
        (moe(**SWIGLU, swiglu_limit_after_activation=1), "swiglu_limit_after_activation"),
        (changed(moe(), {1: floats(5, EXPERTS)}), "rows of scores"),
        (changed(moe(), {3: fixed(floats(EXPERTS, 7))}), "shape"),
        (changed(moe(), {4: None}), "FC2"),
        (changed(qmoe()[0], {3: fixed(floats(EXPERTS, 2 * INNER, 3))}), "do not fit"),
        (changed(qmoe()[0], {6: None}), "FC2"),
        (changed(qmoe()[0], quant_type="fp4"), "quant_type"),
        (changed(qmoe()[0], weights_prepacked=1), "packed for an accelerator"),
        (changed(qmoe()[0], expert_weight_bits=5), "5 bits"),
    ],
    ids=str,
)
def test_refusals(case, message):
    case.check_refused(message)


@pytest.mark.parametrize("quantised", [False, True])
def test_the_experts_of_a_gpt_oss_layer(quantised, tmp_path):
    """A norm, the router, the experts and the residual, as onnxruntime-genai's builder writes them."""
    experts = qmoe(block=32, k=4, **GPT_OSS)[0 if quantised else 1]
    weights = {f"w{i}": x for i, x in enumerate(experts.inputs[2:]) if x is not None}
    names = " ".join(f"w{i}" if f"w{i}" in weights else "-" for i in range(len(experts.inputs) - 2))
    weights |= {"gains": floats(HIDDEN), "router": floats(HIDDEN, EXPERTS), "bias": floats(EXPERTS)}
    nodes = [
        models.node("com.microsoft.SkipSimplifiedLayerNormalization", "x attended gains", "normal - - sum"),
        models.node("MatMul", "normal router", "products"),
        models.node("Add", "products bias", "scores"),
        models.node("Reshape", "scores shape", "rows"),
        models.node(experts.op, f"normal rows {names}", "mixed", **experts.attributes),
        models.node("Add", "sum mixed", "y"),
    ]
    inputs = {name: (np.float32, ["batch", "tokens", HIDDEN]) for name in ("x", "attended")}
    model = models.model(nodes, inputs, "y", weights | {"shape": np.array([-1, EXPERTS])}, 21)
    fractile.Session(model).save(tmp_path / "layer.plan")
    for session in (fractile.Session(model, threads=2), fractile.Session(tmp_path / "layer.plan")):
        for tokens in (50, 1):
            feeds = {name: floats(2, tokens, HIDDEN) for name in inputs}
            models.assert_close([session.run(feeds)["y"]], [models.run_onnxruntime(model, feeds)["y"]], 1e-5)
