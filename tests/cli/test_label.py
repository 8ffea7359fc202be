"""The spreadsheet loop: select, label, select again, and what the other commands then say."""

import json
import os
import shutil
from pathlib import Path

import joblib
import numpy as np
import polars as pl
import pytest
from sklearn.naive_bayes import GaussianNB

from confacq_stream import Client, Selector
from tests import topics
from tests.cli.invoke import confacq
from tests.cli.wine_files import features, write_wine
from tests.kafka.test_client import request

FIRST = ("--train", "train.csv", "--model", "naive-bayes", "--keep", "note")


@pytest.fixture(autouse=True)
def wine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = write_wine(tmp_path)
    pool = frames["pool"].with_columns(note="=bottle " + pl.col("id"))
    pool.write_csv("labelled.csv")
    pool.drop("label").write_csv("pool.csv")
    return frames


@pytest.fixture
def truth(wine):
    return dict(wine["pool"].select("id", "label").rows())


def read(path):
    return pl.read_csv(path, infer_schema=False)


def select(*flags, pool="pool.csv", out="sheet.csv", code=0):
    usual = ("--state", "state", "--budget", 6, "--out", out, "--json")
    return confacq("select", pool, *usual, *flags, code=code)


def picked(*flags, **how):
    select(*flags, **how)
    return read(how.get("out", "sheet.csv"))["id"].to_list()


def label(labels, *flags, name="answers.csv", code=0):
    pl.DataFrame({"id": list(labels), "label": list(labels.values())}).write_csv(name)
    return confacq("label", name, "--state", "state", "--json", *flags, code=code)


def export(what, *flags):
    confacq("export", "--state", "state", "--what", what, "--out", f"{what}.csv", *flags)
    return read(f"{what}.csv")


def labels():
    return dict(export("purchases").select("id", "label").rows())


def status():
    return confacq("status", "--state", "state", "--json").json


def test_a_first_round_picks_what_it_would_without_a_state():
    select(*FIRST)
    sheet = read("sheet.csv")
    assert sheet.columns[:2] == ["note", "alcohol"]
    assert sheet["label"].null_count() == 6
    assert sheet["note"].to_list() == [f"'=bottle {id}" for id in sheet["id"]]
    confacq("select", "pool.csv", *FIRST, "--budget", 6, "--out", "plain.csv")
    assert read("plain.csv").equals(sheet)


def test_a_round_learns_from_the_labels_as_if_they_had_been_in_the_training_file(wine, truth):
    first = picked(*FIRST, "--eval", "eval.csv")
    assert label({id: truth[id] for id in first}).json["taken"] == 6
    outcome = select("--resume")
    assert (outcome.json["round"], outcome.json["labelled"], outcome.json["pending"]) == (2, 6, 6)
    assert outcome.err == ""

    pool = wine["pool"]
    bought = pl.concat([pool.filter(id=id) for id in first])
    train, rest = pl.concat([wine["train"], bought]), pool.filter(~pl.col("id").is_in(first))
    confacq("export", "--state", "state", "--what", "pipeline", "--out", "model.joblib")
    expected = GaussianNB().fit(features(train), train["label"]).predict(features(rest))
    served = joblib.load("model.joblib").predict(features(rest))
    assert served.tolist() == expected.tolist()
    by_id = dict(zip(rest["id"], expected, strict=True))
    assert all(by_id[id] == said for id, said in read("sheet.csv").select("id", "predicted").rows())
    assert export("training")["label"].to_list() == train["label"].to_list()


def test_rows_that_are_out_steer_the_next_round_as_if_it_were_one_with_the_first(wine):
    rounds = picked(*FIRST, "--eval", "eval.csv", "--objective", "confidence") + picked("--resume")
    train = wine["train"]
    once = Selector(12, model="naive-bayes", objective="confidence").fit(
        features(train), train["label"], features(wine["eval"])
    )
    assert rounds == wine["pool"]["id"][once.select(features(wine["pool"])).rows].to_list()


@pytest.mark.parametrize(
    "flags", [("--method", "random"), ("--objective", "accuracy"), ("--policy", "margin")]
)
def test_no_id_is_asked_for_twice(truth, flags):
    asked = picked(*FIRST, *flags)
    label({asked[0]: truth[asked[0]], asked[1]: "/skip", asked[2]: None})
    asked += picked("--resume", *FIRST, *flags) + picked("--resume", *flags)
    assert len(set(asked)) == 18
    assert [status()[name] for name in ("spent", "labelled", "skipped", "pending")] == [
        18,
        1,
        1,
        16,
    ]
    assert export("pending")["id"].to_list() == asked[2:]
    assert "only 82 rows are unasked" in select("--resume", "--budget", 83, code=2).err


def test_a_round_keeps_the_last_ones_aim_until_it_is_given_another():
    select(*FIRST, "--policy", "margin")
    select("--resume")
    assert status()["settings"]["policy"] == "margin"
    select("--resume", "--objective", "accuracy")
    assert [status()["settings"][name] for name in ("policy", "objective")] == [None, "accuracy"]


def test_the_other_commands_tell_of_every_round(truth):
    first = picked(*FIRST, "--method", "random")
    label({id: truth[id] for id in first})
    second = picked("--resume")
    assert (status()["seen"], [each["bought"] for each in status()["rounds"]]) == (100, [6, 6])
    assert "round 2" in confacq("status", "--state", "state").out
    assert "pick 2 of 6 in round 2" in confacq("explain", second[1], "--state", "state").out
    assert export("purchases")["probability"].to_list() == ["0.06"] * 6 + ["1.0"] * 6
    label({second[0]: "class_9"})
    confacq("report", "--state", "state", "--out", "report.html")
    assert all(word in Path("report.html").read_text() for word in (*first, *second, "class_9"))
    confacq("export", "--state", "state", "--what", "regressor", "--out", "regressor.json")
    assert json.loads(Path("regressor.json").read_text())


def test_a_sheet_is_read_as_people_hand_it_back(truth):
    ids = picked(*FIRST)
    rows = [f"{truth[id].upper()};{int(id)};seen" for id in sorted(ids[:4])]
    Path("back.csv").write_text(
        "\n".join(["Label;ID;comment", *rows, f";{ids[4]};", "class_0;x9;"])
    )
    outcome = confacq("label", "back.csv", "--state", "state", "--json")
    assert [outcome.json[name] for name in ("taken", "empty", "rejected")] == [4, 1, 1]
    assert "line 7" in outcome.err
    assert labels() == {id: truth[id] if id in ids[:4] else None for id in ids}
    assert "no row" in label({"x9": "class_0"}, code=2).err


def test_one_config_file_serves_the_pool_and_the_sheets():
    for name in ("train.csv", "pool.csv"):
        read(name).rename({"id": "bottle", "label": "grape"}, strict=False).write_csv(name)
    Path("c.toml").write_text('id = "bottle"\nlabel = "grape"\nresume = true\n')
    ours, theirs, *_ = picked(*FIRST, "--config", "c.toml")
    assert label({ours: "class_0"}, "--config", "c.toml").json["taken"] == 1
    Path("own.csv").write_text(f"bottle,grape\n{theirs},class_1\n")
    confacq("label", "own.csv", "--state", "state", "--config", "c.toml")
    assert labels()[theirs] == "class_1"
    assert "'kind'" in label({ours: "class_0"}, "--label", "kind", code=2).err
    confacq("select", "pool.csv", *FIRST, "--budget", 1, "--out", "o.csv", "--config", "c.toml")


def test_an_older_sheet_cannot_undo_a_correction():
    (id, *_) = picked(*FIRST)
    label({id: "class_0"}, name="old.csv")
    assert label({id: "class_1"}, "--correct").json["corrected_ids"] == [id]
    assert confacq("label", "old.csv", "--state", "state", "--json").json["stale"] == 1
    assert labels()[id] == "class_1"
    assert label({id: "class_0"}).json["corrected"] == 1


def test_the_majority_decides_and_status_shows_the_agreement():
    a, b, *_ = picked(*FIRST)
    label({a: "class_0", b: "class_0"}, "--annotator", "ann")
    assert label({a: "class_0", b: "class_1"}, "--annotator", "bob").json["tied"] == 1
    assert (labels()[a], labels()[b], status()["agreement"]["agreement"]) == ("class_0", None, 0.5)
    assert "50" in confacq("status", "--state", "state").out.partition("annotators agree")[2]
    Path("both.csv").write_text(f"id,label,annotator\n{a},class_2,cy\n{b},class_1,cy\n")
    confacq("label", "both.csv", "--state", "state")
    assert (labels()[a], labels()[b]) == ("class_0", "class_1")
    assert export("answers")["annotator"].to_list() == ["ann", "ann", "bob", "bob", "cy", "cy"]


def test_a_typing_mistake_is_pointed_out_or_with_classes_set_aside():
    (id, *_) = picked(*FIRST)
    assert "did you mean 'class_1'" in label({id: "clas_1"}).err
    classes = [word for number in range(3) for word in ("--classes", f"class_{number}")]
    label({id: "class_1"})
    (id, *_) = picked("--resume", *classes)
    outcome = label({id: "clas_1"}, code=2)
    assert labels()[id] is None
    assert "did you mean 'class_1'" in outcome.err


@pytest.mark.parametrize(
    "again",
    [
        ("select", "pool.csv", *FIRST, "--budget", 6),
        ("select", "pool.csv", *FIRST, "--budget", 6, "--state", "state"),
        ("select", "pool.csv", "--budget", 6, "--state", "state", "--resume"),
        ("export", "--state", "state"),
        ("export", "--state", "state", "--what", "training"),
    ],
)
def test_labels_that_were_not_handed_in_are_never_overwritten(again):
    select(*FIRST)
    read("sheet.csv").with_columns(label=pl.lit("class_2")).write_csv("sheet.csv")
    filled, before = Path("sheet.csv").read_bytes(), set(Path().iterdir())
    told = confacq(*again, "--out", "sheet.csv").err
    (kept,) = set(Path().iterdir()) - before
    assert kept.read_bytes() == filled
    assert kept.name in told


def test_labels_that_are_safe_elsewhere_leave_no_copies():
    select(*FIRST, pool="labelled.csv")
    before = set(Path().iterdir())
    select(*FIRST, pool="labelled.csv")
    select("--resume", pool="labelled.csv")
    assert set(Path().iterdir()) == before
    assert (read("sheet.csv")["label"].null_count(), status()["labelled"]) == (0, 12)


def test_labels_written_into_the_pool_are_taken_but_undo_no_correction(truth):
    first = picked(*FIRST)
    label({first[0]: "class_9"})
    select("--resume", pool="labelled.csv")
    assert [labels()[id] for id in first] == ["class_9", *(truth[id] for id in first[1:])]


def test_answered_rounds_are_not_forgotten_for_want_of_resume():
    (id, *_) = picked(*FIRST)
    label({id: "class_0"})
    assert "--resume" in select(*FIRST, code=2).err
    assert status()["labelled"] == 1


def test_labels_from_elsewhere_are_not_forgotten_for_want_of_resume():
    select(*FIRST)
    read("labelled.csv").drop("id").head(10).write_csv("more.csv")
    confacq("label", "more.csv", "--state", "state")
    assert "--resume" in select(*FIRST, code=2).err
    assert status()["taught"] == 10


def test_row_numbers_of_another_pool_are_other_ids():
    pool = read("pool.csv").drop("id")
    pool.write_csv("first.csv")
    pool.reverse().write_csv("reversed.csv")
    select(*FIRST, pool="first.csv")
    notes = set(read("sheet.csv")["note"])
    assert all(id.isdigit() for id in picked("--resume", pool="first.csv"))
    notes |= set(read("sheet.csv")["note"])
    assert all(id.startswith("round3-") for id in picked("--resume", pool="reversed.csv"))
    assert len(notes | set(read("sheet.csv")["note"])) == 18


def test_a_cold_start_has_a_model_after_one_round(wine, truth):
    ids = picked("--keep", "note", "--objective", "accuracy", "--budget", 15)
    assert read("sheet.csv")["predicted"].null_count() == 15
    model = ("export", "--state", "state", "--what", "model", "--out", "model.joblib")
    assert "no model yet" in confacq(*model, code=2).err
    label({id: truth[id] for id in ids})
    select("--resume")
    assert read("sheet.csv")["predicted"].null_count() == 0
    confacq(*model)
    predicted = joblib.load("model.joblib").predict(features(wine["eval"]))
    assert np.mean(predicted == wine["eval"]["label"].to_numpy()) > 0.8


def test_other_training_rows_need_carry_over_and_keep_the_labels(truth):
    first = picked(*FIRST)
    label({id: truth[id] for id in first})
    more = ("--resume", "--train", "train.csv", "--train", "eval.csv")
    assert "--carry-over" in select(*more, code=2).err
    assert not set(picked(*more, "--carry-over", "--test", "labelled.csv")) & set(first)
    assert (len(export("training")), status()["spent"]) == (18 + 60 + 6, 12)


def test_a_model_that_lives_elsewhere_takes_part(wine, truth):
    train, pool = wine["train"], wine["pool"]
    model = GaussianNB().fit(features(train), train["label"])
    sent = pl.DataFrame(model.predict_proba(features(pool)), [f"p_{c}" for c in model.classes_])
    pool.drop("label").hstack(sent).write_csv("pool.csv")
    ids = picked("--train", "train.csv", "--probabilities", "p_", "--objective", "accuracy")
    label({id: truth[id] for id in ids})
    select("--resume")
    rows = read("sheet.csv")["row"].cast(int)
    assert read("sheet.csv")["predicted"].to_list() == model.predict(features(pool[rows])).tolist()
    assert export("training").columns[-4:] == [*sent.columns, "label"]


def test_a_model_file_is_loaded_only_when_it_is_named(wine):
    joblib.dump(GaussianNB(), "model.joblib")
    (id, *_) = picked("--train", "train.csv", "--model", "model.joblib")
    assert "--model" in label({id: "class_0"}, code=2).err
    assert "--model" in select("--resume", code=2).err
    assert label({id: "class_0"}, "--model", "model.joblib").json["taken"] == 1


def test_a_selection_kept_by_version_1_goes_on_in_rounds():
    shutil.copytree(Path(__file__).parents[1] / "report" / "selection-v1", "state")
    earlier = [pick["id"] for pick in json.loads(Path("state/selection.json").read_text())["picks"]]
    assert "earlier release" in label({earlier[0]: "class_0"}, code=2).err
    assert not set(picked("--resume", *FIRST)) & set(earlier)
    assert export("purchases")["id"].to_list()[: len(earlier)] == earlier
    assert [each["bought"] for each in status()["rounds"]] == [len(earlier), 6]


def test_a_replay_takes_a_sheet_too(truth):
    confacq("replay", "pool.csv", *FIRST, "--budget", 6, "--state", "state", "--out", "sheet.csv")
    sheet = read("sheet.csv")
    assert sheet["note"].to_list() == [f"'=bottle {id}" for id in sheet["id"]]
    assert label({id: truth[id] for id in sheet["id"]}).json["labelled"] == 6
    assert "made by confacq replay" in select("--resume", code=2).err


def test_wrong_labels_are_listed_for_a_second_look(truth):
    ids = picked(*FIRST, "--method", "random", "--budget", 80)
    wrong = {id: "class_2" for id in ids if truth[id] == "class_0"}
    wrong = dict(list(wrong.items())[:4])
    label({id: truth[id] for id in ids} | wrong)
    top = export("suspects")[:6].filter(pl.col("id").is_in(list(wrong)))
    assert (
        top.select("labelled_as", "suggested", "label").rows() == [("class_2", "class_0", None)] * 4
    )
    assert top["note"].to_list() == [f"'=bottle {id}" for id in top["id"]]
    top.with_columns(label="suggested").write_csv("suspects.csv")
    assert confacq("label", "suspects.csv", "--state", "state", "--json").json["corrected"] == 4

    noisy = read("labelled.csv").with_columns(label=pl.col("id").replace_strict(truth | wrong))
    noisy.write_csv("noisy.csv")
    flags = "--what", "suspects", "--train", "noisy.csv", "--keep", "note", "--out", "s.csv"
    assert "its own mistakes are among them" in confacq("export", *flags).out
    assert set(read("s.csv")["id"][:6]) >= set(wrong)


async def test_with_brokers_the_labels_are_sent_once(brokers, prefix):
    await topics.send(brokers, f"{prefix}.requests", [request(id) for id in ("007", "b", "c")])
    Path("back.csv").write_text("id,label\n7,cat\nb,\nc,/skip\nd,dog\n")
    os.utime("back.csv", (1e9, 1e9))
    command = ("label", "back.csv", "--brokers", brokers, "--prefix", prefix, "--json")
    results = [confacq(*command).json for _ in range(2)]
    assert [(each["sent"], each["rejected"]) for each in results] == [(2, 1), (0, 1)]
    with Client(brokers, prefix) as client:
        assert client.answers() == {"007": "cat", "c": None}
        assert [each.id for each in client.requests()] == ["b"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("label", "train.csv"), "give --state, or --brokers"),
        (("label", "train.csv", "--state", "absent"), "no ledger"),
        (("select", "pool.csv", "--budget", 1, "--out", "o.csv", "--resume"), "needs --state"),
        (("label-studio", "--url", "localhost:8080", "--state", "state"), "http://localhost:8080"),
        (("label-studio", "--url", "http://127.0.0.1:1", "--state", "absent"), "STUDIO_TOKEN"),
    ],
)
def test_a_mistake_is_named(words, message):
    no_token = dict.fromkeys(["CONFACQ_LABEL_STUDIO_TOKEN", "LABEL_STUDIO_API_KEY"])
    assert message in confacq(*words, env=no_token, code=2).err
