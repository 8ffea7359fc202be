"""A paid label reaches the row that it is about, and none is lost or overwritten."""

import asyncio
import os
from pathlib import Path

import polars as pl
import pytest

from confacq_stream import Client
from confacq_stream.jobs import sheets
from tests import topics
from tests.cli.invoke import confacq
from tests.cli.small_files import EMBEDDED, TRAINED, held, read, rows
from tests.kafka.test_client import request

JANUARY, FEBRUARY = rows(40, 1), rows(40, 2)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows(20, 0).write_csv("train.csv")
    JANUARY.drop("label").write_csv("january.csv")
    FEBRUARY.write_csv("february.csv")


def select(*flags, pool="january.csv", code=0):
    usual = ("--state", "state", "--budget", 5, "--out", "sheet.csv", "--json")
    return confacq("select", pool, *usual, *flags, code=code)


def label(name, *flags, code=0):
    return confacq("label", name, "--state", "state", "--json", *flags, code=code)


def write(name, labels):
    pl.DataFrame({"id": list(labels), "label": list(labels.values())}).write_csv(name)
    return name


def test_a_pool_that_reuses_ids_is_told_apart():
    select(*TRAINED)
    first = list(held())
    select("--resume", "--method", "random", "--budget", 40, pool="february.csv")
    renamed = {f"round2-{id}" if id in first else id: y for id, y in FEBRUARY["id", "label"].rows()}
    assert held() == dict.fromkeys(first) | renamed
    assert "only 0 rows" in select("--resume", pool="february.csv", code=2).err
    JANUARY.write_csv("january.csv")
    select("--resume")
    assert [held()[id] for id in first] == [JANUARY["label"][int(id) - 1] for id in first]
    assert held().items() >= renamed.items()


def test_another_months_table_labels_nothing():
    select(*TRAINED)
    assert "no row" in label("february.csv", code=2).err
    assert set(held().values()) == {None}


def test_a_further_log_that_reuses_ids_is_refused():
    usual = ("--state", "state", "--resume", *TRAINED)
    confacq("replay", "january.csv", *usual, "--budget", 5)
    before = Path("state/ledger.sqlite").read_bytes()
    assert "other features" in confacq("replay", "february.csv", *usual, "--budget", 9, code=2).err
    assert Path("state/ledger.sqlite").read_bytes() == before
    pl.concat([FEBRUARY.with_columns(id="f" + pl.col("id")), JANUARY]).write_csv("overlap.csv")
    confacq("replay", "overlap.csv", *usual, "--budget", 9)
    assert len(held()) == 9


async def test_a_daemon_tells_of_an_id_that_comes_with_other_features(daemon):
    samples = [sample | {"id": "same"} for sample in daemon.stream.samples(0, 600)]
    async with daemon.running():
        await daemon.send("samples", samples)
        status = await daemon.reaches(seen=600)
    assert (status["spent"], status["counts"]["reused_ids"] > 0) == (1, True)


async def test_a_replayed_topic_gives_an_answer_only_to_the_sample_that_was_asked_about(daemon):
    samples, others = daemon.stream.samples(0, 200), daemon.stream.samples(200, 400)
    await daemon.send("samples", samples)
    await daemon.send("labels", [daemon.stream.label(each["id"]) for each in samples])
    shown = [(others if row % 2 else samples)[row]["features"] for row in range(200)]
    asked = [request(str(row)) | {"features": shown[row]} for row in range(200)]
    await daemon.send("requests", asked)
    place = ("--brokers", daemon.brokers, "--prefix", daemon.prefix, "--state", "state")
    flags = ("--train", daemon.stream.train, "--model", "naive-bayes", "--budget", 20)
    await asyncio.to_thread(confacq, "replay", *place, *flags)
    assert {(int(id) % 2, y is None) for id, y in held().items()} == {(0, False), (1, True)}


def test_a_round_whose_sheet_is_out_gives_way_only_to_the_same_picks():
    select(*TRAINED)
    first, before = held(), Path("state/ledger.sqlite").read_bytes()
    assert "--resume" in select(*TRAINED, "--method", "random", code=2).err
    assert "--resume" in select(*TRAINED, pool="february.csv", code=2).err
    assert Path("state/ledger.sqlite").read_bytes() == before
    Path("sheet.csv").unlink()
    select(*TRAINED)
    assert (held(), read("sheet.csv")["id"].to_list()) == (first, list(first))


@pytest.mark.parametrize("written", [False, True])
def test_a_round_that_is_stopped_at_its_sheet_loses_nothing(monkeypatch, written):
    def stopped(*arguments, write=sheets.write_table):
        if written:
            write(*arguments)
        raise KeyboardInterrupt

    select(*TRAINED)
    with monkeypatch.context() as patch:
        patch.setattr(sheets, "write_table", stopped)
        select("--resume", code=1)
    second = list(held())[5:]
    assert len(second) == 5
    if written:
        assert label(write("back.csv", dict.fromkeys(second, "low"))).json["taken"] == 5
    else:
        assert select("--resume").json["round"] == 2
        assert read("sheet.csv").columns == ["a", "b", "predicted", "label", "id", "gain", "row"]
        assert read("sheet.csv")["id"].to_list() == second
    assert select("--resume").json["round"] == 3


@pytest.mark.parametrize(
    ("answer", "settled"),
    [
        (("bob.csv", "--correct"), "low"),
        (("ann.csv", "--correct"), "high"),
        (("bob.csv", "--annotator", "bob"), None),
    ],
)
def test_two_sheets_that_disagree_are_both_kept_until_the_user_says(answer, settled):
    select(*TRAINED)
    agreed, disputed, *_ = held()
    label(write("ann.csv", {agreed: "high", disputed: "high"}))
    os.utime(write("bob.csv", {agreed: "high", disputed: "low"}), (1e9, 1e9))
    asked = label("bob.csv")
    assert asked.json["disputed_ids"] == [disputed]
    assert "--correct" in asked.err
    assert "--annotator" in asked.err
    for name in ("bob.csv", "ann.csv"):
        os.utime(name)
        label(name)
        assert (held()[agreed], held()[disputed]) == ("high", None)
    label(*answer)
    assert held()[disputed] == settled
    annotators = confacq("status", "--state", "state", "--json").json["agreement"]
    assert annotators is None if settled else set(annotators["annotators"]) == {"", "bob"}


def test_a_change_to_the_same_sheet_is_a_correction():
    select(*TRAINED)
    id, *_ = held()
    label(write("ann.csv", {id: "high"}))
    assert label(write("ann.csv", {id: "low"})).json["corrected_ids"] == [id]


async def test_sheets_that_disagree_leave_a_daemons_request_open(brokers, prefix):
    await topics.send(brokers, f"{prefix}.requests", [request("a")])
    place = ("--brokers", brokers, "--prefix", prefix)
    for name, said in (("ann.csv", "cat"), ("bob.csv", "dog"), ("bob.csv", "dog")):
        confacq("label", write(name, {"a": said}), *place)
    with Client(brokers, prefix) as client:
        assert client.answers() == {}
        confacq("label", "bob.csv", "--correct", *place)
        assert client.answers() == {"a": "dog"}


def test_a_label_corrected_in_the_pool_is_taken_once():
    select(*TRAINED, pool="february.csv")
    id, *_ = held()
    corrected = pl.when(pl.col("id") == id).then(pl.lit("middle")).otherwise("label")
    FEBRUARY.with_columns(label=corrected).write_csv("february.csv")
    select("--resume", pool="february.csv")
    assert held()[id] == "middle"
    label(write("back.csv", {id: "high"}))
    select("--resume", pool="february.csv")
    assert held()[id] == "high"


@pytest.mark.parametrize("column", ["text", "note"])
def test_rows_whose_cells_have_moved_are_set_aside(column):
    ids = pl.col("id")
    JANUARY.select("id", text="card " + ids + " lost", note="n" + ids).write_csv("texts.csv")
    select(*EMBEDDED, "--keep", "note", pool="texts.csv")
    sheet = read("sheet.csv").with_columns(pl.col(column).reverse(), label=pl.lit("lost"))
    sheet.write_csv("sheet.csv")
    assert label("sheet.csv").json["rejected"] == 4
    assert list(held().values()) == [None, None, "lost", None, None]


def test_cells_that_a_spreadsheet_respells_are_still_the_same():
    sent = [
        "007",
        "2024-01-31",
        "1234567890123456789",
        "0.123456789012",
        "“Hi”\r\nthere 🙂",
        "true",
    ]
    back = ["7", "31/01/2024", "1.23457E+18", "0,123456789", '"Hi"\nthere ??', "TRUE"]
    JANUARY[:6].drop("label").with_columns(note=pl.Series(sent)).write_csv("pool.csv")
    select(*TRAINED, "--keep", "note", "--budget", 6, "--method", "random", pool="pool.csv")
    JANUARY[:6].with_columns(note=pl.Series(back)).write_csv("back.csv")
    assert label("back.csv").json["taken"] == 6


def test_formulas_are_guarded_unless_a_program_is_to_read_them():
    texts = ["=1+1", "@bank help", "+44 card lost", "-1.5e3"]
    pl.DataFrame({"id": ["=a", "-2", "c", "d"], "text": texts}).write_csv("texts.csv")
    select(*EMBEDDED, "--budget", 4, pool="texts.csv")
    assert Path("sheet.csv").read_bytes().startswith(b"text,")
    sheet = read("sheet.csv")
    assert set(sheet["text"]) == {"'=1+1", "'@bank help", "'+44 card lost", "-1.5e3"}
    sheet.with_columns(label=pl.lit("'+ve")).write_csv("sheet.csv")
    label("sheet.csv")
    assert held() == dict.fromkeys(["=a", "-2", "c", "d"], "+ve")
    for flags in (["--no-spreadsheet"], ["--what", "training"]):
        confacq("export", "--state", "state", "--out", "exact.csv", *flags)
        assert set(read("exact.csv")["text"]) == set(texts)


def test_a_sheet_that_gives_nothing_is_a_mistake_but_one_given_twice_is_not():
    select(*TRAINED, "--classes", "high", "--classes", "low")
    assert "no labels" in label("sheet.csv", code=2).err
    (line,) = label(write("back.csv", dict.fromkeys(held(), "odd")), code=2).err.splitlines()
    assert "'odd'" in line
    write("back.csv", dict.fromkeys(held(), "low"))
    assert [label("back.csv").json["repeated"] for _ in range(2)] == [0, 5]


def test_a_selection_is_never_made_without_the_state_that_was_asked_for():
    confacq("replay", "january.csv", "--state", "state", *TRAINED, "--budget", 5)
    assert "made by confacq replay" in select(*TRAINED, code=2).err


def test_a_second_file_for_one_flag_is_refused():
    twice = ("--eval", "january.csv", "--eval", "february.csv")
    assert "--eval takes one file" in select(*TRAINED, *twice, code=2).err
