import json
import pickle
import struct
from pathlib import Path

import fractile
import numpy as np
import onnx
import pytest
from models import assert_close, graph, model, node, normal, run_onnxruntime
from networks import residual_network, save_feeds

pytestmark = pytest.mark.filterwarnings("error")
FIXTURES = Path(__file__).parents[1] / "fixtures"
FEEDS = {"x": normal(2, 3, 10, 14)}


@pytest.fixture
def plan(tmp_path):
    fractile.Session(residual_network()).save(tmp_path / "model.plan")
    return tmp_path / "model.plan"


@pytest.fixture
def narrowed_plan(tmp_path):
    fractile.Session(residual_network(), precision="int8").save(tmp_path / "narrowed.plan")
    return tmp_path / "narrowed.plan"


def folded_convolutions():
    """A batch normalisation with a scale of zero is folded in, and 176 channels end in a short block."""
    nodes = [node("Conv", "x k1", "c", pads=[1] * 4, name="first")]
    nodes += [node("BatchNormalization", "c scale shift shift variance", "n", name="norm"), node("Conv", "n k2", "y")]
    scale = normal(176)
    scale[3] = 0
    constants = {"k1": normal(176, 64, 3, 3), "k2": normal(40, 176, 1, 1), "scale": scale}
    constants |= {"shift": normal(176, seed=1), "variance": 1 + normal(176, seed=2) ** 2}
    x = normal(1, 64, 5, 5)
    return model(nodes, {"x": x}, "y", constants), [{"x": x}]


def joined_projections():
    """Three transposed weights are scaled and joined, and the inputs' shared name calls for a general program."""
    nodes, constants = [node("Add", "a b", "x")], {"heads": np.array([-1, 4, 40])}
    for seed, name in enumerate("qkv"):
        constants[f"{name}_w"] = normal(160, 160, seed=seed)
        nodes.append(node("Gemm", f"x {name}_w", f"{name}_p", transB=1, alpha=0.5 + seed))
        nodes.append(node("Reshape", f"{name}_p heads", name))
    feeds = [{"a": normal(3, 160), "b": normal(rows, 160, seed=1)} for rows in (3, 1)]
    return model(nodes, dict.fromkeys("ab", (np.float32, ["n", 160])), "q k v", constants), feeds


def branches():
    """One weight is a Constant node, one is captured by both branches, and one belongs to a branch."""
    declared = {"out": (np.float32, [3, 160])}
    then_branch = graph([node("MatMul", "p shared", "out")], {}, declared)
    else_nodes = [node("MatMul", "p shared", "s"), node("MatMul", "s own", "out")]
    else_branch = graph(else_nodes, {}, declared, {"own": normal(160, 160, seed=1) / 12})
    nodes = [node("Constant", "", "w", value=onnx.numpy_helper.from_array(normal(160, 160, seed=2) / 12))]
    nodes += [node("MatMul", "x w", "p"), node("If", "flag", "y", then_branch=then_branch, else_branch=else_branch)]
    feeds = [{"x": normal(3, 160), "flag": np.array(flag)} for flag in (False, True)]
    return model(nodes, feeds[0], "y", {"shared": normal(160, 160) / 12}), feeds


NETWORKS = {network.__name__: network for network in (folded_convolutions, joined_projections, branches)}


def metadata_of(plan):
    contents = plan.read_bytes()
    offset, size = struct.unpack_from("<QQ", contents, 16)
    return json.loads(contents[offset : offset + size])


def flip_byte(path, offset):
    contents = bytearray(path.read_bytes())
    contents[offset] ^= 0x10
    path.write_bytes(contents)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"target": "generic"},
        {"target": "ascend-sim"},
        {"fuse": False},
        {"precision": "int8"},
        {"shapes": {"x": [4, 3, 8, 8]}},
    ],
    ids=str,
)
def test_a_loaded_plan_equals_the_original_and_gives_the_same_bits(tmp_path, options):
    original = fractile.Session(residual_network(), **options)
    original.save(tmp_path / "model.plan")
    from_file = fractile.Session(tmp_path / "model.plan", verify=True)
    for loaded in (
        from_file,
        fractile.Session((tmp_path / "model.plan").read_bytes()),
        pickle.loads(pickle.dumps(original)),
    ):
        assert loaded.explain("json") == original.explain("json")
        for feeds in (FEEDS, {"x": normal(1, 3, 30, 7)}):
            np.testing.assert_array_equal(loaded.run(feeds)["y"], original.run(feeds)["y"])


@pytest.mark.parametrize("map_weights", [False, True])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_plan_is_mapped_on_request_and_can_be_saved_over_itself(tmp_path, map_weights, precision):
    table, w, ids = normal(1000, 64), normal(64, 64), np.array([3, 999])
    nodes = [node("Gather", "table ids", "x"), node("MatMul", "x w", "y")]
    plan = tmp_path / "model.plan"
    fractile.Session(model(nodes, {"ids": ids}, "y", {"table": table, "w": w}), precision=precision).save(plan)
    session = fractile.Session(plan, map_weights=map_weights)
    assert (str(plan) in Path("/proc/self/maps").read_text()) == map_weights
    before = plan.read_bytes()
    session.save(plan)
    assert plan.read_bytes() == before
    assert_close(session.run({"ids": ids})["y"], table[ids] @ w, 1e-5 if precision == "fp32" else 2e-2)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int16", "int8", "int7", "int4"])
def test_a_plan_saved_under_one_instruction_set_runs_under_each_other(command, isas, tmp_path, precision):
    source, plan = tmp_path / "m.onnx", tmp_path / "m.plan"
    source.write_bytes(residual_network())
    command("compile", source, "--precision", precision, "-o", plan, environment={"FRACTILE_ISA": isas[-1]})
    expected = run_onnxruntime(residual_network(), FEEDS)["y"]
    for isa in isas:
        arguments = [*save_feeds(tmp_path, FEEDS), "-o", tmp_path]
        command("run", source, "--precision", precision, *arguments, environment={"FRACTILE_ISA": isa})
        from_model = np.load(tmp_path / "y.npy")
        assert command("run", plan, *arguments, environment={"FRACTILE_ISA": isa}).stderr == ""
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), from_model)
        assert_close(from_model, expected, {"fp32": 1e-5, "int4": 0.15}.get(precision, 2e-2))


def test_a_float32_plan_takes_other_options_and_every_tool(plan):
    session = fractile.Session(plan, target="generic")
    assert {node["provider"] for node in session.explain("json")["nodes"]} == {"generic"}
    narrow = fractile.Session(residual_network(), precision="int8")
    assert_close(fractile.Session(plan, precision="int8").run(FEEDS), narrow.run(FEEDS), 0)
    assert fractile.compare(plan, FEEDS).passed
    assert fractile.tune(plan, [FEEDS], max_error=0.1).passed


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    ("precision", "most"), [("fp32", 1.1), ("bf16", 0.6), ("int16", 0.6), ("int8", 0.33), ("int7", 0.33), ("int4", 0.2)]
)
def test_a_plan_is_small_and_gives_the_bits_of_its_session(tmp_path, name, precision, most):
    serialised, feeds = NETWORKS[name]()
    session = fractile.Session(serialised, precision=precision, threads=1)
    session.save(tmp_path / "first")
    assert (tmp_path / "first").stat().st_size <= most * len(serialised)
    loaded = fractile.Session(tmp_path / "first", threads=1)
    loaded.save(tmp_path / "second")
    assert (tmp_path / "second").read_bytes() == (tmp_path / "first").read_bytes()
    for copy in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert copy.explain("json") == session.explain("json")
        for request in feeds:
            assert_close(copy.run(request), session.run(request), 0)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("precision", "max_error"), [("bf16", 5e-3), ("int16", 1e-3), ("int8", 2e-2), ("int4", 0.17)])
def test_narrowed_weights_give_back_the_models_own(tmp_path, name, precision, max_error):
    """Without fusion, and with float32 kernels, it needs each weight as the model has it."""
    serialised, feeds = NETWORKS[name]()
    fractile.Session(serialised, precision=precision).save(tmp_path / "plan")
    with pytest.warns(UserWarning, match="so they were converted"):
        session = fractile.Session(tmp_path / "plan", fuse=False, target="generic")
    assert_close(session.run(feeds[0]), run_onnxruntime(serialised, feeds[0]), max_error)


def test_a_plan_is_narrowed_whatever_numbers_its_open_extents_are_given(command, tmp_path):
    """A new process numbers them from 0 as it loads the model, and past 9 as it saves it, which orders them anew."""
    nodes = [node("MatMul", "x w", "y"), node("Shape", "x", "sum0", end=1)]
    for i in range(6):
        nodes += [node("Shape", f"open{i}", f"length{i}"), node("Add", f"sum{i} length{i}", f"sum{i + 1}")]
    inputs = {"x": normal(3, 160)} | {f"open{i}": (np.float32, [None]) for i in range(6)}
    (tmp_path / "m.onnx").write_bytes(model(nodes, inputs, "y sum6", {"w": normal(160, 160)}))
    command("compile", tmp_path / "m.onnx", "--precision", "int8", "-o", tmp_path / "plan")
    assert (tmp_path / "plan").stat().st_size <= 0.33 * (tmp_path / "m.onnx").stat().st_size


def test_a_recipe_narrows_only_its_nodes(tmp_path):
    serialised, (feeds,) = folded_convolutions()
    recipe = {"format": "fractile-recipe", "version": 1, "default": "fp32", "nodes": {"first": "int8", "norm": "int8"}}
    session = fractile.Session(serialised, precision=recipe)
    session.save(tmp_path / "plan")
    metadata = metadata_of(tmp_path / "plan")
    assert (len(metadata["narrowed"]), len(metadata["external"])) == (1, 1)
    assert_close(fractile.Session(tmp_path / "plan", precision=recipe).run(feeds), session.run(feeds), 0)
    with pytest.raises(fractile.Error, match="narrowed for int8, so it cannot run in bf16: use the model"):
        fractile.Session(tmp_path / "plan", precision="bf16")


@pytest.mark.parametrize("use", ["gathered", "sliced", "fed", "huge"])
def test_a_weight_that_is_also_needed_as_it_is_stays_so(tmp_path, use):
    x, w = normal(3, 160), normal(160, 160) * np.float32(1e30 if use == "huge" else 1)
    constants = {"w": w, "gain": normal(160), "zero": np.array([0]), "two": np.array([2])}
    other = {"gathered": node("Gather", "w ids", "z"), "sliced": node("Slice", "w zero two", "z")}
    nodes = [node("MatMul", "x w", "p"), node("Mul", "p gain", "y"), other.get(use, node("Neg", "x", "z"))]
    feeds = {"x": x, "ids": np.array([1, 5])}
    serialised = model(nodes, feeds | ({"w": w} if use == "fed" else {}), "y z", constants)
    session = fractile.Session(serialised, precision="int8")
    session.save(tmp_path / "plan")
    assert (tmp_path / "plan").stat().st_size <= 1.1 * len(serialised)
    assert_close(fractile.Session(tmp_path / "plan").run(feeds), session.run(feeds), 0)
    assert_close(fractile.Session(tmp_path / "plan", precision="fp32").run(feeds), run_onnxruntime(serialised, feeds))


def test_a_plan_of_a_quantised_model_is_no_larger_than_it(tmp_path):
    x, codes = normal(3, 256), np.random.default_rng(0).integers(-127, 128, (256, 256), np.int8)
    nodes = [node("DequantizeLinear", "codes scale", "w"), node("MatMul", "x w", "y")]
    serialised = model(nodes, {"x": x}, "y", {"codes": codes, "scale": np.float32(0.01)})
    for precision in ("fp32", "int8"):
        session = fractile.Session(serialised, precision=precision)
        session.save(tmp_path / "plan")
        assert (tmp_path / "plan").stat().st_size <= 1.1 * len(serialised)
        assert_close(fractile.Session(tmp_path / "plan").run({"x": x}), session.run({"x": x}), 0)


def test_a_narrowed_plan_refuses_what_needs_the_model(narrowed_plan):
    for use in (
        lambda: fractile.Session(narrowed_plan, precision="fp32"),
        lambda: fractile.Session(narrowed_plan, precision="bf16"),
        lambda: fractile.compare(narrowed_plan, FEEDS),
        lambda: fractile.tune(narrowed_plan, [FEEDS]),
    ):
        with pytest.raises(fractile.Error, match=r"narrowed.plan: .*narrowed.*use the model instead"):
            use()


def test_pickling_and_saving_over_itself_lose_no_weights(plan):
    session = fractile.Session(plan, precision="int8")
    assert fractile.compare(pickle.loads(pickle.dumps(session)), FEEDS, max_error=0.1).passed
    for _ in range(2):
        session.save(plan)
        assert_close(fractile.Session(plan, precision="fp32").run(FEEDS), run_onnxruntime(residual_network(), FEEDS))


def test_the_export_of_a_plan_holds_the_weights_of_constant_nodes_and_branches(tmp_path):
    serialised, feeds = branches()
    fractile.Session(serialised).save(tmp_path / "plan")
    fractile.tune(tmp_path / "plan", feeds, precision="fp16", max_error=0.01, export=tmp_path / "half.onnx")
    for request in feeds:
        exported = run_onnxruntime((tmp_path / "half.onnx").read_bytes(), request)
        assert_close(exported, run_onnxruntime(serialised, request), 0.01)


def test_a_plan_holds_the_external_data_of_its_model(tmp_path):
    (tmp_path / "source").mkdir()
    path = tmp_path / "source/model.onnx"
    onnx.save(onnx.load_from_string(residual_network()), path, save_as_external_data=True, location="weights.bin")
    session = fractile.Session(path)
    path.unlink()
    session.save(tmp_path / "model.plan")
    (tmp_path / "source/weights.bin").unlink()
    assert_close(fractile.Session(tmp_path / "model.plan").run(FEEDS), run_onnxruntime(residual_network(), FEEDS))


def test_an_initializer_of_a_plan_can_be_fed(tmp_path):
    x, w = normal(3, 40), normal(40, 40)
    fractile.Session(model([node("MatMul", "x w", "y")], {"x": x, "w": w}, "y", {"w": w})).save(tmp_path / "m.plan")
    session = fractile.Session(tmp_path / "m.plan")
    assert_close(session.run({"x": x, "w": 2 * w})["y"], 2 * x @ w)
    assert_close(session.run({"x": x})["y"], x @ w)


def test_damage_outside_the_weights_is_found_by_any_load(plan):
    contents = plan.read_bytes()
    graph = metadata_of(plan)["model"]["offset"]
    for offset in (16, 24, 32, graph + 30, len(contents) - 5):
        plan.write_bytes(contents)
        flip_byte(plan, offset)
        with pytest.raises(fractile.Error, match=r"model\.plan: the plan is damaged"):
            fractile.Session(plan)
    for size in (8, 39, len(contents) // 2, len(contents) - 1):
        plan.write_bytes(contents[:size])
        with pytest.raises(fractile.Error, match="the plan is damaged: it is cut short"):
            fractile.Session(plan)


def test_damaged_weights_are_found_unless_they_are_mapped_unverified(command, tmp_path, plan, narrowed_plan):
    fractile.Session(branches()[0], precision="int4").save(tmp_path / "int4.plan")
    sections = [
        (path, metadata_of(path)["narrowed"][0][key])
        for path in (narrowed_plan, tmp_path / "int4.plan")
        for key in ("elements", "scales", "factors")
    ]
    for path, section in [*sections, (plan, metadata_of(plan)["external"]["weight 0"])]:
        flip_byte(path, section["offset"] + 100)
        for options in ([], ["--map-weights", "--verify"]):
            assert "the checksum of its weights" in command("explain", path, *options, status=2).stderr
        with pytest.raises(fractile.Error, match="the checksum of its weights"):
            fractile.Session(path.read_bytes())
        command("explain", path, "--map-weights")
        flip_byte(path, section["offset"] + 100)


def test_damage_to_the_small_weights_inside_its_model_is_found(plan):
    section = metadata_of(plan)["model"]
    flip_byte(plan, section["offset"] + section["bytes"] // 2)
    with pytest.raises(fractile.Error, match="the checksum of its model"):
        fractile.Session(plan, map_weights=True)


def test_a_newer_plan_is_refused_as_newer(plan):
    flip_byte(plan, 8)
    with pytest.raises(fractile.Error, match="version 18, which is newer"):
        fractile.Session(plan)


def test_a_plan_of_version_1_opens():
    """It holds y = Relu(x @ w) with w[i, j] = sin(i + 20 j) as external data, saved with --no-fuse --shape x=3x20."""
    session = fractile.Session(FIXTURES / "version1.plan", verify=True)
    x, w = normal(5, 20), np.sin(np.arange(20)[:, None] + 20 * np.arange(64)).astype(np.float32)
    assert_close(session.run({"x": x})["y"], np.maximum(x @ w, 0))
    assert [node["op"] for node in session.explain("json")["nodes"]] == ["MatMul", "Relu"]


@pytest.mark.parametrize(
    ("name", "kernel"),
    [
        ("version1_recipe.plan", "int8"),
        ("version1.pickle", "int8"),
        ("version2.plan", None),
        ("version2_bf16.plan", "bf16"),
        ("version2_int8.plan", "int8"),
        ("version2_int16.plan", "int16"),
        ("version2_int7.plan", "int7"),
        ("version2_int4.plan", "int4"),
    ],
)
def test_stored_plans_and_pickles_open(name, kernel):
    """Each holds y = (x @ w) * gain, with w[i, j] = sin(i + 144 j) as external data and gain[j] = 2 + cos(j)."""
    path = FIXTURES / name
    session = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else fractile.Session(path)
    x, w = normal(200, 144), np.sin(np.arange(144)[:, None] + 144 * np.arange(120))
    expected = (x @ w * (2 + np.cos(np.arange(120)))).astype(np.float32)
    assert_close(session.run({"x": x})["y"], expected, {None: 1e-5, "int4": 0.1}.get(kernel, 3e-2))
    assert kernel is None or f"gemm.{kernel}" in session.explain()
    if name.startswith("version1"):
        assert fractile.compare(session, {"x": x}, max_error=3e-2).passed
    elif kernel:
        with pytest.warns(UserWarning, match="so they were converted"):
            decoded = fractile.Session(path, fuse=False, target="generic")
        assert_close(decoded.run({"x": x})["y"], expected, 0.1 if kernel == "int4" else 2e-2)
