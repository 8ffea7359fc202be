"""A label for every sample from Python: a labeller, labels from elsewhere, and a state folder."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.naive_bayes import GaussianNB

from confacq_stream import Acquirer, InputError
from tests.cli.invoke import confacq

_rng = np.random.default_rng(0)
Y = np.arange(640) % 3
X = 2 * np.eye(3)[Y] + _rng.normal(size=(640, 3))
ROWS = pl.DataFrame(X, [*"abc"])
TRUTH = {row["a"]: int(label) for row, label in zip(ROWS.to_dicts(), Y, strict=True)}
USUAL = {"budget": 30, "horizon": 600, "model": "naive-bayes"}


def truth(sample):
    return TRUTH[sample["a"]]


def acquirer(**settings):
    return Acquirer(ROWS[:40], Y[:40], **USUAL | settings)


def test_every_sample_gets_a_label_and_only_the_bought_ones_are_paid_for():
    calls = []
    buyer = acquirer(labeller=lambda sample: calls.append(sample) or truth(sample))
    found = buyer.classify(ROWS[40:])
    assert [each.id for each in found] == [*map(str, range(600))]
    paid = [row for row, each in enumerate(found) if each.source == "labeller"]
    assert paid == [each.row for each in buyer.purchases]
    assert len(calls) == len(paid) == 30
    assert all(found[row].label == Y[40 + row] for row in paid)
    rest = np.setdiff1d(range(600), paid)
    right = np.mean([found[row].label == Y[40 + row] for row in rest])
    assert right > 0.8
    assert np.mean([found[row].probability_correct for row in rest]) == pytest.approx(
        right, abs=0.08
    )


@pytest.mark.parametrize("model", ["naive-bayes", "auto"])
def test_batches_change_no_prediction(model):
    whole = acquirer(labeller=truth, model=model).classify(ROWS[40:])
    buyer = acquirer(labeller=truth, model=model)
    cut = [
        each for start in range(40, 640, 23) for each in buyer.classify(ROWS[start : start + 23])
    ]
    assert [(e.id, e.label, e.source) for e in cut] == [(e.id, e.label, e.source) for e in whole]
    chances = [[each.probability_correct for each in found] for found in (cut, whole)]
    np.testing.assert_allclose(*chances, atol=1e-3)


def test_a_labeller_is_as_labels_at_hand_and_its_budget_is_spent_early():
    asked = acquirer(labeller=truth, budget=60).offer(ROWS[40:])
    at_hand = acquirer(predict=True, budget=60).offer(ROWS[40:], labels=Y[40:])
    assert asked == at_hand
    evenly = acquirer(budget=60).offer(ROWS[40:], labels=Y[40:])
    early, even = (sum(each.row < 150 for each in bought) for bought in (asked, evenly))
    assert early >= even + 5


def test_a_labeller_that_fails_is_asked_again_and_a_stray_answer_is_a_skip():
    answers = [RuntimeError("down"), "maybe", None]

    def flaky(sample):
        answer = answers.pop(0) if answers else truth(sample)
        if isinstance(answer, Exception):
            raise answer
        return answer

    buyer = acquirer(labeller=flaky, classes=[0, 1, 2])
    with pytest.raises(RuntimeError, match="down"):
        buyer.classify(ROWS[40:])
    assert (buyer.status()["spent"], buyer.status()["pending"]) == (1, 1)
    buyer.classify(ROWS[40 + buyer.status()["seen"] :])
    status = buyer.status()
    assert [status[n] for n in ("seen", "spent", "pending", "skipped")] == [600, 30, 0, 2]


def test_plain_texts_are_labelled_from_the_first_one_on():
    texts = [f"{word} {number}" for number in range(60) for word in ("card lost", "wrong bill")]
    buyer = Acquirer(
        embed=["text"],
        embedder="hashing",
        classes=["card", "bill"],
        labeller=lambda text: "card" if text.startswith("card") else "bill",
        budget=6,
        horizon=120,
    )
    found = [buyer.classify([text])[0] for text in texts]
    assert [each.label for each in found] == ["card", "bill"] * 60
    assert 1 <= sum(each.source == "labeller" for each in found) <= 6


def test_labels_from_elsewhere_are_learnt_and_cost_nothing():
    known = Y[:40] < 2
    buyer = Acquirer(ROWS[:40].filter(known), Y[:40][known], **USUAL)
    buyer.teach(ROWS[100:160], Y[100:160])
    buyer.teach(ROWS[100:160], Y[100:160])
    status = buyer.status()
    assert (status["taught"], status["spent"], status["left"], buyer.purchases) == (60, 0, 30, [])
    assert np.mean(buyer.model.predict(ROWS[200:]) == Y[200:]) > 0.8
    buyer.teach(ROWS[100:160], (Y[100:160] == 2) * 5 + Y[100:160])  # a correction
    assert (buyer.status()["taught"], set(buyer.model.predict(ROWS[200:]))) == (60, {0, 1, 7})
    assert len(buyer.offer(ROWS[40:], labels=Y[40:])) == 30


def test_a_state_goes_on_as_if_it_had_never_been_closed(tmp_path):
    def first_part(buyer):
        found = buyer.classify(ROWS[40:300])
        buyer.teach(ROWS[:60], Y[:60])
        return found

    calm = acquirer(labeller=truth)
    expected = first_part(calm) + calm.classify(ROWS[300:])
    with acquirer(labeller=truth, state=tmp_path) as buyer:
        found = first_part(buyer)
    with pytest.raises(InputError, match="closed"):
        buyer.classify(ROWS[300:])
    with Acquirer.open(tmp_path, labeller=truth) as buyer:
        assert buyer.status()["taught"] == 20
        found += buyer.classify(ROWS[300:])
    assert [(e.id, e.label, e.source) for e in found] == [
        (e.id, e.label, e.source) for e in expected
    ]


def test_money_spent_survives_a_crash(tmp_path):
    ROWS.with_columns(label=Y).write_parquet(tmp_path / "rows.parquet")
    program = f"""
import os, polars as pl
from confacq_stream import Acquirer
rows, calls = pl.read_parquet("{tmp_path}/rows.parquet"), []
def labeller(sample):
    calls.append(sample)
    return os._exit(9) if len(calls) == 8 else rows.filter(a=sample["a"])["label"].item()
X, y = rows.drop("label"), rows["label"]
Acquirer(X[:40], y[:40], labeller=labeller, state="{tmp_path}/s", **{USUAL}).classify(X[40:])
"""
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 9
    calls = []
    with Acquirer.open(tmp_path / "s", labeller=lambda s: calls.append(s) or truth(s)) as buyer:
        assert (buyer.status()["spent"], buyer.status()["labelled"]) == (8, 7)
        buyer.classify(ROWS[40 + buyer.status()["seen"] :])
        assert buyer.status()["labelled"] == 30 == 7 + len(calls)


def test_the_commands_work_on_a_state_made_in_python(tmp_path):
    state = "--state", tmp_path / "s"
    with acquirer(state=tmp_path / "s") as buyer:
        bought = buyer.offer(ROWS[40:])
        assert confacq("status", *state, "--json").json["pending"] == 30
    answers = {"id": [each.id for each in bought], "label": [Y[40 + each.row] for each in bought]}
    pl.DataFrame(answers).write_csv(tmp_path / "answers.csv")
    assert confacq("label", tmp_path / "answers.csv", *state, "--json").json["taken"] == 30
    confacq("report", *state, "--out", tmp_path / "report.html")
    assert "30 labels bought" in (tmp_path / "report.html").read_text()
    with acquirer(state=tmp_path / "s") as buyer:
        assert [each.label for each in buyer.purchases] == answers["label"]


@pytest.mark.parametrize("with_ids", [True, False])
def test_label_learns_a_table_that_has_the_feature_columns(tmp_path, monkeypatch, with_ids):
    monkeypatch.chdir(tmp_path)
    table = ROWS.with_columns(id=pl.Series([f"r{row}" for row in range(640)]), label=Y)
    table[:40].write_csv("train.csv")
    table[40:500].drop("label").write_csv("pool.csv")
    state = "--state", "s"
    usual = "--train", "train.csv", "--model", "naive-bayes", "--budget", 5
    confacq("select", "pool.csv", *usual, *state, "--out", "sheet.csv")
    asked = table.filter(pl.col("id").is_in(pl.read_csv("sheet.csv")["id"].implode()))
    handed = pl.concat([asked, table[500:]]) if with_ids else table[500:].drop("id")
    handed.write_csv("more.csv")
    result = confacq("label", "more.csv", *state, "--json").json
    assert (result["taught"], result["rejected"], result["spent"]) == (140, 0, 5)
    assert result["labelled"] == 5 * with_ids
    confacq("export", *state, "--what", "training", "--out", "all.csv")
    assert len(pl.read_csv("all.csv")) == 40 + 140 + 5 * with_ids
    again = "select", "pool.csv", *state, "--resume", "--out", "next.csv"
    confacq(*again, "--train", "train.csv", "--scale", "none", "--carry-over")
    assert confacq("status", *state, "--json").json["taught"] == 140


def test_a_state_needs_a_model_that_the_commands_can_load(tmp_path):
    with pytest.raises(InputError, match="joblib"):
        acquirer(model=GaussianNB(), state=tmp_path / "s")
    with pytest.raises(InputError, match="no ledger"):
        Acquirer.open(tmp_path / "s")
    assert not (tmp_path / "s").exists()


def test_a_state_keeps_texts_as_they_came(tmp_path):
    given = {"embed": ["text"], "embedder": "hashing", "budget": 2, "horizon": 2}
    with Acquirer(["card lost", "wrong bill"], ["card", "bill"], state=tmp_path, **given) as buyer:
        buyer.teach(["stolen card"], ["card"])
        buyer.offer(["bill too high", "=lost my card"], labels=["bill", "card"])
    confacq("export", "--state", tmp_path, "--what", "training", "--out", tmp_path / "all.csv")
    texts = ["card lost", "wrong bill", "stolen card", "bill too high", "=lost my card"]
    assert pl.read_csv(tmp_path / "all.csv")["text"].to_list() == texts


TICKETS = [
    {"id": 100 + n, "text": text, "hours": float(n % 7), "shop": {"town": town}, "card": "4111"}
    for n, (text, town) in enumerate([("card lost", "Leeds"), ("wrong bill", "York")] * 40)
]
ABOUT_TICKETS = {"embedder": "hashing", "budget": 10, "horizon": 60, "model": "naive-bayes"}
BY_NAME = {"embed": "text", "keep": "shop.town", "ignore": "card"}
TOPICS = ["card", "bill"] * 40


def test_kept_columns_reach_the_sheet_and_ignored_ones_are_not_stored(tmp_path):
    given = TICKETS[:20], TOPICS[:20]
    Acquirer(*given, state=tmp_path / "s", **ABOUT_TICKETS, **BY_NAME).close()
    with Acquirer.open(tmp_path / "s") as buyer:
        # A row of a pandas frame is a series.
        bought = [buyer.offer_one(pd.Series(ticket)) for ticket in TICKETS[20:]]
    out = tmp_path / "sheet.csv"
    confacq("export", "--state", tmp_path / "s", "--what", "pending", "--out", out)
    expected = [TICKETS[20 + each.row] for each in bought if each]
    found = sorted(pl.read_csv(out).select("text", "shop.town").rows())
    assert found == sorted((each["text"], each["shop"]["town"]) for each in expected) != []
    assert b'"4111"' not in (tmp_path / "s" / "ledger.sqlite").read_bytes()


def test_estimates_go_by_a_kept_column_that_is_nested():
    settings = ABOUT_TICKETS | BY_NAME | {"by": "shop.town", "objective": "audit"}
    buyer = Acquirer(TICKETS[:20], TOPICS[:20], **settings)
    buyer.offer(TICKETS[20:], labels=TOPICS[20:])
    segments = buyer.status()["estimates"]["by"]["segments"]
    assert {each["value"] for each in segments} == {"Leeds", "York"}


@pytest.mark.parametrize(
    ("rows", "columns", "topic"),
    [
        ([each["text"] for each in TICKETS], {"embed": "text"}, lambda text: text[:4]),
        (TICKETS, BY_NAME, lambda row: TICKETS[row["id"] - 100]["text"][:4]),
        (
            np.array([[each["hours"], each["text"]] for each in TICKETS], object),
            {"embed": "x1"},
            lambda row: row[1][:4],
        ),
    ],
    ids=["texts", "dicts", "array"],
)
def test_a_labeller_is_asked_in_the_same_form_after_a_restart(tmp_path, rows, columns, topic):
    def down(sample):
        raise ConnectionError

    given = rows[:20], ["card", "wron"] * 10
    with (
        Acquirer(*given, labeller=down, state=tmp_path, **ABOUT_TICKETS, **columns) as buyer,
        pytest.raises(ConnectionError),
    ):
        buyer.offer(rows[20:])
    with Acquirer.open(tmp_path, labeller=topic) as buyer:
        buyer.offer(rows[:1])
        first = buyer.purchases[0]
    assert first.label == topic(rows[20 + first.row])


def test_a_state_keeps_the_texts_beside_rows_that_have_no_label(tmp_path):
    given = ["card lost", "hello", "wrong bill"], ["card", "?", "bill"]
    Acquirer(*given, missing="?", embed="text", state=tmp_path, **ABOUT_TICKETS).close()
    confacq("export", "--state", tmp_path, "--what", "training", "--out", tmp_path / "all.csv")
    assert pl.read_csv(tmp_path / "all.csv")["text"].to_list() == ["card lost", "wrong bill"]


def test_a_state_takes_labels_that_json_cannot_hold(tmp_path):
    names = np.array([b"oak", b"elm", b"ash"])[Y]  # as scipy reads them from an ARFF file
    with Acquirer(ROWS[:40], names[:40], state=tmp_path, **USUAL) as buyer:
        buyer.offer(ROWS[40:], labels=names[40:])
    assert confacq("status", "--state", tmp_path, "--json").json["labelled"] == 30


def test_a_mistyped_label_is_warned_of_with_a_state_too(tmp_path, caplog):
    names = np.array(["walnut", "willow", "spruce"])[Y]
    with Acquirer(ROWS[:40], names[:40], state=tmp_path, **USUAL) as buyer:
        buyer.label(buyer.offer(ROWS[40:])[0].id, "wallnut")
    assert "was 'walnut' meant?" in caplog.text


def test_a_batch_that_is_interrupted_is_not_stored_half_done(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    expected = acquirer().offer(ROWS[40:])
    buyer = acquirer(state=tmp_path)
    found = buyer.offer(ROWS[40:300])
    monkeypatch.setattr("confacq_stream.stream.window.Window.join", interrupt)
    with pytest.raises(KeyboardInterrupt), buyer:
        buyer.offer(ROWS[300:])
    monkeypatch.undo()
    with Acquirer.open(tmp_path) as buyer:
        found += buyer.offer(ROWS[40 + buyer.status()["seen"] :])
    assert found == expected


def test_identical_rows_each_keep_their_label(tmp_path, caplog):
    X, y = [[0.0]] * 10 + [[1.0]] * 10, [*"aaaaaaaabb", *"bbbbbbbbaa"]
    start = {"budget": 1, "horizon": 9, "model": "logistic", "state": tmp_path}
    with Acquirer([[0.0], [1.0]], ["a", "b"], **start) as buyer:
        buyer.teach(X, y)
    caplog.clear()
    with Acquirer.open(tmp_path) as buyer:
        buyer.teach(X[::-1], y[::-1])
        assert (buyer.status()["taught"], caplog.messages) == (18, [])  # two are the training rows
        assert buyer.model.predict([[0.0], [1.0]]).tolist() == ["a", "b"]
        for id, label in zip("pqrr", "abab", strict=True):
            buyer.teach([[2.0]], [label], ids=[id])
        assert [row.label for row in buyer._engine.examples.taught[18:]] == [*"abb"]
        assert caplog.messages == ["labels that replace those taught before for the same rows: 1"]


def test_a_label_against_a_training_row_is_learnt_and_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = ROWS.with_columns(label=Y)
    table[:40].write_csv("train.csv")
    table[40:200].drop("label").write_csv("pool.csv")
    usual = "--train", "train.csv", "--model", "naive-bayes", "--budget", 5, "--state", "s"
    confacq("select", "pool.csv", *usual, "--out", "sheet.csv")
    pl.concat([table[:3].with_columns(label=(pl.col("label") + 1) % 3), table[3:40]]).write_csv(
        "fix.csv"
    )
    assert "correct the training rows): 3" in confacq("label", "fix.csv", "--state", "s").err
    assert confacq("status", "--state", "s", "--json").json["taught"] == 3


def test_samples_that_come_singly_and_look_like_a_training_row_all_count():
    buyer = Acquirer([[0.0], [1.0]], ["a", "b"], budget=1, horizon=9, model="logistic")
    for id, label in enumerate("baaa"):
        buyer.teach([[0.0]], [label], ids=[id])
    assert buyer.status()["taught"] == 4


def test_identical_rows_of_a_pool_are_published_with_their_own_taught_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pool = pl.DataFrame({"id": [*"pqrstu"], "a": [0, 0, 0, 5, 9, 7], "label": [*"xyxyxy"]})
    pool.drop("label").write_csv("pool.csv")
    confacq("select", "pool.csv", "--model", "knn", "--budget", 1, "--state", "s", "--out", "1.csv")
    pool.write_csv("all.csv")
    confacq("label", "all.csv", "--state", "s")
    confacq("select", "pool.csv", "--state", "s", "--resume", "--predictions", "out.csv")
    assert pl.read_csv("out.csv")["label"].equals(pool["label"])
