"""The answers that a person acts on, as the commands and Python give them."""

import re
import shlex
from pathlib import Path

import joblib
import numpy as np
import polars as pl
import pytest

from confacq_stream import Acquirer, InputError, Selector
from confacq_stream.kafka.daemon.metrics import Metrics
from confacq_stream.store.ledger.view import LedgerView
from tests.cli.invoke import confacq
from tests.report.browser import look_at

START = "--train", "train.csv", "--model", "logistic", "--state", "s"
DAY, FIRST_DAY = 86_400, 19_000


def customers(count, seed, signal=1.0):
    """About an eighth say yes. In the west, half of the labels are a toss of a coin."""
    rng = np.random.default_rng(seed)
    x, region = rng.normal(size=(4, count)), rng.choice(["east", "north", "west"], count)
    says_yes = signal * x[0] + rng.logistic(size=count) > 2.2 * max(signal / 2, 1)
    columns = {"income": x[0], "age": x[1], "debt": x[2], "calls": x[3], "region": region}
    return pl.DataFrame(columns | {"label": np.where(says_yes, "yes", "no")})


def spoilt_in_the_west(rows):
    tossed = (pl.col("region") == "west") & (pl.col("calls") > 0)
    return rows.with_columns(label=pl.when(tossed).then(pl.lit("yes")).otherwise("label"))


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    customers(600, 0).drop("region").write_csv("train.csv")


def status(*flags):
    return confacq("status", "--state", "s", "--json", *flags).json


def holds(estimate, truth):
    return estimate["low"] <= truth <= estimate["high"]


def exported(rows):
    confacq("export", "--state", "s", "--what", "model", "--out", "model.joblib")
    return joblib.load("model.joblib").predict(rows.drop("region", "label"))


@pytest.mark.parametrize("command", [["replay"], ["replay", "--objective", "audit"], ["select"]])
def test_a_model_that_seldom_finds_the_rare_class_is_called_no_better(command):
    (log := customers(4000, 1)).write_csv("log.csv")
    confacq(*command, "log.csv", *START, "--budget", 200, "--out", "bought.csv")
    found, guessed, is_yes = status(), exported(log) == "yes", log["label"].to_numpy() == "yes"
    yes, baseline = found["estimates"]["classes"]["yes"], found["estimates"]["baseline"]
    assert holds(yes["recall"], guessed[is_yes].mean())
    assert holds(yes["precision"], is_yes[guessed].mean())
    assert yes["recall"]["high"] < 0.4
    assert baseline["class"] == "no"
    assert holds(baseline, 1 - is_yes.mean())
    assert "better than always answering 'no'" in found["warnings"][-1]
    assert found["changed_columns"] == []


def test_a_cost_is_stored_and_heads_the_summary():
    (log := customers(3000, 1)).write_csv("log.csv")
    flags = "log.csv", *START, "--budget", 50, "--out", "bought.csv"
    assert "did you mean 'yes'" in confacq("select", *flags, "--cost", "yess=10", code=2).err
    confacq("select", *flags, "--cost", "yes=10")
    said = confacq("select", "log.csv", "--state", "s", "--resume", "--out", "more.csv").out
    assert re.search("cost a row.*always answering 'yes' would cost.*accuracy now", said, re.DOTALL)
    truth = log["label"].to_numpy()
    cost = np.mean((exported(log) != truth) * np.where(truth == "yes", 10, 1))
    assert holds(status()["estimates"]["cost"], cost)
    assert cost < 0.8
    answers = confacq("report", "--state", "s", "--out", "r.html", "--json").json
    assert answers["answers"][0]["name"] == "Cost a row"
    assert answers["headline"] == "100 rows labelled, out of 3,000"


def test_a_cost_may_come_and_go_and_is_checked_once_there_are_classes():
    (log := customers(1000, 1)).drop("region").write_csv("log.csv")
    usual = "select", "log.csv", "--model", "logistic", "--state", "s", "--budget", 60, "--out"
    confacq(*usual, "1.csv", "--cost", "yess=10")
    assert any("did you mean 'yes'" in warning for warning in status()["warnings"])
    assert "'noo'" in confacq(*usual, "2.csv", "--resume", "--cost", "noo=2", code=2).err
    confacq(*usual, "2.csv", "--resume", "--cost", "yes=10")
    with_cost = np.mean(exported(log) == "yes")
    confacq(*usual, "3.csv", "--resume", "--unset", "cost")
    assert status()["estimates"]["cost"] is None
    assert np.mean(exported(log) == "yes") < with_cost / 2


def test_an_audit_buys_enough_of_a_class_that_is_seldom_predicted():
    customers(6000, 1).write_csv("log.csv")
    confacq("replay", "log.csv", *START, "--budget", 200, "--objective", "audit", "--out", "b.csv")
    share = status()["estimates"]["classes"]["yes"]["predicted"]
    assert share < 0.04
    assert (pl.read_csv("b.csv")["predicted"] == "yes").mean() > 4 * share


@pytest.mark.parametrize("width", [1200, 390])
def test_broken_columns_are_named_dated_and_drawn(width):
    log, is_late = customers(4000, 1, 4), pl.int_range(4000) >= 2500
    customers(600, 0, 4).drop("region").write_csv("train.csv")
    log.with_columns(
        at=(FIRST_DAY + pl.int_range(4000) / 200) * DAY,
        income=pl.when(is_late).then(pl.col("income") + 3).otherwise("income"),
        debt=pl.when(is_late & (pl.col("age") > 0.5)).then(None).otherwise("debt"),
    ).write_csv("log.csv")
    audit = "--objective", "audit", "--budget", 20, "--per", "1d", "--time", "at"
    confacq("replay", "log.csv", *START, *audit, "--by", "region")
    found = status()
    change = found["what_changed"]
    assert found["changed_columns"] == ["income", "debt"]
    assert change["time"] / DAY == pytest.approx(FIRST_DAY + 12.5, abs=0.2)
    assert change["after"]["accuracy"]["high"] < change["before"]["accuracy"]["low"]
    assert change["after"]["confusions"][0]["predicted"] == "yes"
    assert not any(period["accuracy"]["rough"] for period in found["estimates"]["periods"])
    assert all("around 2022-01-20" in warning for warning in found["warnings"][:2])

    confacq("report", "--state", "s", "--out", "r.html")
    page = look_at(Path("r.html").absolute(), width)
    assert not page["overflows"]
    assert [row[0] for row in page["sections"]["changed"]["rows"]] == ["income", "debt"]
    assert len(page["sections"]["segments"]["rows"]) == 3
    metrics = Metrics()
    with LedgerView.open(Path("s")) as ledger:
        metrics.committed(ledger)
        value = metrics.registry.get_sample_value
        assert value("confacq_column_change", {"column": "income"}) > 0.8
        assert value("confacq_class_precision", {"class": "yes", "figure": "estimate"}) < 0.7
        assert value("confacq_segment_accuracy", {"segment": "west", "figure": "low"}) > 0.3

    log.with_columns(pl.col("age") * 2).drop("region").write_csv("wider.csv")
    assert confacq("shift", "train.csv", "wider.csv", "--json").json["changed_columns"] == ["age"]


def test_new_texts_are_shown():
    rng, topics = np.random.default_rng(0), ["card lost", "refund late", "crypto wallet"]
    chosen = [rng.integers(2 if row < 600 else 3) for row in range(1000)]
    texts = [f"{topics[at]} {rng.integers(50)}" for at in chosen]
    pl.DataFrame({"text": texts, "label": np.array(chosen) % 2}).write_csv("log.csv")
    flags = "--embed", "text", "--embedder", "hashing", "--model", "logistic", "--state", "s"
    said = confacq("replay", "log.csv", *flags, "--budget", 60, "--policy", "random").out
    assert re.search("typical new samples\ncrypto wallet", said)
    assert status()["what_changed"]["sample"] == pytest.approx(600, abs=50)


@pytest.mark.parametrize(
    "flags",
    [
        ["replay", "--objective", "audit", "--keep", "region"],
        ["replay", "--objective", "audit", "--by", "region"],
        ["select", "--keep", "region"],
    ],
)
def test_the_worst_segment_comes_first(flags):
    spoilt_in_the_west(customers(3000, 1)).write_csv("log.csv")
    confacq(*flags, "log.csv", *START, "--budget", 200, "--out", "bought.csv")
    segments = status("--by", "Region")["estimates"]["by"]["segments"]
    assert segments[0]["value"] == "west"
    assert segments[0]["accuracy"]["estimate"] < segments[1]["accuracy"]["estimate"] - 0.1
    assert len(status("--by", "calls")["estimates"]["by"]["segments"]) == 5
    for command in (
        ["status"],
        ["report", "--out", "r.html"],
        ["score", "log.csv", "--out", "o.csv"],
    ):
        refusal = confacq(*command, "--state", "s", "--by", "regoin", code=2).err
        assert "did you mean 'region'" in refusal


def test_an_unknown_segment_column_is_refused_before_any_purchase():
    customers(300, 1).write_csv("log.csv")
    refusal = confacq("replay", "log.csv", *START, "--budget", 5, "--by", "regoin", code=2).err
    assert "did you mean 'region'" in refusal
    assert not Path("s").exists()


def test_python_gives_the_same_answers():
    train, log = customers(600, 0), spoilt_in_the_west(customers(3000, 1))
    X, y, rows = train.drop("label"), train["label"], log.drop("label")
    usual = {"model": "logistic", "by": "region", "cost": {"yes": 2}}
    audit = usual | {"budget": 300, "horizon": 3000, "objective": "audit", "keep": ["region"]}
    with Acquirer(X, y, state="s", **audit) as acquirer:
        acquirer.offer(rows, labels=log["label"])
        found = acquirer.status()
    assert found["estimates"] == status()["estimates"]
    with Acquirer.open("s") as again:
        assert again.status()["estimates"]["by"] == found["estimates"]["by"]
    selector = Selector(keep=["region"], **usual).fit(X, y)
    for estimates in found["estimates"], selector.estimates(rows, rows[:300], log["label"][:300]):
        assert estimates["by"]["segments"][0]["value"] == "west"
        assert estimates["classes"]["yes"]["cost"] == 2
    with pytest.raises(InputError, match="did you mean 'region'"):
        Acquirer(X, y, **audit | {"by": "regoin"})


def test_the_next_round_asks_for_the_fair_labels_that_a_promise_needs():
    customers(600, 0, 8).drop("region").write_csv("train.csv")
    (truth := customers(3000, 1, 8).with_row_index("id")).drop("label").write_csv("pool.csv")

    def answer(sheet):
        truth.filter(pl.col("id").is_in(pl.read_csv(sheet)["id"].implode())).select(
            "id", "label"
        ).write_csv("a.csv")
        assert "accuracy now" in confacq("label", "a.csv", "--state", "s").out

    said = confacq("select", "pool.csv", *START, "--budget", 30, "--out", "first.csv").out
    assert said.strip().endswith("confacq label first.csv --state s")
    answer("first.csv")
    assert status()["estimates"]["next_round"]["labels"] == 30
    score = "score", "pool.csv", "--state", "s", "--accept", 0.95, "--out", "scores.csv"
    command = confacq(*score).out.partition("Next: confacq ")[2]
    assert "at random" in confacq(*shlex.split(command)).out
    answer("check.csv")
    assert confacq(*score, "--json").json["accept"]["share"] > 0.5
