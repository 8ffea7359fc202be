"""How an `Acquirer` starts: on given rows, on the first samples, or from a state folder.

`api/kept.py` is imported late throughout, as the ledger's libraries are slow to load.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from confacq_stream._errors import InputError
from confacq_stream.api.arguments import first_rows, row_count, segment_column, single_rows
from confacq_stream.api.run import Run
from confacq_stream.books.settings import Settings
from confacq_stream.features.frames import several
from confacq_stream.features.inference import FIRST_ROWS
from confacq_stream.features.labels import as_text, checked_labels
from confacq_stream.learning.start import started
from confacq_stream.stream.engine import Engine

_FEWEST_FIRST_ROWS = 50  # with no rows given, the columns and scaling come from at least so many


@dataclass
class Start:
    settings: Settings
    model: Any
    test: Any
    columns: dict[str, Any]  # the keywords about columns, as `started` takes them
    folder: Path | None
    early: list[Any] = field(default_factory=list)  # samples that were too few to start on

    @property
    def embedded(self) -> list[str]:
        return several(self.columns["embed"]) + several(self.columns["image"])

    def resumed(self) -> Run | None:
        """None unless the folder holds a ledger."""
        if self.folder is None:
            return None
        from confacq_stream.api.kept import Kept

        return Kept.resumed(self.folder, self.settings, self.columns)

    def on_samples(self, X: Any, times: Any) -> Run | None:
        """None until there are enough. Those before that are counted, but not bought."""
        if times is None and self.settings.per is not None:
            raise InputError("a budget with `per` needs the `time` of each sample")
        first = first_rows(X, FIRST_ROWS)
        fewest = min(_FEWEST_FIRST_ROWS, (self.settings.horizon or 1e9) / 4)
        if len(self.early) + row_count(X) < fewest and not self._needs_no_scaling(first):
            self.early += single_rows(X)
            return None
        return self.on_rows(self.early + single_rows(first) if self.early else first)

    def on_rows(self, X: Any, y: Any = None, evaluation: Any = None) -> Run:
        settings, columns, test = self.settings, self.columns, None
        y = list(y) if isinstance(y, Iterator) else y  # a ledger reads it again
        classifier, train, labels = started(
            X, y, self.model, settings, evaluation=evaluation, **columns
        )
        space = classifier.space
        if evaluation is not None:
            evaluation = np.array(space.values(evaluation))
        if self.test is not None:
            rows = np.array(space.values(self.test[0]))
            test = rows, [*map(as_text, checked_labels(self.test[1], len(rows)))]
        if self.folder is None:
            by = segment_column(settings.by, space.fitted, columns["keep"], columns["ignore"])
            run = Run(Engine(settings, classifier, train, labels, evaluation, test=test), by)
        else:
            from confacq_stream.api.kept import Kept, training_texts
            from confacq_stream.store.ledger.records import Given

            texts = training_texts(space, X, y, columns["missing"]) if labels else {}
            labels = [*map(as_text, labels)]
            given = Given(space, train, labels, evaluation, space.notes, texts=texts, test=test)
            run = Kept(self.folder, given, settings, columns, classifier)
        if self.early:
            run.engine.pass_over(len(self.early))
        return run

    def _needs_no_scaling(self, X: Any) -> bool:
        """Where there are only texts and images, one sample is enough to start on."""
        rows, embedded = single_rows(first_rows(X, 1)), {*self.embedded}
        return bool(rows) and isinstance(rows[0], dict) and rows[0].keys() - {"id"} == embedded
