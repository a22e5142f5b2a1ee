import gc
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fractile
import numpy as np
import pytest
from models import TARGETS, assert_close, check, model, node, normal, run_onnxruntime
from networks import minilm_feeds, residual_network, save_feeds

X = normal(2, 3, 9, 11)


@pytest.fixture(scope="module")
def session():
    return fractile.Session(residual_network(), threads=2)


def test_describes_its_inputs_and_outputs(session):
    assert [(info.name, info.dtype, info.shape) for info in session.inputs] == [
        ("x", np.float32, ("batch", 3, "height", "width"))
    ]
    assert [(info.name, info.dtype, info.shape[1]) for info in session.outputs] == [("y", np.float32, 10)]


@pytest.mark.parametrize("fuse", [True, False])
def test_runs_a_network(fuse):
    check(residual_network(), {"x": X}, fuse=fuse)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("network", ["residual", "minilm"])
def test_a_bound_shape_allocates_only_its_outputs(build_folder, minilm, tmp_path, network, target):
    path, feeds = minilm, minilm_feeds(2, 5)
    if network == "residual":
        path, feeds = tmp_path / "model.onnx", {"x": X}
        path.write_bytes(residual_network())
    save_feeds(tmp_path, feeds)
    arguments = [build_folder / "tests/count_allocations", target, path, *(tmp_path / f"{name}.npy" for name in feeds)]
    filling, making, outputs_alone = map(int, subprocess.check_output(arguments).split())
    assert filling == 0
    assert making == outputs_alone > 0


def test_concurrent_runs_of_mixed_shapes_are_right(session):
    feeds = [{"x": normal(1 + i % 3, 3, 4 + i, 20 - i)} for i in range(12)]
    expected = [run_onnxruntime(residual_network(), feed) for feed in feeds]
    order = np.random.default_rng(0).integers(len(feeds), size=1500)
    with ThreadPoolExecutor(8) as pool:
        for index, got in zip(order, pool.map(lambda i: session.run(feeds[i]), order), strict=True):
            assert_close(got, expected[index])


def test_more_shapes_than_are_cached_stay_right():
    nodes = [node("Transpose", "x", "t"), node("MatMul", "t x", "y")]
    session = fractile.Session(model(nodes, {"x": (np.float32, ["n", 5])}, "y"))
    for rows in [*range(150), *range(0, 150, 7)]:
        x = normal(rows, 5)
        assert_close(session.run({"x": x})["y"], x.T @ x)


def test_takes_strided_read_only_big_endian_and_unaligned_arrays(session):
    expected = session.run({"x": X})["y"]
    read_only = X.copy()
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (np.asfortranarray(X), np.repeat(X, 2, 3)[..., ::2], X.astype(">f4"), read_only, unaligned, memoryview(X)):
        np.testing.assert_array_equal(session.run({"x": x})["y"], expected)


def test_takes_dlpack(session):
    class Foreign:
        __dlpack__ = staticmethod(X.__dlpack__)
        __dlpack_device__ = staticmethod(X.__dlpack_device__)

    np.testing.assert_array_equal(session.run({"x": Foreign()})["y"], session.run({"x": X})["y"])


def test_outputs_share_memory_with_nothing_and_outlive_the_session():
    nodes = [node("Relu", "x", "r"), node("Identity", "r", "s"), node("Flatten", "x", "f")]
    x, weight = normal(40, 40), normal(30, 30)
    session = fractile.Session(model(nodes, {"x": x}, "x w r s f", {"w": weight}))
    expected = {"x": x.copy(), "w": weight, "r": np.maximum(x, 0), "s": np.maximum(x, 0), "f": x.copy()}
    for _ in range(2):
        outputs = session.run({"x": x})
        assert list(outputs) == list(expected)
        for name, output in outputs.items():
            np.testing.assert_array_equal(output, expected[name])
            output[...] = np.nan
    outputs = session.run({"x": x})
    del session
    gc.collect()
    assert_close(outputs, expected, 0)


def test_gives_the_outputs_asked_for_and_fills_those_given():
    x = normal(4, 6)
    session = fractile.Session(model([node("Relu", "x", "a"), node("Neg", "a", "b")], {"x": x}, "a b x"))
    assert list(session.run({"x": x}, outputs=["b"])) == ["b"]
    out = {"b": np.empty_like(x), "x": np.empty_like(x)}
    outputs = session.run({"x": x}, out=out)
    assert outputs["b"] is out["b"]
    assert_close(outputs, {"a": np.maximum(x, 0), "b": -np.maximum(x, 0), "x": x}, 0)
    for bad, words in [
        ({"b": np.empty((4, 5), np.float32)}, r'output "b" is f32\[4,6\], but the tensor given for it is f32\[4,5\]'),
        ({"a": out["b"], "b": out["b"]}, 'outputs "a" and "b" overlap'),
        ({"b": np.empty((6, 4), np.float32).T}, "C-contiguous"),
        ({"c": x.copy()}, 'no output "c"'),
    ]:
        with pytest.raises(fractile.Error, match=words):
            session.run({"x": x}, out=bad)


@pytest.mark.parametrize(
    ("feeds", "words"),
    [
        ({}, r'input "x" is missing; it must be float32 \[batch,3,height,width\]'),
        ({"x": X, "z": X}, 'there is no input "z"; the model has "x"'),
        ({"x": X.astype(np.float64)}, r"must be float32 \[batch,3,height,width\], but is float64 \[2,3,9,11\]"),
        ({"x": X[0]}, r"but is float32 \[3,9,11\]"),
        ({"x": X[:, :2]}, r"but is float32 \[2,2,9,11\]"),
        ({"x": np.array(["text"])}, 'input "x"'),
        ([X], "a dict by name"),
    ],
)
def test_a_bad_input_is_named_and_the_session_goes_on(session, feeds, words):
    with pytest.raises(fractile.Error, match=words):
        session.run(feeds)
    assert session.run({"x": X})["y"].shape == (2, 10)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "npu"}, 'unknown target "npu"'),
        ({"threads": -1}, "threads must be"),
        ({"threads": "two"}, "threads cannot be 'two'"),
        ({"precision": "fp8"}, 'unknown precision "fp8"'),
        ({"shapes": {"z": [1]}}, '"z", which is not an input'),
        ({"shapes": {"x": [1, 4, 8, 8]}}, "axis 1 is 3"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(fractile.Error, match=words):
        fractile.Session(residual_network(), **options)


def test_extents_that_the_model_names_alike_may_differ():
    declared = (np.float32, ["n", 4])
    nodes = [node("Shape", "b", "shape"), node("Expand", "a shape", "wide"), node("Add", "wide b", "y")]
    session = fractile.Session(model(nodes, {"a": declared, "b": declared}, "y"))
    for a, b in [(normal(3, 4), normal(3, 4, seed=1)), (normal(1, 4), normal(5, 4))]:
        assert_close(session.run({"a": a, "b": b})["y"], a + b)


def test_the_model_file_may_be_overwritten_once_it_is_loaded(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(residual_network())
    session = fractile.Session(path)
    assert str(path) not in Path("/proc/self/maps").read_text()
    path.write_bytes(b"")
    assert_close(session.run({"x": X}), run_onnxruntime(residual_network(), {"x": X}))
    with pytest.raises(fractile.Error, match="has changed since the model was loaded"):
        session.save(tmp_path / "model.plan")
    assert list(tmp_path.iterdir()) == [path]


def test_trimming_while_others_run_changes_no_result(session):
    expected = session.run({"x": X})["y"]
    done = threading.Event()

    def trim():
        while not done.is_set():
            session.trim()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(trim)
        results = [session.run({"x": X})["y"] for _ in range(100)]
        done.set()
    for result in results:
        np.testing.assert_array_equal(result, expected)
