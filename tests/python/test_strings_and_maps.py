"""Strings and maps in the interfaces, the command and the tools."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fractile
import fractile.onnxruntime
import numpy as np
import onnx
import onnxruntime
import pytest
from models import assert_close, model, node, normal, run_onnxruntime
from test_ml_ops import MAPS, floats
from test_string_ops import strings

ECHO = model([node("StringConcat", "x end", "y")], {"x": (object, ["n", None])}, "y", {"end": strings("!")})
GRAMS = {"pool_strings": ["é", "b", "c"], "ngram_counts": [0], "ngram_indexes": [0, 1, 2], "max_skip_count": 0}
LABELS = ["no", "yes", "peut-être"]
PIPELINE = model(
    [
        node("StringNormalizer", "text", "lower", case_change_action="LOWER", locale="C.UTF-8"),
        node("com.microsoft.Tokenizer", "lower", "tokens", separators=[" "], mark=0, mincharnum=1, pad_value="#"),
        node("TfIdfVectorizer", "tokens", "counts", mode="TF", min_gram_length=1, max_gram_length=1, **GRAMS),
        node(
            "ai.onnx.ml.LinearClassifier",
            "counts",
            "label scores",
            coefficients=floats(3, 3),
            intercepts=floats(3),
            classlabels_strings=LABELS,
            post_transform="SOFTMAX",
        ),
        node("ai.onnx.ml.ZipMap", "scores", "maps", classlabels_strings=LABELS),
    ],
    {"text": (object, ["n"])},
    "label maps",
)
FEEDS = {"text": strings("É b b", "", "c C é x")}
EXPECTED = run_onnxruntime(PIPELINE, FEEDS)


@pytest.mark.parametrize(
    "given",
    [
        strings(["é", ""], ["b", "日本"]),
        strings(["é", "b"], ["", "日本"]).T,
        np.array([["é", ""], ["b", "日本"]]),
        np.array([["é", ""], ["b", "日本"]], np.dtypes.StringDType()),
        np.char.encode([["é", ""], ["b", "日本"]]),
        strings(["é".encode(), b""], ["b", "日本"]),
        [["é", ""], ["b", "日本"]],
    ],
    ids=range(7),
)
def test_takes_strings_as_people_hold_them(given):
    assert_close(fractile.Session(ECHO).run({"x": given}), {"y": strings(["é!", "!"], ["b!", "日本!"])})


def test_spells_missing_values_as_onnxruntime_does():
    feeds = {"x": strings([np.nan, None, 3])}
    assert_close(fractile.Session(ECHO).run(feeds), run_onnxruntime(ECHO, feeds))


def test_refuses_what_is_no_string_or_no_map():
    session = fractile.Session(ECHO)
    for value, message in [
        (strings(["a", b"ab\xff"]), r"string 1: it is not valid UTF-8: byte 2 is \\xff"),
        (np.array([[b"\xc3"]]), "not valid UTF-8"),
        (strings(["\ud800"]), "surrogates not allowed"),
        (strings([{}]), "element 0 is a dict"),
        (normal(1, 1), "must be string"),
    ]:
        with pytest.raises(fractile.Error, match=f'input "x".*{message}'):
            session.run({"x": value})
    for destination in (strings([""]), np.zeros((1, 1), np.int64)):
        with pytest.raises(fractile.Error, match='"y"'):
            session.run({"x": strings(["a"])}, out={"y": destination})
    for value in ({"a": "b"}, {b"\xff": 1.0}, normal(2)):
        with pytest.raises(fractile.Error, match='input "x"'):
            fractile.Session(MAPS[0][0]).run({"x": value})
    proto = onnx.load_from_string(ECHO)
    proto.graph.initializer[0].string_data[0] = b"\x80"
    with pytest.raises(fractile.Error, match=r'tensor "end".*not valid UTF-8'):
        fractile.Session(proto.SerializeToString())


def test_a_default_of_strings_can_be_overridden():
    constants = {"end": strings(*map(str, range(200)))}
    serialised = model(
        [node("StringConcat", "x end", "y")], {"x": (object, [1]), "end": (object, ["m"])}, "y", constants
    )
    session = fractile.Session(serialised)
    for feeds in ({"x": strings("a")}, {"x": strings("a"), "end": strings("b")}):
        assert_close(session.run(feeds), run_onnxruntime(serialised, feeds))


@pytest.mark.parametrize(
    ("serialised", "feeds"), [(PIPELINE, FEEDS), (MAPS[0][0], {"x": MAPS[0][1]})], ids=["ZipMap", "dict"]
)
def test_the_drop_in_spells_types_and_gives_results_as_onnxruntime_does(serialised, feeds):
    ours, theirs = (module.InferenceSession(serialised) for module in (fractile.onnxruntime, onnxruntime))
    for kind in ("get_inputs", "get_outputs"):
        assert [each.type for each in getattr(ours, kind)()] == [each.type for each in getattr(theirs, kind)()]
    got, expected = ours.run(None, feeds), theirs.run(None, feeds)
    assert_close(got, expected)
    assert not isinstance(got[-1], list) or list(got[-1][0]) == list(expected[-1][0])


def test_plans_pickles_targets_and_threads(tmp_path):
    session = fractile.Session(PIPELINE)
    assert [(info.dtype, info.key_dtype) for info in session.outputs] == [(object, None), (np.float32, object)]
    session.save(tmp_path / "text.plan")
    for other in (fractile.Session(tmp_path / "text.plan"), pickle.loads(pickle.dumps(session))):
        assert_close(other.run(FEEDS), EXPECTED)
    for options in ({"target": "ascend-sim"}, {"precision": "bf16"}, {"precision": "fp16"}, {"fuse": False}):
        assert_close(fractile.Session(PIPELINE, **options).run(FEEDS, check_overflow=True), EXPECTED, 3e-2)
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(session.run, [FEEDS] * 100):
            assert_close(got, EXPECTED)


def test_the_tools_read_strings(tmp_path):
    assert fractile.compare(PIPELINE, FEEDS).passed
    assert fractile.tune(PIPELINE, [FEEDS], max_error=0.5).passed
    fractile.Session(PIPELINE).run(FEEDS, dump=tmp_path / "a")
    assert np.load(next(tmp_path.glob("a/*StringNormalizer*"))).tolist() == ["é b b", "", "c c é x"]
    fractile.Session(PIPELINE).run({"text": strings("É b b", "", "c C é y")}, dump=tmp_path / "b")
    assert fractile.compare(tmp_path / "a", tmp_path / "a").passed
    rows = fractile.compare(tmp_path / "a", tmp_path / "b")["tensors"]
    assert {row["name"] for row in rows if row["error"] != 0} == {"lower", "tokens"}
    debugger = fractile.Debugger(PIPELINE, FEEDS)
    debugger.step()
    assert debugger.read("lower").tolist() == ["é b b", "", "c c é x"]


def test_the_command(command, tmp_path):
    (path := tmp_path / "text.onnx").write_bytes(PIPELINE)
    np.save(tmp_path / "text.npy", FEEDS["text"].astype(str))
    assert (
        f'"{EXPECTED["label"][0]}"' in command("run", path, "-i", tmp_path / "text.npy", "-o", tmp_path / "out").stdout
    )
    label, keys, values = (np.load(tmp_path / f"out/{name}.npy") for name in ("label", "maps.keys", "maps.values"))
    maps = [dict(zip(keys.tolist(), row.tolist(), strict=True)) for row in values]
    assert_close({"label": label.astype(object), "maps": maps}, EXPECTED)
    assert json.loads(command("bench", path, "--runs", 2, "--profile", "--json").stdout)["runs"] == 2
    assert "sequence<map<str,f32>>" in command("explain", path).stdout
    command("compile", path, "-o", tmp_path / "text.plan")
    np.save(tmp_path / "objects.npy", FEEDS["text"])
    assert "astype(str)" in command("run", path, "-i", tmp_path / "objects.npy", status=2).stderr

    path.write_bytes(ECHO)
    x = np.array([["é", "", "日本"], ["a", "bb", "c"]])
    for stored in (np.asfortranarray(x), x.astype(">U5"), np.char.encode(x)):
        np.save(tmp_path / "x.npy", stored)
        command("run", path, "-i", tmp_path / "x.npy", "-o", tmp_path / "out")
        assert np.load(tmp_path / "out/y.npy").tolist() == np.char.add(x, "!").tolist()

    path.write_bytes(MAPS[0][0])
    np.savez(tmp_path / "map.npz", **{"x.keys": ["a", "é"], "x.values": [1.5, 3]})
    command("run", path, "-i", tmp_path / "map.npz", "-o", tmp_path / "out")
    assert np.load(tmp_path / "out/y.npy").tolist() == [[3, 0, 1.5]]
    command("bench", path, "--runs", 2)


@pytest.mark.usefixtures("small_pages")
def test_memory_stays_flat():
    def resident_pages():
        return int(Path("/proc/self/statm").read_text().split()[1])

    session = fractile.Session(PIPELINE)
    pages = []
    for run in range(300):  # Each makes 300 kB of strings.
        session.run({"text": strings(*(f"{run} {row} " + "x" * 1000 for row in range(100)))})
        pages.append(resident_pages())
    assert pages[-1] - pages[50] < 1000
