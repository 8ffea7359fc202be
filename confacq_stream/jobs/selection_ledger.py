"""What a selection's ledger holds of earlier rounds, and how a new round is entered in it."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from confacq_stream.features.labels import RefusedLabel
from confacq_stream.jobs.pool_labels import CHECK
from confacq_stream.jobs.select import PoolFile, as_selection
from confacq_stream.jobs.selection_record import FILE_NAME, RecordedPick, SelectionRecord
from confacq_stream.pool.selection import Problem, Selection
from confacq_stream.records.purchase import Bought
from confacq_stream.store.carrying import bought_features
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.records import Checkpoint, Given
from confacq_stream.store.ledger.view import LedgerView, NoLedgerError
from confacq_stream.store.rounds import StoredRound, read_rounds
from confacq_stream.store.written_labels import WrittenLabels, set_aside


@dataclass(frozen=True)
class Earlier:
    """What a folder holds of the rounds so far."""

    record: SelectionRecord | None = None
    given: Given | None = None
    purchases: Sequence[Bought] = ()
    rounds: Sequence[StoredRound] = ()
    facts: dict[str, Any] = field(default_factory=dict)
    features: dict[str, dict[str, Any]] = field(default_factory=dict)  # by the purchase's id

    @classmethod
    def read(cls, folder: Path) -> Self:
        record = SelectionRecord.read(folder) if (folder / FILE_NAME).exists() else None
        with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
            if rounds := read_rounds(ledger):
                given, purchases = ledger.given(), ledger.purchases()
                features = bought_features(ledger, given.space)
                return cls(record, given, purchases, rounds, ledger.facts(), features)
        return cls(record)

    @property
    def unrecorded(self) -> Sequence[RecordedPick]:
        """The picks of version 1, which kept no ledger."""
        return self.record.picks if self.record and not self.rounds else ()

    @property
    def own_rounds(self) -> list[int]:
        """The places of the rounds that `select` ran by itself."""
        return list(self.facts.get("own_rounds", ()))


class OpenSelection:
    """Enters the rows that are picked, and the labels that the pool gives for them."""

    def __init__(
        self,
        state: State,
        pool: PoolFile,
        unasked: PoolFile,
        same_picks: Selection | None,
        on_pool: bool,
        earlier: Earlier,
    ) -> None:
        self.state, self._books, self.pool, self.unasked = state, state.books, pool, unasked
        self.same_picks, self._on_pool, self._record = same_picks, on_pool, earlier.record
        self._progress = Checkpoint()
        self.rounds, self._own_rounds = list(earlier.rounds), earlier.own_rounds
        self.by_llm = bool(pool.job.llm or state.ledger.counts()["llm.calls"])
        self.notes: list[str] = []

    @property
    def facts(self) -> dict[str, Any]:
        """What the next commit will store."""
        return self._progress.facts

    @property
    def own(self) -> list[int]:
        """The numbers of the purchases in the rounds that `select` ran by itself."""
        return [number for at in self._own_rounds for number in self.rounds[at].numbers]

    def problem(self, pool: PoolFile) -> Problem:
        given, usable = self.state.given, [p for p in self._books.examples if len(p.values)]
        labelled = [each for each in usable if each.label is not None]
        train, labels = given.train, [*given.labels, *(each.label for each in labelled)]
        if labelled:
            train = np.vstack([train, *(each.values for each in labelled)])
        out = [each.values for each in usable if each.state == "pending"]
        evaluation = None if self._on_pool else given.evaluation
        pending = np.vstack(out) if out else None
        classifier, metric = self._books.classifier, self._books.metric
        return Problem(classifier, train, labels, evaluation, pool.values, pending, metric)

    def drawn(self) -> Selection:
        """A round of unasked rows at random, which are fair labels for `score --accept`."""
        pool, classifier = self.unasked, self._books.classifier
        random = np.random.default_rng([pool.job.settings.seed, len(self._books.purchases)])
        rows = random.permutation(len(pool.offered))[: pool.job.settings.budget]
        codes = classifier.predict(pool.batch.values[pool.offered[rows]])
        return as_selection(rows, [classifier.name(code) or None for code in codes], CHECK)

    def catch_up(self, earlier: Earlier) -> None:
        """Enter a first round that had no ledger, and labels since written into the pool."""
        books, batch = self._books, self.pool.batch
        with books.one_refit():
            if earlier.unrecorded and (record := earlier.record):
                self._begin(len(record.picks), record.method, record.pool_rows, 0)
                places = self.pool.places([pick.id for pick in record.picks])
                for pick in record.picks:
                    at = places.get(pick.id)
                    values = None if at is None else batch.values[np.array([at])][0]
                    self._enter(pick.id, at, values, pick.predicted, pick.gain, 1.0)
                    self._label(pick.id, pick.label)
            written = WrittenLabels(self.state, overrules=False)
            for id, at in self.pool.places([each.id for each in books.purchases]).items():
                if (label := self.pool.label(at)) is not None:
                    written.take(self._progress, books.spend.by_id[id], label)
        if books.spend.labelled and books.refits.frozen:
            self.notes.append(
                "The model is not refitted, so the labels only mark their rows as known."
            )

    def add(self, selection: Selection, pool: PoolFile) -> None:
        self._begin(
            len(selection.rows), selection.method, len(pool.batch), len(pool.batch.rejected)
        )
        if rows := selection.evaluation_rows:
            confidence = (selection.confidence + selection.gain) / rows
            self.facts["evaluation"] = {"evaluation_rows": rows, "confidence": confidence}
        if not pool.job.is_one_round:
            self._own_rounds.append(len(self.rounds) - 1)
        bought, places = pool.purchases(selection), pool.offered[selection.rows]
        values, chances = pool.batch.values[places], self._chances(selection, pool)
        with self._books.one_refit() if not pool.job.llm else nullcontext():
            for n, at in enumerate(places.tolist()):
                id, predicted, gain = bought["id"][n], bought["predicted"][n], bought["gain"][n]
                self._enter(id, at, values[n], predicted, gain, chances[n])
            for id, label in zip(bought["id"], bought["label"], strict=True):
                self._label(id, label)
        self._record = SelectionRecord.of(selection, pool, self.state, self._record)
        self._record.write(self.state.folder)

    def commit(self, unwritten: dict[str, Any] | None) -> None:
        """`unwritten` is the result of a round whose sheet is yet to be written."""
        rounds = [each._asdict() for each in self.rounds]
        self.facts.update(rounds=rounds, own_rounds=self._own_rounds)
        self.facts.update(on_pool=self._on_pool, unwritten=unwritten)
        self.state.commit(self._progress, history=True)
        self._progress = Checkpoint()

    def teach(self, labels: dict[int, str]) -> list[str]:
        """Learn the pool's labels for unbought rows, by their positions. Gives any warnings."""
        places = np.array(list(labels), np.int64)
        values, batch = self.pool.batch.values[places], self.pool.batch
        ids = [self.pool.own_ids[at] for at in places] if batch.has_ids else None
        taught, warnings = self._books.teach(values, list(labels.values()), ids)
        for place, row in taught:
            self._progress.sources[row.number] = self.pool.source(int(places[place]), values[place])
        return warnings

    def _begin(self, bought: int, method: str, seen: int, rejected: int) -> None:
        self.rounds.append(StoredRound(len(self._books.purchases), bought, seen, rejected, method))

    def _enter(
        self,
        id: str,
        at: int | None,
        values: Any,
        predicted: str | None,
        gain: float,
        chance: float,
    ) -> None:
        purchase = self._books.adopt(
            id,
            values,
            predicted=predicted or "",
            gain=float(gain),
            probability=chance,
            reason="explore" if self.pool.job.checks else "score",
        )
        if purchase is not None and at is not None:
            self._progress.sources[purchase.number] = self.pool.source(at, values)

    def _label(self, id: str, label: str | None) -> None:
        try:
            if label is not None:
                self._books.label(id, label)
        except RefusedLabel as refusal:
            set_aside(id, refusal)

    def _chances(self, selection: Selection, pool: PoolFile) -> list[float]:
        """Each pick's chance of being picked. It is 1, unless the method draws at random."""
        if selection.method not in ("random", "equal", CHECK):
            return [1.0] * len(selection.rows)
        groups = np.zeros(len(pool.offered), np.int32)
        if selection.method == "equal":
            groups = self._books.classifier.predict(pool.values[np.arange(len(groups))])
        picked = groups[selection.rows]
        return list((np.bincount(picked)[picked] / np.bincount(groups)[picked]).tolist())
