"""Which `Model` stands for the name, file or estimator that the user gave."""

from collections.abc import Mapping
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream.features.labels import as_text
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning import catalogue
from confacq_stream.learning.models.base import Model, blaming
from confacq_stream.learning.models.remote import RemoteModel


def chosen(
    model: Any,
    name: str | None,
    space: FeatureSpace,
    seed: int,
    classes: Mapping[str, str | None],
    has_costs: bool,
) -> tuple[Model, dict[str, float]]:
    """With the costs that an export came with. `classes` have their descriptions, if any."""
    if space.remote_classes:
        return RemoteModel(space), {}
    if name == catalogue.AUTO:
        from confacq_stream.learning.auto.model import AutoModel

        return AutoModel(space, seed, classes), {}
    if name in catalogue.FORESTS:
        from confacq_stream.learning.models.forest import ForestModel

        return ForestModel(name, space, seed), {}
    if name is not None:
        model = catalogue.build(name, seed, text=bool(space.embedded))
    elif isinstance(model, str):
        model = catalogue.load(model)
    costs = {}
    if type(model).__name__ == "LeastCost":
        model, costs = model.estimator, {as_text(each): cost for each, cost in model.cost.items()}
    if has_costs and hasattr(model, "decision_function") and not hasattr(model, "predict_proba"):
        model = _calibrated(model)
    with blaming("the model cannot be used"):
        return _wrap(model, space, name is None, seed), costs


def _calibrated(estimator: Any) -> Any:
    """Scores are far flatter than probabilities, so a costly class would win on every row."""
    from sklearn.calibration import CalibratedClassifierCV

    if hasattr(estimator, "classes_"):
        raise InputError(
            "`cost` needs probabilities, and this fitted model gives only scores: give it "
            "unfitted, or fit it inside scikit-learn's CalibratedClassifierCV"
        )
    return CalibratedClassifierCV(estimator, method="temperature", cv=3, ensemble=False)


def _wrap(estimator: Any, space: FeatureSpace, own: bool, seed: int) -> Model:
    """A user's `own` model gets features as given; a named one gets them encoded and scaled.

    Embedded text is there only as vectors, so beside it every model gets the encoded form.
    """
    kind, as_given = type(estimator), own and not space.embedded
    if kind.__name__ == "PortableModel" and space.embedded:
        from confacq_stream.learning.models.exported import ExportedModel

        theirs = FeatureSpace.from_plain(estimator.space)
        return ExportedModel(_wrap(estimator.estimator, theirs, False, seed), theirs, space)
    if kind.__name__ == "Booster" and kind.__module__.startswith(("lightgbm", "xgboost")):
        from confacq_stream.learning.models.boosters import BoosterModel

        return BoosterModel(estimator, space, as_given)
    if hasattr(estimator, "learn_one"):
        from river.base import Classifier

        from confacq_stream.learning.models.incremental import RiverModel

        if isinstance(estimator, Classifier):  # as is a pipeline that ends in one
            return RiverModel(estimator, space, as_given, seed)
    elif hasattr(estimator, "__sklearn_tags__") and not isinstance(estimator, type):
        from sklearn.base import is_classifier

        from confacq_stream.learning.models.scikit import SklearnModel

        if is_classifier(estimator):
            return SklearnModel(estimator, space, as_given, seed)
    raise InputError(f"the model is a {kind.__name__}, not a classifier")
