"""Handing in a table that people have filled in."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream._text import folded, listed
from confacq_stream.books.answers import NAMELESS, RIVAL, Ballot
from confacq_stream.formats.tables.answers import Sheet, is_second_look, read_answers
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.jobs.sheets import SKIP
from confacq_stream.labellers.queue import Queue, Reply
from confacq_stream.replay.bookmarks import shown

log = logging.getLogger(__name__)

_OUTCOMES = ("taken", "corrected", "tied", "noted", "sent", "repeated", "stale")


def hand_in(
    sheet: Path,
    readings: Sequence[TableOptions],
    annotator: str,
    queue: Queue,
    correct: bool = False,
) -> dict[str, Any]:
    """Give the sheet's answers to the queue, and say what became of them.

    They date from when the file was saved, so an older copy cannot undo a correction. With
    `correct` they date from now, and replace what their annotator has said in any other sheet.
    """
    now, origin = time.time(), str(sheet.resolve()) if sheet.is_file() else None
    saved = min(sheet.stat().st_mtime, now) if origin and not correct else now
    rows, doubts = _read(sheet, readings, queue)
    replaces = correct or (origin and is_second_look(sheet, readings[0]))
    cast, others = queue.ballots(None), {} if replaces else queue.ballots(origin)
    lines, disputed, upheld = {}, [], 0
    for id, label, name, line in rows:
        if label is None:
            continue
        reply = Reply(id, None if label == SKIP else label, name or annotator, saved)
        if reply.annotator == NAMELESS and reply.label is not None:
            if id in others and others[id].is_contradicted(label, saved):
                reply = reply._replace(annotator=RIVAL + sheet.name)
                disputed.append(id)
            elif not correct and _stands(label, cast.get(id)):
                upheld += 1  # to say it again would settle a dispute, which takes `correct`
                continue
        lines[reply] = line
    receipt = queue.answer(list(lines), origin)
    receipt.outcomes["repeated"] += upheld
    causes = [(doubt.line, doubt.cause) for doubt in doubts]
    causes += [(lines[reply], cause) for reply, cause in receipt.refused.items()]
    set_aside = [{"line": line, "cause": cause} for line, cause in sorted(causes)]
    if not receipt.outcomes.total():
        why = "line {}: {}".format(*min(causes)) if causes else "it has no labels"
        raise InputError(f"no row of {shown(sheet)} can be used; {why}")
    refused = {reply.id for reply in receipt.refused}
    if disputed := [id for id in disputed if id not in refused]:
        receipt.warnings.append(
            f"{shown(sheet)} and an earlier sheet disagree on {listed(disputed)}, and both answers "
            "are kept. Is it a correction? Then hand in the right sheet with `correct`. Is it a "
            "second person's? Then hand it in with their name as `annotator`"
        )
    for row in set_aside:
        log.warning("%s: set aside line %d: %s", shown(sheet), row["line"], row["cause"])
    for warning in receipt.warnings:
        log.warning("Warning: %s", warning)
    return {
        "seen": len(rows) + len(doubts),
        "empty": sum(row.label is None for row in rows),
        **{outcome: receipt.outcomes[outcome] for outcome in _OUTCOMES},
        "rejected": len(set_aside),
        "rejections": set_aside,
        "corrected_ids": receipt.corrected,
        "disputed_ids": disputed,
        "warnings": receipt.warnings,
    }


def _stands(label: str, ballot: Ballot | None) -> bool:
    standing = ballot and ballot.votes.get(NAMELESS)
    return standing is not None and folded(standing) == folded(label)


def _read(sheet: Path, readings: Sequence[TableOptions], queue: Queue) -> Sheet:
    """In the first of the ways that fits. If none does, the first says why."""
    ids, classes, errors = queue.ids(), queue.classes(), []
    for reading in readings:
        try:
            return read_answers(sheet, ids, reading, classes, queue.sent)
        except InputError as error:
            errors.append(error)
    raise errors[0]
