import json

import ml_dtypes
import numpy as np
import pytest
from models import assert_close, model, node, normal, run_onnxruntime
from networks import residual_network, save_feeds

X = normal(1, 3, 12, 12)


@pytest.fixture
def network(tmp_path):
    path = tmp_path / "network.onnx"
    path.write_bytes(residual_network())
    return path


@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">f4")], ids=["clean", "fortran", "big-endian"])
def test_run_writes_and_summarises_each_output(command, network, tmp_path, x):
    printed = command("run", network, *save_feeds(tmp_path, {"x": x}), "-o", tmp_path / "out", "--json").stdout
    expected = run_onnxruntime(residual_network(), {"x": X})["y"]
    assert_close(np.load(tmp_path / "out/y.npy"), expected)
    (summary,) = json.loads(printed)["outputs"]
    assert (summary["name"], summary["shape"]) == ("y", [1, 10])
    assert summary["max"] == pytest.approx(expected.max(), rel=1e-4)


def test_an_outputs_name_cannot_leave_the_folder(command, tmp_path):
    names = ["../up", "/root", "a/b", "a%2Fb", "x" * 300, "x" * 301]
    (tmp_path / "m.onnx").write_bytes(model([node("Neg", "x", name) for name in names], {"x": X}, " ".join(names)))
    command("run", tmp_path / "m.onnx", *save_feeds(tmp_path, {"x": X}), "-o", tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "out", "x.npy"]
    assert [np.array_equal(np.load(path), -X) for path in (tmp_path / "out").iterdir()] == [True] * len(names)


def test_explain_gives_kernels_fusions_conversions_and_reasons(command, network):
    plan = json.loads(command("explain", network, "--shape", "x=1x3x64x64", "--json").stdout)
    stem = next(node for node in plan["nodes"] if "stem" in node["fused"])
    assert (stem["provider"], stem["fused"]) == ("simd", ["stem", "relu"])
    assert all(
        rival["predicted_us"] + rival["added_conversions_us"] >= stem["predicted_us"] for rival in stem["rivals"]
    )
    assert stem["rivals"]
    assert plan["conversions"]["TransData"] == sum(node["op"] == "TransData" for node in plan["nodes"]) <= 2
    assert plan["arena_bytes"] >= 32 * 64 * 64 * 4
    assert "fused: stem, relu" in command("explain", network).stdout
    assert "fused:" not in command("explain", network, "--no-fuse").stdout


def test_bench_profiles_and_traces_each_node(command, network, tmp_path):
    trace = tmp_path / "trace.json"
    arguments = ["--shape", "x=1x3x16x16", "--runs", 3, "--profile", "--trace", trace, "--json"]
    report = json.loads(command("bench", network, *arguments).stdout)
    assert report["runs"] == 3
    assert list(report["latency_ms"]) == ["max", "min", "p50", "p90", "p99"]
    assert report["peak_memory_bytes"] > 0
    events = json.loads(trace.read_text())["traceEvents"]
    assert [event["name"] for event in events] == [row["name"] for row in report["profile"]]
    assert sum(row["gflops"] > 0 for row in report["profile"]) >= 4


def test_a_bad_model_is_named(command, network, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(network.read_bytes()[:5000])
    (tmp_path / "text.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "empty.onnx").touch()
    for name in ("missing.onnx", "cut.onnx", "text.onnx", "empty.onnx", ""):
        done = command("run", tmp_path / name, status=2)
        assert done.stderr.startswith(f"fractile: error: {tmp_path / name}: ")
        assert (done.stderr.count("\n"), done.stdout) == (1, "")


def test_all_unsupported_operators_are_listed_at_once(command, tmp_path):
    nodes = [node("acme.First", "x", "a"), node("acme.Second", "a", "y")]
    (tmp_path / "m.onnx").write_bytes(model(nodes, {"x": X}, "y"))
    message = command("explain", tmp_path / "m.onnx", status=2).stderr
    assert "acme.First" in message
    assert "acme.Second" in message


def test_bad_arguments_get_one_message(command, network, tmp_path):
    for arguments, words in [
        ([], 'input "x" is missing'),
        (save_feeds(tmp_path, {"x": X.astype(np.int32)}), "but is int32 [1,3,12,12]"),
        (save_feeds(tmp_path, {"z": X}), 'there is no input "z"'),
        (["-i", "x"], "NAME=FILE.npy"),
        (["-i", f"x={network}"], str(network)),
        (["--shape", "x=1x3xtwo"], "such as 1x3x224x224"),
        (["--frobnicate"], "--frobnicate"),
    ]:
        assert words in command("run", network, *arguments, status=2).stderr
    assert "FRACTILE_ISA" in command("explain", network, status=2, environment={"FRACTILE_ISA": "mmx"}).stderr
    assert 'unknown command "frob"' in command("frob", status=2).stderr
    assert "--dump-run 1" in command("run", network, "--dump", tmp_path, "--dump-run", 1, status=2).stderr


def test_a_name_with_an_equals_sign_and_a_dtype_that_npy_lacks_are_fed(command, tmp_path):
    narrow = X.astype(ml_dtypes.bfloat16)
    (tmp_path / "m.onnx").write_bytes(model([node("Cast", "a=b", "y", to=1)], {"a=b": narrow}, "y"))
    np.save(tmp_path / "c=d.npy", X)
    command("run", tmp_path / "m.onnx", "-i", f"a=b={tmp_path / 'c=d.npy'}", "-o", tmp_path / "out")
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), narrow.astype(np.float32))


def test_bench_says_when_its_own_inputs_fail(command, tmp_path):
    lookup = model([node("Gather", "table i", "y")], {"i": np.array([0])}, "y", {"table": normal(1, 4)})
    (tmp_path / "m.onnx").write_bytes(lookup)
    assert "made-up inputs" in command("bench", tmp_path / "m.onnx", status=2).stderr
