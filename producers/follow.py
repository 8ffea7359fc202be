"""Follow a growing JSON Lines, CSV or TSV file, and send each new line as a sample."""

import argparse
import codecs
import csv
import hashlib
import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from confacq_stream import Client, InputError

POLL_SECONDS = 0.2
LONGEST_LINE = 2**20
MARK_BYTES = 1024
SEPARATORS = ",;|\t"

Line = tuple[int, bytes]  # with its place in the file


class Tail:
    """Whole lines of the file at a path, through truncation and rotation.

    The place in the file is an offset and a hash of the bytes just before it, which tells a file
    that has grown from one that was emptied and filled again.
    """

    def __init__(self, path: Path, offset: int = 0, mark: str = "") -> None:
        self._path, self._file = path, path.open("rb", buffering=0)
        self.offset, self.mark = offset, mark
        self.first_line = b""

    def read(self) -> list[Line] | None:
        """Some new lines, all from one file, or None if there is nothing new."""
        if self.offset and self._mark_here() != self.mark:
            print(f"{self._path} was cut short or replaced: starting at its top", file=sys.stderr)
            self.offset = 0
        replaced = self._is_replaced()  # first, so that no line can slip in after the last read
        block = self._bytes(self.offset, LONGEST_LINE)
        if not block and replaced:
            self.close()
            self._file, self.offset = self._path.open("rb", buffering=0), 0
            return self.read()
        whole = block[: block.rfind(b"\n") + 1]
        if not whole and (replaced or len(block) == LONGEST_LINE):
            whole = block  # it will never be finished, or is too long to be a sample
        if not whole:
            return None
        self.first_line = self._bytes(0, LONGEST_LINE).split(b"\n", 1)[0]
        lines = []
        for line in whole.splitlines(keepends=True):
            lines.append((self.offset, line))
            self.offset += len(line)
        self.mark = self._mark_here()
        return lines

    def close(self) -> None:
        self._file.close()

    def _is_replaced(self) -> bool:
        """The writer has moved on only once the new file has something in it."""
        try:
            there = self._path.stat()
        except FileNotFoundError:
            return False
        return there.st_size > 0 and not os.path.samestat(there, os.fstat(self._file.fileno()))

    def _mark_here(self) -> str:
        start = max(0, self.offset - MARK_BYTES)
        return hashlib.sha256(self._bytes(start, self.offset - start)).hexdigest()

    def _bytes(self, start: int, count: int) -> bytes:
        self._file.seek(start)
        return self._file.read(count)


def fields_of(line: bytes, header: bytes, separator: str | None) -> dict[str, Any]:
    if separator is None:
        if not line.lstrip(codecs.BOM_UTF8 + b" \t").startswith(b"{"):
            raise ValueError("not a JSON object; if the file is a table, give --separator")
        return dict(json.loads(line))
    names, cells = (
        next(csv.reader([text.decode("utf-8-sig")], delimiter=separator, strict=True), [])
        for text in (header, line)
    )
    if len(cells) != len(names):
        raise ValueError(f"{len(cells)} cells under a header of {len(names)}")
    return dict(zip(names, cells, strict=True))


def samples_of(lines: list[Line], header: bytes, given: argparse.Namespace) -> Iterator[Any]:
    separator = given.separator
    if separator is None and given.file.suffix.lower() in (".csv", ".tsv"):
        separator = max(SEPARATORS, key=lambda each: header.count(each.encode()))
    for offset, line in lines:
        if not line.strip() or (separator and offset == 0):
            continue
        try:
            fields = fields_of(line, header, separator)
            id = take(fields, given.id)
            if id is None:  # the same line gets the same id after a restart
                id = hashlib.sha256(b"%d %b" % (offset, line.rstrip())).hexdigest()[:20]
            payload = take(fields, "payload")
            nested = fields.get("features")
            features = nested if isinstance(nested, list | dict) else fields
            if isinstance(features, dict):
                take(features, given.label)
            json.dumps([id, features, payload], ensure_ascii=False).encode()  # half a surrogate
        except (ValueError, csv.Error, RecursionError) as error:
            print(f"left out the line at byte {offset:,}: {error}", file=sys.stderr)
        else:
            yield id, features, payload


def take(fields: dict[str, Any], wanted: str) -> Any:
    """Remove a field, whatever its case or stray spaces, and return its value if it has one."""
    names = [name for name in fields if name.strip().casefold() == wanted.strip().casefold()]
    values = [fields.pop(name) for name in names]
    return next((value for value in values if value != ""), None)


def saved_place(path: Path | None) -> tuple[int, str]:
    if path is None or not path.exists():
        return 0, ""
    match path.read_text("ascii", "replace").split():
        case ["1", offset, mark] if offset.isdigit():
            return int(offset), mark
    raise InputError(f"{path} does not hold a position in version 1")


def follow(client: Client, given: argparse.Namespace) -> int:
    sent = 0
    with closing(Tail(given.file, *saved_place(given.position))) as tail:
        while (lines := tail.read()) or not given.once:
            if not lines:
                time.sleep(POLL_SECONDS)
                continue
            sent += client.send(samples_of(lines, tail.first_line, given))
            if given.position:  # after sending, so a crash can repeat a line but not lose one
                draft = given.position.with_name(f".{given.position.name}")
                draft.write_text(f"1 {tail.offset} {tail.mark}\n")
                draft.replace(given.position)
    return sent


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--brokers", metavar="HOST:PORT")
    parser.add_argument("--prefix")
    parser.add_argument("--id", default=os.environ.get("CONFACQ_ID", "id"), help="the id field")
    label = os.environ.get("CONFACQ_LABEL", "label")
    parser.add_argument("--label", default=label, help="the label field, which is never sent")
    parser.add_argument("--separator", choices=list(SEPARATORS), help="by default, from the header")
    parser.add_argument("--position", type=Path, metavar="FILE", help="where to keep its place")
    parser.add_argument("--once", action="store_true", help="exit at the end of the file")
    given = parser.parse_args(argv)
    try:
        with suppress(KeyboardInterrupt), Client(given.brokers, given.prefix) as client:
            print(f"sent {follow(client, given):,} samples")
    except (InputError, OSError) as error:
        parser.exit(1 if isinstance(error, ConnectionError) else 2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
