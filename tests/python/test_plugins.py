"""Plugins, built here as a user would build them."""

import os
import subprocess
from pathlib import Path

import fractile
import numpy as np
import pytest
from models import assert_close, model, node, normal

ROOT = Path(__file__).parents[2]
TARGETS = ["cpu", "generic", "ascend-sim"]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    def library(*macros, source=ROOT / "tests/python/plugin_cases.c"):
        path = tmp_path_factory.mktemp("plugin") / "plugin.so"
        flags = ["-std=c99", "-shared", "-fPIC", f"-I{ROOT / 'include'}", *(f"-D{macro}" for macro in macros)]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", path], check=True)
        return path

    return library


@pytest.fixture(scope="module")
def example(build):
    return build(source=ROOT / "examples/plugin/plugin.c")


@pytest.fixture(scope="module")
def cases(build):
    return build()


def kernels(session):
    return [step["kernel"] for step in session.explain("json")["nodes"]]


def roll_model(x=(np.float32, ["N", "L"]), **attributes):
    return model([node("Neg", "x", "n"), node("com.example.Roll", "n", "y", name="roll", **attributes)], {"x": x}, "y")


@pytest.mark.parametrize("target", TARGETS)
def test_new_operator_at_any_shape(example, target):
    session = fractile.Session(roll_model(shift=-3), target=target, plugins=[example])
    for shape in [(2, 7), (1, 40), (0, 5), (3, 0)]:
        x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        assert_close(session.run({"x": x})["y"], np.roll(-x, -3, -1), 0)


def test_new_operator_on_a_constant_and_an_open_rank(example):
    nodes = [node("com.example.Roll", "w", "a", shift=1), node("com.example.Roll", "x", "b", shift=2)]
    session = fractile.Session(model(nodes, {"x": (np.float32, None)}, "a b", {"w": normal(5)}), plugins=[example])
    x = normal(2, 3, 4)
    assert_close(session.run({"x": x}), {"a": np.roll(normal(5), 1), "b": np.roll(x, 2, -1)}, 0)


def test_selection_picks_the_signature_that_needs_no_conversion(example):
    x, w = normal(1, 20, 6, 6), np.eye(20, dtype=np.float32)[..., None, None]
    nodes = [node("Conv", "x w", "a"), node("Softsign", "a", "s"), node("Conv", "s w", "y")]
    session = fractile.Session(
        model(nodes, {"x": x}, "y", {"w": w}), target="ascend-sim", precision_mode="force_fp32", plugins=[example]
    )
    assert "example.softsign_blocked" in kernels(session)
    assert_close(session.run({"x": x})["y"], x / (1 + abs(x)), 1e-3)
    alone = fractile.Session(model([node("Softsign", "x", "y")], {"x": x}, "y"), plugins=[example])
    assert kernels(alone) == ["example.softsign"]
    assert_close(alone.run({"x": x})["y"], x / (1 + abs(x)), 1e-7)


@pytest.mark.parametrize("target", TARGETS)
def test_kernel_gets_its_format_and_dtype(cases, target):
    serialised = model([node("test.Lanes", "x", "bits count")], {"x": (np.float32, ["N", 3, "H", 2])}, "bits count")
    session = fractile.Session(serialised, target=target, plugins=[cases])
    x = normal(2, 3, 4, 2)
    stored = np.pad(x.astype(np.float16), [(0, 0), (0, 13), (0, 0), (0, 0)]).transpose(0, 2, 3, 1)
    assert_close(session.run({"x": x}), {"bits": stored.reshape(2, -1).view(np.uint16), "count": np.int64(256)})
    assert "precision reduced from float32 to float16" in session.explain()


def leaky_model(x, **attributes):
    return model([node("LeakyRelu", "x", "y", name="leaky", **attributes)], {"x": x}, "y")


def test_a_narrower_override_is_used_only_on_request(build):
    x, halves = np.float32([[1e6, -1 / 3]]), build("DTYPE=FRACTILE_FLOAT16")
    session = fractile.Session(leaky_model(x, alpha=0.5), plugins=[halves])
    assert "cases.marked" not in kernels(session)
    assert_close(session.run({"x": x})["y"], np.where(x < 0, x / 2, x), 0)
    assert "cases.marked" in kernels(fractile.Session(leaky_model(x, alpha=0.5), plugins=[halves], precision="fp16"))


@pytest.mark.parametrize("target", TARGETS)
def test_override_is_not_fused_away(cases, target):
    x, w = np.full((2, 4), -1, np.float32), np.eye(4, dtype=np.float32)
    nodes = [
        node("MatMul", "x w", "p"),
        node("LeakyRelu", "p", "a", alpha=0.25),
        node("Abs", "a", "b"),
        node("LeakyRelu", "b", "c", alpha=0.5),
        node("Neg", "c", "y"),
    ]
    session = fractile.Session(model(nodes, {"x": x}, "y", {"w": w}), target=target, plugins=[cases])
    assert_close(session.run({"x": x})["y"], x * 1.25, 0)


def test_declined_nodes_keep_fractiles_kernels(cases):
    for x, reason in [(np.float32([-4]), "it takes no vectors"), (np.float64([[-4]]), "it takes float32, not float64")]:
        session = fractile.Session(leaky_model(x, alpha=0.5), plugins=[cases])
        assert session.run({"x": x})["y"].item() == -2
        assert reason in session.explain()


@pytest.mark.parametrize(("cost", "wins"), [(0, True), (1000, False)])
def test_kernel_with_a_cost_competes(build, cost, wins):
    x = np.full((64, 64), -4, np.float32)
    session = fractile.Session(leaky_model(x, alpha=0.5), plugins=[build(f"COST={cost}")])
    assert session.run({"x": x})["y"][0, 0] == (-3.5 if wins else -2)


@pytest.mark.parametrize("target", TARGETS)
def test_failing_kernel_leaves_the_session_usable(cases, target):
    x = np.float32([[-13]])
    nodes = [node("Neg", "x", "n"), node("LeakyRelu", "n", "a", name="leaky", alpha=1.0), node("Neg", "a", "y")]
    session = fractile.Session(model(nodes, {"x": x}, "y"), target=target, plugins=[cases])
    with pytest.raises(fractile.Error, match=r'"leaky".*plugin "cases": 13 is unlucky') as failure:
        session.run({"x": x})
    assert failure.value.kind == "runtime"
    assert session.run({"x": x + 1})["y"].item() == -13


def test_plugin_serves_only_the_session_that_names_it(example, tmp_path):
    fractile.Session(roll_model(shift=1), plugins=[example]).save(tmp_path / "roll.plan")
    for source in (roll_model(shift=1), tmp_path / "roll.plan"):
        with pytest.raises(fractile.Error, match=r"unsupported operators: com\.example\.Roll"):
            fractile.Session(source)
    x = normal(2, 3)
    assert_close(fractile.Session(tmp_path / "roll.plan", plugins=[example]).run({"x": x})["y"], np.roll(-x, 1, -1), 0)


def test_command_loads_a_library_in_the_working_directory(command, example, tmp_path, monkeypatch):
    (tmp_path / "roll.onnx").write_bytes(roll_model(shift=1))
    monkeypatch.chdir(example.parent)
    assert "example.roll" in command("explain", tmp_path / "roll.onnx", "--plugin", example.name).stdout


@pytest.mark.parametrize(
    ("serialised", "message"),
    [
        (roll_model(), 'attribute "shift" is missing'),
        (roll_model(shift=1.5), 'attribute "shift"'),
        (roll_model(shift=1, axis=0), 'attribute "axis" is not supported'),
        (roll_model(np.float32(1), shift=1), 'plugin "example": the input must have an axis'),
        (roll_model(np.int32([1]), shift=1), "no kernel.*it takes float32, not int32"),
    ],
    ids=range(5),
)
def test_bad_nodes_are_refused(example, serialised, message):
    with pytest.raises(fractile.Error, match=f'"roll".*{message}'):
        fractile.Session(serialised, plugins=[example])


@pytest.mark.parametrize(
    ("macro", "message"),
    [
        ("ABI=2", "built for version 2 of the plugin ABI, and this Fractile has version 1"),
        ("fractile_plugin=other_name", r"does not export fractile_plugin\(\)"),
        ('FORMAT="NC2"', 'kernel "lanes": unknown format "NC2"'),
        ('NEW_OP="Relu"', "Relu exists already"),
        ('OVERRIDDEN_OP="Leaky"', "Leaky, which is not an operator"),
        ('OVERRIDDEN_OP="Gemm"', "Gemm, which Fractile expresses through other operators"),
        ("LAUNCH=NULL", 'kernel "marked": it has no launch function'),
        ("EXTRA_RANK=99", "shape rule gave rank 101"),
    ],
)
def test_faulty_plugins_are_refused(build, macro, message):
    with pytest.raises(fractile.Error, match=message):
        fractile.Session(model([node("test.Lanes", "x", "y")], {"x": normal(1, 1, 1, 1)}, "y"), plugins=[build(macro)])


def test_files_that_are_not_libraries_are_refused(tmp_path):
    (tmp_path / "text.so").write_text("not a library")
    for path in (tmp_path / "text.so", tmp_path / "missing.so", tmp_path):
        with pytest.raises(fractile.Error, match=f"{path}: cannot"):
            fractile.Session(roll_model(shift=1), plugins=[path])
