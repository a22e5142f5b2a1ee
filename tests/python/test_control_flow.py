"""If, Loop and Scan, shapes that depend on data, sequences and optionals."""

import fractile
import numpy as np
import pytest
from models import TARGETS, assert_close, value_info
from node_cases import float_source, ints
from onnx import TensorProto, helper
from small_graphs import body, check, check_refused, check_runs, load, model, node

floats = float_source(3)
X = floats(3, 4)
YES, NO = np.array(True), np.array(False)


def branch(condition, output, then_nodes, else_nodes):
    """Each branch gives the first output of its last node."""
    bodies = [body(nodes, "", nodes[-1].output[0]) for nodes in (then_nodes, else_nodes)]
    return node("If", condition, output, then_branch=bodies[0], else_branch=bodies[1])


def check_function(nodes, function, all_feeds, constants=None, **options):
    runs = [(feeds, function(**feeds)) for feeds in all_feeds]
    check_runs(model(nodes, all_feeds[0], " ".join(runs[0][1]), constants, symbolic=True, **options), *runs)


def test_nested_branches_capture_inputs_results_and_weights():
    w = floats(4, 100)
    inner = branch("b", "inner", [node("MatMul", "r w", "p")], [node("Add", "x n", "s")])
    outer = branch("a", "chosen", [node("Neg", "r", "n"), inner], [node("ReduceSum", "x", "t", keepdims=0)])
    nodes = [node("Relu", "x", "r"), outer, node("Abs", "chosen", "y")]

    def expected(x, a, b):
        r = np.maximum(x, 0)
        return {"y": np.abs((r @ w if b else x - r) if a else x.sum())}

    feeds = [{"x": x, "a": a, "b": b} for x in (X, floats(1, 4)) for a in (YES, NO) for b in (YES, NO)]
    check_function(nodes, expected, feeds, {"w": w})


def test_a_branch_that_does_not_fit_fails_only_when_it_is_taken():
    nodes = [branch("a", "y", [node("Identity", "x", "same")], [node("Reshape", "x five", "wrong")])]
    proto = model(nodes, {"x": X, "a": YES}, "y", {"five": ints(5)})
    check_runs(proto, ({"x": X, "a": YES}, {"y": X}))
    check_refused(proto, "make_wrong.*cannot take the shape", {"x": X, "a": NO})


def test_a_branch_on_a_shape():
    nodes = [node("Shape", "x", "rows", end=1), node("Equal", "rows one", "single")]
    nodes += [branch("single", "y", [node("Squeeze", "x zero", "row")], [node("Identity", "x", "same")])]
    constants = {"one": ints(1), "zero": ints(0)}
    check_function(nodes, lambda x: {"y": x[0] if len(x) == 1 else x}, [{"x": X}, {"x": X[:1]}], constants)
    check(nodes, {"x": X[:1]}, {"y": X[0]}, constants)


def test_a_carried_value_grows_and_the_loop_may_not_run():
    steps = [node("Cast", "i", "f", to=TensorProto.FLOAT), node("Mul", "x f", "row")]
    steps += [node("Concat", "rows row", "more", axis=0), node("ReduceSum", "more", "sum", keepdims=0)]
    nodes = [node("Loop", "n - x", "y sums", body=body(steps, "i go rows", "go more sum"))]

    def expected(x, n):
        parts = [x] + [x * i for i in range(n)]
        return {"y": np.vstack(parts), "sums": np.float32([np.sum(parts[: i + 2]) for i in range(n)])}

    check_function(nodes, expected, [{"x": X, "n": np.array(n)} for n in (3, 0, 12, -1)])


def test_a_while_loop_swaps_its_carried_values():
    steps = [node("Add", "a b", "sum"), node("Less", "sum limit", "more")]
    nodes = [node("Loop", "- start one one", "before last all", body=body(steps, "i go a b", "more b sum sum"))]
    feeds = {"limit": np.array(10), "start": YES}
    check_runs(
        model(nodes, feeds, "before last all", {"one": 1}),
        (feeds, {"before": np.array(8), "last": np.array(13), "all": ints(2, 3, 5, 8, 13)}),
        ({**feeds, "start": NO}, {"before": np.array(1), "last": np.array(1), "all": ints()}),
    )


def test_a_branch_in_a_loop_in_a_loop():
    choice = branch("less", "next", [node("Add", "inner x", "up")], [node("Sub", "inner half", "down")])
    inner = body([node("Less", "j two", "less"), choice], "j on inner", "on next")
    outer = body([node("Loop", "i - outer", "result", body=inner)], "i go outer", "go result")
    nodes = [node("Mul", "x factor", "half"), node("Loop", "n - x", "y", body=outer)]
    total = 1 + sum(1 if j < 2 else -0.5 for i in range(5) for j in range(i))
    check(nodes, {"x": X}, {"y": total * X}, {"n": 5, "two": 2, "factor": np.float32(0.5)})


def test_a_scan_output_must_keep_its_shape():
    step = body([node("Range", "zero i one", "part")], "i go", "go part")
    proto = model([node("Loop", "n -", "y", body=step)], {"n": np.array(2)}, "y", {"zero": 0, "one": 1})
    check_refused(proto, "make_y.*iteration 1", {"n": np.array(2)})


def test_scan_follows_its_axes_and_directions():
    steps = [node("Mul", "a b", "p"), node("Add", "state p", "next"), node("Mul", "next gain", "out")]
    axes = {"scan_input_axes": [1, 0], "scan_input_directions": [0, 1]}
    axes |= {"scan_output_axes": [-1], "scan_output_directions": [1]}
    step = body(steps, "state a b", "next out")
    nodes = [node("Scan", "gain x z", "last all", body=step, num_scan_inputs=2, **axes)]

    def expected(gain, x, z):
        states = gain[:, None] + np.cumsum(x * z[::-1].T, 1)
        return {"last": states[:, -1], "all": (states * gain[:, None])[:, ::-1]}

    feeds = [{"gain": floats(3), "x": floats(3, n), "z": floats(n, 3)} for n in (4, 1)]
    check_function(nodes, expected, feeds)
    check_refused(model(nodes, feeds[0], "all", symbolic=True), "lengths", {**feeds[0], "z": floats(5, 3)})


def test_a_scan_inside_a_scan_and_the_batched_scan_of_opset_8():
    x = floats(2, 5, 3)
    add = body([node("Add", "sum item", "next")], "sum item", "next next")
    rows = body([node("Scan", "zero row", "total sums", body=add, num_scan_inputs=1)], "row", "sums")
    nodes = [node("Scan", "x", "y", body=rows, num_scan_inputs=1)]
    check(nodes, {"x": x}, {"y": x.cumsum(1)}, {"zero": np.zeros(3, np.float32)})
    nodes = [node("Scan", "- zero x", "total y", body=add, num_scan_inputs=1)]
    check(nodes, {"x": x}, {"total": x.sum(1), "y": x.cumsum(1)}, {"zero": np.zeros((2, 3), np.float32)}, opset=8)


def test_shapes_that_depend_on_data():
    nodes = [node("Greater", "x zero", "mask"), node("NonZero", "mask", "where"), node("Transpose", "where", "pairs")]
    nodes += [node("GatherND", "x pairs", "kept"), node("Size", "kept", "count"), node("Range", "o count l", "steps")]
    nodes += [node("Cast", "steps", "ramp", to=TensorProto.FLOAT), node("Mul", "kept ramp", "y")]
    nodes += [node("ScatterND", "x pairs ramp", "z")]

    def expected(x):
        ramp, z = np.arange((x > 0).sum(), dtype=np.float32), x.copy()
        z[x > 0] = ramp
        return {"y": x[x > 0] * ramp, "z": z}

    feeds = [{"x": x} for x in (X, -X, -np.abs(X), floats(9, 2))]
    check_function(nodes, expected, feeds, {"zero": np.float32(0), "o": 0, "l": 1})


def test_a_shape_that_is_computed_from_contents_is_not_remembered():
    nodes = [node("ReduceMax", "lengths", "longest"), node("Slice", "x zero longest one", "y")]
    feeds = [{"x": X, "lengths": ints(1, n)} for n in (2, 4, 3)]
    check_function(nodes, lambda x, lengths: {"y": x[:, : lengths.max()]}, feeds, {"zero": ints(0), "one": ints(1)})


def test_a_loop_builds_a_sequence():
    steps = [node("Gather", "x i", "row"), node("SequenceInsert", "rows row zero", "more")]
    nodes = [node("SequenceEmpty", "", "none"), node("Loop", "n - none", "y", body=body(steps, "i go rows", "go more"))]
    nodes += [node("ConcatFromSequence", "y", "z", axis=1, new_axis=1)]
    check(nodes, {"x": X}, {"y": list(X[::-1]), "z": X[::-1].T}, {"n": 3, "zero": 0})


def test_sequences_come_in_and_go_out():
    items = [floats(2), floats(0), floats(5)]
    nodes = [node("SequenceErase", "s i", "rest"), node("SequenceAt", "s i", "item"), node("SequenceLength", "s", "n")]
    nodes += [node("SequenceMap", "rest gain", "y", body=body([node("Mul", "a b", "c")], "a b", "c"))]
    feeds = {"s": items, "i": np.array(-3), "gain": np.array(2, np.float32)}
    check(nodes, feeds, {"y": [2 * x for x in items[1:]], "item": items[0], "n": np.array(3), "s": items})
    check_refused(model(nodes, feeds, "item"), "make_item.*out of range", {**feeds, "i": np.array(3)})


@pytest.mark.parametrize(("split", "cuts"), [(np.array(3), [3]), (ints(1, 0, 3), [1, 1])])
def test_split_to_sequence(split, cuts):
    nodes = [node("SplitToSequence", "x split", "y", axis=1), node("SequenceAt", "y last", "z")]
    parts = np.split(X, cuts, 1)
    check(nodes, {"x": X, "split": split}, {"y": parts, "z": parts[-1]}, {"last": -1})
    check(nodes, {"x": X}, {"y": parts, "z": parts[-1]}, {"last": -1, "split": split})


def model_with_optional(nodes, outputs):
    proto = model(nodes, {"x": X}, outputs)
    proto.graph.input.append(helper.make_value_info("bias", helper.make_optional_type_proto(value_info("", X).type)))
    return proto


def test_an_optional_input_may_be_absent():
    present = [node("OptionalGetElement", "bias", "b"), node("Add", "x b", "sum")]
    nodes = [node("OptionalHasElement", "bias", "has"), branch("has", "y", present, [node("Neg", "x", "n")])]
    absent = {"y": -X, "bias": None}
    runs = [({"x": X, "bias": X}, {"y": 2 * X, "bias": X}), ({"x": X, "bias": None}, absent), ({"x": X}, absent)]
    check_runs(model_with_optional(nodes, "y bias"), *runs)
    check_refused(model_with_optional(present, "sum"), "make_b.*no element", {"x": X})


def test_a_branch_gives_an_optional():
    nodes = [
        branch("a", "y", [node("Optional", "x", "some")], [node("Optional", "", "none", type=value_info("", X).type)])
    ]
    check_function(nodes, lambda x, a: {"y": x if a else None}, [{"x": X, "a": YES}, {"x": X, "a": NO}])


@pytest.mark.parametrize("target", TARGETS)
def test_a_session_outlives_an_error_in_a_loop(target):
    step = body([node("Gather", "x i", "row")], "i go", "go row")
    session = load(model([node("Loop", "n -", "y", body=step)], {"x": X, "n": np.array(0)}, "y"), target=target)
    with pytest.raises(fractile.Error, match=r"make_row.*index 3 is out of range"):
        session.run({"x": X, "n": np.array(4)})
    assert_close(session.run({"x": X, "n": np.array(3)})["y"], X)
