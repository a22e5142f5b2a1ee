"""What a session holds of its model, and that its files cannot harm it."""

import os
import pickle
import resource
from pathlib import Path

import fractile
import numpy as np
import onnx
import onnxruntime
import pytest
from models import TARGETS, assert_close, graph, model, node, normal, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("error")
ROWS = (np.float32, ["n", 64])
MEGABYTE = 2**20


def layers(seed=0, width=64):
    """Two inputs of one named length, and a default that is folded into a weight."""
    nodes = [node("Add", "a b", "sum"), node("MatMul", "sum w", "p"), node("Mul", "p gain", "q")]
    nodes += [node("Relu", "q", "r"), node("MatMul", "r v", "y")]
    constants = {"w": normal(64, width, seed=seed), "gain": normal(width), "v": normal(width, width, seed=seed + 1)}
    return model(nodes, {"a": ROWS, "b": ROWS, "gain": constants["gain"]}, "y", constants)


def requests(width=64):
    return [
        {"a": normal(3, 64), "b": normal(3, 64, seed=1)},
        {"a": normal(1, 64), "b": normal(5, 64)},
        {"a": normal(3, 64), "b": normal(3, 64, seed=1), "gain": normal(width, seed=2)},
    ]


def write(folder, form, serialised):
    """Gives the file to open."""
    folder.mkdir(exist_ok=True)
    path = folder / "model"
    if form == "plan":
        fractile.Session(serialised).save(path)
    elif form == "external":
        onnx.save(onnx.load_from_string(serialised), path, "protobuf", save_as_external_data=True, location="weights")
    else:
        path.write_bytes(serialised)
    return path


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def is_mapped(folder):
    return str(folder) in Path("/proc/self/maps").read_text()


def weight_bytes(session):
    return session.explain("json")["weight_bytes"]


def overwrite(path, other):
    times = path.stat()
    with path.open("r+b") as file:
        file.write(other.read_bytes())
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


HARMS = {
    "overwritten": overwrite,
    "truncated": lambda path, _: os.truncate(path, 0),
    "deleted": lambda path, _: path.unlink(),
}


@pytest.mark.parametrize("form", ["onnx", "external", "plan"])
@pytest.mark.parametrize("harm", HARMS)
def test_nothing_that_happens_to_its_files_changes_a_run(tmp_path, form, harm):
    session = fractile.Session(write(tmp_path / "used", form, layers()))
    write(tmp_path / "other", form, layers(seed=5))
    assert not is_mapped(tmp_path)
    for path in list((tmp_path / "used").iterdir()):
        HARMS[harm](path, tmp_path / "other" / path.name)
    for feeds in requests():
        assert_close(session.run(feeds), run_onnxruntime(layers(), feeds))

    uses = [session.save, lambda _: pickle.dumps(session), lambda _: fractile.compare(session, requests()[0])]
    for use in uses:
        if harm == "deleted" and form != "external":
            use(tmp_path / "saved")
            continue
        with pytest.raises(fractile.Error, match=r"has changed since the model was loaded|weights: cannot open"):
            use(tmp_path / "saved")


@pytest.mark.parametrize("form", ["onnx", "external", "plan"])
def test_tuning_survives_files_that_are_truncated_while_it_runs(tmp_path, form):
    path = write(tmp_path, form, layers())

    def metric(outputs, reference):
        for file in tmp_path.iterdir():
            os.truncate(file, 0)
        errors.append(float(np.abs(outputs["y"] - reference["y"]).max()))
        return errors[-1]

    errors = []
    fractile.tune(path, requests()[:1], max_error=1e3, metric=metric)
    assert errors


@pytest.mark.parametrize(
    "options", [{}, {"precision": "int8"}, {"precision": "bf16"}, {"target": "ascend-sim"}], ids=str
)
def test_lengths_that_belie_their_names_need_no_more_weights(options):
    def network(first, second):
        nodes = [node("Conv", "a k1", "c", pads=[1] * 4), node("BatchNormalization", "c s s s s", "n")]
        nodes += [node("Add", "n b", "sum"), node("Conv", "sum k2", "d", pads=[1] * 4), node("MatMul", "d w", "y")]
        inputs = {"a": (np.float32, [first, 32, 24, 24]), "b": (np.float32, [second, 32, 24, 24])}
        constants = {"k1": normal(32, 32, 3, 3), "k2": normal(32, 32, 3, 3, seed=1), "w": normal(24, 900)}
        return model(nodes, inputs, "y", constants | {"s": 1 + normal(32) ** 2})

    session = fractile.Session(network("n", "n"), **options)
    assert weight_bytes(session) == weight_bytes(fractile.Session(network("n", "m"), **options))
    feeds = {"a": normal(1, 32, 24, 24), "b": normal(2, 32, 24, 24)}
    assert_close(session.run(feeds), run_onnxruntime(network("n", "m"), feeds), 3e-2 if options else 1e-5)


@pytest.mark.usefixtures("small_pages")
def test_unusual_and_failed_requests_keep_no_memory(tmp_path):
    width = 4096
    session = fractile.Session(write(tmp_path, "onnx", layers(width=width)))
    assert weight_bytes(session) < 68 * MEGABYTE
    session.run(requests(width)[0])
    before = resident_bytes()
    for feeds in requests(width):
        session.run(feeds)
    with pytest.raises(fractile.Error, match="Add"):
        session.run({"a": normal(2, 64), "b": normal(3, 64)})
    assert resident_bytes() - before < 8 * MEGABYTE


@pytest.mark.parametrize("target", TARGETS)
def test_a_branch_that_only_unequal_lengths_take_has_its_weights(tmp_path, target):
    def branch(name, seed):
        return graph(
            [node("MatMul", f"a {name}", f"{name}_y")], {}, {f"{name}_y": ROWS}, {name: normal(64, 64, seed=seed)}
        )

    nodes = [node("Shape", name, f"{name}_rows", end=1) for name in "ab"] + [node("Equal", "a_rows b_rows", "same")]
    nodes.append(node("If", "same", "y", then_branch=branch("w", 0), else_branch=branch("v", 1)))
    serialised = model(nodes, {"a": ROWS, "b": ROWS}, "y")
    session = fractile.Session(write(tmp_path, "onnx", serialised), target=target)
    os.truncate(tmp_path / "model", 0)
    for feeds in requests()[:2]:
        assert_close(session.run(feeds), run_onnxruntime(serialised, feeds), 2e-3)


def test_a_default_that_cannot_be_an_input_leaves_the_others_feedable():
    x, constants = normal(2, 4), {name: normal(4, seed=seed) for seed, name in enumerate(["low", "odd", "high"])}
    nodes = [node("Add", "x low", "a"), node("Sub", "a odd", "b"), node("Mul", "b high", "y")]
    session = fractile.Session(model(nodes, {"x": x} | constants | {"odd": (np.float32, [5])}, "y", constants))
    for name in ("low", "high"):
        values = constants | {name: normal(4, seed=7)}
        expected = (x + values["low"] - values["odd"]) * values["high"]
        assert_close(session.run({"x": x, name: values[name]})["y"], expected)
    with pytest.raises(fractile.Error, match="Sub"):
        session.run({"x": x, "odd": normal(5)})


def test_initializers_are_constants_before_ir_version_4():
    w = normal(64, 64)
    proto = onnx.load_from_string(model([node("MatMul", "x w", "y")], {"x": ROWS, "w": w}, "y", {"w": w}, opset=8))
    proto.ir_version = 3
    assert onnxruntime.InferenceSession(proto.SerializeToString()).get_overridable_initializers() == []
    session = fractile.Session(proto.SerializeToString())
    assert session.overridable_inputs == []
    assert weight_bytes(session) < 2 * w.nbytes
    assert_close(session.run({"x": w})["y"], w @ w)


@pytest.mark.usefixtures("small_pages")
def test_a_mapped_embedding_table_is_not_copied(tmp_path):
    table, ids = normal(16384, 1024), np.array([3, 16383])
    path = write(tmp_path, "external", model([node("Gather", "table ids", "y")], {"ids": ids}, "y", {"table": table}))
    before = resident_bytes()
    session = fractile.Session(path, map_weights=True)
    assert_close(session.run({"ids": ids})["y"], table[ids])
    assert resident_bytes() - before < table.nbytes / 4
    assert is_mapped(tmp_path / "weights")
    session.save(tmp_path / "saved")
    for map_weights in (False, True):
        assert_close(fractile.Session(tmp_path / "saved", map_weights=map_weights).run({"ids": ids})["y"], table[ids])


def test_a_mapped_weight_that_is_an_output_is_copied(tmp_path):
    w = normal(200, 200)
    session = fractile.Session(write(tmp_path, "external", model([], {}, "w", {"w": w})), map_weights=True)
    session.run({})["w"][...] = 0
    assert_close(session.run({})["w"], w)


def test_a_request_of_empty_extents_needs_no_file(tmp_path):
    nodes = [node("Shape", "x", "leading", end=2), node("Concat", "leading width", "target", axis=0)]
    nodes += [node("Flatten", "x", "rows", axis=2), node("MatMul", "rows w", "p"), node("Reshape", "p target", "y")]
    constants = {"width": np.array([64]), "w": normal(8, 64)}
    serialised = model(nodes, {"x": (np.float32, ["batch", "tokens", 8])}, "y", constants)
    session = fractile.Session(write(tmp_path, "onnx", serialised))
    os.truncate(tmp_path / "model", 0)
    assert weight_bytes(session) < 2 * constants["w"].nbytes
    assert_close(session.run({"x": normal(0, 0, 8)}), run_onnxruntime(serialised, {"x": normal(0, 0, 8)}))


@pytest.mark.parametrize("rows", ["minus one", "computed"])
@pytest.mark.parametrize("steps", ["heads", "axes heads", "axes scale heads", "axes half heads", "axes", "axes scale"])
def test_flattened_projections_are_held_once_whatever_is_known_of_their_extents(rows, steps):
    constants = {"width": np.array([64]), "split": np.array([4, 16]), "scale": normal(64), "half": np.float32(0.5)}
    nodes = [node("Add", "x z", "sum"), node("Shape", "x", "leading", end=2)]
    nodes += [node("Concat", "leading width", "axes", axis=0), node("Concat", "leading split", "heads", axis=0)]
    if rows == "computed":
        nodes += [node("Slice", "leading zero one", "b"), node("Slice", "leading one two", "s")]
        nodes += [node("Mul", "b s", "count"), node("Concat", "count width", "flat", axis=0)]
        constants |= {"zero": np.array([0]), "one": np.array([1]), "two": np.array([2])}
    else:
        constants["flat"] = np.array([-1, 64])
    for seed, name in enumerate("qkv"):
        constants[f"{name}_w"] = normal(64, 64, seed=seed)
        nodes += [node("Reshape", "sum flat", f"{name}_in"), node("MatMul", f"{name}_in {name}_w", f"{name}0")]
        for i, step in enumerate(steps.split()):
            nodes.append(node("Mul" if step in ("scale", "half") else "Reshape", f"{name}{i} {step}", f"{name}{i + 1}"))
        nodes.append(
            node("Softmax", nodes[-1].output[0], name) if name == "v" else node("Neg", nodes[-1].output[0], name)
        )
    declared = (np.float32, ["batch", "tokens", 64])
    session = fractile.Session(model(nodes, {"x": declared, "z": declared}, "q k v", constants))
    assert weight_bytes(session) < 4 * constants["q_w"].nbytes
    unnamed = model(nodes, dict.fromkeys("xz", (np.float32, [None, None, 64])), "q k v", constants)
    for batch in (2, 1):
        feeds = {"x": normal(2, 5, 64), "z": normal(batch, 5, 64, seed=1)}
        assert_close(session.run(feeds), run_onnxruntime(unnamed, feeds))
