"""For a run on images: what was bought, what the model doubts, and the labels that look wrong."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from confacq_stream._errors import InputError
from confacq_stream._text import counted
from confacq_stream.features.pictures.cells import picture_in
from confacq_stream.features.pictures.previews import (
    GALLERY_SIDE,
    preview,
    previews_in,
)
from confacq_stream.jobs.export import LabelledRows
from confacq_stream.jobs.pool_pictures import PoolPictures, kept_pictures
from confacq_stream.jobs.suspects import judge
from confacq_stream.report.page import Section, Tile
from confacq_stream.report.sections import sentence
from confacq_stream.store.given import stored_books, stored_settings
from confacq_stream.store.ledger.records import Source
from confacq_stream.store.ledger.view import LedgerView

_MOST_BOUGHT, _MOST_SHOWN = 120, 24
Shown = tuple[Any, str, str]  # a path or a preview, its caption, and the line under that
Gallery = tuple[str, Iterable[Shown], int]  # what it is, and how many to take


def galleries(ledger: LedgerView, changed: dict[str, Any] | None) -> list[Section]:
    kinds: dict[tuple[str, str], Callable[[LedgerView], Gallery]] = {
        ("bought-images", "Images that were bought"): _bought,
        ("doubted-images", "Images that the model doubts"): _doubted,
        ("suspect-images", "Labels that look wrong"): _suspects,
    }
    if changed and (ids := [each["id"] for each in changed["typical"]]):
        kinds["typical-images", "Typical new images"] = partial(_typical, ids)
    sections = []
    for (anchor, title), gallery in kinds.items() if ledger.space().images else ():
        try:
            text, shown, most = gallery(ledger)
        except InputError as error:  # there are too few labels, or the model is a user's file
            text, shown, most = sentence(str(error)), [], 0
        tiles = list(islice(filter(None, map(_tile, shown)), most))
        sections.append(Section(anchor, title, [text], wide=True, tiles=tiles))
    return sections


def _bought(ledger: LedgerView) -> Gallery:
    purchases, cells = ledger.purchases(), _cells(ledger, ledger.sources())
    latest = list(zip(purchases, cells, strict=True))[-_MOST_BOUGHT:]
    latest.sort(key=lambda pair: (pair[0].label is None, pair[0].label or ""))
    some = f"The latest {_MOST_BOUGHT} of " * (len(purchases) > _MOST_BOUGHT)
    shown = ((cell, each.label or each.state, each.id) for each, cell in latest)
    return f"{some}{counted(len(purchases), 'purchase')}, by label.", shown, _MOST_BOUGHT


def _typical(ids: list[str], ledger: LedgerView) -> Gallery:
    found = list(filter(None, map(ledger.find, ids)))
    cells = _cells(ledger, [source for _, source in found])
    shown = ((cell, p.label or p.state, p.id) for (p, _), cell in zip(found, cells, strict=True))
    return "Bought since the stream changed, and farthest in that direction.", shown, _MOST_SHOWN


def _doubted(ledger: LedgerView) -> Gallery:
    """A selection has kept some of its pool. Of a stream, only the open requests are known."""
    books = stored_books(ledger)
    if not books.classifier.ready:
        raise InputError("there is no model yet, as no label has come")
    pool, what = kept_pictures(ledger.folder), "unlabelled images of the pool"
    if pool is None or pool.values.shape[1:] != (ledger.space().value_width,):
        pairs = zip(ledger.purchases(), _cells(ledger, ledger.sources()), strict=True)
        found = [(each, cell) for each, cell in pairs if len(each.values)]
        values = np.array([each.values for each, _ in found])
        pool = PoolPictures([each.id for each, _ in found], [cell for _, cell in found], values)
        what = "bought images that have no label yet"
    known = {each.id for each in books.purchases if each.label is not None}
    if not (rows := [row for row, id in enumerate(pool.ids) if id not in known]):
        raise InputError("every image that the state holds has its label")
    codes, chances = books.assessment.chances(pool.values[rows])
    shown = (
        (pool.cells[rows[at]], f"{books.classifier.name(codes[at])}?", pool.ids[rows[at]])
        for at in np.argsort(chances, kind="stable")
    )
    return f"Its least sure guesses, among {len(rows):,} {what}.", shown, _MOST_SHOWN


def _suspects(ledger: LedgerView) -> Gallery:
    rows = LabelledRows.read(ledger)
    ids = ["a training row"] * len(rows.given.train) + [each.id for each in rows.bought]
    settings = stored_settings(ledger, None)
    found, columns, result = judge(rows.given, settings, rows.values, rows.labels, {"id": ids})
    text = (
        f"A model that had not seen them prefers another class for {len(found):,} of "
        f"{counted(len(ids), 'label')}. “confacq export --what suspects” writes a sheet to check."
    )
    pairs = zip(columns["labelled_as"], columns["suggested"], strict=True)
    captions = (f"{label}, or {rival}?" for label, rival in pairs)
    cells = _cells(ledger, [rows.sources[row] for row in found])
    shown = zip(cells, captions, columns["id"], strict=True)
    return " ".join([text, *result["notes"]]), shown, _MOST_SHOWN


def _cells(ledger: LedgerView, sources: list[Source]) -> list[Any]:
    """Each row's preview. A training row may have only its path."""
    name = ledger.space().images[0]
    payloads = (each.payload if isinstance(each.payload, dict) else {} for each in sources)
    return [previews_in(payload).get(name) or payload.get(name) for payload in payloads]


def _tile(shown: Shown) -> Tile | None:
    """Every image is encoded afresh, so nothing that a sender wrote reaches the page as it was."""
    cell, caption, detail = shown
    with suppress(InputError):  # its file has gone
        if picture := picture_in(cell, None):
            return Tile(preview(picture, GALLERY_SIDE), caption, detail)
    return None
