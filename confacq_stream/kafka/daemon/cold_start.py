"""The feature space of a daemon that is given no file, from the first messages of its topic."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from confacq_stream._errors import InputError
from confacq_stream._text import folded
from confacq_stream.books.settings import Settings
from confacq_stream.features.columns import LARGEST, RowError, is_missing, made_up_names, number
from confacq_stream.features.frames import PROBABILITIES, dotted
from confacq_stream.features.inference import STRAY_SHARE, Hints
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.wire.messages import KafkaRecord
from confacq_stream.formats.wire.samples import SampleReader
from confacq_stream.kafka.registry.message_format import MessageFormat
from confacq_stream.store.ledger.records import Given

_FEWEST_ROWS = 20

Cells = dict[str, Any]


def given_from_messages(
    records: Sequence[KafkaRecord], form: MessageFormat, reading: TableOptions, settings: Settings
) -> Given | None:
    """The space that these messages show, or None while too few of them are usable samples.

    A sample whose form or length differs from that of most is left out of the fit.
    """
    reader = SampleReader(form.layout, None, form.registry, reading.probabilities)
    reader.prepare(records)
    samples = []
    for record in records:
        with suppress(InputError):
            samples.append(reader.sample(record))
    forms = [len(each.features) if isinstance(each.features, list) else None for each in samples]
    width = Counter(forms).most_common(1)[0][0] if forms else None
    rows = [
        _cells(sample.features, sample.probabilities, reading, form.layout.id_at)
        for sample, its_width in zip(samples, forms, strict=True)
        if its_width == width
    ]
    rows = _without_strays([row for row in rows if row], reading)
    if len(rows) < _FEWEST_ROWS:
        return None
    try:
        space = _fit(rows, reading, settings, spare=int(max(1, STRAY_SHARE * len(rows))))
    except InputError as error:
        raise InputError(f"in the first samples of {records[0].topic}: {error}") from None
    notes = [f"columns and scaling are from the topic's first {len(rows):,} samples", *space.notes]
    train = np.empty((0, space.value_width))
    return Given(space.renamed(width is None), train, [], None, notes, reading.label)


def _fit(rows: list[Cells], reading: TableOptions, settings: Settings, spare: int) -> FeatureSpace:
    """As many as `spare` rows are taken out, if each has a cell that its column cannot read."""
    roles = reading.model_dump(include={"embed", "embedder", "image", "image_embedder", "text"})
    roles |= {"missing": reading.missing, "probabilities": reading.probabilities}
    hints = Hints(reading.feature, (), reading.date_order, stream=True)
    try:
        return FeatureSpace.fit(rows, settings.scale, **roles, labels=settings.classes, hints=hints)
    except RowError as error:
        if not spare:
            raise
        del rows[error.row]
    return _fit(rows, reading, settings, spare - 1)


def _cells(features: Any, probabilities: Any, reading: TableOptions, id_at: str | None) -> Cells:
    if isinstance(features, list):
        features = dict(zip(made_up_names(len(features)), features, strict=True))
    aside = {*reading.ignore, *reading.keep, *reading.labels, reading.id or "id", id_at or "id"}
    if id_at and reading.features_at:
        aside.add(id_at.removeprefix(f"{reading.features_at}."))
    cells = dotted(features, {*aside, *reading.embed, *reading.image, PROBABILITIES})
    left_out = set(map(folded, aside)) - set(map(folded, reading.embed + reading.image))
    cells = {name: cell for name, cell in cells.items() if folded(name) not in left_out}
    return cells if probabilities is None or not cells else cells | {PROBABILITIES: probabilities}


def _without_strays(rows: list[Cells], reading: TableOptions) -> list[Cells]:
    """One bad message must not fix a state's columns, nor stop the daemon at every start."""
    named, present, numeric = Counter[str](), Counter[str](), Counter[str]()
    for row in rows:
        given = [name for name, cell in row.items() if not is_missing(cell, reading.missing)]
        named.update(row.keys())
        present.update(given)
        numeric.update(name for name in given if number(row[name]) is not None)
    fewest = max(1, STRAY_SHARE * len(rows))
    # A field that hardly any row names makes no column.
    columns = {name for name, count in named.items() if count > fewest}
    # Nor does a null in place of an object, whose own fields are the columns.
    parents = {name[:at] for name in named for at, letter in enumerate(name) if letter == "."}
    columns -= {name for name in parents if present[name] <= fewest}
    # A field that is nearly always null is a column whose kind the later samples must show.
    blank = {name: None for name in columns if present[name] <= fewest}
    numbers = {
        name for name in columns - {*reading.text, *blank} if 2 * numeric[name] > present[name]
    }
    # More than a few words are no mistake. As with a file, the user must say what they mean.
    numbers -= {name for name in numbers if present[name] - numeric[name] > fewest}

    def fits(cell: Any) -> bool:
        value = number(cell)
        return is_missing(cell, reading.missing) or (value is not None and abs(value) < LARGEST)

    sound = (row for row in rows if all(fits(row.get(name)) for name in numbers - {*reading.embed}))
    kept = ({name: cell for name, cell in row.items() if name in columns} for row in sound)
    return [row | blank for row in kept if row.keys() - blank.keys()]
