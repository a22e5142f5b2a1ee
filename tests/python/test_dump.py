import csv
import json
import pickle
import resource
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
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


def negation():
    return fractile.Session(model([node("Neg", "x", "y", name='a,"\n7,b')], {"x": normal(2)}, "y"))


def test_a_folder_that_is_used_again_keeps_every_run(tmp_path):
    session, shared = negation(), fractile.Dump(tmp_path)
    feeds = [normal(2, seed=seed) for seed in range(5)]
    for x, dump in zip(feeds, [shared, shared, tmp_path, shared, tmp_path], strict=True):
        session.run({"x": x}, dump=dump)
        session.run({"x": x}, dump=fractile.Dump(tmp_path, statistics_only=True))
    index = index_of(tmp_path)
    assert [(entry["run"], entry.get("first_run")) for entry in index] == [
        (0, None),
        (1, None),
        (2, 2),
        (3, None),
        (4, 4),
    ]
    np.testing.assert_array_equal([np.load(tmp_path / entry["file"]) for entry in index], -np.array(feeds))
    with (tmp_path / "statistics.csv").open(newline="") as file:
        rows = [(int(row["run"]), np.float32(row["max"])) for row in csv.DictReader(file)]
    assert rows == [(run, (-x).max()) for run, x in enumerate(feeds)]
    assert fractile.compare(session, {"x": feeds[-1]}, against=tmp_path).error == 0


def test_threads_may_dump_into_one_folder(tmp_path):
    session = negation()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda value: session.run({"x": np.full(2, -value, np.float32)}, dump=tmp_path), range(20)))
    assert sorted(np.load(tmp_path / entry["file"])[0] for entry in index_of(tmp_path)) == list(range(20))


def test_a_run_writes_only_its_own_rows_of_the_index(tmp_path):
    def bytes_written():
        return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])

    session, dump = negation(), fractile.Dump(tmp_path)
    before = bytes_written()
    for _ in range(40):
        session.run({"x": normal(2)}, dump=dump)
    assert bytes_written() - before < 2 * sum(path.stat().st_size for path in tmp_path.iterdir())


@pytest.mark.parametrize("name", ["index.json", "statistics.csv"])
@pytest.mark.parametrize("mine", ["", '{"tensors": []}', "run,order\n1,2\n"])
def test_a_users_own_listing_is_refused_and_kept(tmp_path, name, mine):
    (tmp_path / name).write_text(mine)
    with pytest.raises(fractile.Error, match=f"{name}: a dump would replace it"):
        negation().run({"x": normal(2)}, dump=fractile.Dump(tmp_path, statistics_only=name.endswith("csv")))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, mine)]


def test_files_that_no_index_lists_are_kept(tmp_path):
    negation().run({"x": normal(2)}, dump=tmp_path)
    (tmp_path / "index.json").unlink()
    negation().run({"x": normal(2) + 1}, dump=tmp_path)
    np.testing.assert_array_equal(
        [np.load(path) for path in sorted(tmp_path.glob("*.npy"))], [-normal(2), -(normal(2) + 1)]
    )


def test_a_name_that_matches_nothing_is_an_error(tmp_path):
    with pytest.raises(fractile.Error, match=r'"haed\*" matches no node'):
        fractile.Session(residual_network()).run(FEEDS, dump=fractile.Dump(tmp_path, names=["head", "haed*"]))
    assert list(tmp_path.iterdir()) == []


def test_a_dump_of_version_2_opens_and_one_of_version_1_is_added_to(tmp_path):
    """The fixture holds two dumps of Neg: of [1, 2], and then of [3, 4]."""
    fixtures, feeds = Path(__file__).parents[1] / "fixtures", {"x": np.float32([3, 4])}
    report = fractile.compare(negation(), feeds, against=fixtures / "dump_version2")
    assert [(row["name"], row["error"]) for row in report.tensors] == [("y", 0)]
    folder = shutil.copytree(fixtures / "dump_version1", tmp_path / "dump")
    negation().run(feeds, dump=folder)
    assert index_of(folder)[:-1] == index_of(fixtures / "dump_version1")
    np.testing.assert_array_equal(np.load(folder / index_of(folder)[-1]["file"]), [-3, -4])


def test_names_that_are_not_utf8_stay_apart_and_can_be_given_back(tmp_path):
    x = normal(2)
    nodes = [node("Neg", "in~", "out~", name="node~"), node("Abs", "small", "out^", name="node^")]
    serialised = model(nodes, {"in~": x, "small": x}, "out~ out^").replace(b"~", b"\xe4").replace(b"^", b"\xf6")
    session, feeds = fractile.Session(serialised, shapes={r"in\xe4": [2]}), {r"in\xe4": x, "small": x}
    expected = {r"out\xe4": -x, r"out\xf6": abs(x)}
    assert_close(session.run(feeds, dump=fractile.Dump(tmp_path, names=[r"node\xe4", r"out\xf6"])), expected)
    assert_close({entry["name"]: np.load(tmp_path / entry["file"]) for entry in index_of(tmp_path)}, expected)
    assert {row["name"] for row in fractile.compare(session, feeds, against=tmp_path).tensors} == set(expected)
    session.run(feeds, dump=fractile.Dump(tmp_path, statistics_only=True))
    assert r"node\xf6" in (tmp_path / "statistics.csv").read_text(encoding="utf-8")
    assert_close(pickle.loads(pickle.dumps(session)).run(feeds), expected)
    debugger = fractile.Debugger(session, feeds)
    debugger.break_at(r"node\xe4")
    np.testing.assert_array_equal(debugger.read(debugger.resume().name), -x)
    large = {r"in\xe4": np.float32([1e6, 1]), "small": x}
    recipe = fractile.tune(serialised, [large], precision="fp16").recipe
    assert fractile.Session(serialised, precision=recipe).run(large)[r"out\xe4"][0] == -1e6


def test_a_folders_name_need_not_be_utf8(tmp_path):
    folder, feeds = tmp_path / "gr\udcfc\udcdfe", {"x": normal(2)}
    negation().run(feeds, dump=folder)
    assert fractile.compare(negation(), feeds, against=folder).error == fractile.compare(folder, folder).error == 0
