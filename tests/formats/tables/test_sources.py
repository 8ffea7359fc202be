"""Each format, and each way of saving one, gives what the clean file gives."""

import bz2
import csv
import gzip
import io
import json
import lzma
import math
import pickle
import random
import re
import sys

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from scipy import sparse

from confacq_stream import InputError
from confacq_stream.formats.tables import chunks
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import (
    read_records,
    read_rows,
    read_training,
    read_values,
)
from confacq_stream.formats.tables.sources import libsvm, text
from tests.formats.files import TRAIN, bad, good, log, saved, training

CLEAN = "id,mass,size,site,label\n007,1234.5,-2,north,01\n8,0.25,,São Tomé,b\n9,3,4,north,b\n"
CELLS = [line.split(",") for line in CLEAN.splitlines()]
FRAME = pl.read_csv(CLEAN.encode(), schema_overrides={"id": pl.String})
VALUES = [[1234.5, -2, 1], [0.25, math.nan, 0], [3, 4, 1]]
SEMICOLONS = CLEAN.replace(",", ";")
FEATURES = ["mass", "size", "site"]


def written(write):
    content = io.BytesIO()
    write(content)
    return content.getvalue()


def workbook(**sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(rows):
                sheet.write_row(row, 1, cells)
    return content.getvalue()


def npz(**arrays):
    return written(lambda file: np.savez(file, **arrays))


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


NESTED = FRAME.select("id", pl.struct(FEATURES).alias("features"), "label")
SHEET = [["Survey"], [], FRAME.columns, *FRAME.rows()[:1], [], *FRAME.rows()[1:]]
ARFF = """% a comment
@RELATION survey
@attribute id string
@attribute 'mass' real
@attribute size numeric
@attribute site {north, 'São Tomé'}
@attribute label {01,b}
@data
007,1234.5,-2,north,01
% another
8, 0.25, ?, 'São Tomé', b
9,3,4,'north',b
"""
SAME = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "bars.txt": CLEAN.replace(",", "|"),
    "spaces.txt": CLEAN.replace("São Tomé", '"São Tomé"').replace(",,", ",NA,").replace(",", "  "),
    "comma-space.data": CLEAN.replace(",,", ",?,").replace(",", ", "),
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r").rstrip(),
    "decimal-commas.csv": SEMICOLONS.replace(".", ","),
    "grouped-commas.csv": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "grouped-points.csv": CLEAN.replace("1234.5", '"1,234.5"'),
    "grouped-spaces.csv": SEMICOLONS.replace(".", ",").replace("1234", "1\u202f234"),
    "quoted.csv": "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in CELLS),
    "title.csv": "Survey, with a label\nlabel\n\n" + CLEAN,
    "padded-title.csv": "sep=;\nSurvey;;;;\n;;;;\n" + SEMICOLONS,
    "empty-rows.csv": CLEAN.replace("\n", "\n\n,,,,\n \n"),
    "trailing-separators.csv": CLEAN.replace("\n", ",,\n"),
    "index.csv": "".join(f"{at or ''},{','.join(row)}\n" for at, row in enumerate(CELLS)),
    "shouting.csv": CLEAN.replace("id,mass,size,site,label", "ID , Mass,SIZE,site , Label"),
    "wrapped-header.csv": '"Survey\nof 2024"\n' + CLEAN.replace("id,mass,", '"id\n","\nmass",'),
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "zipped.csv.bz2": bz2.compress(CLEAN.encode()),
    "zipped.csv.xz": lzma.compress(CLEAN.encode()),
    "table.arrow": written(FRAME.write_ipc),
    "array.json": json.dumps(FRAME.to_dicts(), indent=1),
    "table.parquet": written(FRAME.write_parquet),
    "table.parquet.gz": gzip.compress(written(FRAME.write_parquet)),
    "nested.parquet": written(NESTED.write_parquet),
    "flat.jsonl": lines(FRAME.to_dicts()),
    "absent.jsonl": lines({k: v for k, v in row.items() if v} for row in FRAME.to_dicts()),
    "topic.jsonl": lines(row | {"payload": {"n": 1}} for row in NESTED.to_dicts()),
    "lists": lines({"id": row[0], "features": row[1:4], "label": row[4]} for row in FRAME.rows()),
    "book.xlsx": workbook(Notes=[["About this survey"]], Data=SHEET),
    "columns.npz": npz(**dict(zip(CELLS[0], np.transpose(CELLS[1:]), strict=True))),
    "survey.arff": ARFF,
}


@pytest.mark.parametrize("name", SAME)
def test_as_training(tmp_path, name):
    read = training(tmp_path, SAME[name], name)
    np.testing.assert_array_equal(read.values, VALUES)
    assert read.labels == ["01", "b", "b"]


@pytest.mark.parametrize("from_stdin", [False, True])
@pytest.mark.parametrize("name", SAME)
def test_as_log(tmp_path, monkeypatch, name, from_stdin):
    path = saved(tmp_path, SAME[name], name)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    space = training(tmp_path, CLEAN).space
    rows = read_rows("-" if from_stdin else path, space, TableOptions())
    np.testing.assert_array_equal(rows.values, VALUES)
    assert (list(rows.ids), rows.rows.tolist(), rows.rejected) == (["007", "8", "9"], [0, 1, 2], [])
    assert rows.label(0) == "01"
    assert rows.features(1) == {"mass": 0.25, "size": None, "site": "São Tomé"}


@pytest.mark.parametrize("name", SAME)
def test_as_messages(tmp_path, name):
    path = saved(tmp_path, SAME[name], name)
    sent = json.loads(json.dumps([row.features for row in read_records(path)], allow_nan=False))
    np.testing.assert_array_equal(training(tmp_path, CLEAN).space.values(sent), VALUES)


def test_a_number_is_the_same_float_in_every_format(tmp_path):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(500, 2)) * 10.0 ** generator.integers(-20, 12, (500, 2))
    rows = x.tolist()
    plain = "a,b\n" + "".join(f"{a!r},{b!r}\n" for a, b in rows)
    objects = lines({"a": a, "b": b} for a, b in rows)
    for name, content in {
        "fast.csv": plain,
        "slow.csv": plain + "x,1\n",
        "commas.csv": plain.replace(",", ";").replace(".", ","),
        "fast.jsonl": objects,
        "slow.jsonl": objects + "x\n",
        "lists.jsonl": lines({"features": row} for row in rows),
        "x.parquet": written(pl.DataFrame(x, ["a", "b"], orient="row").write_parquet),
        "x.npy": written(lambda file: np.save(file, x)),
    }.items():
        assert [values for *_, values in good(log(tmp_path, content, name))] == rows, name


@pytest.mark.parametrize("end", ["", "not JSON\n"])
@pytest.mark.parametrize(
    ("id_", "text"), [(7.0, "7"), (2**53 + 1, "9007199254740993"), (10**40 + 1, str(10**40 + 1))]
)
def test_numeric_ids_in_json_stay_exact(tmp_path, end, id_, text):
    content = lines([{"id": id_, "a": 1, "b": 2}]) + end
    assert good(log(tmp_path, content, "log.jsonl")) == [(text, 0, [1, 2])]


@pytest.mark.parametrize("seed", range(8))
def test_quoting_and_bad_rows_at_any_block_size(tmp_path, monkeypatch, seed):
    """Whatever the `csv` module writes comes back, and each bad row is lost alone."""
    draw = random.Random(seed)
    monkeypatch.setattr(text, "BLOCK", draw.choice([40, 97, 5000]))
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n", quoting=seed % 2)
    writer.writerows([["id", "a", "b"], ["first", 0, 0]])
    expected, faults = [("first", 0, [0, 0])], []
    for row in range(1, 150):
        id_ = "k" + "".join(draw.choices('ab,";\n é', k=draw.randrange(5))) + "k"
        if draw.random() < 0.15:
            faults.append((row, file.getvalue().count("\n") + 1))
            file.write(draw.choice(["k,1\n", "k,1,2,3\n", "k,x,2\n", "k,inf,2\n", ",1,2\n"]))
        else:
            writer.writerow([id_, row, -row])
            expected.append((id_, row, [row, -row]))
        file.write(draw.choice(["", "", "", "\n", ",,\n"]))
    batches = log(tmp_path, file.getvalue())
    assert good(batches) == expected
    assert [(rejected.row, rejected.line) for rejected in bad(batches)] == faults


def test_a_header_cell_may_hold_a_line_break(tmp_path):
    train = 'a,"b\n(kg)",c,label\n1,2,3,p\n'
    batches = log(tmp_path, 'a,"b\n(kg)",c\n1,2,3\n4\n', train=train)
    assert good(batches) == [("0", 0, [1, 2, 3])]
    assert [rejected.line for rejected in bad(batches)] == [4]


@pytest.mark.parametrize("odd", [None, [1.0], [1.0, None]])
def test_lists_of_features_in_parquet(tmp_path, odd):
    frame = pl.DataFrame({"id": [7, 8, 9], "features": [[1.0, 2.0], odd or [3.0, 4.0], [5.0, 6.0]]})
    batches = log(tmp_path, written(frame.write_parquet), "log.parquet")
    rows = good(batches)
    assert (rows[0], rows[-1]) == (("7", 0, [1, 2]), ("9", 2, [5, 6]))
    faults = ["row 2: expected 2 features but found 1"] if odd == [1] else []
    assert list(map(str, bad(batches))) == faults


@pytest.mark.parametrize(
    ("aside", "cause"),
    [
        (["Total", 1237.75, 2, None, "3"], "a row of totals"),
        (["Exported by Jo", None, None, None, None], "a remark"),
        (FRAME.columns, "repeats the header"),
    ],
)
@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_totals_and_remarks_are_no_samples(tmp_path, caplog, name, aside, cause):
    content = CLEAN + ",".join(str(cell or "") for cell in aside)
    if name == "t.xlsx":
        content = workbook(Data=[FRAME.columns, *FRAME.rows(), aside])
    read = training(tmp_path, content, name)
    np.testing.assert_array_equal(read.values, VALUES)
    assert re.fullmatch(f"left out of training: (line|row) 5: .*{cause}.*", read.notes[-1])
    rows = read_rows(tmp_path / name, read.space, TableOptions())
    assert (len(rows), [cause in rejected.cause for rejected in rows.rejected]) == (3, [True])
    np.testing.assert_array_equal(read_values(tmp_path / name, read.space, TableOptions()), VALUES)
    assert cause in caplog.text


def test_a_class_may_be_called_total(tmp_path):
    read = training(tmp_path, "label,a\ntotal,1\npartial,2\ntotal,3\n")
    assert read.labels == ["total", "partial", "total"]


def test_a_stray_quote_does_not_swallow_later_rows(tmp_path):
    batches = log(tmp_path, 'id,a,b\n"p,1,2\n5" nail,3,4\n"r",5,6\ns,"7,8\nt,9,0\n')
    assert [id_ for id_, *_ in good(batches)] == ['5" nail', "r", "t"]
    assert list(map(str, bad(batches))) == [f"line {n}: a quote is never closed" for n in (2, 5)]


def test_each_bad_json_line_is_rejected_alone(tmp_path):
    faults = {
        '{"id": 1, "features": [1]}': "expected 2 features but found 1",
        '{"id": 1, "features": [1, 2]': "not JSON",
        "[1, 2]": "not a JSON object",
        "[" * 5000: "not JSON",
        '{"features": [1, 2]}': "it has no id",
        '{"id": [1], "features": [1, 2]}': "not a single value",
        '{"id": 1, "features": [1, Infinity]}': "infinite",
        '{"id": 1, "features": [1e39, 2]}': "too large",
        '{"id": 1, "features": [true, 2]}': "not a number",
        '{"id": 1, "features": {"c": 1}}': "none of the features",
        '{"id": 1}': "none of the features",
    }
    fine = '{"id": "k", "features": [1, 2], "payload": [5]}\n'
    for line, cause in faults.items():
        (batch,) = log(tmp_path, f"{fine}{line}\n{fine}", "log.jsonl")
        assert good([batch]) == [("k", 0, [1, 2]), ("k", 2, [1, 2])], line
        assert [(fault.line, cause in fault.cause) for fault in batch.rejected] == [(2, True)], line
        assert batch.payload(1) == [5]


def test_a_file_with_no_header_is_read_in_order(tmp_path):
    read = training(tmp_path, "p,1,10\nq,3,30\n", label="x0")
    assert (read.values.tolist(), read.labels) == ([[1, 10], [3, 30]], ["p", "q"])
    for content in ("q,5,6\n", "5,6\n", "a,b\n5,6\n"):
        rows = read_rows(saved(tmp_path, content), read.space, TableOptions(label="x0"))
        assert rows.values.tolist() == [[5, 6]]


def test_numbers_can_be_column_names(tmp_path):
    assert training(tmp_path, "400,402,label\n1,2,3\n").space.columns == ("400", "402")
    assert training(tmp_path, "5,6,7\n1,2,3\n", label="7").labels == ["3"]


def test_options_overrule_what_would_be_found(tmp_path):
    content = "label:a:b\nlabel:mass:size\np:1:2\n"
    assert training(tmp_path, content, separator=":", header_line=2).space.columns == (
        "mass",
        "size",
    )
    assert training(tmp_path, "u,x0\nv,w\n", header_line=0, label="x0").labels == ["u", "v"]


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        ("1,234 5", "comma", [1.234, 5]),
        ("1,234 5", "point", [1234, 5]),
        ("1.234 5", "comma", [1234, 5]),
        ("1.234 0.5", "comma", [1.234, 0.5]),
        ("1,234 0.5", "comma", [1.234, 0.5]),
        ("1,234 0,5", "point", [1.234, 0.5]),
        ("1.234 5", None, [1.234, 5]),
        ("1,234 0,5", None, [1.234, 0.5]),
        ("1,234 0.5", None, [1234, 0.5]),
        ("1,234 1,234,567", None, [1234, 1234567]),
        ("1.234 1.234,5", None, [1234, 1234.5]),
        ("-1,5e3 −2", None, [-1500, -2]),
    ],
)
def test_decimal_marks(tmp_path, cells, decimal, expected):
    batches = log(tmp_path, f"a;b\n{cells.replace(' ', ';')}\n", decimal=decimal)
    assert good(batches) == [("0", 0, expected)]


@pytest.mark.parametrize("cells", ["1,234;5", "1.234;0,5"])
def test_an_open_decimal_mark_is_not_guessed(tmp_path, cells):
    with pytest.raises(InputError, match=r"log\.csv: line 3: .*'1.234'.*decimal='comma'"):
        log(tmp_path, f"a;b\n1;2\n{cells}\n")


def test_a_decimal_mark_holds_for_the_rest_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 12)
    batches = log(tmp_path, "a;b\n0,5;1\n" + "1;1\n" * 9 + "1.234;1\n" + "1;1\n" * 9 + "1,234;1\n")
    assert [values[0] for *_, values in good(batches)][::10] == [0.5, 1234, 1.234]


def test_another_encoding_must_be_named(tmp_path):
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(InputError, match=r"train\.csv: it is not utf-8 text near .*encoding="):
            training(tmp_path, CLEAN.encode(encoding))
        read = training(tmp_path, CLEAN.encode(encoding), encoding=encoding)
        assert read.space.fitted[2].categories == ("São Tomé", "north")


def test_libsvm_keeps_the_training_files_width_and_its_labels(tmp_path):
    read = training(tmp_path, "+1 1:0.5 3:2 # note\n-1 2:1\n", "heart")
    assert (read.values.tolist(), read.labels) == ([[0.5, 0, 2], [0, 1, 0]], ["+1", "-1"])
    rows = read_rows(saved(tmp_path, "-1 2:4\n\n+1 2:x\n+1\n", "log"), read.space, TableOptions())
    assert rows.values.tolist() == [[0, 4, 0], [0, 0, 0]]
    assert [(rejected.row, rejected.line) for rejected in rows.rejected] == [(1, 3)]


def test_a_nominal_attribute_is_categories_even_if_numeric(tmp_path):
    content = "@relation r\n@attribute z {1,2,3}\n@attribute label {p}\n@data\n1,p\n2,p\n3,p\n"
    assert training(tmp_path, content, "zones").space.width == 3


def test_true_and_false_in_arff_are_as_in_csv(tmp_path):
    rows = "TRUE,p\nFALSE,q\n"
    arff = "@relation r\n@attribute z {TRUE, FALSE}\n@attribute label {p,q}\n@data\n" + rows
    plain = training(tmp_path, "z,label\n" + rows)
    assert training(tmp_path, arff, "t.arff").space.fitted == plain.space.fitted


def test_an_npz_has_a_matrix_of_any_shape_beside_labels(tmp_path):
    read = training(tmp_path, npz(X=np.arange(8).reshape(2, 2, 2), y=[3.0, 4.0]), "t.npz")
    assert (read.values.tolist(), read.labels) == ([[0, 1, 2, 3], [4, 5, 6, 7]], ["3", "4"])


def test_a_workbooks_own_numbers_are_never_respelled(tmp_path):
    book = workbook(Data=[["a", "b"], [1.234, 1.234], ["2,5", 1]])
    batches = log(tmp_path, book, "log.xlsx", decimal="comma")
    assert [values for *_, values in good(batches)] == [[1.234, 1.234], [2.5, 1]]


def test_two_likely_sheets_need_a_choice(tmp_path):
    book = workbook(First=SHEET, Second=SHEET[:4])
    with pytest.raises(InputError, match="'First', 'Second'; choose with `sheet"):
        training(tmp_path, book, "book.xlsx")
    assert training(tmp_path, book, "book.xlsx", sheet="second").labels == ["01"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "it is empty"),
        ("t.csv", "a,label\n", "a header but no rows"),
        ("t.csv", "a,label\n1," + "p" * 8_100_000, "line 2 is over the limit"),
        ("t.csv", "".join(f"c{n}," for n in range(10_001)) + "label\n", "limit is 10,000"),
        ("t.svm", "1 2000000000:1\n", "limit is 10,000"),
        ("t.json", '{\n"a": 1\n}', "one JSON object a line"),
        ("t.json", '[{"a": 1},', "not one JSON array"),
        ("t.arff", "@relation r\n@attribute a relational\n@data\n", "'a' holds a table"),
        ("t.npz", npz(X=np.eye(2), y=np.eye(2)), "only one class"),
        ("t.npz", npz(a=[1], label=np.uint32([2**31]).view("U1")), "bytes that are no text"),
        ("t.svm", "1,2 1:1\n", "line 1 has several labels"),
        ("t.jsonl", '{"a": 1, "label": ["p", "q"]}', "only one class"),
        (
            "t.csv",
            'a,label\n1,p\n2,"{""choices"": [""p""]}"',
            "line 3: .*not the name of one class",
        ),
        ("t.npy", written(lambda file: np.save(file, np.array([{}]))), "never loaded"),
        ("t.npz", npz(X=np.array([{}])), "never loaded"),
        ("t.npz", npz(X=np.eye(2), Z=np.eye(2)), "expected one matrix"),
        ("t.npy", pickle.dumps([1]), "not utf-8 text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        training(tmp_path, content, name)


@pytest.mark.parametrize("name", [name for name in SAME if isinstance(SAME[name], bytes)])
def test_a_file_cut_short_is_a_clear_error(tmp_path, name):
    with pytest.raises(InputError, match=name):
        training(tmp_path, SAME[name][: len(SAME[name]) // 2], name)


def test_a_folder_or_an_absent_file_is_a_clear_error(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv"):
        with pytest.raises(InputError, match=r"has no file|cannot be read"):
            read_training(path, TableOptions(), "standard")


def test_a_libsvm_index_is_a_name(tmp_path, caplog):
    train = saved(tmp_path, "1 1:1 2:2\n+1.0 2:3\n0 1:4\n", "train.svm")
    pool = saved(tmp_path, "0:5 1:6\n1 2:7 2000000000:1\n", "pool.svm")
    read = read_training(train, TableOptions(), "none")
    rows = read_rows(pool, read.space, TableOptions())
    assert (read.labels, rows.label(0)) == (["1", "1", "0"], None)
    assert rows.values.tolist() == [[6, 0], [0, 7]]
    assert "indices unused because training lacks them: 0, 2000000000" in caplog.text
    pool.write_text("0:5 3:6\n")
    read = read_training(train, TableOptions(), "none", beside=[pool])
    assert read.values[0].tolist() == [0, 1, 2, 0]
    assert read_rows(pool, read.space, TableOptions()).values.tolist() == [[5, 0, 0, 6]]


def test_arff_has_its_own_gaps_and_quotes(tmp_path):
    content = r"""@relation r
@attribute 'it\'s' numeric
@attribute coat {'?', NA, "a, b", 'o\'k'}
@attribute label {NA,'5%'}
@data
1,'?',NA % a comment
2	NA	'5%'
?, "a, b" ,NA, {3}
{0 4, 1 'o\'k'}
5,?,'5%'
6,NA,?
"""
    read = training(tmp_path, content, "t.arff")
    assert read.space.columns == ("it's", "coat")
    assert read.space.fitted[1].categories == ("?", "NA", "a, b", "o'k")
    expected = [[1, 0], [2, 1], [math.nan, 2], [4, 3], [5, math.nan]]
    np.testing.assert_array_equal(read.values, expected)
    assert read.labels == ["NA", "5%", "NA", "NA", "5%"]
    path = saved(tmp_path, content + "1,'NA,NA\n{7 1}\n1,NA\n", "log.arff")
    rows = read_rows(path, read.space, TableOptions())
    np.testing.assert_array_equal(rows.values[:5], expected)
    assert [fault.line for fault in rows.rejected] == [12, 13, 14]
    assert next(read_records(path)).features["coat"] == "?"


def edited(rows, edit):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate(rows):
            sheet.write_row(row, 0, cells)
        edit(sheet)
    return content.getvalue()


def test_an_error_in_a_workbook_is_as_in_a_csv(tmp_path):
    def with_error(error):
        rows = [["a", "label"], [1, "p"], [2, "q"], [3, "p"]]
        return edited(rows, lambda sheet: sheet.write_formula("A3", "=1/0", None, error))

    with pytest.raises(InputError, match=r"row 3: column 'a' .*'#DIV/0!'"):
        training(tmp_path, with_error("#DIV/0!"), "t.xlsx")
    gap = training(tmp_path, with_error("#N/A"), "t.xlsx")
    np.testing.assert_array_equal(gap.values, [[1], [math.nan], [3]])


def test_a_stray_cell_in_a_workbooks_last_corner_costs_nothing(tmp_path):
    """The whole rectangle would take over 500 GB."""
    book = edited([FRAME.columns, *FRAME.rows()], lambda sheet: sheet.write("XFD1048576", "x"))
    read = training(tmp_path, book, "t.xlsx")
    np.testing.assert_array_equal(read.values, VALUES)
    assert "not read, as in row 1048576" in read.notes[-1]


def test_a_workbook_of_scattered_cells_is_refused_before_it_fills_the_memory(tmp_path):
    book = edited(SHEET, lambda sheet: [sheet.write(at, at, 1) for at in range(10, 9000)])
    with pytest.raises(InputError, match="scattered too widely"):
        training(tmp_path, book, "t.xlsx")


@pytest.mark.parametrize(
    ("start", "junk"),
    [
        ("a,b\n1,2\n", "x\n"),
        ("a,b\n1,2\n", "x,y\n"),
        ("a,b\n1,2\n", "\n"),
        ("a,b\n1,2\n", "\0"),
        ('{"a": 1, "b": 2}\n', "{\n"),
        ("1 1:1 2:2\n", "1 x\n"),
        ("1 1:1 2:2\n", "#\n"),
        ("@relation r\n@attribute a real\n@attribute b real\n@data\n", "%\n"),
    ],
)
def test_junk_without_end_is_refused(tmp_path, monkeypatch, start, junk):
    class Endless(io.RawIOBase):
        left = start.encode()

        def readable(self):
            return True

        def readinto(self, buffer):
            self.left = self.left or junk.encode() * 4000
            piece, self.left = self.left[: len(buffer)], self.left[len(buffer) :]
            buffer[: len(piece)] = piece
            return len(piece)

    monkeypatch.setattr(text, "BLOCK", 20_000)
    monkeypatch.setattr(chunks, "MAX_BAD_ROWS", 1000)
    monkeypatch.setattr(libsvm, "MAX_BAD_LINES", 100)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Endless())))
    with pytest.raises(InputError, match=r"are bad|empty lines|over the limit|have no index"):
        read_rows("-", training(tmp_path, TRAIN).space, TableOptions())


def test_hashed_features_are_refused_by_their_number(tmp_path):
    sparse.save_npz(tmp_path / "t.npz", sparse.csr_array((50_000, 2**20)))
    with pytest.raises(InputError, match="1,048,576 features, and the limit is 10,000"):
        next(read_records(tmp_path / "t.npz"))
