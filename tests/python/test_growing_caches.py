"""One binding serves a range of lengths, with the results and errors of a binding for each."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import fractile
import numpy as np
import pytest
from cache_layers import F32, HEADS, I64, NUMBERS, SIZE, concat_decoder, decoder_feeds, grouped_decoder
from models import TARGETS, assert_close, model, node, normal, run_onnxruntime


def outcome(session, feeds):
    try:
        return session.run(feeds)
    except fractile.Error as error:
        return str(error)


def check_lengths(serialised, all_feeds, target="cpu", oracle_step=1):
    """A session that forgets its bindings before each run can only make exact ones."""
    ranged, exact = (fractile.Session(serialised, target=target, threads=2) for _ in range(2))
    for index, feeds in enumerate(all_feeds):
        exact.trim()
        got, expected = outcome(ranged, feeds), outcome(exact, feeds)
        if isinstance(expected, str):
            assert got == expected
            continue
        assert_close(got, expected, 0, f"run {index}")
        if index % oracle_step == 0:
            assert_close(got, run_onnxruntime(serialised, feeds), what=f"run {index}")


def runs_that_allocate(build_folder, folder, serialised, all_feeds):
    """Their positions. Binding allocates, so these include all that bind."""
    (folder / "model.onnx").write_bytes(serialised)
    paths = []
    for array in (array for feeds in all_feeds for array in feeds.values()):
        paths.append(folder / f"{len(paths)}.npy")
        np.save(paths[-1], array)
    counts = subprocess.check_output([build_folder / "tests/count_allocations", "cpu", folder / "model.onnx", *paths])
    assert len(counts.split()) == len(all_feeds)
    return [index for index, count in enumerate(counts.split()) if int(count) > 0]


DECODERS = {
    "concat": (concat_decoder, {}),
    "concat in batches": (concat_decoder, {"batch": 3}),
    "concat in chunks": (concat_decoder, {"new": 5}),
    "grouped": (grouped_decoder, {}),
    "grouped in batches": (grouped_decoder, {"batch": 2}),
    "grouped, of fixed size": (grouped_decoder, {"capacity": 200}),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("form", DECODERS)
def test_a_decoder_gives_the_results_of_exact_bindings(form, target):
    build, options = DECODERS[form]
    lengths = [*range(80), *range(80, 190, 9), 3, 150, 66, 67]
    check_lengths(build(), [decoder_feeds(past, **options) for past in lengths], target, oracle_step=13)


@pytest.mark.parametrize("form", DECODERS)
def test_a_generation_binds_a_few_times_and_otherwise_allocates_only_outputs(build_folder, tmp_path, form):
    build, options = DECODERS[form]
    all_feeds = [decoder_feeds(past, **options) for past in range(10, 190)]
    allocating = runs_that_allocate(build_folder, tmp_path, build(), all_feeds)
    assert allocating[:2] == [0, 1]
    assert len(allocating) <= 10, allocating


def test_a_length_past_the_models_table_fails_as_it_does_alone():
    all_feeds = [decoder_feeds(past) for past in range(190, 204)]
    check_lengths(concat_decoder(), all_feeds, oracle_step=100)
    assert isinstance(outcome(fractile.Session(concat_decoder()), all_feeds[-1]), str)


def test_extents_off_the_line_of_a_range_do_not_use_it():
    all_feeds = [decoder_feeds(past) for past in range(10, 14)]
    all_feeds += [decoder_feeds(20) | {"mask": np.ones((1, length), I64)} for length in (12, 22, 23)]
    all_feeds += [decoder_feeds(20) | {"past_v": normal(1, HEADS, 11, SIZE)}]
    check_lengths(concat_decoder(), all_feeds, oracle_step=100)


def test_a_length_given_as_a_number_is_followed(build_folder, tmp_path):
    nodes = [node("Slice", "table n1 length n1", "part"), node("Mul", "part x", "y")]
    serialised = model(nodes, {"x": (F32, [3, 1]), "length": (I64, [1])}, "y", NUMBERS | {"table": normal(3, 50)})
    all_feeds = [{"x": normal(3, 1), "length": np.array([length])} for length in range(5, 60)]
    check_lengths(serialised, [*all_feeds, *({**all_feeds[0], "length": np.array([n])} for n in (-3, 0, 2**63 - 1))])
    assert len(runs_that_allocate(build_folder, tmp_path, serialised, all_feeds[:45])) == 2


def test_random_numbers_do_not_depend_on_the_kind_of_binding():
    nodes = [node("Shape", "x", "n"), node("Expand", "x n", "e"), node("RandomUniformLike", "e", "y")]
    serialised = model(nodes, {"x": (F32, ["length"])}, "n y")
    ranged, exact = (fractile.Session(serialised, seed=3) for _ in range(2))
    for length in range(4, 10):
        exact.trim()
        assert_close(ranged.run({"x": normal(length)}), exact.run({"x": normal(length)}), 0)


def test_threads_share_a_range_at_different_lengths():
    session = fractile.Session(concat_decoder())
    all_feeds = [decoder_feeds(past) for past in range(5, 60)]
    expected = [session.run(feeds) for feeds in all_feeds]
    order = np.random.default_rng(0).integers(len(all_feeds), size=1000)
    with ThreadPoolExecutor(4) as pool:
        for index, got in zip(order, pool.map(lambda i: session.run(all_feeds[i]), order), strict=True):
            assert_close(got, expected[index], 0)


# Each takes {x} of shape [rows, length] and its length {n}, and gives a {y} of two axes. {t} leads other names.
STEPS = [
    "Concat {x} {x} > {y} axis=1",
    "Concat {x} {x} > {y} axis=0",
    "Slice {x} n1 end n1 > {y}",
    "Slice {x} n0 end n1 n2 > {y}",
    "Slice {x} n-1 lowest n1 n-1 > {y}",
    "Slice {x} n0 cap n1 > {y}",
    "Slice {x} n-1 end n0 > {y}",
    "Slice {x} n-2 end n1 > {t}a; Tanh {t}a > {t}b; Concat {x} {t}b > {y} axis=1",
    "Slice {x} n-1 end n1 > {t}a; MatMul {t}a square > {t}b; Mul {x} {t}b > {y}",
    "Slice table n0 {n} n1 > {t}a; Add {x} {t}a > {y}",
    "Sub {n} n1 > {t}a; Slice table {t}a {n} n1 > {t}b; Sub {x} {t}b > {y}",
    "Squeeze {n} > {t}a; Range zero {t}a unit > {t}b; Cast {t}b > {t}c to=1; Add {x} {t}c > {y}",
    "Squeeze {n} > {t}a; Range zero {t}a unit > {t}b; Add {t}b n1 > {t}c; Div {n} {t}c > {t}d;"
    "Cast {t}d > {t}e to=1; Sub {x} {t}e > {y}",
    "Mod {n} n3 > {t}a; Cast {t}a > {t}b to=1; Add {x} {t}b > {y}",
    "Mul {n} {n} > {t}a; Cast {t}a > {t}b to=1; Div {x} {t}b > {y}",
    "Cast {n} > {t}a to=1; Sqrt {t}a > {t}b; Div {x} {t}b > {y}",
    "Squeeze {n} > {t}a; Sub {t}a unit > {t}b; Range {t}b below down > {t}c; Gather {x} {t}c > {y} axis=1",
    "Transpose {x} > {t}a; Sigmoid {t}a > {t}b; Transpose {t}b > {y}",
    "Transpose {x} > {t}a; Reshape {t}a row > {y}",
    "Reshape {x} row > {y}",
    "Concat n2 {n} > {t}a axis=0; Slice {x} n0 n1 n0 > {t}b; Expand {t}b {t}a > {y}",
    "Greater {x} half > {t}a; Where {t}a {x} half > {y}",
    "Pad {x} pads > {y}",
    "Trilu {x} > {y}",
    "CumSum {x} unit > {y}",
    "Softmax {x} > {y}",
    "ArgMax {x} > {t}a axis=1; Cast {t}a > {t}b to=1; Add {x} {t}b > {y}",
]


def random_graph(seed):
    random = np.random.default_rng(seed)
    nodes, names = [], ["x"]
    for index in [seed % len(STEPS), *random.integers(len(STEPS), size=random.integers(3))]:
        x, y = names[-1], f"v{len(names)}"
        nodes.append(node("Shape", x, f"{y}n", start=1, end=2))
        for line in STEPS[index].format(x=x, y=y, n=f"{y}n", t=y).split(";"):
            (op, *inputs), (output, *rest) = (side.split() for side in line.split(">"))
            attributes = {key: int(value) for key, value in (word.split("=") for word in rest)}
            nodes.append(node(op, " ".join(inputs), output, **attributes))
        names.append(y)
    constants = NUMBERS | {"table": normal(1, 4000), "square": normal(1, 1), "half": F32(0.5), "pads": [0, 2, 0, 1]}
    constants |= {"zero": 0, "unit": 1, "below": -1, "down": -1, "row": [1, -1], "cap": [20], "lowest": [-(2**62)]}
    outputs = [name for name in names[1:-1] if random.random() < 0.3] + names[-1:]
    return model(nodes, {"x": (F32, ["rows", "length"])}, " ".join(outputs), constants), int(random.integers(1, 4))


@pytest.mark.parametrize("seed", range(6 * len(STEPS)))
def test_random_graphs_give_the_results_of_exact_bindings(seed):
    serialised, rows = random_graph(seed)
    lengths = [*range(2, 9), *range(17, 24), 40, 66, 67, 68, 69, 70, 5, 131, 100]
    check_lengths(serialised, [{"x": normal(rows, length)} for length in lengths], oracle_step=6)
