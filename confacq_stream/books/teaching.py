"""Which labels from elsewhere are new, which are known already, and which are corrections.

A row is known by its features, and by its id if it has one. Copies that come together are each a
row, since coarse features repeat with several labels. A training row is never relabelled: a new
sample with its features would look the same as a correction.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream.learning.classifier import Classifier
from confacq_stream.records.purchase import Bought, row_key, taught_row

_Labelled = tuple[str, str | None]  # a row's key, and its label


class Lesson(NamedTuple):
    place: int  # among the rows that came together
    row: Bought
    is_new: bool


class Teaching:
    def __init__(
        self, taught: list[Bought], train: Values, labels: Sequence[str], classifier: Classifier
    ) -> None:
        self._taught, self._train, self._labels = taught, train, labels
        self._classifier, self._features = classifier, {taught_id(row.values) for row in taught}
        self._by_key: defaultdict[str, list[Bought]] = defaultdict(list)
        for row in taught:
            self._by_key[row.id].append(row)

    def take(
        self, values: Values, labels: Sequence[str], ids: Sequence[str] | None
    ) -> tuple[list[Lesson], list[str]]:
        """Enter these rows. Gives those that changed anything, and what the user must be told."""
        keys = [taught_id(row, ids[at] if ids else "") for at, row in enumerate(values)]
        unmet, replaceable = Counter[_Labelled](zip(keys, labels, strict=True)), defaultdict(list)
        for row in (row for key in dict.fromkeys(keys) for row in self._by_key[key]):
            if not _use(unmet, (row.id, row.label)):
                replaceable[row.id].append(row)
        lessons, met, against_training = [], Counter[_Labelled](), 0
        for place, (key, label) in enumerate(zip(keys, labels, strict=True)):
            if not _use(unmet, (key, label)):
                continue
            if replaceable[key]:
                lessons.append(Lesson(place, row := replaceable[key].pop(), is_new=False))
                row.label = label
                continue
            in_training = self._in_training.get(features := taught_id(values[place]), Counter())
            met[features, label] += 1
            # Messages come one by one, so only earlier rows can show that these features repeat.
            is_another = ids and len(ids) == 1 and features in self._features
            if is_another or met[features, label] > in_training[label]:
                against_training += bool(in_training) and label not in in_training
                own = np.array(values[place], np.float64)
                self._taught.append(row := taught_row(-1 - len(self._taught), key, own, label))
                self._by_key[key].append(row)
                self._features.add(features)
                lessons.append(Lesson(place, row, is_new=True))
        replaced = sum(not lesson.is_new for lesson in lessons)
        unless = " (if they are other samples, give each an id)" * (not ids)
        warnings = {
            f"labels that replace those taught before for the same rows{unless}": replaced,
            "labels that contradict a training row, and are learnt beside it (to replace its "
            "label, correct the training rows)": against_training,
        }
        return lessons, [f"{what}: {count:,}" for what, count in warnings.items() if count]

    @cached_property
    def _in_training(self) -> dict[str, Counter[str]]:
        found: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for row, label in zip(self._train, self._labels, strict=True):
            found[taught_id(row)][self._classifier.classes[self._classifier.code(label)]] += 1
        return found


def taught_id(values: Values, id: str = "") -> str:
    return hashlib.sha256(row_key(values) + id.encode()).hexdigest()[:16]


def _use(counts: Counter[_Labelled], key: _Labelled) -> bool:
    """Take one away, if there is any."""
    counts[key] -= (had := counts[key] > 0)
    return had
