"""Reading models: functions, external data, unusual but valid graphs, and files that are wrong."""

import fractile
import numpy as np
import onnx
import pytest
from models import TARGETS, assert_close
from node_cases import float_source, ints
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from small_graphs import body, check, check_refused, check_runs, load, model, node

floats = float_source(7)
X, W = floats(2, 24), floats(24, 24)


def linear():
    return model([node("MatMul", "x w", "y")], {"x": X}, "y", {"w": W})


def assert_is_linear(session):
    assert_close(session.run({"x": X})["y"], X @ W)


def function(name, inputs, outputs, nodes, opset=21, **defaults):
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("local", 1)]
    attributes = [helper.make_attribute(*pair) for pair in defaults.items()]
    return helper.make_function("local", name, inputs.split(), outputs.split(), nodes, opsets, None, attributes)


def referring(proto, name, reference):
    proto.attribute.append(AttributeProto(name=name, ref_attr_name=reference, type=AttributeProto.FLOAT))
    return proto


def test_functions_nest_and_pass_attributes_on():
    leaky = function("Leaky", "x", "y", [referring(node("LeakyRelu", "x", "y"), "alpha", "slope")], slope=0.5)
    calls = [referring(node("local.Leaky", "x", "t"), "slope", "first"), node("local.Leaky", "t", "y")]
    functions = [function("Twice", "x", "y", calls, first=0.25), leaky]
    nodes = [node("local.Twice", "x", "t"), node("local.Twice", "t", "y", first=4.0)]
    check(nodes, {"x": X}, {"t": np.where(X < 0, X / 8, X), "y": np.where(X < 0, X / 4, X)}, functions=functions)


def test_a_function_has_its_own_opset_and_optional_inputs():
    steps = [node("Clip", "x low high", "c"), node("Unsqueeze", "c", "y", axes=[0])]
    functions = [function("Limit", "x low high", "y c", steps, opset=11)]
    nodes = [node("local.Limit", "x - zero", "a"), node("local.Limit", "x zero", "b c")]
    expected = {"a": np.minimum(X, 0)[None], "c": np.maximum(X, 0)}
    check(nodes, {"x": X}, expected, {"zero": np.float32(0)}, functions=functions)


def test_a_function_that_calls_itself_is_refused():
    functions = [function("Again", "x", "y", [node("local.Again", "x", "y")])]
    check_refused(model([node("local.Again", "x", "y")], {"x": X}, "y", functions=functions), "nested more than")


def with_external_weight(location, **entries):
    proto = linear()
    weight = proto.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    return proto


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents if isinstance(contents, bytes) else contents.SerializeToString())
    return path


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_as_onnx_writes_it(tmp_path, one_file):
    onnx.save(linear(), tmp_path / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=one_file)
    assert_is_linear(fractile.Session(tmp_path / "m.onnx"))


@pytest.mark.parametrize("target", TARGETS)
def test_external_data_may_be_unaligned_and_is_not_needed_after_loading(tmp_path, target):
    data = write(tmp_path / "weights" / "w.bin", b"abc" + W.tobytes())
    path = write(tmp_path / "m.onnx", with_external_weight("weights/w.bin", offset=3, length=W.nbytes))
    session = fractile.Session(path, target=target)
    data.write_bytes(b"")
    path.write_bytes(b"")
    assert_is_linear(session)


def test_a_model_in_bytes_needs_the_folder_of_its_data(tmp_path):
    write(tmp_path / "w.bin", W.tobytes())
    assert_is_linear(load(with_external_weight("w.bin"), external_data=tmp_path))
    check_refused(with_external_weight("w.bin"), "w.bin.*external_data")


def test_external_data_must_lie_in_the_folder(tmp_path):
    outside = write(tmp_path / "w.bin", W.tobytes())
    folder = tmp_path / "model"
    (folder / "sub").mkdir(parents=True)
    (folder / "link.bin").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in ("../w.bin", "sub/../../w.bin", outside, "link.bin", "up/w.bin"):
        proto = with_external_weight(location)
        with pytest.raises(fractile.Error, match="outside the model's folder"):
            fractile.Session(write(folder / "m.onnx", proto))
        with pytest.raises(fractile.Error, match="outside the model's folder"):
            load(proto, external_data=folder)


def test_a_cache_of_symbolic_links_loads(tmp_path):
    write(tmp_path / "blobs" / "1f", with_external_weight("model.onnx_data"))
    write(tmp_path / "blobs" / "2e", W.tobytes())
    folder = tmp_path / "snapshots" / "main" / "onnx"
    folder.mkdir(parents=True)
    (folder / "model.onnx").symlink_to("../../../blobs/1f")
    (folder / "model.onnx_data").symlink_to("../../../blobs/2e")
    assert_is_linear(fractile.Session(folder / "model.onnx"))


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("absent.bin", {}, "absent.bin"),
        ("w.bin", {"offset": 4}, "has only 2304"),
        ("w.bin", {"offset": 2**64 - 1}, "has only 2304"),
        ("w.bin", {"offset": -1}, "offset"),
        ("w.bin", {"length": 8}, "takes 2304 bytes"),
        (".", {}, "not a regular file"),
    ],
)
def test_wrong_external_data_names_the_model_and_the_tensor(tmp_path, location, entries, message):
    write(tmp_path / "w.bin", W.tobytes())
    with pytest.raises(fractile.Error, match=f'm.onnx.*"w".*{message}'):
        fractile.Session(write(tmp_path / "m.onnx", with_external_weight(location, **entries)))


def test_an_initializer_that_is_an_input_is_a_default():
    proto = model([node("Reshape", "x shape", "y")], {"x": X, "shape": ints(6, 8)}, "y", {"shape": ints(6, 8)})
    session = load(proto)
    assert [info.name for info in session.inputs] == ["x"]
    assert [info.name for info in session.overridable_inputs] == ["shape"]
    check_runs(proto, ({"x": X}, {"y": X.reshape(6, 8)}), ({"x": X, "shape": ints(3, -1)}, {"y": X.reshape(3, 16)}))


@pytest.mark.parametrize("target", TARGETS)
def test_outputs_that_are_inputs_constants_or_intermediates_are_arrays_of_their_own(target):
    nodes = [node("MatMul", "x w", "p"), node("Identity", "p", "same"), node("Relu", "p", "y")]
    nodes += [node("Flatten", "x", "flat"), node("Shape", "x", "shape")]
    expected = {"y": np.maximum(X @ W, 0), "x": X, "w": W, "p": X @ W, "same": X @ W, "flat": X, "shape": ints(2, 24)}
    session = load(model(nodes, {"x": X}, " ".join(expected), {"w": W}), target=target)
    x = X.copy()
    for _ in range(2):
        for name, output in session.run({"x": x}).items():
            assert_close(output, expected[name])
            output[...] = 0
    assert_close(x, X)


def test_nodes_may_be_unsorted_unnamed_or_unused():
    nodes = [node("Neg", "a", "y"), node("Abs", "x", "a"), node("Exp", "spare", "unused")]
    for proto in nodes:
        proto.name = ""
    check(nodes, {"x": X, "spare": X}, {"y": -np.abs(X)})


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, np.int8, np.int32, np.int64, np.uint64, bool])
def test_weights_in_typed_fields(dtype):
    values = np.array([[1, 0, 100], [-3, 7, 2]]).astype(dtype)
    proto = model([], {}, "w")
    proto.graph.initializer.append(
        helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [2, 3], values)
    )
    check_runs(proto, ({}, {"w": values}))


@pytest.mark.parametrize("indices", [ints(1, 5), ints(0, 1, 1, 2).reshape(2, 2)])
def test_sparse_initializers(indices):
    proto = model([], {}, "w")
    values = numpy_helper.from_array(np.float32([4, 5]), "w")
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 3]))
    check_runs(proto, ({}, {"w": np.float32([[0, 4, 0], [0, 0, 5]])}))


def test_extents_of_one_name_may_differ_after_all():
    proto = model([node("Concat", "a b", "c", axis=0), node("Shape", "c", "y")], {"a": X, "b": X}, "y")
    for value in proto.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = "n"
    check_runs(proto, ({"a": X, "b": X}, {"y": ints(4, 24)}), ({"a": X, "b": W}, {"y": ints(26, 24)}))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("Add", "x b", "y"), node("Neg", "y", "b")], "cycle"),
        ([node("Add", "x y", "y")], "cycle"),
        ([node("Add", "x ghost", "y")], 'make_y.*"ghost"'),
        ([node("Neg", "x", "z")], '"y"'),
        ([node("Neg", "x", "y"), node("Abs", "x", "y")], "already defined"),
        ([node("Add", "x", "y")], "make_y.*input 1 is required"),
        ([node("Neg", "x x", "y")], "make_y.*at most 1"),
        ([node("Concat", "x x", "y")], "make_y.*axis"),
        ([node("Concat", "x x", "y", axis="last")], "make_y.*axis"),
        ([node("Neg", "x", "y", colour=1)], "make_y.*colour"),
        ([node("Loop", "- - x", "y", body=body([node("Neg", "ghost", "n")], "i go a", "go n"))], '"ghost"'),
        ([node("If", "x", "y")], "make_y.*then_branch"),
    ],
)
def test_a_wrong_graph_is_refused(nodes, message):
    check_refused(model(nodes, {"x": X}, "y"), message)


def test_all_unsupported_operators_are_listed_at_once():
    step = body([node("Deep", "a", "n")], "i go a", "go n")
    nodes = [node("Odd", "x", "a"), node("Odd", "a", "b"), node("local.Strange", "b", "c")]
    with pytest.raises(fractile.Error, match=r"Deep.*Odd.*make_a.*1 more.*local\.Strange") as error:
        load(model([*nodes, node("Loop", "- - c", "y", body=step)], {"x": X}, "y"))
    assert error.value.kind == "unsupported"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dims": [24, 24], "raw_data": W.tobytes()[:-4]}, "takes 2304 bytes, but it has 2300"),
        ({"dims": [24, 24], "float_data": [1, 2]}, "takes 2304 bytes, but it has 8"),
        ({"dims": [24, 24]}, "but it has 0"),
        ({"dims": [24, -24]}, "negative"),
        ({"dims": [1 << 40, 1 << 40]}, "limit|overflow"),
    ],
)
def test_a_weight_must_fill_its_shape(fields, message):
    proto = linear()
    proto.graph.initializer[0].CopyFrom(TensorProto(name="w", data_type=TensorProto.FLOAT, **fields))
    check_refused(proto, f'"w".*({message})')


def test_an_opset_from_the_future_is_refused():
    check_refused(model([node("Neg", "x", "y")], {"x": X}, "y", opset=999), "opset 999")


@pytest.mark.parametrize("contents", [b"", b"<html>404</html>", b"PK\x03\x04" + bytes(99), b"version https://git-lfs"])
def test_other_files_are_named_and_refused(tmp_path, contents):
    with pytest.raises(fractile.Error, match=r"m\.onnx.*(not an ONNX model|LFS)"):
        fractile.Session(write(tmp_path / "m.onnx", contents))


def test_a_missing_file_or_a_folder_is_refused(tmp_path):
    for path in (tmp_path / "absent.onnx", tmp_path):
        with pytest.raises(fractile.Error, match=path.name):
            fractile.Session(path)


def test_every_truncation_is_refused():
    proto = linear()
    del proto.opset_import[1:]
    contents = proto.SerializeToString()
    for length in range(len(contents)):
        with pytest.raises(fractile.Error):
            fractile.Session(contents[:length])
