"""A label for every row of a pool, and how often those will match the labeller's."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._arrays import Codes, Floats, Indices, Mask, Values
from confacq_stream.bias.estimates import wilson
from confacq_stream.books.teaching import taught_id
from confacq_stream.estimates.cases import NUMBER, fading
from confacq_stream.estimates.chance import RIGHT, Chance
from confacq_stream.estimates.current import accuracy_by_share
from confacq_stream.estimates.summary import is_rough
from confacq_stream.features.labels import RefusedLabel
from confacq_stream.formats.tables.predictions import write_predictions
from confacq_stream.jobs.select import PoolFile
from confacq_stream.pool.copies import fingerprints
from confacq_stream.records.predictions import Prediction
from confacq_stream.records.purchase import row_key
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.records import Checkpoint
from confacq_stream.store.rounds import read_rounds
from confacq_stream.store.written_labels import set_aside

CHECK = "check"  # the method of a round that is drawn at random, to measure the model
_WORTH_OF_HARD_CASES = 30  # as much as folds are worth beside labelled rows, in `score`


class Guesses(NamedTuple):
    """A model's label for each row, and what its chance of being right is judged by."""

    codes: Codes
    signals: Floats
    chance: Chance | None
    fair: Mask  # whether it was right, on random rows like those that are left to it


class PoolLabels:
    """Rows are numbered among those on offer, which is one for each id."""

    def __init__(self, state: State, pool: PoolFile, by_llm: bool) -> None:
        self._state, self._books, self._pool, self.by_llm = state, state.books, pool, by_llm
        self.ids: list[str] = pool.batch.ids.cells.gather(pool.offered).to_list()
        self.values: Values = np.asarray(pool.values)

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def originals(self) -> Indices:
        """For each row, the first that an LLM would see as the same. One call answers both."""
        originals = np.arange(len(self))
        if self.by_llm:
            prints = fingerprints(self._books.classifier.space.points(self.values))
            _, groups, sizes = np.unique(prints, return_inverse=True, return_counts=True)
            first: dict[str, int] = {}
            # Equal points are not enough: older states embed only the start of a long text.
            for row in np.flatnonzero(sizes[groups] > 1).tolist():
                source = self._pool.source(int(self._pool.offered[row]), self.values[row])
                originals[row] = first.setdefault(repr((source.features, source.payload)), row)
        return originals

    @cached_property
    def written(self) -> dict[int, str]:
        """People's labels in a pool that an LLM is to finish. A full column is only a test's."""
        batch, found = self._pool.batch, {}
        labels = map(batch.label, self._pool.offered) if self.by_llm and batch.has_labels else ()
        cells = {row: label for row, label in enumerate(labels) if label is not None}
        for row, label in cells.items() if len(cells) < len(self) else ():
            try:
                found[row] = self._books.classifier.resolve(label)
            except RefusedLabel as refusal:
                set_aside(self.ids[row], refusal)
        return found

    @cached_property
    def given(self) -> dict[int, str]:
        """The rows whose labels were not bought: they are in the pool, or were taught."""
        taught = self._books.examples.taught
        by_features = {row_key(each.values): each.label for each in taught}
        by_id, unbought = {each.id: each.label for each in taught}, {}
        for row, at in enumerate(self._pool.offered if taught else ()):
            values, id = self.values[row], self._pool.own_ids[at]
            if (label := by_features.get(row_key(values))) and not self._books.find(self.ids[row]):
                unbought[row] = by_id.get(taught_id(values, id)) or label  # copies may differ
        return unbought | self.written

    def asked(self, before: float = np.inf) -> Mask:
        """The rows that need no purchase, going by the purchases with numbers under `before`."""
        own = np.array([bool(p and p.number < before) for p in map(self._books.find, self.ids)])
        own[list(self.given)] = True
        return np.isin(self.originals, self.originals[own])

    def answers(self) -> tuple[list[str | None], list[str | None]]:
        """Each row's own answer, and then the same with copies given their original's."""
        own = [purchase.label if purchase else None for purchase in map(self._books.find, self.ids)]
        for row, label in self.given.items():
            own[row] = label
        originals = self.originals.tolist()
        shared = {first: label for first, label in zip(originals, own, strict=True) if label}
        return own, [
            label or shared.get(first) for first, label in zip(originals, own, strict=True)
        ]

    def guesses(self) -> Guesses:
        """By the books' classifier. The latest check tested it just before it learnt those rows."""
        evidence, rounds = self._books.assessment.evidence, read_rounds(self._state.ledger)
        drawn = [n for each in rounds if each.method == CHECK for n in each.numbers]
        cases = evidence.arrivals()
        cases = cases[np.isin(cases[:, NUMBER], drawn)]
        chance = self.calibrated(cases, fading(cases, evidence.learnt))
        # Checks that follow one another count together, as no harder rows were taken out between.
        picked = [each.numbers.stop for each in rounds if each.method != CHECK]
        latest = cases[cases[:, NUMBER] >= max(picked, default=0)]
        return Guesses(*evidence.signals(self.values), chance, latest[:, RIGHT] > 0)

    def calibrated(self, fair: Floats, weights: Floats | float = 1.0) -> Chance | None:
        """Purchases are the hardest rows, so chances fitted to them are too low for the rest.

        They give the slopes, and the `fair` cases the level.
        """
        chance, cases, *_ = self._books.assessment.evidence.fit(thorough=True)
        if not self._books.classifier.ready or not (cases or len(fair)):
            return None
        if not len(fair):
            return chance
        prior = chance.loosened(max(1, cases / _WORTH_OF_HARD_CASES))
        free_level = prior.covariance + np.diag([1, 0, 0, 0])
        return Chance(prior.coefficients, free_level).updated(fair, weights)

    def publish(self, guesses: Guesses) -> dict[str, Any]:
        """Write the file, if one is wanted. Returns what `select --json` says of the labels."""
        job, (own, known), progress = self._pool.job, self.answers(), Checkpoint()
        guessed = np.array([label is None for label in known])
        local = overall = curve = None
        if not guessed.any():
            overall = {"estimate": 1.0, "low": 1.0, "high": 1.0, "rough": False}
        elif len(guesses.fair) and guesses.chance:
            found = wilson(float(guesses.fair.mean()), len(guesses.fair))
            local = found | {"rough": is_rough(found, len(guesses.fair))}
            found = {name: 1 - guessed.mean() * (1 - each) for name, each in found.items()}
            overall = found | {"rough": is_rough(found, len(guesses.fair))}
            chances = guesses.chance.of(guesses.signals[guessed])
            curve = accuracy_by_share(chances, local["estimate"]).tolist()
        reason = "no rows were checked at random" if guessed.any() else "the model answered none"
        verdict = {"current_accuracy": local, "cannot_tell": None if local else reason}
        progress.facts["judged"] = len(self._books.purchases), verdict | {"by_share": curve}
        if job.predictions:
            last = self._state.ledger.facts().get("predictions")
            rows = self._predictions(guesses, own, known)
            progress.facts["predictions"] = write_predictions(
                job.predictions, rows, job.spreadsheet, last
            )
        self._state.commit(progress)
        word = "agreement" if self.by_llm else "accuracy"
        return {
            "answered_locally": own.count(None) / len(own),
            word: overall,
            f"local_{word}": local,
        }

    def _predictions(
        self, guesses: Guesses, own: list[str | None], known: list[str | None]
    ) -> Iterator[Prediction]:
        classifier, chance = self._books.classifier, guesses.chance
        chances = chance.of(guesses.signals).tolist() if chance else [None] * len(self)
        for row, id in enumerate(self._pool.own_ids.cells.gather(self._pool.offered)):
            if known[row]:
                yield Prediction(id, known[row], "labeller" if own[row] else "model", 1.0)
            else:
                label = classifier.name(guesses.codes[row]) or None
                yield Prediction(id, label, "model", chances[row])
