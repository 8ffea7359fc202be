"""What is said of a model that lives in another service, and of a fall in its accuracy."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_blobs

from confacq_stream import Acquirer
from tests.cli.invoke import confacq


def write_log(accuracies, seed=0):
    random = np.random.default_rng(seed)
    said = random.integers(2, size=len(accuracies))
    labels = np.where(random.random(len(said)) < accuracies, said, 1 - said)
    columns = {"a": random.normal(size=len(said)), "p_1": 0.1 + 0.8 * said, "label": labels}
    pl.DataFrame(columns).with_columns(p_0=1 - pl.col("p_1")).write_csv("log.csv")


def audit(budget, state="s"):
    flags = "--probabilities", "p_", "--objective", "audit", "--budget", budget, "--state", state
    return confacq("replay", "log.csv", *flags).out


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_fall_is_told_by_the_accuracy_before_and_after_it():
    found = []
    for seed in range(5):
        write_log(np.repeat([0.97, 0.56], 1500), seed)
        said = audit(600, f"s{seed}")
        after, before = re.search(r"fallen, to about (\d+)% from (\d+)%", said).groups()
        found.append((int(after), int(before), said))
    assert np.median([after for after, _, _ in found]) == pytest.approx(56, abs=10)
    for _, before, said in found:
        assert before == pytest.approx(97, abs=3)
        near = re.search(r"near sample ([\d,]+)", said)[1]
        assert int(near.replace(",", "")) == pytest.approx(1500, abs=100)


@pytest.mark.parametrize("command", ["replay", "select"])
def test_no_unused_model_is_named(command):
    write_log(np.full(300, 0.9))
    flags = "--probabilities", "p_", "--objective", "accuracy", "--budget", 20, "--state", "s"
    said = confacq(command, "log.csv", *flags, *(["--out", "o.csv"] * (command == "select"))).out
    status = confacq("status", "--state", "s").out
    assert "by the probabilities that come with each row" in status
    confacq("report", "--state", "s", "--out", "report.html")
    page, as_json = (
        Path("report.html").read_text("utf-8"),
        confacq("status", "--state", "s", "--json"),
    )
    assert "extra-trees" not in said + status + page + as_json.out


def test_classes_that_come_in_bursts_leave_labels_for_the_end_of_the_stream():
    X, y = make_blobs(4400, 4, centers=8, cluster_std=3, random_state=0)
    order = 400 + np.argsort(y[400:], kind="stable")
    settings = {"budget": 240, "horizon": 4000, "objective": "audit", "model": "logistic"}
    acquirer = Acquirer(X[:400], y[:400], **settings)
    bought = acquirer.offer(X[order], labels=y[order])
    assert sum(each.row >= 3000 for each in bought) > 40  # of an even 60
    found = acquirer.status()["estimates"]["accuracy"]
    assert found["low"] < (acquirer.model.predict(X[order]) == y[order]).mean() < found["high"]
