"""What a person is given to label from."""

from pathlib import Path

import polars as pl
import pytest
from openpyxl import load_workbook

from tests.cli.invoke import confacq

PEOPLE = pl.DataFrame(
    {
        "id": [f"c{row}" for row in range(12)],
        "age": [20 + 7 * row % 31 for row in range(12)],
        "rate": [2.0, 1.5, None] * 4,
        "job": ["cook", "nurse"] * 6,
        "gain": [row % 5 for row in range(12)],
        "note": [f"call {row}" for row in range(12)],
    }
)
SELECT = ("select", "pool.csv", "--keep", "note", "--budget", 12, "--state", "state", "--out")
COLUMNS = ["note", "age", "rate", "job", "kept_gain", "predicted", "label", "id", "gain", "row"]


@pytest.fixture(autouse=True)
def _pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PEOPLE.write_csv("pool.csv")


def test_a_table_shows_its_features_before_the_guess_and_the_label():
    confacq(*SELECT, "sheet.csv")
    confacq("export", "--state", "state", "--what", "pending", "--out", "pending.csv")
    for sheet in map(pl.read_csv, ("sheet.csv", "pending.csv")):
        assert sheet.columns[: len(COLUMNS)] == COLUMNS
        cells = sheet.sort("row").drop("gain").rename({"kept_gain": "gain"})[PEOPLE.columns]
        assert (cells.schema, cells.rows()) == (PEOPLE.schema, PEOPLE.rows())


def test_a_workbook_hides_what_is_for_programs_and_comes_back(monkeypatch):
    confacq(*SELECT, "sheet.xlsx")
    book = load_workbook("sheet.xlsx")
    columns = book.active.column_dimensions.values()
    hidden = [at for each in columns if each.hidden for at in range(each.min - 1, each.max)]
    assert [COLUMNS[at] for at in hidden] == ["gain", "row"]
    for row in book.active.iter_rows(min_row=2):
        row[COLUMNS.index("label")].value = row[COLUMNS.index("job")].value
    book.save("sheet.xlsx")
    # Reading the features would load an embedder, which a sheet of bought rows does not need.
    monkeypatch.delattr("confacq_stream.jobs.teach.read_rows")
    assert confacq("label", "sheet.xlsx", "--state", "state", "--json").json["taken"] == 12


def test_a_vector_is_not_for_reading():
    wide = {f"x{at}": [(row * at) % 7 for row in range(12)] for at in range(150)}
    PEOPLE.select("id", "note").hstack(pl.DataFrame(wide)).write_csv("pool.csv")
    confacq(*SELECT, "sheet.csv")
    assert Path("sheet.csv").read_text().startswith("note,predicted,label,id,gain,row\n")


def test_features_that_a_spreadsheet_has_respelled_cost_no_label():
    sent = {
        "band": "10-19",
        "since": "Jan 2024",
        "code": "007",
        "share": 0.123456789012,
        "on": True,
    }
    saved = {"band": "Oct-19", "since": "Jan-24", "code": "7", "share": "0.123456789", "on": "TRUE"}
    PEOPLE.with_columns(**{name: pl.lit(cell) for name, cell in sent.items()}).write_csv("pool.csv")
    confacq(*SELECT, "sheet.csv", "--text", "band", "--text", "code")
    sheet = pl.read_csv("sheet.csv").with_columns(
        label="job", **{n: pl.lit(c) for n, c in saved.items()}
    )
    sheet.write_csv("sheet.csv")
    assert confacq("label", "sheet.csv", "--state", "state", "--json").json["taken"] == 12
