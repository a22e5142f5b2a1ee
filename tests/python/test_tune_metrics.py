"""The metrics of `tune`, against NumPy and SciPy on the same outputs."""

import json

import fractile
import numpy as np
import pytest
from models import model, node, normal
from onnx import TensorProto, helper
from scipy import special, stats

FLOATS = (np.float32, ["batch", 4])
NAMES = ["ant", "bee", "cat", "dog"]


def near_ties(*shape, seed=0):
    """Float16 holds these to a quarter, so rounding them changes many predictions."""
    return 300 + normal(*shape, seed=seed)


def classifier(*tail, outputs="y", declared=FLOATS, **more_inputs):
    """The logits are "z"."""
    nodes = [node("Sub", "x centre", "z", name="centre"), *(tail or [node("Identity", "z", "y")])]
    return model(nodes, {"x": declared, **more_inputs}, outputs, {"centre": np.float32(300)})


def logits_of(samples):
    """In float16, and in float32."""
    return [[x["x"].astype(dtype).astype(np.float64) - 300 for x in samples] for dtype in (np.float16, np.float32)]


def tune(serialised, samples, metric, max_error=0.99, **options):
    report = fractile.tune(serialised, samples, max_error, metric=metric, precision="fp16", threads=1, **options)
    assert report.recipe["nodes"] == {}
    return report


def mean_error(report):
    sums = report.search_error * report.search_samples + report.held_out_error * report.held_out_samples
    return sums / report.sample_count


def changed_share(samples, predict=lambda z: z.argmax(-1)):
    share = np.mean([np.mean(predict(a) != predict(b)) for a, b in zip(*logits_of(samples), strict=True)])
    assert share > 0
    return pytest.approx(share)


SAMPLES = [{"x": near_ties(3, 4, seed=seed), "label": (np.arange(3) + seed // 2) % 4} for seed in range(60)]
SOFTMAX = node("Softmax", "z", "p")
TOP = node("ArgMax", "z", "top", axis=1, keepdims=0)
ZIP_MAP = node("ai.onnx.ml.ZipMap", "p", "y", classlabels_strings=NAMES)
MAPS = helper.make_value_info(
    "y",
    helper.make_sequence_type_proto(
        helper.make_map_type_proto(TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    ),
)
CLASSIFIERS = {
    "logits": classifier(),
    "probabilities": classifier(SOFTMAX, outputs="p"),
    "logarithms": classifier(node("LogSoftmax", "z", "y")),
    "classes": classifier(TOP, outputs="top"),
    "classes and features": classifier(TOP, node("Sin", "x", "y"), outputs="top y"),
    "features and logits": classifier(node("Sin", "x", "y"), node("Identity", "z", "logits"), outputs="y logits"),
    "map": classifier(SOFTMAX, ZIP_MAP, outputs={"y": MAPS}),
}


@pytest.mark.parametrize("form", CLASSIFIERS)
def test_top1_and_accuracy(form):
    assert mean_error(tune(CLASSIFIERS[form], SAMPLES, "Top-1")) == changed_share(SAMPLES)
    labels = np.array([sample["label"] for sample in SAMPLES])
    tuned, exact = (np.mean(np.argmax(logits, -1) == labels) for logits in logits_of(SAMPLES))
    assert tuned != exact
    samples = [{**one, "label": np.array(NAMES)[one["label"]]} for one in SAMPLES] if form == "map" else SAMPLES
    assert mean_error(tune(CLASSIFIERS[form], samples, "ACCURACY")) == pytest.approx(exact - tuned)


@pytest.mark.parametrize("form", ["logits", "probabilities", "logarithms", "features and logits", "map"])
def test_kl(form):
    tuned, exact = (special.softmax(logits, axis=-1) for logits in logits_of(SAMPLES))
    expected = stats.entropy(exact, tuned, axis=-1).mean()
    assert mean_error(tune(CLASSIFIERS[form], SAMPLES, "kl")) == pytest.approx(expected, rel=0.02)


def test_kl_of_separate_probabilities():
    tuned, exact = special.expit(logits_of(SAMPLES))
    expected = (special.rel_entr(exact, tuned) + special.rel_entr(1 - exact, 1 - tuned)).sum(-1).mean()
    report = tune(classifier(node("Sigmoid", "z", "y")), SAMPLES, "kl")
    assert mean_error(report) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("shape", [["batch", 1], ["batch"]])
@pytest.mark.parametrize("op", ["Identity", "Sigmoid"])
def test_a_single_score_decides_between_two_classes(op, shape):
    samples = [{"x": sample["x"][:, :1]} for sample in SAMPLES]
    flatten = node("ReduceMax", "z axes", "s", keepdims=len(shape) - 1)
    axes = node("Constant", "", "axes", value_ints=[1])
    serialised = classifier(axes, flatten, node(op, "s", "y"), declared=(np.float32, ["batch", 1]))
    assert mean_error(tune(serialised, samples, "top1")) == changed_share(samples, lambda z: z > 0)


@pytest.mark.parametrize(("shape", "axis"), [((1, 3, 5, 5), 1), ((1, 5, 5, 3), 3), ((2, 9, 1, 1), 1)])
def test_the_classes_of_a_picture(shape, axis):
    samples = [{"x": near_ties(*shape, seed=seed)} for seed in range(20)]
    report = tune(classifier(declared=samples[0]["x"]), samples, "top1")
    assert mean_error(report) == changed_share(samples, lambda z: z.argmax(axis))


def test_padding_and_ignored_labels_do_not_count():
    mask = np.array([[1, 1, 1, 0, 0]])
    labels = np.array([[-100, 1, 2, 3, 0]])
    samples = [{"x": near_ties(1, 5, 4, seed=seed), "attention_mask": mask, "labels": labels} for seed in range(60)]
    serialised = classifier(declared=samples[0]["x"], attention_mask=mask)
    assert mean_error(tune(serialised, samples, "top1")) == changed_share(samples, lambda z: z[:, :3].argmax(-1))
    tuned, exact = (np.mean(np.argmax(logits, -1)[:, 0, 1:3] == [1, 2]) for logits in logits_of(samples))
    assert mean_error(tune(serialised, samples, "accuracy")) == pytest.approx(exact - tuned)


def test_labels_as_people_hold_them():
    expected = mean_error(tune(classifier(), SAMPLES, "accuracy"))
    for samples in (
        [{"x": one["x"], "Labels": one["label"].astype(np.float32)[:, None]} for one in SAMPLES],
        [{"x": one["x"], "label": np.eye(4)[one["label"]]} for one in SAMPLES],
        [(one["x"], one["label"].tolist()) for one in SAMPLES],
        [({"x": one["x"]}, one["label"]) for one in SAMPLES],
    ):
        assert mean_error(tune(classifier(), samples, "accuracy")) == expected


@pytest.mark.parametrize(
    ("label", "words"),
    [
        (None, 'needs each sample.s right answer, as an array named "label"'),
        ([1, 2], r"i64\[2\], but the model makes 3 predictions"),
        ([1, 2, 4], "holds 4, but the model's classes are 0 to 3"),
        ([1, 2, 0.5], "holds 0.5, which is not the number of a class"),
        (NAMES[:3], "the model's classes are numbers"),
        (np.ones((3, 4)), "nor one-hot"),
    ],
)
def test_a_bad_label_is_named(label, words):
    with pytest.raises(fractile.Error, match=f"sample 1: .*{words}"):
        tune(classifier(), [SAMPLES[0], {"x": SAMPLES[1]["x"], "label": label}], "accuracy")


def test_of_several_outputs_the_worst_counts_unless_one_is_named():
    serialised = classifier(node("Neg", "z", "y"), outputs="y z")
    either = changed_share(SAMPLES).expected
    assert mean_error(tune(serialised, SAMPLES, "top1")) > either
    assert mean_error(tune(serialised, SAMPLES, "top1", metric_output="z")) == pytest.approx(either)
    with pytest.raises(fractile.Error, match="name the output"):
        tune(serialised, SAMPLES, "accuracy")


def test_cosine_is_that_of_the_worst_row():
    tuned, exact = np.array(logits_of(SAMPLES))
    cosines = (tuned * exact).sum(-1) / np.linalg.norm(tuned, axis=-1) / np.linalg.norm(exact, axis=-1)
    assert tune(classifier(), SAMPLES, "cosine").error == pytest.approx(1 - cosines.min(), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metric": "f1"}, 'unknown metric "f1": expected l2, cosine'),
        ({"metric": "top1", "metric_output": "q"}, 'no output "q".* has "top"'),
        ({"metric": "kl"}, "needs an output of logits or probabilities"),
        ({"metric": "top1", "max_error": 1}, "such as 0.01 for 1%"),
        ({"metric": 3}, "must be a name"),
        ({"confidence": 95}, "such as 0.95, but is 95"),
    ],
)
def test_a_bad_option_is_refused(options, words):
    with pytest.raises(fractile.Error, match=words):
        fractile.tune(CLASSIFIERS["classes"], SAMPLES, **options)


def test_a_function_of_the_whole_set():
    sets = []

    def drop(outputs, reference, inputs, labels):
        sets.append((outputs, inputs, labels))
        np.testing.assert_array_equal(reference["y"], inputs["x"] - 300)
        exact, tuned = (np.mean(each["y"].argmax(-1) == np.concatenate(labels)) for each in (reference, outputs))
        return abs(exact - tuned)

    def count(outputs, reference, *, labels):
        return sum(label.sum() for label in labels) / 1e4

    report = tune(classifier(), SAMPLES, drop)
    assert [len(outputs) for outputs, _, _ in sets[:3]] == [40, 20, 60]
    assert (report.claim["bound"], report.claim["samples_needed"]) == (None, 166)
    label_of = {sample["x"].tobytes(): sample["label"] for sample in SAMPLES}
    for output, given, label in zip(*sets[1], strict=True):  # The set outlives the call.
        np.testing.assert_array_equal(output["y"], given["x"].astype(np.float16) - 300)
        np.testing.assert_array_equal(label, label_of[given["x"].tobytes()])
    report = tune(classifier(), SAMPLES, count)
    assert report.search_error + report.held_out_error == pytest.approx(
        sum(one["label"].sum() for one in SAMPLES) / 1e4
    )


def test_a_function_of_the_whole_set_keeps_the_budget_on_all_the_samples_together():
    def differing(outputs, reference, inputs):
        return sum(not np.array_equal(a["y"], b["y"]) for a, b in zip(outputs, reference, strict=True))

    assert tune(classifier(), SAMPLES, differing, max_error=60).passed
    with pytest.raises(fractile.Error, match="cannot be met"):
        tune(classifier(), SAMPLES, differing, max_error=59)


def test_a_function_gets_labels_only_if_there_are_some():
    unlabelled, given = [{"x": sample["x"]} for sample in SAMPLES], []

    def optional(outputs, reference, inputs, scale=0, labels=None):
        given.append(labels and len(labels[0]))
        return scale

    tune(classifier(), SAMPLES, optional)
    tune(classifier(), unlabelled, optional)
    assert (given[0], given[-1]) == (3, None)
    with pytest.raises(fractile.Error, match='no array named "label"'):
        tune(classifier(), unlabelled, lambda outputs, reference, inputs, labels: np.mean(np.array(labels) == 1))


def test_a_loader_gives_its_pairs_as_lists():
    pairs = [[sample["x"], sample["label"]] for sample in SAMPLES]
    assert tune(classifier(), pairs, "accuracy").claim == tune(classifier(), SAMPLES, "accuracy").claim


def test_the_error_is_that_of_all_the_samples():
    report = tune(classifier(), SAMPLES, "top1")
    assert report.search_error != report.held_out_error
    assert report.error == changed_share(SAMPLES)


ROWS = near_ties(40, 4)
RIGHT = ROWS.argmax(1)
LOST = np.mean(ROWS.astype(np.float16).argmax(1) != RIGHT)


@pytest.mark.parametrize(
    "samples",
    [
        (ROWS, RIGHT),
        {"x": ROWS, "label": RIGHT.astype(object)},
        list(zip(ROWS.tolist(), RIGHT.tolist(), strict=True)),
        list(zip(np.split(ROWS, 10), np.split(np.eye(4)[RIGHT], 10), strict=True)),
        {"x": np.vstack([ROWS, near_ties(9, 4, seed=1)]), "label": np.append(RIGHT, [-100] * 9)},
    ],
    ids=["two arrays", "objects", "lists", "one-hot rows in the input's shape", "some ignored"],
)
def test_the_form_of_the_labels_does_not_change_the_accuracy(samples):
    assert tune(classifier(), samples, "accuracy").error == pytest.approx(LOST) != 0


def test_nothing_is_claimed_without_a_label_that_counts():
    with pytest.raises(fractile.Error, match="no samples with a label other than -100"):
        tune(classifier(), {"x": ROWS, "label": np.full(40, -100)}, "accuracy")


@pytest.mark.parametrize("metric", ["top1", "accuracy", "kl"])
def test_nan_and_inf_in_float32(metric):
    with pytest.raises(fractile.Error, match="gives NaN for every sample"):
        tune(classifier(), {"x": ROWS * [1, np.nan, 1, 1], "label": RIGHT}, metric)
    rows = ROWS.copy()
    rows[3, 1], rows[5, 0] = np.nan, np.inf
    assert "gives NaN for 1 of the samples" in str(tune(classifier(), {"x": rows, "label": RIGHT}, metric))


def test_a_few_samples_support_no_budget_for_a_mean():
    claim = tune(classifier(), SAMPLES[:2], "kl").claim
    assert not claim["supports_budget"]
    assert tune(classifier(), SAMPLES[: claim["samples_needed"]], "kl").claim["supports_budget"]


def test_a_repeated_sample_weighs_in_the_error_but_not_in_the_claim():
    samples = SAMPLES + 100 * [{"x": np.float32([[300, 300.01, 0, 0]])}]
    report = tune(classifier(), samples, "top1")
    assert report.claim == tune(classifier(), samples[:61], "top1").claim
    assert changed_share(samples).expected > 0.6 > 2 * changed_share(samples[:61]).expected
    with pytest.raises(fractile.Error, match="cannot be met"):
        tune(classifier(), samples, "top1", max_error=0.6)


@pytest.mark.parametrize("seed", range(4))
def test_a_layer_is_not_ruled_out_by_its_worst_samples(seed):
    serialised = model([node("MatMul", "x w", "y")], {"x": (np.float32, [1, 128])}, "y", {"w": normal(128, 64)})
    session, parts = fractile.Session(serialised, precision="int4", threads=1), []
    samples = normal(150, 1, 128, seed=seed + 1)
    fractile.tune(session, samples, metric=lambda outputs, reference, inputs: parts.append(inputs["x"]) or 0)
    exact = fractile.Session(serialised, threads=1)
    changes = [
        np.mean([session.run({"x": x[None]})["y"].argmax() != exact.run({"x": x[None]})["y"].argmax() for x in part])
        for part in parts
        if len(part) > 50
    ]
    assert fractile.tune(session, samples, max(changes) + 1e-9, metric="top1").passed


def test_a_function_with_defaults_still_takes_one_sample():
    def largest(outputs, reference, name="y", labels=None):
        return np.abs(outputs[name] - reference[name]).max()

    assert tune(classifier(), SAMPLES, largest).error == pytest.approx(np.abs(np.subtract(*logits_of(SAMPLES))).max())


@pytest.mark.parametrize("output", ["d", "y"])
def test_margins_keep_a_node_high_before_any_label_has_changed(output):
    """In float16 about one prediction in twenty changes, but none of these does. "y" hides the logits."""
    samples = [{"x": x} for x in near_ties(60, 1, 4) if x.astype(np.float16).argmax() == x.argmax()]
    tail = [node("Add", "z z", "d", name="double"), node("ArgMax", "d", "top", axis=1)]
    serialised = classifier(*tail, node("Cast", "top", "y", to=TensorProto.INT32), outputs=output)
    report = fractile.tune(serialised, samples, 0.01, metric="top1", precision="fp16")
    assert report.recipe["nodes"] == {"centre": "fp32"}


def test_the_command_takes_a_metric(command, tmp_path):
    (tmp_path / "m.onnx").write_bytes(classifier())
    np.savez(tmp_path / "all.npz", **{name: [sample[name] for sample in SAMPLES] for name in ("x", "label")})
    words = [
        "tune",
        tmp_path / "m.onnx",
        "--samples",
        tmp_path / "all.npz",
        "-o",
        tmp_path / "r.json",
        "--precision",
        "fp16",
    ]
    words += ["--metric", "Accuracy", "--metric-output", "y", "--max-error", 0.99, "--confidence", 0.9]
    expected = tune(classifier(), SAMPLES, "accuracy", confidence=0.9)
    assert json.loads(command(*words, "--json").stdout)["claim"] == expected.claim
    assert f"claim     {expected.claim['text']}\n" in command(*words).stdout
    assert expected.claim["text"].endswith("at 90% confidence")
