"""Target cuda. Without a GPU these are skipped, but for one that runs them all with the host in the GPU's place."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fractile
import numpy as np
import pytest
import test_onnx_suite as suite
from decoder_folders import FORMS, PlainLoop, decoder, write_folder
from differential.compare import difference
from differential.generate import random_model
from models import assert_close, graph, model, node, normal, run_onnxruntime
from networks import minilm_feeds, residual_network
from onnx import helper

RELU = model([node("Relu", "x", "y")], {"x": (np.float32, ["n"])}, "y")
IMAGES = {"x": normal(2, 3, 8, 6)}


def load(serialised, **options):
    return fractile.Session(serialised, target="cuda", **options)


def obstacle():
    try:
        load(RELU)
    except fractile.Error as error:
        return str(error)
    return ""


OBSTACLE = obstacle()
on_gpu = pytest.mark.skipif(bool(OBSTACLE), reason=OBSTACLE)
without_gpu = pytest.mark.skipif(not OBSTACLE, reason="target cuda runs here")
on_stand_in = pytest.mark.skipif(
    not os.environ.get("LD_LIBRARY_PATH", "").endswith("host_gpu"), reason="only the stand-in refuses on request"
)


def steps_of(session):
    return session.explain("json")["nodes"]


def providers_of(session):
    return {step["provider"] for step in steps_of(session)} - {"runtime"}


@without_gpu
def test_says_why_it_cannot_run(command, tmp_path):
    (tmp_path / "relu.onnx").write_bytes(RELU)
    message = command("explain", tmp_path / "relu.onnx", "--target", "cuda", status=2).stderr
    assert any(reason in message for reason in ("cannot run: this build", "cannot run: no NVIDIA", "cannot run: CUDA"))
    with pytest.raises(fractile.Error, match="needs target cuda, not cpu"):
        fractile.run_on_gpu(fractile.Session(RELU), {"x": normal(3)})


@without_gpu
def test_all_pass_with_the_host_as_the_gpu(build_folder):
    environment = os.environ | {"LD_LIBRARY_PATH": str(build_folder / "tests" / "host_gpu")}
    words = [sys.executable, "-m", "pytest", __file__, "-rs", "-p", "no:cacheprovider"]
    done = subprocess.run(words, capture_output=True, text=True, env=environment, timeout=900)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
    assert "target cuda cannot run" not in done.stdout
    assert "target cuda runs here" in done.stdout  # The reason for skipping the tests that need to have no GPU.


@on_gpu
@pytest.mark.parametrize("name", [name for name in suite.CASES if name not in suite.LISTED])
def test_onnx_suite(name):
    for expected, actual in suite.results(name, "cuda"):
        suite.check(name, expected, actual)


@on_gpu
@pytest.mark.parametrize("seed", range(150))
def test_random_graph(seed):
    proto, runs, _ = random_model(seed)
    session = load(proto.SerializeToString())
    expected = [run_onnxruntime(proto.SerializeToString(), inputs) for inputs in runs]
    # A shape is queued directly, then recorded, then replayed.
    for inputs, wanted in zip(runs * 4, expected * 4, strict=True):
        outputs = session.run(inputs)
        assert [problem for name in wanted if (problem := difference(outputs[name], wanted[name]))] == []


@on_gpu
@pytest.mark.parametrize(("precision", "max_error"), [("fp32", 1e-5), ("fp16", 1e-2), ("bf16", 3e-2)])
def test_network_stays_on_the_gpu(precision, max_error):
    session = load(residual_network(), precision=precision)
    assert providers_of(session) == {"cuda"}
    assert ("conv.nchw" if precision == "fp32" else "conv.nhwc") in session.explain()
    assert not any(step["op"] in ("Relu", "Add") for step in steps_of(session))
    # New contents at one shape, then a shape that moves the arena, then the first again.
    for seed, size in enumerate([4, 4, 4, 12, 4, 4, 4]):
        feeds = {"x": normal(1, 3, size, 6, seed=seed)}
        assert_close(session.run(feeds), run_onnxruntime(residual_network(), feeds), max_error)


@on_gpu
@pytest.mark.skipif(os.environ.get("HF_HUB_OFFLINE") == "1", reason="MiniLM cannot be downloaded")
@pytest.mark.parametrize(("precision", "max_error"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_minilm(minilm, precision, max_error):
    session = load(minilm, precision=precision)
    assert providers_of(session) == {"cuda"}
    assert sum(step["kernel"] == "attention" for step in steps_of(session)) == 6
    assert not any("fallback" in step for step in steps_of(session))
    feeds = minilm_feeds(2, 5)
    assert_close(session.run(feeds), run_onnxruntime(str(minilm), feeds), max_error)


@on_gpu
def test_falls_back_to_the_host_between_batches():
    nodes = [
        node("Conv", "x w", "a"),
        node("CumSum", "a axis", "b"),
        node("Tanh", "b", "c"),
        node("NonZero", "c", "places"),
        node("Mul", "c x", "y"),
    ]
    serialised = model(nodes, IMAGES, "y places", {"w": normal(3, 3, 1, 1) / 2, "axis": np.array(1)})
    session = load(serialised)
    assert providers_of(session) == {"cuda", "generic"}
    for seed in range(4):
        feeds = {"x": normal(2, 3, 8, 6, seed=seed)}
        assert_close(session.run(feeds), run_onnxruntime(serialised, feeds))


@on_gpu
@pytest.mark.parametrize(("precision", "max_error"), [("fp32", 1e-5), ("fp16", 1e-2)])
def test_decoder_of_images_stays_on_the_gpu(precision, max_error):
    nodes = [
        node("Pad", "x pads", "a", mode="reflect"),
        node("ConvTranspose", "a w", "b", strides=[2, 2]),
        node("Relu", "b", "c"),
        helper.make_node("Resize", ["c", "", "scales"], ["y"], mode="linear"),
        node("ArgMax", "y", "labels", axis=1),
    ]
    constants = {"pads": np.array([0, 0, 1, 2] * 2), "w": normal(3, 8, 2, 2), "scales": np.float32([1, 1, 2, 1.5])}
    serialised = model(nodes, IMAGES, "y labels", constants)
    session = load(serialised, precision=precision)
    assert providers_of(session) == {"cuda"}
    for _ in range(3):
        outputs = session.run(IMAGES)
        assert_close(outputs["y"], run_onnxruntime(serialised, IMAGES)["y"], max_error)
        assert np.array_equal(outputs["labels"][:, 0], outputs["y"].argmax(1))


@on_gpu
def test_bfloat16_rounds_factors_as_on_the_cpu():
    nodes = [node("MatMul", "x w", "a"), node("Add", "a bias", "b"), node("Softmax", "b", "c"), node("Add", "b c", "y")]
    feeds = {"x": normal(5, 64)}
    serialised = model(nodes, feeds, "y", {"w": normal(64, 32, seed=1), "bias": normal(32, seed=2)})

    def rounded(array):
        bits = array.view(np.uint32)
        return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)

    sums = rounded(feeds["x"]) @ rounded(normal(64, 32, seed=1)) + normal(32, seed=2)
    expected = sums + np.exp(sums) / np.exp(sums).sum(1, keepdims=True)
    for target in ("cpu", "cuda"):
        assert_close(fractile.Session(serialised, target=target, precision="bf16").run(feeds)["y"], expected, 1e-5)


def attention(length, size, mask_shape):
    nodes = [
        node("Transpose", "k", "keys", perm=[0, 1, 3, 2]),
        node("MatMul", "q keys", "scores"),
        node("Add", "scores mask", "masked"),
        node("Softmax", "masked", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    inputs = dict.fromkeys("qkv", (np.float32, [1, 16, length, size])) | {"mask": (np.float32, mask_shape)}
    return model(nodes, inputs, "y")


@on_gpu
@pytest.mark.parametrize(("precision", "megabytes"), [("fp16", 16), ("fp32", 128)])
def test_attention_never_holds_all_scores(precision, megabytes):
    # They would take 1 GiB.
    report = load(attention(4096, 8, [1, 1, 1, 4096]), precision=precision).explain("json")
    assert [step.get("fallback") for step in report["nodes"] if step["kernel"] == "attention"] == [None]
    assert report["arena_bytes"] < megabytes << 20


@on_gpu
def test_a_slower_kernel_shows_in_explain_and_in_one_warning():
    serialised = attention(3, 4, [3, 3])
    session = load(serialised, precision="fp16")
    reason = "two products and a softmax compute it, which is slower, since cuDNN takes only heads whose size"
    assert f"note: {reason}" in session.explain()
    feeds = {name: normal(1, 16, 3, 4, seed=ord(name)) for name in "qkv"} | {"mask": normal(3, 3)}
    with pytest.warns(UserWarning, match=reason) as caught:
        for _ in range(3):
            assert_close(session.run(feeds), run_onnxruntime(serialised, feeds), 1e-2)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UserWarning, match=reason):
        fractile.run_on_gpu(load(serialised, precision="fp16"), feeds)


@on_stand_in
def test_refusals_reach_standard_error_with_their_reason(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOST_GPU_REFUSAL", "the library says no")
    (tmp_path / "model.onnx").write_bytes(residual_network())
    np.save(tmp_path / "x.npy", IMAGES["x"])
    words = [tmp_path / "model.onnx", "--target", "cuda", "-i", tmp_path / "x.npy"]
    lines = command("run", *words, "--runs", "3", "-o", tmp_path / "out").stderr.splitlines()
    assert sum('node "stem"' in line and "convolves, since the library says no" in line for line in lines) == 1
    assert sum("launched one by one, which is slower: the library says no" in line for line in lines) == 1
    for name, expected in run_onnxruntime(residual_network(), IMAGES).items():
        assert_close(np.load(tmp_path / "out" / f"{name}.npy"), expected)
    assert "the library says no" in command("bench", *words).stderr


@on_stand_in
def test_runs_that_fail_do_not_use_up_the_recording(monkeypatch):
    inputs = {"x": normal(4, 4), "i": (np.int64, [1, 4])}
    nodes = [node("GatherElements", "x i", "a"), node("Tanh", "a", "y")]
    session = load(model(nodes, inputs, "y"))
    monkeypatch.setenv("HOST_GPU_REFUSAL", "no capture")  # So that an attempt shows.
    for _ in range(2):
        with pytest.raises(fractile.Error, match="out of range"):
            session.run({"x": normal(4, 4), "i": np.full((1, 4), 9)})
    feeds = {"x": normal(4, 4), "i": np.full((1, 4), 2)}
    session.run(feeds)
    with pytest.warns(UserWarning, match="launched one by one.*no capture"):
        session.run(feeds)


@on_gpu
@pytest.mark.parametrize("name", ["genai", "optimum"])
def test_generator(name, tmp_path):
    generator = fractile.Generator(write_folder(tmp_path, name), target="cuda")
    tokens = list(generator.generate([5, 7, 9], max_tokens=4, temperature=0, stop=[]))
    assert tokens == PlainLoop(decoder(FORMS[name])).greedy([5, 7, 9], 4)


@on_stand_in
@pytest.mark.parametrize(
    "call",
    [
        lambda generator: list(generator.generate([5, 7], max_tokens=1)),
        lambda generator: generator.generate_batch([[5, 7]], max_tokens=1),
        lambda generator: generator.logits([5, 7]),
    ],
    ids=["generate", "generate_batch", "logits"],
)
def test_a_generator_warns_of_a_refusal_once(call, tmp_path, monkeypatch):
    generator = fractile.Generator(write_folder(tmp_path), target="cuda")
    monkeypatch.setenv("HOST_GPU_REFUSAL", "the library says no")
    with pytest.warns(UserWarning, match="the library says no") as caught:
        call(generator)
        call(generator)
    assert [warning.filename for warning in caught if "multiplies" in str(warning.message)] == [__file__]


@on_gpu
def test_cached_attention_with_open_ranks():
    feeds = {name: normal(1, 3, 16, seed=ord(name)) for name in "qkv"}
    feeds |= {"last": np.int32([2]), "total": np.array(3, np.int32), "cos": normal(4, 8), "sin": normal(4, 8, seed=1)}
    settings = {"num_heads": 1, "kv_num_heads": 1, "do_rotary": 1}
    nodes = [node("com.microsoft.GroupQueryAttention", "q k v - - last total cos sin", "y keys values", **settings)]
    serialised = model(nodes, feeds | dict.fromkeys(["cos", "sin"], (np.float32, None)), "y")
    assert_close(load(serialised).run(feeds), run_onnxruntime(serialised, feeds))


@on_gpu
def test_sigmoid_keeps_its_smallest_results():
    x = np.linspace(-99, -80, 20, dtype=np.float32)
    session = load(model([node("Sigmoid", "x", "y")], {"x": x}, "y"))
    # The smallest has six bits left.
    np.testing.assert_allclose(session.run({"x": x})["y"], np.exp(x.astype(float)), rtol=0.05)


@on_gpu
def test_loop_body_is_replayed():
    inputs = {"i": (np.int64, []), "go": (np.bool_, []), "state": (np.float32, [4, 4])}
    body = graph([node("MatMul", "state w", "mixed"), node("Tanh", "mixed", "next")], inputs, "go next")
    constants = {"w": normal(4, 4), "count": np.array(7), "yes": np.array(True)}
    feeds = {"x": normal(4, 4, seed=1)}
    expected = feeds["x"]
    for _ in range(7):
        expected = np.tanh(expected @ constants["w"])
    serialised = model([node("Loop", "count yes x", "y", body=body)], feeds, "y", constants)
    assert_close(load(serialised).run(feeds), {"y": expected}, 1e-4)


@on_gpu
def test_an_index_out_of_range_names_its_node():
    table = normal(5, 3)
    session = load(model([node("Gather", "table i", "y", name="look")], {"i": (np.int64, [2])}, "y", {"table": table}))
    for _ in range(3):
        with pytest.raises(fractile.Error, match=r'node "look".*index 5 is out of range for an axis of extent 5'):
            session.run({"i": np.array([0, 5])})
        assert_close(session.run({"i": np.array([-1, 2])})["y"], table[[-1, 2]], 0)


@on_gpu
def test_the_first_index_out_of_range_is_reported():
    nodes = [node("Gather", "table i", "a", name="first"), node("Gather", "a j", "y", name="second")]
    feeds = {"i": np.array([0, 5]), "j": np.array([1, 7])}
    with pytest.raises(fractile.Error, match=r'node "first".*index 5'):
        load(model(nodes, feeds, "y", {"table": normal(5, 3)})).run(feeds)


@on_gpu
def test_concurrent_runs():
    session = load(residual_network())
    feeds = [{"x": normal(1, 3, 2 + 2 * (seed % 2), 4, seed=seed)} for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        for outputs, inputs in zip(pool.map(session.run, feeds), feeds, strict=True):
            assert_close(outputs, run_onnxruntime(residual_network(), inputs))


@on_gpu
def test_plan_gives_the_same_bits(tmp_path):
    session = load(residual_network(), precision="fp16")
    session.save(tmp_path / "model.plan")
    assert_close(fractile.Session(tmp_path / "model.plan").run(IMAGES), session.run(IMAGES), 0)


@on_gpu
def test_compare_and_tune_find_an_overflow():
    nodes = [
        node("Relu", "x", "a", name="relu"),
        node("Mul", "a a", "b", name="square"),
        node("ReduceMean", "b", "c", name="mean"),
        node("Sqrt", "c", "y", name="root"),
    ]
    samples = [{"x": 400 * normal(4, 32, seed=seed)} for seed in range(4)]
    serialised = model(nodes, samples[0], "y")
    assert fractile.compare(serialised, samples[0], target="cuda").culprit is None
    assert fractile.compare(serialised, samples[0], target="cuda", precision="fp16", fuse=False).culprit == "square"
    recipe = fractile.tune(serialised, samples, max_error=0.01, target="cuda", precision="fp16").recipe
    assert_close(load(serialised, precision=recipe).run(samples[0]), run_onnxruntime(serialised, samples[0]), 0.01)


@on_gpu
def test_float16_nodes_are_fused_but_not_with_one_kept_in_float32():
    names = ["Abs", "Sqrt", "Neg", "Exp", "Sin"]
    nodes = [node(op, f"t{i}", f"t{i + 1}", name=op) for i, op in enumerate(names)]
    serialised = model(nodes, {"t0": normal(8)}, "t5")
    recipe = {"format": "fractile-recipe", "version": 1, "default": "fp16", "nodes": {"Sin": "fp32"}}
    steps = [step for step in steps_of(load(serialised, precision=recipe)) if step["provider"] == "cuda"]
    assert [(step["op"], step["precision"]) for step in steps] == [
        ("Elementwise", "fp16"),
        ("Exp", "fp16"),
        ("Sin", "fp32"),
    ]


@on_gpu
def test_a_recipe_for_int8_is_refused():
    recipe = {"format": "fractile-recipe", "version": 1, "default": "fp32", "nodes": {"stem": "int8"}}
    with pytest.raises(fractile.Error, match='int8 at node "stem", but no kernel of target cuda'):
        load(residual_network(), precision=recipe)


@on_gpu
def test_arrays_stay_on_the_gpu():
    # The device alone reads x. The host reads z, and makes "sums".
    nodes = [node("Neg", "x", "y"), node("CumSum", "z axis", "sums")]
    session = load(model(nodes, {"x": normal(6), "z": normal(6)}, "y sums", {"axis": np.array(0)}))
    x, z = normal(6), normal(6, seed=1)
    arrays = {"x": x, "z": z}
    for _ in range(4):
        outputs = fractile.run_on_gpu(session, arrays)
        x, z = -x, np.cumsum(z)
        assert outputs["y"].__dlpack_device__() == (2, 0)
        assert_close({name: array.numpy() for name, array in outputs.items()}, {"y": x, "sums": z})
        arrays = {"x": outputs["y"], "z": outputs["sums"]}
    with pytest.raises(fractile.Error, match='input "z" is missing'):
        fractile.run_on_gpu(session, {"x": x})
    with pytest.raises(fractile.Error, match='input "x"'):
        session.run(arrays)
