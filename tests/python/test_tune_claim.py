"""The bound that `tune` states, against SciPy and against populations whose truth is known."""

import fractile
import numpy as np
import pytest
from models import model, node
from scipy import special, stats

FIRST_PART_OF_RISK = 0.9
CENTRED = model(
    [node("Sub", "x centre", "z", name="centre"), node("Identity", "z", "y", name="last")],
    {"x": (np.float32, ["batch", 2])},
    "y",
    {"centre": np.float32(300)},
)


@pytest.fixture(scope="module")
def session():
    return fractile.Session(CENTRED, precision="fp16", threads=1)


def draw(seed, count, rows=1):
    return (300 + np.random.default_rng(seed).standard_normal((count, rows, 2))).astype(np.float32)


def clopper_pearson(hits, count, confidence=0.95):
    return stats.beta.ppf(1 - (1 - confidence) * FIRST_PART_OF_RISK, hits + 1, count - hits)


@pytest.mark.parametrize(("count", "confidence"), [(5, 0.95), (90, 0.5), (700, 0.99)])
def test_a_share_is_bounded_exactly(session, count, confidence):
    report = fractile.tune(session, draw(1, count), 0.9, metric="top1", confidence=confidence)
    held_out = report.held_out_samples
    hits = round(report.held_out_error * held_out)
    assert hits > 0 or count == 5
    assert report.claim["bound"] == pytest.approx(clopper_pearson(hits, held_out, confidence))
    stated = float(report.claim["text"].split()[2].removesuffix("%")) / 100
    assert report.claim["bound"] <= stated <= 1.011 * report.claim["bound"]


@pytest.mark.parametrize("metric", ["l2", "top1"])
def test_it_says_how_many_samples_would_support_the_budget(session, metric):
    def tune(count):
        rows = np.c_[np.arange(count) + 400, np.zeros(count)].astype(np.float32)
        return fractile.tune(session, rows, 0.01, metric=metric)

    few = tune(12)
    assert few.claim["bound"] == pytest.approx(clopper_pearson(0, 4))
    needed = few.claim["samples_needed"]
    assert f"about {needed} samples" in str(few)
    assert [tune(count).claim["supports_budget"] for count in (needed - 1, needed)] == [False, True]


def test_one_sample_gives_a_recipe_and_no_claim(session):
    report = fractile.tune(session, [draw(0, 1)[0]] * 50, 100)
    assert (report.sample_count, report.held_out_samples, report.claim["bound"]) == (1, 0, None)
    assert "49 samples repeat" in report.notes[0]


def test_the_order_of_the_samples_does_not_matter(session):
    samples = draw(2, 50)
    reports = [fractile.tune(session, each, 0.9, metric="kl") for each in (samples, samples[::-1])]
    assert reports[0].claim == reports[1].claim


def test_the_rows_of_a_sample_count_once(session):
    """Each sample's rows are all the same, so they say no more than one does."""
    samples = draw(3, 60)
    alone, repeated = (fractile.tune(session, each, 0.9, metric="top1") for each in (samples, samples.repeat(50, 1)))
    hits = round(repeated.held_out_error * 20)
    assert repeated.claim["bound"] >= clopper_pearson(hits, 20) > 0.1
    assert alone.held_out_samples == repeated.held_out_samples == 20


def test_a_failed_check_is_paid_for(session):
    """Wherever the one sample that overflows falls, the recipe covers it. If it was held out, the claim is weaker."""
    nodes = [
        node("Mul", "x x", "a", name="square"),
        node("Sqrt", "a", "b", name="root"),
        node("Log", "b", "y", name="log"),
    ]
    serialised = model(nodes, {"x": (np.float32, [1, 2])}, "y")
    bounds = {}
    for seed in range(8):
        report = fractile.tune(serialised, [*draw(seed, 29) - 290, draw(seed, 1)[0]], precision="fp16", threads=1)
        assert report.recipe["nodes"] == {"square": "fp32", "root": "fp32"}
        bounds[report.held_out_samples] = report.claim["bound"]
    assert bounds == pytest.approx({10: clopper_pearson(0, 10), 9: 1 - (0.05 * 0.1 / 2 / 10) ** (1 / 9)})


def test_a_recipe_is_written_if_only_the_margin_is_missed(session):
    samples = draw(4, 30)
    worst = fractile.tune(session, samples, 1e3).error
    assert fractile.tune(session, samples, 1.001 * worst).passed


def rounded(x):
    return x.astype(np.float16).astype(np.float64) - 300, x.astype(np.float64) - 300


def changes(x):
    return np.not_equal(*np.argmax(rounded(x), -1)).mean()


def divergence(x):
    tuned, exact = special.softmax(rounded(x), axis=-1)
    return stats.entropy(exact, tuned, axis=-1).mean()


def losses(x):
    tuned, exact = np.argmax(rounded(x), -1)
    return np.mean(exact == 1) - np.mean(tuned == 1)


@pytest.mark.parametrize(
    ("metric", "rows", "truth"),
    [
        ("top1", 1, changes),
        ("top1", 4, changes),
        ("accuracy", 1, losses),
        ("accuracy", 4, losses),
        ("kl", 1, divergence),
    ],
)
def test_the_bound_on_a_mean_holds_as_often_as_it_says(session, metric, rows, truth):
    """At a confidence this low, a bound that was too bold would be broken often enough to show."""
    trials, confidence, expected = 60, 0.6, truth(draw(0, 200_000))
    bounds = []
    for seed in range(1, trials + 1):
        samples = ((x, np.ones(rows, np.int64)) for x in draw(seed, 120, rows))
        bounds.append(fractile.tune(session, samples, 0.99, metric=metric, confidence=confidence).claim["bound"])
    assert np.sum(np.array(bounds) < expected) <= (1 - confidence) * trials
    assert np.median(bounds) < 3 * expected


def test_the_bound_on_a_function_of_a_set_is_the_worst_of_five_groups(session):
    seen = []

    def mean_difference(outputs, reference, inputs):
        seen.append((len(outputs), np.abs(outputs["y"] - reference["y"]).mean()))
        return seen[-1][1]

    claim = fractile.tune(session, draw(5, 200), 0.9, metric=mean_difference).claim
    groups = [error for size, error in seen if size == 24]
    assert (len(groups), claim["of"], claim["bound"]) == (5, "median", max(groups))
