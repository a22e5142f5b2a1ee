"""MindIR graphs with tuples, aliases, branches and loops, as MindSpore exports them, each beside its source."""

import numpy as np
from mindir import FLOAT32, Case, Open, U
from models import normal

a, b = normal(2, 3), normal(2, 3, seed=1)
SIGNS = [[np.abs(a), b], [-np.abs(a), b]]
CASES = []


def case(source, runs, types=None):
    def register(build):
        CASES.append(Case(build.__name__, build, source, runs, types))
        return build

    return register


def is_positive(g, x):
    return g("Greater", g("SumExt", x, None, False, None), np.float32(0))


def identity(model):
    f, x = model.function(f"identity{len(model.functions)}", "x")
    f.returns(x)
    return f


def computing(model, primitive, *options):
    f, x = model.function(f"{primitive}{len(model.functions)}", "x")
    f.returns(f(primitive, x, *options))
    return f


@case(lambda pair, scale: (pair[1] * scale, None, [pair[0], 7]), [[(a, b), 0.5]])
def tuples_in_and_out(g, pair, scale):
    scaled = g("Muls", g("TupleGetItem", pair, -1), scale)
    return g("MakeTuple", scaled, None, g("make_list", g("TupleGetItem", pair, 0), 7))


@case(
    lambda x: (x.reshape(-1, x.shape[1] // 2, 2) / x.shape[1] ** 0.5, len(x)),
    [[normal(2, 4)], [normal(3, 6)]],
    [Open([-1, -1])],
)
def shape_arithmetic(g, x):
    rows, columns = (g("TupleGetItem", g("Shape", x), axis) for axis in range(2))
    halves = g("Reshape", x, g("MakeTuple", rows, g("ScalarFloorDiv", columns, 2), 2))
    return g("MakeTuple", g("Divs", halves, g("ScalarPow", columns, 0.5)), rows)


def dense_source(x):
    return x @ normal(4, 3).T + normal(4)


@case(dense_source, [[a], [normal(2, 5, 3)]], [Open([-2])])
def dense_of_open_rank(g, x):
    shape = g("Shape", x)
    is_matrix = g("ScalarEq", g("sequence_len", shape), 2)
    rows = g.branch(is_matrix, [identity(g.model), x], [computing(g.model, "Reshape", (-1, 3)), x])
    y = g("BiasAdd", g("MatMul", rows, g.weight("w", normal(4, 3)), False, True), g.weight("b", normal(4)), 0)
    return g("Reshape", y, g("SequenceAdd", g("SequenceSlice", shape, 0, -1, 1), (4,)))


@case(lambda x, y: (2 * x + 1, (2 * x + y) * 3, (2 * x + y) * 3), [[a, b]])
def aliases(g, x, y):
    z = g("Muls", x, 2)
    before = g("Load", z, U)
    written = g("InplaceAddExt", z, y, 1, g("UpdateState", U, before))
    u = g("UpdateState", U, g("InplaceMuls", z, 3, U))
    return g("Depend", g("MakeTuple", g("Add", before, np.float32(1)), g("Load", written, u), z), u)


def views_source(x, y):
    z = x * 2
    column, row = z.T[1], z[0]
    column += y[:, 0]
    z *= 3
    return z, column, row


@case(views_source, [[a, b]])
def views(g, x, y):
    z = g("Muls", x, 2)
    column, row = g("SelectExtView", g("TransposeExtView", z, 0, 1), 0, 1), g("SelectExtView", z, 0, 0)
    g("InplaceAddExt", column, g("SelectExtView", y, 1, 0), 1, U)
    g("InplaceMuls", z, 3, U)
    return g("MakeTuple", *(g("Load", tensor, U) for tensor in (z, column, row)))


@case(lambda x, y: x * y, [[a, b], [b, b]])
def parameter_as_scratch(g, x, y):
    scratch = g.model.parameter("scratch", a)
    g("InplaceMul", g("Assign", scratch, x, U), y, U)
    return g("Load", scratch, U)


@case(lambda x, y: (x * y if x.sum() > 0 else (x - y)[:1], 1 if x.sum() > 0 else 2), SIGNS)
def branches(g, x, y):
    then, p, q = g.model.function("then", "x y")
    then.returns(then("MakeTuple", then("Mul", p, q), 1))
    other, p, q = g.model.function("else", "x y")
    other.returns(other("MakeTuple", other("Slice", other("Sub", p, q), (0, 0), (1, -1)), 2))
    return g.branch(is_positive(g, x), [then, x, y], [other, x, y])


@case(lambda x, y: x * 2 + (y if x.sum() > 0 else 0), SIGNS)
def write_in_a_branch(g, x, y):
    z = g("Muls", x, 2)
    then, p, q, u = g.model.function("then", "z y u")
    then("InplaceAddExt", p, q, 1, u)
    then.returns(1)
    other = g.model.function("else")[0]
    other.returns(1)
    return g("Load", z, g("UpdateState", U, g.branch(is_positive(g, x), [then, z, y, U], [other])))


@case(lambda x, index: [np.abs(x), -x, x * x][index], [[a, np.int32(index)] for index in (0, 1, 2, -3)])
def one_of_several_cells(g, x, index):
    cells = g("MakeTuple", *(computing(g.model, name) for name in ("Abs", "Neg", "Square")))
    return g.call(g("switch_layer", index, cells), x)


def while_source(x):
    steps = 0
    while np.abs(x).sum() < 50:
        x, steps = x @ (2 * normal(3, 3)), steps + 1
    return x * 2, steps


@case(while_source, [[a], [a / 100], [a * 100]])
def while_loop(g, x):
    (head, *state), (body, p, i, w), (after, q, j) = (
        g.model.function(*each) for each in [("head", "x i w"), ("body", "x i w"), ("after", "x i")]
    )
    is_small = head("LessScalar", head("SumExt", head("Abs", state[0]), None, False, None), 50)
    head.returns(head.branch(is_small, [body, *state], [after, *state[:2]]))
    product = body("MatMul", p, body("Load", w, U), False, False)
    body.returns(body("Depend", body.call(head, product, body("ScalarAdd", i, 1), w), body("UpdateState", U, product)))
    after.returns(after("MakeTuple", after("Muls", q, 2), j))
    return g.call(head, x, 0, g.model.parameter("w", 2 * normal(3, 3)))


def nested_source(x, n):
    for i in range(n):
        for _ in range(i):
            if x.sum() > 9:
                x = x - 4
                break
            x = x + 1
        if i == 2:
            continue
        if x.sum() > 30:
            return -x
        x = x * 1.5
    return x


@case(nested_source, [[a, 0], [a, 2], [a, 7], [a + 5, 3], [a + 9, 6]])
def nested_loops_with_break_continue_and_return(g, x, n):
    names = ["outer", "enter", "inner", "test", "break", "step", "join", "continue", "rest", "return", "scale", "end"]
    blocks = {name: g.model.function(name, "x i j n") for name in names}

    def jump(name, target, x=None, i=None, j=None):
        f, *state = blocks[name]
        changed = [
            old if change is None else change(f, old) for change, old in zip((x, i, j, None), state, strict=True)
        ]
        f.returns(f.call(blocks[target][0], *changed))

    def choose(name, condition, then, otherwise):
        f, *state = blocks[name]
        f.returns(f.branch(condition(f, *state), [blocks[then][0], *state], [blocks[otherwise][0], *state]))

    def exceeds(limit):
        return lambda f, x, *_: f("Greater", f("SumExt", x, None, False, None), np.float32(limit))

    def following(f, counter):
        return f("ScalarAdd", counter, 1)

    choose("outer", lambda f, x, i, j, n: f("ScalarLt", i, n), "enter", "end")
    jump("enter", "inner", j=lambda *_: 0)
    choose("inner", lambda f, x, i, j, n: f("ScalarLt", j, i), "test", "join")
    choose("test", exceeds(9), "break", "step")
    jump("break", "join", x=lambda f, x: f("Sub", x, np.float32(4)))
    jump("step", "inner", x=lambda f, x: f("Add", x, np.float32(1)), j=following)
    choose("join", lambda f, x, i, j, n: f("ScalarEq", i, 2), "continue", "rest")
    jump("continue", "outer", i=following)
    choose("rest", exceeds(30), "return", "scale")
    jump("scale", "outer", x=lambda f, x: f("Muls", x, 1.5), i=following)
    blocks["return"][0].returns(blocks["return"][0]("Neg", blocks["return"][1]))
    blocks["end"][0].returns(blocks["end"][1])
    return g.call(blocks["outer"][0], x, 0, 0, n)


def counted_loop(g, count, step, *state):
    """Gives the tuple of the state after `step(function, i, *state)` has given the next one `count` times."""
    names = " ".join(f"s{index}" for index in range(len(state)))
    (head, i, n, *at_head), (body, j, m, *in_body), (after, *at_end) = (
        g.model.function(f"{name}{len(g.model.functions)}", parameters)
        for name, parameters in [("head", f"i n {names}"), ("body", f"i n {names}"), ("after", names)]
    )
    head.returns(head.branch(head("ScalarLt", i, n), [body, i, n, *at_head], [after, *at_head]))
    following = step(body, j, *in_body)
    body.returns(body.call(head, body("ScalarAdd", j, 1), m, *following))
    after.returns(after("MakeTuple", *at_end))
    return g.call(head, 0, count, *state)


@case(lambda x, n: 2 * x + n * (n - 1) / 2, [[a, 0], [a, 4]])
def write_in_a_loop(g, x, n):
    z = g("Muls", x, 2)
    done = counted_loop(g, n, lambda f, i, z: [f("InplaceAddExt", z, f("ScalarToTensor", i, FLOAT32), 1, U)], z)
    return g("Load", z, g("UpdateState", U, done))


def sometimes_replaced_source(x, y):
    for _ in range(3):
        x = (np.maximum(x, 0) if x.sum() > 0 else x) + y
    return x


@case(sometimes_replaced_source, SIGNS)
def write_to_what_a_branch_in_a_loop_gives(g, x, y):
    def step(f, i, h, y):
        either = f.branch(is_positive(f, f("Load", h, U)), [computing(g.model, "ReLU"), h], [identity(g.model), h])
        return f("InplaceAddExt", either, y, 1, U), y

    return g("TupleGetItem", counted_loop(g, 3, step, g("TensorMove", x), y), 0)


@case(lambda x, n: (np.tile(x, (2**n, 1)), np.stack([x * i for i in range(n)])), [[a, 1], [a, 3]])
def growing_tensor_and_list(g, x, n):
    def step(f, i, doubled, collected, x):
        return f("Concat", f("MakeTuple", doubled, doubled), 0), f("ListAppend", collected, f("Muls", x, i)), x

    state = counted_loop(g, n, step, x, [], x)
    return g("MakeTuple", g("TupleGetItem", state, 0), g("Stack", g("TupleGetItem", state, 1), axis=0))


@case(lambda x: x.sum(0), [[a], [normal(5, 3)]], [Open([-1, 3])])
def loop_over_rows(g, x):
    rows = g("make_range", g("array_len", x))

    def step(f, i, total, x, rows):
        row = f("MakeTuple", f("TupleGetItem", rows, i))
        return f("Add", total, f("StridedSlice", x, row, row, (1,), 0, 0, 0, 0, 1)), x, rows

    return g("TupleGetItem", counted_loop(g, g("sequence_len", rows), step, g("Zeros", (3,), FLOAT32), x, rows), 0)


@case(lambda x: -x, [[a]], [Open([-1, 3])])
def checked_input(g, x):
    fails, passes = (g.model.function(name)[0] for name in ("fails", "passes"))
    fails.returns(fails("raise", "ValueError", fails("JoinedStr", "too many rows: ", 3), U))
    passes.returns(1)
    return g("Depend", g("Neg", x), g.branch(g("ScalarGt", g("array_len", x), 2), [fails], [passes]))


@case(lambda x: -x, [[a]], [Open([-1, 3])])
def branch_that_shapes_rule_out(g, x):
    is_scalar = g("ScalarEq", g("Rank", x), 0)
    return g.branch(is_scalar, [computing(g.model, "PyExecute"), x], [computing(g.model, "Neg"), x])
