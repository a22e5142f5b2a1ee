"""No result is written over something that the user would miss."""

import os
import resource
import signal
import subprocess
import sys
import time

import fractile
import numpy as np
import onnx
import pytest
from endless import counting_loop, loop_feeds
from models import model, node, normal
from networks import normalising_stack, save_feeds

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
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", ["m.onnx", "m.data"])
def test_the_model_and_its_external_data_are_not_replaced(saved, tmp_path, writer, name):
    before = contents(tmp_path)
    with pytest.raises(fractile.Error, match=f"{name}: writing it would replace the model"):
        WRITERS[writer](saved, tmp_path / name)
    assert contents(tmp_path) == before


def test_nor_does_the_command_replace_them(command, saved):
    for words in (["compile", "-o"], ["explain", "--html"], ["bench", "--trace"]):
        for path in (saved, saved.with_name("m.data")):
            assert "would replace the model" in command(words[0], saved, words[1], path, status=2).stderr


def test_no_command_replaces_any_other_file_that_it_reads(command, saved, tmp_path):
    x, recipe, keep = tmp_path / "y.npy", tmp_path / "r.json", tmp_path / "new.keep_dtype.txt"
    np.save(x, SAMPLES[0]["x"])
    recipe.write_text('{"format": "fractile-recipe", "version": 1, "default": "fp32", "nodes": {}}')
    keep.write_text("OpType::MatMul")
    dump = tmp_path / "dump"
    command("run", saved, "-i", x, "--dump", dump)
    before = contents(tmp_path), contents(dump)
    for words in [
        ["run", saved, "-i", x, "-o", tmp_path],
        ["bench", saved, "-i", x, "--runs", 1, "--trace", x],
        ["compare", saved, "-i", x, "--html", x],
        ["compare", saved, "-i", x, "--against", dump, "--html", dump / "index.json"],
        ["compare", dump, dump, "--html", next(dump.glob("*.npy"))],
        ["compile", saved, "--precision", recipe, "-o", recipe],
        ["tune", saved, "--samples", x, "-o", x],
        ["tune", saved, "--samples", x, "--target", "ascend-sim", "--keep-dtype", keep, "-o", tmp_path / "new.json"],
        ["convert", x, x, "--dtype", "float16"],
    ]:
        assert "writing it would replace" in command(*words, status=2).stderr
    assert (contents(tmp_path), contents(dump)) == before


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


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.usefixtures("usual_umask")
@pytest.mark.parametrize("name", ["m.onnx", "m.data"])
@pytest.mark.parametrize(("mode", "expected"), [(0o600, 0o600), (0o440, 0o640), (0o444, 0o644)])
def test_what_holds_the_weights_is_no_more_readable_than_they_are(saved, tmp_path, name, mode, expected):
    for path in tmp_path.iterdir():
        path.chmod(mode if path.name == name else 0o644)
    out = tmp_path / "out"
    fractile.Session(saved).run(SAMPLES[0], dump=out)
    (out / "replaced").touch(0o644)
    WRITERS["plan"](saved, out / "replaced")
    WRITERS["plan"](out / "replaced", out / "plan")
    WRITERS["export"](saved, out / "export")
    assert {path.stat().st_mode & 0o777 for path in out.iterdir()} == {expected}


def test_outputs_that_do_not_fit_leave_all_the_old_ones(command, tmp_path):
    nodes = [node("ReduceMax", "x", "a"), node("Neg", "x", "b"), node("ReduceMin", "x", "c")]
    (tmp_path / "m.onnx").write_bytes(model(nodes, {"x": normal(9000)}, "a b c"))
    words = ["run", tmp_path / "m.onnx", "-o", tmp_path / "out"]
    command(*words, *save_feeds(tmp_path, {"x": normal(9000)}))
    before = contents(tmp_path / "out")
    done = subprocess.run(
        ["fractile", *words, *save_feeds(tmp_path, {"x": normal(9000) + 1})],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        check=False,
    )
    assert (done.returncode, "b.npy: cannot write" in done.stderr) == (2, True)
    assert contents(tmp_path / "out") == before


def test_a_shorter_sequence_replaces_the_whole_of_a_longer_one(command, tmp_path):
    for length in (3, 2):
        feeds = {"x": normal(length, 2)}
        (tmp_path / "m.onnx").write_bytes(model([node("SplitToSequence", "x", "y")], feeds, "y"))
        command("run", tmp_path / "m.onnx", *save_feeds(tmp_path, feeds), "-o", tmp_path / "out")
    assert sorted(contents(tmp_path / "out")) == ["y.0.npy", "y.1.npy"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda ending: ending.name)
@pytest.mark.parametrize("program", ["command", "python"])
def test_a_signal_leaves_no_temporary_file(tmp_path, program, ending):
    path, dump = tmp_path / "m.onnx", tmp_path / "dump"
    path.write_bytes(counting_loop())
    np.savez(tmp_path / "in.npz", **loop_feeds())
    script = "import fractile, numpy; fractile.Session('m.onnx').run(dict(numpy.load('in.npz')), dump='dump')"
    words = (
        ["fractile", "run", path, "-i", "in.npz", "--dump", dump]
        if program == "command"
        else [sys.executable, "-c", script]
    )
    with subprocess.Popen(words, cwd=tmp_path, preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL)) as process:
        while process.poll() is None and not any(dump.glob(".*")):
            time.sleep(0.01)
        process.send_signal(ending)
    assert process.returncode == -ending
    assert list(dump.glob(".*")) == []
