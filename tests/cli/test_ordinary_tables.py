"""Dates, one score, a column for each annotator, many categories, UUIDs and long integers."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

import joblib
import numpy as np
import polars as pl
import pytest
from openpyxl import load_workbook
from xlsxwriter import Workbook

from confacq_stream import InputError
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import read_batches
from tests.cli.invoke import confacq

DRAWS = np.random.default_rng(0)
ROWS = pl.DataFrame({"a": DRAWS.normal(size=500).round(3), "b": DRAWS.normal(size=500).round(3)})
IS_HIGH = (ROWS["a"] > 0).cast(int)
MOMENTS = [
    datetime(2024, 1, 1) + timedelta(minutes=int(n)) for n in DRAWS.integers(500_000, size=500)
]
QUICK = ("--model", "extra-trees")


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def split(rows, ending="csv", train=300):
    getattr(rows[:train], f"write_{ending}")(f"train.{ending}")
    getattr(rows[train:].drop("label"), f"write_{ending}")(f"pool.{ending}")


def first_round(budget, *flags):
    kept = "--state", "state", "--budget", budget, "--out", "o.csv"
    confacq("select", "pool.csv", "--train", "train.csv", *flags, *QUICK, *kept)


def scores(*flags, ending="csv", code=0):
    files = (f"pool.{ending}", "--train", f"train.{ending}", "--out", "scores.csv")
    outcome = confacq("score", *files, *QUICK, "--json", *flags, code=code)
    return outcome.err if code else pl.read_csv("scores.csv", infer_schema=False)


def dated(form, rule=lambda at: at.weekday() > 4):
    cells = [at.strftime(form) if form else at for at in MOMENTS]
    return ROWS.select(
        "a", at=pl.Series(cells), label=pl.Series([f"{rule(at)}!" for at in MOMENTS])
    )


@pytest.mark.parametrize(
    "rule", [lambda at: at.weekday() > 4, lambda at: at.month in (12, 1, 2), lambda at: at.hour < 6]
)
def test_a_date_gives_its_weekday_month_and_hour(rule):
    split(rows := dated("%Y-%m-%d %H:%M:%S", rule))
    assert (scores()["predicted"] == rows["label"][300:]).mean() > 0.97


@pytest.mark.parametrize(
    "form",
    [
        "%d/%m/%Y %H:%M",
        "%-m/%-d/%y %-I:%M %p",
        "%d.%m.%Y %H:%M",
        "%d-%b-%Y %H:%M",
        "%FT%T+02:00",
        None,
    ],
)
def test_every_way_to_write_a_date_gives_the_same_scores(form):
    split(dated("%Y-%m-%d %H:%M:%S"))
    expected = scores()
    split(dated(form), ending := "csv" if form else "parquet")
    assert scores(ending=ending).equals(expected)


def test_dates_that_do_not_show_their_order_are_asked_about():
    early = pl.Series([at.day <= 12 for at in MOMENTS])
    split(dated("%F").filter(early), train=120)
    expected = scores()
    split(dated("%d/%m/%Y").filter(early), train=120)
    assert "--date-order day-first" in scores(code=2)
    assert scores("--date-order", "day-first").equals(expected)


def test_the_time_of_a_log_may_have_its_day_first():
    days = [datetime(2024, 2, day, tzinfo=UTC) for day in range(1, 21)]
    ROWS[:20].with_columns(at=pl.Series(days).dt.strftime("%d/%m/%Y")).write_csv("log.csv")
    (batch,) = read_batches("log.csv", FeatureSpace.fit(ROWS), TableOptions(), "at")
    assert batch.times.tolist() == [day.timestamp() for day in days]


def test_dates_go_through_a_sheet_a_state_and_the_exports():
    split(rows := dated("%d/%m/%Y %H:%M"))
    state = ("--state", "state")
    confacq("select", "pool.csv", "--train", "train.csv", *state, "--budget", 5, "--out", "out.csv")
    sheet = pl.read_csv("out.csv")
    assert sheet["at"].equals(rows["at"][300:][sheet["row"]])
    sheet.with_columns(label="predicted").write_csv("out.csv")
    assert confacq("label", "out.csv", *state, "--json").json["taken"] == 5
    assert not confacq("select", "pool.csv", *state, "--resume", "--out", "2.csv").err
    confacq("export", *state, "--what", "training", "--out", "all.csv")
    assert pl.read_csv("all.csv", try_parse_dates=True)["at"][:300].to_list() == MOMENTS[:300]
    confacq("export", *state, "--what", "model", "--out", "model.joblib")
    asked = [{"a": 0, "at": "2024-06-01"}, {"a": 0, "at": datetime(2024, 6, 5)}]
    assert joblib.load("model.joblib").predict(asked).tolist() == ["True!", "False!"]
    confacq("report", *state, "--out", "report.html")


def test_in_python_a_date_may_be_of_any_type_or_missing():
    frame = dated(None).drop("label")
    space = FeatureSpace.fit(frame)
    at = MOMENTS[0]
    epoch = (at - datetime(1970, 1, 1)).total_seconds()
    cells = [at, at.isoformat(), np.datetime64(at), epoch, 1000 * epoch, None]
    *same, gap = space.points(space.values([{"a": 0, "at": cell} for cell in cells]))
    assert (space.width, len(np.unique(same, axis=0)), np.isfinite(gap).all()) == (7, 1, True)
    with pytest.raises(InputError, match="'soon' is not a date"):
        space.row_values({"a": 0, "at": "soon"})


def test_rare_categories_share_a_code_and_keep_their_names():
    shops = [f"s{row % 4}" if row % 2 else f"t{row // 4}" for row in range(4000)]
    rows = pl.DataFrame({"shop": shops, "label": ["big" if s == "s1" else "small" for s in shops]})
    split(rows, train=3000)
    assert scores()["predicted"].equals(rows["label"][3000:])
    first_round(1)
    confacq("export", "--state", "state", "--what", "training", "--out", "all.csv")
    assert pl.read_csv("all.csv").equals(rows[:3000])


@pytest.mark.parametrize(
    ("column", "prefix", "classes", "flags"),
    [
        ("p_1", "p_", ["0", "1"], ()),
        ("score", "score", ["no", "yes"], ()),
        ("p_fraud", "p_", ["genuine", "fraud"], ("--classes", "fraud", "--classes", "genuine")),
        ("p_fraud", "p_", ["genuine", "fraud"], ("--train", "train.csv")),
    ],
)
def test_a_binary_models_one_score_is_enough(column, prefix, classes, flags):
    chance = (1 / (1 + np.exp(-4 * (ROWS["a"] + 0.4 * ROWS["b"])))).round(3).alias(column)
    log = ROWS.with_columns(chance, label=pl.Series(classes)[IS_HIGH])
    log.write_csv("log.csv")
    log.drop(column)[:20].write_csv("train.csv")
    audit = ("--probabilities", prefix, "--objective", "audit", "--budget", 150, "--state", "state")
    result = confacq("replay", "log.csv", *audit, *flags, "--out", "out.csv", "--json").json
    assert result["rejected"] == 0
    found = confacq("status", "--state", "state", "--json").json["estimates"]["current_accuracy"]
    assert found["low"] < ((chance > 0.5) == (IS_HIGH == 1)).mean() < found["high"]
    confacq("replay", "log.csv", "--state", "state", "--resume", *flags, "--out", "out.csv")


def test_one_score_of_an_unknown_pair_of_classes_is_asked_about():
    ROWS.with_columns(p_fraud=0.5).write_csv("log.csv")
    flags = ("--probabilities", "p_", "--budget", 5, "--state", "s", "--out", "out.csv")
    assert (
        "'fraud' and the other with --classes" in confacq("replay", "log.csv", *flags, code=2).err
    )
    rows = [{"a": a, "p_1": 0.2} for a in (0.5, 1.5, 2.5)]
    space = FeatureSpace.fit(rows, probabilities="p_")
    sent = [space.row_values({"a": 1}, odds) for odds in ({"1": 0.75}, {"0": 0.25})]
    assert space.probabilities(np.array(sent)).tolist() == [[0.75, 0.25]] * 2


def test_each_annotator_may_have_a_column():
    truth = pl.Series(["low", "high"])[IS_HIGH]
    rows = ROWS.with_columns(ann=truth, bob=truth.str.to_uppercase(), cy=pl.lit("high"))
    rows[:300].write_csv("train.csv")
    ROWS[300:].write_csv("pool.csv")
    columns = ("--label", "cy", "--label", "ann", "--label", "bob")
    assert (scores(*columns)["predicted"] == truth[300:]).mean() > 0.95
    assert "'anne'" in scores("--label", "cy", "--label", "anne", code=2)

    first_round(3, *columns)
    first, second, third = pl.read_csv("o.csv")["id"]
    votes = f"id,ann,bob,cy\n{first},low,low,high\n{second},low,,high\n{third},,,\n"
    Path("votes.csv").write_text(votes)
    result = confacq("label", "votes.csv", "--state", "state", *columns, "--json").json
    assert [result[name] for name in ("seen", "empty", "labelled", "pending")] == [3, 1, 1, 2]
    agreement = confacq("status", "--state", "state", "--json").json["agreement"]
    assert (agreement["tied"], sorted(agreement["annotators"])) == (1, ["ann", "bob", "cy"])


def test_a_uuid_has_its_usual_form():
    ids = [UUID(int=row * 0x1234567890ABCDEF) for row in range(1, 21)]
    ROWS[:20].with_columns(id=pl.Series([id.bytes for id in ids])).write_parquet("pool.parquet")
    confacq("select", "pool.parquet", "--budget", 20, "--out", "out.csv")
    assert set(pl.read_csv("out.csv")["id"]) == set(map(str, ids))


def test_a_log_that_was_read_with_undashed_uuids_is_not_read_again():
    ids = [UUID(int=row * 0x1234567890ABCDEF) for row in range(1, 21)]
    ROWS[:20].with_columns(id=pl.Series([id.hex for id in ids])).write_parquet("log.parquet")
    confacq("replay", "log.parquet", "--budget", 5, "--state", "state")
    ROWS[:20].with_columns(id=pl.Series([id.bytes for id in ids])).write_parquet("log.parquet")
    again = confacq("replay", "log.parquet", "--state", "state", "--resume", "--json")
    assert again.json["seen"] == 20


def test_a_workbook_comes_back_as_it_went():
    ids, account = ["a\x01b", "_x0041_", "007"], 1234567890123456789
    lines = (
        {"id": id, "features": [at], "payload": {"account": account + at}}
        for at, id in enumerate(ids)
    )
    Path("pool.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    confacq("select", "pool.jsonl", "--budget", 3, "--state", "state", "--out", "out.xlsx")
    sheet = load_workbook("out.xlsx").active
    cells = {column[0].value: column[1:] for column in sheet.columns}
    assert sorted(cell.value for cell in cells["account"]) == [str(account + at) for at in range(3)]
    assert [cell.number_format for cell in cells["label"]] == ["@"] * 3

    with Workbook("back.xlsx") as book:
        back = book.add_worksheet()
        for row, line in enumerate([("id", "label", "note"), *((id, "1-2") for id in ids)]):
            back.write_row(row, 0, line)
        back.write_formula(1, 2, "=1/0", None, "#DIV/0!")
    assert confacq("label", "back.xlsx", "--state", "state", "--json").json["taken"] == 3


def test_score_writes_what_it_is_told_to_keep():
    split(ROWS.with_columns(note=pl.format("call {}", pl.int_range(500)), label=IS_HIGH))
    assert scores("--keep", "note")["note"].to_list() == [f"call {n}" for n in range(300, 500)]


def test_repeated_training_rows_are_judged_as_if_they_came_once():
    rows = ROWS.with_columns(label=(ROWS["a"] + DRAWS.normal(size=500) > 0).cast(int))
    pl.concat([rows[:100]] * 3).write_csv("train.csv")
    ROWS[100:].write_csv("pool.csv")
    result = confacq(
        "score", "pool.csv", "--train", "train.csv", *QUICK, "--out", "o.csv", "--json"
    ).json
    right = (pl.read_csv("o.csv")["predicted"] == rows["label"][100:]).mean()
    assert result["current_accuracy"]["low"] < right < result["current_accuracy"]["high"]


def test_a_missing_label_column_is_named():
    ROWS.write_csv("pool.csv")
    ROWS.with_columns(kind=IS_HIGH).write_csv("train.csv")
    assert "'label', --label kind" in scores(code=2)
    ROWS.write_csv("train.csv")
    assert "no labels in the column 'label'" in scores(code=2)
