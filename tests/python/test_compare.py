import json
import subprocess
import sys

import fractile
import numpy as np
import onnx
import pytest
from models import graph, model, node, normal
from networks import masked_softmax, minilm_feeds, normalising_stack, residual_network, save_feeds

FEEDS = {"x": normal(4, 48)}
IMAGE = {"x": normal(1, 3, 12, 12)}


def test_names_the_node_that_overflows_silently(command, tmp_path):
    (tmp_path / "m.onnx").write_bytes(normalising_stack())
    arguments = ["compare", tmp_path / "m.onnx", *save_feeds(tmp_path, FEEDS)]
    assert command(*arguments, "--precision", "fp16", status=1).stdout.startswith('culprit: node "layer1/square"')
    report = json.loads(command(*arguments, "--json").stdout)
    assert (report["culprit"], report["error"] < 1e-5) == (None, True)


@pytest.mark.parametrize("options", [{"precision": "fp16"}, {"target": "ascend-sim"}], ids=str)
def test_tells_added_error_from_inherited_error(options):
    report = fractile.compare(normalising_stack(), FEEDS, **options)
    rows = {row["node"]: row for row in report.tensors}
    assert report.culprit == "layer1/square"
    assert rows["layer2/dense"]["error"] > 0.1
    assert rows["layer2/dense"]["added_error"] < 2e-3
    got, expected = (fractile.Session(normalising_stack(), **each).run(FEEDS)["y"] for each in (options, {}))
    assert report.error == pytest.approx(np.linalg.norm(got - expected) / np.linalg.norm(expected), rel=1e-4)


def test_a_saturated_mask_is_not_blamed():
    report = fractile.compare(masked_softmax(), {"x": normal(3, 8) - 20, "length": np.array(5)}, precision="fp16")
    assert max(row["added_error"] for row in report.tensors) < 0.01


def test_finds_a_node_planted_in_a_real_model(minilm):
    planted = onnx.load(minilm)
    position, victim = [(i, each) for i, each in enumerate(planted.graph.node) if each.op_type == "Erf"][3]
    nodes = [node("Mul", f"{victim.input[0]} gain", "up", name="planted"), node("Div", "up gain", "down")]
    planted.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(60000), "gain"))
    victim.input[0] = "down"
    for each in reversed(nodes):
        planted.graph.node.insert(position, each)
    assert fractile.compare(planted.SerializeToString(), minilm_feeds(2, 9), precision="fp16").culprit == "planted"


def test_finds_a_node_inside_a_loop():
    declared = (np.float32, [4])
    body = graph(
        [node("Mul", "v v", "squared", name="square"), node("Identity", "go", "again")],
        {"i": (np.int64, []), "go": (np.bool_, []), "v": declared},
        {"again": (np.bool_, []), "squared": declared},
    )
    serialised = model([node("Loop", "trips - x", "y", body=body)], {"x": declared}, "y", {"trips": np.array(4)})
    assert fractile.compare(serialised, {"x": np.full(4, 3, np.float32)}, precision="fp16").culprit == "square"


def test_names_the_rewrite_that_changes_a_result():
    """The convolution alone overflows, and no longer does once the scale is folded into its weights."""
    x = np.full((1, 1, 2, 2), 1e25, np.float32)
    nodes = [node("Conv", "x w", "c"), node("Mul", "c scale", "y")]
    constants = {"w": np.full((1, 1, 1, 1), 1e25, np.float32), "scale": np.float32(1e-25)}
    serialised = model(nodes, {"x": x}, "y", constants)
    assert fractile.compare(serialised, {"x": x}, passes=True).culprit_pass == "epilogues"
    assert fractile.compare(residual_network(), IMAGE, passes=True).culprit_pass is None


def test_compares_with_a_dump_and_two_dumps(command, tmp_path):
    fractile.Session(normalising_stack(), fuse=False).run(FEEDS, dump=tmp_path / "good")
    device = fractile.Dump(tmp_path / "bad", device_layout=True)
    fractile.Session(normalising_stack(), target="ascend-sim").run(FEEDS, dump=device)
    assert (
        fractile.compare(normalising_stack(), FEEDS, precision="fp16", against=tmp_path / "good").culprit
        == "layer1/square"
    )
    assert (
        json.loads(command("compare", tmp_path / "bad", tmp_path / "good", "--json", status=1).stdout)["culprit"]
        == "layer1/square"
    )
    assert fractile.compare(tmp_path / "good", tmp_path / "good").error == 0
    (tmp_path / "empty").mkdir()
    assert "it is not a dump" in command("compare", tmp_path / "good", tmp_path / "empty", status=2).stderr


def test_reads_each_generation_of_mindspores_names_and_its_device_formats(tmp_path):
    conv, dense = normal(1, 20, 3, 3), normal(5, 18)
    host, device, early = (tmp_path / name / "rank_0/net/0/0" for name in ("host", "device", "early"))
    for folder in (host, device, early):
        folder.mkdir(parents=True)
    np.save(host / "Conv2D.Default_conv.1-op1.0.0.1700000000000001.output.0.DefaultFormat.float32.npy", conv)
    np.save(host / "Conv2D.Default_conv.1-op1.0.0.1700000000000000.input.0.DefaultFormat.float32.npy", conv + 1)
    np.save(host / "123456.npy", dense)
    (host / "mapping.csv").write_text(
        "123456.npy,MatMul.Default_fc-op2.0.0.1700000000000002.output.0.DefaultFormat.npy\r\n"
    )
    blocked = (
        np.pad(conv, [(0, 0), (0, 12), (0, 0), (0, 0)])
        .reshape(1, 2, 16, 3, 3)
        .transpose(0, 1, 3, 4, 2)
        .astype(np.float16)
    )
    fractal = np.pad(dense * 1.5, [(0, 11), (0, 14)]).reshape(1, 16, 2, 16).transpose(2, 0, 1, 3).astype(np.float16)
    np.save(device / "Conv2D.Default_conv.1-op1.7.2.1700000000000011.output.0.NC1HWC0.npy", blocked)
    np.save(device / "MatMul.Default_fc-op2.8.2.1700000000000012.output.0.FRACTAL_NZ.npy", fractal)
    blocked.tofile(early / "Default--conv.1-op1_output_0_shape_1_2_3_3_16_Float16_NC1HWC0.bin")
    fractal.tofile(early / "Default--fc-op2_output_0_shape_2_1_16_16_kNumberTypeFloat16_FRACTAL_NZ.bin")
    for name in ("device", "early"):
        report = fractile.compare(tmp_path / name, tmp_path / "host")
        assert sorted(row["error"] for row in report.tensors) == pytest.approx([0, 0.5], abs=1e-3)
        assert report.culprit.endswith("fc-op2")


def test_metrics_are_numpys(tmp_path):
    x, y = normal(200) + 3, normal(200) + 3 + normal(200, seed=1) / 5
    for name, array in (("x", x), ("y", y)):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "Add.add.0.0.1.output.0.ND.npy", array)
    (row,) = fractile.compare(tmp_path / "x", tmp_path / "y", metrics=True).tensors
    x, y = x.astype(np.float64), y.astype(np.float64)
    p, q = (np.maximum((v - v.min()) / np.ptp(v), 2.0**-23) for v in (x, y))
    p, q, gap, ratio = p / p.sum(), q / q.sum(), abs(x - y), abs(x / y - 1)
    assert row["metrics"] == pytest.approx(
        {
            "CosineSimilarity": x @ y / np.linalg.norm(x) / np.linalg.norm(y),
            "MaxAbsoluteError": gap.max(),
            "AccumulatedRelativeError": ratio.sum(),
            "RelativeEuclideanDistance": np.linalg.norm(gap) / np.linalg.norm(y),
            "KullbackLeiblerDivergence": (p * np.log(p / q)).sum(),
            "Mean": x.mean(),
            "StandardDeviation": x.std(),
            "ReferenceMean": y.mean(),
            "ReferenceStandardDeviation": y.std(),
            "MeanAbsoluteError": gap.mean(),
            "RootMeanSquareError": np.sqrt((gap**2).mean()),
            "MaxRelativeError": ratio.max(),
            "MeanRelativeError": ratio.mean(),
        }
    )


@pytest.mark.usefixtures("small_pages")
def test_memory_does_not_grow_with_depth(tmp_path):
    x = normal(1 << 20)

    def peak_kibibytes(depth):
        nodes = [node("Sin", f"t{i}", f"t{i + 1}") for i in range(depth)]
        (tmp_path / "m.onnx").write_bytes(model(nodes, {"t0": x}, f"t{depth}"))
        words = ["fractile", "compare", tmp_path / "m.onnx", *save_feeds(tmp_path, {"t0": x}), "--no-fuse"]
        script = "import resource, subprocess, sys; subprocess.check_output(sys.argv[1:]); "
        script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        return int(subprocess.check_output([sys.executable, "-c", script, *words]))

    assert peak_kibibytes(40) < peak_kibibytes(4) + 4 * x.nbytes / 1024


def test_says_when_no_output_was_compared(tmp_path):
    session = fractile.Session(normalising_stack(), fuse=False)
    session.run(FEEDS, dump=fractile.Dump(tmp_path / "part", names="layer0/*"))
    session.run(FEEDS, dump=tmp_path / "whole")
    report = fractile.compare(normalising_stack(), FEEDS, precision="fp16", against=tmp_path / "part")
    assert not report.is_error_of_outputs
    assert "no output of the model was compared" in str(report)
    assert not fractile.compare(tmp_path / "whole", tmp_path / "part").is_error_of_outputs
    assert fractile.compare(session, FEEDS, against=tmp_path / "whole").is_error_of_outputs


def test_another_shape_is_not_called_an_overflow(tmp_path):
    session = fractile.Session(model([node("Neg", "x", "y")], {"x": (np.float32, ["n"])}, "y"))
    session.run({"x": normal(2)}, dump=tmp_path)
    assert "shape [3], where the reference has [2]" in str(
        fractile.compare(session, {"x": normal(3)}, against=tmp_path)
    )
