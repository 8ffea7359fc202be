"""Each library's classifiers behind one protocol."""

from typing import Any

from confacq_stream._errors import InputError
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.models.base import Model


def wrap(estimator: Any, space: FeatureSpace, own: bool, seed: int) -> Model:
    """A user's `own` model gets features as given; a named one gets them encoded and scaled.

    Embedded text is there only as vectors, so beside it every model gets the encoded form.
    """
    kind, as_given = type(estimator), own and not space.embedded
    if kind.__name__ == "PortableModel" and space.embedded:
        from confacq_stream.learning.models.exported import ExportedModel

        theirs = FeatureSpace.from_plain(estimator.space)
        return ExportedModel(wrap(estimator.estimator, theirs, False, seed), theirs, space)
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
