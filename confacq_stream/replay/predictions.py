"""A replay's predictions, kept beside the ledger so that a resumed run can write them all.

They are too many for the ledger. Their file is synced before each commit, and the commit records
its length, so whatever a kill left beyond that length is cut off.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from pydantic_core import from_json, to_json

from confacq_stream.formats.tables.predictions import write_predictions
from confacq_stream.kafka.daemon.predicting import Arrived, standing_prediction
from confacq_stream.records.predictions import Prediction
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.records import Checkpoint

FILE_NAME = "predictions.log"


class KeptPredictions:
    def __init__(self, state: State) -> None:
        self._state, self._path = state, state.folder / FILE_NAME
        # `samples` is how far into the stream they reach.
        self._bytes, self.samples = state.ledger.facts().get("predicted", (0, 0))
        if self._bytes > (self._path.stat().st_size if self._path.exists() else 0):
            self._bytes = self.samples = 0  # the ledger was copied without the file
        self._unstored: list[bytes] = []

    def add(self, batch: Arrived) -> None:
        rows = [
            (each.id, each.label, each.probability_correct, position in batch.bought)
            for position, each in enumerate(batch.predictions)
        ]
        self._unstored.append(to_json(rows) + b"\n")
        self.samples += len(rows)

    def store(self, into: Checkpoint) -> None:
        with self._path.open("ab") as file:
            file.truncate(self._bytes)
            file.writelines(self._unstored)
            file.flush()
            os.fsync(file.fileno())
        self._bytes += sum(map(len, self._unstored))
        self._unstored = []
        into.facts["predicted"] = self._bytes, self.samples

    def write(self, path: Path, spreadsheet: bool | None) -> None:
        """Write those that are stored, with the labeller's answers as they now stand."""
        last = self._state.ledger.facts().get("predictions_digest")
        digest = write_predictions(path, self._standing(), spreadsheet, last)
        self._state.commit(Checkpoint(facts={"predictions_digest": digest}))

    def _standing(self) -> Iterator[Prediction]:
        with self._path.open("rb") as file:
            for line in file:
                for id, label, chance, was_bought in from_json(line):
                    purchase = self._state.books.find(id) if was_bought else None
                    if purchase and purchase.label is not None:
                        yield standing_prediction(purchase)
                    else:
                        yield Prediction(id, label, "model", chance)
