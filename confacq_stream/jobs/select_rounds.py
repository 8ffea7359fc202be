"""Selection in rounds, with a ledger like a replay's: each round learns from the answers so far."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from confacq_stream._errors import InputError
from confacq_stream.books.answers import ballots
from confacq_stream.books.settings import Settings
from confacq_stream.features.labels import RefusedLabel
from confacq_stream.formats.tables.reading import read_values
from confacq_stream.jobs.export import export_round
from confacq_stream.jobs.queues import wait_for
from confacq_stream.jobs.select import PoolFile, SelectJob
from confacq_stream.jobs.selection_record import FILE_NAME, RecordedPick, SelectionRecord, made_by
from confacq_stream.jobs.sheets import known_classes, known_labels
from confacq_stream.pool.selection import Problem, Selection
from confacq_stream.pool.settings import SelectSettings
from confacq_stream.records.purchase import Bought
from confacq_stream.store import differences
from confacq_stream.store.carrying import features_of
from confacq_stream.store.folder import State
from confacq_stream.store.given import read_test, start_classifier
from confacq_stream.store.ledger import lock, schema
from confacq_stream.store.ledger.records import Checkpoint, Given
from confacq_stream.store.ledger.view import LedgerView, NoLedgerError
from confacq_stream.store.remembered import ACROSS_ROUNDS, left_out
from confacq_stream.store.rounds import COMMAND, StoredRound, read_rounds

log = logging.getLogger(__name__)

_EVALUATION_ROWS = 2000  # of the pool, which `status` judges the model on if there is no `eval`
_SPACE = ("embed", "embedder", "probabilities")


class Keeping(NamedTuple):
    folder: Path
    resume: bool
    carry_over: bool
    test: Path | None


@dataclass(frozen=True)
class _Earlier:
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
                bought = zip(purchases, ledger.sources(), strict=True)
                features = {each.id: features_of(source, given.space) for each, source in bought}
                return cls(record, given, purchases, rounds, ledger.facts(), features)
        return cls(record)

    @property
    def unrecorded(self) -> Sequence[RecordedPick]:
        """The picks of version 1, which kept no ledger."""
        return self.record.picks if self.record and not self.rounds else ()


def select_round(job: SelectJob, keeping: Keeping) -> dict[str, Any]:
    folder, maker = keeping.folder, made_by(keeping.folder)
    if maker not in (None, COMMAND):
        raise InputError(f"the state in {folder} was made by confacq {maker}, not by select")
    if maker and not keeping.resume:
        _refuse_to_forget(folder)
    elif maker and (result := _write_owed_sheet(job, folder)):
        return result
    earlier = _Earlier.read(folder) if keeping.resume else _Earlier()
    given = _given(job, keeping, earlier)
    flags = job.reading.model_dump(mode="json") | {"budget": job.settings.budget}
    pool = PoolFile.read(job, given).told_apart(earlier.features, len(earlier.rounds) + 1)
    on_pool = given.evaluation is None or (given is earlier.given and earlier.facts["on_pool"])
    if given.evaluation is None:
        given = replace(given, evaluation=pool.sample(_EVALUATION_ROWS))
    if keeping.test is not None:
        given = replace(given, test=read_test(keeping.test, given.space, job.reading))
    asked = [each.id for each in earlier.purchases] + [each.id for each in earlier.unrecorded]
    unasked = pool.without(asked)

    selection = None if keeping.resume else _same_picks(folder, pool, given, on_pool)
    wait_for(folder)
    if maker and not keeping.resume:
        _forget(folder)
    given = replace(given, flags=flags)
    settings = _stored_settings(job.settings, len(asked), len(pool.batch))
    with State(folder, given, settings, {"command": COMMAND}, True, keeping.carry_over) as state:
        if len(state.books.purchases) != len(earlier.purchases):
            raise InputError(f"another select has just used {folder}: run this one again")
        entries = _Entries(state, pool, earlier.rounds)
        entries.catch_up(earlier)
        selection = selection or unasked.select(_problem(state, unasked, on_pool))
        entries.add(selection, unasked)
        SelectionRecord.of(selection, unasked, state, earlier.record).write(folder)
        result, spend = unasked.summary(selection), state.books.spend
        result["notes"] += entries.notes
        result |= {
            "round": len(entries.rounds),
            "labelled": spend.labelled,
            "pending": len(spend.pending),
        }
        # The ledger comes first, so that it knows every sheet that anyone could be filling in.
        entries.commit(on_pool, result | {"curve": np.asarray(result["curve"]).tolist()})
        unasked.write(selection, entries.classes(), known_labels(state.ledger))
        state.commit(Checkpoint(facts={"unwritten": None}))
    return result


def _write_owed_sheet(job: SelectJob, folder: Path) -> dict[str, Any] | None:
    """Finish a round that was stopped before it had written its sheet, and give its result."""
    with LedgerView.open(folder) as ledger:
        result, first = ledger.facts().get("unwritten"), read_rounds(ledger)[-1:]
        if not result or any(answer.purchase >= first[0].first for answer in ledger.answers()):
            return None
    wait_for(folder)
    with State.reopen(folder, job.settings.model) as state:
        export_round(state.ledger, job.out, first[0].first, job.spreadsheet)
        state.commit(Checkpoint(facts={"unwritten": None}))
    note = f"Round {result['round']} had not written its sheet. This is it; nothing more is bought."
    return dict(result, notes=[*result["notes"], note])


def _same_picks(folder: Path, pool: PoolFile, given: Given, on_pool: bool) -> Selection | None:
    """While a first round's sheet is out, only the same rows may take that round's place."""
    out = _Earlier.read(folder)
    picks: list[Bought | RecordedPick] = [*out.purchases, *out.unrecorded]
    if all(each.label is not None for each in picks):
        return None
    rows = given.train, given.labels, None if on_pool else given.evaluation, pool.values
    selection = pool.select(Problem(start_classifier(given, pool.job.settings), *rows))
    ids = pool.told_apart(out.features, 2).purchases(selection)["id"]
    if set(ids) != {each.id for each in picks}:
        raise InputError(
            f"{folder} holds a round of other rows, whose sheet may be out: add `resume` for "
            "another round, or give another `state`"
        )
    return selection


def _refuse_to_forget(folder: Path) -> None:
    with LedgerView.open(folder) as ledger:
        if ledger.answers() or len(read_rounds(ledger)) > 1:
            raise InputError(
                f"{folder} holds earlier rounds: add `resume` for another round, "
                "or give another `state`"
            )


def _forget(folder: Path) -> None:
    """A first round can be made again, as long as nobody has answered it."""
    with lock.locked(folder):
        _refuse_to_forget(folder)
        for ending in ("", "-wal", "-shm"):
            (folder / f"{schema.FILE_NAME}{ending}").unlink(missing_ok=True)


def _given(job: SelectJob, keeping: Keeping, earlier: _Earlier) -> Given:
    """The stored rows, unless they are to be replaced. Files that are given again must match."""
    if (stored := earlier.given) is None or keeping.carry_over:
        if stored is not None and stored.labels and not job.train:
            raise InputError("`carry_over` starts from the training rows again: give `train`")
        return job.given()
    before, now_read = left_out(keeping.folder, None, {}), job.reading.model_dump(mode="json")
    for name in _SPACE:
        if (now_read[name] or None) != (before.get(name) or None):
            raise InputError(f"`{name}` is not what it was, which needs `carry_over`")
    if not job.train and job.evaluation is None:
        return stored
    now = job.given(stored) if job.train else stored
    if job.evaluation is not None:
        now = replace(now, evaluation=read_values(job.evaluation, now.space, job.reading))
    elif stored.evaluation is not None:
        carried = now.space.carried(stored.space, stored.evaluation)
        now = replace(now, evaluation=stored.evaluation if carried is None else carried)
    with LedgerView.open(keeping.folder) as ledger:
        differences.compare(ledger, now, ledger.settings(), ledger.fixed(), True, False)
    return stored


def _stored_settings(chosen: SelectSettings, spent: int, pool_rows: int) -> Settings:
    """A pool is seen whole and scored exactly, and no row of it is bought to explore."""
    return Settings.checked(
        **chosen.model_dump(include={*ACROSS_ROUNDS, "threads"}, exclude_unset=True),
        budget=spent + chosen.budget,
        horizon=pool_rows,
        refit_every=chosen.refit_every or None,
        scorer="exact",
        explore=0,
        on_shift="off",
    )


def _problem(state: State, pool: PoolFile, on_pool: bool) -> Problem:
    given, usable = state.given, [each for each in state.books.purchases if len(each.values)]
    labelled = [each for each in usable if each.label is not None]
    train, labels = given.train, [*given.labels, *(each.label for each in labelled)]
    if labelled:
        train = np.vstack([train, *(each.values for each in labelled)])
    out = [each.values for each in usable if each.state == "pending"]
    evaluation = None if on_pool else given.evaluation
    pending = np.vstack(out) if out else None
    classifier, metric = state.books.classifier, state.books.metric
    return Problem(classifier, train, labels, evaluation, pool.values, pending, metric)


class _Entries:
    """Enters the rows that are picked, and the labels that the pool gives for them."""

    def __init__(self, state: State, pool: PoolFile, rounds: Sequence[StoredRound]) -> None:
        self._state, self._books, self._pool = state, state.books, pool
        self._progress = Checkpoint()
        self.rounds = list(rounds)
        self.notes: list[str] = []

    def catch_up(self, earlier: _Earlier) -> None:
        """Enter a first round that had no ledger, and labels since written into the pool."""
        books, batch = self._books, self._pool.batch
        with books.one_refit():
            if earlier.unrecorded and (record := earlier.record):
                self._begin(len(record.picks), record.method, record.pool_rows, 0)
                places = self._pool.places([pick.id for pick in record.picks])
                for pick in record.picks:
                    at = places.get(pick.id)
                    values = None if at is None else batch.values[np.array([at])][0]
                    self._enter(pick.id, at, values, pick.predicted, pick.gain, 1.0)
                    self._label(pick.id, pick.label)
            self._take_pool_labels(dict(earlier.facts.get("logged_labels", {})))
        if books.spend.labelled and not books.refits.count:
            self.notes.append(
                "The model is not refitted, so the labels only mark their rows as known."
            )

    def _take_pool_labels(self, logged: dict[str, str]) -> None:
        """A label that is new in the pool, or corrected there, is taken.

        One that is as it was must not undo a correction that came another way. `logged` has what
        the pool last said, where the purchases and their answers cannot tell.
        """
        cast, purchases = ballots(self._state.ledger.answers()), self._books.purchases
        places = self._pool.places([each.id for each in purchases])
        for purchase in purchases:
            id, answers = purchase.id, cast[purchase.number].answers
            if id not in places or (label := self._pool.batch.label(places[id])) is None:
                continue
            if purchase.label is None and not answers:
                self._label(id, label)
                continue
            try:
                label = self._books.classifier.resolve(label)
            except RefusedLabel as refusal:
                log.warning("The pool's label for %r is set aside: %s", id, refusal)
                continue
            # A label from the pool is kept as the first answer, and has no time.
            first = next((a.label for a in answers[:1] if a.answered_at is None), None)
            before = logged.get(id, first if answers else purchase.label)
            if label == before:
                continue
            logged[id] = label
            if before is not None:
                self._state.answers.take(self._progress.answers, id, label)
            elif label != purchase.label:
                log.warning("The pool's label for %r is set aside: it has another answer", id)
        self._progress.facts["logged_labels"] = logged

    def add(self, selection: Selection, pool: PoolFile) -> None:
        self._begin(
            len(selection.rows), selection.method, len(pool.batch), len(pool.batch.rejected)
        )
        self._progress.facts["evaluation"] = {
            "evaluation_rows": selection.evaluation_rows,
            "confidence": (selection.confidence + selection.gain) / selection.evaluation_rows,
        }
        bought, places = pool.purchases(selection), pool.offered[selection.rows]
        rows = zip(bought["id"], places.tolist(), pool.batch.values[places], strict=True)
        about = zip(
            bought["predicted"], bought["gain"], self._chances(selection, pool), strict=True
        )
        with self._books.one_refit():
            for row, figures in zip(rows, about, strict=True):
                self._enter(*row, *figures)
            for id, label in zip(bought["id"], bought["label"], strict=True):
                self._label(id, label)

    def classes(self) -> list[str]:
        labels = {each.label for each in self._books.purchases if each.label is not None}
        return list(self._books.settings.classes) or sorted(
            {*known_classes(self._state.ledger), *labels}
        )

    def commit(self, on_pool: bool, result: dict[str, Any]) -> None:
        rounds = [each._asdict() for each in self.rounds]
        self._progress.facts |= {"rounds": rounds, "on_pool": on_pool, "unwritten": result}
        self._state.commit(self._progress, history=True)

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
            id, values, predicted=predicted or "", gain=float(gain), probability=chance
        )
        if purchase is not None and at is not None:
            self._progress.sources[purchase.number] = self._pool.source(at, values)

    def _label(self, id: str, label: str | None) -> None:
        try:
            if label is not None:
                self._books.label(id, label)
        except RefusedLabel as refusal:
            log.warning("The pool's label for %r is set aside: %s", id, refusal)

    def _chances(self, selection: Selection, pool: PoolFile) -> list[float]:
        """Only two methods draw by lot. The others were sure to pick what they picked."""
        if selection.method not in ("random", "equal"):
            return [1.0] * len(selection.rows)
        groups = np.zeros(len(pool.offered), np.int32)
        if selection.method == "equal":
            groups = self._books.classifier.predict(pool.values[np.arange(len(groups))])
        picked = groups[selection.rows]
        return list((np.bincount(picked)[picked] / np.bincount(groups)[picked]).tolist())
