"""`tune` on a language model and text."""

import dataclasses
import itertools
import json
import pickle
import shutil
import signal
import subprocess
from pathlib import Path

import fractile
import fractile.onnxruntime
import language_models
import models
import numpy as np
import onnx
import pytest
from decoder_folders import FORMS, START, PlainLoop, decoder, write_folder, write_wide_folder
from fractile import _text_samples, _tune_command
from onnxruntime.quantization import quantize_dynamic

pytestmark = pytest.mark.filterwarnings("error")
WORDS = "the a of weight plan round token text budget small large is and in error model".split()  # noqa: SIM905


def prose(characters, seed=0):
    return " ".join(np.random.default_rng(seed).choice(WORDS, characters))[:characters]


UNSEEN = [list(prose(80, seed).encode()) for seed in range(1, 7)]


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits.astype(np.float64), axis=1, keepdims=True)


def mean_divergence(expected, logits):
    p, q = log_softmax(expected), log_softmax(logits)
    return (np.exp(p) * (p - q)).sum(axis=1).mean()


class Subject:
    """A folder with a text, and what its extreme mixes give. ONNX Runtime's logits are the reference."""

    def __init__(self, root, name="genai"):
        self.folder, self.text = write_wide_folder(root / "folder", name), root / "text.txt"
        self.text.write_text(prose(1000))
        loop = PlainLoop(str(next(self.folder.rglob("*.onnx"))))
        self.expected = [loop.logits(ids) for ids in UNSEEN]
        self.smallest = self.tune(1, output=root / "smallest.plan")
        self.budget = self.smallest.error / 2

    def tune(self, *arguments, **options):
        return fractile.tune(self.folder, self.text, *arguments, threads=1, **options)

    def error(self, model, **options):
        generator = fractile.Generator(model, threads=1, **options)
        return np.mean([*map(mean_divergence, self.expected, map(generator.logits, UNSEEN))])


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    return Subject(tmp_path_factory.mktemp("language"))


@pytest.mark.parametrize("name", ["genai-pruned", "optimum", "optimum-merged", "optimum-old"])
def test_a_mix_keeps_the_budget_on_unseen_text(tmp_path, name):
    subject, plan = Subject(tmp_path, name), tmp_path / "model.plan"
    report = subject.tune(subject.budget, output=plan)
    shutil.rmtree(subject.folder)
    assert set(subject.smallest.counts) == {"int4"} and set(report.counts) == {"int4", "int8"}
    assert subject.smallest.bytes < report.bytes == plan.stat().st_size
    assert subject.budget / 2 < subject.error(plan) <= subject.budget
    assert report.held_out_error < report.claim["bound"]
    options = [layer["options"][-1] for layer in report.layers]
    assert all(not option["estimated"] for option in options)
    assert sum(option["error"] for option in options) == pytest.approx(subject.smallest.error, rel=0.4)
    assert [point["bytes"] for point in report.curve if point["chosen"]] == [pytest.approx(report.bytes, rel=0.02)]
    assert "".join(fractile.Generator(plan).chat([{"role": "user", "content": "Hello"}], max_tokens=9))


@pytest.mark.parametrize("shares_weights", [False, True])
def test_the_branch_of_a_merged_decoder_that_adds_a_token_errs_no_more_than_the_report_says(tmp_path, shares_weights):
    merged = onnx.load(write_wide_folder(tmp_path, "optimum-merged") / "model.onnx")
    if shares_weights:  # As Optimum merges them.
        names = {}
        for branch in (attribute.g for attribute in merged.graph.node[0].attribute):
            for weight in [each for each in branch.initializer if len(each.dims) == 2]:
                names[weight.name] = names.setdefault(weight.raw_data, weight.name)
                if names[weight.name] == weight.name:
                    merged.graph.initializer.append(weight)
                branch.initializer.remove(weight)
            for number, node in enumerate(branch.node):
                node.name = f"/model/{node.op_type}_{number}"
                node.input[:] = [names.get(name, name) for name in node.input]
        onnx.save(merged, tmp_path / "model.onnx")
    report = fractile.tune(tmp_path, [prose(1000)], 1, output=tmp_path / "model.plan", threads=1)
    loop, tuned = PlainLoop(str(tmp_path / "model.onnx")), PlainLoop(str(tmp_path / "model.onnx"))
    tuned.session = fractile.onnxruntime.InferenceSession(str(tmp_path / "model.plan"))
    assert np.mean([mean_divergence(loop.logits(ids), tuned.logits(ids)) for ids in UNSEEN]) < 1.2 * report.error
    assert report.bytes < (0.2 if shares_weights else 0.25) * report.whole_bytes


@pytest.mark.parametrize("family", ["qwen3", "phi3"])
def test_families_of_the_genai_builder(tmp_path, family):
    write_folder(tmp_path, "genai", language_models.language_model(language_models.FAMILIES[family]))
    generator = fractile.Generator(tmp_path, max_length=language_models.CONTEXT, threads=1)
    *texts, unseen = np.random.default_rng(0).integers(0, language_models.VOCABULARY, (13, 60))
    budget = fractile.tune(generator, texts, 1, output=tmp_path / "model.plan").error / 2
    assert set(fractile.tune(generator, texts, budget, output=tmp_path / "model.plan").counts) == {"int4", "int8"}
    tuned = fractile.Generator(tmp_path / "model.plan", max_length=language_models.CONTEXT, threads=1)
    assert 0 < mean_divergence(generator.logits(unseen), tuned.logits(unseen)) <= budget


def test_weights_in_float16_tune_as_those_in_float32_do(subject, tmp_path):
    half = onnx.load(write_wide_folder(tmp_path) / "model.onnx")
    for weight in [each for each in half.graph.initializer if min(each.dims, default=0) >= 256 and len(each.dims) == 2]:
        name = weight.name
        weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight).astype(np.float16), name + "h"))
        half.graph.node.insert(0, onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT))
    onnx.save(half, tmp_path / "model.onnx")
    report = fractile.tune(tmp_path, subject.text, subject.budget, output=tmp_path / "model.plan", threads=1)
    assert subject.error(tmp_path / "model.plan") <= subject.budget and report.bytes < 1.5 * subject.smallest.bytes


def test_the_error_is_the_mean_divergence_of_the_plan(subject, tmp_path):
    report = fractile.tune(subject.folder, [UNSEEN[0]] * 12, 1, output=tmp_path / "model.plan", threads=1)
    expected = mean_divergence(subject.expected[0], fractile.Generator(tmp_path / "model.plan").logits(UNSEEN[0]))
    assert report.held_out_error == pytest.approx(expected, rel=0.01)
    # The two are means over different numbers of the same passage, so they round differently.
    assert report.search_error == pytest.approx(report.held_out_error, rel=1e-14, abs=0)


def test_a_mix_that_fails_on_the_passages_held_out_gives_way_to_a_larger(subject, tmp_path):
    """Error feedback fits one passage closely, and an odd one lands in each part in turn."""
    generator = fractile.Generator(subject.folder, threads=1)

    def tune(place, budget):
        texts = [UNSEEN[0][:8]] * 2
        texts.insert(place, list(range(200, 208)))
        return fractile.tune(generator, texts, budget, output=tmp_path / "model.plan")

    reports = [tune(place, 1) for place in range(3)]
    place = int(np.argmax([report.held_out_error / report.search_error for report in reports]))
    budget = reports[place].held_out_error * 0.9
    assert reports[place].search_error * 1.3 < budget
    report = tune(place, budget)
    assert report.held_out_error <= budget and report.bytes > reports[place].bytes
    assert "a smaller mix had an error of" in str(report)


def test_error_feedback_pays_and_a_tied_table_is_held_once(subject):
    same_mix = {key: value for key, value in subject.smallest.recipe.items() if key != "weights"}
    plain = subject.error(subject.folder, precision=same_mix)
    assert subject.error(subject.folder.parent / "smallest.plan") < 0.7 * plain
    assert subject.smallest.bytes < 0.16 * subject.smallest.whole_bytes + 60_000  # The rotary tables and the tokenizer.


def test_passages_that_repeat_those_tuned_on_support_no_claim(subject, tmp_path):
    def tune(*texts):
        return fractile.tune(subject.folder, texts, 1, output=tmp_path / "model.plan", threads=1)

    report = tune(prose(101) * 13)  # The copies are cut in different places.
    assert report.claim["bound"] is None and "repeat" in report.claim["advice"]
    report = tune(*[prose(40, seed) for seed in range(9)], *[prose(40, 9)] * 9)
    assert report.claim["bound"] > report.held_out_error and 0 < report.held_out_samples < 18 // 3


def test_a_limit_on_size_gives_the_smallest_plan_with_nearly_the_least_error_within_it(subject, tmp_path):
    sizes = [subject.smallest.bytes + extra for extra in (0, 150_000, 310_000)]
    reports = [subject.tune(max_size=f"{size / 1e3} kB", output=tmp_path / f"{size}.plan") for size in sizes]
    for size, report in zip(sizes, reports, strict=True):
        assert (tmp_path / f"{size}.plan").stat().st_size <= size
        high, low = zip(*(layer["options"] for layer in report.layers), strict=True)
        costs = np.array([one["bytes"] - other["bytes"] for one, other in zip(high, low, strict=True)])
        mixes = np.array([*itertools.product([0, 1], repeat=len(costs))])
        added, predicted = mixes @ costs, (1 - mixes) @ [option["error"] for option in low]
        is_near = predicted <= 1.1 * predicted[added <= size - sizes[0]].min()
        assert costs @ [layer["precision"] == "int8" for layer in report.layers] == added[is_near].min()
    errors = [subject.error(tmp_path / f"{size}.plan") for size in sizes]
    assert errors == sorted(errors, reverse=True) and reports[0].max_error is None
    with pytest.raises(fractile.Error, match=f"the smallest plan has {sizes[0]} bytes"):
        subject.tune(max_size=sizes[0] - 1, output=tmp_path / "none.plan")
    with pytest.raises(fractile.Error, match=r"cannot be met.*within that size"):
        subject.tune(subject.budget, max_size=sizes[0], output=tmp_path / "none.plan")
    assert not (tmp_path / "none.plan").exists()


def test_room_that_would_buy_little_is_left_unused(subject, tmp_path):
    """Most of this model's error is in its head, and the room would hold only a smaller layer."""
    narrow = onnx.load_from_string(decoder(dataclasses.replace(FORMS["genai"], heads=4)))
    for weight in (each for each in narrow.graph.initializer if each.dims == [64, 64]):
        weight.raw_data = (onnx.numpy_helper.to_array(weight) / 2).tobytes()
    folder = write_folder(tmp_path, "genai", narrow.SerializeToString())
    smallest = fractile.tune(folder, subject.text, 1, output=tmp_path / "model.plan", threads=1)
    report = fractile.tune(
        folder, subject.text, max_size=smallest.bytes + 4000, output=tmp_path / "model.plan", threads=1
    )
    assert report.recipe == smallest.recipe and "would fit, but would slow each token" in str(report)


def test_a_budget_with_a_limit_on_size_gives_the_smallest_plan_that_keeps_both(subject, tmp_path):
    free = subject.tune(subject.budget, output=tmp_path / "model.plan")
    for size in (free.bytes, "1GB"):
        assert subject.tune(subject.budget, max_size=size, output=tmp_path / "model.plan").recipe == free.recipe


def test_a_recipe_without_an_output_keeps_the_budget_by_itself(subject):
    report = subject.tune(subject.budget)
    assert "weights" not in report.recipe and "without error feedback" in str(report)
    assert subject.error(subject.folder, precision=report.recipe) <= subject.budget


def test_a_recipe_takes_its_weights_from_the_plan_beside_it(subject, tmp_path, command):
    (tmp_path / "first").mkdir()
    words = ["--samples", subject.text, "--metric", "kl", "--max-error", subject.budget, "--threads", 1, "--json"]
    done = command("tune", subject.folder, *words, "-o", tmp_path / "first/recipe.json")
    report = json.loads(done.stdout)
    assert "100% done" in done.stderr and report["recipe"] == json.loads((tmp_path / "first/recipe.json").read_text())
    error = subject.error(tmp_path / "first/recipe.weights.plan")
    assert subject.error(subject.folder, precision=report["recipe"]) == error <= subject.budget

    recipe = (tmp_path / "first").rename(tmp_path / "moved") / "recipe.json"
    command("compile", subject.folder, "--precision", recipe, "-o", tmp_path / "compiled.plan")
    session = fractile.Session(subject.folder / "model.onnx", precision=recipe)
    done = command("compile", subject.folder, "--precision", recipe, "-o", subject.folder / "model.onnx", status=2)
    assert "would replace the model" in done.stderr
    (tmp_path / "moved/recipe.weights.plan").unlink()
    pickle.loads(pickle.dumps(session)).save(tmp_path / "session.plan")
    assert subject.error(tmp_path / "compiled.plan") == subject.error(tmp_path / "session.plan") == error
    with pytest.raises(fractile.Error, match=r'the recipe\'s "weights": .*recipe\.weights\.plan: cannot open'):
        fractile.Generator(subject.folder, precision=recipe)


def test_a_stored_recipe_takes_its_weights_from_the_plan_that_was_moved_with_it():
    folder = Path(__file__).parents[1] / "fixtures/recipe_with_weights"
    table, inner, head, _ = map(onnx.numpy_helper.to_array, onnx.load(folder / "model.onnx").graph.initializer)
    ids, expected = range(len(table)), np.tanh(table @ inner) @ head
    recipe = json.loads((folder / "recipe.json").read_text())
    assert recipe.pop("weights") == "/models/recipe.weights.plan"
    fitted = fractile.Generator(folder, precision=folder / "recipe.json").logits(ids)
    np.testing.assert_array_equal(fitted, fractile.Generator(folder / "recipe.weights.plan").logits(ids))
    plain = fractile.Generator(folder, precision=recipe).logits(ids)
    assert mean_divergence(expected, fitted) < 0.5 * mean_divergence(expected, plain)


def test_a_recipes_weights_serve_no_model_with_other_weights(subject, tmp_path):
    folder = shutil.copytree(subject.folder, tmp_path / "folder")
    fractile.Generator(folder, precision=subject.smallest.recipe)
    changed = onnx.load(folder / "model.onnx")
    changed.graph.initializer[0].raw_data = changed.graph.initializer[0].raw_data[:-4] + bytes(4)
    onnx.save(changed, folder / "model.onnx")
    with pytest.raises(fractile.Error, match=r"smallest\.plan was not tuned from this model"):
        fractile.Generator(folder, precision=subject.smallest.recipe)


def test_a_budget_that_cannot_be_met_leaves_the_old_file(subject, tmp_path, command):
    (tmp_path / "old.plan").write_text("old")
    words = ["tune", "--max-error=1e-9", "--threads", 1, subject.folder, "--samples", subject.text]
    done = command(*words, "-o", tmp_path / "old.plan", "--html", tmp_path / "page.html", status=1)
    assert "even with all layers in int8" in (tmp_path / "page.html").read_text()
    (tmp_path / "page.html").unlink()
    assert "cannot be met" in done.stdout and "even with all layers in int8" in done.stdout
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("stage", ["rounding with error feedback", "measuring", "checking"])
def test_ctrl_c_leaves_the_old_file(subject, tmp_path, stage):
    def interrupt(line):
        if line.startswith(stage):
            signal.raise_signal(signal.SIGINT)

    (tmp_path / "old.plan").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        subject.tune(subject.budget, output=tmp_path / "old.plan", progress=interrupt)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_each_form_of_the_same_text_gives_the_same_report(subject, tmp_path):
    texts = [prose(40, seed) for seed in range(6)]
    ids = np.array([list(text.encode()) for text in texts])
    (tmp_path / "texts").mkdir()
    for name, text in zip(["0.TXT", "1.raw", "2", "3/a.txt", "3/b/c.md", "4.txt"], texts, strict=True):
        (tmp_path / "texts" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "texts" / name).write_text(text, encoding="utf-8-sig")
    files = [str(path) if path.suffix == ".TXT" else path for path in sorted(tmp_path.glob("texts/*"))]
    shutil.copy(subject.folder.parent / "smallest.plan", tmp_path / "texts")
    (tmp_path / "texts/.hidden").write_bytes(b"\xff")
    padded = {"input_ids": np.pad(ids, [(0, 0), (0, 3)]), "attention_mask": np.arange(43)[None].repeat(6, 0) < 40}
    np.savez(tmp_path / "ids.npz", **padded)
    generator = fractile.Generator(subject.folder, threads=1)
    forms = [iter(texts), ids, ids.tolist(), padded, tmp_path / "ids.npz", tmp_path / "texts", files]
    assert len({fractile.tune(generator, form, 1).held_out_error for form in forms}) == 1
    for samples in ("texts", "texts/1.raw"):
        assert fractile.tune(subject.folder / "model.onnx", tmp_path / samples, 1).metric == "kl"


def test_the_command_reads_each_text_that_it_is_given_and_needs_an_output(subject, tmp_path, command):
    (tmp_path / "more.txt").write_text(prose(200, 1))
    words = ["tune", subject.folder, "--samples", subject.text, "--samples", tmp_path / "more.txt", "--max-error", 1]
    assert "of 1200 tokens" in json.loads(command(*words, "--json", "-o", tmp_path / "model.plan").stdout)["samples"]
    assert "must not be empty" in command(*words, "-o", "", status=2).stderr


def test_only_so_much_of_a_long_text_is_kept_and_read(tmp_path):
    (tmp_path / "text.txt").write_text(prose(1000) * 5000)
    generator = fractile.Generator(write_folder(tmp_path), threads=1)
    assert sum(map(len, _text_samples.TextSamples(tmp_path / "text.txt").tokens(generator))) < 4_000_000
    report = fractile.tune(generator, [[START] + [97] * 100_000], 1, output=tmp_path / "model.plan")
    assert report.sample_count < 100 and generator.tokens_read < 40_000


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (b" \n", {}, r"text\.txt: there is no text"),
        (b"Hello", {}, "has 5 tokens, which is too short"),
        (b"caf\xe9 " * 50, {}, r"text\.txt: it is not UTF-8"),
        ("Hello ".encode("utf-16-le") * 50, {}, r"text\.txt: it is not UTF-8"),
        (None, {}, r"text\.txt: cannot open"),
        (b"a" * 50, {"metric": "top1"}, "by the metric kl"),
        (b"a" * 50, {"precision": "int8"}, "give no precision"),
        (b"a" * 50, {"max_size": "large"}, "like 90MB"),
        (b"a" * 50, {"max_error": -1}, "must not be negative"),
        (b"a" * 50, {"output": "text.txt"}, "would replace a sample"),
        (b"a" * 50, {"html": "text.txt"}, "would replace a sample"),
        (b"a" * 50, {"output": "a.plan", "html": "a.plan"}, "two results"),
        (b"a" * 50, {"output": "genai_config.json"}, "would replace a file of the model"),
        (b"a" * 50, {"output": "model.onnx"}, "would replace the model"),
        (b"a" * 50, {"output": "nowhere/model.plan"}, "nowhere/model.plan"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_before_the_search(tmp_path, monkeypatch, contents, options, message):
    monkeypatch.chdir(write_folder(tmp_path))
    if contents is not None:
        (tmp_path / "text.txt").write_bytes(contents)
    with pytest.raises(fractile.Error, match=message):
        fractile.tune(tmp_path, "text.txt", progress=pytest.fail, **options)


def test_bad_token_ids_and_quantised_models_are_refused(subject, tmp_path):
    with pytest.raises(fractile.Error, match="token 999 is not in the vocabulary"):
        fractile.tune(subject.folder, [1] * 50 + [999])
    with pytest.raises(fractile.Error, match="sample 1: it must be text, token ids"):
        fractile.tune(subject.folder, ["a", [0.5]])
    for name, contents in [("empty.npy", b""), ("cut.npz", b"PK\3\4"), ("other.npy", b"1 2 3")]:
        (tmp_path / name).write_bytes(contents)
        with pytest.raises(fractile.Error, match=f"{name}: cannot read"):
            fractile.tune(subject.folder, tmp_path / name)
    (tmp_path / "relu.onnx").write_bytes(models.model([models.node("Relu", "x", "y")], {"x": (np.float32, [2])}, "y"))
    with pytest.raises(fractile.Error, match=r"not a decoder.*samples in \.npz"):
        fractile.tune(tmp_path / "relu.onnx", subject.text)
    with pytest.raises(fractile.Error, match="a plan of narrowed weights cannot be tuned"):
        fractile.tune(subject.folder.parent / "smallest.plan", subject.text)
    quantize_dynamic(write_folder(tmp_path, "optimum") / "model.onnx", tmp_path / "model.onnx")
    with pytest.raises(fractile.Error, match="it is quantised already"):
        fractile.tune(tmp_path, subject.text)


def test_one_command_serves_both_kinds_of_model(subject, build_folder):
    folder = str(subject.folder)
    assert _tune_command.takes(["--json", folder, "--help"]) and _tune_command.takes(["m.onnx", "--samples=a.txt"])
    assert not _tune_command.takes(["--samples", folder, "--external-data", folder, "-o", folder, "m.onnx"])
    words = [build_folder / "bin/fractile", "tune", folder, "--samples", subject.text, "--max-size", "1MB", "-o", "x"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 2 and "pip install 'fractile[text]'" in done.stderr
