"""The probabilities that a model in another service sends with each sample."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from confacq_stream._arrays import Floats, Mask, Values
from confacq_stream._errors import InputError
from confacq_stream._text import folded, listed, shown
from confacq_stream.features.columns import Column, locate, number
from confacq_stream.features.frames import PROBABILITIES
from confacq_stream.features.labels import Classes

# A model that knows the labels' classes is seldom this sure of one that no row has.
_FEWEST_UNPAIRED, _UNPAIRED_SHARE = 3, 0.05
_OPPOSITES = {"1": "0", "0": "1", "true": "false", "false": "true", "yes": "no", "no": "yes"}


def probability_columns(
    prefix: str, cells: Mapping[str, Iterable[Any]], labels: Iterable[Any]
) -> list[Column]:
    """One for each class that the rows have probabilities of, or else for each of `labels`."""
    if not prefix.strip():
        raise InputError("`probabilities` needs the start of the columns' names, such as p_")
    starts = (
        name for name in cells if name != PROBABILITIES and name.lower().startswith(prefix.lower())
    )
    classes = {name: name[len(prefix) :] for name in starts if len(name) > len(prefix)}
    if not classes and None not in (found := locate([prefix], list(cells))):
        classes = {list(cells)[found[0] or 0]: "1"}  # a score is the chance of 1, yes or true
    labels = list(labels)
    if len(classes) == 1:
        ((name, label),) = classes.items()
        return [Column(name, "probability", label=label, against=_other(name, label, labels))]
    if not classes:
        sent = [
            key
            for cell in cells.get(PROBABILITIES, ())
            if isinstance(cell, Mapping)
            for key in cell
        ]
        classes = {prefix + label: label for label in Classes(sent or labels).names}
    if len(classes) < 2:
        raise InputError(
            f"`probabilities` needs two classes or more, and no column starts with "
            f"{shown(prefix)}: there are {listed(list(cells))}. If only later rows have them, "
            "name the model's classes with `classes`"
        )
    return [Column(name, "probability", label=label) for name, label in classes.items()]


def _other(column: str, label: str, labels: Sequence[Any]) -> str:
    """The class that a binary model's only score is against."""
    known = Classes(labels)
    others = [name for name in known.names if name != known.match(label)]
    if len(others) == 1 and len(known.names) == 2:
        return (
            others[0] if known.match(label) == label else _OPPOSITES.get(folded(label), others[0])
        )
    if len(known.names) < 3 and folded(label) in _OPPOSITES:
        return _OPPOSITES[folded(label)]
    raise InputError(
        f"{shown(column)} is the only column of probabilities, which is enough for two classes: "
        f"name {shown(label)} and the other with `classes`, or give a column for each class"
    )


def unpaired(
    classes: Sequence[str], predicted: Iterable[str], labels: Iterable[Any], named: Collection[str]
) -> str | None:
    """Why some rows' labels cannot judge a model's predictions for them, if they cannot.

    A model may lack a class, and a class may be rare. But if some labels are no class of the
    model's while a class that it often predicts is never a label, the two name classes differently.
    Labels among those `named` are classes in their own right.
    """
    known, declared = Classes(allowed=classes), Classes(allowed=named)
    met, strays = set(), Counter[str]()
    for label, count in Counter(labels).items():
        if (name := known.match(label)) is not None:
            met.add(name)
        elif declared.match(label) is None:
            strays[label] = count
    votes = Counter(predicted)
    unmet = Counter({name: votes[name] for name in classes if votes[name] and name not in met})
    if min(strays.total(), unmet.total()) < max(_FEWEST_UNPAIRED, _UNPAIRED_SHARE * votes.total()):
        return None
    return (
        f"the labels and the model's probabilities do not pair off: no column is for the label "
        f"{listed([*strays])}, and no label is the predicted class {listed([*unmet])}. Name the "
        "columns after the labels, or if these are different classes, list them all in `classes`"
    )


def refuse_unpaired(
    classes: Sequence[str], values: Values, labels: Sequence[Any], named: Collection[str]
) -> None:
    """Raise what `unpaired` finds. `values` are the classes' probabilities."""
    rows = [row for row, label in enumerate(labels) if label is not None]
    if classes and rows:
        predicted = [classes[at] for at in values[rows].argmax(axis=1)]
        if cause := unpaired(classes, predicted, (labels[row] for row in rows), named):
            raise InputError(cause)


class Probabilities:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns = columns
        self.width = len(columns)  # among a row's values
        self._against = tuple(column.against for column in columns if column.against)
        self.classes = (*(column.label for column in columns), *self._against)
        self._known = Classes(allowed=self.classes)
        self._slack = min(0.02 + 0.001 * len(columns), 0.1)  # they are often rounded

    def by_class(self, rows: Values) -> Floats:
        sent = np.asarray(rows, np.float64)
        return np.hstack([sent, 1 - sent.clip(max=1)]) if self._against else sent

    def read(self, sent: Any) -> list[float]:
        """From an object by class. One that leaves a class out gives it no chance."""
        if not isinstance(sent, Mapping):
            raise InputError(f"the probabilities must be an object by class, not {shown(sent)}")
        row = [0.0] * len(self.classes)
        for label, cell in sent.items():
            chance, place = number(cell), self._place(label)
            if chance is None:
                raise InputError(f"the probability of {shown(label)} is {shown(cell)}, no number")
            if place is not None:
                row[place] += chance
            elif chance:
                raise InputError(
                    f"there is a probability of {shown(label)}, but the model's classes are "
                    f"{listed(self.classes)}; name them all with `classes`"
                )
        if self._against:  # the object may give either class, or both
            return row[:1] if 0 in map(self._place, sent) else [1 - row[1] if sent else np.nan]
        return row

    def certain_of(self, label: Any) -> Floats:
        """Probability 1 for this label, or equal shares if the model lacks its class."""
        place, row = self._place(label), np.zeros(len(self.classes))
        row[slice(None) if place is None else place] = 1
        return row[: self.width] / float(row.sum())

    def faults(self, rows: Values) -> Mask:
        within = ((rows >= 0) & (rows <= 1 + 1e-6)).all(axis=1)
        with np.errstate(invalid="ignore", over="ignore"):
            return np.asarray(~within | (np.abs(self.by_class(rows).sum(axis=1) - 1) > self._slack))

    def fault(self, row: Values) -> str:
        if np.isnan(row).all():
            names = [column.name for column in self._columns]
            return f"the probabilities are missing; expected {listed(names)}"
        for label, chance in zip(self.classes, row.tolist(), strict=False):
            if not 0 <= chance <= 1 + 1e-6:
                cause = "missing" if chance != chance else f"{chance:g}, not between 0 and 1"
                return f"the probability of {shown(label)} is {cause}"
        hint = "; if the model has other classes, name them all with `classes`" * bool(
            row.sum() < 1
        )
        return f"the probabilities of {listed(self.classes)} add up to {row.sum():.3g}, not 1{hint}"

    def _place(self, label: Any) -> int | None:
        name = self._known.match(label)
        if name is None:  # the object's keys may be the columns' names
            names = [folded(column.name) for column in self._columns]
            return names.index(folded(label)) if folded(label) in names else None
        return self._known.code(name)
