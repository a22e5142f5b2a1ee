"""The simulated NPU: its formats, its rounding and its precision modes."""

import json

import fractile
import numpy as np
import pytest
from models import assert_close, model, node, normal, run_onnxruntime
from networks import minilm_feeds

MODES = ["force_fp16", "allow_fp32_to_fp16", "allow_mix_precision", "force_fp32", "must_keep_origin_dtype"]


def npu(serialised, **options):
    return fractile.Session(serialised, target="ascend-sim", **options)


def steps(session):
    return {step["name"]: step for step in session.explain("json")["nodes"] if not step["inserted"]}


def storages(step):
    return [f"{port['dtype']} {port['layout']}" for port in step["inputs"] + step["outputs"]]


def half(x):
    with np.errstate(over="ignore"):
        return x.astype(np.float16).astype(np.float32)


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize(
    ("op", "x", "w", "attributes", "formats"),
    [
        ("Conv", (2, 19, 7, 6), (21, 19, 3, 3), {"pads": [1, 0, 1, 2], "strides": [2, 1]}, "NC1HWC0 FRACTAL_Z"),
        ("Conv", (1, 12, 5, 5), (18, 4, 2, 2), {"group": 3, "dilations": [2, 2]}, "NC1HWC0 FRACTAL_Z(groups=3)"),
        ("Conv", (1, 40, 5, 5), (40, 1, 3, 3), {"group": 40}, "NC1HWC0 FRACTAL_Z(groups=40)"),
        ("Conv", (2, 5, 11), (7, 5, 3), {}, "NC1HWC0(reshape_type=NCW) FRACTAL_Z(reshape_type=NCW)"),
        ("Conv", (1, 5, 4, 4, 4), (6, 5, 2, 3, 2), {}, "NDC1HWC0 FRACTAL_Z_3D"),
        ("ConvTranspose", (2, 6, 4, 5), (6, 9, 3, 3), {"strides": [2, 2], "group": 2}, "NC1HWC0 FRACTAL_Z(groups=2)"),
        ("MatMul", (2, 3, 17, 33), (33, 20), {}, "FRACTAL_NZ FRACTAL_NZ"),
        ("MatMul", (3, 1, 5, 18), (2, 18, 4), {}, "FRACTAL_NZ FRACTAL_NZ"),
        ("MatMul", (18,), (2, 18, 4), {}, "FRACTAL_NZ FRACTAL_NZ"),
        ("MatMul", (18,), (18,), {}, "FRACTAL_NZ FRACTAL_NZ"),
        ("MatMul", (3, 0), (0, 4), {}, "FRACTAL_NZ FRACTAL_NZ"),
    ],
)
@pytest.mark.parametrize("is_constant", [True, False])
def test_cube_takes_the_npus_formats(op, x, w, attributes, formats, is_constant):
    """Sums of small integers are exact in float16."""
    weights = {"w": small_integers(*w)}
    feeds = {"x": small_integers(*x)} | ({} if is_constant else weights)
    serialised = model([node(op, "x w", "y", name="op", **attributes)], feeds, "y", weights if is_constant else {})
    session = npu(serialised)
    expected = {"y": feeds["x"] @ weights["w"]} if op == "MatMul" else run_onnxruntime(serialised, feeds)
    assert_close(session.run(feeds), expected, 0)
    activations, filters = formats.split()
    assert storages(steps(session)["op"]) == [f"float16 {name}" for name in (activations, filters, activations)]


def test_cube_rounds_operands_and_sums_in_float32():
    # In float16 a sum of these stops growing at 2048.
    x, w = np.full((1, 4096), 1 + 2**-12, np.float32), np.ones((4096, 2), np.float32)
    w[0, 1] = 2
    serialised = model([node("MatMul", "x w", "y")], {"x": x}, "y", {"w": w})
    results = {mode: npu(serialised, precision_mode=mode).run({"x": x})["y"].tolist() for mode in MODES}
    assert results["force_fp16"] == results["allow_fp32_to_fp16"] == results["allow_mix_precision"] == [[4096, 4096]]
    assert results["force_fp32"] == [[4096, 4097]]
    assert results["must_keep_origin_dtype"] == [[4097, 4098]]


def residual_network():
    nodes = [
        node("Conv", "x w1 b1", "a", pads=[1, 1, 1, 1]),
        node("BatchNormalization", "a scale b1 b1 scale", "n"),
        node("Relu", "n", "r"),
        node("MaxPool", "r", "p", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", "p w2", "c"),
        node("Sigmoid", "c", "s"),
        node("Add", "s p", "sum"),
        node("GlobalAveragePool", "sum", "g"),
        node("Flatten", "g", "f"),
        node("Gemm", "f w3", "logits", transB=1),
        node("Softmax", "logits", "y"),
    ]
    constants = {"w1": normal(20, 3, 3, 3) / 4, "b1": normal(20), "scale": 1 + normal(20) ** 2}
    constants |= {"w2": normal(20, 20, 1, 1) / 4, "w3": normal(10, 20) / 4}
    return model(nodes, {"x": (np.float32, ["N", 3, "H", "W"])}, "y", constants)


@pytest.mark.parametrize("mode", MODES)
def test_network_in_each_mode(mode):
    session = npu(residual_network(), precision_mode=mode)
    for x in (normal(2, 3, 8, 10), normal(1, 3, 5, 4)):
        expected = run_onnxruntime(residual_network(), {"x": x})
        assert_close(session.run({"x": x}), expected, 1e-5 if mode == "must_keep_origin_dtype" else 1e-2)


def test_minilm_stays_close_to_float32(minilm):
    feeds = minilm_feeds(3, 37)
    assert_close(npu(minilm).run(feeds), run_onnxruntime(minilm, feeds), 2e-2)


def test_explain_lists_each_conversion():
    session = npu(residual_network())
    inserted = [step for step in session.explain("json")["nodes"] if step["inserted"]]
    # Images stay blocked from the first convolution to the pooling, and matrices to the end.
    assert [step["kernel"] for step in inserted] == ["Copy"] + ["TransData"] * 4 + ["Copy"]
    assert inserted[0]["outputs"][0]["device"] == "ascend-sim"
    assert "precision reduced from float32 to float16" in session.explain()


@pytest.mark.parametrize(
    ("mode", "dtypes"),
    [
        ("force_fp16", "16 16 16 16 16"),
        ("fp16", "16 16 16 16 16"),
        ("allow_fp32_to_fp16", "32 16 32 32 32"),
        ("allow_mix_precision", "32 16 16 32 32"),
        ("force_fp32", "32 32 32 32 32"),
        ("origin", "32 32 32 32 32"),
    ],
)
def test_modes_choose_each_nodes_dtype(mode, dtypes):
    chain = [("Abs", "x", "a"), ("MatMul", "a w", "b"), ("Relu", "b", "c"), ("Softmax", "c", "d"), ("Neg", "d", "y")]
    nodes = [node(*link, name=link[0]) for link in chain]
    serialised = model(nodes, {"x": normal(2, 8)}, "y", {"w": normal(8, 8)})
    chosen = steps(npu(serialised, precision_mode=mode, fuse=False))
    assert [chosen[op]["outputs"][0]["dtype"] for op, _, _ in chain] == [f"float{bits}" for bits in dtypes.split()]
    assert chosen["MatMul"]["kernel"] == ("aicpu" if mode == "origin" else "cube.matmul")


def test_float16_model_is_raised_only_by_force_fp32():
    x = np.array([300, 2], np.float16)
    serialised = model([node("Mul", "x x", "square"), node("Div", "square x", "y")], {"x": x}, "y")
    for mode in MODES:
        session = npu(serialised, precision_mode=mode)
        assert session.run({"x": x})["y"].tolist() == [300 if mode == "force_fp32" else np.inf, 2]
        assert ("precision raised from float16 to float32" in session.explain()) == (mode == "force_fp32")


def rms_layer():
    """Its activations are in the hundreds: they fit float16, and their squares do not."""
    nodes = [
        node("MatMul", "x w", "h", name="project"),
        node("Mul", "h h", "squares", name="square"),
        node("ReduceMean", "squares axes", "mean", name="mean"),
        node("Add", "mean epsilon", "safe", name="guard"),
        node("Sqrt", "safe", "rms", name="root"),
        node("Div", "h rms", "y", name="divide"),
    ]
    constants = {"w": normal(32, 32) * 100, "axes": [-1], "epsilon": np.float32(1e-3)}
    return model(nodes, {"x": normal(4, 32)}, "y", constants), {"x": normal(4, 32)}


def test_silent_overflow_shows_and_can_be_avoided():
    serialised, feeds = rms_layer()
    expected = run_onnxruntime(serialised, feeds)
    assert_close(npu(serialised).run(feeds)["y"], np.zeros_like(expected["y"]), 0)
    assert_close(npu(serialised, precision_mode="must_keep_origin_dtype").run(feeds), expected)
    assert_close(npu(serialised, precision_mode="allow_fp32_to_fp16").run(feeds), expected, 2e-3)
    kept = ["square", "mean", "OpType::Add", "root"]
    assert_close(npu(serialised, keep_dtype=kept).run(feeds), expected, 2e-3)


def test_compare_blames_the_overflow_and_tune_avoids_it(command, tmp_path):
    serialised, feeds = rms_layer()
    (tmp_path / "m.onnx").write_bytes(serialised)
    (tmp_path / "samples").mkdir()
    np.savez(tmp_path / "samples/0.npz", **feeds)
    np.save(tmp_path / "x.npy", feeds["x"])
    on_npu = [tmp_path / "m.onnx", "--target", "ascend-sim", "--overflow-mode", "inf"]
    compare = ["compare", *on_npu, "-i", f"x={tmp_path / 'x.npy'}", "--json"]
    assert json.loads(command(*compare, status=1).stdout)["culprit"] == "square"
    command("tune", *on_npu, "--samples", tmp_path / "samples", "--max-error", 0.01, "-o", tmp_path / "r.json")
    by_list = json.loads(command(*compare, "--keep-dtype", tmp_path / "r.keep_dtype.txt").stdout)
    by_recipe = json.loads(command(*compare, "--precision", tmp_path / "r.json").stdout)
    assert 0 < by_list["error"] == by_recipe["error"] < 0.01


@pytest.mark.parametrize("mode", MODES[:3])
@pytest.mark.parametrize(("op", "shape"), [("MatMul", (1, 1)), ("Conv", (1, 1, 1, 1))])
def test_no_fusion_hides_an_overflow(mode, op, shape):
    x = np.full(shape, 300, np.float32)
    nodes = [node(op, "x w", "p"), node("Mul", "p small", "q"), node("Add", "q x", "r"), node("Relu", "r", "y")]
    serialised = model(nodes, {"x": x}, "y", {"w": x, "small": np.float32(2**-10)})
    assert npu(serialised, precision_mode=mode).run({"x": x})["y"].item() == np.inf


@pytest.mark.parametrize(("overflow_mode", "limit"), [("inf", np.inf), ("saturate", 65504)])
def test_overflow_modes(overflow_mode, limit):
    x = np.array([[300, -300, 1e6, 2]], np.float32)
    nodes = [node("Mul", "x k", "vector"), node("MatMul", "k2 x", "cube"), node("Cast", "x", "cast", to=10)]
    serialised = model(nodes, {"x": x}, "vector cube cast", {"k": np.float32(300), "k2": np.float32([[300]])})
    got = npu(serialised, overflow_mode=overflow_mode).run({"x": x})
    assert got["vector"].tolist() == got["cube"].tolist() == [[limit, -limit, limit, 600]]
    assert got["cast"].tolist() == [[300, -300, limit, 2]]


def test_finite_constants_stay_finite_and_infinite_ones_infinite():
    x = np.zeros(3, np.float32)
    serialised = model([node("Add", "x mask", "y")], {"x": x}, "y", {"mask": np.float32([-3e38, -np.inf, 1])})
    assert npu(serialised).run({"x": x})["y"].tolist() == [-65504, -np.inf, 1]


def test_other_operators_run_on_the_slow_tier_or_the_host():
    x = normal(3, 5)
    nodes = [
        node("Relu", "x", "r"),
        node("CumSum", "r axis", "sums", name="sum"),
        node("NonZero", "r", "places"),
        node("Neg", "places", "y"),
    ]
    session = npu(model(nodes, {"x": x}, "sums y", {"axis": np.int64(1)}))
    expected = {"sums": np.cumsum(half(np.maximum(x, 0)), 1), "y": -np.array(np.nonzero(x > 0))}
    assert_close(session.run({"x": x}), expected, 1e-7)
    step = steps(session)["sum"]
    assert (step["kernel"], step["inputs"][0]["device"], storages(step)[0]) == ("aicpu", "ascend-sim", "float32 plain")


def test_failure_on_a_stream_reaches_the_caller():
    table, good = normal(5, 4), np.array([4, 0])
    serialised = model(
        [node("Gather", "table i", "g", name="look"), node("Neg", "g", "y")], {"i": good}, "y", {"table": table}
    )
    session = npu(serialised)
    assert steps(session)["look"]["stream"] > 0
    for _ in range(2):
        with pytest.raises(fractile.Error, match=r'"look".*index 5 is out of range'):
            session.run({"i": np.array([0, 5])})
        assert_close(session.run({"i": good})["y"], -half(table[good]), 0)


def test_plan_keeps_the_options(tmp_path):
    serialised, feeds = rms_layer()
    session = npu(serialised, overflow_mode="saturate", keep_dtype=["project"], streams=2)
    session.save(tmp_path / "npu.plan")
    loaded = fractile.Session(tmp_path / "npu.plan")
    assert loaded.explain() == session.explain()
    assert_close(loaded.run(feeds), session.run(feeds), 0)
    on_cpu = fractile.Session(tmp_path / "npu.plan", target="cpu")
    assert_close(on_cpu.run(feeds), run_onnxruntime(serialised, feeds))


def test_command_takes_the_options(command, tmp_path):
    (tmp_path / "m.onnx").write_bytes(rms_layer()[0])
    (tmp_path / "keep.txt").write_text("square\r\n\n OpType::Sqrt\n", encoding="utf-8-sig")
    explain = ["explain", tmp_path / "m.onnx", "--target", "ascend-sim", "--json"]
    done = command(*explain, "--keep-dtype", tmp_path / "keep.txt", "--streams", 1, "--overflow-mode", "saturate")
    nodes = json.loads(done.stdout)["nodes"]
    wide = [step["name"] for step in nodes if not step["inserted"] and step["outputs"][0]["dtype"] == "float32"]
    assert wide == ["square", "root"]
    nodes = json.loads(command(*explain, "--precision-mode", "origin").stdout)["nodes"]
    assert {step["outputs"][0]["dtype"] for step in nodes} == {"float32"}
    assert "missing.txt" in command(*explain, "--keep-dtype", tmp_path / "missing.txt", status=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision_mode": "fp8"}, 'unknown precision mode "fp8".*force_fp16'),
        ({"overflow_mode": "wrap"}, 'unknown overflow mode "wrap"'),
        ({"keep_dtype": ["cube"]}, '"cube", which matches no node'),
        ({"keep_dtype": "square"}, "keep_dtype cannot be"),
        ({"streams": -1}, "streams is -1"),
        ({"precision": "int8"}, '"project".*float16 and float32 only'),
        ({"precision": "int4"}, '"project".*float16 and float32 only'),
        ({"target": "cpu", "precision_mode": "force_fp16"}, "option of target ascend-sim"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(fractile.Error, match=message):
        fractile.Session(rms_layer()[0], **({"target": "ascend-sim"} | options))


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("magnitude", [1, 1e-3])
@pytest.mark.parametrize("outputs", ["y", "y sums scaled"])
def test_the_sums_of_a_dynamically_quantised_model_are_scaled_before_they_are_narrowed(outputs, fuse, magnitude):
    nodes = [
        node("DynamicQuantizeLinear", "x", "codes scale zero"),
        node("MatMulInteger", "codes w zero", "sums"),
        node("Cast", "sums", "floats", to=1),
        node("Mul", "scale w_scale", "scales"),
        node("Mul", "floats scales", "scaled"),
        node("Abs", "scaled", "y"),
    ]
    feeds = {"x": normal(4, 1024) * np.float32(magnitude)}
    weights = {"w": (normal(1024, 16) * 30).clip(-63, 63).astype(np.int8), "w_scale": np.float32(1e-3)}
    serialised = model(nodes, feeds, outputs, weights)
    assert_close(npu(serialised, fuse=fuse).run(feeds), run_onnxruntime(serialised, feeds), 2e-3)
