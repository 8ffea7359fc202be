"""Numeric arrays in the ledger, cut into pages so that a commit writes only what changed."""

import json
import sqlite3
from typing import Any

import numpy as np

from confacq_stream._arrays import Arrays
from confacq_stream._errors import InputError

PAGE_BYTES = 32_768
_NUMERIC = "biuf"
# Unlike REPLACE, an update leaves the unchanged parts of a blob unwritten.
_PUT_PAGE = "INSERT INTO pages VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET bytes = excluded.bytes"

Statements = list[tuple[str, list[Any]]]  # each with the rows to run it for


def read_arrays(connection: sqlite3.Connection, group: str, prefix: str = "") -> Arrays:
    arrays = {}
    listed = "SELECT name, dtype, shape FROM arrays WHERE name GLOB ?"
    for name, dtype, shape in connection.execute(listed, (f"{group}/{prefix}*",)).fetchall():
        pages = connection.execute(
            "SELECT bytes FROM pages WHERE array = ? ORDER BY number", (name,)
        )
        content = bytearray().join(page for (page,) in pages)
        try:
            array = np.frombuffer(content, dtype).reshape(json.loads(shape))
        except (TypeError, ValueError) as error:
            raise InputError(f"the ledger's array {name} is damaged: {error}") from None
        arrays[name.removeprefix(f"{group}/")] = array
    return arrays


def erase(pattern: str) -> Statements:
    return [
        ("DELETE FROM arrays WHERE name GLOB ?", [(pattern,)]),
        ("DELETE FROM pages WHERE array GLOB ?", [(pattern,)]),
    ]


class ArrayWriter:
    """Overwrites one group of arrays, against a copy of what it wrote last."""

    def __init__(self, group: str) -> None:
        self._group = group
        self._layouts: dict[str, tuple[str, tuple[int, ...]]] | None = None
        self._pages: dict[str, list[bytes]] = {}

    def statements(self, arrays: Arrays) -> Statements:
        """What brings the ledger up to date. They share no memory with the arrays."""
        statements = erase(f"{self._group}/*") if self._layouts is None else []
        before, self._layouts = self._layouts or {}, {}
        for key, array in arrays.items():
            name = f"{self._group}/{key}"
            if array.dtype.kind not in _NUMERIC:
                raise TypeError(f"{name} holds {array.dtype}, which is not plain numbers")
            statements.append((_PUT_PAGE, self._new_pages(name, array.ravel().view(np.uint8).data)))
            layout = self._layouts[name] = array.dtype.str, array.shape
            if before.pop(name, None) != layout:
                described = name, array.dtype.str, json.dumps(array.shape)
                end = name, len(self._pages[name])
                statements.append(("REPLACE INTO arrays VALUES (?, ?, ?)", [described]))
                statements.append(("DELETE FROM pages WHERE array = ? AND number >= ?", [end]))
        for name in before:
            statements += erase(name)
            del self._pages[name]
        return statements

    def _new_pages(self, name: str, content: memoryview) -> list[tuple[str, int, bytes]]:
        pages, new = self._pages.setdefault(name, []), []
        starts = range(0, len(content), PAGE_BYTES)
        del pages[len(starts) :]
        pages += [b""] * (len(starts) - len(pages))
        for number, start in enumerate(starts):
            page = content[start : start + PAGE_BYTES]
            # `startswith` compares at memory speed without a copy, which `==` on a view does not.
            if len(page) != len(pages[number]) or not pages[number].startswith(page):
                pages[number] = bytes(page)
                new.append((name, number, pages[number]))
        return new
