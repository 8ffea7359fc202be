"""The lock that keeps a second decider out of a state folder.

It is a transaction held open on an empty SQLite file. That works on every platform, and the
system lets go of it however the process dies.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from confacq_stream._errors import InputError
from confacq_stream.store.ledger.schema import plain_errors

FILE_NAME = "decider.lock"
_PATIENCE = 0.2  # seconds: enough to outwait a look from `is_locked`


class Busy(InputError):
    """Another process holds the state."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    path = folder / FILE_NAME
    with plain_errors(path):
        connection = sqlite3.connect(path, _PATIENCE, isolation_level=None, check_same_thread=False)
    with closing(connection):
        with plain_errors(path):
            if _busy(connection, "PRAGMA journal_mode = OFF", "BEGIN EXCLUSIVE"):
                raise Busy(
                    f"another confacq process is deciding with the state in {folder}, "
                    "and a budget can have only one: stop it, or give another `state`"
                )
        yield


def is_locked(folder: Path) -> bool:
    path = folder / FILE_NAME
    if not path.is_file():
        return False
    address = f"{path.absolute().as_uri()}?mode=ro"
    with plain_errors(path), closing(sqlite3.connect(address, 0, uri=True)) as connection:
        return _busy(connection, "SELECT * FROM sqlite_master")


def _busy(connection: sqlite3.Connection, *statements: str) -> bool:
    try:
        for statement in statements:
            connection.execute(statement)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            return True
        raise
    return False
