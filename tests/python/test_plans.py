import json
import pickle
import struct
from pathlib import Path

import fractile
import numpy as np
import onnx
import pytest
from models import assert_close, model, node, normal, run_onnxruntime
from networks import residual_network, save_feeds

pytestmark = pytest.mark.filterwarnings("error")
FIXTURES = Path(__file__).parents[1] / "fixtures"
FEEDS = {"x": normal(2, 3, 10, 14)}


@pytest.fixture
def plan(tmp_path):
    fractile.Session(residual_network()).save(tmp_path / "model.plan")
    return tmp_path / "model.plan"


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
def test_a_plan_is_mapped_on_request_and_can_be_saved_over_itself(plan, map_weights):
    session = fractile.Session(plan, map_weights=map_weights)
    assert (str(plan) in Path("/proc/self/maps").read_text()) == map_weights
    before = plan.read_bytes()
    session.save(plan)
    assert plan.read_bytes() == before
    assert_close(session.run(FEEDS), run_onnxruntime(residual_network(), FEEDS))


def test_a_plan_saved_under_one_instruction_set_runs_under_each_other(command, isas, tmp_path):
    (tmp_path / "m.onnx").write_bytes(residual_network())
    command("compile", tmp_path / "m.onnx", "-o", tmp_path / "m.plan", environment={"FRACTILE_ISA": isas[-1]})
    for isa in isas:
        arguments = ["run", tmp_path / "m.plan", *save_feeds(tmp_path, FEEDS), "-o", tmp_path]
        notice = command(*arguments, environment={"FRACTILE_ISA": isa}).stderr
        assert (f"compiled again: it was saved for instruction set {isas[-1]}" in notice) == (isa != isas[-1])
        assert_close(np.load(tmp_path / "y.npy"), run_onnxruntime(residual_network(), FEEDS)["y"])


def test_other_options_compile_a_plan_again(plan):
    with pytest.warns(UserWarning, match="compiled again"):
        session = fractile.Session(plan, target="generic")
    assert {node["provider"] for node in session.explain("json")["nodes"]} == {"generic"}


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


def test_damaged_weights_are_found_unless_they_are_mapped_unverified(command, plan):
    flip_byte(plan, metadata_of(plan)["compiled"]["host"]["offset"] + 100)
    for options in ([], ["--map-weights", "--verify"]):
        assert "the checksum of its packed weights" in command("explain", plan, *options, status=2).stderr
    with pytest.raises(fractile.Error, match="the checksum of its packed weights"):
        fractile.Session(plan.read_bytes())
    command("explain", plan, "--map-weights")


def test_damage_to_the_weights_of_its_model_is_found(plan):
    metadata = metadata_of(plan)
    flip_byte(plan, metadata["model"]["offset"] + metadata["structure"]["skipped"][0][0] + 100)
    with pytest.raises(fractile.Error, match="the checksum of its model"):
        fractile.Session(plan)


def test_a_newer_plan_is_refused_as_newer(plan):
    flip_byte(plan, 8)
    with pytest.raises(fractile.Error, match="version 17, which is newer"):
        fractile.Session(plan)


def test_a_plan_of_version_1_opens():
    """It holds y = Relu(x @ w) with w[i, j] = sin(i + 20 j) as external data, saved with --no-fuse --shape x=3x20."""
    with pytest.warns(UserWarning, match="compiled again: it was saved for build"):
        session = fractile.Session(FIXTURES / "version1.plan", verify=True)
    x, w = normal(5, 20), np.sin(np.arange(20)[:, None] + 20 * np.arange(64)).astype(np.float32)
    assert_close(session.run({"x": x})["y"], np.maximum(x @ w, 0))
    assert [node["op"] for node in session.explain("json")["nodes"]] == ["MatMul", "Relu"]
