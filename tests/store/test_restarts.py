"""A state that is resumed with another model, other settings or other rows."""

import asyncio
import shutil

import joblib
import polars as pl
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from confacq_stream.store.folder import State
from confacq_stream.store.ledger.view import LedgerView
from tests.cli.invoke import confacq
from tests.replay.logs import COLUMNS, EVAL, LOG, TRAIN, Folder

HALF = ["--horizon", 400, "--budget", 40, "--refit-every", 5]


def with_extras(rows):
    """A time, and a text column that the first run leaves out."""
    place = pl.int_range(pl.len())
    size = pl.when(pl.col("area") > 600).then(pl.lit("wide")).otherwise(pl.lit("slim"))
    return rows.with_columns(at=1_700_006_400 + 864 * place, size=size)


@pytest.fixture(scope="module")
def half_way(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("half"))
    log = with_extras(LOG).with_columns(label=pl.when(pl.int_range(pl.len()) % 4 > 0).then("label"))
    folder.replay(*HALF, log=folder.write("log.csv", log[:200]))
    folder.write("log.csv", log)
    return folder


@pytest.fixture
def folder(half_way, tmp_path):
    folder = Folder(tmp_path)
    shutil.copytree(half_way.path, tmp_path, dirs_exist_ok=True)
    return folder


def assert_the_money_stays(before, after):
    spent = len(before["id"])
    assert None in before["label"]
    assert {name: cells[:spent] for name, cells in after.items()} == before
    assert len(set(after["id"])) == len(after["id"])
    assert all(row >= 200 for row in after["row"][spent:])


@pytest.mark.parametrize(
    ("flags", "change", "spent"),
    [
        (["--seed", 1], "--seed was 0 and is now 1", 40),
        (["--budget", 30], "--budget was 40 and is now 30", 30),
        (["--budget", 3], "--budget was 40 and is now 3", None),
        (["--horizon", 100], "--horizon was 400 and is now 100", 40),
        (["--model", "knn"], "--model was naive-bayes and is now knn", 40),
        (["--objective", "confidence"], "--objective was accuracy and is now confidence", 40),
        (["--objective", "audit"], "--objective was accuracy and is now audit", 40),
        (["--policy", "margin"], "--policy was not set and is now margin", 40),
        (["--scorer", "exact", "--window", 60], "--window was 8000 and is now 60", 40),
        (["--label-delay", 3], "--label-delay was 0 and is now 3", 40),
        (["--classes", "benign", "--classes", "malignant"], "--classes was not set", 40),
    ],
)
def test_a_setting_is_taken_and_shown(folder, flags, change, spent):
    before = folder.purchases()
    result = folder.replay(*HALF, "--resume", *flags)
    assert change in result.err
    assert_the_money_stays(before, folder.purchases())
    assert result.json["seen"] == 400
    if spent is None:
        assert folder.purchases() == before
    else:
        assert len(before["id"]) < result.json["spent"] <= spent
    (shown,) = result.json["changes"]
    assert (shown["sample"], shown["purchases"]) == (200, len(before["id"]))
    again = folder.replay(*HALF, "--resume", *flags)
    assert again.json["changes"] == [shown]
    assert "Changed" not in again.err


def test_a_horizon_gives_way_to_periods(folder):
    before = folder.purchases()
    folder.replay("--resume", "--budget", 4, "--per", "1d", "--time", "at")
    assert_the_money_stays(before, folder.purchases())
    days = pl.Series(folder.purchases()["row"][len(before["id"]) :]) // 100
    assert set(days) == {2, 3}
    assert days.unique_counts().max() == 4


def test_explain_speaks_of_the_settings_that_a_purchase_was_made_under(folder):
    folder.replay(*HALF, "--resume", "--policy", "random", "--explore", 0)
    with LedgerView.open(folder.state) as ledger:
        ids = [purchase.id for purchase in ledger.purchases() if purchase.reason == "score"]
    first, last = (confacq("explain", id, "--state", folder.state).out for id in (ids[0], ids[-1]))
    assert "by lot" not in first
    assert "After it was bought (at sample 200" in first
    assert "by lot" in last
    assert "Before it was bought (at sample 200" in last


def test_a_model_file_may_move_and_may_be_replaced(tmp_path):
    folder = Folder(tmp_path)
    first, moved = tmp_path / "first.joblib", tmp_path / "moved.joblib"
    joblib.dump(GaussianNB().fit(TRAIN[COLUMNS], TRAIN["label"]), first)
    folder.replay("--model", first, "--horizon", 400, log=folder.write("log.csv", LOG[:200]))
    assert folder.replay("--model", first.rename(moved), "--resume").json["changes"] == []
    contrary = TRAIN["label"].replace({"benign": "malignant", "malignant": "benign"})
    joblib.dump(model := GaussianNB().fit(TRAIN[COLUMNS], contrary), moved)
    folder.write("log.csv", LOG)
    assert "has been replaced" in folder.replay("--model", moved, "--resume").err
    with LedgerView.open(folder.state) as ledger:
        later = [purchase for purchase in ledger.purchases() if purchase.sample >= 200]
    expected = model.predict(LOG[[purchase.sample for purchase in later]][COLUMNS])
    assert [purchase.predicted for purchase in later] == expected.tolist() != []


CARRIED = {
    "other rows": (EVAL, [], 4),
    "a column fewer": (TRAIN.drop("area"), [], 3),
    "a column more": (with_extras(TRAIN).drop("at"), [], 5),
    "no scaling": (TRAIN, ["--scale", "none"], 4),
    "evaluation rows": (TRAIN, ["--eval", "eval.csv"], 4),
}


@pytest.mark.parametrize("change", CARRIED)
def test_a_carry_over_keeps_the_money_and_the_bought_rows(folder, change, monkeypatch):
    monkeypatch.chdir(folder.path)
    rows, flags, width = CARRIED[change]
    flags = [*HALF, "--resume", "--train", folder.write("new.csv", rows), *flags]
    before = folder.purchases()
    result = folder.replay(*flags, "--carry-over").json
    assert_the_money_stays(before, folder.purchases())
    assert (result["seen"], result["spent"], len(result["changes"])) == (400, 40, 1)
    with LedgerView.open(folder.state) as ledger:
        purchases = ledger.purchases()
    assert {len(purchase.values) for purchase in purchases} == {width}
    assert [purchase.values[0] for purchase in purchases] == LOG["radius"][
        folder.purchases()["row"]
    ].to_list()
    assert folder.replay(*flags).json["changes"] == result["changes"]


def test_bought_rows_that_lack_a_new_column_stay_spent(folder):
    before = folder.purchases()
    train, log = (
        folder.write(name, rows.with_columns(age=pl.col("area") % 7))
        for name, rows in (("new.csv", TRAIN), ("next.csv", pl.concat([EVAL, LOG[:200]])))
    )
    result = folder.replay(*HALF, "--resume", "--carry-over", "--train", train, log=log)
    assert f"{len(before['id'])} bought rows lack the columns" in result.err
    after = folder.purchases()
    assert after["id"][: len(before["id"])] == before["id"]
    assert len(before["id"]) < len(set(after["id"])) == result.json["spent"]
    for command in (["report"], ["export", "--what", "training"]):
        out = folder.path / ("a.html" if command == ["report"] else "a.csv")
        confacq(*command, "--state", folder.state, "--out", out)


def test_an_exported_training_set_does_not_teach_its_bought_rows_twice(folder):
    first, second = folder.path / "first.csv", folder.path / "second.csv"
    confacq("export", "--state", folder.state, "--what", "training", "--out", first)
    result = folder.replay(*HALF, "--resume", "--carry-over", "--train", first)
    assert "count once" in result.err
    confacq("export", "--state", folder.state, "--what", "training", "--out", second)
    assert len(pl.read_csv(second)) == len(TRAIN) + result.json["labelled"]


def test_test_rows_stay_with_the_state_until_others_are_given(folder):
    def stored(*flags):
        folder.replay(*HALF, "--resume", *flags)
        with LedgerView.open(folder.state) as ledger:
            values, labels = ledger.given().test
        return values.tolist(), labels

    def rows(frame, columns=COLUMNS):
        return frame[columns].to_numpy().tolist(), frame["label"].to_list()

    assert stored("--test", folder.eval) == stored() == rows(EVAL)
    assert stored("--test", folder.write("test.csv", EVAL[:9])) == rows(EVAL[:9])
    fewer = folder.write("new.csv", TRAIN.drop("area"))
    assert stored("--train", fewer, "--carry-over") == rows(EVAL[:9], COLUMNS[:3])
    bare = folder.write("bare.csv", EVAL.drop("label"))
    assert "needs labelled rows" in folder.replay("--resume", "--test", bare, code=2).err


def test_raw_text_resumes_and_moves_to_other_columns(tmp_path):
    folder = Folder(tmp_path)
    words = pl.format("a {} lump of size {}", "label", pl.col("area").round())
    train, log = (rows.select("id", "label", "area", note=words) for rows in (TRAIN, LOG))
    usual = ["replay", folder.log, "--train", folder.write("train.csv", train), "--resume"]
    usual += ["--state", folder.state, "--budget", 24, "--horizon", 300, "--json"]
    text = ["--embed", "note", "--embedder", "hashing"]
    for rows in (100, 200):
        folder.write("log.csv", log[:rows])
        status = confacq(*usual, *text, "--ignore", "area").json
    assert (status["seen"], status["changes"], status["settings"]["model"]) == (200, [], "auto")
    folder.write("log.csv", pl.concat([log[:100], log[100:].with_columns(note=pl.lit("other"))]))
    assert "no longer begins" in confacq(*usual, *text, "--ignore", "area", code=2).err
    folder.write("log.csv", log[:300])
    result = confacq(*usual, *text, "--carry-over", "--out", tmp_path / "out.csv")
    assert "lack the columns" not in result.err
    assert result.json["seen"] == 300
    bought = pl.read_csv(tmp_path / "out.csv")
    assert bought["note"].equals(log["note"][bought["row"]])


def test_a_remote_model_resumes(tmp_path):
    folder = Folder(tmp_path)
    wide = (pl.col("area") / 1400).clip(0.01, 0.99)
    log = LOG.with_columns(p_malignant=wide, p_benign=1 - wide)
    usual = ["replay", folder.log, "--train", folder.train, "--probabilities", "p_", "--resume"]
    usual += ["--state", folder.state, "--budget", 20, "--horizon", 400, "--json"]
    for rows in (200, 400):
        folder.write("log.csv", log[:rows])
        status = confacq(*usual).json
    assert (status["seen"], status["spent"], status["changes"]) == (400, 20, [])
    with State.reopen(folder.state) as state:
        bought = state.engine.purchases
    expected = [log["p_malignant"][purchase.sample] > 0.5 for purchase in bought]
    assert [purchase.predicted == "malignant" for purchase in bought] == expected


async def test_a_topic_is_replayed_cold_from_its_envelopes(daemon, tmp_path):
    stream = daemon.stream
    rows = stream.frame[:300].drop(columns="label").to_dict("records")
    await daemon.send("samples", [{"key": str(n), "after": row} for n, row in enumerate(rows)])
    await daemon.send("labels", [stream.label(str(n)) for n in range(300)])
    words = ["replay", "--brokers", daemon.brokers, "--prefix", daemon.prefix, "--budget", 20]
    words += ["--features-at", "after", "--id-at", "key", "--state", daemon.state, "--json"]
    status = (await asyncio.to_thread(confacq, *words)).json
    assert (status["seen"], status["rejected"], status["labelled"]) == (300, 0, 20)
    assert all(p.label == str(stream.y[int(p.id)]) for p in daemon.purchases())


async def test_a_recorded_run_is_repeated_across_its_changes(daemon, tmp_path):
    stream, model, copy = daemon.stream, tmp_path / "model.joblib", tmp_path / "copy.joblib"
    frame = stream.frame[-300:]
    x, y = frame.drop(columns="label"), frame["label"]
    joblib.dump(GaussianNB().fit(x, y), model)
    shutil.copy(model, copy)
    stages = [
        {"model": str(model)},
        {"model": str(model), "budget": 25, "objective": "balanced"},
        {"model": "naive-bayes", "eval": stream.evaluation, "carry_over": True, "refit_every": 3},
    ]
    for number, changes in enumerate(stages):
        async with daemon.running(**changes):
            await daemon.send("samples", stream.samples(400 * number, 400 * number + 400))
            await daemon.reaches(seen=400 * number + 400)
            await daemon.send("labels", [stream.label(p.id) for p in daemon.purchases()])
            await daemon.reaches(pending=0)
        if number == 0:
            joblib.dump(DecisionTreeClassifier(random_state=0).fit(x, y), model)
    place = ["--brokers", daemon.brokers, "--prefix", daemon.prefix, "--json"]
    again = ["replay", *place, "--recorded", daemon.state, "--state", tmp_path / "again"]
    refusal = (await asyncio.to_thread(confacq, *again, code=2)).err
    assert "model.joblib from sample 0 on" in refusal
    replayed = (await asyncio.to_thread(confacq, *again, "--recorded-model", copy)).json
    assert (replayed["seen"], replayed["differs_at"]) == (1200, None)
    assert [change["sample"] for change in replayed["changes"]] == [400, 800]
