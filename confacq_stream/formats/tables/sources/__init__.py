"""Opening a table of any format. The content decides which, so that stdin works too."""

import bz2
import gzip
import lzma
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile, ZipFile

import polars as pl

from confacq_stream._errors import InputError
from confacq_stream._text import folded, listed
from confacq_stream.features.columns import MAX_WIDTH, check_width
from confacq_stream.features.pictures.cells import looks_like_picture
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.sources.arff import open_arff
from confacq_stream.formats.tables.sources.arrays import open_numpy
from confacq_stream.formats.tables.sources.folder import open_folder, parts_of
from confacq_stream.formats.tables.sources.image_bytes import image_columns
from confacq_stream.formats.tables.sources.json_lines import open_json_array, open_json_lines
from confacq_stream.formats.tables.sources.libsvm import LIBSVM_LINE, open_libsvm
from confacq_stream.formats.tables.sources.parquet import open_arrow, open_parquet
from confacq_stream.formats.tables.sources.pictures import IMAGE, open_pictures, pictures_in
from confacq_stream.formats.tables.sources.pipes import STDIN as STDIN
from confacq_stream.formats.tables.sources.pipes import open_pipe
from confacq_stream.formats.tables.sources.table import Table, Wanted
from confacq_stream.formats.tables.sources.text import read_blocks
from confacq_stream.formats.tables.sources.untidy.delimited import open_delimited
from confacq_stream.formats.tables.sources.workbook import open_workbook

_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, BadZipFile)
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
}
_JSON_ARRAY = re.compile(rb'(\xef\xbb\xbf)?\s*\[\s*\{\s*"')


def _open_zip(path: Path, request: Wanted) -> Table:
    try:
        with ZipFile(path) as archive:
            members = archive.namelist()
    except (ValueError, NotImplementedError) as error:
        raise BadZipFile(error) from None
    if all(member.endswith(".npy") for member in members):
        return open_numpy(path, request)
    if not {"[Content_Types].xml", "content.xml"}.intersection(members):
        raise InputError(f"it is a zip archive of {listed(members)}; unpack it first")
    return open_workbook(path, request)


# By a file's first bytes.
BINARY_FORMATS = {
    b"PAR1": open_parquet,
    b"ARROW1": open_arrow,
    b"\x93NUMPY": open_numpy,
    b"PK\3\4": _open_zip,
    b"\xd0\xcf\x11": open_workbook,
}
# By a file's extensions, or else by one of its first lines. Any other text is CSV or its kin.
TEXT_FORMATS: list[tuple[set[str], re.Pattern[str], Callable[..., Table]]] = [
    ({"arff"}, re.compile("(?i)@relation.*"), open_arff),
    ({"jsonl", "ndjson", "json"}, re.compile("{.*"), open_json_lines),
    ({"svm", "libsvm", "svmlight"}, LIBSVM_LINE, open_libsvm),
]


def name_of(path: str | Path) -> str:
    return "standard input" if Path(path) == STDIN else str(path)


def files_of(path: Path) -> list[Path]:
    """The files that hold a table. A pipe has none, so it can be read only once."""
    if path == STDIN:
        return []
    return (pictures_in(path) or parts_of(path)) if path.is_dir() else [path] * path.is_file()


def with_own_images(path: Path, options: TableOptions) -> TableOptions:
    """A folder of images, or a Parquet file with their bytes, needs no `image` to say so."""
    if options.image:
        return options
    with _named_in_errors(name_of(path)):
        if path != STDIN and path.is_dir() and pictures_in(path):
            return options.model_copy(update={"image": (IMAGE,)})
        found = [name for file in files_of(path)[:1] for name in image_columns(file)]
    taken = set(map(folded, Wanted(options).roles))
    found = [name for name in found if folded(name) not in taken]
    return options.model_copy(update={"image": tuple(found)}) if found else options


@contextmanager
def open_table(path: str | Path, request: Wanted) -> Iterator[Table]:
    """Every fault found while the table is open becomes an `InputError` that names the file."""
    with _named_in_errors(name_of(path)), ExitStack() as stack:
        table = _open(Path(path), request, stack)
        if len(table.names) > MAX_WIDTH:
            check_width(len(set(map(folded, table.names)) - set(map(folded, request.roles))))
        yield replace(table, folder=(Path(path) if Path(path).is_dir() else Path(path).parent))


def sparse_columns(paths: Sequence[Path | None], request: Wanted) -> list[str]:
    """The columns that any of these files mention, if they are sparse."""
    names = []
    for path in filter(None, paths):
        with open_table(path, replace(request, again=True)) as table:
            names += table.names if table.sparse else []
    return names


@contextmanager
def _named_in_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except _DAMAGE as error:
        raise InputError(f"{name}: it is damaged or cut short ({error})") from None
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0][:300]
        raise InputError(f"{name}: Polars cannot read it ({cause})") from None
    except OSError as error:
        raise InputError(f"{name}: it cannot be read ({error.strerror or error})") from None


def _open(path: Path, request: Wanted, stack: ExitStack) -> Table:
    if path != STDIN and path.is_dir():
        return open_pictures(path, request) or open_folder(path, request, stack, open_table)
    stream, on_disk = _unpacked(path, request, stack)
    head = stream.peek(256)
    if looks_like_picture(head):
        raise InputError("it is one image; give its folder, or a table with a column of images")
    reader = next((read for start, read in BINARY_FORMATS.items() if head.startswith(start)), None)
    if reader is None and _JSON_ARRAY.match(head):
        return open_json_array(stream, request)
    if reader is None:
        blocks = read_blocks(stream, request.options.encoding)
        stack.callback(blocks.close)
        return _open_text(next(blocks, "\n"), blocks, path, request)
    if not on_disk:  # these formats keep their index at the end
        path = Path(stack.enter_context(TemporaryDirectory())) / "table"
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
    return reader(path, request)


def _unpacked(path: Path, request: Wanted, stack: ExitStack) -> tuple[Any, bool]:
    """The table's bytes, and whether they lie on disk as they are."""
    on_disk = bool(files_of(path))
    stream = stack.enter_context(path.open("rb") if on_disk else open_pipe(path, request.again))
    for start, unpacked in _COMPRESSIONS.items():
        if stream.peek(8).startswith(start):
            return stack.enter_context(unpacked(stream)), False
    return stream, on_disk


def _read_again(path: Path, request: Wanted) -> Iterator[str]:
    with ExitStack() as stack:
        if files_of(path):
            yield from read_blocks(_unpacked(path, request, stack)[0], request.options.encoding)


def _open_text(first: str, rest: Iterator[str], path: Path, request: Wanted) -> Table:
    head = (line.strip() for line in first.split("\n", 1000)[:1000])
    lines = [line for line in head if line and not line.startswith(("%", "#"))][:5]
    suffixes = set(path.name.lower().split(".")[1:])
    is_csv = request.options.separator or suffixes & {"csv", "tsv"}
    for extensions, line, reader in TEXT_FORMATS[: 1 if is_csv else None]:  # ARFF names itself
        if suffixes & extensions or any(map(line.fullmatch, lines)):
            if reader is open_json_lines:  # it has no header, so any line may bring a column
                return open_json_lines(first, rest, request, _read_again(path, request))
            return reader(first, rest, request)
    return open_delimited(first, rest, request)
