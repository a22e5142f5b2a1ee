"""Element-wise and reducing operators, Einsum, Det and the losses, in the forms that the ONNX suite leaves out."""

import itertools

import ml_dtypes
import numpy as np
import onnx
import pytest
from node_cases import Case, fixed, float_source, ints

floats = float_source(seed=4)
generator = np.random.default_rng(4)

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
DTYPES = [np.float16, np.float32, np.float64, *INTEGERS, np.bool_]
UNARY = [
    "Abs",
    "Neg",
    "Sign",
    "Ceil",
    "Floor",
    "Round",
    "Reciprocal",
    "Sqrt",
    "Exp",
    "Log",
    "Erf",
    "Sin",
    "Cos",
    "Tan",
    "Asin",
    "Acos",
    "Atan",
    "Sinh",
    "Cosh",
    "Tanh",
    "Asinh",
    "Atanh",
    "Relu",
    "LeakyRelu",
    "ThresholdedRelu",
    "Elu",
    "Celu",
    "Selu",
    "Shrink",
    "Sigmoid",
    "HardSigmoid",
    "HardSwish",
    "Softplus",
    "Softsign",
    "Mish",
    "Gelu",
]
BINARY = [
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Pow",
    "Min",
    "Max",
    "Sum",
    "Mean",
    "PRelu",
    "Less",
    "Greater",
    "LessOrEqual",
    "GreaterOrEqual",
]
REDUCTIONS = [
    f"Reduce{name}" for name in ["Sum", "Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2", "LogSum", "LogSumExp"]
]


def versions(op):
    """Each opset from 7 to 21 in which the operator changed."""
    history = [schema.since_version for schema in onnx.defs.get_all_schemas_with_history() if schema.name == op]
    return sorted({max(version, 7) for version in history if version <= 21})


def fractions(*shape):
    return generator.uniform(0.1, 0.9, shape).astype(np.float32)


def integers(dtype, *shape):
    return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("op", UNARY)
def test_unary(op):
    x = fractions(3, 37) if op in ("Sqrt", "Log") else fractions(3, 37) * np.sign(floats(3, 37))
    for opset in versions(op):
        Case(op, [x], opset=opset).check()
    for shape in [(), (0, 3)]:
        Case(op, [fractions(*shape)], opset=21).check()
    for dtype in (np.float16, np.float64):
        Case(op, [x], opset=21).check_in(dtype)


@pytest.mark.parametrize("op", BINARY)
def test_binary(op):
    for opset in versions(op):
        Case(op, [fractions(2, 5), floats(2, 5)], opset=opset).check()
    for a, b in [((), ()), ((4, 3), ()), ((2, 0, 3), (3,)), ((2, 3, 300), (3, 1))]:
        Case(op, [fractions(*a), np.asarray(floats(*b))], opset=21).check()
    for dtype in (np.float16, np.float64):
        Case(op, [fractions(2, 5), floats(5)], opset=21).check_in(dtype)


def truncating_divide(a, b):
    return (a - np.fmod(a, b)) // b


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize(
    ("op", "function"),
    [
        *zip(
            ["Add", "Sub", "Mul", "Div", "Mod"],
            [np.add, np.subtract, np.multiply, truncating_divide, np.mod],
            strict=True,
        ),
        *zip(["Min", "Max", "Less", "BitwiseXor"], [np.minimum, np.maximum, np.less, np.bitwise_xor], strict=True),
    ],
)
def test_integers_are_exact_and_wrap(op, function, dtype):
    a, b = integers(dtype, 3, 40), (integers(dtype, 40) >> 3) | 3
    for (actual,) in Case(op, [a, b]).results():
        np.testing.assert_array_equal(actual, function(a, b), strict=True)


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integer_division_never_traps(op):
    least = np.iinfo(np.int64).min
    Case(op, [ints(5, least), ints(0, -1)]).check([ints(0, least if op == "Div" else 0)])


@pytest.mark.parametrize("source", DTYPES)
def test_cast_between_all_types(source):
    x = (fractions(70) * 120).astype(source)
    for to in [*DTYPES, ml_dtypes.bfloat16]:
        Case("Cast", [x], to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(to))).check([x.astype(to)], max_error=0)


def reduction(op, opset, x, axes, **attributes):
    if axes is None:
        return Case(op, [x], opset=opset, **attributes)
    if opset < (13 if op == "ReduceSum" else 18):
        return Case(op, [x], opset=opset, axes=axes, **attributes)
    return Case(op, [x, ints(*axes)], opset=opset, **attributes)


@pytest.mark.parametrize("op", REDUCTIONS)
def test_reduction(op):
    x = fractions(2, 3, 4) + 0.5
    for opset, axes, keepdims in itertools.product(versions(op), [None, [1], [0, 2]], [0, 1]):
        reduction(op, opset, x, axes, keepdims=keepdims).check()
    reduction(op, 18, fractions(), None).check()
    reduction(op, 18, fractions(0, 3), [1]).check()
    for dtype in (np.float16, np.float64):
        reduction(op, 18, x, [-1]).check_in(dtype)
    if "Log" not in op:
        reduction(op, 18, (floats(3, 4) * 9).astype(np.int32), [1]).check()


EQUATIONS = {
    "ij,jk->ik": [(3, 4), (4, 5)],
    "ij,jk": [(3, 0), (0, 5)],
    "ij,kj->ki": [(0, 4), (5, 4)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "bqnc,bnchw->bqnhw": [(2, 3, 4, 5), (2, 4, 5, 2, 3)],
    "abcd,dcef->afbe": [(2, 3, 4, 5), (5, 4, 2, 3)],
    "i,i": [(7,), (7,)],
    "i,j->ji": [(3,), (4,)],
    "ij,j->i": [(3, 4), (4,)],
    "ij,ij->ij": [(3, 4), (1, 4)],
    ",i->": [(), (4,)],
    "": [()],
    "ii": [(4, 4)],
    "iji->ji": [(3, 2, 3)],
    "iii,ij->j": [(3, 3, 3), (3, 2)],
    "ijji->i": [(2, 3, 3, 2)],
    "aB": [(2, 3)],
    "...ij,...jk->...ik": [(2, 1, 3, 4), (5, 4, 2)],
    "i...,...i": [(3, 2, 4), (2, 4, 3)],
    "a b, bc, cd, da ->": [(2, 3), (3, 4), (4, 5), (5, 2)],
    "bi,oij,bj->bo": [(2, 3), (4, 3, 5), (2, 5)],
    "ij,kl->ik": [(2, 3), (4, 5)],
}


@pytest.mark.parametrize("equation", EQUATIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_einsum(equation, dtype):
    operands = [np.asarray(floats(*shape) * 4).astype(dtype) for shape in EQUATIONS[equation]]
    Case("Einsum", operands, equation=equation).check([np.asarray(np.einsum(equation, *operands))])


@pytest.mark.parametrize("shapes", [[(3, 1), (4, 5)], [(3, 4), (1, 5)]])
def test_einsum_broadcasts_a_summed_axis(shapes):
    a, b = (fixed(floats(*shape)) for shape in shapes)
    Case("Einsum", [a, b], equation="ij,jk").check([np.asarray(np.einsum("ij,jk", a, b))])


@pytest.mark.parametrize(
    "x",
    [floats(2, 3, 6, 6), floats(0, 2, 2), floats(2, 0, 0), np.float32([[0, 1], [1, 0]]), np.float32([[0, 1], [0, 2]])],
)
def test_determinant(x):
    Case("Det", [x]).check([np.asarray(np.linalg.det(x))])


TOKENS = floats(2, 5, 16) * 3


@pytest.mark.parametrize(
    "case",
    [
        Case("com.microsoft.Gelu", [TOKENS]),
        Case("com.microsoft.BiasGelu", [TOKENS, fixed(floats(16))]),
        Case("com.microsoft.FastGelu", [TOKENS]),
        Case("com.microsoft.FastGelu", [TOKENS, fixed(floats(16))]),
        Case("com.microsoft.QuickGelu", [TOKENS]),
        Case("com.microsoft.QuickGelu", [TOKENS], alpha=1.0),
        Case("com.microsoft.ScaledSiLU", [TOKENS]),
        Case("com.microsoft.ScaledSiLU", [TOKENS], alpha=0.3),
        Case("com.microsoft.ScaledSiLU", [TOKENS, fractions()], alpha=2.0),
        Case("Clip", [TOKENS], opset=7, min=-1.0),
        Case("Clip", [TOKENS], opset=10, min=-1.0, max=2.0),
        Case("Clip", [TOKENS, None, fractions()], opset=11),
        Case("Mean", [TOKENS, floats(16), floats(5, 1)], opset=8),
        Case("ArgMax", [TOKENS], opset=7, axis=2, keepdims=0),
        Case("SoftmaxCrossEntropyLoss", [floats(3, 4), ints(0, 3, -100)], outputs=2, opset=12, ignore_index=-100),
    ],
    ids=str,
)
def test_matches_onnxruntime(case):
    case.check()
    case.check_in(np.float16)


def n_grams(x, **attributes):
    pool = {"pool_int64s": [1, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2, 1, 1, 1], "ngram_counts": [0, 2, 8]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    return Case("TfIdfVectorizer", [x], **{"mode": "TF", "ngram_indexes": range(7)} | pool | lengths | attributes)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("least", [1, 2, 3])
def test_n_grams(mode, least):
    n_grams(generator.integers(0, 3, (4, 30)), mode=mode, min_gram_length=least, weights=fractions(7).tolist()).check()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("Add", [floats(2, 3), floats(4)]), "do not broadcast"),
        (Case("Add", [floats(2), ints(1, 2)]), "must be float32"),
        (Case("Sqrt", [ints(4)]), "must hold floats"),
        (Case("Relu", [floats(2)], alpha=1.0), "alpha"),
        (Case("Gelu", [floats(2)], approximate="sigmoid"), "approximate"),
        (Case("Cast", [floats(2)], to=99), "99"),
        (Case("ReduceSum", [floats(2, 3), ints(2)]), "out of range"),
        (Case("ArgMax", [floats(2, 0)], axis=1), "no elements"),
        (Case("Einsum", [floats(2, 3)], equation="ij,jk"), "one term for each"),
        (Case("Einsum", [floats(2, 3)], equation="ijk"), "does not fit"),
        (Case("Einsum", [floats(2, 3)], equation="i.j"), "not a term"),
        (Case("Einsum", [floats(2, 3)], equation="ij->ik"), "in no input"),
        (Case("Einsum", [floats(2, 3)], equation="ij->ii"), "repeated"),
        (Case("Einsum", [floats(2, 3)], equation="ii"), "differ|cannot take the shape"),
        (Case("Einsum", [floats(2, 3), floats(4, 2)], equation="ij,jk"), "differ"),
        (Case("Det", [floats(2, 3)]), "square"),
        (Case("NegativeLogLikelihoodLoss", [floats(2, 3), ints(0, 3)]), "label 3 is out of range"),
        (Case("NegativeLogLikelihoodLoss", [floats(2, 3), ints(0)]), "must have shape"),
        (n_grams(ints(1), ngram_counts=[0, 99]), "ngram_counts"),
        (n_grams(ints(1), ngram_indexes=[0, 1]), "has no index"),
    ],
    ids=str,
)
def test_refuses(case, message):
    case.check_refused(message)
