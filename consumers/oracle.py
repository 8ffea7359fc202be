"""Answer requests from a labelled file, whose ids are those that `confacq feed` gives it."""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from confacq_stream import Client, InputError, read_records

READING = ("label", "id", "separator", "encoding", "sheet", "header_line")


def answer_requests(client: Client, labels: dict[str, str | None], follow: bool) -> int:
    answered = 0
    for request in client.requests(follow):
        if request.id in labels:
            client.answer(request.id, labels[request.id])  # an empty label is a skip
            answered += 1
        else:
            # Not a skip: another labeller may know it.
            print(f"{request.id!r} is not in the file, and stays open", file=sys.stderr)
    return answered


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--brokers", metavar="HOST:PORT")
    parser.add_argument("--prefix")
    parser.add_argument("--once", action="store_true", help="answer what is open, then exit")
    for name in READING:
        default = os.environ.get(f"CONFACQ_{name.upper()}")
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, help="as in feed")
    given = parser.parse_args(argv)
    reading = {name: value for name in READING if (value := getattr(given, name))}
    try:
        labels: dict[str, str | None] = {}
        for record in read_records(given.file, **reading):
            if labels.get(record.id) is None:
                labels[record.id] = record.label
        if not any(label is not None for label in labels.values()):
            raise InputError(f"{given.file} has no labels; name their column with --label")
        with suppress(KeyboardInterrupt), Client(given.brokers, given.prefix) as client:
            print(f"answered {answer_requests(client, labels, not given.once):,} requests")
    except (InputError, OSError) as error:
        parser.exit(1 if isinstance(error, ConnectionError) else 2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
