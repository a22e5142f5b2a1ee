import csv
import json
import resource
import subprocess
from pathlib import Path

import fractile
import numpy as np
import onnx
import pytest
from models import assert_close, model, node, normal, run_onnxruntime
from networks import residual_network, save_feeds

FEEDS = {"x": normal(1, 3, 12, 12)}


@pytest.fixture(scope="module")
def every_tensor():
    exposed = onnx.load_from_string(residual_network())
    exposed.graph.output.extend(onnx.ValueInfoProto(name=each.output[0]) for each in exposed.graph.node[:-1])
    return run_onnxruntime(exposed.SerializeToString(), FEEDS)


def index_of(folder):
    return json.loads((folder / "index.json").read_text())["tensors"]


def test_an_unfused_dump_holds_each_tensor_in_order(command, every_tensor, tmp_path):
    (tmp_path / "m.onnx").write_bytes(residual_network())
    command("run", tmp_path / "m.onnx", *save_feeds(tmp_path, FEEDS), "--no-fuse", "--dump", tmp_path / "dump")
    index = index_of(tmp_path / "dump")
    assert [entry["node"] for entry in index] == [each.name for each in onnx.load(tmp_path / "m.onnx").graph.node]
    assert [entry["order"] for entry in index] == list(range(len(index)))
    assert_close({entry["name"]: np.load(tmp_path / "dump" / entry["file"]) for entry in index}, every_tensor)


def test_a_device_layout_dump_holds_what_the_device_does(every_tensor, tmp_path):
    session = fractile.Session(residual_network(), target="ascend-sim")
    session.run(FEEDS, dump=fractile.Dump(tmp_path, device_layout=True, names=["right"]))
    (entry,) = [entry for entry in index_of(tmp_path) if entry["name"] == "right"]
    stored = np.load(tmp_path / entry["file"])
    assert (entry["layout"], stored.dtype, stored.shape) == ("NC1HWC0", np.float16, (1, 1, 12, 12, 16))
    assert_close(stored[:, 0].transpose(0, 3, 1, 2).astype(np.float32), every_tensor["right"], 2e-3)


def test_filters_by_name_and_by_run(tmp_path):
    session = fractile.Session(residual_network(), fuse=False)
    dump = fractile.Dump(tmp_path, names=["r*t", "head"], runs=[1, 3])
    for _ in range(5):
        session.run(FEEDS, dump=dump)
    index = index_of(tmp_path)
    assert [(entry["run"], entry["node"]) for entry in index] == [(1, "right"), (1, "head"), (3, "right"), (3, "head")]
    assert {path.name for path in tmp_path.iterdir()} == {"index.json", *(entry["file"] for entry in index)}


def test_statistics_are_numpys_and_names_stay_text(tmp_path):
    x = np.array([-2, -1, 0, 0, 1, 4, 9], np.float32)
    name = '=HYPERLINK("a,b")\nc'
    session = fractile.Session(model([node("Log", "x", "y", name=name)], {"x": x}, "y"))
    session.run({"x": x}, dump=fractile.Dump(tmp_path, statistics_only=True))
    assert [path.name for path in tmp_path.iterdir()] == ["statistics.csv"]
    with (tmp_path / "statistics.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    finite = np.log(x[4:])
    assert (row["node"], row["nans"], row["infinities"]) == ("'" + name, "2", "2")
    expected = [finite.min(), finite.max(), finite.mean(), np.linalg.norm(finite)]
    assert [float(row[key]) for key in ("min", "max", "mean", "norm")] == pytest.approx(expected, abs=1e-6)


def test_a_dump_that_cannot_be_written_leaves_no_file(tmp_path):
    (tmp_path / "m.onnx").write_bytes(residual_network())
    words = ["fractile", "run", tmp_path / "m.onnx", *save_feeds(tmp_path, FEEDS), "--dump", tmp_path / "dump"]

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    done = subprocess.run(words, capture_output=True, text=True, preexec_fn=limit_file_size, check=False)
    assert done.returncode == 2
    assert "cannot write" in done.stderr
    assert list((tmp_path / "dump").iterdir()) == []


def test_a_dump_of_version_1_opens():
    """Relu, then Neg, of arange(-12, 12) as [1,2,3,4], as ascend-sim held them."""
    x = np.arange(-12, 12, dtype=np.float32).reshape(1, 2, 3, 4)
    serialised = model([node("Relu", "x", "r", name="relu"), node("Neg", "r", "y", name="neg")], {"x": x}, "y")
    report = fractile.compare(
        serialised, {"x": x}, against=Path(__file__).parents[1] / "fixtures/dump_version1", fuse=False
    )
    assert [(row["name"], row["error"]) for row in report.tensors] == [("r", 0), ("y", 0)]


@pytest.mark.parametrize(
    ("version", "words"), [("2.5e85", "out of range"), ("[" * 100_000 + "]" * 100_000, "nests")], ids=["huge", "deep"]
)
def test_hostile_json_in_a_dump_or_a_recipe_is_refused(tmp_path, version, words):
    path = tmp_path / "index.json"
    path.write_text(f'{{"format": "fractile-dump", "version": {version}, "tensors": []}}')
    with pytest.raises(fractile.Error, match=f"{tmp_path.name}.*{words}"):
        fractile.compare(tmp_path, tmp_path)
    with pytest.raises(fractile.Error, match=f"index.json.*{words}"):
        fractile.Session(residual_network(), precision=path)
