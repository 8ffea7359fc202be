"""Reading a ledger, also while a daemon writes it."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any

import numpy as np

from confacq_stream._arrays import Arrays
from confacq_stream._errors import InputError
from confacq_stream.bias.columns import Layout
from confacq_stream.books.settings import Settings
from confacq_stream.records.purchase import Answer, Bought, taught_row
from confacq_stream.records.snapshot import Snapshot
from confacq_stream.store.ledger import lock, schema
from confacq_stream.store.ledger.arrays import read_arrays
from confacq_stream.store.ledger.records import Given, Notice, Run, Source, Stage

if TYPE_CHECKING:
    from confacq_stream.features.space import FeatureSpace

_WITH_SAMPLES = "JOIN samples ON purchase = number"
_PURCHASES = f"SELECT {', '.join(schema.PURCHASE_COLUMNS)}, vector FROM purchases {_WITH_SAMPLES}"
_STAGES = "SELECT json, fixed, sample, purchases, time, change, differences, run FROM settings"
_LAST = "ORDER BY number DESC LIMIT 1"
_SOURCES = "SELECT row, topic, partition, offset, features, payload FROM samples"


class NoLedgerError(InputError):
    """Nothing has ever been committed in the folder."""


class LedgerView:
    def __init__(self, connection: sqlite3.Connection, folder: Path) -> None:
        self.folder = folder
        self._path = folder / schema.FILE_NAME
        self._connection = connection
        self._turn = RLock()

    @staticmethod
    @contextmanager
    def open(folder: Path) -> Iterator["LedgerView"]:
        """The ledger as one commit left it, whatever is committed meanwhile."""
        path = folder / schema.FILE_NAME
        missing = NoLedgerError(f"there is no ledger in {folder}: replay, run and select make one")
        if not path.is_file():
            raise missing
        schema.refuse_cut_short(path)
        if schema.has_log(path) and not lock.is_locked(folder):
            schema.refuse_foreign_log(path)
        # With mode=ro SQLite could not roll back what a kill left half-written. With mode=rw it
        # can, and still opens a write-protected file.
        address = f"{path.absolute().as_uri()}?mode=rw"
        with (
            schema.plain_errors(path),
            closing(sqlite3.connect(address, uri=True, isolation_level=None)) as stored,
            closing(sqlite3.connect("", isolation_level=None)) as scratch,
        ):
            stored.execute("PRAGMA query_only = ON")
            stored.execute("BEGIN")
            version = schema.stored_version(stored, path)
            if version < len(schema.MIGRATIONS):
                # An older release may still be writing it, so only a copy is migrated.
                stored.backup(scratch)
                schema.migrate(scratch, version)
            view = LedgerView(stored if version == len(schema.MIGRATIONS) else scratch, folder)
            if view.empty:
                raise missing
            yield view

    @property
    def empty(self) -> bool:
        return not self._rows("SELECT 1 FROM settings LIMIT 1")

    def stages(self) -> list[Stage]:
        """The start, and each restart that changed something."""
        return [_stage(*row) for row in self._rows(f"{_STAGES} ORDER BY number")]

    def stage(self) -> Stage:
        return _stage(*self._rows(f"{_STAGES} {_LAST}")[0])

    def settings(self) -> Settings:
        return self.stage().settings

    def fixed(self) -> dict[str, Any]:
        """The command that made the state, its own settings and the model file's digest."""
        return dict(json.loads(self._rows(f"SELECT fixed FROM settings {_LAST}")[0][0]))

    def given(self, geometry: int | None = None) -> Given:
        """The present rows, or those from before a carry-over, numbered from 0."""
        from confacq_stream.features.space import FeatureSpace  # late, as it loads numba

        name = "given" if geometry is None else f"given.{geometry}"
        facts = self._document(name)
        with self._turn, schema.plain_errors(self._path):
            arrays: dict[str, Any] = read_arrays(self._connection, name)
            if geometry is None and (test := read_arrays(self._connection, "test")):
                arrays["test"] = test["values"], self._document("test")["labels"]
        return Given(FeatureSpace.from_plain(facts.pop("space")), **facts, **arrays)

    def space(self) -> "FeatureSpace":
        from confacq_stream.features.space import FeatureSpace

        return FeatureSpace.from_plain(self._document("given")["space"])

    def layout(self) -> Layout:
        return Layout.of(self._document("given")["space"])

    def arrays(self, group: str, prefix: str) -> Arrays:
        """Those of a group whose names start so, under the rest of their names."""
        with self._turn, schema.plain_errors(self._path):
            found = read_arrays(self._connection, group, prefix)
        return {name.removeprefix(prefix): array for name, array in found.items()}

    def notes(self) -> list[str]:
        """What was encoded or filled in the training file."""
        query = "SELECT json_extract(json, '$.notes') FROM documents WHERE name = 'given'"
        return list(json.loads(self._rows(query)[0][0]))

    def status(self) -> dict[str, Any]:
        return self._document("status")

    def history(self) -> dict[str, Any]:
        return self._document("history")

    def facts(self) -> dict[str, Any]:
        return self._document("facts")

    def committed_at(self) -> float:
        return float(self._document("commit")["time"])

    def snapshot(self) -> Snapshot:
        with self._turn:
            return Snapshot(self._document("snapshot"), read_arrays(self._connection, "snapshot"))

    def counts(self) -> Counter[str]:
        return Counter(dict(self._rows("SELECT name, count FROM counts")))

    def offsets(self) -> dict[tuple[str, int], int]:
        rows = self._rows("SELECT topic, partition, next FROM offsets")
        return {(topic, partition): offset for topic, partition, offset in rows}

    def purchases(self) -> list[Bought]:
        return [_purchase(*row) for row in self._rows(f"{_PURCHASES} ORDER BY number")]

    def purchase_columns(self, *names: str) -> dict[str, list[Any]]:
        """Fields of every purchase and its source, without the cost of reading features."""
        joined = "" if set(names) <= set(schema.PURCHASE_COLUMNS) else _WITH_SAMPLES
        rows = self._rows(f"SELECT {', '.join(names)} FROM purchases {joined} ORDER BY number")
        return {name: [row[place] for row in rows] for place, name in enumerate(names)}

    def sources(self) -> list[Source]:
        return [
            _source(*row) for row in self._rows(f"{_SOURCES} WHERE purchase >= 0 ORDER BY purchase")
        ]

    def examples(self) -> tuple[list[Bought], list[Source]]:
        """The rows that were taught, followed by the purchases; and where each came from."""
        query = f"SELECT number, id, vector, label FROM taught {_WITH_SAMPLES} ORDER BY -number"
        taught = [
            taught_row(number, id, np.frombuffer(vector, "<f8").copy(), label)
            for number, id, vector, label in self._rows(query)
        ]
        sources = self._rows(f"{_SOURCES} WHERE purchase < 0 ORDER BY -purchase")
        return taught + self.purchases(), [_source(*row) for row in sources] + self.sources()

    def find(self, id: str) -> tuple[Bought, Source] | None:
        for row in self._rows(f"{_PURCHASES} WHERE id = ?", id):
            (source,) = self._rows(f"{_SOURCES} WHERE purchase = ?", row[0])
            return _purchase(*row), _source(*source)
        return None

    def answers(self) -> list[Answer]:
        query = "SELECT purchase, annotator, label, answered_at FROM answers ORDER BY number"
        return [Answer(*row) for row in self._rows(query)]

    def events(self, latest: int = 2**62) -> list[Notice]:
        """The `latest` of each kind, oldest first."""
        query = (
            "SELECT kind, sample, message FROM (SELECT *, rank() OVER (PARTITION BY kind "
            "ORDER BY number DESC) AS age FROM events) WHERE age <= ? ORDER BY number"
        )
        return [Notice(*row) for row in self._rows(query, latest)]

    def unsent(self) -> int:
        return int(self._rows("SELECT count(*) FROM outbox")[0][0])

    def journal(self) -> list[tuple[int, Run]]:
        rows = self._rows("SELECT * FROM journal ORDER BY number")
        return [(row[0], Run(*row[1:])) for row in rows]

    def journal_complete(self) -> bool:
        """Whether the journal still goes back to the first input."""
        return bool(self._rows("SELECT count(*) FROM journal")[0][0] == self._runs_recorded())

    def _runs_recorded(self) -> int:
        return int(self._document("commit").get("runs", 0))

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._turn, schema.plain_errors(self._path):
            return self._connection.execute(query, values).fetchall()

    def _document(self, name: str) -> dict[str, Any]:
        rows = self._rows("SELECT json FROM documents WHERE name = ?", name)
        return dict(json.loads(rows[0][0])) if rows else {}


def made_by(folder: Path) -> str | None:
    """The command whose ledger the folder holds."""
    with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
        return str(ledger.fixed().get("command"))
    return None


def holds_ledger(folder: Path) -> bool:
    return (folder / schema.FILE_NAME).exists()


def _stage(*stored: Any) -> Stage:
    settings, fixed, sample, purchases, time, change, differences, run = stored
    chosen = Settings.stored(json.loads(settings)), json.loads(fixed)
    return Stage(*chosen, sample, purchases, time, change, tuple(json.loads(differences)), run)


def _purchase(*row: Any) -> Bought:
    fields = dict(zip(schema.PURCHASE_COLUMNS, row[:-1], strict=True))
    return Bought(**fields, values=np.frombuffer(row[-1], "<f8").copy())


def _source(*stored: Any) -> Source:
    row, topic, partition, offset, features, payload = stored
    return Source(row, topic, partition, offset, json.loads(features), json.loads(payload))
