"""The sessions, options and exceptions of fractile.onnxruntime."""

import importlib
import pickle
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fractile.onnxruntime as shim
import numpy as np
import onnx
import onnxruntime
import pytest
from endless import counting_loop, loop_feeds
from models import assert_close, graph, model, node, normal
from onnx import TensorProto, helper
from ort_cases import CPU, MODEL, X, expect


@pytest.fixture
def session(ort):
    return ort.InferenceSession(MODEL, providers=[CPU])


def described(arguments):
    return [(argument.name, argument.type, argument.shape) for argument in arguments]


def settings(options):
    values = {name: getattr(options, name) for name in dir(options) if not name.startswith("_")}
    return {name: getattr(value, "name", value) for name, value in values.items() if not callable(value)}


@pytest.mark.parametrize("names", [None, [], ["z"], ["z", "y", "z"]])
def test_gives_the_outputs_named_in_their_order(session, names):
    expected = {"y": X + 1, "z": -X}
    assert_close(session.run(names, {"x": X}), [expected[name] for name in names or expected])


def test_takes_lists_values_and_initializers(ort, session):
    assert_close(session.run(["y"], {"x": [[1, 2], [3, 4]]}), [X + 1])
    assert_close(session.run(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(X)}), [X + 1])
    assert_close(session.run(output_names=["y"], input_feed={"x": X, "bias": np.float32([5])}), [X + 5])


@pytest.mark.parametrize("scale", [np.array(2, np.float32), np.float32([2]), np.float32([[2]]), [2]])
def test_a_scalar_may_have_axes_of_one(ort, scale):
    session = ort.InferenceSession(model([node("Mul", "x scale", "y")], {"x": X, "scale": (np.float32, [])}, "y"))
    assert_close(session.run(None, {"x": X, "scale": scale}), [X * 2])


def test_outputs_belong_to_the_caller(ort):
    nodes = [node("Identity", "x", "same"), node("Identity", "w", "weight"), node("Add", "x w", "sum")]
    session = ort.InferenceSession(model(nodes, {"x": X}, "same weight sum", {"w": X * 10}))
    x = X.copy()
    first, spoiled = session.run(None, {"x": x}), session.run(None, {"x": x})
    for output in spoiled[::2]:
        output[...] = 0
    assert_close(x, X)
    x += 1
    assert_close(session.run(None, {"x": x}), [X + 1, X * 10, X * 11 + 1])
    del session
    assert_close(first, [X, X * 10, X * 11])


def test_run_async_calls_back_on_another_thread(ort):
    options, replies = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2  # ONNX Runtime needs a pool for it.
    session = ort.InferenceSession(MODEL, options)

    def callback(*reply):
        replies.put((*reply, threading.get_ident()))

    feeds = [{"x": X + i} for i in range(8)]
    for i, feed in enumerate(feeds):
        assert session.run_async(["z"], feed, callback, i) is None
    for outputs, i, error, thread in [replies.get(timeout=60) for _ in feeds]:
        assert_close(outputs, [-X - i])
        assert error == "" and thread != threading.get_ident()
    session.run_async(["other"], feeds[0], callback, "mine")
    outputs, data, error, _ = replies.get(timeout=60)
    assert (outputs, data, "other" in error) == ([], "mine", True)
    expect(ort, ValueError, session.run_async, None, {}, callback, None)


def test_opens_a_path_and_remembers_it(ort, session, tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    for path in (tmp_path / "model.onnx", str(tmp_path / "model.onnx")):
        opened = ort.InferenceSession(path)
        assert_close(opened.run(["z"], {"x": X}), [-X])
        assert (opened._model_path, opened._model_bytes) == (str(path), None)
    assert (session._model_path, session._model_bytes) == (None, MODEL)


def test_an_added_initializer_replaces_the_weight_of_each_model_that_has_it(ort):
    weights, options = normal(2, 300, seed=1), ort.SessionOptions()
    value = ort.OrtValue.ortvalue_from_numpy(weights)
    options.add_initializer("w", value)
    expect(ort, RuntimeError, options.add_initializer, "w", value)
    product, constants = [node("MatMul", "x w", "y")], {"w": normal(2, 300)}
    branch = graph(product, {}, {"y": X @ weights}, constants)
    choice = [node("If", "flag", "z", then_branch=branch, else_branch=branch)]
    flag = np.array(True)
    for serialised, feeds, expected in (
        (model(product, {"x": X}, "y", constants), {"x": X}, [X @ weights]),
        (model(choice, {"x": X, "flag": flag}, "z"), {"x": X, "flag": flag}, [X @ weights]),
        (MODEL, {"x": X}, [X + 1, -X]),
    ):
        assert_close(ort.InferenceSession(serialised, options).run(None, feeds), expected)


def test_external_initializers_stand_in_for_their_files(ort, tmp_path):
    v, w = normal(2, 300), normal(300, 2)
    nodes = [node("MatMul", "x v", "h"), node("MatMul", "h w", "y")]
    proto = onnx.load_from_string(model(nodes, {"x": X}, "y", {"v": v, "w": w * 0}))
    onnx.save(proto, tmp_path / "model.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    (tmp_path / "w").unlink()
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(w)
    options.add_external_initializers(["w"], [value])
    assert_close(ort.InferenceSession(tmp_path / "model.onnx", options).run(None, {"x": X}), [X @ v @ w])
    assert "w" in str(expect(ort, Exception, ort.InferenceSession, MODEL, options))


def test_an_added_initializer_must_keep_its_type(tmp_path):
    options = shim.SessionOptions()
    options.add_initializer("bias", shim.OrtValue.ortvalue_from_numpy(np.ones(1)))
    assert '"bias" must be float32' in str(expect(shim, "InvalidArgument", shim.InferenceSession, MODEL, options))
    expect(shim, "InvalidProtobuf", shim.InferenceSession, MODEL[:-9], options)
    expect(shim, "NoSuchFile", shim.InferenceSession, tmp_path / "absent.onnx", options)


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


def test_a_description_is_hashable_and_gives_a_new_shape_each_time(session):
    (x,) = session.get_inputs()
    x.shape[0] = 1
    assert {x: "found"}[session.get_inputs()[0]] == "found"
    assert str(x) == "NodeArg(name='x', type='tensor(float)', shape=['rows', None])"


def test_an_overridden_dimension_shows_in_the_descriptions(ort):
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("rows", 2)
    session = ort.InferenceSession(MODEL, options)
    assert [argument.shape for argument in (*session.get_inputs(), *session.get_outputs())] == [[2, None]] * 3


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
    expect(ort, "Fail", ort.InferenceSession, model([node("my.Rare", "x", "y")], {"x": X}, "y"))
    expect(ort, "InvalidGraph", ort.InferenceSession, model([node("Rare", "x", "y")], {"x": X}, "y"))
    expect(ort, "Fail", ort.InferenceSession, model([node("Add", "x w", "y")], {"x": X}, "y", {"w": normal(3)}))
    expect(ort, TypeError, ort.InferenceSession, 3)


@pytest.mark.parametrize(("op", "kind"), [("Gather", "InvalidArgument"), ("Reshape", "Fail")])
def test_a_failing_node_raises_the_same_exception(ort, op, kind):
    session = ort.InferenceSession(model([node(op, "x i", "y")], {"x": X, "i": (np.int64, ["n"])}, "y"))
    expect(ort, kind, session.run, None, {"x": X, "i": [9]})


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


@pytest.mark.parametrize(
    "name", ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder", "OrtAllocatorType", "OrtMemType"]
)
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


def test_a_shared_allocator_may_be_registered(ort):
    memory = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(memory, ort.OrtArenaCfg(0, -1, -1, -1))
    options = ort.SessionOptions()
    options.add_session_config_entry("session.use_env_allocators", "1")
    session = ort.InferenceSession(MODEL, options)
    assert_close(session.run(["z"], {"x": X}), [-X])
    assert [info.name for info in session.get_output_memory_infos()] == ["Cpu", "Cpu"]


def test_has_every_exception_class():
    def classes(package):
        module = importlib.import_module(f"{package}.capi.onnxruntime_pybind11_state")
        return {
            name for name, value in vars(module).items() if isinstance(value, type) and issubclass(value, Exception)
        }

    assert classes("fractile.onnxruntime") == classes("onnxruntime")


def test_every_name_but_two_is_one_of_onnxruntimes():
    assert [name for name in shim.__all__ if not hasattr(onnxruntime, name)] == ["install", "library_path"]
    assert shim.__version__ == onnxruntime.__version__
