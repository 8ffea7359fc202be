"""Whatever a labelling tool or a person hands back is taken rightly, or set aside with a reason."""

import json
from pathlib import Path

import polars as pl
import pytest

from confacq_stream import read_records
from confacq_stream.features.labels import Classes
from confacq_stream.formats.tables.sameness import may_be_saved_as
from tests.cli.invoke import confacq

TEXTS = {
    f"t{row}": f"ticket {row} about my {['card', 'fee', 'bill'][row % 3]}" for row in range(16)
}


@pytest.fixture(autouse=True)
def _round(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pl.DataFrame({"id": list(TEXTS), "text": list(TEXTS.values())}).write_csv("texts.csv")
    reading = ("--embed", "text", "--embedder", "hashing", "--model", "naive-bayes")
    confacq("select", "texts.csv", *reading, "--budget", 16, "--state", "state", "--out", "out.csv")


def hand_in(rows, *flags, name="back.jsonl", code=0):
    rows = [
        {"id": id, "text": text} | row for (id, text), row in zip(TEXTS.items(), rows, strict=False)
    ]
    if name.endswith(".jsonl"):
        Path(name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    else:
        getattr(pl.DataFrame(rows), f"write_{name.partition('.')[2]}")(name)
    return confacq("label", name, "--state", "state", "--json", *flags, code=code)


def labels():
    confacq("export", "--state", "state", "--out", "all.parquet")
    return dict(pl.read_parquet("all.parquet").drop_nulls("label").select("id", "label").rows())


def causes(outcome):
    return [each["cause"] for each in outcome.json["rejections"]]


def test_only_what_prodigy_accepted_is_a_label():
    rows = [{"label": "billing", "answer": answer} for answer in ("reject", "accept", "ignore")]
    first, second = causes(hand_in(rows))
    assert ("reject" in first, "ignore" in second, labels()) == (True, True, {"t1": "billing"})
    assert [each.label for each in read_records("back.jsonl")] == [None, "billing", None]
    assert "reject" in hand_in(rows[:1], code=2).err


def test_prodigys_choices_are_in_accept():
    options = {"options": [{"id": "billing"}, {"id": "refund"}], "_task_hash": 1}
    chosen = [["refund"], [], ["billing", "refund"]]
    (cause,) = causes(hand_in([options | {"accept": each, "answer": "accept"} for each in chosen]))
    assert ("several" in cause, labels()) == (True, {"t0": "refund"})


@pytest.mark.parametrize("name", ["back.jsonl", "back.parquet"])
def test_a_doccano_export_is_taken_whatever_its_other_columns_hold(name):
    chosen = [["billing"], [], ["refund"], ["billing", "refund"]]
    more = [{"Comments": ["x"] * at, "spans": [1.5] * (at % 2 + 1)} for at in range(4)]
    outcome = hand_in([{"label": it} | more[at] for at, it in enumerate(chosen)], name=name)
    assert labels() == {"t0": "billing", "t2": "refund"}
    assert (outcome.json["empty"], ["several" in cause for cause in causes(outcome)]) == (1, [True])


def test_an_export_from_label_studio_is_joined_by_our_id_and_not_by_its_own():
    rows = [{"id": 1, "confacq_id": "t0", "label": '{"choices": ["refund"]}', "annotator": 3}]
    hand_in(rows, name="back.csv")
    assert labels() == {"t0": "refund"}


def test_remarks_and_several_labels_become_no_classes():
    sound = ["billing", "refund", "billing.", "['refund']", "C#", "fees and charges", "other"]
    remarks = ["skip", "-", "??", "billing?", "#REF!"]
    several = ["billing#refund", "['billing', 'refund']", "refund / Billing", "billing|lost"]
    outcome = hand_in([{"label": it} for it in sound + remarks + several], name="back.csv")
    assert ["several" in cause for cause in causes(outcome)] == [False] * 5 + [True] * 4
    meant = [*["billing", "refund"] * 2, *sound[4:]]
    assert labels() == dict(zip(TEXTS, meant, strict=False))


def test_plus_and_minus_may_be_the_classes():
    assert hand_in([{"label": "+"}, {"label": "-"}], name="back.csv").json["taken"] == 2


def test_a_row_that_was_not_asked_for_is_checked_alike():
    rows = [{"id": f"new{at}", "label": it} for at, it in enumerate(["billing", "skip"])]
    assert hand_in(rows, name="back.csv").json["taught"] == 1


def test_one_annotator_in_two_spellings_has_one_vote():
    hand_in([{"label": "billing"}], "--annotator", "Ann")
    hand_in([{"label": "refund"}, {"label": "refund"}], "--annotator", "ann")
    assert labels() == {"t0": "refund", "t1": "refund"}
    agreement = confacq("status", "--state", "state", "--json").json["agreement"]
    assert list(agreement["annotators"]) == ["Ann"]
    assert hand_in([{"label": "/withdraw"}], "--annotator", "ANN").json["withdrawn"] == 1
    assert labels() == {"t1": "refund"}


@pytest.mark.parametrize(
    ("known", "label", "meant"),
    [
        (["yes", "no", "unsure"], True, "yes"),
        (["yes", "no", "unsure"], "0", "no"),
        (["1", "0", "unsure"], "Yes", "1"),
        (["1", "0", "2"], "yes", None),
        (["no", "mild", "severe"], "0", None),
    ],
)
def test_yes_and_no_match_beside_a_third_class(known, label, meant):
    assert Classes(known).match(label) == meant


@pytest.mark.parametrize(("sent", "cell"), [(2199, "2,199"), (2199, "2.199"), (2198.7, "$2,199")])
def test_a_spreadsheet_may_set_off_thousands(sent, cell):
    assert may_be_saved_as(sent, cell)
    assert not may_be_saved_as(sent + 1, cell)


@pytest.mark.parametrize(("row", "why"), [({"a": 1}, "no column 'b'"), ({"a": 1, "b": "$2"}, "$2")])
def test_a_table_from_elsewhere_that_cannot_be_learnt_is_told_why(row, why):
    pl.DataFrame({"a": [1, 5, 2, 7], "b": [3, 1, 4, 1]}).write_csv("pool.csv")
    confacq("select", "pool.csv", "--budget", 1, "--state", "s", "--out", "sheet.csv")
    pl.DataFrame([{"id": "new", "label": "x"} | row]).write_csv("more.csv")
    assert why in confacq("label", "more.csv", "--state", "s", code=2).err
