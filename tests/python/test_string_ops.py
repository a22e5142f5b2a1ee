"""Operators on strings, against ONNX Runtime or else NumPy."""

import fractile
import numpy as np
import pytest
from models import check, graph, model, node, normal, run_onnxruntime
from node_cases import Case, fixed, ints
from onnx import TensorProto


def strings(*values):
    return np.array(values, object)


def words(*shape, seed=0):
    pool = ["", "a", "b", "Zoë", "a\0b", "日本語", "a rather long string, of more than thirty-two bytes"]
    return np.array(pool, object)[np.random.default_rng(seed).integers(len(pool), size=shape), ...]


TEXT = strings("The quick, brown fox_1", "", "  naïve café; ÉTÉ über-straße ", "a bb ccc,dd;e", "日本語 text")
MASK = np.array([True, False, True])
STRING = TensorProto.STRING


def tokenizer(x=TEXT, mark=0, mincharnum=1, **how):
    return Case("com.microsoft.Tokenizer", [x], mark=mark, mincharnum=mincharnum, pad_value="#", **how)


def normalizer(x, **attributes):
    return Case("StringNormalizer", [x], locale="C.UTF-8", **attributes)


def tf_idf(x, mode, least, skip):
    pool = ["a", "b", "Zoë", "a", "b", "b", "a", "", "a", "a", "b", "a"]
    grams = {"pool_strings": pool, "ngram_counts": [0, 3, 9], "ngram_indexes": [6, 1, 2, 3, 4, 5, 0]}
    lengths = {"min_gram_length": least, "max_gram_length": 3, "max_skip_count": skip}
    return Case("TfIdfVectorizer", [x], mode=mode, weights=[0.5, 1, 2, 3, 4, 5, 6.0], **grams, **lengths)


MOVEMENT = [
    Case("Concat", [words(2, 3), fixed(words(2, 200, seed=1))], axis=1),
    Case("Gather", [fixed(words(300)), ints(0, 299, -2)]),
    Case("Gather", [words(4, 3), ints(2, 0)], axis=1),
    Case("GatherElements", [words(3, 2), ints(1, 0, 2, 2).reshape(2, 2)]),
    Case("GatherND", [words(3, 2), ints(1, 0, 2, 1).reshape(2, 2)]),
    Case("ScatterElements", [words(3, 2), ints(1, 0).reshape(1, 2), words(1, 2, seed=3)]),
    Case("ScatterND", [words(3, 2), ints(1).reshape(1, 1), words(1, 2, seed=3)]),
    Case("Transpose", [words(9, 17, 2)], perm=[1, 2, 0]),
    Case("Slice", [words(5, 4), ints(4), ints(0), ints(0), ints(-2)]),
    Case("Split", [words(5, 4), fixed(ints(2, 3))], 2),
    Case("Expand", [words(3, 1), ints(2, 3, 4)]),
    Case("Tile", [words(2, 2), ints(2, 3)]),
    Case("Reshape", [words(2, 3), ints(-1)]),
    Case("Shape", [words(2, 3)]),
    Case("Where", [MASK, words(2, 3), fixed(words(seed=2))]),
    Case("Compress", [words(2, 3), MASK], axis=1),
    Case("Unique", [words(20)], 4),
    Case("ReverseSequence", [words(3, 2), ints(3, 2)]),
    Case("OneHot", [ints(0, 2), fixed(np.array(3)), strings("off", "on")]),
]
COMPUTING = [
    Case("Equal", [words(4, 3), fixed(words(3, seed=1))]),
    Case("StringConcat", [words(4, 1), words(3, seed=1)]),
    Case("RegexFullMatch", [TEXT], pattern=r".*\p{L}\s*"),
    Case("StringSplit", [TEXT], 2),
    Case("StringSplit", [TEXT], 2, maxsplit=1),
    Case("StringSplit", [strings("a, b, ", "", ", ", "c").reshape(2, 2)], 2, delimiter=", "),
    Case("Cast", [np.array([1 / 3, -0.0, 1e20, 5, np.inf, -np.inf, np.nan], np.float32)], to=STRING),
    Case("Cast", [ints(-(2**63), 0, 2**63 - 1)], to=STRING),
    Case("Cast", [MASK], to=STRING),
    Case("Cast", [strings("3.25", " 1e-3", "+7", "-INF", "+Inf", "NaN")], to=TensorProto.FLOAT),
    Case("Cast", [strings("9007199254740993", "-12", "100.5")], to=TensorProto.INT64),
    Case("CastLike", [ints(4, 5), words(1)]),
    normalizer(TEXT, case_change_action="LOWER"),
    normalizer(TEXT, case_change_action="UPPER"),
    normalizer(strings("Été", "the", "THE", "")[None], stopwords=["éTÉ", "The"], case_change_action="UPPER"),
    normalizer(strings("the", "THE"), stopwords=["the"], is_case_sensitive=1),
    normalizer(strings("the", "THE"), stopwords=["the"]),
    tokenizer(tokenexp="[a-zA-Z0-9_]+"),
    tokenizer(tokenexp=r"\w+", mincharnum=3, mark=1),
    tokenizer(tokenexp=r"[^ ]+", mincharnum=4),
    tokenizer(tokenexp=r"\b\p{L}{2}|\p{L}{3}"),
    tokenizer(TEXT[None], tokenexp=".", mark=1),
    tokenizer(separators=[" ", "[,;]"], mincharnum=2),
    tokenizer(separators=[""]),
    tokenizer(strings("", ","), tokenexp="a+", mark=1),
    tf_idf(words(5, 40), "TF", 1, 0),
    tf_idf(words(5, 40), "TFIDF", 1, 2),
    tf_idf(words(60), "IDF", 2, 1),
    Case("com.microsoft.MurmurHash3", [words(30)], seed=42),
    Case("com.microsoft.MurmurHash3", [ints(3, -1).astype(np.int32)], positive=0),
    Case("com.microsoft.MurmurHash3", [normal(3, dtype=np.float64)]),
]
CASES = MOVEMENT + COMPUTING


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_onnxruntime(case):
    expected = run_onnxruntime(case.model(), case.feeds())
    for form in ({}, {"symbolic": True}, {"open_ranks": True}):
        check(case.model(**form), case.feeds(), expected)
    check(case.with_inputs(fixed).model(), {}, expected)


def test_moves_strings_where_onnxruntime_cannot():
    x = words(2, 2)
    padded = np.array([["", *row] for row in x], object)
    check(Case("Pad", [x, fixed(ints(0, 1, 0, 0))]).model(), {"x0": x}, {"y0": padded})
    check(Case("Trilu", [x]).model(), {"x0": x}, {"y0": np.where(np.triu(np.ones((2, 2))), x, "")})
    check(
        Case("SpaceToDepth", [x[None, None]], blocksize=2).model(), {"x0": x[None, None]}, {"y0": x.reshape(1, 4, 1, 1)}
    )


def test_strings_outlive_the_sequences_and_iterations_that_made_them():
    steps = [
        node("Cast", "i", "digits", to=STRING),
        node("StringConcat", "text digits", "longer"),
        node("SequenceInsert", "seen longer", "more"),
        node("Identity", "go", "again"),
        node("Identity", "digits", "each"),
    ]
    parameters = {"i": (np.int64, []), "go": (bool, []), "text": (object, [2]), "seen": None}
    nodes = [
        node("SequenceEmpty", "", "none", dtype=STRING),
        node("Loop", "count - x none", "last all scanned", body=graph(steps, parameters, "again longer more each")),
        node("SequenceAt", "all one", "second"),
        node("ConcatFromSequence", "all", "joined", axis=0),
    ]
    x = strings("é", "")
    serialised = model(nodes, {"x": x}, "last all scanned second joined", {"count": np.int64(300), "one": np.int64(1)})
    texts = [x + "".join(map(str, range(count + 1))) for count in range(300)]
    scanned = strings(*map(str, range(300)))
    expected = {
        "last": texts[-1],
        "all": texts,
        "scanned": scanned,
        "second": texts[1],
        "joined": np.concatenate(texts),
    }
    check(serialised, {"x": x}, expected)


def test_a_shape_that_strings_spell_is_read_in_each_run():
    nodes = [node("Cast", "extents", "shape", to=TensorProto.INT64), node("Reshape", "x shape", "y")]
    session = fractile.Session(model(nodes, {"x": normal(12), "extents": (object, [2])}, "y"))
    for shape in [(3, 4), (2, 6), (4, 3), (3, 4)]:
        assert session.run({"x": normal(12), "extents": np.array(shape).astype(str)})["y"].shape == shape


def test_case_follows_the_locale():
    x = strings("Iİ", "É")
    for locale, expected in [
        ("tr_TR", strings("\u0131i", "é")),
        ("C", strings("iİ", "É")),
        ("de_DE", strings("ii", "é")),
    ]:
        check(
            Case("StringNormalizer", [x], case_change_action="LOWER", locale=locale).model(),
            {"x0": x},
            {"y0": expected},
        )


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (Case("Add", [words(2), words(2)]), "input 0 is str.2., but the operator does not work on strings"),
        (Case("BitCast", [ints(1)], to=STRING), "output 0 is str.1., but the operator does not work on strings"),
        (Case("NonZero", [words(2)]), "string cannot be read as bool"),
        (Case("ScatterND", [words(2), ints(1)[None], words(1)], reduction="add"), "string cannot be read as"),
        (Case("Equal", [words(1), ints(1)]), "input 1 must be string"),
        (Case("Cast", [strings("twelve")], to=TensorProto.FLOAT), '"twelve" cannot be read as float32'),
        (Case("RegexFullMatch", [TEXT], pattern="(?<=a)b"), "regular expression .* is not valid"),
        (Case("StringSplit", [TEXT], delimiter=b"\xc3"), "not valid UTF-8"),
        (tokenizer(tokenexp=r"\C"), "not valid UTF-8"),
        (normalizer(words(2, 2), stopwords=["a"]), r"must have the shape \[C\] or \[1,C\]"),
    ],
    ids=str,
)
def test_refusals_name_the_node_and_the_cause(case, message):
    with pytest.raises(fractile.Error, match=f'node "layer".*{message}'):
        fractile.Session(case.model()).run(case.feeds())
