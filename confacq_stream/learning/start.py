"""Builds the first classifier from the rows, labels and model that a Python caller gives."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream._settings import ModelSettings
from confacq_stream.features import frames
from confacq_stream.features.columns import locate, require
from confacq_stream.features.inference import Hints
from confacq_stream.features.labels import as_text, checked_labels, is_marked
from confacq_stream.features.probabilities import refuse_unpaired
from confacq_stream.features.space import FeatureSpace
from confacq_stream.features.training_labels import settled_labels
from confacq_stream.learning import catalogue
from confacq_stream.learning.classifier import Classifier

_log = logging.getLogger("confacq_stream")
_UNNAMED = re.compile(r"(Unnamed: \d+)?")  # as pandas and Polars read a header's empty cell


def started(
    X: Any,
    y: Any,
    model: Any,
    settings: ModelSettings,
    *,
    ignore: Sequence[str] = (),
    text: Sequence[str] = (),
    missing: Sequence[str] = (),
    embed: Sequence[str] = (),
    embedder: str | None = None,
    image: Sequence[str] = (),
    image_embedder: str | None = None,
    image_root: str | None = None,
    probabilities: str | None = None,
    keep: Sequence[str] = (),
    feature: Sequence[str] = (),
    evaluation: Any = None,
) -> tuple[Classifier, Values, list[Any]]:
    """A classifier in a space fitted to `X`, with the training rows' values and labels.

    With no `y`, `X` gives only the columns and their scale; with no `X`, `evaluation` does.
    """
    embed, image = frames.several(embed), frames.several(image)
    X, evaluation = (frames.as_embedded_column(rows, embed + image) for rows in (X, evaluation))
    if X is None or frames.count_rows(X) == 0:
        if y is not None and len(y):
            raise InputError(f"there are {len(y)} labels for 0 training rows")
        if evaluation is None:
            raise InputError(
                "there are no training rows; give some, even without labels, or `evaluation`"
            )
        X, y = evaluation, None
    labels = [] if y is None else checked_labels(y, frames.count_rows(X))
    classes = tuple(getattr(settings, "classes", ()) or ())
    marks = list(map(as_text, frames.several(missing)))
    X, labels, notes = _labelled_rows(X, labels, marks)
    known = [*classes, *map(as_text, getattr(model, "classes_", ()))]
    labels, label_notes = settled_labels(labels, known, "`classes` with every class")
    names = [column.name for column in frames.named_cells(X)[0]]
    needed = set(getattr(model, "feature_names_in_", ()))  # a fitted model keeps its columns
    unnamed = [name for name in names if _UNNAMED.fullmatch(name) and name not in needed]
    ids = [names[at] for at in locate(["id"], names) if at is not None and names[at] not in needed]
    text, feature = _named(text, names), _named(feature, names)
    is_stream = not labels and X is not evaluation and hasattr(settings, "horizon")
    left_out = {
        *_named(ignore, names),
        *_named(keep, names),
        *unnamed,
        *set(ids).difference(text, feature),
    }
    space = FeatureSpace.fit(
        X,
        settings.scale,
        text,
        marks,
        embed=embed,
        embedder=embedder,
        image=image,
        image_embedder=image_embedder,
        image_root=image_root,
        probabilities=probabilities,
        labels=classes or labels,
        ignore=left_out,
        hints=Hints([*feature, *needed.intersection(names)], stream=is_stream),
    )
    space.notes += notes + label_notes
    if unnamed:
        space.notes.append(f"training columns left out for having no name: {len(unnamed)}")
    for note in space.notes:
        _log.warning("%s", note)
    model = catalogue.model_for(settings, space, model)
    descriptions, costs = getattr(settings, "descriptions", {}), getattr(settings, "costs", {})
    classifier = Classifier(model, space, settings.seed, classes, marks, descriptions, costs)
    train: Values = np.empty((0, space.value_width))
    if labels:
        train = space.training_values(X, labels)
        train = train.copy() if train is X or train.base is not None else train
        refuse_unpaired(space.remote_classes, space.probabilities(train), labels, classes)
    unlabelled = None
    if evaluation is not None and classifier.uses_unlabelled:
        with suppress(InputError):  # The caller reads these rows too, and says what is wrong.
            unlabelled = space.values(evaluation)
    classifier.start(train, labels, unlabelled)
    return classifier, train, labels


def _labelled_rows(X: Any, labels: list[Any], marks: list[str]) -> tuple[Any, list[Any], list[str]]:
    """Drop rows whose label is in `missing`. If all are, keep the rows to take columns from."""
    marked = {label for label in set(labels) if is_marked(label, marks)}
    if not marked:
        return X, labels, []
    rows = [row for row, label in enumerate(labels) if label not in marked]
    note = f"training rows left out for having no label: {len(labels) - len(rows):,}"
    return frames.rows_of(X, rows) if rows else X, [labels[row] for row in rows], [note]


def _named(wanted: Any, names: list[str]) -> list[str]:
    """The columns of these names, or those that were made from their lists and dicts."""
    found = []
    for name in map(str, frames.several(wanted)):
        parts = [part for part in names if part.startswith(f"{name}.") and name not in names]
        found += parts or [names[require([name], names)[0]]]
    return found
