"""Keeps the data from which the chance of being right is fitted, while labels come in.

Between refreshes the chance is one fixed function of a row, so batching cannot change it.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from confacq_stream._arrays import Codes, Floats, Mask, Values
from confacq_stream.estimates import cases
from confacq_stream.estimates.cases import FIRST_GIVEN, LEARNT, NUMBER, PREDICTED, TRUTH, Fitted
from confacq_stream.estimates.chance import NEAREST, RIGHT, Chance
from confacq_stream.estimates.current import Rows
from confacq_stream.estimates.fair import FairRows, fair_rows, row_keys
from confacq_stream.estimates.folds import FOLDS, coded, fair_cases
from confacq_stream.estimates.scarcity import Scarcity, too_scarce
from confacq_stream.estimates.signals import PLAIN, Labelled, signals, strangeness
from confacq_stream.features.metric import Metric
from confacq_stream.learning.classifier import Classifier
from confacq_stream.records.purchase import Bought, Examples, learnable, row_key
from confacq_stream.records.snapshot import Part, Stored

# These bound the cost of a purchase, however many labels there are.
_MOST_LABELLED = 20_000
_MOST_ARRIVALS, _MOST_STRANGENESS = 1024, 200
_MOST_FOLD_CASES = 2000
_ENOUGH_FOLD_CASES = 1000
# One more fold is fitted whenever the labels have grown so much, if it has this many rows.
_GROWTH, _WORTH_A_FIT = 1.25, 100
_STILL_HARD = 0.85


class Evidence(Part):
    STORED = {
        "numbers": "_numbers",
        "codes": "_codes",
        "learnt": "learnt",
        "folds": "folds",
        "folded_at": "_folded_at",
        "arrivals": "_arrivals",
        "changed_at": "changed_at",
        "strangeness": "strangeness",
        "scales": "scales",
    }

    def __init__(
        self,
        classifier: Classifier,
        train: Values,
        labels: Sequence[str],
        bought: Examples,
        seed: int,
    ) -> None:
        self._classifier, self._bought, self._seed = classifier, bought, seed
        self._train, self._labels = train, labels
        self._numbers, self._codes = np.empty(0, np.int64), np.empty(0, np.int32)  # of purchases
        self.learnt = self._folded_at = len(train)
        self.folds = self._arrivals = cases.NO_CASES
        self.changed_at: int | None = None  # the first purchase since the stream last changed
        self.strangeness = np.empty(0)  # of the latest labels since then, as they came
        self.chance, self.makes_folds = Chance(), True
        self.metric, self.scales = Metric(classifier.space), PLAIN  # the scales as last taken up
        self._fresh: Floats | None = None  # a thorough fit's folds of the present rows
        self._taught_keys: set[bytes] = set()

    @property
    def taught(self) -> int:
        """Bought labels that the classifier has learnt."""
        return self.learnt - len(self._train)

    @property
    def bought_labels(self) -> int:
        return len(self._numbers)

    @property
    def labelled(self) -> int:
        return len(self._train) + len(self._numbers)

    @property
    def scarcity(self) -> Scarcity:
        """How the classifier differs from the lesser models that made the cases."""
        if not len(self.folds) and not self.taught:
            return Scarcity()
        taught = (self._bought[number] for number in self._numbers[: self.taught])
        cold = sum(purchase.probability_correct is None for purchase in taught)
        return Scarcity.of(self._learnt_codes, len(self._classifier.classes), cold)

    @property
    def too_scarce(self) -> bool:
        return self._classifier.can_refit and too_scarce(self._learnt_codes)

    @property
    def _learnt_codes(self) -> Codes:
        return self.labelled_rows.codes[: self._given + self.taught]

    def state(self) -> Stored:
        return super().state() | self.chance._asdict()

    def restore(self, stored: Stored) -> None:
        super().restore(stored)
        self.chance = Chance(stored["coefficients"], stored["covariance"])
        self._gather()

    def start(self, refitted: bool) -> None:
        self.scales = PLAIN if self.metric.scales is None else self.metric.scales
        self.take_labels(refitted)
        self.folds, self._folded_at = self._fold(_ENOUGH_FOLD_CASES), self.learnt

    def signals(self, values: Values) -> tuple[Codes, Floats]:
        return signals(self._classifier, values, self.labelled_rows)

    def on_purchase(self, number: int, values: Values) -> float:
        codes, found = self.signals(values[None])
        case, slot = [*found[0], np.nan, self.learnt, number, codes[0], -1], number % _MOST_ARRIVALS
        if (short := slot + 1 - len(self._arrivals)) > 0:
            self._arrivals = np.vstack([self._arrivals, np.full((short, len(case)), np.nan)])
        self._arrivals[slot] = case
        return float(self.chance.of(found)[0])

    def on_label(self, purchase: Bought, first: bool) -> None:
        if first and purchase.label is not None and len(purchase.values):
            point = self._classifier.space.points(purchase.values[None])[0]
            found = strangeness(point, self._classifier.code(purchase.label), self.labelled_rows)
            self.strangeness = np.append(self.strangeness[1 - _MOST_STRANGENESS :], found)
        case = self._arrivals[purchase.number % _MOST_ARRIVALS :][:1]
        if len(case) and case[0, NUMBER] == purchase.number:
            right = purchase.label == self._classifier.classes[int(case[0, PREDICTED])]
            case[0, RIGHT] = np.nan if purchase.label is None else right
            case[0, TRUTH] = -1 if purchase.label is None else self._classifier.code(purchase.label)

    def note_change(self) -> None:
        self.changed_at, self.strangeness = len(self._bought.purchases), np.empty(0)

    def arrivals(self, since: int | None = None) -> Floats:
        """The answered purchases' cases, oldest first."""
        found = self._arrivals[~np.isnan(self._arrivals[:, RIGHT])]
        found = found[found[:, NUMBER] >= (since or 0)]
        return np.asarray(found[found[:, NUMBER].argsort()])

    def take_labels(self, refitted: bool) -> None:
        """Measure to every label that has come. If `refitted`, the classifier learnt them all."""
        labelled = learnable(self._bought)
        self._numbers = np.array([purchase.number for purchase in labelled], np.int64)
        self._codes = coded(self._classifier, [str(purchase.label) for purchase in labelled])
        if refitted:
            self.learnt = len(self._train) + len(labelled)
        self._gather()

    def fold_if_due(self) -> None:
        scales = PLAIN if self.metric.scales is None else self.metric.scales
        if self.changed_at is None and not np.array_equal(scales, self.scales):
            self.start(refitted=True)  # Folds under the old metric would mislead.
        due = max(_GROWTH * self._folded_at, _WORTH_A_FIT * FOLDS)
        # Folds of a stream that has changed would mix its past with its present.
        if self.learnt >= due and self.changed_at is None:
            self.folds = np.vstack([self.folds, self._fold(1)])[-_MOST_FOLD_CASES:]
            self._folded_at = self.learnt

    def fit(self, thorough: bool = False, without: Sequence[int] = ()) -> Fitted:
        """Nothing changes. A `thorough` fit makes up for the folds that have faded.

        The purchases with the numbers in `without` are left out.
        """
        folds = self.folds
        if thorough and self.taught and self.changed_at is None:
            if self._fresh is None:
                worth = cases.fading(folds, self.learnt).sum()
                self._fresh = self._fold(int(min(self.learnt, _ENOUGH_FOLD_CASES) - worth))
            folds = np.vstack([folds, self._fresh])
        arrivals = self.arrivals()
        arrivals = arrivals[~np.isin(arrivals[:, NUMBER], without)]
        return cases.fit(folds, arrivals, self.learnt, self.changed_at)

    def untaught(self, values: Values, earlier: Values) -> Mask:
        """The rows that have not been taught since they came, which would make them look easy.

        A taught row is taken to be the first of its copies, here or `earlier`. Others are repeats.
        """
        keys, taught = self._taught_keys, self._bought.taught
        if not taught or not self.taught:
            return np.ones(len(values), np.bool_)
        keys.update(row_key(row.values) for row in taught[len(keys) :])
        own, kept = list(map(row_key, values)), np.ones(len(values), np.bool_)
        if found := keys.intersection(own):
            kept[[own.index(key) for key in found.difference(map(row_key, earlier))]] = False
        return kept

    def as_if_unbought(self, values: Values) -> Rows:
        """Recent rows' signals, where those that have since been labelled have their first ones.

        Else the hard rows, which are the ones bought, would all look easy.
        """
        if not len(values):
            return Rows(np.empty(0, np.int32), np.empty((0, RIGHT)), np.empty(0, np.int64))
        codes, found = self.signals(values)
        kept, known = self.untaught(values, values[:0]), np.flatnonzero(found[:, NEAREST] == 0)
        if not len(known):
            return Rows(codes, found, np.arange(len(values))).part(kept)
        arrivals = self.arrivals()
        first = {self._bought[int(case[NUMBER])].values.tobytes(): case for case in arrivals}
        own = {row: first.pop(key) for row in known if (key := values[row].tobytes()) in first}
        again = np.reshape(list(own.values()), (-1, cases.COLUMNS))
        rows = np.array(list(own), np.int64)
        codes[rows], found[rows] = again[:, PREDICTED], again[:, :RIGHT]
        # Purchases were the hardest rows for an older model. Drop some, or accuracy comes out low.
        if self.taught:
            shares = _STILL_HARD * ((again[:, LEARNT] + 1) / (self.learnt + 1)) ** 2
            kept[rows] = np.diff(np.floor(np.cumsum(shares)), prepend=0) > 0
            # Those bought before there was a model, or too long ago, have no first signals.
            cased = set(arrivals[:, NUMBER].tolist())
            bought = learnable(self._bought.purchases)
            caseless = {each.values.tobytes() for each in bought if each.number not in cased}
            for row in np.setdiff1d(known, rows):
                kept[row] &= (key := values[row].tobytes()) not in caseless
                caseless.discard(key)  # its other copies are repeats, as new rows may be
        return Rows(codes, found, np.arange(len(values))).part(kept)

    def fair_among(self, values: Values, recent: Values) -> FairRows:
        """Which of these rows are a fair test of the classifier on a stream like `recent`."""
        points = self._classifier.space.points
        taught = [self._bought[number].values for number in self._numbers[: self.taught]]
        keys = row_keys(points(np.vstack([self._train, *taught])))
        learnt = set(keys)
        rows, stream = points(values), points(recent)
        known = np.array([key in learnt for key in row_keys(rows)])
        # A purchase is among the recent rows because it was one of them, which is no repeat.
        repeats = Counter(key for key in row_keys(stream) if key in learnt)
        repeats -= Counter(keys[len(self._train) :])
        return fair_rows(rows, known, stream, repeats.total() / max(len(stream), 1))

    def _fold(self, wanted: int) -> Floats:
        values, codes = self._values, self.labelled_rows.codes
        if not self.taught:
            values, codes = values[: self._given], codes[: self._given]
        wanted *= self.makes_folds
        found = fair_cases(
            self._classifier, values, codes, self._seed + self.learnt, wanted, self.scales
        )
        rows = FIRST_GIVEN - found[:, NUMBER].astype(np.int64)
        found[:, LEARNT], found[:, NUMBER] = self.learnt, self._origins[rows]
        return found

    def _gather(self) -> None:
        step = (self.labelled - 1) // _MOST_LABELLED + 1 or 1
        train, bought = self._train[::step], self._numbers[::step].tolist()
        self._values = np.vstack([train, *(self._bought[number].values for number in bought)])
        codes = np.concatenate([coded(self._classifier, self._labels[::step]), self._codes[::step]])
        given = FIRST_GIVEN - np.arange(0, len(self._train), step)
        self._origins = np.append(given, self._numbers[::step].clip(-1))  # as cases have them
        self._given, self._fresh = len(train), None
        points = self._classifier.space.points(self._values)
        self.labelled_rows = Labelled(points, codes, self.scales)
