"""An exported model rebuilt from scikit-learn's and NumPy's own parts, to be served without us.

It cannot replace `PortableModel`: it takes only tidy frames and arrays, and not every model has
this form.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import FeatureHasher
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.utils.extmath import safe_sparse_dot

from confacq_stream._errors import InputError
from confacq_stream.features.columns import MISSING, Column, number
from confacq_stream.features.embedding import HASHING
from confacq_stream.features.embedding.hashing import Hashing
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.auto.exported import AutoClassifier
from confacq_stream.learning.auto.plain import plain_stack
from confacq_stream.learning.portable import LeastCost, NumberedClasses, PortableModel


def plain_pipeline(model: Any) -> Any:
    """A user's own model is theirs already, and comes back as it is."""
    if model is None:
        raise InputError(
            "there is no model here: it lives in another service, or has no labels yet"
        )
    if isinstance(model, LeastCost):
        return _at_least_cost(plain_pipeline(model.estimator), model)
    inner = model.estimator if isinstance(model, PortableModel) else model
    if isinstance(inner, NumberedClasses):
        raise InputError("an XGBoost model needs confacq to give its classes their names")
    if not isinstance(model, PortableModel):
        return model
    if isinstance(inner, AutoClassifier):
        inner = plain_stack(inner)
    if hasattr(inner, "learn_one"):
        raise InputError("a river model cannot be a step of a scikit-learn pipeline")
    space = FeatureSpace.from_plain(model.space)
    if any(embedder.name != HASHING for embedder in space.embedders.values()):
        raise InputError("scikit-learn alone cannot run this embedder; export the model")
    if dated := [column.name for column in space.plain if column.kind == "date"]:
        raise InputError(
            f"scikit-learn alone cannot read the dates in {dated[0]!r}; export the model"
        )
    names = list(space.offered or space.columns)
    in_order, steps = sorted(space.fitted, key=lambda column: column.kind == "embedded"), []
    # Neighbouring columns of numbers share their steps.
    for _, run in groupby(in_order, lambda c: c.gap_numbers if c.kind == "number" else c.name):
        columns = list(run)
        places = [names.index(column.name) for column in columns]
        steps.append((f"from_{places[0]}", _STEPS[columns[0].kind](columns), places))
    fills = {c.name: c.fill if c.kind == "number" else "true" for c in space.fitted}
    example = pd.DataFrame([[fills.get(name, 0) for name in names]], columns=names)
    encode = ColumnTransformer(steps, sparse_threshold=0)
    features = make_pipeline(encode, _call(np.asarray, dtype="float32"))
    features.fit(example if space.named else example.to_numpy(object))
    return Pipeline([("encode", encode), ("float32", features[-1]), ("model", inner)])


def _at_least_cost(plain: Any, model: LeastCost) -> Any:
    """A last step multiplies each probability by its class's cost, and scales their sum to 1."""
    last, count = LogisticRegression(), len(model.classes_)
    last.classes_, last.n_features_in_, last.coef_ = model.classes_, count, np.eye(count)
    last.intercept_ = np.log([model.cost[label] for label in model.classes_.tolist()])
    if count == 2:  # scikit-learn then keeps one row, for the odds of the second class
        last.coef_, last.intercept_ = np.diff(last.coef_, axis=0), np.diff(last.intercept_)
    logs = _call(np.clip, a_min=1e-30, a_max=None), _call(np.log)
    return make_pipeline(FunctionTransformer(plain.predict_proba), *logs, last)


def _call(function: Callable[..., Any], **arguments: Any) -> Any:
    return FunctionTransformer(function, kw_args=arguments)


def _numbers(columns: Sequence[Column]) -> Any:
    """The imputers learn each column's fill from the one example row, which holds it."""
    marks = [mark for mark in map(number, columns[0].missing) if mark is not None and mark == mark]
    marks += columns[0].gap_numbers
    scaler = StandardScaler().fit([[column.centre for column in columns]])
    scaler.scale_ = np.array([math.inf if column.unused else column.scale for column in columns])
    return make_pipeline(
        SimpleImputer(),
        _call(np.asarray, dtype="float64"),
        *(SimpleImputer(missing_values=mark, keep_empty_features=True) for mark in marks),
        FrozenEstimator(scaler),
    )


def _words(columns: Sequence[Column]) -> Any:
    """A cell's text is looked up among the known spellings, each of which has its coordinates."""
    [column] = columns
    lower = len({word.lower() for word in column.categories}) == len(column.categories)
    words = {*MISSING, *column.missing, *column.categories, "true", "false", "0", "1"}
    words |= {word for word, _ in column.spellings}
    words |= {f"{word}.0" for word in words if word.lstrip("-").isdigit()}  # as pandas holds them
    words |= {change(word) for word in words for change in (str.upper, str.lower, str.title)}
    values = {}
    for word in sorted(words):
        with suppress(InputError):
            whole = word not in column.categories and word.endswith(".0")
            values[word] = column.value(word.removesuffix(".0") if whole else word)
    if "none" not in map(str.lower, column.categories):
        values["None"] = values["none"] = math.nan
    spellings = sorted(word for word in values if not lower or word == word.lower())
    points = FeatureSpace([column], True).points(np.array([[values[word]] for word in spellings]))
    encoder = OneHotEncoder(categories=[spellings], handle_unknown="ignore", sparse_output=False)
    known = make_pipeline(_call(np.asarray, dtype="object"), encoder)
    if column.spare:
        # The hasher sets a spare coordinate for every word, so known words subtract theirs.
        hasher = FeatureHasher(column.spare, input_type="string", alternate_sign=False)
        late = np.eye(len(column.categories))[-column.spare :]
        hashed = hasher.transform([[word.lower()] for word in spellings])
        points = np.vstack([points - hashed @ late, late])
        known = make_union(known, make_pipeline(_call(np.strings.lower), hasher))
    return make_pipeline(
        _call(np.asarray, dtype="str"),
        _call(np.strings.strip),
        *([_call(np.strings.lower)] if lower else []),
        known,
        _call(safe_sparse_dot, b=points, dense_output=True),
    )


def _hashed(columns: Sequence[Column]) -> Any:
    gaps = np.nan, None
    return make_pipeline(
        _call(np.asarray, dtype="object"),
        *(SimpleImputer(missing_values=gap, strategy="constant", fill_value="") for gap in gaps),
        _call(np.asarray, dtype="str"),
        _call(np.strings.strip),
        _call(np.ravel),
        Hashing().vectorizer,
    )


_STEPS = {"number": _numbers, "boolean": _words, "text": _words, "embedded": _hashed}
