import pickle
import shutil

import fractile
import mindir_graphs
import mindir_models
import mindir_primitives
import numpy as np
import pytest
from mindir import Model, Name, Open, U, message
from models import assert_close, normal

x, w1, w2 = normal(4, 64), normal(320, 64), normal(320, 96)
EXPECTED = {"output": np.maximum(x @ w1.T, 0) @ w2 + normal(96)}


def two_layers():
    """One large weight is a Parameter, and the other a constant."""
    g = Model().graph
    hidden = g("MatMul", g.input("x", Open([-1, 64])), g.weight("fc.weight", w1), False, True, scope="fc-Dense")
    product = g("MatMulExt", g("ReLU", hidden), w2)
    return g.returns(g("BiasAdd", product, g.weight("bias", normal(96)), 0), Open([-1, 96]))


def one_node(primitive, *options, **attributes):
    g = Model().graph
    return g.returns(g(primitive, g.input("x", x), *options, **attributes), x).serialize()


def test_the_contents_decide_the_format(tmp_path, command):
    (tmp_path / "named.onnx").write_bytes(two_layers().serialize())
    np.save(tmp_path / "x.npy", x)
    command("run", tmp_path / "named.onnx", "-i", tmp_path / "x.npy", "-o", tmp_path, "--shape", "4x64")
    assert_close(np.load(tmp_path / "output.npy"), EXPECTED["output"])
    info = fractile.onnxruntime.InferenceSession(two_layers().serialize()).get_modelmeta()
    assert (info.producer_name, info.custom_metadata_map) == ("MindSpore", {"mindspore_version": "2.10.0"})


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_a_plan_of_a_split_export_needs_no_file_of_it(tmp_path, precision):
    (tmp_path / "export").mkdir()
    session = fractile.Session(two_layers().save_split(tmp_path / "export"), precision=precision, threads=1)
    expected = session.run({"x": x})
    assert_close(expected, EXPECTED, 1e-5 if precision == "fp32" else 0.03)
    session.save(tmp_path / "net.plan")
    pickled = pickle.dumps(session)
    shutil.rmtree(tmp_path / "export")
    for again in (session, fractile.Session(tmp_path / "net.plan", threads=1), pickle.loads(pickled)):
        assert_close(again.run({"x": x}), expected, 0)
    most_bytes = {"fp32": 1.1, "bf16": 0.6, "int8": 0.4}[precision] * (w1.nbytes + w2.nbytes)
    assert (tmp_path / "net.plan").stat().st_size < most_bytes


def test_a_split_export_from_bytes_needs_its_folder(tmp_path):
    graph = two_layers().save_split(tmp_path).read_bytes()
    assert_close(fractile.Session(graph, external_data=tmp_path).run({"x": x}), EXPECTED)
    with pytest.raises(fractile.Error, match=r'tensor "fc\.weight".*net_variables/data_0.*external_data'):
        fractile.Session(graph)


@pytest.mark.parametrize("way", ["climbing", "absolute", "link"])
def test_variables_must_lie_in_the_models_folder(tmp_path, way):
    two_layers().save_split(tmp_path)
    outside = tmp_path / "net_variables/data_0"
    (tmp_path / "model").mkdir()
    (tmp_path / "model/link").symlink_to(outside)
    location = {"climbing": "../net_variables/data_0", "absolute": str(outside), "link": "link"}[way]
    with pytest.raises(fractile.Error, match="lies outside the model's folder"):
        fractile.Session(two_layers().save_split(tmp_path / "model", location))


def test_short_and_missing_variables_are_named(tmp_path):
    path, variables = two_layers().save_split(tmp_path), tmp_path / "net_variables/data_0"
    with pytest.raises(fractile.Error, match=r"data_0: it holds the variables of a split.*NAME_graph\.mindir"):
        fractile.Session(variables)
    variables.write_bytes(variables.read_bytes()[:-100])
    with pytest.raises(fractile.Error, match=r'tensor "bias": it needs 384 bytes at offset \d+ of "net_variables'):
        fractile.Session(path)
    variables.unlink()
    with pytest.raises(fractile.Error, match="data_0: cannot open"):
        fractile.Session(path)


def test_one_error_names_every_unsupported_primitive():
    g = Model().graph
    f, value = g.model.function("f", "x")
    f.returns(f("Third", value))
    result = g.call(f, g("Second", g("First", g("First", g.input("x", x), scope="block-Block"))))
    with pytest.raises(fractile.Error) as error:
        fractile.Session(g.returns(result, x).serialize())
    assert str(error.value).endswith(
        'unsupported primitives: First (node "Default/block-Block/First-op0" and 1 more), '
        'Second (node "Default/Second-op0"), Third (node "Default/Third-op0")'
    )


REFUSED = {
    "encrypted MindSpore file": b"\xd8\x5e\x3a\x7f" + bytes(range(60)),
    "encrypted": b"\xda\x5e\x3a\x7f" + bytes(range(60)),
    "MindSpore checkpoint": message((1, message((1, "fc.bias"), (2, message((1, 1), (2, "Float32"), (3, bytes(4))))))),
    "MindSpore Lite model": b"\x1c\0\0\0MSL2" + bytes(40),
    "training graph: it has ApplyMomentum": one_node("ApplyMomentum", U),
    "training graph: it has ReluGrad": one_node("ReluGrad"),
    r"BatchNorm-op0.*training graph": one_node("BatchNorm", *[x[0]] * 4, True, 1e-5, 0.1, 0, U),
    r"Dropout-op0.*training graph": one_node("Dropout", 0.5, 0, 0),
    "MindIR version 4 is newer": one_node("Neg") + message((13, 4)),
    "big-endian": one_node("Neg") + message((10, 0)),
    "not a MindIR model, or a damaged one: it ends in the middle": one_node("Neg")[:60],
    '"later" is not an input, a parameter, a function or the output of an earlier node': one_node("Add", Name("later")),
    r'Transpose-op0" \(Transpose\): input 1 must be a tensor or a number, but is "ab"': one_node("Transpose", "ab"),
    "past the limit": one_node("Split", 0, 2**40),
    'attribute "mode" is "mirror", but must be one of': one_node("PadV3", (1, 1), None, mode="mirror"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_file_is_refused_by_what_it_is(reason):
    with pytest.raises(fractile.Error, match=reason):
        fractile.Session(REFUSED[reason])


def test_what_needs_onnx_says_so(tmp_path):
    model = two_layers().serialize()
    with pytest.raises(fractile.Error, match="export in float16 needs an ONNX model, but this is a MindIR model"):
        fractile.tune(model, [{"x": x}], precision="fp16", export=tmp_path / "half.onnx")
    with pytest.raises(fractile.Error, match="needs an ONNX model"):
        fractile.compare(model, {"x": x}, against="onnxruntime")
    options = fractile.onnxruntime.SessionOptions()
    options.add_initializer("bias", fractile.onnxruntime.OrtValue.ortvalue_from_numpy(normal(96)))
    with pytest.raises(Exception, match="replacing an initializer needs an ONNX model"):
        fractile.onnxruntime.InferenceSession(model, options)


def test_damaged_files_load_or_are_refused():
    rng = np.random.default_rng(0)
    refused = 0
    for case in mindir_primitives.CASES + mindir_models.CASES + 5 * mindir_graphs.CASES:
        whole = np.frombuffer(case.model(), np.uint8)
        # A digit in a name rewires the graph, and a small byte is mostly an option, an extent or a type.
        for places in [np.flatnonzero((whole >= ord("0")) & (whole <= ord("9"))), np.flatnonzero(whole < 8)] * 2:
            damaged = whole.copy()
            damaged[rng.choice(places)] = whole[rng.choice(places)]
            try:
                fractile.Session(damaged.tobytes(), target="generic", threads=1)
            except fractile.Error as error:
                assert "internal error" not in str(error), case
                refused += 1
    assert refused > 100
