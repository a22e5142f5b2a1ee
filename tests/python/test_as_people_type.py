"""Options and files as people type and save them give the clean result, or a message that names the cause."""

import json

import fractile
import numpy as np
import onnx
import pytest
from models import assert_close, model, node, normal, run_onnxruntime
from networks import normalising_stack, residual_network

X = normal(1, 48)
RECIPE = {"format": "fractile-recipe", "version": 1, "default": "fp16", "nodes": {}}
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"
SAVERS = {
    "npy": lambda file, x: np.save(file, x),
    "float64 without a batch.npy": lambda file, x: np.save(file, x[0].astype(np.float64)),
    "npz": lambda file, x: np.savez_compressed(file, x=x),
    "unnamed.NPZ": lambda file, x: np.savez(file, x),
    "unnamed with a label.npz": lambda file, x: np.savez(file, x[0], 7),
    "labels.npz": lambda file, x: np.savez(file, label="cat", x=x, notes=np.array([{}]), weight=x * 2),
    "misnamed.npz": lambda file, x: np.savez(file, image=x, label=[3], score=0.5),
}


@pytest.fixture
def stack(tmp_path):
    (tmp_path / "m.onnx").write_bytes(normalising_stack())
    return tmp_path / "m.onnx"


def save(folder, stem, how, x):
    folder.mkdir(exist_ok=True)
    with (folder / f"{stem}.{how}").open("wb") as file:
        SAVERS[how](file, x)
    return file.name


@pytest.mark.parametrize("how", SAVERS)
def test_an_input(command, stack, tmp_path, how):
    command("run", stack, "-i", save(tmp_path, "a=b", how, X), "-o", tmp_path / "out")
    assert_close(np.load(tmp_path / "out/y.npy"), run_onnxruntime(normalising_stack(), {"x": X})["y"])


@pytest.mark.parametrize("how", SAVERS)
def test_samples(command, stack, tmp_path, how):
    arrays = [normal(1, 48, seed=seed) for seed in range(3)]
    files = [save(tmp_path / "samples", number, how, x) for number, x in enumerate(arrays)]
    clean = fractile.tune(stack, [{"x": x} for x in arrays], precision="fp16")
    words = ["--samples", tmp_path / "samples", "--precision", "fp16", "-o", tmp_path / "r.json", "--json"]
    reports = [json.loads(command("tune", stack, *words).stdout)]
    for samples in (tmp_path / "samples", files, arrays, np.concatenate(arrays)):
        reports.append(fractile.tune(stack, samples, precision="fp16"))
    assert [(report["error"], report["recipe"]) for report in reports] == [(clean.error, clean.recipe)] * 5


def test_several_inputs_are_matched_by_name_and_never_guessed(command, tmp_path):
    a, b = np.array([[5, 7]]), np.array([[1, 2]])
    (tmp_path / "m.onnx").write_bytes(model([node("Sub", "a b", "y")], {"a": a, "b": b}, "y"))
    for name, array in {"a": a.astype(np.int32), "b": b[0].astype(np.float64), "c": b, "half": b / 2}.items():
        np.save(tmp_path / f"{name}.npy", array)
    np.savez(tmp_path / "both.npz", b=b, a=a, label=0)
    np.savez(tmp_path / "unnamed.npz", a, b)

    def run(*files, status=0):
        words = [word for file in files for word in ("-i", file.format(tmp_path))]
        return command("run", tmp_path / "m.onnx", *words, "-o", tmp_path / "out", status=status).stderr

    for files in (["{}/b.npy", "{}/a.npy"], ["{}/both.npz"], ["a={}/both.npz", "b={}/c.npy"]):
        run(*files)
        assert np.load(tmp_path / "out/y.npy").tolist() == [[4, 5]]
    assert 'cannot be told among "arr_0"' in run("{}/unnamed.npz", status=2)
    assert "an array without a name" in run("{}/a.npy", "{}/c.npy", status=2)
    assert "holds 0.5" in run("{}/a.npy", "b={}/half.npy", status=2)


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        ({"p": X, "q": X}, 'cannot be told among "p"'),
        (X.astype(np.uint8), "but is uint8"),
        (np.full(48, 1e60), "1e\\+60"),
    ],
)
def test_a_sample_that_is_ambiguous_or_would_change_is_refused(sample, words):
    with pytest.raises(fractile.Error, match=f"sample 1: .*{words}"):
        fractile.tune(normalising_stack(), [X, sample])


def test_shapes(command, tmp_path):
    (tmp_path / "m.onnx").write_bytes(residual_network())

    def explain(shape, status=0):
        return command("explain", tmp_path / "m.onnx", "--shape", shape, status=status)

    clean = explain("x=1x3x20x24").stdout
    assert clean != explain("x=1x3x64x64").stdout
    for shape in (
        "x=1,3,20,24",
        "x=(1, 3, 20, 24,)",
        "x:1X3X20X24",
        "x[1,3,20,24]",
        "[1, 3, 20, 24]",
        "1*3\u00d720 24",
    ):
        assert explain(shape).stdout == clean
    for shape in ("x=1,,20,24", "x=-1,3,20,24", "x=1.3.20.24"):
        assert "a number for each axis" in explain(shape, status=2).stderr


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ({"target": "CPU", "precision": "Float16"}, {"precision": "fp16"}),
        ({"precision": "BFloat16"}, {"precision": "bf16"}),
        ({"precision": "INT8"}, {"precision": "int8"}),
        ({"precision": "float32"}, {}),
        ({"precision": RECIPE | {"default": "FLOAT16"}}, {"precision": "fp16"}),
        (
            {"target": "Ascend_Sim", "precision_mode": "Force-Float32", "overflow_mode": "SATURATE"},
            {"target": "ascend-sim", "precision_mode": "force_fp32", "overflow_mode": "saturate"},
        ),
        (
            {"target": "ascend-sim", "keep_dtype": ["optype::MATMUL"]},
            {"target": "ascend-sim", "keep_dtype": ["OpType::MatMul"]},
        ),
    ],
)
def test_options(typed, clean):
    sessions = [fractile.Session(normalising_stack(), **options) for options in (typed, clean)]
    assert sessions[0].explain("JSON") == sessions[1].explain("json")


def test_formats_dtypes_and_instruction_sets(command, stack, tmp_path):
    x = normal(1, 3, 2, 4)
    with (tmp_path / "x.NPY").open("wb") as file:
        np.save(file, x)
    words = ["--from", "nhwc", "--to", "Nchw", "--dtype", "FP16"]
    command("convert", tmp_path / "x.NPY", tmp_path / "y.npy", *words, environment={"FRACTILE_ISA": "Baseline"})
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x.transpose(0, 3, 1, 2).astype(np.float16), strict=True)
    packed = fractile.to_format(x[0, 0], "nc1hwc0", dtype="half", reshape_type="nc")
    assert (packed.shape, packed.dtype) == ((2, 1, 1, 1, 16), np.float16)


def test_a_git_lfs_pointer_is_named(command, stack, tmp_path):
    proto = onnx.load(stack)
    onnx.save(proto, tmp_path / "split.onnx", save_as_external_data=True, location="p.data")
    for extension in ("onnx", "plan", "data", "npy", "npz", "json", "so"):
        (tmp_path / f"p.{extension}").write_text(LFS_POINTER)
    for name, words in {
        "p.onnx": ["run", tmp_path / "p.onnx"],
        "p.plan": ["run", tmp_path / "p.plan"],
        "p.data": ["run", tmp_path / "split.onnx"],
        "p.npy": ["run", stack, "-i", tmp_path / "p.npy"],
        "p.npz": ["tune", stack, "--samples", tmp_path / "p.npz", "-o", tmp_path / "r.json"],
        "p.so": ["run", stack, "--plugin", tmp_path / "p.so"],
        "p.json": ["run", stack, "--precision", tmp_path / "p.json"],
    }.items():
        assert f"{name}: it is a Git LFS pointer" in command(*words, status=2).stderr
    with pytest.raises(fractile.Error, match="Git LFS pointer"):
        fractile.Session(LFS_POINTER.encode())
    with pytest.raises(fractile.Error, match=r"p\.npy: it is a Git LFS pointer"):
        fractile.tune(stack, tmp_path)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_a_utf16_file_is_named(command, stack, tmp_path, encoding):
    path = tmp_path / "index.json"
    path.write_text(json.dumps(RECIPE), encoding=encoding)
    for words in (
        ["explain", stack, "--precision", path],
        ["explain", stack, "--target", "ascend-sim", "--keep-dtype", path],
        ["compare", tmp_path, tmp_path],
    ):
        assert "index.json: it is saved as UTF-16" in command(*words, status=2).stderr


def test_a_recipes_version_is_checked_before_its_other_keys():
    with pytest.raises(fractile.Error, match="has version 2"):
        fractile.Session(normalising_stack(), precision={"format": "fractile-recipe", "version": 2, "layers": []})


def test_a_recipe_that_was_edited_by_hand(stack, tmp_path):
    path = tmp_path / "r.json"
    path.write_text("// Tuned in May.\r\n" + json.dumps(RECIPE | {"version": "1"}), encoding="utf-8-sig")
    assert fractile.Session(stack, precision=path).explain() == fractile.Session(stack, precision="fp16").explain()
    path.write_text(json.dumps(RECIPE)[:-1] + ",\n}")
    with pytest.raises(fractile.Error, match="not a recipe: parse error at line 2"):
        fractile.Session(stack, precision=path)
