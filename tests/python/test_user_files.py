"""No result is written over something that the user would miss."""

import os

import fractile
import onnx
import pytest
from models import normal
from networks import normalising_stack

SAMPLES = [{"x": normal(4, 48, seed=seed)} for seed in range(3)]
WRITERS = {
    "plan": lambda model, path: fractile.Session(model).save(path),
    "recipe": lambda model, path: fractile.tune(model, SAMPLES, precision="fp16", output=path),
    "export": lambda model, path: fractile.tune(model, SAMPLES, precision="fp16", export=path),
}


@pytest.fixture
def saved(tmp_path):
    proto = onnx.load_from_string(normalising_stack())
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    return tmp_path / "m.onnx"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", ["m.onnx", "m.data"])
def test_the_model_and_its_external_data_are_not_replaced(saved, tmp_path, writer, name):
    before = contents(tmp_path)
    with pytest.raises(fractile.Error, match=f"{name}: writing it would replace the model"):
        WRITERS[writer](saved, tmp_path / name)
    assert contents(tmp_path) == before


def test_nor_does_the_command_replace_them(command, saved):
    for words in (["compile", "-o"], ["explain", "--html"], ["bench", "--trace"]):
        assert "would replace the model" in command(words[0], saved, words[1], saved, status=2).stderr


def test_a_plan_may_be_replaced_by_a_plan_alone_and_stays_private(saved, tmp_path):
    plan = tmp_path / "m.plan"
    fractile.Session(saved).save(plan)
    plan.chmod(0o600)
    with pytest.raises(fractile.Error, match="would replace the model"):
        fractile.tune(plan, SAMPLES, output=plan)
    WRITERS["plan"](plan, plan)
    assert plan.stat().st_mode & 0o777 == 0o600


def test_two_results_cannot_share_a_file(saved, tmp_path):
    with pytest.raises(fractile.Error, match="two results"):
        fractile.tune(saved, SAMPLES, precision="fp16", output=tmp_path / "a", export=f"{tmp_path}/./a")
    assert sorted(contents(tmp_path)) == ["m.data", "m.onnx"]


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_what_is_not_a_file_is_refused_before_the_search(saved, tmp_path, make):
    make(tmp_path / "taken")
    progress = []
    with pytest.raises(fractile.Error, match="taken: cannot write: it is not a regular file"):
        fractile.tune(saved, SAMPLES, output=tmp_path / "taken", progress=progress.append)
    assert progress == []
