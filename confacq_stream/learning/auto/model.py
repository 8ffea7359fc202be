"""The `auto` model behind the protocol that every model shares."""

import copy
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from confacq_stream._arrays import Floats, Values
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.auto import stack
from confacq_stream.learning.auto.members import MEMBERS
from confacq_stream.learning.auto.rows import MOST_UNLABELLED, Rows, thinned
from confacq_stream.learning.models.base import Guidance, Model, Votes


class AutoModel(Model):
    _stack: stack.Stack
    _classes: list[Any]
    can_refit = uses_unlabelled = True
    refit_growth = 0.05  # Its fits cost more, and so few more labels hardly change it.

    def __init__(self, space: FeatureSpace, seed: int, named: Mapping[str, str | None]) -> None:
        self._space, self._seed, meanings = space, seed, _meanings(named)
        self.described = tuple(meanings) if space.embedder else ()
        gaps = np.full((len(self.described), len(space.plain)), np.nan)
        texts = {column: [meanings[name] for name in self.described] for column in space.embedded}
        images = {column: [None] * len(self.described) for column in space.images}
        self._names = space.points(space.assemble(gaps, texts | images, unread={}))
        self.guidance = Guidance(self._names[:0], np.empty(0))

    def is_fitted(self, example: Values) -> bool:
        return False

    def guided(self, guidance: Guidance, unlabelled: Values | None) -> Model:
        if unlabelled is not None:
            points = self._space.points(thinned(unlabelled, MOST_UNLABELLED))
            guidance = guidance._replace(unlabelled=points)
        model, width = copy.copy(self), self._space.width
        model.guidance = guidance._replace(unlabelled=guidance.unlabelled.reshape(-1, width))
        return model

    def fit(self, values: Values, labels: list[Any], weights: Floats | None) -> Model:
        """`labels` go on past `values`, with one for each of the described classes."""
        points, names = self._space.points(values), len(self._names)
        if names:
            points = np.concatenate([points, self._names])
            weights = None if weights is None else np.append(weights, np.ones(names))
        classes, codes = np.unique(labels, return_inverse=True)
        rows, (unlabelled, kept) = Rows.of(points, codes, weights, len(classes)), self.guidance
        lesson = stack.Lesson(rows, unlabelled, self._space.encoding.width, names, self._seed)
        recipe = stack.Recipe.from_array(kept) if len(kept) else None
        fitted = copy.copy(self)
        (fitted._stack, recipe), fitted._classes = stack.fit(lesson, recipe), classes.tolist()
        fitted.guidance = self.guidance._replace(recipe=recipe.to_array())
        shares = sorted(zip(MEMBERS, recipe.shares.tolist(), strict=True), key=lambda s: -s[1])
        fitted.members = {name: round(share, 3) for name, share in shares if share}
        return fitted

    def votes(self, values: Values, odds: bool) -> Votes:
        return Votes.likeliest(self._classes, self._stack.probabilities(self._space.points(values)))

    @cached_property
    def estimator(self) -> Any:
        from confacq_stream.learning.auto.exported import AutoClassifier

        width = self._space.width
        unfitted = AutoClassifier(width - self._space.encoding.width, self._seed)
        return unfitted.holding(self._stack, np.array(self._classes), width)


def _meanings(descriptions: Mapping[str, str | None]) -> dict[str, str]:
    """Each class in words. If any is only a number or a letter, the others would take its rows."""
    texts = {}
    for name, description in descriptions.items():
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_-]+", " ", name)
        parts = [words] if re.search(r"[^\W\d_]{2}", words) else []
        texts[name] = ": ".join(filter(None, [*parts, description]))
    return texts if all(texts.values()) else {}
