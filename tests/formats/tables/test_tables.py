"""What columns are for: labels, ids, times and features."""

import re
from datetime import UTC, date, datetime

import pytest

from confacq_stream import InputError, read_records
from confacq_stream.cli._output import with_flags
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.output import write_table
from confacq_stream.formats.tables.reading import read_rows, read_values
from confacq_stream.formats.tables.sources import text
from confacq_stream.store.given import read_given
from tests.formats.files import TRAIN, bad, good, log, saved, training

MOMENT = datetime(2024, 1, 31, tzinfo=UTC).timestamp()


def test_columns_match_by_name_and_spare_ones_are_named(tmp_path, caplog):
    assert good(log(tmp_path, "note, B ,a\nx,2,1\n")) == [("0", 0, [1, 2])]
    assert "training lacks them: 'note'" in caplog.text


def test_names_that_differ_only_in_case_stay_apart(tmp_path):
    batches = log(tmp_path, "V,v\n1,2\n", train="v,V,label\n1,2,p\n")
    assert good(batches) == [("0", 0, [2, 1])]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("mass,lable\n1,p\n", {}, "no column 'label'; did you mean 'lable'.*`label`"),
        ("1,2\n3,4\n", {}, "'x0', 'x1'.*names no columns.*`label`"),
        ("mass,notes,label\n1,2,p\n", {"ignore": ["note"]}, "did you mean 'notes'.*`ignore`"),
        ("mass,label\n1,p\n", {"text": ["mas"]}, "did you mean 'mass'.*`text`"),
        ("a,a,label\n1,2,p\n", {}, "2 columns are named 'a'"),
        ("id,label\n1,p\n", {}, "no feature columns"),
        ("a,label\n1,p\n2\n3,q\n", {}, "line 3: expected 2 cells but found 1"),
        ("Title\n\na,label\n1,\n2,p\n3,p\noops,q\n", {}, "line 7: column 'a' .*'oops'.*--text a"),
        ("a;label\n1,5;p\n2,5;p\noops;q\n", {}, "line 4: column 'a' .*'oops'"),
        ("a,label\n1,p\ninf,q\n", {}, "line 3: column 'a': inf is infinite"),
        ("a,label\n1,\n", {}, "no row has a label"),
        ("a,b,c,label\n1,2,3,p\n", {"ignore": ["a, b"]}, "itself: --ignore a --ignore b"),
        ('v,label\n"[0.5, -1e-3, 2]",p\n', {}, "column 'v' holds lists"),
        ("s,t,label\n01/02/2024,01/03/2024,p\n", {}, "all out, add --ignore s --ignore t"),
    ],
)
def test_a_mistake_in_training_names_its_place_and_cure(tmp_path, content, options, message):
    with pytest.raises(InputError) as raised:
        training(tmp_path, content, **options)
    assert re.search(rf"train\.csv: .*{message}", with_flags(str(raised.value)))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,bb\n1,2\n", {}, "no column 'b'"),
        ("a\n1\n", {}, "no column 'b'.*if it is no feature, add `ignore=\\[.b.\\]`"),
        ("a,b,kee\n1,2,3\n", {"id": "key"}, "no column 'key'.*`id`"),
        ("a,b\n1,2\n", {"time": "when"}, "no column 'when'.*`time`"),
        ("a,b,t\n1,2,01/02/2024\n", {"time": "t"}, "line 2: '01/02/2024' may have its day"),
        ("1,2,3\n4,5,6\n", {}, "expected 2 features but found 3.*ignore=..x2"),
    ],
)
def test_a_mistake_in_a_log(tmp_path, content, options, message):
    with pytest.raises(InputError, match=rf"log\.csv: .*{message}"):
        log(tmp_path, content, **options)


@pytest.mark.parametrize("options", [{"separator": "ab"}, {"encoding": "klingon"}])
def test_a_bad_option(options):
    with pytest.raises(InputError, match=next(iter(options))):
        TableOptions.checked(**options)


def test_options_may_name_columns_that_only_the_log_has(tmp_path):
    read = training(tmp_path, TRAIN, id="key", ignore=["comment"])
    assert read.notes == ["the training file has no column 'comment' to ignore"]


def test_labels(tmp_path):
    content = "a,label\n1,007\n2,3.0\n3,3\n4,1.50\n5,NA\n6,\n7,None\n"
    read = training(tmp_path, content)
    assert read.labels == ["007", "3", "3", "1.50", "None"]
    assert read.notes == ["training rows left out for having no label: 2"]
    literal = training(tmp_path, content, text=["label"])
    assert literal.labels == ["007", "3.0", "3", "1.50", "NA", "None"]


@pytest.mark.parametrize(
    ("rows", "note"),
    [
        ("x,Spam\nx,spam\nx,ham", "one class: 'Spam' as 'spam'"),
        ("x,oak\nx,oak.\nx,ｏａｋ\nx,elm", "one class: 'oak.' as 'oak', 'ｏａｋ' as 'oak'"),
        ("oak,p\nOak,q", "column 'c' has spellings of one category: 'Oak' as 'oak'"),
        ("x,p\nx,p", "there is one class"),
    ],
)
def test_what_may_be_a_slip_is_noted(tmp_path, rows, note):
    assert note in training(tmp_path, f"c,label\n{rows}\n").notes[-1]


def test_a_column_with_no_name_is_noted_unless_it_is_empty(tmp_path):
    read = training(tmp_path, ",,a,label\n0,,1,p\n1,,2,q\n")
    assert read.notes == ["training columns left out for having no name: 1"]


def test_gaps_in_a_log_are_named_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(text, "BLOCK", 20)
    log(tmp_path, "a,b\n" + "1,NA\n" * 20)
    assert [message.split(": ")[1] for message in caplog.messages] == [
        "missing values are filled from the training file in 'b'"
    ]


def test_a_log_needs_no_labels(tmp_path):
    (batch,) = log(tmp_path, "a,b\n1,2\n")
    assert (batch.has_labels, batch.label(0)) == (False, None)


def test_the_users_marks_and_text_columns_hold_for_files_and_messages(tmp_path):
    options = {"text": ["zip"], "missing": ["-"]}
    read = training(tmp_path, "zip,n,label\n007,1,p\n7,-,q\n1.50,3,q\n", **options)
    assert read.space.fitted[0].categories == ("007", "1.50", "7")
    path = saved(tmp_path, "zip,n\n1.50,-\n007,5\n")
    from_file = read_rows(path, read.space, TableOptions(**options)).values
    sent = read.space.values([record.features for record in read_records(path, **options)])
    assert read.space.filled(from_file).tolist() == [[1, 2], [0, 5]]
    assert read.space.filled(sent).tolist() == [[1, 2], [0, 5]]


def test_an_unseen_category_is_kept_as_written_and_named_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(text, "BLOCK", 20)
    batches = log(tmp_path, "c,n\n" + "blue,1\n" * 20, train="c,n,label\nred,1,p\n")
    assert batches[-1].features(0) == {"c": "blue", "n": 1}
    assert caplog.text.count("training lacks, such as 'blue'") == 1


def test_times(tmp_path):
    times = ["2024-01-31", "2024-01-31T01:00:00+01:00", "2024-01-31 00:00:00.000Z"]
    times += ["2024-01-31T00:00:00", "2024/01/31", "31.01.2024 00:00"]
    times += [f"{MOMENT * unit:.0f}" for unit in (1, 1e3, 1e6, 1e9)]
    content = "a,b,t\n" + "".join(f"1,2,{time}\n" for time in [*times, "soon", "", "inf"])
    (batch,) = log(tmp_path, content, time="T")
    assert batch.times.tolist() == [MOMENT] * len(times)
    assert [rejected.line for rejected in batch.rejected] == [12, 13, 14]


@pytest.mark.parametrize("time", [date(2024, 1, 31), datetime(2024, 1, 31, tzinfo=UTC), MOMENT])
def test_typed_times(tmp_path, time):
    write_table(tmp_path / "t.parquet", {"a": [1], "b": [2], "t": [time]})
    (batch,) = log(tmp_path, (tmp_path / "t.parquet").read_bytes(), time="t")
    assert batch.times.tolist() == [MOMENT]


def test_a_date_with_no_dashes_is_a_date(tmp_path):
    (batch,) = log(tmp_path, "a,b,t\n1,2,20240131\n1,2,\n1,2,20240201\n", time="t")
    assert batch.times.tolist() == [MOMENT, MOMENT + 86_400]


def test_a_time_that_may_be_a_date_gets_a_warning(tmp_path, caplog):
    log(tmp_path, "a,b,t\n1,2,45352.5\n", time="t")
    assert "45352.5 are taken as seconds" in caplog.text


def test_whole_files_are_joined_from_their_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 50)
    line = '{{"c": "w{0}", "label": "l{0}", "payload": {0}}}\n'
    path = saved(tmp_path, "".join(map(line.format, range(5))) + "x\n" + line.format(6), "t.jsonl")
    rows = read_rows(path, training(tmp_path, "c,label\nred,p\n").space, TableOptions())
    last = (rows.ids[5], rows.label(5), rows.features(5), rows.payload(5))
    assert last == ("6", "l6", {"c": "w6"}, 6)
    assert [rejected.line for rejected in rows.rejected] == [6]


def test_a_header_alone_is_an_empty_log(tmp_path):
    rows = read_rows(saved(tmp_path, "a,b\n"), training(tmp_path, TRAIN).space, TableOptions())
    assert rows.values.shape == (0, 2)


def test_evaluation_rows_need_no_id_but_must_all_be_good(tmp_path):
    space, options = training(tmp_path, TRAIN).space, TableOptions(id="key")
    assert read_values(saved(tmp_path, "a,b\n1,2\n"), space, options).tolist() == [[1, 2]]
    with pytest.raises(InputError, match=r"table\.csv: line 3: column 'b': 'x' is not a number"):
        read_values(saved(tmp_path, "a,b\n1,2\n3,x\n"), space, options)


def test_an_empty_evaluation_file_is_named(tmp_path):
    files = saved(tmp_path, TRAIN), saved(tmp_path, "a,b\n", "eval.csv")
    with pytest.raises(InputError, match=r"eval\.csv has no rows"):
        read_given(*files, TableOptions(), "standard")


def test_a_rejected_row_keeps_its_number(tmp_path):
    batches = log(tmp_path, "a,b\n1,2\n\n1\n1,x\n3,4\n")
    assert good(batches) == [("0", 0, [1, 2]), ("3", 3, [3, 4])]
    assert [(rejected.row, rejected.line) for rejected in bad(batches)] == [(1, 4), (2, 5)]


def test_records_of_two_files_cannot_share_an_id(tmp_path):
    first, again = ([row.id for row in read_records(saved(tmp_path, TRAIN))] for _ in range(2))
    other = [row.id for row in read_records(saved(tmp_path, TRAIN + "5,5,p\n"))]
    assert first == again
    assert re.fullmatch("[0-9a-f]{12}-1", first[1])
    assert not set(first) & set(other)


def test_records_keep_cells_for_the_daemon_to_judge(tmp_path):
    path = saved(tmp_path, "id,n,code,skip,class\np,1,007,x,a\nq\nr,inf,8,x,\ns,2.5,NA,x,b\n")
    rejected = []
    records = read_records(path, label="class", ignore=["skip"], on_rejected=rejected.append)
    assert [(record.id, record.row, record.label, record.features) for record in records] == [
        ("p", 0, "a", {"n": 1, "code": "007"}),
        ("r", 2, None, {"n": "inf", "code": "8"}),
        ("s", 3, "b", {"n": 2.5, "code": None}),
    ]
    assert list(map(str, rejected)) == ["line 3: expected 5 cells but found 1"]
