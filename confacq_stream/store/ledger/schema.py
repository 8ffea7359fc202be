"""The ledger's tables, their version, and what SQLite's errors mean for a user."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from confacq_stream._errors import InputError
from confacq_stream.store.ledger.records import LedgerError

FILE_NAME = "ledger.sqlite"
APPLICATION_ID = int.from_bytes(b"cacq")
_LEAST_PAGE_BYTES = 512
_JOURNAL_MODE_AT, _WRITE_AHEAD = 18, b"\x02"  # in the header of an SQLite file

# Step n takes a ledger from version n to n + 1, and a new ledger is version 0.
# A released step is never edited: append another.
MIGRATIONS = [
    """
    CREATE TABLE documents (name TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE settings (number INTEGER PRIMARY KEY, run INTEGER NOT NULL, json TEXT NOT NULL);
    CREATE TABLE arrays (name TEXT PRIMARY KEY, dtype TEXT NOT NULL, shape TEXT NOT NULL);
    CREATE TABLE pages (
        array TEXT, number INTEGER, bytes BLOB NOT NULL, PRIMARY KEY (array, number)
    );
    CREATE TABLE purchases (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, sample INTEGER NOT NULL, time REAL,
        predicted TEXT NOT NULL, gain REAL NOT NULL, probability REAL NOT NULL,
        reason TEXT NOT NULL, estimate REAL, score REAL NOT NULL, rank REAL NOT NULL,
        rate REAL NOT NULL, explore_chance REAL NOT NULL, verify_chance REAL NOT NULL,
        pass_chance REAL NOT NULL, sed REAL, state TEXT NOT NULL, label TEXT
    );
    CREATE TABLE samples (
        purchase INTEGER PRIMARY KEY, row INTEGER, topic TEXT, partition INTEGER, offset INTEGER,
        vector BLOB NOT NULL, features TEXT NOT NULL, payload TEXT NOT NULL
    );
    CREATE TABLE offsets (
        topic TEXT, partition INTEGER, next INTEGER NOT NULL, PRIMARY KEY (topic, partition)
    ) WITHOUT ROWID;
    CREATE TABLE journal (
        number INTEGER PRIMARY KEY, topic TEXT NOT NULL, partition INTEGER NOT NULL,
        start INTEGER NOT NULL, stop INTEGER NOT NULL, clamp REAL
    );
    CREATE TABLE outbox (
        number INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL, key BLOB, value BLOB,
        headers TEXT NOT NULL
    );
    CREATE TABLE events (
        number INTEGER PRIMARY KEY, kind TEXT NOT NULL, sample INTEGER NOT NULL,
        message TEXT NOT NULL
    );
    CREATE TABLE counts (name TEXT PRIMARY KEY, count INTEGER NOT NULL) WITHOUT ROWID
    """,
    """
    ALTER TABLE purchases ADD COLUMN probability_correct REAL;
    ALTER TABLE purchases ADD COLUMN doubt REAL;
    CREATE TABLE answers (
        number INTEGER PRIMARY KEY, purchase INTEGER NOT NULL, annotator TEXT NOT NULL, label TEXT,
        answered_at REAL
    );
    ALTER TABLE settings ADD COLUMN fixed TEXT;
    ALTER TABLE settings ADD COLUMN sample INTEGER;
    ALTER TABLE settings ADD COLUMN purchases INTEGER;
    ALTER TABLE settings ADD COLUMN time REAL;
    ALTER TABLE settings ADD COLUMN change TEXT;
    ALTER TABLE settings ADD COLUMN differences TEXT NOT NULL DEFAULT '[]';
    UPDATE settings SET fixed = (SELECT json FROM documents WHERE name = 'fixed');
    UPDATE settings SET sample = 0, purchases = 0 WHERE number = 1;
    DELETE FROM documents WHERE name = 'fixed'
    """,
    """
    CREATE TABLE taught (number INTEGER PRIMARY KEY, id TEXT NOT NULL, label TEXT NOT NULL)
    """,
]
PURCHASE_COLUMNS = (
    "number", "id", "sample", "time", "predicted", "gain", "probability", "reason", "estimate",
    "score", "rank", "rate", "explore_chance", "verify_chance", "pass_chance", "sed", "state",
    "label", "probability_correct", "doubt",
)  # fmt: skip
_FAILURES = {
    sqlite3.SQLITE_FULL: "the disk that holds {} is full. {}: make room and start again",
    sqlite3.SQLITE_IOERR: "cannot read or write {}: the disk is full, over quota or failing. {}",
    sqlite3.SQLITE_BUSY: "another program holds a lock on {}. {}",
}


def make_blank(path: Path) -> None:
    """The tables appear all at once, so a file without them has been damaged since."""
    draft = path.with_suffix(".draft")
    draft.unlink(missing_ok=True)
    try:
        with plain_errors(path), closing(sqlite3.connect(draft, isolation_level=None)) as blank:
            blank.executescript("PRAGMA journal_mode = OFF; PRAGMA fullfsync = ON; BEGIN")
            migrate(blank, 0)
            blank.commit()
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove(folder: Path) -> None:
    for ending in ("", "-wal", "-shm"):
        (folder / f"{FILE_NAME}{ending}").unlink(missing_ok=True)


def refuse_cut_short(path: Path) -> None:
    """SQLite takes an empty file for a new database, and a partial last page for a whole one."""
    size = path.stat().st_size
    if size == 0 or (size % _LEAST_PAGE_BYTES and not any(path.parent.glob(f"{path.name}-*"))):
        raise _cut_short(path)


def has_log(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return Path(f"{path}-wal").stat().st_size > 0
    return False


def refuse_foreign_log(path: Path) -> None:
    """SQLite applies a killed writer's log to whatever file has since been put in its place.

    Call it only while no writer is at work: closing the file drops this process's locks on it.
    """
    if not has_log(path):
        return
    with path.open("rb") as file:
        expects_log = file.read(_JOURNAL_MODE_AT + 1)[_JOURNAL_MODE_AT:] == _WRITE_AHEAD
    if expects_log:
        # Read-only, so that closing does not write the log into the file.
        address = f"{path.absolute().as_uri()}?mode=ro"
        with plain_errors(path), closing(sqlite3.connect(address, uri=True)) as connection:
            try:
                if connection.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",):
                    return
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_CORRUPT:
                    raise
    raise InputError(
        f"{path}-wal does not belong to {path}, as when a backup is copied over a ledger. "
        "Put the backup in an empty folder, and give that as `state`"
    )


def _cut_short(path: Path) -> InputError:
    return InputError(
        f"{path} is cut short, or is not a ledger, so what it spent is unknown. "
        "Restore a backup, or delete it to start again with a whole budget"
    )


def stored_version(connection: sqlite3.Connection, path: Path) -> int:
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    (application,) = connection.execute("PRAGMA application_id").fetchone()
    (tables,) = connection.execute("SELECT count(*) FROM sqlite_master").fetchone()
    if not tables:
        raise _cut_short(path)
    if application != APPLICATION_ID:
        raise InputError(f"{path} is some other program's database, not a ledger")
    if version > len(MIGRATIONS):
        raise InputError(
            f"{path} has schema version {version}, and this release reads up to "
            f"{len(MIGRATIONS)}: upgrade confacq-stream"
        )
    return int(version)


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """Bring the schema up to date, inside the caller's transaction."""
    for step in MIGRATIONS[version:]:
        # `executescript` would commit first.
        for statement in step.split(";"):
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


@contextmanager
def plain_errors(path: Path) -> Iterator[None]:
    """Reword the failures of SQLite that are not bugs."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _FAILURES:
            intact = "The ledger is intact as of its last commit"
            raise LedgerError(_FAILURES[code].format(path, intact)) from error
        if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
            raise InputError(f"{path} is damaged, or is not a ledger: {error}") from error
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY):
            raise InputError(f"cannot open {path}: {error}; check its permissions") from error
        raise
