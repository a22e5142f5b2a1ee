"""One model against another, and against ONNX Runtime. Each test plants a fault, or shows that none is invented."""

import json
import subprocess
import sys
from itertools import pairwise
from types import SimpleNamespace

import fractile
import mindir
import numpy as np
import onnx
import onnxruntime
import pytest
from models import graph, model, node, normal, run_onnxruntime
from networks import minilm_feeds, normalising_stack, save_feeds
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

IMAGE = {"x": normal(2, 8, 12, 12)}
ROWS = {"x": normal(6, 64)}


def convolutions():
    nodes, constants, x = [], {}, "x"
    for i in range(3):
        nodes += [
            node("Conv", f"{x} w{i} b{i}", f"c{i}", pads=[1] * 4, name=f"conv{i}"),
            node("Relu", f"c{i}", x := f"r{i}", name=f"relu{i}"),
        ]
        constants |= {f"w{i}": normal(8, 8, 3, 3, seed=i) / 6, f"b{i}": normal(8, seed=i) / 4}
    nodes += [
        node("Add", "r2 r0", "sum", name="skip"),
        node("MaxPool", "sum", "small", kernel_shape=[2, 2], strides=[2, 2], name="pool"),
        node("Flatten", "small", "flat", name="flatten"),
        node("Gemm", "flat w3 b3", "y", name="head"),
    ]
    constants |= {"w3": normal(288, 10) / 17, "b3": normal(10)}
    return model(nodes, IMAGE, {"y": (np.float32, [2, 10])}, constants)


def dense_layers(tag="", gemm=False):
    """With another `tag` no name is the same. With `gemm` the operators differ too."""
    nodes, constants, x = [], {}, f"{tag}x"
    for i in range(3):
        w, b, product, biased, y = (f"{tag}{letter}{i}" for letter in "wbpsy")
        if gemm:
            nodes.append(node("Gemm", f"{x} {w} {b}", biased, name=f"{tag}dense{i}"))
        else:
            nodes.append(node("MatMul", f"{x} {w}", product, name=f"{tag}dense{i}"))
            nodes.append(node("Add", f"{product} {b}", biased, name=f"{tag}bias{i}"))
        nodes.append(node("Tanh", biased, x := y, name=f"{tag}act{i}"))
        constants |= {w: normal(64, 64, seed=i) / 8, b: normal(64, seed=i) / 4}
    return model(nodes, {f"{tag}x": ROWS["x"]}, {x: ROWS["x"]}, constants)


def with_weight(serialised, name, change):
    proto = onnx.load_from_string(serialised)
    (tensor,) = [each for each in proto.graph.initializer if each.name == name]
    weight = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(weight), weight.dtype), name))
    return proto.SerializeToString()


def shuffled(weight):
    return np.random.default_rng(0).permutation(weight.ravel()).reshape(weight.shape)


def nudged(weight):
    return weight + 0.2 * shuffled(weight)


def quantised(tmp_path, serialised, feeds, form):
    (source := tmp_path / "float.onnx").write_bytes(serialised)
    if form == "dynamic":
        quantization.quantize_dynamic(source, tmp_path / "codes.onnx", weight_type=quantization.QuantType.QUInt8)
    else:
        reader = SimpleNamespace(get_next=iter([feeds, None]).__next__)
        quantization.quantize_static(source, tmp_path / "codes.onnx", reader, quantization.QuantFormat[form])
    return (tmp_path / "codes.onnx").read_bytes()


def optimised(tmp_path, source):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(source, options)
    return (tmp_path / "optimised.onnx").read_bytes()


def differing(report, least=1e-3):
    return [row["node"] for row in report.tensors if row["added_error"] > least]


def test_a_model_equals_itself():
    report = fractile.compare(convolutions(), convolutions(), IMAGE)
    assert (report.error, report.culprit, report.first_difference, len(report.tensors)) == (0, None, None, 10)


@pytest.mark.parametrize("change", [nudged, shuffled, lambda weight: weight * 30])
def test_the_command_names_a_changed_weight(command, tmp_path, change):
    changed = with_weight(convolutions(), "w1", change)
    (tmp_path / "a.onnx").write_bytes(changed)
    (tmp_path / "b.onnx").write_bytes(convolutions())
    words = ["compare", tmp_path / "a.onnx", tmp_path / "b.onnx", *save_feeds(tmp_path, IMAGE)]
    assert command(*words, status=1).stdout.startswith('culprit: node "conv1" (Conv)')
    report = SimpleNamespace(**json.loads(command(*words, "--json", status=1).stdout))
    assert differing(report) == ["conv1"]
    got, expected = (run_onnxruntime(each, IMAGE)["y"] for each in (changed, convolutions()))
    assert report.error == pytest.approx(np.linalg.norm(got - expected) / np.linalg.norm(expected), rel=1e-4)


def test_tells_the_first_difference_from_the_largest():
    changed = with_weight(with_weight(convolutions(), "w0", lambda weight: weight * 1.01), "w2", shuffled)
    report = fractile.compare(changed, IMAGE, against=fractile.Session(convolutions()))
    assert (report.first_difference, report.largest_difference, report.culprit) == ("conv0", "conv2", "conv2")
    assert 'first difference: node "conv0"' in str(report)


@pytest.mark.parametrize("op", ["Abs", "Sigmoid", "Neg", "LeakyRelu"])
def test_names_a_changed_operator(op):
    proto = onnx.load_from_string(convolutions())
    proto.graph.node[3].op_type = op
    assert differing(fractile.compare(proto.SerializeToString(), convolutions(), IMAGE)) == ["relu1"]


@pytest.mark.parametrize("gain", [1.1, -50])
def test_names_a_node_that_only_one_model_has(gain):
    proto = onnx.load_from_string(convolutions())
    proto.graph.node[4].input[0] = "scaled"
    proto.graph.node.insert(4, node("Mul", "r1 gain", "scaled", name="planted"))
    proto.graph.initializer.append(numpy_helper.from_array(np.float32(gain), "gain"))
    assert differing(fractile.compare(proto.SerializeToString(), convolutions(), IMAGE)) == ["planted"]
    assert "in the reference that is planted, conv2" in str(
        fractile.compare(convolutions(), proto.SerializeToString(), IMAGE)
    )


def test_names_a_node_that_gives_another_shape():
    def pooled(stride):
        nodes = [node("MaxPool", "x", "p", kernel_shape=[2, 2], strides=[stride] * 2, name="pool")]
        return model([*nodes, node("Relu", "p", "y", name="relu")], IMAGE, "y")

    assert str(fractile.compare(pooled(1), pooled(2), IMAGE)).startswith(
        'culprit: node "pool" (MaxPool) gives the shape [2,8,11,11], where the reference has [2,8,6,6]'
    )


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_quantised_file_is_compared_as_floats_and_in_the_users_names(tmp_path, form):
    codes = quantised(tmp_path, convolutions(), IMAGE, form)
    for pair in ((codes, convolutions()), (convolutions(), codes)):
        report = fractile.compare(*pair, IMAGE, max_error=0.1)
        assert report.passed
        assert 0 < max(row["error"] for row in report.tensors) < 0.05
        assert {"conv0", "conv1", "conv2", "skip", "pool", "head"} <= {row["node"] for row in report.tensors}
    report = fractile.compare(with_weight(codes, "w1_quantized", shuffled), convolutions(), IMAGE)
    assert report.culprit == "conv1"
    assert differing(report, 0.05) == ["conv1"]


@pytest.mark.parametrize(
    ("form", "name", "culprit"), [("QDQ", "r1_scale", "relu1"), ("QOperator", "c1_scale", "conv1")]
)
def test_names_a_range_that_clips(tmp_path, form, name, culprit):
    codes = with_weight(quantised(tmp_path, convolutions(), IMAGE, form), name, lambda scale: scale / 10)
    report = fractile.compare(codes, convolutions(), IMAGE)
    assert report.culprit == report.largest_difference == culprit


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_codes_whose_range_stands_for_a_relu_are_paired_with_its_result(tmp_path, form):
    codes = quantised(tmp_path, convolutions(), IMAGE, form)
    report = fractile.compare(with_weight(codes, "w1_quantized", shuffled), convolutions(), IMAGE)
    assert {"r0", "r1", "r2"} <= {row["reference_name"] for row in report.tensors if "uantize" in row["name"]}
    for layer in range(3):
        report = fractile.compare(with_weight(convolutions(), f"w{layer}", shuffled), codes, IMAGE)
        assert report.culprit == report.largest_difference == f"conv{layer}"


@pytest.mark.parametrize("channels", [8, 12])
def test_tensors_are_paired_with_those_whose_channels_come_last(channels):
    """With 12 channels the shapes do not tell the two orders apart."""
    weights = {f"w{i}": normal(channels, channels, 3, 3, seed=i) / 8 for i in range(3)}
    feeds = {"x": normal(2, channels, 12, 12)}
    first = [node("Conv", f"{x} w{i}", "aby"[i], pads=[1] * 4, name=f"conv{i}") for i, x in enumerate("xab")]
    last = [node("Transpose", "x", "p", perm=[0, 2, 3, 1])]
    last += [
        node("com.microsoft.NhwcConv", f"{x} w{i}", "qrs"[i], pads=[1] * 4, name=f"conv{i}")
        for i, x in enumerate("pqr")
    ]
    last += [node("Transpose", "s", "y", perm=[0, 3, 1, 2])]
    turned = {name: weight.transpose(0, 2, 3, 1).copy() for name, weight in weights.items()}
    models = model(last, feeds, "y", turned), model(first, feeds, "y", weights)
    for subject, reference in (models, models[::-1]):
        assert fractile.compare(subject, reference, feeds).first_difference is None
        assert differing(fractile.compare(with_weight(subject, "w1", nudged), reference, feeds)) == ["conv1"]


def test_an_output_whose_channels_come_last_is_a_fault():
    def ending(*order):
        return model([node("Neg", "x", "n"), node("Transpose", "n", "y", perm=order, name="turn")], IMAGE, "y")

    assert fractile.compare(ending(0, 2, 3, 1), ending(0, 1, 2, 3), IMAGE).culprit == "turn"


def test_a_product_that_is_named_after_its_activation_goes_by_its_own_name():
    proto = onnx.load_from_string(with_weight(convolutions(), "w1", nudged))
    proto.opset_import.add(domain="com.microsoft", version=1)
    fused = node("com.microsoft.FusedConv", "r0 w1 b1", "r1", pads=[1] * 4, activation="Relu", name="r1_nchwc")
    proto.graph.node[2].CopyFrom(fused)
    del proto.graph.node[3]
    assert differing(fractile.compare(proto.SerializeToString(), convolutions(), IMAGE)) == ["conv1"]


def test_names_a_layer_of_four_bit_weights():
    proto = onnx.load_from_string(dense_layers())
    weight = normal(64, 64, seed=1).T.reshape(64, 2, 32) / 8
    scales = abs(weight).max(2, keepdims=True) / 7
    codes = (np.rint(weight / scales) + 8).astype(np.uint8)
    arrays = {"codes": codes[..., ::2] | codes[..., 1::2] << 4, "scales": scales.ravel()}
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    proto.opset_import.add(domain="com.microsoft", version=1)
    attributes = {"K": 64, "N": 64, "bits": 4, "block_size": 32, "name": "dense1_Q4"}
    proto.graph.node[3].CopyFrom(node("com.microsoft.MatMulNBits", "y0 codes scales", "p1", **attributes))
    assert differing(fractile.compare(proto.SerializeToString(), dense_layers(), ROWS)) == ["dense1"]


@pytest.mark.parametrize("keep_io_types", [False, True])
def test_a_float16_file_takes_the_same_inputs(keep_io_types):
    half = convert_float_to_float16(onnx.load_from_string(convolutions()), keep_io_types=keep_io_types)
    report = fractile.compare(half.SerializeToString(), convolutions(), IMAGE)
    assert 0 < report.error < 2e-3
    assert len(report.tensors) >= 10
    assert "own float16" in report.html
    changed = with_weight(half.SerializeToString(), "w2", nudged)
    assert differing(fractile.compare(changed, convolutions(), IMAGE), 0.01) == ["conv2"]


def test_a_folded_normalisation_is_not_blamed(tmp_path):
    nodes = [
        node("Conv", "x w0", "c", name="conv"),
        node("BatchNormalization", "c gain shift shift variance", "n", name="norm"),
        node("Relu", "n", "r", name="relu"),
        node("Conv", "r w1", "d", name="second"),
        node("Softmax", "d", "y", name="softmax"),
    ]
    constants = {"w0": normal(8, 8, 3, 3) / 8, "w1": normal(8, 8, 1, 1) / 3, "gain": normal(8) + 3}
    original = model(nodes, IMAGE, "y", constants | {"shift": normal(8, seed=1), "variance": np.full(8, 2, np.float32)})
    folded = optimised(tmp_path, original)
    assert len(onnx.load_from_string(folded).graph.node) == 3
    for subject, reference in ((folded, original), (original, folded)):
        assert fractile.compare(subject, reference, IMAGE).first_difference is None
        assert differing(fractile.compare(with_weight(subject, "w1", nudged), reference, IMAGE)) == ["second"]


@pytest.mark.parametrize("change", [lambda weight: weight, nudged])
def test_a_namesake_that_holds_something_else_is_not_blamed(change):
    """A factor has moved from one layer to the next, as equalisation does it. Every name and operator is the same."""
    moved = convolutions()
    for name, factor in (("w1", 8), ("b1", 8), ("w2", 1 / 8)):
        moved = with_weight(moved, name, lambda weight, factor=factor: weight * factor)
    report = fractile.compare(with_weight(moved, "w0", change), convolutions(), IMAGE)
    assert differing(report) == (["conv0"] if change is nudged else [])


@pytest.mark.parametrize("change", [nudged, shuffled])
@pytest.mark.parametrize(("own_gemm", "other_gemm"), [(False, False), (False, True), (True, False)])
def test_tensors_are_found_where_names_say_nothing(change, own_gemm, other_gemm):
    subject, reference = dense_layers("new/", own_gemm), dense_layers(gemm=other_gemm)
    assert fractile.compare(subject, reference, ROWS).first_difference is None
    report = fractile.compare(with_weight(subject, "new/w1", change), reference, ROWS)
    assert report.first_difference == report.culprit == "new/dense1"
    assert {row["name"]: row["reference_name"] for row in report.tensors}["new/y1"] == "y1"
    assert differing(report, 0.05) == ["new/dense1"]


@pytest.mark.parametrize("changed", [None, 1])
def test_a_mindir_file_is_compared_with_an_onnx_file(changed):
    net = mindir.Model().graph
    x = net.input("features", ROWS["x"])
    for i in range(3):
        weight = normal(64, 64, seed=i) / 8
        rows = net.weight(f"w{i}", (nudged(weight) if i == changed else weight).T.copy())
        x = net("MatMul", x, rows, False, True, scope=f"layer{i}")
        x = net("Tanh", net("Add", x, net.weight(f"b{i}", normal(64, seed=i) / 4)))
    report = fractile.compare(net.returns(x, ROWS["x"]).serialize(), dense_layers(gemm=True), ROWS)
    assert ["layer1/MatMul" in name for name in differing(report)] == ([True] if changed else [])


def test_names_that_mislead_are_overruled():
    def chain(order, weights):
        names = ["x", *(f"t{i}" for i in order), "y"]
        nodes = [node("MatMul", f"{names[i]} w{i}", names[i + 1], name=f"layer{i}") for i in range(4)]
        return model(nodes, ROWS, "y", {f"w{i}": normal(64, 64, seed=seed) / 8 for i, seed in enumerate(weights)})

    assert differing(fractile.compare(chain([2, 0, 1], [0, 9, 2, 3]), chain([0, 1, 2], range(4)), ROWS)) == ["layer1"]


def test_inputs_and_outputs_may_differ_in_name_order_and_type(command, tmp_path):
    table, ids, mask = normal(9, 16), np.array([3, 1, 4]), np.array([1, 0, 1])

    def lookup(ids_name, mask_name, outputs, dtype):
        nodes = [node("Gather", f"table {ids_name}", "a"), node("Gather", f"table {mask_name}", "b")]
        nodes += [node("Sub", "a b", outputs[0]), node("Mul", "a b", outputs[1])]
        inputs = dict.fromkeys(sorted([ids_name, mask_name]), (dtype, [3]))
        return model(nodes, inputs, " ".join(sorted(outputs)), {"table": table})

    (tmp_path / "a.onnx").write_bytes(lookup("serving_ids:0", "attention_mask:0", ["out1", "out0"], np.int32))
    (tmp_path / "b.onnx").write_bytes(lookup("ids", "mask", ["difference", "product"], np.int64))
    words = ["compare", tmp_path / "a.onnx", tmp_path / "b.onnx", *save_feeds(tmp_path, {"ids": ids, "mask": mask})]
    report = json.loads(command(*words, "--json").stdout)
    assert report["error"] == 0
    assert 'output "out1" is taken for the reference\'s "difference"' in report["notes"]
    assert 'a.onnx: input "attention_mask:0" is missing' in command(*words[:-2], status=2).stderr


def test_finds_a_changed_node_inside_a_loop():
    def looping(weight):
        declared = (np.float32, [6, 64])
        steps = [node("MatMul", "v w", "p", name="dense"), node("Tanh", "p", "t"), node("Identity", "go", "again")]
        inputs = {"i": (np.int64, []), "go": (np.bool_, []), "v": declared}
        body = graph(steps, inputs, {"again": (np.bool_, []), "t": declared}, {"w": weight})
        return model([node("Loop", "trips - x", "y", body=body)], ROWS, "y", {"trips": np.array(3)})

    weight = normal(64, 64) / 8
    assert differing(fractile.compare(looping(nudged(weight)), looping(weight), ROWS)) == ["dense"]


def test_a_narrowed_plan_is_compared_with_its_model(tmp_path):
    session = fractile.Session(dense_layers(), precision="int8")
    session.save(tmp_path / "m.plan")
    report = fractile.compare(tmp_path / "m.plan", dense_layers(), ROWS, max_error=0.1)
    got, expected = session.run(ROWS)["y2"], run_onnxruntime(dense_layers(), ROWS)["y2"]
    assert report.error == pytest.approx(np.linalg.norm(got - expected) / np.linalg.norm(expected), rel=1e-2)
    assert fractile.compare(tmp_path / "m.plan", with_weight(dense_layers(), "w1", nudged), ROWS).culprit == "dense1"


def test_finds_a_weight_in_a_real_model_that_was_optimised(minilm, tmp_path):
    (victim,) = [each for each in onnx.load(minilm).graph.node if each.name.endswith("layer.3/output/dense/MatMul")]
    changed = with_weight(optimised(tmp_path, str(minilm)), victim.input[1], nudged)
    assert differing(fractile.compare(changed, minilm, minilm_feeds(2, 9))) == [victim.name]


@pytest.mark.usefixtures("small_pages")
def test_memory_does_not_grow_with_depth(tmp_path):
    x = normal(1 << 20)

    def peak_kibibytes(depth):
        for tag in "ab":
            names = ["x", *(f"{tag}{i}" for i in range(depth))]
            nodes = [node("Neg", before, after) for before, after in pairwise(names)]
            (tmp_path / f"{tag}.onnx").write_bytes(model(nodes, {"x": x}, names[-1]))
        words = ["fractile", "compare", tmp_path / "a.onnx", tmp_path / "b.onnx", *save_feeds(tmp_path, {"x": x})]
        script = "import resource, subprocess, sys; subprocess.check_output(sys.argv[1:]); "
        script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        return int(subprocess.check_output([sys.executable, "-c", script, *words]))

    assert peak_kibibytes(20) < peak_kibibytes(2) + 4 * x.nbytes / 1024


def test_against_onnxruntime():
    feeds = {"x": normal(4, 48)}
    report = fractile.compare(normalising_stack(), feeds, against="onnxruntime")
    assert (report.passed, report.first_difference, len(report.tensors)) == (True, None, 19)
    assert 0 < report.error < 1e-4
    report = fractile.compare(normalising_stack(), feeds, against="onnxruntime", precision="fp16")
    assert report.culprit == "layer1/square"


def test_against_an_inference_session_of_a_model_with_external_data(ort, tmp_path):
    onnx.save(onnx.load_from_string(convolutions()), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    session = ort.InferenceSession(str(tmp_path / "m.onnx"))
    assert differing(fractile.compare(with_weight(convolutions(), "w2", nudged), IMAGE, against=session)) == ["conv2"]
    assert len(fractile.compare(tmp_path / "m.onnx", IMAGE, against="onnxruntime").tensors) == 10


def test_onnxruntime_opens_a_model_in_a_cache_of_links(tmp_path):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    proto = onnx.load_from_string(convolutions())
    onnx.save(proto, tmp_path / "blobs/m.onnx", save_as_external_data=True, location="m.data")
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    assert fractile.compare(tmp_path / "snapshot/m.onnx", IMAGE, against="onnxruntime").error < 1e-5


def test_no_node_is_blamed_for_a_last_bit_that_the_model_magnifies():
    def rounding(gain):
        nodes = [node("Mul", "x gain", "a", name="scale"), node("Floor", "a", "y", name="floor")]
        return model(nodes, ROWS, "y", {"gain": np.float32(gain)})

    report = fractile.compare(rounding(1 - 1e-7), rounding(1), {"x": np.rint(ROWS["x"] * 3)})
    assert (report.passed, report.culprit, report.first_difference) == (False, None, None)
    assert "magnifies" in str(report)


def test_the_values_are_onnxruntimes_own():
    """Each runtime has its own generator, so only a tensor that ONNX Runtime really made can differ."""
    nodes = [node("Neg", "x", "a", name="same"), node("RandomNormalLike", "a", "b", seed=1.0, name="random")]
    serialised = model([*nodes, node("Add", "a b", "y", name="add")], ROWS, "y")
    assert differing(fractile.compare(serialised, ROWS, against="onnxruntime")) == ["random"]


def test_maps_are_compared_with_onnxruntimes():
    nodes = [node("Softmax", "x", "p"), node("ai.onnx.ml.ZipMap", "p", "y", classlabels_strings=["b", "c", "a"])]
    feeds = {"x": normal(2, 3)}
    assert fractile.compare(model(nodes, feeds, "y"), feeds, against="onnxruntime").passed


@pytest.mark.parametrize(
    ("prelude", "expected"),
    [
        ("import fractile.onnxruntime; fractile.onnxruntime.install()", f"ONNX Runtime {onnxruntime.__version__}"),
        ("sys.modules['onnxruntime'] = None", "pip install onnxruntime"),
    ],
)
def test_needs_the_real_onnxruntime_and_no_onnx(tmp_path, prelude, expected):
    (tmp_path / "m.onnx").write_bytes(dense_layers())
    script = f"""import sys, numpy, fractile; sys.modules['onnx'] = None; {prelude}
print(fractile.compare(sys.argv[1], {{'x': numpy.ones((6, 64), 'f')}}, against='onnxruntime').html)"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "m.onnx"], capture_output=True, text=True)
    assert expected in done.stdout + done.stderr.strip().rpartition("\n")[2]


def test_says_what_cannot_be_compared(command, tmp_path):
    fractile.Session(dense_layers()).save(plan := tmp_path / "m.plan")
    for arguments, options, message in (
        ((plan, ROWS), {"against": "onnxruntime"}, "cannot run a plan"),
        ((plan, plan), {}, "none was given"),
        ((plan, plan, {"z": ROWS["x"]}), {}, 'neither model has an input "z"'),
        ((plan, convolutions(), ROWS), {}, 'the reference: input "x" must be'),
        ((plan, plan, ROWS), {"passes": True}, "by pass"),
        ((plan, tmp_path / "absent.onnx", ROWS), {}, "absent.onnx"),
    ):
        with pytest.raises(fractile.Error, match=message):
            fractile.compare(*arguments, **options)
    assert "in Python" in command("compare", plan, "--against", "onnxruntime", status=2).stderr
