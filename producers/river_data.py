"""Stream one of river's classification data sets, without its labels."""

import argparse
import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

from river import datasets

from confacq_stream import Client, InputError

Row = tuple[str, dict[str, Any], Any]  # id, features, label


def rows_of(name: str) -> Iterator[Row]:
    """River ships the small sets, and downloads a large one when it is first read."""
    kinds = (datasets.base.BINARY_CLF, datasets.base.MULTI_CLF)
    classes = [getattr(datasets, each) for each in datasets.__all__ if each[0].isupper()]
    tables = [each for each in (kind() for kind in classes) if each.task in kinds]
    known = {type(each).__name__: each for each in tables if not each.sparse}
    if name not in known:
        raise InputError(f"{name!r} is not one of {', '.join(known)}")
    return ((f"{name}-{number}", row[0], row[1]) for number, row in enumerate(known[name]))


def write_csv(path: Path, rows: Iterator[Row]) -> None:
    first = next(rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["id", *first[1], "label"])
        writer.writeheader()
        writer.writerows({"id": id, **x, "label": y} for id, x, y in chain([first], rows))


def split(rows: Iterator[Row], train_rows: int) -> tuple[list[Row], Iterable[Row]]:
    train, first = list(islice(rows, max(0, train_rows))), next(rows, None)
    if not train or first is None:
        raise InputError("--train-rows must leave some rows to train on and some to stream")
    return train, chain([first], rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="such as ImageSegments, Phishing or Bananas")
    parser.add_argument("--brokers", metavar="HOST:PORT")
    parser.add_argument("--prefix")
    parser.add_argument("--rate", type=float, help="samples a second")
    parser.add_argument("--train-rows", type=int, default=100, help="the first rows are not sent")
    files = "send nothing, but write train.csv for the daemon and stream.csv for the oracle here"
    parser.add_argument("--files", type=Path, metavar="DIR", help=files)
    given = parser.parse_args(argv)
    try:
        train, stream = split(rows_of(given.name), given.train_rows)
        if given.files:
            given.files.mkdir(parents=True, exist_ok=True)
            write_csv(given.files / "train.csv", iter(train))
            write_csv(given.files / "stream.csv", iter(stream))
            return
        with suppress(KeyboardInterrupt), Client(given.brokers, given.prefix) as client:
            sent = client.send(((id, features) for id, features, _ in stream), rate=given.rate)
            print(f"sent {sent:,} samples")
    except (InputError, OSError) as error:
        parser.exit(1 if isinstance(error, ConnectionError) else 2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
