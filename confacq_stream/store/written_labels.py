"""Labels that are written into a pool or a log, or corrected there, after the row was bought."""

import logging

from confacq_stream._arrays import Values
from confacq_stream.books.answers import LLM, NAMELESS, Said, ballots
from confacq_stream.features.labels import RefusedLabel
from confacq_stream.formats.tables.sameness import same_values
from confacq_stream.records.purchase import Bought
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.records import Checkpoint

log = logging.getLogger(__name__)


class WrittenLabels:
    """Only a change in the file counts, or its old label would undo a correction from elsewhere.

    A label that first appears after a person has answered is taken only if the file `overrules`.
    """

    def __init__(self, state: State, overrules: bool) -> None:
        self._state, self._overrules = state, overrules
        self._ballots = ballots(state.ledger.answers())
        self._last_written = state.ledger.facts().get("logged_labels", {})  # by id

    def take(self, into: Checkpoint, bought: Bought, label: str, row: Values | None = None) -> None:
        """`row` has the values that are beside the label now, if they may have changed."""
        id, answers = bought.id, self._ballots[bought.number].answers
        try:
            label = self._state.books.classifier.resolve(label)
        except RefusedLabel as refusal:
            set_aside(id, refusal)
            return
        # A label that came with its row is kept as the first answer, with no name and no time.
        first = answers[0] if answers else Said(NAMELESS, bought.label, None)
        is_the_files = first.annotator == NAMELESS and (self._overrules or not first.answered_at)
        before = self._last_written.get(id, first.label if is_the_files else None)
        if label == before:
            return
        if row is not None and not same_values(bought.values, row):
            set_aside(id, "its row has other features")
            return
        self._last_written[id] = label
        into.facts["logged_labels"] = self._last_written
        by_people = [said for said in answers if not said.annotator.startswith(LLM)]
        if self._overrules or before is not None or not by_people:
            self._state.answers.take(into.answers, id, label)
        elif label != bought.label:
            set_aside(id, "it has another answer")


def set_aside(id: str, cause: object) -> None:
    log.warning("The file's label for %r is set aside: %s", id, cause)
