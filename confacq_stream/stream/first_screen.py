"""The regressor for given rows alone, with no stream and no budget: what a buyer sends a seller."""

from confacq_stream._arrays import Values
from confacq_stream.books.settings import ScoringSettings
from confacq_stream.features.metric import Metric
from confacq_stream.learning.classifier import Classifier
from confacq_stream.policies.catalogue import policy_for
from confacq_stream.records.events import Events
from confacq_stream.records.purchase import Examples
from confacq_stream.stream.screen import Screen
from confacq_stream.stream.screening import RegressorScreening
from confacq_stream.stream.training import TrainingSet
from confacq_stream.stream.window import Window


def first_screen(
    settings: ScoringSettings, classifier: Classifier, train: Values, evaluation: Values
) -> tuple[Screen, float | None]:
    """The screen, and the evaluation rows' mean confidence."""
    metric, events = Metric(classifier.space), Events()
    policy = policy_for(settings.objective, settings.policy)(classifier, metric)
    window = Window(
        policy, TrainingSet(classifier, metric, train, [], Examples([], [])), evaluation, 0, events
    )
    window.start()
    screening = RegressorScreening(settings, window, events)
    screening.start_again()
    screening.set_rate(1.0)
    return screening.screen(), window.confidence()
