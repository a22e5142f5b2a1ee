"""The operators of ai.onnx.ml, against ONNX Runtime. `./dev bench ml` checks models from the real converters."""

import dataclasses
import itertools

import fractile
import numpy as np
import pytest
from models import assert_close, check, model, node, normal, run_onnxruntime
from node_cases import Case, fixed, ints
from onnx import TensorProto, helper, numpy_helper
from test_string_ops import strings, words

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
# Inputs and thresholds are drawn from these, so that they are often equal.
LEVELS = [-np.inf, -2, -1, -1e-40, -0.0, 0, 1e-40, 0.5, 1, 2, 3, np.inf]
X = normal(11, 4)


class MlCase(Case):
    def __init__(self, op, inputs, outputs=1, ml_opset=3, **attributes):
        super().__init__(f"ai.onnx.ml.{op}", inputs, outputs, **attributes)
        self.ml_opset = ml_opset

    def __str__(self):
        return "-".join([self.op, *(value for value in self.attributes.values() if isinstance(value, str))])

    def model(self, **form):
        return super().model(**form, ml_opset=self.ml_opset)

    def changed(self, **attributes):
        name = self.op.rpartition(".")[2]
        return MlCase(name, self.inputs, self.outputs, self.ml_opset, **self.attributes | attributes)


def floats(*shape, seed=0):
    return normal(*shape, seed=seed).ravel().tolist()


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


def rows(count, dtype=np.float32):
    return np.random.default_rng(count).choice([*LEVELS, np.nan], (count, 5)).astype(dtype)


@dataclasses.dataclass
class Grower:
    """Random trees in the attributes of opsets 1 and 3."""

    prefix: str
    votes_of: object  # Gives the targets that a leaf of a tree votes for.
    modes: tuple = tuple(MODES)
    depth: int = 5
    least_weight: float = -1

    def grow(self, count):
        self.random = np.random.default_rng([count, self.depth])
        self.nodes, self.votes = [], []
        for tree in range(count):
            self.add(tree, itertools.count(), 0)
        names = "treeids nodeids featureids modes values missing_value_tracks_true truenodeids falsenodeids"
        columns = [f"nodes_{name}" for name in names.split()]
        columns += [f"{self.prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
        lists = [*zip(*self.nodes, strict=True), *zip(*self.votes, strict=True)]
        return dict(zip(columns, map(list, lists), strict=True))

    def add(self, tree, numbers, level):
        number, pick = next(numbers), self.random.integers
        self.nodes.append(entry := [tree, number, 0, "LEAF", 0.0, 0, 0, 0])
        if level == self.depth or self.random.random() < (0.1 if level < 4 else 0.4):
            self.votes += [[tree, number, i, self.random.uniform(self.least_weight, 1)] for i in self.votes_of(tree)]
        else:
            entry[2:6] = (
                int(pick(5)),
                self.modes[pick(len(self.modes))],
                float(self.random.choice(LEVELS)),
                int(pick(2)),
            )
            entry[6:] = self.add(tree, numbers, level + 1), self.add(tree, numbers, level + 1)
        return number


def regressor(x, count=11, targets=1, votes_of=lambda tree: [0], depth=5, **attributes):
    trees = Grower("target", votes_of, depth=depth).grow(count)
    return MlCase("TreeEnsembleRegressor", [x], n_targets=targets, **trees, **attributes)


def classifier(labels, votes_of, least_weight=-1, count=6, **attributes):
    trees = Grower("class", votes_of, least_weight=least_weight).grow(count)
    kind = "strings" if isinstance(labels[0], str) else "int64s"
    return MlCase("TreeEnsembleClassifier", [rows(21)], 2, **{f"classlabels_{kind}": labels}, **trees, **attributes)


def in_doubles(case):
    """Its thresholds are nudged to what no float32 holds."""
    lists = {name: case.attributes.pop(name) for name in ("nodes_values", "target_weights")}
    return case.changed(**{f"{name}_as_tensor": tensor(np.array(each) + 1e-12, float) for name, each in lists.items()})


def chain_of_categories():
    """As converters write the test of whether feature 0 is one of 1, 3 and 2: each has a copy of one leaf."""
    return MlCase(
        "TreeEnsembleRegressor",
        [rows(64)],
        n_targets=1,
        nodes_treeids=[0] * 9,
        nodes_nodeids=list(range(9)),
        nodes_featureids=[0] * 9,
        nodes_modes=["BRANCH_EQ", "LEAF"] * 4 + ["LEAF"],
        nodes_values=[1.0, 0, 3, 0, 2, 0, -1, 0, 0],
        nodes_missing_value_tracks_true=[1, 0] * 4 + [0],
        nodes_truenodeids=[1, 0, 3, 0, 5, 0, 7, 0, 0],
        nodes_falsenodeids=[2, 0, 4, 0, 6, 0, 8, 0, 0],
        target_treeids=[0] * 5,
        target_nodeids=[1, 3, 5, 7, 8],
        target_ids=[0] * 5,
        target_weights=[4.0, 4, 4, 5, 6],
    )


def opset_5_trees(dtype, aggregate=1):
    return MlCase(
        "TreeEnsemble",
        [rows(40, dtype).round()],  # ONNX Runtime truncates a fraction before it looks for it in a set.
        ml_opset=5,
        n_targets=2,
        aggregate_function=aggregate,
        tree_roots=[0, 3],
        nodes_featureids=[0, 1, 2, 3],
        nodes_modes=tensor([6, 1, 6, 2], np.uint8),
        nodes_splits=tensor([0, 0.5, 0, 1], dtype),
        membership_values=tensor([3, 0, -2, np.nan, 1, np.nan], dtype),
        nodes_missing_value_tracks_true=[1, 0, 0, 1],
        nodes_truenodeids=[1, 0, 2, 4],
        nodes_trueleafs=[0, 1, 1, 1],
        nodes_falsenodeids=[2, 1, 3, 5],
        nodes_falseleafs=[0, 1, 1, 1],
        leaf_targetids=[0, 1, 0, 1, 1, 1],
        leaf_weights=tensor([1, 2, -4, 8, 16, -32], dtype),
    )


def linear_classifier(count, **attributes):
    return MlCase("LinearClassifier", [X], 2, coefficients=floats(count, 4), intercepts=floats(count), **attributes)


def machine(kernel, count):
    return {"kernel_type": kernel, "kernel_params": [0.2, 0.5, 3], "support_vectors": floats(count, 4, seed=1)}


def svm_classifier(kernel, counts, has_probabilities=False, **attributes):
    pairs = len(counts) * (len(counts) - 1) // 2
    if has_probabilities:
        attributes |= {"prob_a": floats(pairs, seed=2), "prob_b": floats(pairs, seed=3)}
    attributes |= {
        "coefficients": floats(len(counts) - 1, sum(counts)),
        "rho": floats(pairs),
        "vectors_per_class": counts,
    }
    return MlCase(
        "SVMClassifier",
        [X],
        2,
        classlabels_ints=[7, 3, 9, 1][: len(counts)],
        **machine(kernel, sum(counts)),
        **attributes,
    )


def svm_regressor(kernel, x=X, **attributes):
    return MlCase(
        "SVMRegressor", [x], n_supports=83, coefficients=floats(83), rho=[0.3], **machine(kernel, 83) | attributes
    )


TREES = [
    *(regressor(rows(count)) for count in (1, 7, 8, 9, 300)),
    regressor(rows(45), depth=18),
    in_doubles(regressor(rows(30, np.float64), depth=12)),
    regressor(rows(30, np.float64)),
    regressor(rows(19), targets=3, votes_of=lambda tree: [tree % 3], base_values=[1.0, 2, 3], post_transform="SOFTMAX"),
    *(
        regressor(rows(19), 4, 3, lambda tree: [0, 2], aggregate_function=how, base_values=[1.0, 0, 3])
        for how in ("SUM", "AVERAGE", "MIN", "MAX")
    ),
    regressor(rows(19), votes_of=lambda tree: [0, 0, 0]),  # As skl2onnx writes for decision_leaf.
    regressor(rows(19), targets=2, votes_of=lambda tree: [0, 1, 0]),
    chain_of_categories(),
    *(classifier([4, 2, 9], lambda tree: range(3), post_transform=transform) for transform in TRANSFORMS),
    classifier(["c", "a", "b"], lambda tree: [tree % 3], base_values=[0.1, 0.2, 0.3]),
    classifier(["no", "yes"], lambda tree: [0], least_weight=0, count=1),
    classifier([5, 7], lambda tree: [0], least_weight=0, count=1, base_values=[0.1, 0]),
    classifier([5, 7], lambda tree: [0], base_values=[0.1], post_transform="LOGISTIC"),
    classifier([5, 7], lambda tree: [0]),
    classifier([5, 7], lambda tree: [1]),
    *(opset_5_trees(np.float32, aggregate) for aggregate in range(4)),
    opset_5_trees(np.float64),
]
MODELS = [
    *(linear_classifier(3, classlabels_strings=["x", "y", "z"], post_transform=each) for each in TRANSFORMS),
    *(linear_classifier(1, classlabels_ints=[5, 7], post_transform=each) for each in ("NONE", "LOGISTIC")),
    linear_classifier(61, classlabels_ints=list(range(61)), post_transform="SOFTMAX"),
    linear_classifier(2, classlabels_ints=[5, 7]).with_inputs(lambda x: (3 * x).astype(np.int64)),
    MlCase("LinearRegressor", [X[0]], coefficients=floats(4), intercepts=[0.5]),
    MlCase("LinearRegressor", [X], coefficients=floats(2, 4), intercepts=floats(2), targets=2),
    MlCase("LinearRegressor", [X / 20], coefficients=floats(4), intercepts=[0.5], post_transform="PROBIT"),
    *(svm_classifier(kernel, [9, 30, 5]) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    svm_classifier("RBF", [3, 4]),
    svm_classifier("RBF", [3, 4], post_transform="LOGISTIC"),
    svm_classifier("RBF", [3, 4], True),
    svm_classifier("LINEAR", [3, 4, 1, 6], True),
    *(svm_regressor(kernel) for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")),
    svm_regressor("RBF", one_class=1),
    svm_regressor("RBF", X + 1e4, support_vectors=(normal(83, 4) + 1e4).ravel().tolist()),
    MlCase("SVMRegressor", [X], n_supports=0, coefficients=floats(4), rho=[0.3], kernel_params=[0.0, 0, 0]),
]
FEATURES = [
    MlCase("Scaler", [X], offset=floats(4), scale=floats(4, seed=1)),
    MlCase("Scaler", [X.astype(np.float64) + 1e9], offset=[1e9], scale=[2.0]),
    MlCase("Scaler", [ints(1, 2)], offset=[0.5], scale=[2.0]),
    MlCase("Imputer", [rows(9)], imputed_value_floats=floats(5), replaced_value_float=np.nan),
    MlCase("Imputer", [rows(9)], imputed_value_floats=[7.0], replaced_value_float=1.0),
    MlCase("Imputer", [ints(1, -1, 3)[None]], imputed_value_int64s=[4, 5, 6], replaced_value_int64=-1),
    MlCase("Binarizer", [X], threshold=0.25),
    *(MlCase("Normalizer", [normal(3, 9) * [[1], [0], [1]]], norm=norm) for norm in ("MAX", "L1", "L2")),
    MlCase("ArrayFeatureExtractor", [X, fixed(ints(3, 0))]),
    MlCase("ArrayFeatureExtractor", [normal(700, 5), fixed(ints(3, 0, 3))]),
    MlCase("ArrayFeatureExtractor", [fixed(words(5)), ints(3, 0, 4)[:, None]]),
    MlCase("FeatureVectorizer", [X, normal(11, 2), normal(11, 3)], inputdimensions=[4, 3, 1]),
    MlCase("OneHotEncoder", [words(6, 2)], cats_strings=["b", "", "Zoë"]),
    MlCase("OneHotEncoder", [np.array([1.5, np.nan, -0.5, 7], np.float32)], cats_int64s=[1, 0]),
    MlCase("CategoryMapper", [words(9)], cats_strings=["a", "b"], cats_int64s=[5, 6], default_int64=-3),
    MlCase("CategoryMapper", [ints(6, 1)], cats_strings=["a", "b"], cats_int64s=[5, 6], default_string="?"),
    MlCase("LabelEncoder", [words(9)], ml_opset=1, classes_strings=["a", "b"]),
    MlCase("LabelEncoder", [ints(1, 2)], ml_opset=1, classes_strings=["a", "b"]),
    MlCase("LabelEncoder", [words(9)], keys_strings=["a", "b"], values_strings=["é", ""], default_string="?"),
    MlCase(
        "LabelEncoder", [rows(6)], ml_opset=4, keys_floats=[np.nan, 0, 0.5], values_int64s=[1, 2, 3], default_int64=9
    ),
    MlCase("LabelEncoder", [np.arange(-99, 99)], keys_int64s=list(range(0, 300, 3)), values_floats=floats(100)),
    MlCase("ZipMap", [X], classlabels_strings=["d", "é", "a", "c"]),
    MlCase("ZipMap", [X[0]], classlabels_int64s=[3, -1, 3, 0]),
]
CASES = TREES + MODELS + FEATURES


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case):
    expected = run_onnxruntime(case.model(open_ranks=True), case.feeds())
    for form in ({}, {"symbolic": True}, {"open_ranks": True}):
        check(case.model(**form), case.feeds(), expected)


@pytest.mark.parametrize("case", [regressor(rows(1003), count=40), svm_regressor("RBF", normal(3001, 4))], ids=str)
def test_threads_and_empty_batches(case):
    check(case.model(), case.feeds(), threads=3)
    assert fractile.Session(case.model(symbolic=True)).run({"x0": case.inputs[0][:0]})["y0"].shape == (0, 1)


def test_a_large_forest_gets_its_kernel_even_at_one_row():
    steps = fractile.Session(regressor(rows(1), count=100, depth=18).model()).explain("json")["nodes"]
    assert [step["kernel"] for step in steps] == ["forest"]


def test_a_product_of_open_depth_gets_its_kernel():
    """The variance of a Gaussian process multiplies what a Scan gives, whose extents only a run knows."""
    nodes = [node("MatMul", "x w", "y")]
    serialised = model(nodes, {"x": (np.float32, ["rows", "points"])}, "y", {"w": normal(300, 300)})
    assert [step["kernel"][:4] for step in fractile.Session(serialised).explain("json")["nodes"]] == ["gemm"]


def test_two_forests_on_one_input_stay_apart():
    first = regressor(rows(9)).attributes
    second = first | {"target_weights": first["target_weights"][::-1]}
    nodes = [
        node("ai.onnx.ml.TreeEnsembleRegressor", "x", name, **each) for name, each in (("a", first), ("b", second))
    ]
    check(model(nodes, {"x": rows(9)}, "a b"), {"x": rows(9)})


def test_two_classes_with_scores_of_their_own_give_the_higher():
    """ONNX Runtime gives 0 or 1 here, whatever the labels."""
    case = classifier([5, 7], lambda tree: range(2))
    got = fractile.Session(case.model()).run(case.feeds())
    assert_close(got["y0"], ints(5, 7)[got["y1"].argmax(1)])
    assert set(got["y0"]) == {5, 7}


def map_model(op, key, value, **attributes):
    declared = helper.make_value_info("x", helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, [])))
    return model([node(f"ai.onnx.ml.{op}", "x", "y", **attributes)], {"x": declared}, "y")


STRING, INT64, FLOAT = TensorProto.STRING, TensorProto.INT64, TensorProto.FLOAT
MAPS = [
    (map_model("DictVectorizer", STRING, FLOAT, string_vocabulary=["é", "b", "a"]), {"a": 1.5, "c": 2.0, "é": 3.0}),
    (map_model("CastMap", INT64, FLOAT), {9: 1.5, 2: 2.5}),
    (map_model("CastMap", INT64, FLOAT, cast_to="TO_STRING", map_form="SPARSE", max_map=4), {9: 1.5, 2: 2.5}),
]


@pytest.mark.parametrize(("serialised", "entries"), MAPS, ids=range(len(MAPS)))
def test_maps_as_inputs(serialised, entries):
    check(serialised, {"x": entries})


def test_maps_of_strings_and_integers():
    """ONNX Runtime cannot be given these from Python."""
    serialised = map_model("DictVectorizer", STRING, INT64, string_vocabulary=["b", "a"])
    check(serialised, {"x": {"a": 2**60 + 1}}, {"y": ints([0, 2**60 + 1])})
    serialised = map_model("DictVectorizer", INT64, STRING, int64_vocabulary=[4, 2, 0])
    check(serialised, {"x": {2: "two", 9: "nine"}}, {"y": strings(["", "two", ""])})
    serialised = map_model("CastMap", INT64, STRING, cast_to="TO_INT64", map_form="SPARSE", max_map=3)
    check(serialised, {"x": {0: "12", 2: "-4"}}, {"y": ints([12, 0, -4])})


CHAIN = chain_of_categories()
BROKEN = [
    (CHAIN.changed(nodes_falsenodeids=[2, 0, 4, 0, 0, 0, 8, 0, 0]), "tree 0 has a cycle"),
    (CHAIN.changed(nodes_truenodeids=[0, 0, 3, 0, 5, 0, 7, 0, 0]), "tree 0 has a cycle"),
    (
        CHAIN.changed(nodes_truenodeids=[1, 0, 99, 0, 5, 0, 7, 0, 0]),
        '"nodes_truenodeids" holds 99, which is out of range',
    ),
    (CHAIN.changed(nodes_featureids=[5] * 9), "reads feature 5, which is out of range"),
    (CHAIN.changed(nodes_featureids=[-1] * 9), '"nodes_featureids" holds -1'),
    (CHAIN.changed(nodes_nodeids=[0] * 9), "two nodes numbered 0"),
    (CHAIN.changed(nodes_values=[1.0]), '"nodes_values" has 1 entries, but needs 9'),
    (CHAIN.changed(target_ids=[0, 0, 1, 0, 0]), '"target_ids" holds 1, which is out of range'),
    (CHAIN.changed(target_nodeids=[1, 3, 5, 7, 9]), '"target_nodeids" holds 9'),
    (opset_5_trees(np.float32).changed(nodes_trueleafs=[0, 0, 1, 1]), "tree 0 has a cycle"),
    (opset_5_trees(np.float32).changed(nodes_falsenodeids=[2, 1, 3, 6]), '"nodes_falsenodeids" holds 6'),
    (opset_5_trees(np.float32).changed(tree_roots=[4]), '"tree_roots" holds 4'),
    (svm_classifier("RBF", [3, 4]).changed(vectors_per_class=[3, 5]), '"coefficients" has 7 entries, but needs 8'),
    (MlCase("ArrayFeatureExtractor", [X, ints(4)]), "out of range"),
    (
        MlCase("OneHotEncoder", [strings("a", "zz")], cats_strings=["a"], zeros=0),
        'element 1 is the unknown category "zz"',
    ),
    (MlCase("LabelEncoder", [ints(1)], keys_strings=["a"], values_int64s=[1]), "looks up int64 among strings"),
    (MlCase("ZipMap", [X], classlabels_int64s=[1, 2]), "rows of 2 scores"),
    (MlCase("ZipMap", [X[:, :1]], classlabels_strings=[b"\xff"]), "not valid UTF-8"),
]


@pytest.mark.parametrize(("case", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_refusals_name_the_node_and_the_cause(case, message):
    for form in ({}, {"symbolic": True}):
        with pytest.raises(fractile.Error, match=f'node "layer".*{message}'):
            fractile.Session(case.model(**form)).run(case.feeds())
