"""A folder of images as a table, whose ids are the files' paths inside it."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from confacq_stream._text import folded, listed
from confacq_stream.features.pictures.cells import SUFFIXES
from confacq_stream.formats.tables.sources.table import CHUNK_ROWS, Chunk, Numeric, Table, Wanted

IMAGE = "image"
_BY_FOLDER = "folder"  # as `label`, it makes the subfolders the labels of a pool or a log too
# What file managers and archivers leave behind, besides names that start with a dot.
_LITTER = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}


def pictures_in(folder: Path) -> list[Path]:
    return [file for file in _files(folder) if file.name.lower().endswith(SUFFIXES)]


def open_pictures(folder: Path, request: Wanted) -> Table | None:
    """None if it has no image. A pool's subfolders may be dates or cameras, and are no labels."""
    options, files = request.options, list(_files(folder))
    ids = [file.relative_to(folder).as_posix() for file in files]
    others = [id for id in ids if not id.lower().endswith(SUFFIXES)]
    if len(others) == len(ids):
        return None
    ids = [id for id in ids if id.lower().endswith(SUFFIXES)]
    has_labels = request.labelled or folded(options.label) == _BY_FOLDER
    names = [request.id, options.image[0] if options.image else IMAGE, options.label]

    def chunks(numeric: Numeric) -> Iterator[Chunk]:
        for start in range(0, len(ids), CHUNK_ROWS):
            some = dict(enumerate(ids[start : start + CHUNK_ROWS], start + 1))
            odd = {at for at, id in some.items() if id.encode(errors="replace").decode() != id}
            broken = [(at, f"the name {some.pop(at)!r} is not UTF-8") for at in sorted(odd)]
            columns = {
                "0": list(some.values()),
                "1": [str(folder.absolute() / id) for id in some.values()],
                "2": [id.partition("/")[0] if "/" in id else None for id in some.values()],
            }
            frame = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
            yield Chunk(frame[:, : 2 + has_labels], np.array(list(some), np.int64), broken)

    notes = [f"files passed over, as they are not images: {listed(others, 3)}"] * bool(others)
    return Table(names[: 2 + has_labels], chunks, unit="image", notes=notes)


def _files(folder: Path) -> Iterator[Path]:
    """In the order of their names. A link is followed, unless it leads back to a folder above."""

    def counts(name: str) -> bool:
        return not name.startswith(".") and name.lower() not in _LITTER

    def walk(inside: Path, above: frozenset[Path]) -> Iterator[Path]:
        if (real := inside.resolve()) not in above:
            for entry in sorted(os.scandir(inside), key=lambda entry: entry.name):
                if counts(entry.name):
                    path = Path(entry.path)
                    yield from walk(path, above | {real}) if os.path.isdir(entry) else [path]  # noqa: PTH112

    return walk(folder, frozenset())
