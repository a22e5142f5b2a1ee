"""Trains small models on seeded synthetic data, and converts them as their users do."""

# mypy: disable-error-code="import-untyped,import-not-found"

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import lightgbm
import numpy as np
import onnxmltools
import xgboost
from numpy.typing import NDArray
from onnxmltools.convert.common.data_types import FloatTensorType as ToolsFloatTensorType
from skl2onnx import convert_sklearn, to_onnx
from skl2onnx.common.data_types import FloatTensorType, Int64TensorType, StringTensorType
from sklearn import datasets, ensemble, linear_model, preprocessing, svm
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

Array = NDArray[Any]
TRAINING_ROWS = 2000
ROWS = 1000
FEATURES = 30
WORDS = np.array(["ant", "bee", "cat"], object)


@dataclass(frozen=True)
class Converted:
    model: bytes
    inputs: dict[str, Array]  # ROWS rows that it was not trained on.


@cache
def table(classes: int) -> tuple[Array, Array]:
    """With no classes, the targets are those of a regression."""
    count = TRAINING_ROWS + ROWS
    if classes == 0:
        x, y = datasets.make_friedman1(count, FEATURES, noise=1, random_state=0)
    else:
        x, y = datasets.make_classification(count, FEATURES, n_informative=12, n_classes=classes, random_state=0)
    return x.astype(np.float32), y


def with_gaps(x: Array) -> Array:
    return np.where(np.random.default_rng(1).random(x.shape) < 0.1, np.float32("nan"), x)


def scikit(model: Any, x: Array, y: Array, **options: Any) -> Converted:
    model.fit(x[:TRAINING_ROWS], y[:TRAINING_ROWS])
    # Trees give float32 whatever they take, and ONNX Runtime refuses a model that declares otherwise.
    types = [("y", FloatTensorType([None, 1]))] if isinstance(model, ensemble.ExtraTreesRegressor) else None
    converted = to_onnx(model, x[:1], options=options or None, final_types=types)
    return Converted(converted.SerializeToString(), {"X": x[TRAINING_ROWS:]})


def boosted(model: Any, x: Array, y: Array, **fitting: Any) -> Converted:
    model.fit(x[:TRAINING_ROWS], y[:TRAINING_ROWS], **fitting)
    convert = onnxmltools.convert_xgboost if isinstance(model, xgboost.XGBModel) else onnxmltools.convert_lightgbm
    converted = convert(model, initial_types=[("X", ToolsFloatTensorType([None, x.shape[1]]))])
    return Converted(converted.SerializeToString(), {"X": x[TRAINING_ROWS:]})


def categorical_lightgbm() -> Converted:
    x, y = table(0)
    random = np.random.default_rng(2)
    codes = random.integers(12, size=len(x))
    x = np.column_stack([codes, x[:, 1:]]).astype(np.float32)
    model = lightgbm.LGBMRegressor(n_estimators=50, num_leaves=15, n_jobs=1, verbose=-1)
    return boosted(model, with_gaps(x), y + random.normal(0, 2, 12)[codes], categorical_feature=[0])


def mixed_table(model: Any) -> Converted:
    """Three columns of words, two of integer categories and five of numbers with gaps, as three inputs."""
    x, y = table(2)
    words = np.array([f"kind {code}" for code in range(20)], object)[(x[:, :3] * 3).astype(int) % 20]
    codes, numbers = (x[:, 3:5] * 2).astype(np.int64) % 7, with_gaps(x[:, 5:10])
    columns = ColumnTransformer(
        [
            ("words", preprocessing.OneHotEncoder(handle_unknown="ignore"), [0, 1, 2]),
            ("codes", preprocessing.OneHotEncoder(handle_unknown="ignore"), [3, 4]),
            ("numbers", make_pipeline(SimpleImputer(), preprocessing.StandardScaler()), [5, 6, 7, 8, 9]),
        ],
        sparse_threshold=0,
    )
    rows = np.column_stack([words, codes.astype(object), numbers.astype(object)])
    pipeline = make_pipeline(columns, model).fit(rows[:TRAINING_ROWS], y[:TRAINING_ROWS])
    types = [
        ("words", StringTensorType([None, 3])),
        ("codes", Int64TensorType([None, 2])),
        ("numbers", FloatTensorType([None, 5])),
    ]
    inputs = {"words": words, "codes": codes, "numbers": numbers}
    converted = convert_sklearn(pipeline, initial_types=types)
    return Converted(converted.SerializeToString(), {name: array[TRAINING_ROWS:] for name, array in inputs.items()})


def text(**vectorizing: Any) -> Converted:
    random = np.random.default_rng(3)
    words = np.array(["".join(random.choice(list("Aabcdefghiklmnoprstué"), 3 + i % 6)) for i in range(3000)])
    topics = random.integers(3, size=TRAINING_ROWS + ROWS)
    picks = [(random.zipf(1.2, random.integers(10, 50)) + 5 * topic) % len(words) for topic in topics]
    documents = np.array([" ".join(words[pick]) + "." for pick in picks], object)
    pipeline = make_pipeline(TfidfVectorizer(**vectorizing), linear_model.LogisticRegression())
    pipeline.fit(documents[:TRAINING_ROWS], WORDS[topics[:TRAINING_ROWS]])
    # ONNX Runtime needs the locale to be installed, which this one always is.
    options = {TfidfVectorizer: {"locale": "C.UTF-8"}}
    converted = convert_sklearn(pipeline, initial_types=[("X", StringTensorType([None, 1]))], options=options)
    return Converted(converted.SerializeToString(), {"X": documents[TRAINING_ROWS:, None]})


def doubles(classes: int) -> tuple[Array, Array]:
    x, y = table(classes)
    return x.astype(np.float64), y


def gaps(classes: int) -> tuple[Array, Array]:
    x, y = table(classes)
    return with_gaps(x), y


def scaled(model: Any) -> Any:
    return make_pipeline(preprocessing.StandardScaler(), model)


FOREST = {"n_estimators": 50, "max_features": "sqrt", "random_state": 0}
BOOSTING: dict[str, Any] = {"n_estimators": 100, "n_jobs": 1, "verbosity": 0}
LIGHTGBM: dict[str, Any] = BOOSTING | {"verbosity": -1}

# A name that starts with "trees" is one of a tree ensemble.
RECIPES: dict[str, Callable[[], Converted]] = {
    "trees-forest": lambda: scikit(ensemble.RandomForestClassifier(**FOREST), table(3)[0], WORDS[table(3)[1]]),
    "trees-forest-shallow": lambda: scikit(
        ensemble.RandomForestClassifier(max_depth=5, **FOREST), *table(2), zipmap=False
    ),
    "trees-forest-double": lambda: scikit(ensemble.ExtraTreesRegressor(min_samples_leaf=4, **FOREST), *doubles(0)),
    "trees-gradient": lambda: scikit(ensemble.GradientBoostingClassifier(max_features=5, random_state=0), *table(2)),
    "trees-lightgbm": lambda: boosted(lightgbm.LGBMClassifier(**LIGHTGBM), *gaps(2)),
    "trees-lightgbm-categories": categorical_lightgbm,
    "trees-xgboost": lambda: boosted(xgboost.XGBClassifier(**BOOSTING | {"n_estimators": 40}), *gaps(3)),
    "trees-xgboost-regression": lambda: boosted(xgboost.XGBRegressor(**BOOSTING), *gaps(0)),
    "trees-one-hot": lambda: mixed_table(ensemble.RandomForestClassifier(**FOREST)),
    "svm-rbf": lambda: scikit(scaled(svm.SVC(probability=True, random_state=0)), *table(3)),
    "svm-polynomial": lambda: scikit(scaled(svm.SVC(kernel="poly")), *table(2)),
    "svm-regression": lambda: scikit(svm.SVR(), *table(0)),
    "linear-logistic": lambda: scikit(scaled(linear_model.LogisticRegression()), *table(3)),
    "linear-logistic-arrays": lambda: scikit(linear_model.LogisticRegression(), *table(2), zipmap=False),
    "linear-logistic-double": lambda: scikit(linear_model.LogisticRegression(), *doubles(3), zipmap=False),
    "linear-ridge": lambda: scikit(linear_model.Ridge(), *table(0)),
    "linear-one-hot": lambda: mixed_table(linear_model.LogisticRegression()),
    "text-words": text,
    "text-bigrams": lambda: text(ngram_range=(1, 2), max_features=5000, sublinear_tf=True),
}


def convert(name: str) -> Converted:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The converters call what their libraries have deprecated.
        return RECIPES[name]()
