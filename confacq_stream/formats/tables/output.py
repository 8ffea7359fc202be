"""Writing results: whole or not at all, in the format that the extension names."""

import json
import os
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from confacq_stream._errors import InputError
from confacq_stream.formats.tables import thumbnails

EXTENSIONS = (".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 1_048_575, 16_384, 32_767
_WIDEST_COLUMN = 80  # characters


def check_output(
    path: str | Path, table: bool = True, inputs: Iterable[Path | Sequence[Path] | None] = ()
) -> None:
    """Refuse a path that cannot be written or is one of the `inputs`, before any long work."""
    path = Path(path)
    for source in chain.from_iterable([it] if isinstance(it, Path) else it or () for it in inputs):
        if source.is_dir() and source.resolve() in path.resolve().parents:
            raise InputError(f"`out` would become a part of {source}")
        if source.is_file() and path.exists() and source.samefile(path):
            raise InputError(f"`out` would overwrite {source}")
    if table and path.suffix.lower() not in EXTENSIONS:
        raise InputError(f"cannot write {path}: its name must end in {', '.join(EXTENSIONS)}")
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.access(path if _is_device(path) else path.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {path}: permission denied")


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """A path to write to, which replaces `path` only if the block ends well."""
    path = Path(path)
    check_output(path, table=False)
    if _is_device(path):
        yield path
        return
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}{path.suffix}")
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_table(
    path: str | Path,
    columns: Mapping[str, Any],
    spreadsheet: bool | None = False,
    choices: Sequence[str] | None = None,
    known: Mapping[str, Collection[str]] | None = None,
    hidden: Collection[str] = (),
) -> None:
    """Write columns of equal length. None and NaN are empty cells.

    In CSV and TSV, text that would start a formula gets a leading apostrophe, unless `spreadsheet`
    is False. True also adds the byte order mark that Excel needs, and that trips some programs.
    A workbook types its cells, so there text is both exact and inert.

    With `choices` the table is for people to label, and a workbook offers them in a drop-down.
    It also folds the `hidden` columns away.
    A sheet at `path` is first copied if it has labels that are neither `known` nor in `columns`.
    """
    check_output(path)
    extension = Path(path).suffix.lower()
    frame = pl.DataFrame([_series(name, cells) for name, cells in columns.items()])
    if Path(path).is_file():
        # Imported late, as the readers are heavy and most outputs are new.
        from confacq_stream.formats.tables.answers import keep_unseen_labels

        keep_unseen_labels(Path(path), known or {}, frame)
    with atomic_path(path) as draft, draft.open("wb") as file:
        if extension == ".parquet":
            # Through memory, as Polars reports a full disk as a fault in the format.
            frame.write_parquet(content := BytesIO())
            file.write(content.getbuffer())
        elif extension in (".jsonl", ".ndjson"):
            frame.write_ndjson(file)
        elif extension == ".xlsx":
            file.write(_workbook(frame, choices, hidden))
        else:
            separator = "\t" if extension == ".tsv" else ","
            frame = frame if spreadsheet is False else _without_formulas(frame)
            frame.write_csv(file, separator=separator, include_bom=bool(spreadsheet))


def _is_device(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _series(name: str, cells: Any) -> pl.Series:
    if not isinstance(cells, np.ndarray) or cells.dtype == object:
        cells = [_single_value(cell) for cell in cells]
    series = pl.Series(name, cells, strict=False)
    if series.dtype == pl.Null:
        return series.cast(pl.String)
    return series.fill_nan(None) if series.dtype.is_float() else series


def _single_value(cell: Any) -> Any:
    if isinstance(cell, dict | list):
        return json.dumps(cell, ensure_ascii=False)
    return cell.item() if isinstance(cell, np.generic) else cell


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    def inert(text: pl.Series) -> pl.Series:
        formula = text.str.contains(r"^(\s*[-=+@＝＋－＠]|[\t\r])")
        signed_number = text.str.contains(r"^[-+][0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?$")
        return text.zip_with(~formula | signed_number, "'" + text)

    names = inert(pl.Series(frame.columns, dtype=pl.String))
    frame = frame.with_columns(inert(column) for column in frame if column.dtype == pl.String)
    return frame.rename(dict(zip(frame.columns, names, strict=True)))


def _workbook(frame: pl.DataFrame, choices: Sequence[str] | None, hidden: Collection[str]) -> bytes:
    from xlsxwriter import Workbook

    previews: dict[int, pl.Series] = {}
    if choices is not None:
        frame, previews = thumbnails.taken_out(frame)
        # One very long text must not cost a round of labelling.
        to_read = pl.selectors.string() - pl.selectors.by_name("id", "label", require_all=False)
        cut = to_read.str.head(_CELL_LENGTH - 1) + "…"
        frame = frame.with_columns(
            pl.when(to_read.str.len_chars() > _CELL_LENGTH).then(cut).otherwise(to_read)
        )
    # A spreadsheet keeps 15 digits of a number.
    whole = (cells for cells in frame if cells.dtype.is_integer())
    frame = frame.with_columns(
        it.cast(pl.String) for it in whole if (it.cast(float).abs() >= 1e15).any()
    )
    texts = (column for column in frame if column.dtype == pl.String)
    too_long = any((text.str.len_chars() > _CELL_LENGTH).any() for text in texts)
    if frame.height > _SHEET_ROWS or frame.width > _SHEET_COLUMNS or too_long:
        raise InputError("the result has too many rows or too long a cell for .xlsx; write .csv")
    content = BytesIO()
    with Workbook(content, {"in_memory": True, "nan_inf_to_errors": True}) as workbook:
        sheet = workbook.add_worksheet()
        # Left to itself, the writer turns some text into formulas and links.
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        if choices is not None and "label" in frame.columns:
            _lay_out_for_labelling(workbook, sheet, frame, choices, hidden)
        thumbnails.draw(sheet, previews)
        sheet.write_row(0, 0, frame.columns, workbook.add_format({"bold": True}))
        sheet.freeze_panes(1, 0)
        for row, cells in enumerate(frame.iter_rows(), start=1):
            sheet.write_row(row, 0, cells)
    return content.getvalue()


def _lay_out_for_labelling(
    workbook: Any, sheet: Any, frame: pl.DataFrame, choices: Sequence[str], hidden: Collection[str]
) -> None:
    # Cells formatted as text keep a typed 007, and do not make a date of 1-2.
    text = workbook.add_format({"num_format": "@", "valign": "top"})
    wrapped = workbook.add_format({"text_wrap": True, "valign": "top"})
    for place, cells in enumerate(frame):
        words = [cells.name, *(cells.drop_nulls() if cells.dtype == pl.String else ())]
        longest = max(map(len, [*words, *choices] if cells.name == "label" else words))
        style = text if cells.name in ("id", "label") else wrapped
        width = min(max(longest + 3, 10), _WIDEST_COLUMN)
        sheet.set_column(place, place, width, style, {"hidden": cells.name in hidden})
        if cells.name == "label":  # not every program gives an empty cell its column's format
            sheet.write_column(1, place, [None] * frame.height, text)
    if not choices or frame.is_empty():
        return
    # A list that is written into the rule itself may have only 255 characters.
    classes = workbook.add_worksheet("Classes")
    classes.hide()
    for row, name in enumerate(choices):
        classes.write_string(row, 0, name)
    rule = {
        "validate": "list",
        "source": f"=Classes!$A$1:$A${len(choices)}",
        "error_type": "warning",
        "error_message": "That is not one of the classes so far.",
    }
    place = frame.get_column_index("label")
    sheet.data_validation(1, place, frame.height, place, rule)
