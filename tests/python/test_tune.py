import json
from pathlib import Path

import fractile
import numpy as np
import onnx
import pytest
from models import assert_close, model, node, normal, run_onnxruntime
from networks import masked_softmax, normalising_stack, residual_network
from onnx.reference import ReferenceEvaluator

SAMPLES = [{"x": normal(4, 48, seed=seed)} for seed in range(6)]
UNSEEN = {"x": normal(4, 48, seed=99)}
OVERFLOWING = {"layer1/square": "fp32", "layer1/mean": "fp32", "layer1/root": "fp32"}


@pytest.fixture
def tune_command(command, tmp_path):
    (tmp_path / "m.onnx").write_bytes(normalising_stack(gain=600))
    (tmp_path / "samples").mkdir()
    for number, sample in enumerate(SAMPLES):
        (np.savez_compressed if number % 2 else np.savez)(tmp_path / f"samples/{number}.npz", **sample)
    words = ["tune", tmp_path / "m.onnx", "--samples", tmp_path / "samples", "-o", tmp_path / "recipe.json"]
    return lambda *more, status=0: command(*words, *more, status=status)


def test_float16_keeps_just_the_span_that_overflows_and_exports_it(tune_command, tmp_path):
    done = tune_command("--precision", "fp16", "--export", tmp_path / "mixed.onnx", "--json")
    report = json.loads(done.stdout)
    assert json.loads((tmp_path / "recipe.json").read_text())["nodes"] == OVERFLOWING
    assert (report["search_samples"], report["held_out_samples"]) == (4, 2)
    assert all("65504" in kept["reason"] for kept in report["kept_high"])
    assert "trying" in done.stderr
    expected = run_onnxruntime(tmp_path / "m.onnx", UNSEEN)
    assert_close(fractile.Session(tmp_path / "m.onnx", precision=tmp_path / "recipe.json").run(UNSEEN), expected, 0.01)

    mixed = onnx.load(tmp_path / "mixed.onnx")
    onnx.checker.check_model(mixed, full_check=True)
    assert {each.data_type for each in mixed.graph.initializer} == {onnx.TensorProto.FLOAT16, onnx.TensorProto.INT64}
    assert sum(each.op_type == "Cast" for each in mixed.graph.node) == 4
    lowered = len(mixed.graph.node) - 4 - len(OVERFLOWING)
    assert report["notes"][0].startswith(f"the export has {lowered} nodes in float16")
    assert_close(ReferenceEvaluator(mixed).run(None, UNSEEN)[0], expected["y"], 0.01)
    assert_close(run_onnxruntime(tmp_path / "mixed.onnx", UNSEEN), expected, 0.01)


def test_float16_also_keeps_what_underflows():
    nodes = [
        node("Tanh", "x", "a", name="first"),
        node("Mul", "a small", "b", name="down"),
        node("Mul", "b small", "c", name="under"),
        node("Div", "c small", "d", name="back"),
        node("Div", "d small", "e", name="up"),
        node("Sin", "e", "y", name="last"),
    ]
    serialised = model(nodes, SAMPLES[0], "y", {"small": np.float32(2**-13)})
    assert fractile.tune(serialised, SAMPLES, precision="fp16").recipe["nodes"] == {"under": "fp32", "back": "fp32"}


def test_an_exported_mask_saturates(tmp_path):
    samples = [{"x": normal(3, 8, seed=length), "length": np.array(length)} for length in (3, 5, 8)]
    assert fractile.tune(masked_softmax(), samples, precision="fp16", export=tmp_path / "m.onnx").recipe["nodes"] == {}
    constants = [onnx.numpy_helper.to_array(each) for each in onnx.load(tmp_path / "m.onnx").graph.initializer]
    assert min(constant.min() for constant in constants) == -65504


def test_on_ascend_sim_it_writes_a_keep_dtype_list(tune_command, tmp_path):
    tune_command("--target", "ascend-sim")
    kept = (tmp_path / "recipe.keep_dtype.txt").read_text().splitlines()
    assert sorted(kept) == sorted(OVERFLOWING)
    for options in ({"keep_dtype": kept}, {"precision": tmp_path / "recipe.json"}):
        got = fractile.Session(tmp_path / "m.onnx", target="ascend-sim", **options).run(UNSEEN)
        assert_close(got, run_onnxruntime(tmp_path / "m.onnx", UNSEEN), 0.01)


def test_a_sensitive_layer_stays_in_float32():
    """Rounding the operands of "fragile" loses the small difference that follows it."""
    w = normal(256, 256) / 16
    nodes = [
        node("MatMul", "x w0", "a", name="robust"),
        node("Tanh", "a", "t"),
        node("Add", "t offset", "b"),
        node("MatMul", "b w1", "c", name="fragile"),
        node("Sub", "c shift", "y"),
    ]
    constants = {"w0": w, "w1": w.T.copy(), "offset": np.float32(100), "shift": 100 * w.sum(axis=1)}
    samples = [{"x": normal(64, 256, seed=seed)} for seed in range(4)]
    serialised = model(nodes, samples[0], "y", constants)
    stages = []
    report = fractile.tune(serialised, samples[:3], 0.03, progress=stages.append)
    assert report.recipe["nodes"].get("fragile", "fp32") == "fp32"
    assert any("measuring layer" in stage for stage in stages)
    got = fractile.Session(serialised, precision=report.recipe).run(samples[3])
    assert_close(got, run_onnxruntime(serialised, samples[3]), 0.03)


@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_the_report_has_a_curve_and_each_layer(precision):
    samples = [{"x": normal(rows, 48, seed=rows)} for rows in range(1, 30)]
    report = fractile.tune(normalising_stack(gain=600), samples, 0.05, precision=precision, threads=1)
    assert (report.precisions, report.metric, report.sample_count) == ([precision], "l2", 29)
    exact, lowest = report.curve[0], report.curve[-1]
    assert exact["error"] == 0 < lowest["error"]
    assert exact["bytes"] >= 3 * 48 * 48 * 4 > lowest["bytes"]
    assert sum(point["chosen"] for point in report.curve) == 1
    dense = [layer for layer in report.layers if layer["nodes"][0].endswith("dense")]
    assert [[option["precision"] for option in layer["options"]] for layer in dense] == [["fp32", precision]] * 3
    for layer in report.layers:
        assert layer["precision"] == report.recipe["nodes"].get(layer["nodes"][0], report.recipe["default"])


def test_takes_the_users_metric():
    def same_sign(outputs, reference):
        return np.mean(np.sign(outputs["y"] - 0.5) != np.sign(reference["y"] - 0.5))

    assert fractile.tune(normalising_stack(), SAMPLES, 0.9, metric=same_sign, precision="fp16").recipe["nodes"] == {}
    assert (
        "layer1/square"
        in fractile.tune(normalising_stack(), SAMPLES, 0.05, metric=same_sign, precision="fp16").recipe["nodes"]
    )
    with pytest.raises(ZeroDivisionError):
        fractile.tune(normalising_stack(), SAMPLES, metric=lambda *_: 1 / 0)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_budget_that_cannot_be_met_writes_nothing(tune_command, tmp_path, precision):
    assert "cannot be met" in tune_command("--max-error", "1e-9", "--precision", precision, status=1).stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "samples"]


def test_a_sample_that_does_not_fit_is_named(tune_command, tmp_path):
    np.savez(tmp_path / "samples/odd.npz", x=normal(4, 47))
    assert 'odd.npz: input "x" must be float32 [batch,48]' in tune_command(status=2).stderr
    (tmp_path / "samples/odd.npz").write_text("not a zip")
    assert "odd.npz: cannot read it" in tune_command(status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "samples"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"nodes": {"elsewhere": "int8"}}, 'for another model.*"elsewhere"'),
        ({"nodes": {"pool": "int8"}}, 'asks for int8 at node "pool"'),
        ({"nodes": {"stem": "int3"}}, 'the precision of node "stem" is not one of'),
        ({"version": 2}, "version 2"),
        ({"format": "other"}, "not a recipe"),
    ],
)
def test_a_bad_recipe_is_refused(change, words):
    recipe = {"format": "fractile-recipe", "version": 1, "default": "fp32", "nodes": {}}
    with pytest.raises(fractile.Error, match=words):
        fractile.Session(residual_network(), precision=recipe | change)


def test_a_recipe_of_version_1_opens_however_an_editor_saved_it(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures/recipe_version1.json"
    (tmp_path / "windows.json").write_bytes(b"\xef\xbb\xbf" + fixture.read_bytes().replace(b"\n", b"\r\n"))
    for path in (fixture, tmp_path / "windows.json"):
        nodes = fractile.Session(residual_network(), precision=path).explain("json")["nodes"]
        narrow = {each["name"]: each["precision"] for each in nodes if each["precision"] != "fp32"}
        assert narrow == {"left": "int8", "right": "bf16", "gate": "fp16"}


@pytest.mark.parametrize(("precision", "max_error"), [("int16", 1e-3), ("INT7", 2e-2)])
def test_the_integer_precisions_lower_convolutions(precision, max_error):
    session = fractile.Session(residual_network(), precision=precision)
    assert f"conv.{precision.lower()}" in session.explain()
    feeds = {"x": normal(2, 3, 8, 8)}
    assert_close(session.run(feeds), run_onnxruntime(residual_network(), feeds), max_error)


def test_tuning_tries_no_emulated_precision():
    samples = [{"x": normal(64, 256, seed=seed)} for seed in range(3)]
    serialised = model([node("MatMul", "x w", "y", name="layer")], samples[0], "y", {"w": normal(256, 256)})
    recipe = fractile.tune(serialised, samples, 0.1).recipe
    assert "as float32" not in fractile.Session(serialised, precision=recipe).explain()
