"""How `tune` takes its samples, and shows its progress."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
import sys

import fractile
import numpy as np
import pytest
from models import model, node, normal

X = normal(9, 4)


def pointwise(shape, op="Sin", **attributes):
    return model([node(op, "x", "y", name="only", **attributes)], {"x": (np.float32, shape)}, "y")


def summary(report):
    return report["sample_count"], report["search_error"], report["held_out_error"]


def tune(serialised, samples, **options):
    return summary(fractile.tune(serialised, samples, 0.5, precision="fp16", threads=1, **options))


@pytest.fixture
def tune_file(command, tmp_path):
    def run(serialised, file, status=0):
        (tmp_path / "m.onnx").write_bytes(serialised)
        words = ["--samples", file, "-o", tmp_path / "r.json", "--precision", "fp16", "--max-error", 0.5, "--json"]
        done = command("tune", tmp_path / "m.onnx", *words, status=status)
        return done.stderr if status else summary(json.loads(done.stdout))

    return run


@pytest.mark.parametrize(
    ("shape", "stack", "rows"),
    [
        (["batch", 4], X, 1),
        (["rows", 4], X, 1),
        (None, X, 1),
        ([1, 4], X, 1),
        ([1, 4], X[:, None], 1),
        ([3, 4], X, 3),
        (["batch", 4], X.reshape(3, 3, 4), 3),
        ([9, 4], X, 9),
        (["batch", 4], np.asfortranarray(X), 1),
        (["batch", 4], X.astype(">f8"), 1),
    ],
)
def test_one_file_or_dict_holds_them_along_its_first_axis(tune_file, tmp_path, shape, stack, rows):
    serialised = pointwise(shape)
    expected = tune(serialised, [{"x": x} for x in X.reshape(-1, rows, 4)])
    assert expected[0] == 9 // rows
    np.save(tmp_path / "plain.npy", stack)
    np.savez(tmp_path / "stored.npz", x=stack, label=np.arange(9), notes=np.array([{}]))
    np.savez_compressed(tmp_path / "small.npz", image=stack, label=np.array(["cat"] * 9))
    for file in ("plain.npy", "stored.npz", "small.npz"):
        assert tune_file(serialised, tmp_path / file) == tune(serialised, tmp_path / file) == expected
    with np.load(tmp_path / "small.npz") as loaded:
        assert tune(serialised, {"x": stack}) == tune(serialised, loaded) == expected


def test_a_large_stack_in_fortran_order_gives_the_same_rows(tmp_path):
    """It is read in several bands, which end in the middle of a row's items."""
    stack, seen = normal(41, 7, 5_001), set()
    np.save(tmp_path / "all.npy", np.asfortranarray(stack))

    def metric(outputs, reference):
        seen.add(reference["y"].tobytes())
        return 0

    tune(pointwise([1, 7, 5_001], "Neg"), tmp_path / "all.npy", metric=metric)
    assert seen == {(-row).tobytes() for row in stack}


def test_a_dict_may_hold_samples_of_different_shapes(tune_file, tmp_path):
    serialised, rows = pointwise([1, "length"]), [x[: 1 + i % 4] for i, x in enumerate(X)]
    expected = tune(serialised, [{"x": row} for row in rows])
    assert tune(serialised, {"x": [row.tolist() for row in rows], "label": list(range(9))}) == expected
    np.savez(tmp_path / "ragged.npz", x=np.array(rows, object))
    with np.load(tmp_path / "ragged.npz", allow_pickle=True) as loaded:
        assert tune(serialised, loaded) == expected
    assert "different shapes in separate files" in tune_file(serialised, tmp_path / "ragged.npz", status=2)
    with pytest.raises(fractile.Error, match="numbers of samples: 8, 9"):
        tune(serialised, {"x": rows, "label": np.arange(8)})


@pytest.mark.parametrize("batch", ["batch", "rows"])
def test_a_stack_without_rows_holds_no_samples(batch):
    with pytest.raises(fractile.Error, match="there are no samples"):
        tune(pointwise([batch, 4]), {"x": X[:0]})


def test_an_axis_whose_rows_act_on_each_other_is_no_batch():
    assert tune(pointwise(["time", 4], "Softmax", axis=0), {"x": X})[0] == 1
    assert tune(pointwise(["time", 4], "Softmax", axis=1), {"x": X})[0] == 9
    assert tune(pointwise(["batch", 9, 4]), {"x": X})[0] == 1


def test_samples_share_an_array_without_that_axis():
    serialised = model([node("Mul", "x gain", "y")], {"x": (np.float32, [1, 4]), "gain": X[0]}, "y")
    assert tune(serialised, {"x": X, "gain": X[0]}) == tune(serialised, [{"x": x, "gain": X[0]} for x in X])


@pytest.mark.parametrize("batch", [1, "batch"])
def test_arrays_of_different_lengths_are_refused(batch):
    serialised = model([node("Mul", "a b", "y")], dict.fromkeys("ab", (np.float32, [batch, 4])), "y")
    with pytest.raises(fractile.Error, match=r"holds 8 samples, but another array holds 9|numbers of samples: 8, 9"):
        tune(serialised, {"a": X, "b": X[:8]})


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("damage", ["cut", "flip", "empty"])
def test_a_damaged_stack_is_named(tune_file, tmp_path, damage, order):
    file = tmp_path / ("all.npz" if damage == "flip" else "all.npy")
    (np.savez if damage == "flip" else np.save)(file, X[:0] if damage == "empty" else X.copy(order))
    contents = file.read_bytes()
    file.write_bytes(contents[:-5] if damage == "cut" else contents.replace(X[8, 3].tobytes(), X[0, 0].tobytes()))
    words = {"cut": "all.npy: .*truncated", "flip": "all.npz: .*CRC", "empty": "there are no samples"}[damage]
    assert re.search(words, tune_file(pointwise([1, 4]), file, status=2))
    with pytest.raises(fractile.Error, match=words):
        tune(pointwise([1, 4]), file)


def test_a_generator_is_read_once_and_may_reuse_its_array(tmp_path, monkeypatch):
    def samples():
        row = np.empty((1, 4), np.float32)
        for x in X:
            row[:] = x
            assert list(tmp_path.iterdir()) == []
            yield {"x": row}

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert tune(pointwise([1, 4]), samples()) == tune(pointwise([1, 4]), X)
    with pytest.raises(ZeroDivisionError):
        tune(pointwise([1, 4]), (1 / 0 for _ in X))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    with pytest.raises(fractile.Error, match="absent: cannot use a temporary file"):
        tune(pointwise([1, 4]), X)


PEAK_OF_TUNING = """
import sys, fractile
fractile.tune(sys.argv[1], sys.argv[2], 0.5, precision="fp16", threads=1)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


@pytest.mark.usefixtures("small_pages")
@pytest.mark.parametrize("order", "CF")
def test_memory_does_not_grow_with_their_number(tmp_path, order):
    """The larger file holds 40 MB, and so do its outputs."""
    (tmp_path / "m.onnx").write_bytes(pointwise([1, 25_000], "Neg"))
    peaks_kib = []
    for count in (10, 400):
        np.savez(tmp_path / "all.npz", x=normal(count, 25_000).copy(order))
        words = [sys.executable, "-c", PEAK_OF_TUNING, tmp_path / "m.onnx", tmp_path / "all.npz"]
        peaks_kib.append(int(subprocess.check_output(words)))
    assert peaks_kib[1] - peaks_kib[0] < 10_000


def test_progress_in_python(capsys):
    tune(pointwise([1, 4]), X)
    assert capsys.readouterr().err == ""
    tune(pointwise([1, 4]), X, progress=True)
    lines = capsys.readouterr().err.splitlines()
    percents = [int(line.split("%")[0]) for line in lines]
    assert percents == sorted(percents)
    assert len(lines) < 25
    assert lines[-1] == "100% done"
    assert "running 9 samples in float32" in lines[1]


def test_a_bar_on_a_terminal(tmp_path):
    (tmp_path / "m.onnx").write_bytes(pointwise([1, 4]))
    np.save(tmp_path / "x.npy", X)
    screen, terminal = pty.openpty()
    words = ["fractile", "tune", "m.onnx", "--samples", "x.npy", "-o", "r.json", "--precision", "fp16"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):
            while piece := os.read(screen, 4096):
                shown += piece
    os.close(screen)
    assert process.returncode == 0
    assert re.search(rb"\r\[#+\.+\] +\d+% checking the recipe", shown)
    assert b"\n" not in shown
    assert shown.endswith(b"\r\033[K")


@pytest.mark.parametrize("progress", [None, True])
def test_ctrl_c_ends_it_and_writes_nothing(tmp_path, progress):
    def interrupt(outputs, reference):
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        tune(pointwise([1, 4]), X, metric=interrupt, progress=progress, output=tmp_path / "r.json")
    assert list(tmp_path.iterdir()) == []
