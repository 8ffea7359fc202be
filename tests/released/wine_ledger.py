"""The small ledger of version 1 that was made without a command: its inputs and its steps.

Unlike the others it has unsent requests and a skip. The rows are scikit-learn's copy of the UCI
wine data. It was stored after `feed(state, range(100))`, one skip and five requests sent.
"""

import json

import numpy as np
from sklearn.datasets import load_wine

from confacq_stream.books.settings import Settings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.wire.messages import Message
from confacq_stream.records.block import Samples
from confacq_stream.store.given import Given
from confacq_stream.store.ledger.records import Checkpoint, Run, Source

_wine = load_wine()
_order = np.argsort(np.arange(178) * 37 % 178)  # a shuffle that no library can change
_values, _labels = _wine.data[_order, :4], _wine.target[_order].astype(str).tolist()
GIVEN = Given(FeatureSpace.fit(_values[:30]), _values[:30], _labels[:30])
STREAM, LABELS = _values[30:], _labels[30:]
SETTINGS = Settings(budget=20, horizon=len(STREAM), model="logistic", refit_every=4, delta_b=5)
FIXED = {"command": "run"}


def feed(state, offsets):
    """Offer part of the stream as the daemon would. Every third sample gets no label."""
    progress = Checkpoint(
        offsets={("wine.samples", 0): offsets.stop},
        runs=[Run("wine.samples", 0, offsets.start, offsets.stop)],
    )
    samples = Samples(STREAM[offsets], [f"wine-{offset:03}" for offset in offsets])
    for position, purchase in state.engine.offer(
        samples, lambda at: LABELS[offsets[at]] if offsets[at] % 3 else None
    ):
        offset = offsets[position]
        source = Source(None, "wine.samples", 0, offset, STREAM[offset].tolist(), {"vat": offset})
        progress.sources[purchase.number] = source
        progress.messages.append(Message("wine.requests", purchase.id.encode(), b"{}"))
    state.commit(progress, history=True)


def contents(ledger):
    """What the ledger holds, as JSON would give it back."""
    status = ledger.status()
    counted = ("seen", "spent", "pending", "labelled", "skipped", "refits", "confidence")
    found = {
        "status": {name: status[name] for name in counted},
        "purchases": ledger.purchase_columns("id", "gain", "probability", "state", "label"),
        "sources": ledger.sources(),
        "offsets": list(ledger.offsets().items()),
        "journal": list(ledger.journal()),
        "events": ledger.events(),
        "counts": ledger.counts(),
        "unsent": ledger.unsent(),
    }
    return json.loads(json.dumps(found))
