import itertools

import fractile
import mindir_graphs
import mindir_models
import mindir_primitives
import numpy as np
import pytest
from mindir import Many, Model, Open, U, run
from mindir_graphs import a, b, computing, counted_loop, identity, is_positive
from models import assert_close, normal


def session_of(build, *types):
    graph = Model().graph
    inputs = [graph.input(f"x{i}", like) for i, like in enumerate(types or [a])]
    return fractile.Session(graph.returns(build(graph, *inputs), a).serialize(), threads=1)


def case_named(name):
    return next(case for case in mindir_graphs.CASES if case.name == name)


@pytest.mark.parametrize("case", mindir_primitives.CASES + mindir_models.CASES + mindir_graphs.CASES, ids=str)
def test_result(case):
    case.check()


def test_inputs_and_outputs_have_the_names_of_the_source():
    session = fractile.Session(case_named("tuples_in_and_out").model())
    assert [(info.name, len(info.shape)) for info in session.inputs] == [("x0_0", 2), ("x0_1", 2), ("x1", 0)]
    assert [info.name for info in session.outputs] == ["output_0", "output_2_0", "output_2_1"]
    assert [info.name for info in session_of(lambda g, x: x).outputs] == ["output"]


def test_a_tuple_of_open_length_is_a_sequence_or_a_vector():
    graph = Model().graph
    stacked = graph("Stack", graph.input("parts", Many(a)), axis=0)
    result = graph("MakeTuple", graph("Unstack", stacked, axis=1, num=None), graph("Shape", stacked))
    session = fractile.Session(graph.returns(result, (Many(a), Many(0))).serialize())
    expected = {"output_0": list(np.stack([a, b, a], 1)), "output_1": np.array([3, 2, 3])}
    assert_close(session.run({"parts": [a, b, a]}), expected)


def test_the_models_own_check_ends_a_run():
    session = fractile.Session(case_named("checked_input").model())
    with pytest.raises(fractile.Error, match=r"Default/raise-op0.*raises ValueError: too many rows"):
        run(session, [normal(3, 3)])


def test_checks_do_not_nest_what_follows_them():
    def build(g, x):
        fails = g.model.function("fails")[0]
        fails.returns(fails("raise", "ValueError", "negative", U))
        rest = computing(g.model, "Neg")
        for index in range(70):
            f, value = g.model.function(f"check{index}", "x")
            f.returns(f.branch(is_positive(f, value), [rest, value], [fails]))
            rest = f
        return g.call(rest, x)

    session = session_of(build)
    assert_close(run(session, [np.abs(a)]), [-np.abs(a)])
    with pytest.raises(fractile.Error, match="raises ValueError: negative"):
        run(session, [-np.abs(a)])


def test_a_loop_carries_no_weight_and_ends_before_what_follows_it():
    text = fractile.Session(case_named("while_loop").model()).explain()
    assert 'Loop "Default/head-op1"' in text
    assert "simd:gemm" in text
    assert "f32[3,3] packed" in text
    assert [line for line in text.splitlines() if "Muls-op0" in line and not line.startswith(" ")]


def test_a_run_does_not_write_to_its_input():
    given = a.copy()
    assert_close(run(session_of(lambda g, x: g("InplaceMuls", x, 2, U)), [given]), [2 * a])
    assert_close(given, a)


@pytest.mark.parametrize("place", ["directly", "through a view", "in a branch", "through a branch's result"])
def test_a_write_that_the_next_run_would_see_is_refused(place):
    def build(g, x):
        cache = g.model.parameter("cache", b)
        if place == "in a branch":
            g.branch(is_positive(g, x), [computing(g.model, "Assign", a, U), cache], [identity(g.model), cache])
        elif place == "through a branch's result":
            either = g.branch(is_positive(g, x), [identity(g.model), cache], [computing(g.model, "Neg"), x])
            g("Assign", either, x, U)
        else:
            g("AssignAdd", cache if place == "directly" else g("ExpandDimsView", cache, 0), x, U)
        return g("Load", cache, U)

    with pytest.raises(fractile.Error, match='writes to the Parameter "cache"'):
        session_of(build)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_tensor_that_only_some_paths_overwrite_is_refused_if_it_is_read(in_a_loop):
    def build(g, x, reads_it):
        z = g("Muls", x, 2)
        if in_a_loop:
            either = g("TupleGetItem", counted_loop(g, 2, lambda f, i, z: [f("Neg", f("InplaceMuls", z, 3, U))], z), 0)
        else:
            either = g.branch(is_positive(g, x), [identity(g.model), z], [computing(g.model, "Neg"), z])
            g("InplaceMuls", either, 9, U)
        return g("Load", z if reads_it else either, U)

    assert_close(run(session_of(lambda g, x: build(g, x, False)), [np.abs(a)]), [18 * np.abs(a)])
    with pytest.raises(fractile.Error, match=r"Default/InplaceMuls-op0.* overwrites on some paths"):
        session_of(lambda g, x: build(g, x, True))


@pytest.mark.parametrize("in_a_tuple", [False, True])
@pytest.mark.parametrize("on_every_path", [False, True])
def test_a_read_that_nothing_orders_against_a_write_is_refused(on_every_path, in_a_tuple):
    """MindSpore does not see that a branch's result is `z`, so it gives that read no Load."""

    def build(g, x):
        z = g("Muls", x, 2)
        other = identity(g.model) if on_every_path else computing(g.model, "Neg")
        written = g("InplaceMuls", g.branch(is_positive(g, x), [identity(g.model), z], [other, z]), 9, U)
        read = g("Concat", g("MakeTuple", z), 0) if in_a_tuple else g("Neg", z)
        return g("Add", g("Load", written, U), read)

    with pytest.raises(fractile.Error, match=r"Default/InplaceMuls-op0.* does not say which comes first"):
        session_of(build)


def test_a_shape_needs_no_order_against_a_write():
    def build(g, x):
        z = g("Muls", x, 2)
        pair = g("MakeTuple", z, x)
        u = g("UpdateState", U, g("InplaceMuls", z, 9, U))
        return g("Reshape", g("Load", g("TupleGetItem", pair, 0), u), g("Shape", z))

    assert_close(run(session_of(build), [a]), [18 * a])


def test_paths_that_join_do_not_multiply():
    def build(g, x):
        blocks = [g.model.function(f"block{index}", "x") for index in range(81)]
        for (f, value), (following, _) in itertools.pairwise(blocks):
            sides = [g.model.function(f"{f.name}{side}", "x") for side in "+-"]
            for (side, given), step in zip(sides, (-1, 1), strict=True):
                side.returns(side.call(following, side("Add", given, np.float32(step))))
            f.returns(f.branch(is_positive(f, value), [sides[0][0], value], [sides[1][0], value]))
        blocks[-1][0].returns(blocks[-1][1])
        return g.call(blocks[0][0], x)

    assert_close(run(session_of(build), [np.full_like(a, 100)]), [np.full_like(a, 20)])


def test_aliases_do_not_pile_up_in_loops_inside_loops():
    def nested(g, depth, n, z):
        def step(f, i, n, z):
            z = f("InplaceMuls", nested(f, depth - 1, n, z) if depth > 1 else z, 2, U)
            return [n, f.branch(is_positive(f, z), [identity(f.model), z], [computing(f.model, "Neg"), z])]

        return g("TupleGetItem", counted_loop(g, n, step, n, z), 1)

    session = session_of(lambda g, x, n: nested(g, 4, n, g("Muls", x, 3)), a, 1)
    assert_close(run(session, [-np.abs(a), 2]), [3 * 2.0 ** (2 + 4 + 8 + 16) * np.abs(a)])


def test_true_recursion_is_refused():
    def build(g, x):
        f, value = g.model.function("recurs", "x")
        f.returns(f("Neg", f.branch(is_positive(f, value), [f, value], [identity(g.model), value])))
        return g.call(f, x)

    with pytest.raises(fractile.Error, match="nested more than 64 deep, or a function recurs"):
        session_of(build)


def test_exponential_calls_are_refused():
    def build(g, x):
        inner = identity(g.model)
        for level in range(40):
            f, value = g.model.function(f"level{level}", "x")
            f.returns(f.call(inner, f.call(inner, value)))
            inner = f
        return g.call(inner, x)

    with pytest.raises(fractile.Error, match="past the limit of 2000000 nodes"):
        session_of(build)


@pytest.mark.parametrize(("levels", "reason"), [(50, "past the limit of 2000000"), (70, "nested more than 64")])
def test_exponential_tuples_are_refused(levels, reason):
    def build(g, x):
        for _ in range(levels):
            x = g("MakeTuple", x, x)
        return x

    with pytest.raises(fractile.Error, match=reason):
        session_of(build)


def test_a_loop_without_an_exit_is_refused():
    def build(g, x):
        f, value = g.model.function("forever", "x")
        f.returns(f.call(f, f("Neg", value)))
        return g.call(f, x)

    with pytest.raises(fractile.Error, match="no run of it can end"):
        session_of(build)


def test_a_result_that_contradicts_the_file_is_refused():
    with pytest.raises(fractile.Error, match=r'"Default/Neg-op0" \(Neg\).*f32\[2,3\] here, but the file says \[3,-1\]'):
        session_of(lambda g, x: g("Neg", x, like=Open([3, -1])))
