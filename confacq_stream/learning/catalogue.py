"""Turns `--model` into an estimator: a short name, a class's name, or a joblib file."""

from contextlib import suppress
from difflib import get_close_matches
from inspect import signature
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from confacq_stream._errors import InputError
from confacq_stream._settings import ModelSettings
from confacq_stream._text import keyword

if TYPE_CHECKING:
    from confacq_stream.features.space import FeatureSpace

SHORT_NAMES: dict[str, tuple[str, dict[str, Any]]] = {
    "extra-trees": ("sklearn.ensemble.ExtraTreesClassifier", {"n_estimators": 50}),
    "random-forest": ("sklearn.ensemble.RandomForestClassifier", {"n_estimators": 50}),
    "gradient-boosting": ("sklearn.ensemble.HistGradientBoostingClassifier", {}),
    "logistic": ("sklearn.linear_model.LogisticRegression", {"max_iter": 1000}),
    "mlp": ("sklearn.neural_network.MLPClassifier", {"hidden_layer_sizes": (64,)}),
    "knn": ("sklearn.neighbors.KNeighborsClassifier", {}),
    "svm": ("sklearn.svm.SVC", {}),
    "naive-bayes": ("sklearn.naive_bayes.GaussianNB", {}),
    "hoeffding-tree": ("river.tree.HoeffdingTreeClassifier", {}),
    "adaptive-forest": ("river.forest.ARFClassifier", {}),
}
AUTO = "auto"
NAMES = (AUTO, *SHORT_NAMES)
# With `probabilities` a state holds its day's default, which is never used.
_UNUSED = (AUTO, "extra-trees")
FORESTS = ("extra-trees", "random-forest")
MAX_ROWS_TIMES_CLASSES = 30_000_000
_FOR_ANY_SIZE = ("knn", "naive-bayes", "hoeffding-tree", "adaptive-forest")


class _Default(str):
    """Equal to the default's name, yet told apart from a model that was named."""


DEFAULT = _Default(ModelSettings.model_fields["model"].default)


def model_for(settings: ModelSettings, space: "FeatureSpace", model: Any = DEFAULT) -> Any:
    """The model that was given, as `model` or in the settings, or else the default."""
    if isinstance(model, _Default):
        model = settings.model
    if space.remote_classes and not (isinstance(model, str) and model in _UNUSED):
        raise InputError("`probabilities` takes the place of `model`; give only one of them")
    return model


def check_size(name: str, rows: int, classes: int) -> None:
    """While they are fitted, most models hold several numbers for each row and class."""
    if rows * classes > MAX_ROWS_TIMES_CLASSES and name not in _FOR_ANY_SIZE:
        raise InputError(
            f"{rows:,} rows of {classes:,} classes are too many for {name}, whose limit is "
            f"{MAX_ROWS_TIMES_CLASSES:,} rows times classes; use {keyword('model', 'knn')}, or "
            "check that the labels are classes rather than ids or amounts"
        )


def is_file(model: str) -> bool:
    return model not in NAMES and Path(model).is_file()


def load(path: str) -> Any:
    import joblib

    try:
        return joblib.load(path)
    except ModuleNotFoundError as error:
        raise InputError(
            f"the model in {path} needs {error.name}, which is not installed here; install the "
            "library that it was saved with"
        ) from error
    except Exception as error:  # Unpickling runs the file's code, which may raise anything.
        raise InputError(f"{path} is not an estimator saved by joblib: {error!r}") from error


def build(name: str, seed: int, text: bool = False) -> Any:
    """An unfitted, seeded estimator."""
    path, arguments = SHORT_NAMES.get(name, (name, {}))
    if text and name == "logistic":
        arguments = arguments | {"C": 10.0}  # vectors of length 1 need larger weights
    kind = _class_named(path)
    seeds = {key: seed for key in ("random_state", "seed") if key in signature(kind).parameters}
    try:
        return kind(**arguments, **seeds)
    except TypeError as error:
        raise InputError(
            f"the model {name} needs arguments ({error}); fit it yourself and save it with joblib"
        ) from error


def _class_named(name: str) -> Any:
    with suppress(ImportError, AttributeError, ValueError):
        if name.startswith(("sklearn.", "river.")) and isinstance(kind := resolve_name(name), type):
            return kind

    from sklearn.utils import all_estimators

    classes = dict(all_estimators("classifier"))
    if name in classes:
        return classes[name]
    close = get_close_matches(name, [*NAMES, *classes], n=1)
    hint = f"did you mean {close[0]}?" if close else f"the names are {', '.join(NAMES)}"
    raise InputError(f"the model {name!r} is neither a file nor a known classifier; {hint}")
