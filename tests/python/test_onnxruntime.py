"""A test that takes `ort` runs on ONNX Runtime too, which shows that it expects the right thing."""

import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import fractile
import fractile.onnxruntime as shim
import numpy as np
import onnx
import onnxruntime
import pytest
from endless import counting_loop, loop_feeds
from models import assert_close, model, node, normal
from onnx import TensorProto, helper

CPU = "CPUExecutionProvider"
ROWS = (np.float32, ["rows", None])
X = np.array([[1, 2], [3, 4]], np.float32)
MODEL = model(
    [node("Add", "x bias", "y"), node("Neg", "x", "z")],
    {"x": ROWS, "bias": (np.float32, [1])},
    {"y": ROWS, "z": ROWS},
    {"bias": np.ones(1, np.float32)},
)


@pytest.fixture(params=[onnxruntime, shim], ids=["onnxruntime", "fractile"])
def ort(request):
    return request.param


@pytest.fixture
def session(ort):
    return ort.InferenceSession(MODEL, providers=[CPU])


def expect(ort, kind, call, *arguments, **named):
    """`kind` is a Python exception, or the name of one of ONNX Runtime's."""
    kind = getattr(ort.capi.onnxruntime_pybind11_state, kind) if isinstance(kind, str) else kind
    with pytest.raises(kind) as caught:
        call(*arguments, **named)
    assert ort is onnxruntime or isinstance(caught.value, fractile.Error)
    return caught.value


def described(arguments):
    return [(argument.name, argument.type, argument.shape) for argument in arguments]


def settings(options):
    values = {name: getattr(options, name) for name in dir(options) if not name.startswith("_")}
    return {name: getattr(value, "name", value) for name, value in values.items() if not callable(value)}


def run_python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("names", [None, [], ["z"], ["z", "y", "z"]])
def test_gives_the_outputs_named_in_their_order(session, names):
    expected = {"y": X + 1, "z": -X}
    assert_close(session.run(names, {"x": X}), [expected[name] for name in names or expected])


def test_takes_lists_values_and_initializers(ort, session):
    assert_close(session.run(["y"], {"x": [[1, 2], [3, 4]]}), [X + 1])
    assert_close(session.run(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(X)}), [X + 1])
    assert_close(session.run(output_names=["y"], input_feed={"x": X, "bias": np.float32([5])}), [X + 5])


def test_opens_a_path(ort, tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    for path in (tmp_path / "model.onnx", str(tmp_path / "model.onnx")):
        assert_close(ort.InferenceSession(path).run(["z"], {"x": X}), [-X])


def test_finds_the_external_data_of_a_model_given_as_bytes(ort, tmp_path):
    weights = normal(2, 300)
    proto = onnx.load_from_string(model([node("MatMul", "x w", "y")], {"x": X}, "y", {"w": weights}))
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    options = ort.SessionOptions()
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    session = ort.InferenceSession((tmp_path / "model.onnx").read_bytes(), options)
    assert_close(session.run(None, {"x": X}), [X @ weights])


def test_describes_inputs_and_outputs(session):
    assert described(session.get_inputs()) == [("x", "tensor(float)", ["rows", None])]
    assert described(session.get_outputs()) == [(name, "tensor(float)", ["rows", None]) for name in "yz"]
    assert described(session.get_overridable_initializers()) == [("bias", "tensor(float)", [1])]


@pytest.mark.parametrize("name", ["DOUBLE", "FLOAT16", "BFLOAT16", "BOOL", "UINT8", "INT64", "FLOAT8E4M3FN"])
def test_names_types_as_onnx_does(ort, name):
    dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))
    session = ort.InferenceSession(model([node("Identity", "x", "y")], {"x": (dtype, [])}, "y"))
    assert described(session.get_inputs()) == [("x", f"tensor({name.lower()})", [])]


def test_takes_sequences_and_optionals(ort):
    tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    types = {"items": helper.make_sequence_type_proto(tensor), "maybe": helper.make_optional_type_proto(tensor)}
    inputs = {name: helper.make_value_info(name, kind) for name, kind in types.items()}
    nodes = [node("SequenceErase", "items", "fewer"), node("OptionalHasElement", "maybe", "given")]
    session = ort.InferenceSession(model(nodes, inputs, "fewer given"))
    assert described(session.get_inputs()) == [
        ("items", "seq(tensor(float))", []),
        ("maybe", "optional(tensor(float))", [2]),
    ]
    assert_close(session.run(None, {"items": list(X), "maybe": None}), [[X[0]], False])
    assert_close(session.run(["given"], {"items": list(X), "maybe": X[0]}), [True])


def test_gives_the_metadata(ort):
    proto = onnx.load_from_string(MODEL)
    proto.producer_name, proto.domain, proto.doc_string, proto.model_version = "maker", "org.example", "Adds.", 7
    proto.graph.doc_string = "A graph."
    helper.set_model_props(proto, {"characters": "a\n字"})
    assert settings(ort.InferenceSession(proto.SerializeToString()).get_modelmeta()) == {
        "producer_name": "maker",
        "domain": "org.example",
        "description": "Adds.",
        "version": 7,
        "graph_name": "test",
        "graph_description": "A graph.",
        "custom_metadata_map": {"characters": "a\n字"},
    }


@pytest.mark.parametrize(
    ("kind", "names", "feeds"),
    [
        (ValueError, None, {}),
        (RuntimeError, None, {"x": [[1, 2], [3]]}),
        ("InvalidArgument", None, {"x": X, "other": X}),
        ("InvalidArgument", ["other"], {"x": X}),
        ("InvalidArgument", None, {"x": X.astype(np.float64)}),
        ("InvalidArgument", None, {"x": X[0]}),
    ],
)
def test_a_bad_run_raises_the_same_exception(ort, session, kind, names, feeds):
    expect(ort, kind, session.run, names, feeds)
    assert_close(session.run(["z"], {"x": X}), [-X])


def test_a_bad_model_raises_the_same_exception(ort, tmp_path):
    expect(ort, "NoSuchFile", ort.InferenceSession, tmp_path / "absent.onnx")
    expect(ort, "InvalidProtobuf", ort.InferenceSession, MODEL[: len(MODEL) // 2])
    expect(ort, "InvalidGraph", ort.InferenceSession, model([node("Neg", "x x", "y")], {"x": X}, "y"))
    expect(ort, TypeError, ort.InferenceSession, 3)


def test_an_unsupported_operator_is_named_and_the_exception_pickles():
    error = expect(shim, "NotImplemented", shim.InferenceSession, model([node("my.Rare", "x", "y")], {"x": X}, "y"))
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.kind) == (type(error), "unsupported")
    assert "Rare" in str(copy)


def test_providers_are_names_or_pairs(ort, session):
    assert ort.get_device() == "CPU"
    assert CPU in ort.get_available_providers()
    assert set(ort.get_available_providers()) <= set(ort.get_all_providers())
    session.set_providers([(CPU, {"arena_extend_strategy": "kSameAsRequested"})])
    assert session.get_provider_options() == {CPU: {}}
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        assert ort.InferenceSession(MODEL, providers=["CUDAExecutionProvider", CPU]).get_providers() == [CPU]
    expect(ort, ValueError, session.set_providers, [3])
    expect(ort, ValueError, session.set_providers, [CPU], [{}, {}])


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_options_have_the_same_fields_and_defaults(name):
    assert settings(getattr(shim, name)()) == settings(getattr(onnxruntime, name)())


@pytest.mark.parametrize("name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"])
def test_enumerations_have_the_same_members(name):
    real = getattr(onnxruntime, name).__members__
    assert dict(getattr(shim, name).__members__) == {member: int(value) for member, value in real.items()}


def test_options_are_read_back(ort):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    kept = ort.InferenceSession(MODEL, sess_options=options).get_session_options()
    assert (kept.intra_op_num_threads, int(kept.graph_optimization_level)) == (1, 1)
    assert kept.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    expect(ort, RuntimeError, kept.get_session_config_entry, "absent")
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


def test_an_option_that_asks_for_a_file_warns(tmp_path):
    options = shim.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    with pytest.warns(UserWarning, match="optimized_model_filepath"):
        shim.InferenceSession(MODEL, options)


def test_runs_go_on_after_the_arena_shrinks(ort, session):
    options = ort.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    assert options.get_run_config_entry("memory.enable_memory_arena_shrinkage") == "cpu:0"
    for _ in range(2):
        assert_close(session.run(["z"], {"x": X}, options), [-X])


def test_terminate_ends_only_the_runs_that_were_given_it(ort):
    session, options = ort.InferenceSession(counting_loop()), ort.RunOptions()
    with ThreadPoolExecutor() as pool:
        endless = pool.submit(session.run, None, loop_feeds(), options)
        bystander = pool.submit(session.run, None, loop_feeds(200_000))
        time.sleep(0.02)
        options.terminate = True
        expect(ort, "Fail", endless.result)
        assert bystander.result() == [200_000]
    expect(ort, "Fail", session.run, None, loop_feeds(1), options)
    options.terminate = False
    assert session.run(None, loop_feeds(3), options) == [3]


def test_a_value_shares_the_memory_of_its_array(ort, session):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 2], "tensor(float)", TensorProto.FLOAT)
    assert (value.device_name(), value.data_ptr(), value.is_tensor()) == ("cpu", array.ctypes.data, True)
    value.update_inplace(X * 2)
    assert_close(array, X * 2)
    assert_close(session.run_with_ort_values(["z"], {"x": value})[0].numpy(), X * -2)
    assert ort.OrtValue.ortvalue_from_shape_and_type([3], TensorProto.INT64).numpy().dtype == np.int64


def test_a_binding_gives_outputs_in_the_order_bound(ort, session):
    binding, y = session.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type([2, 2], np.float32)
    binding.bind_cpu_input("x", X)
    expect(ort, RuntimeError, session.run_with_iobinding, binding)
    binding.bind_output("z")
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), [-X, X + 1])
    assert_close([binding.get_outputs()[0].numpy(), y.numpy()], [-X, X + 1])


def test_a_binding_reads_and_writes_memory_by_address(session):
    binding, x, z = session.io_binding(), X.copy(), np.zeros_like(X)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z", "cpu", 0, np.float32, z.shape, z.ctypes.data)
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert_close(z, -x)


def test_a_binding_refuses_another_shape_or_device():
    session = shim.InferenceSession(MODEL)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X[:1])
    binding.bind_ortvalue_output("z", shim.OrtValue.ortvalue_from_numpy(X.copy()))
    assert 'output "z"' in str(expect(shim, "InvalidArgument", session.run_with_iobinding, binding))
    assert "cuda" in str(expect(shim, RuntimeError, binding.bind_output, "z", "cuda"))


def test_every_name_but_install_is_one_of_onnxruntimes():
    assert [name for name in shim.__all__ if not hasattr(onnxruntime, name)] == ["install"]
    assert shim.__version__ == onnxruntime.__version__


def test_install_redirects_imports():
    done = run_python("""
import importlib.util, fractile.onnxruntime
fractile.onnxruntime.install()
fractile.onnxruntime.install()
assert importlib.util.find_spec("onnxruntime") and importlib.util.find_spec("onnxruntime.capi")
import onnxruntime.capi.onnxruntime_pybind11_state as state
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
import onnxruntime
assert onnxruntime is fractile.onnxruntime and InferenceSession is onnxruntime.InferenceSession
assert issubclass(InvalidArgument, fractile.Error) and issubclass(state.Fail, fractile.Error)
assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
""")
    assert done.returncode == 0, done.stderr


def test_install_refuses_to_come_too_late():
    done = run_python("import onnxruntime, fractile.onnxruntime; fractile.onnxruntime.install()")
    assert "fractile.Error: ONNX Runtime is already imported" in done.stderr
