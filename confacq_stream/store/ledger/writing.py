"""Writing the ledger. Whatever a decision changes is committed together, or not at all."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from confacq_stream._arrays import Values
from confacq_stream.formats.wire.messages import Message
from confacq_stream.records.purchase import Bought, Changes
from confacq_stream.records.snapshot import Snapshot
from confacq_stream.store.ledger import schema
from confacq_stream.store.ledger.arrays import ArrayWriter, Statements, erase
from confacq_stream.store.ledger.records import (
    Checkpoint,
    Given,
    LedgerError,
    Notice,
    Run,
    Source,
    Stage,
)
from confacq_stream.store.ledger.view import LedgerView

EVENTS_KEPT = 200  # of each kind, so that frequent ones do not push out rare ones
_WAIT_FOR_READERS = 30  # seconds
_LOG_BYTES = 16 * 2**20  # the write-ahead log shrinks back to this after a burst
_PUT_PURCHASE = (
    f"INSERT INTO purchases VALUES ({', '.join('?' * len(schema.PURCHASE_COLUMNS))}) "
    "ON CONFLICT (number) DO UPDATE "
    "SET state = excluded.state, label = excluded.label, time = excluded.time"
)
_ADD_SAMPLE = "INSERT OR IGNORE INTO samples VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_ADD_ANSWER = "INSERT INTO answers (purchase, annotator, label, answered_at) VALUES (?, ?, ?, ?)"
_ADD_MESSAGE = "INSERT INTO outbox (topic, key, value, headers) VALUES (?, ?, ?, ?)"
_ADD_EVENT = "INSERT INTO events (kind, sample, message) VALUES (?, ?, ?)"
_DROP_OLD_EVENTS = (
    "DELETE FROM events WHERE number IN "
    "(SELECT number FROM events WHERE kind = ? ORDER BY number DESC LIMIT -1 OFFSET ?)"
)
_ADD_COUNT = (
    "INSERT INTO counts VALUES (?, ?) ON CONFLICT DO UPDATE SET count = count + excluded.count"
)
_PUT_DOCUMENT = (
    "INSERT INTO documents VALUES (?, ?) "
    "ON CONFLICT DO UPDATE SET json = excluded.json WHERE json != excluded.json"
)
_ADD_STAGE = (
    "INSERT INTO settings (json, fixed, sample, purchases, time, change, differences, run) "
    "VALUES (:settings, :fixed, :sample, :purchases, :time, :change, :differences, :run)"
)
_SET_GIVEN_ASIDE = (
    "UPDATE documents SET name = ? WHERE name = 'given'",
    "UPDATE arrays SET name = ? || substr(name, 6) WHERE name GLOB 'given/*'",
    "UPDATE pages SET array = ? || substr(array, 6) WHERE array GLOB 'given/*'",
)
_ADD_RUN = "INSERT INTO journal VALUES (:last + 1, :topic, :partition, :start, :stop, :clamp)"
_EXTEND_RUN = (
    "UPDATE journal SET stop = :stop WHERE number = :last AND topic = :topic "
    "AND partition = :partition AND stop = :start AND clamp IS :clamp"
)


class Prepared(NamedTuple):
    """A commit that is ready to be written, whatever the engine does meanwhile."""

    events: list[Notice]
    statements: Statements
    runs: list[Run]
    facts: dict[str, Any]


class Ledger(LedgerView):
    """The one writer of a folder's ledger. Any thread may call it, and calls take turns."""

    def __init__(self, folder: Path) -> None:
        path = folder / schema.FILE_NAME
        if not path.exists():
            schema.make_blank(path)
        schema.refuse_cut_short(path)
        schema.refuse_foreign_log(path)
        with schema.plain_errors(path):
            connection = sqlite3.connect(
                path, _WAIT_FOR_READERS, isolation_level=None, check_same_thread=False
            )
        super().__init__(connection, folder)
        self._snapshot = ArrayWriter("snapshot")
        self._failed = False
        try:
            with schema.plain_errors(path):
                self._version = schema.stored_version(connection, path)
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
                # A request costs money, so its purchase must outlive a power cut too.
                connection.execute("PRAGMA synchronous = FULL")
                connection.execute("PRAGMA fullfsync = ON")  # macOS's fsync leaves a drive's cache
        except BaseException:
            connection.close()
            raise

    def close(self) -> None:
        with self._turn:
            # Out of WAL mode the ledger is one file, which opens in a read-only folder too.
            # A reader or a full disk prevents the switch, and no harm is done.
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA busy_timeout = 0")
                self._connection.execute("PRAGMA journal_mode = DELETE")
            self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the writes inside durable together. A transaction inside another joins it."""
        with self._turn, schema.plain_errors(self._path):
            if self._failed:
                # The engine is now ahead of the ledger: later changes would leave a hole.
                raise LedgerError(f"a commit to {self._path} failed: start again to resume")
            if self._connection.in_transaction:
                yield
                return
            try:
                self._connection.execute("BEGIN IMMEDIATE")
                # Migrating with the first write means that a refused start changes nothing.
                if self._version < len(schema.MIGRATIONS):
                    schema.migrate(self._connection, self._version)
                yield
                self._connection.commit()
                self._version = len(schema.MIGRATIONS)
            except BaseException:
                self._failed = True
                self._connection.rollback()
                raise

    def put_given(self, given: Given) -> None:
        facts: dict[str, Any] = vars(given) | {"space": given.space.to_plain()}
        del facts["flags"]  # they are among the facts, as they may change while the rows stay
        arrays = {name: facts.pop(name) for name in ("train", "evaluation")}
        arrays = {name: rows for name, rows in arrays.items() if rows is not None}
        with self.transaction():
            self.put_test(facts.pop("test"))
            self._run(ArrayWriter("given").statements(arrays) + _documents(given=facts))

    def put_test(self, test: tuple[Values, list[str]] | None) -> None:
        arrays, labels = ({}, []) if test is None else ({"values": test[0]}, test[1])
        self._run(ArrayWriter("test").statements(arrays) + _documents(test={"labels": labels}))

    def carry_over(self, given: Given, purchases: list[Bought]) -> None:
        """Take other given rows, and the purchases' values among them.

        The old rows are kept only while the journal could still repeat the run that used them.
        """
        with self.transaction():
            old = f"given.{sum(stage.change == 'geometry' for stage in self.stages())}"
            vectors = [(_vector(purchase), purchase.number) for purchase in purchases]
            self._run([("UPDATE samples SET vector = ? WHERE purchase = ?", vectors)])
            self._run([(statement, [(old,)]) for statement in _SET_GIVEN_ASIDE])
            if self.fixed()["command"] != "run" or not self.journal_complete():
                self._run(erase("given.*"))
                self._connection.execute("DELETE FROM documents WHERE name GLOB 'given.*'")
            self.put_given(given)

    def put_stage(self, stage: Stage) -> None:
        """Record the settings that hold from here on."""
        with self.transaction():
            fields = stage._replace(time=time.time(), run=self._runs_recorded())._asdict()
            fields["settings"] = stage.settings.model_dump_json()
            fields |= {name: json.dumps(fields[name]) for name in ("fixed", "differences")}
            self._connection.execute(_ADD_STAGE, fields)

    def prepare(
        self,
        progress: Checkpoint,
        changes: Changes,
        snapshot: Snapshot,
        **documents: dict[str, Any],
    ) -> Prepared:
        """Never waits for the disk. Whatever is prepared must be written, and in order."""
        events = [Notice(e.kind, e.sample, e.message) for e in changes.events] + progress.notices
        counts = progress.counts + Counter(f"events.{event.kind}" for event in events)
        bought, taught, sources = changes.purchases, changes.taught, progress.sources
        offsets = [(*place, offset) for place, offset in progress.offsets.items()]
        statements: Statements = [
            (_PUT_PURCHASE, [_purchase_row(purchase) for purchase in bought]),
            ("REPLACE INTO taught VALUES (?, ?, ?)", [(r.number, r.id, r.label) for r in taught]),
            (
                _ADD_SAMPLE,
                [_sample_row(p, sources.get(p.number, Source())) for p in bought + taught],
            ),
            (_ADD_ANSWER, list(progress.answers)),
            (_ADD_MESSAGE, [(*each[:3], _pack_headers(each)) for each in progress.messages]),
            ("REPLACE INTO offsets VALUES (?, ?, ?)", offsets),
            (_ADD_EVENT, [tuple(map(_plain, event)) for event in events]),
            (_DROP_OLD_EVENTS, [(kind, EVENTS_KEPT) for kind in {event.kind for event in events}]),
            (_ADD_COUNT, [(name, int(count)) for name, count in counts.items()]),
            *self._snapshot.statements(snapshot.arrays),
            *_documents(snapshot=snapshot.facts, **documents),
        ]
        return Prepared(events, statements, progress.runs, deepcopy(progress.facts))

    def write(self, prepared: Prepared) -> None:
        with self.transaction():
            self._run(prepared.statements)
            commit = {"time": time.time(), "runs": self._extend_journal(prepared.runs)}
            facts = {"facts": self.facts() | prepared.facts} if prepared.facts else {}
            self._run(_documents(commit=commit, **facts))

    def outbox(self, limit: int = 1000) -> list[tuple[int, Message]]:
        """Committed messages that are not known to have been sent, oldest first."""
        query = "SELECT * FROM outbox ORDER BY number LIMIT ?"
        return [
            (number, Message(topic, key, value, _unpack_headers(headers)))
            for number, topic, key, value, headers in self._rows(query, limit)
        ]

    def sent(self, numbers: Iterable[int]) -> None:
        self._run([("DELETE FROM outbox WHERE number = ?", [(number,) for number in numbers])])

    def prune_journal(self, topic: str, partition: int, first_kept: int) -> None:
        """Forget the runs whose records the broker no longer has."""
        statement = "DELETE FROM journal WHERE topic = ? AND partition = ? AND stop <= ?"
        self._run([(statement, [(topic, partition, first_kept)])])

    def _run(self, statements: Statements) -> None:
        with self.transaction():
            for statement, rows in statements:
                if rows:
                    self._connection.executemany(statement, rows)

    def _extend_journal(self, runs: list[Run]) -> int:
        """Append the runs, joining those that follow on, and return how many there have been."""
        recorded = self._runs_recorded()
        # A replay changes its settings between two runs, so none may span a change.
        ((first_open,),) = self._rows("SELECT coalesce(max(run), 0) FROM settings")
        for run in runs:
            fields = dict(zip(Run._fields, map(_plain, run), strict=True), last=recorded - 1)
            if recorded <= first_open or not self._connection.execute(_EXTEND_RUN, fields).rowcount:
                self._connection.execute(_ADD_RUN, fields)
                recorded += 1
        return recorded


def _documents(**documents: dict[str, Any]) -> Statements:
    dump = json.JSONEncoder(separators=(",", ":"), default=_plain).encode
    return [(_PUT_DOCUMENT, [(name, dump(document)) for name, document in documents.items()])]


def _purchase_row(purchase: Bought) -> list[Any]:
    return [_plain(getattr(purchase, name)) for name in schema.PURCHASE_COLUMNS]


def _sample_row(purchase: Bought, source: Source) -> tuple[Any, ...]:
    received = (json.dumps(part, default=str) for part in (source.features, source.payload))
    return *map(_plain, (purchase.number, *source[:4])), _vector(purchase), *received


def _vector(purchase: Bought) -> bytes:
    return purchase.values.astype("<f8").tobytes()


def _plain(value: Any) -> Any:
    """SQLite would store a numpy scalar's bytes, not its number."""
    return value.item() if hasattr(value, "item") else value


def _pack_headers(message: Message) -> str:
    # Kafka allows a header with no value, and a dead letter keeps the headers it came with.
    return json.dumps([(name, None if raw is None else raw.hex()) for name, raw in message.headers])


def _unpack_headers(text: str) -> list[tuple[str, Any]]:
    return [(name, None if raw is None else bytes.fromhex(raw)) for name, raw in json.loads(text)]
