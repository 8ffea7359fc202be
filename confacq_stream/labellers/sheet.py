"""A table that people have filled in, as a labeller."""

import logging
import time
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream._text import folded, listed
from confacq_stream.books.answers import NAMELESS, RIVAL, Ballot
from confacq_stream.formats.tables.answers import UNASKED, Sheet, is_second_look, read_answers
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.sources import name_of
from confacq_stream.labellers.queue import SKIP, Question, Queue, Receipt, Reply

log = logging.getLogger(__name__)

_OUTCOMES = ("taken", "corrected", "tied", "noted", "withdrawn", "sent", "repeated", "stale")
_UNASKED_SHOWN = 10


class FilledSheet:
    """A `Labeller` that takes no questions: `select` or `export` wrote them into its file.

    Its answers date from when the file was saved, so an older copy cannot undo a correction. With
    `correct` they date from now, and replace what their annotator has said in any other sheet.
    `teach` is called only if some row was never asked for. It gives the data rows that it learnt.
    """

    def __init__(
        self,
        queue: Queue,
        path: Path,
        readings: Sequence[TableOptions],
        annotator: str,
        correct: bool,
        teach: Callable[[], Container[int]] = tuple,
    ) -> None:
        self._name, self.origin = name_of(path), str(path.resolve()) if path.is_file() else None
        now, cast = time.time(), queue.ballots()
        saved = min(path.stat().st_mtime, now) if self.origin and not correct else now
        self.asked = set(cast)
        self._rows, doubts = _read(path, readings, self.asked, queue)
        taught = teach() if any(doubt.cause.endswith(UNASKED) for doubt in doubts) else ()
        self._doubts = [doubt for doubt in doubts if doubt.row not in taught]
        self._taught = len(doubts) - len(self._doubts)
        replaces = correct or (self.origin and is_second_look(path, readings[0]))
        others = {} if replaces else queue.ballots(self.origin)
        self.result: dict[str, Any] = {}  # the object of `label --json`, once it is served
        self._lines: dict[Reply, int] = {}
        self._disputed, self._upheld = list[str](), 0
        for id, label, name, line in self._rows:
            if label is None:
                continue
            reply = Reply(id, None if label == SKIP else label, name or annotator, saved)
            if reply.annotator == NAMELESS and reply.label is not None:
                if id in others and others[id].is_contradicted(label, saved):
                    reply = reply._replace(annotator=RIVAL + path.name)
                    self._disputed.append(id)
                elif not correct and _stands(label, cast.get(id)):
                    self._upheld += 1  # repeating it would settle a dispute, which needs `correct`
                    continue
            self._lines[reply] = line

    def ask(self, questions: Sequence[Question]) -> None: ...

    def replies(self) -> Iterator[Sequence[Reply]]:
        if not self.result:
            yield list(self._lines)

    def hear(self, receipt: Receipt) -> None:
        receipt.outcomes["repeated"] += self._upheld
        causes = [(doubt.line, doubt.cause) for doubt in self._doubts]
        causes += [(self._lines[reply], cause) for reply, cause in receipt.refused.items()]
        if not receipt.outcomes.total() and not self._taught:
            why = "line {}: {}".format(*min(causes)) if causes else "it has no labels"
            raise InputError(f"no row of {self._name} can be used; {why}")
        refused = {reply.id for reply in receipt.refused}
        if disputed := [id for id in self._disputed if id not in refused]:
            receipt.warnings.append(
                f"{self._name} and an earlier sheet disagree on {listed(disputed)}, and both "
                "answers are kept. Is it a correction? Then hand in the right sheet with "
                "`correct`. Is it a second person's? Then hand it in with their name as `annotator`"
            )
        # A whole pool that is handed in would bury the rows that need mending.
        unlisted = sorted(each for each in causes if each[1].endswith(UNASKED))[_UNASKED_SHOWN:]
        for line, cause in sorted({*causes} - {*unlisted}):
            log.warning("%s: set aside line %d: %s", self._name, line, cause)
        if unlisted:
            log.warning("%s: set aside %d more that were not asked for", self._name, len(unlisted))
        lines = {row.line for row in self._rows}
        labelled = {row.line for row in self._rows if row.label is not None}
        self.result = {
            "seen": len(lines | {doubt.line for doubt in self._doubts}) + self._taught,
            "empty": len(lines - labelled),
            **{outcome: receipt.outcomes[outcome] for outcome in _OUTCOMES},
            "rejected": len(causes),
            "rejections": [{"line": line, "cause": cause} for line, cause in sorted(causes)],
            "corrected_ids": receipt.corrected,
            "disputed_ids": disputed,
            "warnings": receipt.warnings,
        }


def _stands(label: str, ballot: Ballot | None) -> bool:
    standing = ballot and ballot.votes.get(NAMELESS)
    return standing is not None and folded(standing) == folded(label)


def _read(sheet: Path, readings: Sequence[TableOptions], ids: set[str], queue: Queue) -> Sheet:
    """Try each of the readings in turn. If none fits, raise the first one's error."""
    classes, sent, errors = queue.classes(), cache(queue.sent), []
    for reading in readings:
        try:
            return read_answers(sheet, ids, reading, classes, lambda id: sent().get(id, {}))
        except InputError as error:
            errors.append(error)
    raise errors[0]
